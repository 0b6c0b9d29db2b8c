"""Where a board's entries come from: the index, an archive, or nowhere if nobody played."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial

from rankband.archive.read import FrozenBoard
from rankband.batcher import LetNextStart
from rankband.index.directory import find_ranks, find_windows
from rankband.index.query import Query
from rankband.index.recent_keys import RecentKeys
from rankband.index.slices import read_slices
from rankband.model.ranking import BoardSlice, RankedKey, Wanted, Window
from shard_router.feed_follower import FeedFollower
from shard_router.live_board import LiveBoard

# A player, and how many neighbors on each side.
Around = tuple[bytes, int]
# Each with the board's number of players.
FoundRanks = tuple[dict[bytes, RankedKey], int]
Windows = tuple[dict[Around, Window], int]
# With the state that they are of.
Slices = tuple[list[BoardSlice], object]
ReadSlices = Callable[[Sequence[Wanted]], Awaitable[list[BoardSlice]]]

_UNKNOWN = object()


class Source(ABC):
    """A *state* is any value that stays equal only for as long as the board has not changed."""

    def __init__(self, following: FeedFollower, servers: Collection[int] = (0,)) -> None:
        """`servers` are those of the ledger that can change the board."""
        self._following = following
        self._servers = servers
        # Set once a frozen board has a newer revision, for the reads that are already waiting.
        self.is_outdated = False

    def known_state(self) -> object:
        """As far as it can be told without asking."""
        return _UNKNOWN if self._following.unheard_since(self._servers) else self

    async def present_state(self) -> object:
        return self

    def stale_since(self) -> Awaitable[int | None]:
        """Set where the next answer is known to be current only up to that time."""
        return self._following.wait_to_hear(self._servers)

    async def at_one_version[T](self, work: Callable[[ReadSlices], Awaitable[T]]) -> T:
        """Runs `work`, perhaps more than once. All slices that one run reads are of one version."""

        async def read(wanted: Sequence[Wanted]) -> list[BoardSlice]:
            return (await self.slices(wanted))[0]

        return await work(read)

    @abstractmethod
    def ranks(
        self, players: Sequence[bytes], halfway: LetNextStart, one_reply: bool
    ) -> Awaitable[FoundRanks]:
        """The ranks of `one_reply` must agree with each other."""

    @abstractmethod
    def windows(self, asked: Sequence[Around], halfway: LetNextStart) -> Awaitable[Windows]: ...

    @abstractmethod
    def slices(self, wanted: Sequence[Wanted]) -> Awaitable[Slices]: ...


class IndexSource(Source):
    def __init__(
        self, live: LiveBoard, following: FeedFollower, recent: RecentKeys, is_cluster: bool
    ) -> None:
        super().__init__(following, live.leaderboard.partitions_by_server)
        self._live = live
        self._recent = recent
        self._is_cluster = is_cluster

    def known_state(self) -> object:
        return _UNKNOWN if self._is_cluster else (self._live.table, self._live.floor)

    async def present_state(self) -> object:
        """Another router may have acknowledged a write that the feed has yet to bring."""

        async def ask(query: Query) -> object:
            await query.count()
            return _state_of(query)

        return await self._live.read(ask) if self._is_cluster else self.known_state()

    async def at_one_version[T](self, work: Callable[[ReadSlices], Awaitable[T]]) -> T:
        def ask(query: Query) -> Awaitable[T]:
            query.pin()
            return work(partial(read_slices, query))

        return await self._live.read(ask)

    def ranks(
        self, players: Sequence[bytes], halfway: LetNextStart, one_reply: bool
    ) -> Awaitable[FoundRanks]:
        async def ask(query: Query) -> FoundRanks:
            return await find_ranks(query, self._recent, players, halfway, one_reply), query.total

        return self._live.read(ask)

    def windows(self, asked: Sequence[Around], halfway: LetNextStart) -> Awaitable[Windows]:
        async def ask(query: Query) -> Windows:
            return await find_windows(query, self._recent, asked, halfway), query.total

        return self._live.read(ask)

    def slices(self, wanted: Sequence[Wanted]) -> Awaitable[Slices]:
        async def ask(query: Query) -> Slices:
            return await read_slices(query, wanted), _state_of(query)

        return self._live.read(ask)


def _state_of(query: Query) -> object:
    """Answers of several versions give a state that equals no present one."""
    return query.table, *query.versions


class ArchiveSource(Source):
    def __init__(
        self, open_board: Callable[[], FrozenBoard], total: int, following: FeedFollower
    ) -> None:
        super().__init__(following)
        self._open = open_board
        self._total = total

    def ranks(
        self, players: Sequence[bytes], halfway: LetNextStart, one_reply: bool
    ) -> Awaitable[FoundRanks]:
        return self._read(lambda board: (board.ranks(players), self._total))

    def windows(self, asked: Sequence[Around], halfway: LetNextStart) -> Awaitable[Windows]:
        return self._read(lambda board: (board.windows(asked), self._total))

    def slices(self, wanted: Sequence[Wanted]) -> Awaitable[Slices]:
        return self._read(lambda board: ([board.board_slice(one) for one in wanted], self))

    def _read[T](self, ask: Callable[[FrozenBoard], T]) -> Awaitable[T]:
        return asyncio.to_thread(lambda: ask(self._open()))


class EmptySource(Source):
    async def ranks(
        self, players: Sequence[bytes], halfway: LetNextStart, one_reply: bool
    ) -> FoundRanks:
        return {}, 0

    async def windows(self, asked: Sequence[Around], halfway: LetNextStart) -> Windows:
        return {}, 0

    async def slices(self, wanted: Sequence[Wanted]) -> Slices:
        return [BoardSlice.of([], 0, 0, 0) for _ in wanted], self
