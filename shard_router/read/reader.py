"""The read path of one board. Concurrent calls go to its source together."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakValueDictionary

from cachetools import LRUCache

from rankband import limits, metrics
from rankband.batcher import Batcher, LetNextStart
from rankband.clock import Clock
from rankband.errors import Unavailable
from rankband.model.ranking import BoardSlice, Wanted
from rankband.tasks import Tasks
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.live_board import BoardGone
from shard_router.read.profile_cache import ProfileCache, Profiles
from shard_router.read.replies import Reply, ReplyBuilder, marked_stale
from shard_router.read.sources import Around, ReadSlices, Source
from shard_router.read.stale_cache import Reading, StaleCache

# Small enough that under load the nodes work on one batch while Python answers another.
_CALLS_PER_BATCH = 128
_ENTRIES_PER_BATCH = 1_000
_TURNS = 2
# Nothing after a usual top, and some milliseconds after a long one.
_PAUSE_SECONDS_PER_ENTRY = 4e-6
# What a cached top takes beside its bytes.
_OVERHEAD_BYTES = 512
_LOOKUPS, _MISSES = metrics.cache_lookups.labels("top"), metrics.cache_misses.labels("top")


@dataclass(slots=True, weakref_slot=True, eq=False)
class _CachedTop:
    encoded: bytes
    state: object
    names_version: int
    current_at: int


class TopCache(LRUCache[_CachedTop, _CachedTop]):
    """Keeps the first pages of all boards alive, up to a size. Readers refer to them weakly."""

    def __init__(self) -> None:
        super().__init__(limits.CACHED_TOP_BYTES, lambda top: len(top.encoded) + _OVERHEAD_BYTES)


class Shared(NamedTuple):
    """What all of a router's readers have in common."""

    stale_cache: StaleCache
    tops: TopCache
    names: ProfileCache
    clock: Clock
    tasks: Tasks


