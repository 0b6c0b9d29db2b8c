"""The write path: gather the calls of a partition, commit them, apply them, rank them."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from coordinator.parts import Parts
from rankband.batcher import Batcher, LetNextStart
from rankband.errors import RankbandError, Unavailable
from rankband.index.places import among_others, places_of
from rankband.index.query import Query
from rankband.ledger.commit import BoardChange
from rankband.model.boards import Board
from rankband.model.rules import Leaderboard
from rankband.model.settle import Event, Outcome
from rankband.tasks import Tasks
from shard_router.live_board import LiveBoard

_EVENTS_PER_COMMIT = 5_000
# The score is safe by then, so a stalled node may delay its acknowledgement only this long.
_APPLY_PATIENCE_SECONDS = 2.0

# Rank by board id and key. A key is missing where the index could not be reached.
Ranks = dict[int, dict[bytes, int]]


class _Submission(NamedTuple):
    events: Sequence[Event]
    wants_ranks: bool


class Writer:
    """The writes to one leaderboard."""

    def __init__(
        self,
        parts: Parts,
        leaderboard: Leaderboard,
        live_board: Callable[[Board], LiveBoard],
        tasks: Tasks,
    ) -> None:
        self._commit, self._clock = parts.ledger.commit, parts.clock
        self._leaderboard = leaderboard
        self._live_board = live_board
        self._tasks = tasks
        self._queues: list[Batcher[_Submission, tuple[list[Outcome], Ranks]]] = [
            Batcher(partial(self._write, partition), tasks, _EVENTS_PER_COMMIT)
            for partition in range(leaderboard.partitions)
        ]

    async def submit(
        self, events: Sequence[Event], wants_ranks: bool
    ) -> tuple[list[Outcome], Ranks]:
        """Each event's outcome, once it is on disk and in the index."""
        if not events:
            return [], {}
        if len(self._queues) == 1:
            return await self._queues[0].submit(_Submission(events, wants_ranks), len(events))
        indexes: dict[int, list[int]] = {}
        for index, event in enumerate(events):
            indexes.setdefault(self._leaderboard.partition_of(event[0]), []).append(index)
        parts = await asyncio.gather(
            *(
                self._queues[partition].submit(
                    _Submission([events[index] for index in some], wants_ranks), len(some)
                )
                for partition, some in indexes.items()
            )
        )
        outcomes: dict[int, Outcome] = {}
        ranks: Ranks = {}
        for some, (part_outcomes, part_ranks) in zip(indexes.values(), parts, strict=True):
            outcomes.update(zip(some, part_outcomes, strict=True))
            for board_id, by_key in part_ranks.items():
                ranks.setdefault(board_id, {}).update(by_key)
        return [outcomes[index] for index in range(len(events))], ranks

    async def _write(
        self, partition: int, submissions: list[_Submission], let_next_start: LetNextStart
    ) -> list[tuple[list[Outcome], Ranks]]:
        events = [event for submission in submissions for event in submission.events]
        outcomes, changes = await self._commit(self._leaderboard, partition, events, self._clock())
        let_next_start()

        ranks: Ranks = {change.tally.board.id: {} for change in changes}
        to_rank: dict[int, set[bytes]] = {board_id: set() for board_id in ranks}
        results, first = [], 0
        for some, wants_ranks in submissions:
            own = outcomes[first : first + len(some)]
            first += len(some)
            results.append((own, ranks))
            if wants_ranks:
                for event, outcome in zip(some, own, strict=True):
                    if not isinstance(outcome, RankbandError):
                        for tally, prefix in zip(outcome[1].tallies, outcome[2], strict=True):
                            if prefix and tally.board.id in to_rank:
                                to_rank[tally.board.id].add(prefix + event[0])

        applying = [
            self._tasks.start("apply", self._apply(partition, change, to_rank, ranks))
            for change in changes
        ]
        if applying:
            await asyncio.wait(applying, timeout=_APPLY_PATIENCE_SECONDS)
        for change in changes:
            self._live_board(change.tally.board).raise_floor(partition, change.head)
        return results

    async def _apply(
        self, partition: int, change: BoardChange, to_rank: dict[int, set[bytes]], ranks: Ranks
    ) -> None:
        tally, batch = change.tally, change.batch
        live, keys = self._live_board(tally.board), to_rank[tally.board.id]

        async def rank(read_at_this_batch: bool) -> None:
            async def ask(query: Query) -> None:
                held, left = await places_of(query, keys)
                # Later events have moved these players on, and a player is not their own rival.
                present = None
                if read_at_this_batch:
                    players = (key[query.table.prefix_bytes :] for key, _, _ in left)
                    present = {p: prefix + p for p in players if (prefix := tally.prefix_of(p))}
                held += await among_others(query, left, present)
                ranks[tally.board.id].update((key, rank) for key, rank, _ in held)

            ranks[tally.board.id].clear()
            with suppress(Unavailable):
                if keys:
                    await live.read(ask, patience_seconds=0)

        if batch:
            # The question travels right behind the batch, in the same round trip.
            sent = await live.send(batch)
            await rank(read_at_this_batch=True)
            if await live.confirm(batch, sent):
                return
        elif live.raise_floor(partition, change.head):
            # A duplicate of an event whose router may have died before applying it.
            await live.sweep()
        if live.is_new:
            await live.wait_until_open()
        if keys:
            async with live.hold:
                await rank(read_at_this_batch=False)
