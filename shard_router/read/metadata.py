"""Adds to entries the match and metadata of the event that set them."""

import asyncio
from collections.abc import Awaitable, Sequence
from functools import partial
from weakref import WeakValueDictionary

from cachetools import TTLCache

from coordinator.backends import Backends
from rankband import limits
from rankband.archive.read import Cache, FrozenBoard
from rankband.batcher import Batcher, LetNextStart
from rankband.ledger.players.history import ScoringEvent
from rankband.model.rules import Leaderboard
from rankband.tasks import Tasks
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.read.reader import Reader
from shard_router.read.replies import key_of

_CACHED_EVENTS = 10_000
_CACHE_SECONDS = 5
_ENTRIES_PER_BATCH = 1_000
_FOOTER_CACHE_BYTES = 32 << 20

_Call = tuple[Sequence[pb.Entry], pb.BoardRef]


class Metadata:
    def __init__(self, backends: Backends, tasks: Tasks) -> None:
        self._backends = backends
        self._history = backends.ledger.history
        self._tasks = tasks
        # One batch at a time for each board, however many callers it has. An idle queue goes.
        self._queues = WeakValueDictionary[tuple[int, bool], Batcher[_Call, None]]()
        self.forget()

    def forget(self) -> None:
        self._cache: TTLCache[tuple[int, bytes], ScoringEvent] = TTLCache(
            _CACHED_EVENTS, _CACHE_SECONDS
        )
        self._footers = Cache(_FOOTER_CACHE_BYTES)
        self._tops = WeakValueDictionary[tuple[int, bytes], Batcher[None, bytes]]()

    def add_to(
        self, entries: Sequence[pb.Entry], reader: Reader, board: pb.BoardInfo
    ) -> Awaitable[None]:
        if (queue := self._queues.get(name := (reader.board_id, board.frozen))) is None:
            fill = partial(self._fill, reader.replies.leaderboard, *name)
            queue = self._queues[name] = Batcher(fill, self._tasks, _ENTRIES_PER_BATCH)
        return queue.submit((entries, board.ref), len(entries) or 1)

    def add_to_top(self, encoded: bytes, reader: Reader) -> Awaitable[bytes]:
        """Callers who wait for the same encoded top share the work, and the result."""

        async def fill(callers: list[None], _: LetNextStart) -> list[bytes]:
            top = pb.GetTopResponse.FromString(encoded)
            await self.add_to(top.entries, reader, top.board)
            return [top.SerializeToString()] * len(callers)

        if (queue := self._tops.get(name := (reader.board_id, encoded))) is None:
            queue = self._tops[name] = Batcher(fill, self._tasks, limits.QUEUED_ITEMS)
        return queue.submit(None)

    async def _fill(
        self,
        leaderboard: Leaderboard,
        board_id: int,
        is_frozen: bool,
        calls: list[_Call],
        _: LetNextStart,
    ) -> list[None]:
        keyed = [
            (key_of(leaderboard, group, entry), entry)
            for entries, ref in calls
            for group in [leaderboard.grouping.named(ref.group.encode())]
            for entry in entries
            if entry.player_id and not (entry.unscored or ref.group_totals)
        ]
        # Should it be forgotten meanwhile, what is found now must not get into the new one.
        cache = self._cache
        sources = {key: cache.get((board_id, key)) for key in {key for key, _ in keyed}}
        if missing := [key for key, source in sources.items() if source is None]:
            found = await self._look_up(leaderboard, board_id, is_frozen, missing)
            for key, one in found.items():
                sources[key] = cache[board_id, key] = one
        for key, entry in keyed:
            if source := sources[key]:
                entry.match_id, entry.metadata = map(bytes.decode, source)
        return [None] * len(calls)

    async def _look_up(
        self, leaderboard: Leaderboard, board_id: int, is_frozen: bool, keys: list[bytes]
    ) -> dict[bytes, ScoringEvent]:
        history = self._history
        find = self._archived_matches if is_frozen else history.matches_of_standings
        matches = await find(leaderboard, board_id, keys)
        found = await history.sources(leaderboard, matches)
        if left := [key for key in keys if key not in found]:
            earlier = await history.matches_by_time(leaderboard, board_id, left)
            found |= await history.sources(leaderboard, earlier)
        if leaderboard.may_be_pruned:
            return {key: ScoringEvent(match, b"") for key, match in matches.items()} | found
        return found

    async def _archived_matches(
        self, leaderboard: Leaderboard, board_id: int, keys: list[bytes]
    ) -> dict[bytes, bytes]:
        board = await self._backends.ledger.boards.get(board_id)
        if not (board and board.archived):
            return {}
        where = self._backends.archive, self._footers, leaderboard, board.archived
        return await asyncio.to_thread(lambda: FrozenBoard(*where).matches(keys))
