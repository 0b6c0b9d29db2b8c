"""Finds the difference between two versions of a board, from the change batches between them."""

import asyncio
import time
from contextlib import suppress
from typing import Any, NamedTuple

from cachetools import TTLCache

from rankband.errors import Unavailable
from rankband.ledger.standings import StandingStore
from rankband.model.boards import Board
from rankband.model.changes import Batch, cursors_of, position_of
from rankband.model.differences import Difference
from rankband.model.rules import Leaderboard
from rankband.tasks import Tasks

_CACHED_KEYS = 100_000
_CACHE_SECONDS = 2.0
# What an entry costs beside its keys, in keys.
_ENTRY_KEYS = 10
# After this a read starts over, and may well find its nodes at one version.
_LEDGER_PATIENCE_SECONDS = 0.5


class ChangeCache(TTLCache[tuple[Any, ...], Any]):
    """The latest batches and differences of all of a router's boards."""

    def __init__(self) -> None:
        super().__init__(_CACHED_KEYS, _CACHE_SECONDS, getsizeof=_size)


class _Fetch(NamedTuple):
    after: bytes
    give_up_at: float
    batches: asyncio.Future[list[Batch] | Unavailable]


class Versions:
    def __init__(
        self,
        ledger: StandingStore,
        leaderboard: Leaderboard,
        board: Board,
        cache: ChangeCache,
        tasks: Tasks,
    ) -> None:
        self._ledger = ledger
        self._leaderboard = leaderboard
        self._board = board
        self._cache = cache
        self._tasks = tasks
        # By partition. However many reads wait, the ledger gets one question.
        self._fetches: dict[int, _Fetch] = {}

    def remember(self, batch: Batch) -> None:
        """So that a router need not ask the ledger for its own batches."""
        self._cache[self._board.id, batch.partition, batch.previous] = batch

    async def difference(self, source: bytes, target: bytes) -> Difference | None:
        """None if the ledger has no batches that lead from the one to the other."""
        name = self._board.id, source, target
        difference: Difference | None = self._cache.get(name)
        if difference is not None:
            return difference
        pairs = list(zip(cursors_of(source), cursors_of(target), strict=True))
        apart = [partition for partition, (one, other) in enumerate(pairs) if one != other]
        runs = await asyncio.gather(*(self._between(at, *sorted(pairs[at])) for at in apart))
        if not all(runs):
            return None
        # Another read may have worked it out meanwhile.
        if (difference := self._cache.get(name)) is None:
            to_apply, to_undo = list[Batch](), list[Batch]()
            for partition, run in zip(apart, runs, strict=True):
                (to_apply if run[0].previous == pairs[partition][0] else to_undo).extend(run)
            width = self._leaderboard.key_format.prefix_bytes
            difference = self._cache[name] = Difference(to_apply, to_undo, width)
        return difference

    async def _between(self, partition: int, cursor: bytes, last: bytes) -> list[Batch]:
        run = []
        while position_of(cursor) < position_of(last):
            if (batch := await self._after(partition, cursor)) is None:
                break
            run.append(batch)
            cursor = batch.cursor
        return run if cursor == last else []

    async def _after(self, partition: int, cursor: bytes) -> Batch | None:
        name = self._board.id, partition, cursor
        batch: Batch | None = self._cache.get(name)
        while batch is None:
            fetch = self._fetches.get(partition) or self._start_fetch(partition, cursor)
            await asyncio.wait([fetch.batches], timeout=max(fetch.give_up_at - time.monotonic(), 0))
            if not fetch.batches.done() or isinstance(found := fetch.batches.result(), Unavailable):
                raise Unavailable("its nodes are at different versions, and the ledger is out")
            if fetch.after == cursor:
                return found[0] if found else None
            batch = self._cache.get(name)
        return batch

    def _start_fetch(self, partition: int, cursor: bytes) -> _Fetch:
        async def run() -> None:
            found: list[Batch] | Unavailable = Unavailable()
            try:
                with suppress(Unavailable):
                    found = await self._ledger.batches_after(
                        self._leaderboard, self._board, partition, cursor
                    )
                    for batch in found:
                        self.remember(batch)
            finally:
                self._fetches.pop(partition).batches.set_result(found)

        give_up_at = time.monotonic() + _LEDGER_PATIENCE_SECONDS
        self._fetches[partition] = _Fetch(cursor, give_up_at, asyncio.Future())
        self._tasks.start("reading batches", run())
        return self._fetches[partition]


def _size(entry: Batch | Difference) -> int:
    keys = len(entry.removed) + len(entry.added) if isinstance(entry, Batch) else len(entry)
    return min(keys + _ENTRY_KEYS, _CACHED_KEYS)
