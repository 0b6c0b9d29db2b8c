"""The read path of one live board. Concurrent calls go to the nodes together."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass

from rankband.batcher import Batcher, LetNextStart
from rankband.clock import Clock
from rankband.errors import Unavailable
from rankband.index.players import find_places, find_windows
from rankband.index.query import Query
from rankband.index.spans import Wanted, read_spans
from rankband.tasks import Tasks
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.live_board import LiveBoard
from shard_router.replies import Replies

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
    def __init__(self, live: LiveBoard, clock: Clock, tasks: Tasks) -> None:
        self._live = live
        self._clock = clock
        self.replies = Replies(live.leaderboard, live.board)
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
        return self._ranks.submit(players, len(players))

    def page(self, wanted: Wanted) -> Awaitable[pb.GetTopResponse]:
        return self._pages.submit(wanted, wanted.before + wanted.after)

    async def top(self, limit: int) -> bytes | pb.GetTopResponse:
        """The first page, already encoded for as long as the board has not changed."""
        cached = self._tops.get(limit)
        if cached and cached.state == self._live.state():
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

    def _read_rank(
        self, players: list[bytes], let_next_start: LetNextStart
    ) -> Awaitable[list[pb.GetRankResponse]]:
        async def ask(query: Query) -> list[pb.GetRankResponse]:
            places = await find_places(query, players, self._live.hold, let_next_start)
            return [self.replies.rank(places.get(player), query.total) for player in players]

        return self._live.read(ask)

    def _read_ranks(
        self, calls: list[list[bytes]], let_next_start: LetNextStart
    ) -> Awaitable[list[pb.GetRanksResponse]]:
        async def ask(query: Query) -> list[pb.GetRanksResponse]:
            everyone = [player for players in calls for player in players]
            places = await find_places(query, everyone, self._live.hold, let_next_start)
            replies = []
            for players in calls:
                found = [place for place in map(places.get, players) if place]
                unranked = (
                    []
                    if len(found) == len(players)
                    else [player for player in players if player not in places]
                )
                replies.append(self.replies.ranks(found, unranked, query.total))
            return replies

        return self._live.read(ask)

    def _read_windows(
        self, asked: list[tuple[bytes, int]], let_next_start: LetNextStart
    ) -> Awaitable[list[pb.GetRankResponse]]:
        async def ask(query: Query) -> list[pb.GetRankResponse]:
            windows = await find_windows(query, asked, self._live.hold, let_next_start)
            return [
                self.replies.rank(window.own, window.span.total, window.span)
                if window
                else self.replies.rank(None, query.total)
                for window in map(windows.get, asked)
            ]

        return self._live.read(ask)

    async def _read_pages(self, wanted: list[Wanted], _: LetNextStart) -> list[pb.GetTopResponse]:
        spans = await self._live.read(lambda query: read_spans(query, wanted))
        return [self.replies.page(span) for span in spans]

    async def _read_tops(self, limits: list[int], _: LetNextStart) -> Sequence[bytes]:
        """However many callers want the same top, it is read and encoded once."""
        wanted = [Wanted(0, 0, limit) for limit in set(limits)]
        state, started_at = self._live.state(), self._clock()
        spans = await self._live.read(lambda query: read_spans(query, wanted))
        encoded = {}
        for (_anchor, _before, limit, _slide), span in zip(wanted, spans, strict=True):
            encoded[limit] = self.replies.page(span).SerializeToString()
            self._tops.pop(limit, None)
            self._tops[limit] = _CachedTop(encoded[limit], state, started_at)
            if len(self._tops) > _CACHED_TOPS:
                del self._tops[next(iter(self._tops))]
        return [encoded[limit] for limit in limits]
