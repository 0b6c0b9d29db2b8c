"""Finds events by player and match, as a commit does, and changes nothing."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from rankband.ledger.commit import read_events
from rankband.ledger.database import Rows, Transaction
from rankband.ledger.servers import Servers
from rankband.model.rules import Leaderboard
from rankband.model.settle import ID_SEPARATOR


async def stored_events(
    servers: Servers, leaderboard: Leaderboard, identities: Iterable[bytes]
) -> Rows:
    by_partition: dict[int, list[bytes]] = defaultdict(list)
    for identity in identities:
        by_partition[leaderboard.partition_of(identity.partition(ID_SEPARATOR)[0])].append(identity)

    def find(partitions: list[int], tx: Transaction) -> Rows:
        found: Rows = {}
        for partition in partitions:
            where, keys = (leaderboard.id, partition), by_partition[partition]
            found |= tx.find(("insert_events", *where), keys, partial(read_events, *where))
        return found

    events: Rows = {}
    for server, partitions in leaderboard.partitions_by_server.items():
        if some := [partition for partition in partitions if partition in by_partition]:
            weight = sum(len(by_partition[partition]) for partition in some)
            events |= await servers[server].hold(partial(find, some), weight)
    return events
