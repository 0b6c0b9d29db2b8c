"""Finds recorded events by their identity, which is how a commit detects duplicates."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import orjson

from rankband.ledger.database import Row, Rows, Transaction
from rankband.ledger.servers import Servers
from rankband.model.events import ID_SEPARATOR, StoredEvent, identity_range
from rankband.model.refold import board_ids_in
from rankband.model.rules import Leaderboard

_as_event = partial(tuple.__new__, StoredEvent)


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
    """Of a statement that gives each with its identity. It goes by columns, which is faster."""
    if not (rows := orjson.loads(found or "[]")):
        return []
    identities, *columns, metadata, states, groups = zip(*rows, strict=True)
    unhex = partial(map, bytes.fromhex)
    events = map(_as_event, zip(*columns, unhex(metadata), states, unhex(groups), strict=True))
    return list(zip(unhex(identities), events, strict=True))


def boards_played_on(
    leaderboard_id: int, partition: int, players: Iterable[bytes], tx: Transaction
) -> dict[bytes, set[int]]:
    found: dict[bytes, set[int]] = defaultdict(set)
    target, ranges = ("insert_events", leaderboard_id, partition), list[bytes]()
    for player in players:
        ranges += (ends := identity_range(player))
        for listed in {_as_event(row).board_ids for _, row in tx.unmerged_between(target, *ends)}:
            found[player].update(board_ids_in(listed))
    for first, listed in tx.bulk("boards_played_on", ranges, 2, leaderboard_id, partition):
        found[first.removesuffix(ID_SEPARATOR)].update(board_ids_in(listed))
    return found


def numbered_events(found: str) -> Iterator[tuple[Any, Row]]:
    for number, *row, metadata, state, groups in orjson.loads(found):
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
