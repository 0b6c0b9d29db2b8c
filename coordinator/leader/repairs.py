"""Has a board looked at when a router reports trouble, and every board when the nodes change."""

from contextlib import suppress

from coordinator import balancing
from coordinator.generations import Generations
from coordinator.leader.board_runner import BoardRunner
from coordinator.leader.freezing import Freezer
from coordinator.leader.timers import is_closed_early
from coordinator.leader.workers import Subject
from rankband.errors import RankbandError
from rankband.index.replicas import NotLoaded
from rankband.model.boards import State


class Repairs:
    def __init__(self, runner: BoardRunner) -> None:
        self._runner = runner
        self._placement = runner.backends.placement
        self._situation: object = None
        self._unchecked_in_this_situation: set[int] = set()

    def are_done(self) -> bool:
        """Whether every board has been looked at since the nodes last changed."""
        is_current = self._placement.situation() == self._situation
        return is_current and not self._unchecked_in_this_situation

    def check_all_again(self) -> None:
        self._situation = None

    def request_needed(self, troubled: set[int]) -> None:
        boards = self._runner.catalog.boards
        if (situation := self._placement.situation()) != self._situation:
            self._situation = situation
            troubled = {board.id for board in boards.values() if board.is_indexed}
            self._unchecked_in_this_situation = set(troubled)
        for board_id in troubled & boards.keys():
            self.request(board_id)

    def request(self, board_id: int) -> None:
        async def work() -> None:
            # A change to the nodes meanwhile brings a new set, which this look does not answer for.
            unchecked = self._unchecked_in_this_situation
            await self._runner.run(board_id, repair)
            unchecked.discard(board_id)

        workers, name = self._runner.workers, self._runner.label("loading", board_id)
        workers.request(workers.repairs, Subject("board", board_id), name, work)


async def repair(generations: Generations) -> None:
    backends, leaderboard, board = generations.backends, generations.leaderboard, generations.board
    is_over = board.state is State.SEALED and not is_closed_early(
        leaderboard, board, backends.clock()
    )
    if is_over and await _must_be_loaded(generations):
        # Freezing takes no longer than loading, and ends the need. Otherwise, while nodes keep
        # failing, ended boards are loaded again and again, and pile up waiting for their freeze.
        freezer = Freezer(backends, leaderboard, board)
        with suppress(RankbandError):
            await freezer.finish()
        board = freezer.board
    if board.is_indexed:
        await balancing.keep_whole(generations)


async def _must_be_loaded(generations: Generations) -> bool:
    placement, table = generations.backends.placement, generations.layout().current
    if table is None or placement.has_lost_nodes(table) or placement.is_outdated(table):
        return True
    return any(isinstance(one, NotLoaded) for one in await generations.catch_up())
