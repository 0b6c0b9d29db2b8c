"""Finds recorded events by their identity, which is how a commit detects duplicates."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial

from rankband.ledger.database import Row, Rows, Transaction
from rankband.ledger.servers import Servers
from rankband.model.events import ID_SEPARATOR, StoredEvent
from rankband.model.rules import Leaderboard


def known_events(
    tx: Transaction, leaderboard_id: int, partition: int, identities: list[bytes]
) -> dict[bytes, StoredEvent]:
    where = leaderboard_id, partition
    found = tx.find(("insert_events", *where), identities, partial(read_events, *where))
    return {identity: StoredEvent(*row) for identity, row in found.items()}


def read_events(
    leaderboard_id: int, partition: int, identities: list[bytes], tx: Transaction
) -> Rows:
    return {
        identities[number]: row
        for (found,) in tx.keyed("known_events", identities, leaderboard_id, partition)
        for number, row in numbered_events(found)
    }


def numbered_events(found: str) -> Iterator[tuple[int, Row]]:
    for number, *row, metadata, state, groups in json.loads(found):
        yield number, (*row, bytes.fromhex(metadata), state, bytes.fromhex(groups))


async def stored_events(
    servers: Servers, leaderboard: Leaderboard, identities: Iterable[bytes]
) -> dict[bytes, StoredEvent]:
    """Of any partitions, outside a commit."""
    by_partition: dict[int, list[bytes]] = defaultdict(list)
    for identity in identities:
        by_partition[leaderboard.partition_of(identity.partition(ID_SEPARATOR)[0])].append(identity)

    def find(partitions: list[int], tx: Transaction) -> dict[bytes, StoredEvent]:
        found: dict[bytes, StoredEvent] = {}
        for partition in partitions:
            found |= known_events(tx, leaderboard.id, partition, by_partition[partition])
        return found

    events: dict[bytes, StoredEvent] = {}
    for server, partitions in leaderboard.partitions_by_server.items():
        if some := [partition for partition in partitions if partition in by_partition]:
            weight = sum(len(by_partition[partition]) for partition in some)
            events |= await servers[server].write_partitions(partial(find, some), weight)
    return events
