"""Carries a void, ban, merge or erasure to all of a player's boards. Each step can be repeated."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from coordinator.backends import Backends
from coordinator.generations import Generations
from coordinator.leader.corrections import Correction, Corrections, catch_up
from coordinator.leader.pruning import Pruning
from coordinator.leader.rehoming import rehome
from coordinator.leader.retention import Retention
from rankband import progress
from rankband.errors import DataLoss, UnknownLeaderboard
from rankband.ledger.jobs import Job, PlayerJob
from rankband.model.boards import Board, State
from rankband.model.refold import EventsPruned
from rankband.model.rules import Leaderboard

_AT_A_TIME = 3


class Turn:
    """One job's right to work on the ledger. It keeps that from step to step.

    If each step queued anew, a long line of jobs would all advance together, and none would end
    before the next change of leader made them all start again.
    """

    def __init__(self, turns: asyncio.Semaphore) -> None:
        self._turns, self._is_held = turns, False

    async def take(self) -> None:
        if not self._is_held:
            self._is_held = await self._turns.acquire()

    def give_back(self) -> None:
        if self._is_held:
            self._is_held = False
            self._turns.release()


class PlayerCase:
    def __init__(
        self,
        backends: Backends,
        corrections: Corrections,
        retention: Retention,
        turn: Turn,
        job: Job,
    ) -> None:
        """The caller has taken the `turn`. Others get it while this waits for revisions."""
        self._backends, self._ledger = backends, backends.ledger
        self._moderation = backends.ledger.moderation
        self._corrections, self._retention, self._turn = corrections, retention, turn
        self._job = job
        self._request = PlayerJob.decode(job.request)
        self._player = self._request.player
        # The players to fold again on each board that is over.
        self._over: dict[int, list[Correction]] = defaultdict(list)
        # By board id, or for pruned events by leaderboard. These must not hold up the others.
        self._damage: dict[int | Leaderboard, DataLoss] = {}

    async def refold(self, leaderboards: Sequence[Leaderboard]) -> int:
        """Live boards first, since revisions take long. Gives the number of revisions."""
        if len(leaderboards) > 1:
            leaderboards = await self._played_among(leaderboards)
        await self._each("folding leaderboards", leaderboards, partial(self._refold, self._player))
        revised = await self._correct(self._over, then_works=False)
        self._report_damage()
        return revised

    async def unprune(self, leaderboards: Sequence[Leaderboard]) -> None:
        played = await self._played_among([one for one in leaderboards if one.may_be_pruned])
        await self._each("putting events back", played, partial(self._unprune, self._player))
        self._report_damage()

    async def merge(self, leaderboards: Sequence[Leaderboard], no_homes_at: int | None) -> int:
        """Gives the number of revisions."""
        guest, merging, clock = self._player, self._ledger.merging, self._backends.clock
        # An erasure may have ended the merge.
        if not (account := (await merging.accounts_of([guest])).get(guest)):
            return 0

        async def copy(leaderboard: Leaderboard) -> None:
            await self._refold(guest, leaderboard)
            await self._unprune(account, leaderboard)
            await merging.copy_events(leaderboard, guest, account, clock())
            if leaderboard.has_homes:
                await rehome(self._backends, leaderboard, {account: ()}, clock())
            await self._refold(account, leaderboard)

        async def delete(leaderboard: Leaderboard) -> None:
            await merging.delete_events(leaderboard, guest)

        with self._retention.sparing(account):
            rehoming = await merging.move_profile(guest, account, clock(), no_homes_at)
            await self._each(
                "copying events", played := await self._played_among(leaderboards), copy
            )
            revised = await self._correct(self._over)
        self._report_damage()
        # Last, since it is the guest's events that tell of their boards.
        await self._each("deleting events", played, delete)
        self._turn.give_back()
        await self._ledger.jobs.results(rehoming, lambda: None)
        return revised

    async def erase(self, leaderboards: Sequence[Leaderboard]) -> None:
        left = await self._played_among(leaderboards)
        while left:
            left = await self._erase_events(left)
        # A rebuild may have brought a row back from the events before they went.
        await self._correct(
            {id: [self._erasure(id, is_last=True)] for id in self._request.board_ids}
        )
        if self._job.problem:
            # The rest was done the first time, and it empties every router's caches.
            self._report_damage()
        if any(one.may_be_pruned for one in leaderboards):
            with_gaps = await self._ledger.event_files.leaderboards_with_gaps()
            await self._each(
                "writing files of events again",
                [one for one in leaderboards if one.id in with_gaps],
                lambda one: Pruning(self._backends, one).close_gaps(),
            )
        await self._moderation.finish_erasing(self._player)
        self._report_damage()

    async def _refold(self, player: bytes, leaderboard: Leaderboard) -> None:
        refold = partial(self._moderation.refold, leaderboard, player, self._request.board_ids)
        try:
            placed = await refold()
        except EventsPruned:
            # A ban must not wait for the archive, which may be slow or damaged.
            await self._catch_up(leaderboard, await self._moderation.hide(leaderboard, player))
            await self._unprune(player, leaderboard)
            placed = await refold()
        boards = {one.board for one in placed}
        await self._catch_up(leaderboard, boards)
        for board in boards:
            if board.state is not State.LIVE:
                self._over[board.id].append(Correction(player))

    async def _unprune(self, player: bytes, leaderboard: Leaderboard) -> None:
        if not leaderboard.may_be_pruned:
            return
        pruning = Pruning(self._backends, leaderboard)
        async with pruning.turn:
            if await (files := pruning.files_of(player)).is_pruned(player):
                await pruning.put_back(player)
                if leaderboard.has_homes:
                    # They name the boards of the home that the player had when they were pruned.
                    await rehome(self._backends, leaderboard, {player: ()}, self._backends.clock())
                await files.note_whole(player)

    async def _erase_events(self, leaderboards: Sequence[Leaderboard]) -> list[Leaderboard]:
        """Gives those to try again. Events stay if a board is damaged: it is rebuilt from them."""
        boards: dict[Leaderboard, list[Board]] = {}
        again: list[Leaderboard] = []

        async def find_boards(leaderboard: Leaderboard) -> None:
            await self._unprune(self._player, leaderboard)
            boards[leaderboard] = await self._moderation.boards_of(leaderboard, self._player)

        async def erase(leaderboard: Leaderboard) -> None:
            handled, now = boards[leaderboard], self._backends.clock()
            ids = [self._player, *self._request.guests]
            if self._damage.keys().isdisjoint(board.id for board in handled) and not (
                await self._moderation.erase_events(leaderboard, ids, handled, now)
            ):
                again.append(leaderboard)

        await self._each("finding boards", leaderboards, find_boards)
        found = [board for some in boards.values() for board in some]
        over = {board.id for board in found if board.state is not State.LIVE}
        await self._correct({id: [self._erasure(id)] for id in sorted(over)})
        # On record before any event goes, since it is the events that tell of the boards.
        request = self._request
        self._request = request._replace(
            board_ids=sorted({*request.board_ids, *(board.id for board in found)}),
            replaced_on=sorted({*request.replaced_on, *over.difference(self._damage)}),
        )
        await self._ledger.jobs.save_request(self._job.id, self._request.encode())
        await self._each("erasing events", list(boards), erase)
        return again

    def _erasure(self, board_id: int, is_last: bool = False) -> Correction:
        # Where the stand-in is in place, any row of theirs is a rebuild's.
        token = "" if board_id in self._request.replaced_on else self._request.token
        return Correction(self._player, True, token, is_last)

    async def _correct(
        self, by_board: Mapping[int, Sequence[Correction]], then_works: bool = True
    ) -> int:
        """Gives the number of boards that were revised."""
        made, revised = progress.begin("revising frozen boards", len(by_board)), 0
        waiting = {id: self._corrections.make(id, some) for id, some in by_board.items()}
        if waiting:
            self._turn.give_back()
        try:
            for board_id, done in waiting.items():
                try:
                    revised += await done
                except DataLoss as damage:
                    self._damage[board_id] = damage
                made.done += 1
        finally:
            for done in waiting.values():
                # Another failure than the one that is raised counts as seen.
                _ = done.cancel() or done.cancelled() or done.exception()
        if then_works:
            await self._turn.take()
        return revised

    def _report_damage(self) -> None:
        for damage in self._damage.values():
            raise damage

    def _played_among(self, leaderboards: Sequence[Leaderboard]) -> Awaitable[list[Leaderboard]]:
        return self._moderation.leaderboards_of(self._player, leaderboards)

    async def _catch_up(self, leaderboard: Leaderboard, boards: Iterable[Board]) -> None:
        for board in boards:
            if board.is_indexed:
                await catch_up(Generations(self._backends, leaderboard, board))

    async def _each(
        self,
        step: str,
        leaderboards: Sequence[Leaderboard],
        work: Callable[[Leaderboard], Awaitable[None]],
    ) -> None:
        """A few at a time. One that has been deleted meanwhile needs nothing."""
        made, remaining = progress.begin(step, len(leaderboards)), iter(leaderboards)

        async def take_turns() -> None:
            for leaderboard in remaining:
                try:
                    with suppress(UnknownLeaderboard):
                        await work(leaderboard)
                except DataLoss as damage:
                    self._damage[leaderboard] = damage
                made.done += 1

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(_AT_A_TIME):
                    group.create_task(take_turns())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
