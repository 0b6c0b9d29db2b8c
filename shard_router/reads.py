"""The read path of one board. Concurrent calls go to its source together."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from rankband.batcher import Batcher, LetNextStart
from rankband.clock import Clock
from rankband.errors import Unavailable
from rankband.model.places import Wanted
from rankband.tasks import Tasks
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.live_board import BoardGone
from shard_router.replies import Replies
from shard_router.sources import Around, Source

T = TypeVar("T")

# Small enough that under load the nodes work on one batch while Python answers another.
_CALLS_PER_BATCH = 64
_ENTRIES_PER_BATCH = 500
_CACHED_TOPS = 8


@dataclass(slots=True)
class _CachedTop:
    encoded: bytes
    state: object
    current_at: int


class Reader:
    def __init__(
        self,
        source: Source,
        replies: Replies,
        find_successor: Callable[[], Awaitable["Reader"]],
        clock: Clock,
        tasks: Tasks,
    ) -> None:
        self.source = source
        self.replies = replies
        self._find_successor = find_successor
        self._clock = clock
        self._tops: dict[int, _CachedTop] = {}
        self._rank = Batcher(self._read_rank, tasks, _CALLS_PER_BATCH)
        self._ranks = Batcher(self._read_ranks, tasks, _ENTRIES_PER_BATCH)
        self._windows = Batcher(self._read_windows, tasks, _ENTRIES_PER_BATCH)
        self._pages = Batcher(self._read_pages, tasks, _ENTRIES_PER_BATCH)
        self._new_tops = Batcher(self._read_tops, tasks, _ENTRIES_PER_BATCH)

    def rank(self, player: bytes, neighbors: int) -> Awaitable[pb.GetRankResponse]:
        if neighbors:
            return self._windows.submit((player, neighbors), 2 * neighbors + 1)
        return self._rank.submit(player)

    def ranks(self, players: list[bytes]) -> Awaitable[pb.GetRanksResponse]:
        return self._ranks.submit(players, len(players) or 1)

    def page(self, wanted: Wanted) -> Awaitable[pb.GetTopResponse]:
        return self._pages.submit(wanted, wanted.before + wanted.after)

    async def top(self, limit: int) -> bytes | pb.GetTopResponse:
        """The first page, already encoded for as long as the board has not changed."""
        cached = self._tops.get(limit)
        if cached and cached.state == self.source.state():
            cached.current_at = self._clock()
            return cached.encoded
        try:
            return await self._new_tops.submit(limit)
        except Unavailable:
            if cached is None:
                raise
            reply = pb.GetTopResponse.FromString(cached.encoded)
            reply.board.stale = True
            reply.board.as_of.FromMicroseconds(cached.current_at)
            return reply

    async def _ask(self, question: Callable[[Source], Awaitable[T]]) -> T:
        try:
            return await question(self.source)
        except BoardGone:
            # It froze under this read, and its archive has the same answer.
            successor = await self._find_successor()
            self.source, self.replies = successor.source, successor.replies
            return await question(self.source)

    async def _read_rank(
        self, players: list[bytes], halfway: LetNextStart
    ) -> list[pb.GetRankResponse]:
        places, total = await self._ask(lambda source: source.places(players, halfway))
        return [self.replies.rank(places.get(player), total) for player in players]

    async def _read_ranks(
        self, calls: list[list[bytes]], halfway: LetNextStart
    ) -> list[pb.GetRanksResponse]:
        everyone = [player for players in calls for player in players]
        places, total = await self._ask(lambda source: source.places(everyone, halfway))
        replies = []
        for players in calls:
            found = [place for place in map(places.get, players) if place]
            unranked = [p for p in players if p not in places] if len(found) < len(players) else []
            replies.append(self.replies.ranks(found, unranked, total))
        return replies

    async def _read_windows(
        self, asked: list[Around], halfway: LetNextStart
    ) -> list[pb.GetRankResponse]:
        windows, total = await self._ask(lambda source: source.windows(asked, halfway))
        return [
            self.replies.rank(window.own, window.span.total, window.span)
            if window
            else self.replies.rank(None, total)
            for window in map(windows.get, asked)
        ]

    async def _read_pages(self, wanted: list[Wanted], _: LetNextStart) -> list[pb.GetTopResponse]:
        spans = await self._ask(lambda source: source.spans(wanted))
        return [self.replies.page(span) for span in spans]

    async def _read_tops(self, limits: list[int], halfway: LetNextStart) -> Sequence[bytes]:
        """However many callers want the same top, it is read and encoded once."""
        distinct = list(set(limits))
        state, started_at = self.source.state(), self._clock()
        pages = await self._read_pages([Wanted(0, 0, limit) for limit in distinct], halfway)
        encoded = {}
        for limit, page in zip(distinct, pages, strict=True):
            encoded[limit] = page.SerializeToString()
            self._tops.pop(limit, None)
            self._tops[limit] = _CachedTop(encoded[limit], state, started_at)
            if len(self._tops) > _CACHED_TOPS:
                del self._tops[next(iter(self._tops))]
        return [encoded[limit] for limit in limits]
