"""Where a board's entries come from: the index, an archive, or nowhere if nobody played."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from itertools import islice

from coordinator.backends import Backends
from rankband.archive.read import FrozenBoard
from rankband.batcher import LetNextStart
from rankband.index.directory import find_ranks, find_windows
from rankband.index.groups import first_keys, sizes_of
from rankband.index.query import Query
from rankband.index.recent_keys import RecentKeys
from rankband.index.slices import read_slices
from rankband.model.keys import TAG_BYTES
from rankband.model.ranking import BoardSlice, RankedKey, Sizes, Wanted, Window
from shard_router.feed_follower import FeedFollower
from shard_router.live_board import BoardGone, LiveBoard

# A member, and how many neighbors on each side.
Neighborhood = tuple[bytes, int]
# Each with the sizes of the groups that they are in, and of those whose tags were given.
FoundRanks = tuple[dict[bytes, RankedKey], Sizes]
Windows = tuple[dict[Neighborhood, Window], Sizes]
Tags = Collection[bytes]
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
        self, members: Sequence[bytes], tags: Tags, halfway: LetNextStart, one_reply: bool
    ) -> Awaitable[FoundRanks]:
        """The ranks of `one_reply` must agree with each other."""

    @abstractmethod
    def windows(
        self, asked: Sequence[Neighborhood], tags: Tags, halfway: LetNextStart
    ) -> Awaitable[Windows]: ...

    @abstractmethod
    def slices(self, wanted: Sequence[Wanted]) -> Awaitable[Slices]: ...

    @abstractmethod
    def groups(self, start: bytes, limit: int) -> Awaitable[tuple[list[bytes], Sizes]]:
        """A key of each of the next groups from `start` on."""

    @abstractmethod
    def members_between(self, low: bytes, high: bytes, limit: int) -> Awaitable[list[bytes]]:
        """The first few in a range of one player's."""


class IndexSource(Source):
    def __init__(
        self, live: LiveBoard, following: FeedFollower, recent: RecentKeys, backends: Backends
    ) -> None:
        super().__init__(following, {0, *live.leaderboard.partitions_by_server})
        self._live = live
        self._recent = recent
        self._is_cluster, self._standings = backends.is_cluster, backends.ledger.standings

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
        self, members: Sequence[bytes], tags: Tags, halfway: LetNextStart, one_reply: bool
    ) -> Awaitable[FoundRanks]:
        async def ask(query: Query) -> FoundRanks:
            found = await find_ranks(query, self._recent, members, halfway, one_reply)
            return found, await sizes_of(query, tags)

        return self._live.read(ask)

    def windows(
        self, asked: Sequence[Neighborhood], tags: Tags, halfway: LetNextStart
    ) -> Awaitable[Windows]:
        async def ask(query: Query) -> Windows:
            return await find_windows(query, self._recent, asked, halfway), await sizes_of(
                query, tags
            )

        return self._live.read(ask)

    def slices(self, wanted: Sequence[Wanted]) -> Awaitable[Slices]:
        async def ask(query: Query) -> Slices:
            return await read_slices(query, wanted), _state_of(query)

        return self._live.read(ask)

    def groups(self, start: bytes, limit: int) -> Awaitable[tuple[list[bytes], Sizes]]:
        async def ask(query: Query) -> tuple[list[bytes], Sizes]:
            keys = await first_keys(query, start, limit)
            return keys, await sizes_of(query, [key[:TAG_BYTES] for key in keys])

        return self._live.read(ask)

    async def members_between(self, low: bytes, high: bytes, limit: int) -> list[bytes]:
        live = self._live
        found = await self._standings.members_between(
            live.leaderboard, live.board, low, high, limit
        )
        # A freeze is on record before it takes any standing away.
        await self._following.refresh()
        if live.is_gone:
            raise BoardGone(f"{live.board.period} has just been frozen or deleted; retry")
        return found


def _state_of(query: Query) -> object:
    """Answers of several versions give a state that equals no present one."""
    return query.table, *query.versions


class ArchiveSource(Source):
    def __init__(self, open_board: Callable[[], FrozenBoard], following: FeedFollower) -> None:
        super().__init__(following)
        self._open = open_board

    def ranks(
        self, members: Sequence[bytes], tags: Tags, halfway: LetNextStart, one_reply: bool
    ) -> Awaitable[FoundRanks]:
        return self._read(lambda board: (board.ranks(members), board.sizes(tags)))

    def windows(
        self, asked: Sequence[Neighborhood], tags: Tags, halfway: LetNextStart
    ) -> Awaitable[Windows]:
        return self._read(lambda board: (board.windows(asked), board.sizes(tags)))

    def slices(self, wanted: Sequence[Wanted]) -> Awaitable[Slices]:
        return self._read(lambda board: ([board.board_slice(one) for one in wanted], self))

    def groups(self, start: bytes, limit: int) -> Awaitable[tuple[list[bytes], Sizes]]:
        def read(board: FrozenBoard) -> tuple[list[bytes], Sizes]:
            keys = board.first_keys(start, limit)
            return keys, board.sizes(key[:TAG_BYTES] for key in keys)

        return self._read(read)

    def members_between(self, low: bytes, high: bytes, limit: int) -> Awaitable[list[bytes]]:
        return self._read(lambda board: list(islice(board.members_between(low, high), limit)))

    def _read[T](self, ask: Callable[[FrozenBoard], T]) -> Awaitable[T]:
        return asyncio.to_thread(lambda: ask(self._open()))


class EmptySource(Source):
    async def ranks(
        self, members: Sequence[bytes], tags: Tags, halfway: LetNextStart, one_reply: bool
    ) -> FoundRanks:
        return {}, {}

    async def windows(
        self, asked: Sequence[Neighborhood], tags: Tags, halfway: LetNextStart
    ) -> Windows:
        return {}, {}

    async def slices(self, wanted: Sequence[Wanted]) -> Slices:
        return [BoardSlice.of([], 0, 0, 0) for _ in wanted], self

    async def groups(self, start: bytes, limit: int) -> tuple[list[bytes], Sizes]:
        return [], {}

    async def members_between(self, low: bytes, high: bytes, limit: int) -> list[bytes]:
        return []
