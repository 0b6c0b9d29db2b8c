"""Moves a leaderboard's old events into the archive, and a player's back. Compacts the files."""

import asyncio
from collections.abc import Collection, Iterator, Sequence
from itertools import batched, chain, groupby
from operator import itemgetter
from typing import Any, NamedTuple

from coordinator.backends import Backends
from rankband import metrics, progress
from rankband.archive import events as archived
from rankband.ledger.event_files import END, FINAL_LEVEL, EventFile, Events, PartitionFiles
from rankband.ledger.leagues.pruning import prune_cohorts
from rankband.model.boards import Board
from rankband.model.events import ID_SEPARATOR, StoredEvent, identity_range
from rankband.model.refold import board_ids_in, listed_boards
from rankband.model.rules import Leaderboard

EVENTS_PER_FILE = 20_000
_EVENTS_PER_STEP = 2_000
# A step grows with the time that the last one waited, by more than can be written in that time.
_EVENTS_PER_SECOND_WAITED = 100_000
_FILES_PER_TURN = 10
# A correction reads fewer files than this of each level.
_FILES_PER_COMPACTION = 6


class _Found(NamedTuple):
    """About a file's worth of old events."""

    events: Events
    table: Any
    # How far the partition has been read, and its epoch before that.
    through: bytes
    epoch: int


