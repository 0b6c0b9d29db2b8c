"""Finds recorded events by their identity, which is how a commit detects duplicates."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from rankband.ledger.database import Row, Rows, Transaction
from rankband.ledger.servers import Servers
from rankband.model.events import ID_SEPARATOR, StoredEvent, identity_range
from rankband.model.refold import board_ids_in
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


def events_from(found: str | None) -> list[tuple[bytes, StoredEvent]]:
    """Of a statement that gives each with its identity."""
    return [
        (bytes.fromhex(id), StoredEvent._make(row)) for id, row in numbered_events(found or "[]")
    ]


def boards_played_on(
    leaderboard_id: int, partition: int, players: Iterable[bytes], tx: Transaction
) -> dict[bytes, set[int]]:
    """It reads only the table."""
    found: dict[bytes, set[int]] = defaultdict(set)
    ranges = [end for player in players for end in identity_range(player)]
    for first, listed in tx.bulk("boards_played_on", ranges, 2, leaderboard_id, partition):
        found[first.removesuffix(ID_SEPARATOR)].update(board_ids_in(listed))
    return found


def numbered_events(found: str) -> Iterator[tuple[Any, Row]]:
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
