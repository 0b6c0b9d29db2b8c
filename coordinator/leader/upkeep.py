"""What the leader does when a timer is due: freezing, planning, balancing, pruning, reopening."""

import logging
from contextlib import suppress
from functools import partial

from band_rebalancer.plan import SMALL_BOARD
from coordinator import balancing
from coordinator.generations import Generations
from coordinator.leader.board_runner import BoardRunner
from coordinator.leader.freezing import Freezer
from coordinator.leader.repairs import repair
from coordinator.leader.retention import Retention
from coordinator.leader.timers import Timers, current_periods, is_closed_early
from coordinator.leader.workers import Subject
from rankband.errors import NotFound
from rankband.model.boards import State
from rankband.model.rules import Leaderboard

log = logging.getLogger(__name__)

_REVIEWS_PER_ROUND = 500


class Upkeep:
    def __init__(self, runner: BoardRunner, timers: Timers, retention: Retention) -> None:
        self._runner, self._timers, self._workers = runner, timers, runner.workers
        self._backends, self._ledger = runner.backends, runner.backends.ledger
        self._request = partial(runner.request, runner.workers.upkeep)
        self._retention = retention
        self._skews: dict[int, float] = {}

    def request_freeze(self, board_id: int) -> None:
        self._runner.request(self._workers.closings, board_id, "freezing", self._close)

    def worst_skew(self) -> float:
        """Among large boards, when each was last looked at."""
        boards = self._runner.catalog.boards
        self._skews = {id: one for id, one in self._skews.items() if id in boards}
        return max(self._skews.values(), default=1.0)

    async def request_due(self) -> None:
        now, timers = self._backends.clock(), self._timers
        timers.note_time(now)
        self._retention.request_due(now)
        for board_id, due_at in timers.to_plan_from(now):
            self._request(board_id, "planning", partial(self._plan, due_at))
        for board_id in timers.to_close(now):
            self.request_freeze(board_id)
        for board_id in timers.to_publish(now):
            self._request(board_id, "publishing", partial(self._freeze, revisions=True))
        if leaderboards := timers.to_review(now, _REVIEWS_PER_ROUND):
            try:
                await self._review(leaderboards, now)
            except Exception:
                timers.review_again(leaderboards, now)
                raise

    async def request_balancing(self) -> None:
        for board_id in self._timers.to_balance(self._backends.clock()):
            self._request(board_id, "balancing", self._balance)

    async def _review(self, leaderboards: list[Leaderboard], now: int) -> None:
        """Undoes what a clock that was ahead has done to the periods that are running."""
        for one in leaderboards:
            if one.has_season_from_the_future(now):
                name, work = f"correcting the seasons of {one.name}", partial(self._pull_back, one)
                self._workers.request(
                    self._workers.reopenings, Subject("leaderboard", one.id), name, work
                )
        running = [(one, period) for one in leaderboards for period in current_periods(one, now)]
        for board_id in await self._ledger.boards.closed_among(running):
            self._runner.request(self._workers.reopenings, board_id, "reopening", self._reopen)

    async def _pull_back(self, leaderboard: Leaderboard) -> None:
        with suppress(NotFound):
            await self._ledger.catalog.pull_back_seasons(leaderboard, self._backends.clock())

    async def _reopen(self, generations: Generations) -> None:
        leaderboard, board = generations.leaderboard, generations.board
        if is_closed_early(leaderboard, board, self._backends.clock()):
            log.warning("%s was closed before its end, by a wrong clock; reopening it", generations)
            freezer = Freezer(self._backends, leaderboard, board)
            await freezer.reopen()
            await repair(Generations(self._backends, leaderboard, freezer.board))
            await freezer.delete_earlier_revisions()

    async def _close(self, generations: Generations) -> None:
        """Seals a board. A small one is frozen at once, and a large one waits its turn."""
        leaderboard, board = generations.leaderboard, generations.board
        if is_closed_early(leaderboard, board, self._backends.clock()):
            await self._reopen(generations)
            return
        if board.state is State.LIVE:
            now = self._backends.clock()
            sealed = await self._ledger.boards.seal(leaderboard, board, now)
            if isinstance(sealed, int):
                self._timers.postpone_closing(board.id, now, until=sealed)
                return
            board = sealed
        if await generations.count_players() > SMALL_BOARD:
            self._request(board.id, "freezing", self._freeze)
        else:
            await Freezer(self._backends, leaderboard, board).finish()

    async def _freeze(self, generations: Generations, revisions: bool = False) -> None:
        leaderboard, board = generations.leaderboard, generations.board
        if is_closed_early(leaderboard, board, self._backends.clock()):
            await self._reopen(generations)
        else:
            await Freezer(self._backends, leaderboard, board).finish(revisions)

    async def _plan(self, due_at: int, generations: Generations) -> None:
        if generations.board.is_indexed:
            await balancing.stage_next_period(generations, unless_made_since=due_at)

    async def _balance(self, generations: Generations) -> None:
        board, started = generations.board, self._backends.clock()
        if board.state is State.LIVE and not self._timers.is_resting(board.id, started):
            self._skews[board.id], moved = await balancing.rebalance_if_needed(generations)
            if moved is not None:
                self._timers.rest(board.id, started, self._backends.clock(), helped=moved)
