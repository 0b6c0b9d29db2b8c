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
from rankband.model.groups import Group
from rankband.model.ranking import BoardSlice, Wanted
from rankband.tasks import Tasks
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.live_board import BoardGone
from shard_router.read.profile_cache import ProfileCache, Profiles
from shard_router.read.replies import Reply, ReplyBuilder, marked_stale
from shard_router.read.sources import Source
from shard_router.read.stale_cache import Reading, StaleCache

# Small enough that under load the nodes work on one batch while Python answers another.
_CALLS_PER_BATCH = 128
_ENTRIES_PER_BATCH = 1_000
_TURNS = 2
# Nothing after a usual top, and some milliseconds after a long one.
_PAUSE_SECONDS_PER_ENTRY = 4e-6
# What a cached top takes beside its bytes.
_OVERHEAD_BYTES = 1_024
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


# A player, or several, and the group that they are asked about in.
_One = tuple[bytes, Group]
_Many = tuple[list[bytes], Group]
# The same, with the neighbors wanted on each side.
_Around = tuple[bytes, Group, int]
# A group, and how many entries.
_Top = tuple[Group, int]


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
        self._tops = WeakValueDictionary[_Top, _CachedTop]()
        self._awaited_tops: set[_Top] = set()
        self._member = replies.leaderboard.grouping.member
        self._turns = asyncio.Semaphore(_TURNS)
        self._rank = Batcher(self._read_rank, tasks, _CALLS_PER_BATCH, _TURNS)
        self._ranks = Batcher(self._read_ranks, tasks, _ENTRIES_PER_BATCH, _TURNS)
        self._windows = Batcher[_Around, bytes | pb.GetRankResponse](
            self._read_windows, tasks, _ENTRIES_PER_BATCH, _TURNS
        )
        self._pages = Batcher(self._read_pages, tasks, _ENTRIES_PER_BATCH)
        self._new_tops = Batcher(self._read_tops, tasks, _ENTRIES_PER_BATCH)

    def rank(self, player: bytes, group: Group) -> Awaitable[pb.GetRankResponse]:
        return self._rank.submit((player, group))

    def window(
        self, player: bytes, group: Group, neighbors: int
    ) -> Awaitable[bytes | pb.GetRankResponse]:
        league, entries = self.replies.leaderboard.league, 2 * neighbors + 1
        weight = min(entries, league.cohort_size) if league else entries
        return self._windows.submit((player, group, neighbors), weight)

    def ranks(self, players: list[bytes], group: Group) -> Awaitable[pb.GetRanksResponse]:
        return self._ranks.submit((players, group), len(players) or 1)

    def page(self, group: Group, wanted: Wanted) -> Awaitable[pb.GetTopResponse]:
        within = wanted._replace(tag=group.tag)
        return self._pages.submit((group, within), wanted.before + wanted.after or 1)

    async def top(self, group: Group, limit: int) -> bytes | pb.GetTopResponse:
        """The first page, already encoded for as long as the board has not changed."""
        cached = self._tops.get(asked := (group, limit))
        _LOOKUPS.inc()
        if cached and self._holds(cached, self.source.known_state()):
            cached.current_at = self._clock()
            return cached.encoded
        # Each further group is more to read. A further caller of the same top is not.
        weight = limit if group.name and asked not in self._awaited_tops else 1
        self._awaited_tops.add(asked)
        try:
            return await self._new_tops.submit(asked, weight)
        except Unavailable:
            if cached is None:
                raise
        return marked_stale(pb.GetTopResponse.FromString(cached.encoded), cached.current_at)

    async def ask[T](self, question: Callable[[Source], Awaitable[T]]) -> T:
        if not self.source.is_outdated:
            # If it freezes under this read, its archive has the answer.
            with suppress(BoardGone):
                return await question(self.source)
        successor = await self._find_successor()
        self.source, self.replies = successor.source, successor.replies
        return await question(self.source)

    async def ask_in_turn[T](self, question: Callable[[Source], Awaitable[T]]) -> T:
        """For a question that is not batched, so that a flood of them leaves room for others."""
        async with self._turns:
            return await self.ask(question)

    def _holds(self, top: _CachedTop, state: object) -> bool:
        return top.state == state and top.names_version == self._names.version

    def _names_of(self, members: Iterable[bytes]) -> Awaitable[Profiles]:
        return self._names.of(map(self.replies.leaderboard.grouping.player_of, members))

    def _names_in(self, slices: Iterable[BoardSlice]) -> Awaitable[Profiles]:
        width = self.replies.leaderboard.key_format.prefix_bytes
        return self._names_of(
            key[width:] for board_slice in slices for key, _, _ in board_slice.ranked_keys
        )

    def _members(self, players: list[bytes], group: Group) -> list[bytes]:
        if not self.replies.leaderboard.names_groups:
            return players
        return [self._member(player, group.name) for player in players]

    async def _read_rank(
        self, asked: list[_One], halfway: LetNextStart
    ) -> Sequence[pb.GetRankResponse | Unavailable]:
        as_of = await self.source.stale_since()
        members = [self._member(player, group.name) for player, group in asked]
        try:
            found, sizes, _ = await self._find_ranks(members, asked, halfway, as_of, False)
        except Unavailable as outage:
            return [await self._recall_rank(*one) or outage for one in asked]
        names, rank = await self._names_of(found), self.replies.rank
        paired = zip(asked, map(found.get, members), strict=True)
        return _marked([rank(group, own, sizes, names) for (_, group), own in paired], as_of)

    async def _read_ranks(
        self, calls: list[_Many], halfway: LetNextStart
    ) -> Sequence[pb.GetRanksResponse | Unavailable]:
        as_of = await self.source.stale_since()
        by_call = [self._members(*call) for call in calls]
        try:
            everyone = [member for members in by_call for member in members]
            ranked_keys, sizes, _ = await self._find_ranks(everyone, calls, halfway, as_of, True)
        except Unavailable as outage:
            return [await self._recall_ranks(*call) or outage for call in calls]
        names, replies = await self._names_of(ranked_keys), []
        for (players, group), members in zip(calls, by_call, strict=True):
            own = list(map(ranked_keys.get, members))
            if self.replies.leaderboard.league:
                own = [one if one and one[0].startswith(group.tag) else None for one in own]
            found, unranked = list(filter(None, own)), []
            if len(found) < len(players):
                unranked = [player for player, one in zip(players, own, strict=True) if not one]
            total = sizes.get(group.tag, 0)
            replies.append(self.replies.ranks(group, found, unranked, total, names))
        return _marked(replies, as_of)

    async def _find_ranks(
        self,
        members: list[bytes],
        asked: Iterable[_One | _Many],
        halfway: LetNextStart,
        as_of: int | None,
        one_reply: bool,
    ) -> Reading:
        at, tags = as_of or self._clock(), {group.tag for _, group in asked}
        found = await self.ask(lambda source: source.ranks(members, tags, halfway, one_reply))
        reading = Reading(*found, at)
        self._stale_cache.remember(self.replies, reading, len(reading.found))
        return reading

    async def _read_windows(
        self, asked: list[_Around], halfway: LetNextStart
    ) -> Sequence[bytes | pb.GetRankResponse | Unavailable]:
        as_of = await self.source.stale_since()
        at, tags = as_of or self._clock(), {group.tag for _, group, _ in asked}
        wanted = {one: (self._member(one[0], one[1].name), one[2]) for one in asked}
        distinct = list(set(wanted.values()))
        try:
            windows, sizes = await self.ask(lambda source: source.windows(distinct, tags, halfway))
        except Unavailable as outage:
            return [self._recall_window(one) or outage for one in asked]
        names = await self._names_in(window.board_slice for window in windows.values())
        replies = {
            one: self.replies.window(one[1], windows.get(around), sizes, names).SerializeToString()
            for one, around in wanted.items()
        }
        found = {one: reply for one, reply in replies.items() if wanted[one] in windows}
        entries = sum(len(window.board_slice.ranked_keys) for window in windows.values())
        self._stale_cache.remember(self.replies, Reading(found, {}, at), entries)
        encoded = list(map(replies.__getitem__, asked))
        return (
            _marked(list(map(pb.GetRankResponse.FromString, encoded)), as_of) if as_of else encoded
        )

    async def _read_pages(
        self, asked: list[tuple[Group, Wanted]], _: LetNextStart
    ) -> list[pb.GetTopResponse]:
        as_of = await self.source.stale_since()
        slices, _state = await self.ask(lambda source: source.slices([one for _, one in asked]))
        names, paired = await self._names_in(slices), zip(asked, slices, strict=True)
        return _marked([self.replies.page(group, one, names) for (group, _), one in paired], as_of)

    async def _read_tops(
        self, asked: list[_Top], _: LetNextStart
    ) -> Sequence[bytes | pb.GetTopResponse]:
        """However many callers want the same top, it is read and encoded once."""
        self._awaited_tops.clear()
        as_of = await self.source.stale_since()
        at = as_of or self._clock()
        tops = {one: top for one in set(asked) if (top := self._tops.get(one))}
        if tops:
            state = await self.ask(lambda source: source.present_state())
            tops = {one: top for one, top in tops.items() if self._holds(top, state)}
        if outdated := sorted(set(asked) - tops.keys()):
            _MISSES.inc(len(outdated))
            longest = dict(outdated)
            wanted = [Wanted(0, 0, limit, False, group.tag) for group, limit in longest.items()]
            slices, state = await self.ask(lambda source: source.slices(wanted))
            version, names = self._names.version, await self._names_in(slices)
            by_group = dict(zip(longest, slices, strict=True))
            for group, limit in outdated:
                if is_shorter := limit < longest[group]:
                    # A thousand lengths at once would hold up every other board.
                    await asyncio.sleep(limit * _PAUSE_SECONDS_PER_ENTRY)
                board_slice = by_group[group]
                if is_shorter:
                    board_slice = BoardSlice.of(
                        board_slice.ranked_keys[:limit], 0, limit, board_slice.total
                    )
                encoded = self.replies.page(group, board_slice, names).SerializeToString()
                tops[group, limit] = _CachedTop(encoded, state, version, at)
        for one, top in tops.items():
            top.current_at = at
            self._top_cache.pop(self._tops.get(one, top), None)
            self._tops[one] = self._top_cache[top] = top
        found = [tops[one].encoded for one in asked]
        return _marked(list(map(pb.GetTopResponse.FromString, found)), as_of) if as_of else found

    async def _recall_rank(self, player: bytes, group: Group) -> pb.GetRankResponse | None:
        old = self._stale_cache.recall(self.replies, member := self._member(player, group.name))
        if old and (own := old.found[member])[0].startswith(group.tag):
            names = await self._names.of([player])
            return marked_stale(self.replies.rank(group, own, old.sizes, names), old.at)
        return None

    def _recall_window(self, asked: _Around) -> pb.GetRankResponse | None:
        if old := self._stale_cache.recall(self.replies, asked):
            return marked_stale(pb.GetRankResponse.FromString(old.found[asked]), old.at)
        return None

    async def _recall_ranks(self, players: list[bytes], group: Group) -> pb.GetRanksResponse | None:
        """Only if it knows them all, so that an outage never calls a player unranked."""
        known = [
            (old.found[member], old)
            for member in self._members(players, group)
            if (old := self._stale_cache.recall(self.replies, member))
            and old.found[member][0].startswith(group.tag)
        ]
        if not known or len(known) < len(players):
            return None
        total, names = max(old.sizes[group.tag] for _, old in known), await self._names.of(players)
        reply = self.replies.ranks(group, [own for own, _ in known], [], total, names)
        return marked_stale(reply, min(old.at for _, old in known))


def _marked[R: Reply](replies: list[R], stale_since: int | None) -> list[R]:
    return [marked_stale(reply, stale_since) for reply in replies] if stale_since else replies