class Pruning:
    def __init__(self, backends: Backends, leaderboard: Leaderboard) -> None:
        self._backends, self._leaderboard = backends, leaderboard
        self._ledger, self._store = backends.ledger, backends.archive
        self.turn = self._ledger.event_files.turn(leaderboard)
        self._events_per_step = _EVENTS_PER_STEP

    async def prune(
        self, before: int, all_time: Sequence[Board], spared: Collection[bytes]
    ) -> None:
        """The events that were played before a time, but for those of the `spared` players."""

        async def find(files: PartitionFiles, after: bytes) -> _Found:
            events, epoch = list[tuple[bytes, StoredEvent]](), await files.epoch()
            while after != END and len(events) < EVENTS_PER_FILE:
                after, more = await files.old_events(after, before, all_time)
                events += more
            return _Found(events, await self._table_of(events) if events else None, after, epoch)

        await self._ledger.servers.flush(self._leaderboard)
        made = progress.begin("pruning partitions", self._leaderboard.partitions)
        for files in self._partitions():
            found = await find(files, b"")
            while found.through != END:
                finding = asyncio.create_task(find(files, found.through))
                try:
                    await self._move_out(files, found, spared)
                    found = await finding
                finally:
                    finding.cancel()
            await self._move_out(files, found, spared)
            if self._leaderboard.league:
                await prune_cohorts(
                    self._ledger.servers, files.leaderboard, files.partition, before
                )
            made.done += 1

    async def compact(self) -> None:
        """Files that span the same players become files of the next level, which span fewer."""
        for files in self._partitions():
            level = 0
            while groups := list(_overlapping(await files.at_level(level))):
                level += 1
                for group in groups:
                    async with self.turn:
                        # A correction may have opened gaps in them meanwhile, or replaced them.
                        names = {one.name for one in group}
                        latest = await files.around(group[-1].first_player)
                        await self._merge(
                            files, [one for one in latest if one.name in names], level
                        )

    async def put_back(self, player: bytes) -> None:
        """It can be repeated. `Homes.move` and `note_whole` come after it, in the same turn."""
        files, (first, _) = self.files_of(player), identity_range(player)
        for file in await files.around(player):
            if file.is_empty:
                continue
            table = await self._read(file)
            if not len(own := await asyncio.to_thread(archived.of_player, table, player)):
                continue
            # A file has room for one gap.
            if file.has_gap:
                [file] = await self._replace(files, [file], [table], file.level)
            # A gap cannot end between two events of one identity.
            alike = (list(same) for _, same in groupby(await self._events_of(own), itemgetter(0)))
            for some in batched(alike, _EVENTS_PER_STEP, strict=False):
                events = list(chain.from_iterable(some))
                await files.put_back(file.with_gap(first, events[-1][0]), events)

    def files_of(self, player: bytes) -> PartitionFiles:
        return self._ledger.event_files.of(
            self._leaderboard, self._leaderboard.partition_of(player)
        )

    async def close_gaps(self) -> None:
        """After this, no file holds an event that is or has been in the ledger since."""
        event_files = self._ledger.event_files
        while True:
            async with self.turn:
                if not (found := await event_files.with_gaps(self._leaderboard)):
                    return
                for partition, file in found[:_FILES_PER_TURN]:
                    left = [] if file.is_empty else [await self._read(file)]
                    files = event_files.of(self._leaderboard, partition)
                    await self._replace(files, [file], left, file.level)

    async def events_in(self, period: str, file: EventFile) -> Events:
        table = await asyncio.to_thread(archived.of_period, await self._read(file), period)
        return await self._events_of(table)

    def _partitions(self) -> Iterator[PartitionFiles]:
        for partition in range(self._leaderboard.partitions):
            yield self._ledger.event_files.of(self._leaderboard, partition)

    async def _events_of(self, table: Any) -> Events:
        events = await asyncio.to_thread(archived.events_of, table)
        slots = {named: archived.slots_in(named) for named in {one.board_ids for _, one in events}}
        wanted = {slot for some in slots.values() for slot in some}
        ids = {
            one.slot: one.id
            for one in await self._ledger.boards.in_slots(self._leaderboard, wanted)
        }
        lists = {named: listed_boards(ids[slot] for slot in some) for named, some in slots.items()}
        return await asyncio.to_thread(
            lambda: [(id, one._replace(board_ids=lists[one.board_ids])) for id, one in events]
        )

    async def _move_out(
        self, files: PartitionFiles, found: _Found, spared: Collection[bytes]
    ) -> None:
        async with self.turn:
            events = found.events
            if spared:
                events = [one for one in events if one[0].partition(ID_SEPARATOR)[0] not in spared]
            if not events:
                return
            table = (
                found.table if len(events) == len(found.events) else await self._table_of(events)
            )
            file, done = await self._write(files, table, 0), 0
            while some := events[done : done + self._events_per_step]:
                done += len(some)
                so_far = file if done == len(events) else file.with_gap(some[-1][0])
                waited = await files.prune(so_far, some, found.epoch)
                metrics.pruned_events.inc(len(some))
                wanted = max(int(waited * _EVENTS_PER_SECOND_WAITED), _EVENTS_PER_STEP)
                self._events_per_step = min(wanted, 3 * _EVENTS_PER_STEP)

    async def _table_of(self, events: Events) -> Any:
        ids = {listed: board_ids_in(listed) for listed in {one.board_ids for _, one in events}}
        boards = await self._ledger.moderation.boards_among(set().union(*ids.values()))
        slot_of = {board.id: board.slot for board in boards}
        slots = {listed: [slot_of[id] for id in some] for listed, some in ids.items()}
        return await asyncio.to_thread(archived.table_of, events, slots)

    async def _merge(self, files: PartitionFiles, old: Sequence[EventFile], level: int) -> None:
        if old := [one for one in old if not one.is_empty]:
            whole = await asyncio.to_thread(archived.merged, [await self._read(one) for one in old])
            starts = range(0, len(whole), EVENTS_PER_FILE)
            await self._replace(
                files, old, [whole.slice(at, EVENTS_PER_FILE) for at in starts], level
            )

    async def _replace(
        self, files: PartitionFiles, old: Sequence[EventFile], tables: Sequence[Any], level: int
    ) -> list[EventFile]:
        """Gives the new files."""
        new = [await self._write(files, table, level) for table in tables if len(table)]
        # A leader that has been replaced fails here, and so deletes nothing.
        await files.save(*new, *(one.with_gap() for one in old))
        for one in old:
            await asyncio.to_thread(self._store.delete, one.name)
            await files.forget(one)
        return new

    async def _write(self, files: PartitionFiles, table: Any, level: int) -> EventFile:
        """It is on record before it exists, so that no crash leaves a file that nobody knows of."""
        file = await asyncio.to_thread(archived.describe, self._leaderboard, files.partition, table)
        is_final = len(table) >= EVENTS_PER_FILE and file.first_player == file.last_player
        file = file._replace(level=FINAL_LEVEL if is_final else max(level, 0))
        await files.save(file.with_gap())
        await asyncio.to_thread(archived.write, self._store, file, table)
        return file

    async def _read(self, file: EventFile) -> Any:
        return await asyncio.to_thread(archived.read, self._store, file)


def _overlapping(files: Sequence[EventFile]) -> Iterator[list[EventFile]]:
    """Given them in order. In a group, all span the first player of the last."""
    group: list[EventFile] = []
    for file in (one for one in files if not one.is_empty):
        start, _ = identity_range(file.first_player)
        group = [*(one for one in group if one.last_identity > start), file]
        if len(group) == _FILES_PER_COMPACTION:
            yield group
            group = []