class Reader:
    def __init__(
        self,
        board_id: int,
        source: Source,
        replies: ReplyBuilder,
        find_successor: Callable[[], Awaitable[Reader]],
        shared: Shared,
    ) -> None:
        self.board_id = board_id
        self.source = source
        self.replies = replies
        self._find_successor = find_successor
        self._stale_cache, self._top_cache, self._names, self._clock, tasks = shared
        self._tops = WeakValueDictionary[int, _CachedTop]()
        self._rank = Batcher(self._read_rank, tasks, _CALLS_PER_BATCH, _TURNS)
        self._ranks = Batcher(self._read_ranks, tasks, _ENTRIES_PER_BATCH, _TURNS)
        self._windows = Batcher[Around, bytes | pb.GetRankResponse](
            self._read_windows, tasks, _ENTRIES_PER_BATCH, _TURNS
        )
        self._pages = Batcher(self._read_pages, tasks, _ENTRIES_PER_BATCH)
        self._new_tops = Batcher(self._read_tops, tasks, _ENTRIES_PER_BATCH)

    def rank(self, player: bytes) -> Awaitable[pb.GetRankResponse]:
        return self._rank.submit(player)

    def window(self, player: bytes, neighbors: int) -> Awaitable[bytes | pb.GetRankResponse]:
        return self._windows.submit((player, neighbors), 2 * neighbors + 1)

    def ranks(self, players: list[bytes]) -> Awaitable[pb.GetRanksResponse]:
        return self._ranks.submit(players, len(players) or 1)

    def page(self, wanted: Wanted) -> Awaitable[pb.GetTopResponse]:
        return self._pages.submit(wanted, wanted.before + wanted.after)

    async def top(self, limit: int) -> bytes | pb.GetTopResponse:
        """The first page, already encoded for as long as the board has not changed."""
        cached = self._tops.get(limit)
        _LOOKUPS.inc()
        if cached and self._holds(cached, self.source.known_state()):
            cached.current_at = self._clock()
            return cached.encoded
        try:
            return await self._new_tops.submit(limit)
        except Unavailable:
            if cached is None:
                raise
        return marked_stale(pb.GetTopResponse.FromString(cached.encoded), cached.current_at)

    def at_one_version[T](self, work: Callable[[ReadSlices], Awaitable[T]]) -> Awaitable[T]:
        return self._ask(lambda source: source.at_one_version(work))

    def _holds(self, top: _CachedTop, state: object) -> bool:
        return top.state == state and top.names_version == self._names.version

    def _names_in(self, slices: Iterable[BoardSlice]) -> Awaitable[Profiles]:
        width = self.replies.leaderboard.key_format.prefix_bytes
        return self._names.of(
            key[width:] for board_slice in slices for key, _, _ in board_slice.ranked_keys
        )

    async def _ask[T](self, question: Callable[[Source], Awaitable[T]]) -> T:
        if not self.source.is_outdated:
            # If it freezes under this read, its archive has the answer.
            with suppress(BoardGone):
                return await question(self.source)
        successor = await self._find_successor()
        self.source, self.replies = successor.source, successor.replies
        return await question(self.source)

    async def _read_rank(
        self, players: list[bytes], halfway: LetNextStart
    ) -> Sequence[pb.GetRankResponse | Unavailable]:
        as_of = await self.source.stale_since()
        try:
            ranked_keys, total, _ = await self._find_ranks(players, halfway, as_of, one_reply=False)
        except Unavailable as outage:
            return [await self._recall_rank(player) or outage for player in players]
        names, rank = await self._names.of(ranked_keys), self.replies.rank
        return _marked([rank(ranked_keys.get(player), total, names) for player in players], as_of)

    async def _read_ranks(
        self, calls: list[list[bytes]], halfway: LetNextStart
    ) -> Sequence[pb.GetRanksResponse | Unavailable]:
        as_of = await self.source.stale_since()
        try:
            everyone = [player for players in calls for player in players]
            ranked_keys, total, _ = await self._find_ranks(everyone, halfway, as_of, one_reply=True)
        except Unavailable as outage:
            return [await self._recall_ranks(players) or outage for players in calls]
        names, replies = await self._names.of(ranked_keys), []
        for players in calls:
            found = [ranked_key for ranked_key in map(ranked_keys.get, players) if ranked_key]
            unranked = (
                [p for p in players if p not in ranked_keys] if len(found) < len(players) else []
            )
            replies.append(self.replies.ranks(found, unranked, total, names))
        return _marked(replies, as_of)

    async def _find_ranks(
        self, players: list[bytes], halfway: LetNextStart, as_of: int | None, one_reply: bool
    ) -> Reading:
        at = as_of or self._clock()
        found = await self._ask(lambda source: source.ranks(players, halfway, one_reply))
        reading = Reading(*found, at)
        self._stale_cache.remember(self.replies, reading, len(reading.found))
        return reading

    async def _read_windows(
        self, asked: list[Around], halfway: LetNextStart
    ) -> Sequence[bytes | pb.GetRankResponse | Unavailable]:
        as_of = await self.source.stale_since()
        at = as_of or self._clock()
        try:
            windows, total = await self._ask(lambda source: source.windows(asked, halfway))
        except Unavailable as outage:
            return [self._recall_window(one) or outage for one in asked]
        names = await self._names_in(window.board_slice for window in windows.values())
        reply = self.replies.window
        found = {one: reply(own, total, names).SerializeToString() for one, own in windows.items()}
        entries = sum(2 * side + 1 for _, side in windows)
        self._stale_cache.remember(self.replies, Reading(found, total, at), entries)
        encoded = [found.get(one) or reply(None, total, names).SerializeToString() for one in asked]
        return (
            _marked(list(map(pb.GetRankResponse.FromString, encoded)), as_of) if as_of else encoded
        )

    async def _read_pages(self, wanted: list[Wanted], _: LetNextStart) -> list[pb.GetTopResponse]:
        as_of = await self.source.stale_since()
        slices, _state = await self._ask(lambda source: source.slices(wanted))
        names = await self._names_in(slices)
        return _marked([self.replies.page(board_slice, names) for board_slice in slices], as_of)

    async def _read_tops(
        self, lengths: list[int], _: LetNextStart
    ) -> Sequence[bytes | pb.GetTopResponse]:
        """However many callers want the same top, it is read and encoded once."""
        as_of = await self.source.stale_since()
        at = as_of or self._clock()
        tops = {limit: top for limit in set(lengths) if (top := self._tops.get(limit))}
        if tops:
            state = await self._ask(lambda source: source.present_state())
            tops = {limit: top for limit, top in tops.items() if self._holds(top, state)}
        if outdated := sorted(set(lengths) - tops.keys()):
            _MISSES.inc(len(outdated))
            wanted = [Wanted(0, 0, outdated[-1])]
            [longest], state = await self._ask(lambda source: source.slices(wanted))
            version, names = self._names.version, await self._names_in([longest])
            for limit in outdated:
                ranked_keys = longest.ranked_keys[:limit]
                board_slice = BoardSlice.of(ranked_keys, 0, len(ranked_keys), longest.total)
                encoded = self.replies.page(board_slice, names).SerializeToString()
                tops[limit] = _CachedTop(encoded, state, version, at)
                if limit != outdated[-1]:
                    # A thousand lengths at once would hold up every other board.
                    await asyncio.sleep(limit * _PAUSE_SECONDS_PER_ENTRY)
        for limit, top in tops.items():
            top.current_at = at
            self._top_cache.pop(self._tops.get(limit, top), None)
            self._tops[limit] = self._top_cache[top] = top
        found = [tops[limit].encoded for limit in lengths]
        return _marked(list(map(pb.GetTopResponse.FromString, found)), as_of) if as_of else found

    async def _recall_rank(self, player: bytes) -> pb.GetRankResponse | None:
        if old := self._stale_cache.recall(self.replies, player):
            names = await self._names.of([player])
            return marked_stale(self.replies.rank(old.found[player], old.total, names), old.at)
        return None

    def _recall_window(self, asked: Around) -> pb.GetRankResponse | None:
        if old := self._stale_cache.recall(self.replies, asked):
            return marked_stale(pb.GetRankResponse.FromString(old.found[asked]), old.at)
        return None

    async def _recall_ranks(self, players: list[bytes]) -> pb.GetRanksResponse | None:
        """Only if it knows them all, so that an outage never calls a player unranked."""
        known = [
            old for player in players if (old := self._stale_cache.recall(self.replies, player))
        ]
        if not known or len(known) < len(players):
            return None
        ranked_keys = [old.found[player] for player, old in zip(players, known, strict=True)]
        total, names = max(old.total for old in known), await self._names.of(players)
        reply = self.replies.ranks(ranked_keys, [], total, names)
        return marked_stale(reply, min(old.at for old in known))


def _marked[R: Reply](replies: list[R], stale_since: int | None) -> list[R]:
    return [marked_stale(reply, stale_since) for reply in replies] if stale_since else replies
