"""Which of a partition's events are in the archive, and the steps that move them there and back.

An event counts in the ledger or in one file, never in both. A file is put on record with a *gap*
that covers it all, and each step that deletes events narrows the gap. Putting a player's events
back opens one. A file that is left with a gap is written again without it.

A player with events in a file has a row in `events` that says so. Whatever folds their events again
meets that row, and has them put back first.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple
from weakref import WeakValueDictionary

from rankband.errors import Unavailable
from rankband.ledger.catalog.rows import unknown_leaderboard
from rankband.ledger.commit.known_events import events_from, known_events
from rankband.ledger.database import Transaction
from rankband.ledger.players.partition_rows import PartitionRows, scanning
from rankband.ledger.servers import Servers
from rankband.model.boards import Board
from rankband.model.events import (
    ID_SEPARATOR,
    PRUNED_MATCH,
    SEAT,
    StoredEvent,
    identity_range,
)
from rankband.model.refold import board_ids_in
from rankband.model.rules import Leaderboard

# It sorts after every identity.
END = ID_SEPARATOR
# At first. A read takes more while it stays short.
_ROWS_PER_READ, _READ_SECONDS = 2_000, 0.2
# The level of a full file of one player's events, which no compaction would improve.
FINAL_LEVEL = -1

# With their identities, in order.
Events = Sequence[tuple[bytes, StoredEvent]]


class EventFile(NamedTuple):
    name: str
    first_identity: bytes
    last_identity: bytes
    # With commas between.
    periods: str
    gap_after: bytes = b""
    gap_through: bytes = b""
    # How often its events have been through a compaction.
    level: int = 0

    @property
    def first_player(self) -> bytes:
        return self.first_identity.partition(ID_SEPARATOR)[0]

    @property
    def last_player(self) -> bytes:
        return self.last_identity.partition(ID_SEPARATOR)[0]

    @property
    def has_gap(self) -> bool:
        return self.gap_after < self.gap_through

    @property
    def is_empty(self) -> bool:
        return self.gap_after < self.first_identity and self.last_identity <= self.gap_through

    def with_gap(self, after: bytes = b"", through: bytes = END) -> EventFile:
        return self._replace(gap_after=after, gap_through=through)


class EventFiles:
    def __init__(self, servers: Servers) -> None:
        self._servers = servers
        self._turns = WeakValueDictionary[int, asyncio.Lock]()

    def turn(self, leaderboard: Leaderboard) -> asyncio.Lock:
        """Held by whoever moves events, or needs them to stay. Only the leader does either."""
        return self._turns.setdefault(leaderboard.id, asyncio.Lock())

    def of(self, leaderboard: Leaderboard, partition: int) -> PartitionFiles:
        return PartitionFiles(self._servers, leaderboard, partition)

    async def with_gaps(self, leaderboard: Leaderboard) -> list[tuple[int, EventFile]]:
        """Each with its partition."""
        found = await self._servers.read_each(
            leaderboard, lambda tx: tx.rows("event_files_with_gaps", leaderboard.id)
        )
        return [(partition, EventFile(*row)) for rows in found for partition, *row in rows]

    async def leaderboards_with_gaps(self) -> set[int]:
        def read(tx: Transaction) -> list[int]:
            return [id for (id,) in tx.rows("leaderboards_with_gaps")]

        return {id for database in self._servers.all for id in await database.read(read)}


class PartitionFiles:
    def __init__(self, servers: Servers, leaderboard: Leaderboard, partition: int) -> None:
        self._servers, self.leaderboard, self.partition = servers, leaderboard, partition
        self._where, self._rows_per_read = (leaderboard.id, partition), _ROWS_PER_READ

    def around(self, player: bytes) -> Awaitable[list[EventFile]]:
        """Those that may have some of their events."""
        return self._files("event_files_between", *identity_range(player))

    def in_period(self, period: str) -> Awaitable[list[EventFile]]:
        """By their first identity."""
        return self._files("event_files_with", period)

    async def is_pruned(self, player: bytes) -> bool:
        row = player + ID_SEPARATOR + PRUNED_MATCH
        return bool(await self._scan(lambda rows: rows.events([row])))

    def at_level(self, level: int) -> Awaitable[list[EventFile]]:
        """By their first identity."""
        return self._files("event_files_at_level", level)

    async def old_events(
        self, after: bytes, before: int, all_time: Sequence[Board]
    ) -> tuple[bytes, Events]:
        """How far it has read, and the events that can go. The ledger must have been flushed."""

        def read(rows: PartitionRows) -> tuple[bytes, Events]:
            values = *self._where, after, before, self._rows_per_read
            [(last, found)] = rows.tx.rows("old_events", *values)
            events = events_from(found)
            kept = self._seats_in_use(events, before) | _shown(rows, events, all_time)
            return last or END, [one for one in events if one[0] not in kept] if kept else events

        began = time.monotonic()
        last, events = await self._scan(read)
        # Few rows are old, and each read queues behind writes. But the rows may be on a slow disk.
        is_light = time.monotonic() - began < _READ_SECONDS and len(events) <= 2 * _ROWS_PER_READ
        wanted = self._rows_per_read * 2 if is_light else self._rows_per_read // 2
        self._rows_per_read = min(max(wanted, _ROWS_PER_READ), 16 * _ROWS_PER_READ)
        return last, events

    def save(self, *files: EventFile) -> Awaitable[None]:
        return self._change(files, lambda _: None)

    def forget(self, file: EventFile) -> Awaitable[int]:
        database = self._servers.of(self.leaderboard, self.partition)
        return database.write(lambda tx: tx.change("delete_event_file", *self._where, file.name))

    def epoch(self) -> Awaitable[int]:
        """Whatever changes an old event raises it."""
        return self._scan(lambda rows: int(rows.tx.value("epoch", *self._where) or 0))

    async def prune(self, file: EventFile, events: Events, epoch: int) -> float:
        """Deletes them from the ledger, as `file` says that it has them. `epoch` was read first.

        Gives the seconds that it waited for other writes.
        """
        identities = [identity for identity, _ in events]
        players = dict.fromkeys(identity.partition(ID_SEPARATOR)[0] for identity in identities)
        marks = [player + ID_SEPARATOR + PRUNED_MATCH for player in players]
        asked_at = began = time.monotonic()

        def delete(rows: PartitionRows) -> None:
            nonlocal began
            began = time.monotonic()
            may_differ = rows.tx.value("epoch", *self._where) != epoch
            if may_differ and rows.events(identities) != dict(events):
                raise Unavailable("some events were changed while they were being pruned")
            rows.tx.keyed("delete_events", identities, *self._where)
            rows.tx.keyed("insert_pruned_rows", marks, *self._where)

        await self._change([file], delete)
        return began - asked_at

    def put_back(self, file: EventFile, events: Events) -> Awaitable[None]:
        """Into the ledger, as `file` says that it no longer has them."""

        def insert(rows: PartitionRows) -> None:
            # Once an event is pruned, its match id can count again. Both must stay.
            taken = known_events(rows.tx, *self._where, [identity for identity, _ in events])
            new: dict[bytes, StoredEvent] = {}
            for identity, event in events:
                is_taken = identity in taken or identity in new
                new[identity + b" (%d)" % event.played_at if is_taken else identity] = event
            rows.save_events(new)
            # A commit without a lock may have found such an id free.
            rows.lock()

        return self._change([file], insert)

    def note_whole(self, player: bytes) -> Awaitable[None]:
        """That all their events are in the ledger."""

        def delete(rows: PartitionRows) -> None:
            rows.tx.keyed("delete_events", [player + ID_SEPARATOR + PRUNED_MATCH], *self._where)

        return self._change([], delete)

    def _seats_in_use(self, events: Events, before: int) -> set[bytes]:
        """A seat is older than the events that need it, so it goes by the end of its period."""
        if not self.leaderboard.has_seats:
            return set()
        by_period = defaultdict(list)
        for identity, _ in events:
            by_period[identity.partition(SEAT)[2]].append(identity)
        named = self.leaderboard.calendar.named
        in_use = (name for name in by_period if name and named(name.decode()).end > before)
        return {identity for name in in_use for identity in by_period[name]}

    def _change(
        self, files: Sequence[EventFile], work: Callable[[PartitionRows], None]
    ) -> Awaitable[None]:
        """No commit touches rows as old as these, so nothing needs flushing first."""

        def locked(tx: Transaction) -> None:
            if not tx.rows("lock_partition", *self._where):
                raise unknown_leaderboard(self.leaderboard.name)
            work(PartitionRows(self._servers, self.leaderboard, self.partition, tx))
            for file in files:
                tx.change("save_event_file", *self._where, *file)

        return self._servers.of(self.leaderboard, self.partition).write_partitions(locked)

    def _files(self, statement: str, *values: object) -> Awaitable[list[EventFile]]:
        return self._scan(
            lambda rows: [EventFile(*row) for row in rows.tx.rows(statement, *self._where, *values)]
        )

    def _scan[T](self, work: Callable[[PartitionRows], T]) -> Awaitable[T]:
        return scanning(self._servers, self.leaderboard, self.partition, work)


def _shown(rows: PartitionRows, events: Events, boards: Sequence[Board]) -> set[bytes]:
    """The events whose metadata a standing on one of these boards shows."""
    ids, members_of = {board.id for board in boards}, rows.leaderboard.grouping.members_and_heads
    places = [
        (identity, match, (board_id, member))
        for identity, event in events
        if event.metadata and event.counts
        for player, _, match in [identity.partition(ID_SEPARATOR)]
        for board_id in ids.intersection(board_ids_in(event.board_ids))
        for member, _ in members_of(player, event.groups)
    ]
    held = rows.standings({place for _, _, place in places})
    return {id for id, match, place in places if place in held and held[place][1] == match}
