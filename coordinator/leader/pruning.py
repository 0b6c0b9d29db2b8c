"""Moves a leaderboard's old events into the archive, and a player's back again."""

import asyncio
from collections.abc import Container, Sequence
from itertools import batched
from typing import Any

from coordinator.backends import Backends
from rankband import metrics, progress
from rankband.archive import events as archived
from rankband.ledger.event_files import END, EventFile, Events, PartitionFiles
from rankband.model.boards import Board
from rankband.model.events import ID_SEPARATOR, StoredEvent, identity_range
from rankband.model.refold import board_ids_in, listed_boards
from rankband.model.rules import Leaderboard

# A correction reads, and an erasure writes again, one file of each pruning.
EVENTS_PER_FILE = 20_000
_EVENTS_PER_STEP = 2_000
_FILES_PER_TURN = 10


class Pruning:
    def __init__(self, backends: Backends, leaderboard: Leaderboard) -> None:
        self._backends, self._leaderboard = backends, leaderboard
        self._ledger, self._store = backends.ledger, backends.archive
        self.turn = self._ledger.event_files.turn(leaderboard)

    async def prune(self, before: int, all_time: Sequence[Board], spared: Container[bytes]) -> None:
        """The events that were played before a time, but for those of the `spared` players."""
        await self._ledger.servers.flush(self._leaderboard)
        made = progress.begin("pruning partitions", self._leaderboard.partitions)
        for partition in range(self._leaderboard.partitions):
            files, after = self._ledger.event_files.of(self._leaderboard, partition), b""
            while after != END:
                events: list[tuple[bytes, StoredEvent]] = []
                epoch = await files.epoch()
                while after != END and len(events) < EVENTS_PER_FILE:
                    after, more = await files.old_events(after, before, all_time)
                    events += more
                async with self.turn:
                    free = [
                        one for one in events if one[0].partition(ID_SEPARATOR)[0] not in spared
                    ]
                    if free:
                        await self._move_out(files, free, epoch)
            made.done += 1

    async def put_back(self, player: bytes) -> None:
        """It can be repeated. `Homes.move` and `note_whole` come after it, in the same turn."""
        files = self.files_of(player)
        first, end = identity_range(player)
        for file in await files.around(player):
            if file.is_empty or not len(await self._read(file, first, end)):
                continue
            # A file has room for one gap.
            if file.has_gap and (whole := await self._close_gap(files, file)):
                file = whole
            events = await self.events_in(file, first, end)
            for some in batched(events, _EVENTS_PER_STEP, strict=False):
                await files.put_back(file.with_gap(first, some[-1][0]), some)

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
                    await self._close_gap(event_files.of(self._leaderboard, partition), file)

    async def events_in(self, file: EventFile, after: bytes = b"", before: bytes = END) -> Events:
        events = await asyncio.to_thread(archived.events_of, await self._read(file, after, before))
        slots = {named: archived.slots_in(named) for named in {one.board_ids for _, one in events}}
        wanted = {slot for some in slots.values() for slot in some}
        ids = {
            one.slot: one.id
            for one in await self._ledger.boards.in_slots(self._leaderboard, wanted)
        }
        lists = {named: listed_boards(ids[slot] for slot in some) for named, some in slots.items()}
        return await asyncio.to_thread(_with_boards, events, lists)

    async def _move_out(self, files: PartitionFiles, events: Events, epoch: int) -> None:
        ids = {listed: board_ids_in(listed) for listed in {one.board_ids for _, one in events}}
        boards = await self._ledger.moderation.boards_among(
            {id for some in ids.values() for id in some}
        )
        slots = {board.id: board.slot for board in boards}
        names = {
            key: archived.named_boards([slots[id] for id in some]) for key, some in ids.items()
        }
        table = await asyncio.to_thread(lambda: archived.table_of(_with_boards(events, names)))
        file = await self._write(files, table)
        for some in batched(events, _EVENTS_PER_STEP, strict=False):
            last = some[-1][0]
            so_far = file if last == file.last_identity else file.with_gap(last)
            await files.prune(so_far, some, epoch)
            metrics.pruned_events.inc(len(some))

    async def _close_gap(self, files: PartitionFiles, old: EventFile) -> EventFile | None:
        """Gives the file that takes its place, if any of its events still count."""
        new = None
        if not old.is_empty and len(table := await self._read(old)):
            new = await self._write(files, table)
            await files.save(new, old.with_gap())
        else:
            # A leader that has been replaced fails here, and so deletes nothing.
            await files.save(old.with_gap())
        await asyncio.to_thread(self._store.delete, old.name)
        await files.forget(old)
        return new

    async def _write(self, files: PartitionFiles, table: Any) -> EventFile:
        """It is on record before it exists, so that no crash leaves a file that nobody knows of."""
        file = await asyncio.to_thread(archived.describe, self._leaderboard, files.partition, table)
        await files.save(file.with_gap())
        await asyncio.to_thread(archived.write, self._store, file, table)
        return file

    async def _read(self, file: EventFile, after: bytes = b"", before: bytes = END) -> Any:
        return await asyncio.to_thread(archived.read, self._store, file, after, before)


def _with_boards(events: Events, renamed: dict[str, str]) -> Events:
    return [(id, one._replace(board_ids=renamed[one.board_ids])) for id, one in events]
