"""The write path: gather the calls of a partition, commit them, apply them, rank them."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import batched, product
from typing import NamedTuple

from coordinator.backends import Backends
from rankband import metrics
from rankband.batcher import Batcher, LetNextStart
from rankband.errors import RankbandError, Unavailable
from rankband.index.query import Query
from rankband.index.ranks import among_others, ranks_of
from rankband.ledger.catalog.feed import Catalog
from rankband.ledger.commit.committer import BoardChange, Commit
from rankband.model.boards import Board
from rankband.model.events import ID_SEPARATOR, Event
from rankband.model.recording import Outcome
from rankband.model.rules import Leaderboard
from rankband.tasks import Tasks
from shard_router.live_board import LiveBoard
from shard_router.write.forwarding import Parcel, Peers, Ranks, Reach, Written

# An event changes a standing on each of its boards. On SQLite, all other commits wait meanwhile.
_STANDINGS_PER_COMMIT, _READS_PER_WRITE = 2_000, 10
# The score is safe by then, so a stalled node may delay its acknowledgement only this long.
_APPLY_PATIENCE_SECONDS = 2.0
# A commit visits every node of its boards, so commits are paced by nodes times partitions.
_FREE_VISITS, _MOST_VISITS = 4, 40
_SECONDS_PER_VISIT, _SLOWEST_PACE_SECONDS = 0.0005, 0.1


class _Submission(NamedTuple):
    events: Sequence[Event]
    wants_ranks: bool
    reach: Reach


class Writer:
    """The writes to one leaderboard."""

    def __init__(
        self,
        backends: Backends,
        catalog: Catalog,
        leaderboard: Leaderboard,
        live_board: Callable[[Board], LiveBoard],
        peers: Peers,
        admit: Callable[[int], None],
        tasks: Tasks,
    ) -> None:
        """`admit` may refuse writes for a ledger server."""
        self._admit = admit
        self._commit, self._clock = partial(backends.ledger.commit, feed=catalog), backends.clock
        self._leaderboard = leaderboard
        self._live_board = live_board
        self._peers = peers
        self._tasks = tasks
        # Two at a time, so that the peer commits one while it applies the other.
        self._forwarding = [asyncio.Semaphore(2) for _ in range(leaderboard.partitions)]
        boards = len(leaderboard.calendar.kinds) * (2 if leaderboard.regions else 1)
        self._events_per_commit = _STANDINGS_PER_COMMIT // boards
        self._queues: list[Batcher[_Submission, Written]] = [
            Batcher(partial(self._write, partition), tasks, self._events_per_commit)
            for partition in range(leaderboard.partitions)
        ]

    def submit(self, events: Sequence[Event], wants_ranks: bool) -> Awaitable[Written]:
        """Each event's outcome, once it is on disk and in the index."""
        if 0 < len(events) * self._weight_of_each(events) <= self._events_per_commit:
            return self._submit_at_once(events, wants_ranks)
        return self._submit_in_steps(events, wants_ranks)

    def _weight_of_each(self, events: Sequence[Event]) -> int:
        """How many events without groups the dearest of these is worth."""
        if league := self._leaderboard.league:
            # To seat a player can take reading their whole last cohort.
            return math.ceil(league.cohort_size / _READS_PER_WRITE)
        if self._leaderboard.names_groups:
            most = 1 + max((event.groups.count(ID_SEPARATOR) for event in events), default=0)
            return most * (2 if self._leaderboard.has_totals else 1)
        return 1

    async def _submit_in_steps(self, events: Sequence[Event], wants_ranks: bool) -> Written:
        outcomes, ranks = list[Outcome](), Ranks()
        size = self._events_per_commit // self._weight_of_each(events)
        for some in batched(events, size, strict=False):
            more_outcomes, more_ranks = await self._submit_at_once(some, wants_ranks)
            outcomes += more_outcomes
            _add_ranks(ranks, more_ranks)
        return outcomes, ranks

    async def _submit_at_once(self, events: Sequence[Event], wants_ranks: bool) -> Written:
        # A backfill needs to hear which boards to thaw.
        how = wants_ranks, Reach.NOWHERE if events[0].scope.backfill else Reach.ANYWHERE
        if len(self._queues) == 1:
            self._admit(self._leaderboard.servers[0])
            return await self._enqueue(0, _Submission(events, *how))
        indexes: dict[int, list[int]] = {}
        for index, event in enumerate(events):
            indexes.setdefault(self._leaderboard.partition_of(event.player), []).append(index)
        for partition in indexes:
            self._admit(self._leaderboard.servers[partition])
        written = await asyncio.gather(
            *(
                self._enqueue(partition, _Submission([events[index] for index in some], *how))
                for partition, some in indexes.items()
            )
        )
        outcomes: dict[int, Outcome] = {}
        ranks: Ranks = {}
        for some, (part_outcomes, part_ranks) in zip(indexes.values(), written, strict=True):
            outcomes.update(zip(some, part_outcomes, strict=True))
            _add_ranks(ranks, part_ranks)
        return [outcomes[index] for index in range(len(events))], ranks

    def take_forwarded(self, parcel: Parcel) -> Awaitable[Written]:
        submission = _Submission(parcel.events, parcel.wants_ranks, parcel.reach)
        return self._enqueue(parcel.partition, submission)

    def _enqueue(self, partition: int, submission: _Submission) -> Awaitable[Written]:
        weight = len(submission.events) * self._weight_of_each(submission.events)
        return self._queues[partition].submit(submission, weight)

    async def _write(
        self, partition: int, submissions: list[_Submission], let_next_start: LetNextStart
    ) -> list[Written]:
        leaderboard, written = self._leaderboard, None
        events = [event for submission in submissions for event in submission.events]
        reach = min(submission.reach for submission in submissions)
        if self._peers.preferred(leaderboard, partition, reach):
            wants_ranks = any(submission.wants_ranks for submission in submissions)
            parcel = Parcel(leaderboard.id, leaderboard.incarnation, partition, events, wants_ranks)
            self._queues[partition].pace_seconds = 0
            async with self._forwarding[partition]:
                let_next_start()
                # Asked again, since the batch before this one may have found the peer gone.
                if peer := self._peers.preferred(leaderboard, partition, reach):
                    written = await self._peers.forward(peer, parcel)
                    metrics.forwarded_batches.labels("failed" if written is None else "taken").inc()
        if written is None:
            with metrics.commit_seconds.time():
                commit = await self._commit(leaderboard, partition, events, self._clock())
            metrics.commit_events.observe(len(events))
            self._queues[partition].pace_seconds = self._pace_after(commit, partition)
            let_next_start()
            written = commit.outcomes, await self._index(partition, commit, submissions)
        return [(own, written[1]) for own in _shared_out(written[0], submissions)]

    def _pace_after(self, commit: Commit, partition: int) -> float:
        tables = (self._live_board(change.update.board).table for change in commit.changes)
        nodes = max((len(table.nodes) for table in tables if table), default=0)
        visits = min(max(nodes * len(self._queues) - _FREE_VISITS, 0), _MOST_VISITS)
        # A router that is short of time gains more by larger commits than its callers lose.
        each = max(_SECONDS_PER_VISIT, 2 * self._queues[partition].loop_lag_seconds)
        return min(visits * each, _SLOWEST_PACE_SECONDS)

    async def _index(self, partition: int, commit: Commit, submissions: list[_Submission]) -> Ranks:
        (outcomes, changes), member = commit, self._leaderboard.grouping.member
        ranks: Ranks = {change.update.board.id: {} for change in changes}
        to_rank: dict[int, set[bytes]] = {board_id: set() for board_id in ranks}
        for submission, own in zip(submissions, _shared_out(outcomes, submissions), strict=True):
            if submission.wants_ranks:
                for event, outcome in zip(submission.events, own, strict=True):
                    if not isinstance(outcome, RankbandError):
                        _, counted, prefixes, groups, _, _ = outcome
                        places = product(counted.board_ids, groups.split(ID_SEPARATOR))
                        for (board_id, group), prefix in zip(places, prefixes, strict=True):
                            if prefix and board_id in to_rank:
                                to_rank[board_id].add(prefix + member(event.player, group))

        applying = [
            self._tasks.start("apply", self._apply(partition, change, to_rank, ranks))
            for change in changes
        ]
        if applying:
            await asyncio.wait(applying, timeout=_APPLY_PATIENCE_SECONDS)
        for change in changes:
            self._live_board(change.update.board).raise_floor(partition, change.head)
        return ranks

    async def _apply(
        self, partition: int, change: BoardChange, to_rank: dict[int, set[bytes]], ranks: Ranks
    ) -> None:
        update, batch = change.update, change.batch
        live, keys = self._live_board(update.board), to_rank[update.board.id]

        async def rank(read_at_this_batch: bool) -> None:
            async def ask(query: Query) -> None:
                held, left = await ranks_of(query, keys)
                if left and not read_at_this_batch:
                    # The directory must be of the same version as these ranks.
                    query.pin()
                    back, left = await ranks_of(query, [key for key, _, _ in left])
                    held += back
                # Later events have moved these players on, and a player is not their own rival.
                present = None
                if read_at_this_batch:
                    players = (key[query.table.prefix_bytes :] for key, _, _ in left)
                    present = {p: prefix + p for p in players if (prefix := update.prefix_of(p))}
                held += await among_others(query, left, present)
                ranks[update.board.id].update((key, rank) for key, rank, _ in held)

            ranks[update.board.id].clear()
            with suppress(Unavailable):
                if keys:
                    await live.read(ask, patient=False)

        if batch:
            # The question travels right behind the batch, in the same round trip.
            sent = await live.send(batch)
            await rank(read_at_this_batch=True)
            if await live.confirm(batch, sent):
                return
        else:
            # Perhaps a duplicate of an event whose router has yet to apply it, or never will.
            live.raise_floor(partition, change.head)
            await live.wait_until_open()
            await live.sweep()
        if keys:
            await rank(read_at_this_batch=False)


def _add_ranks(ranks: Ranks, more: Ranks) -> None:
    for board_id, by_key in more.items():
        ranks.setdefault(board_id, {}).update(by_key)


def _shared_out(outcomes: list[Outcome], submissions: list[_Submission]) -> Iterator[list[Outcome]]:
    last = 0
    for events, _, _ in submissions:
        first, last = last, last + len(events)
        yield outcomes[first:last]
