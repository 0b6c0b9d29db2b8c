"""Runs a duty on a board. The board is read afresh, so asking twice or too late does no harm."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial

from coordinator.backends import Backends
from coordinator.generations import Generations
from coordinator.leader.workers import Lane, Subject, Workers
from rankband.errors import NotFound
from rankband.ledger.catalog.feed import Catalog
from rankband.tasks import Tasks

Duty = Callable[[Generations], Awaitable[None]]


class BoardRunner:
    def __init__(self, backends: Backends, catalog: Catalog, tasks: Tasks) -> None:
        self.backends, self.catalog, self.workers = backends, catalog, Workers(tasks)
        self._tasks = tasks
        # By leaderboard id.
        self._running: dict[int, set[asyncio.Future[None]]] = defaultdict(set)

    def request(self, lane: Lane, board_id: int, name: str, duty: Duty) -> None:
        """It runs when nothing else is being done to the board, and again if it raises."""
        work = partial(self.run, board_id, duty)
        self.workers.request(lane, Subject("board", board_id), self.label(name, board_id), work)

    def label(self, name: str, board_id: int) -> str:
        if board := self.catalog.boards.get(board_id):
            leaderboard = self.catalog.leaderboards[board.leaderboard_id]
            return f"{name} {Generations(self.backends, leaderboard, board)}"
        return f"{name} a frozen board"

    async def run(self, board_id: int, duty: Duty) -> None:
        """For a caller that has the board to itself. Deleting the leaderboard ends the duty."""
        board = await self.backends.ledger.boards.get(board_id)
        leaderboard = self.catalog.leaderboards.get(board.leaderboard_id) if board else None
        if board is None or leaderboard is None:
            return
        running = asyncio.ensure_future(duty(Generations(self.backends, leaderboard, board)))
        self._running[leaderboard.id].add(running)
        try:
            await running
        except asyncio.CancelledError, NotFound:
            if self._tasks.stopping:
                raise
        finally:
            self._running[leaderboard.id].discard(running)
            if not self._running[leaderboard.id]:
                del self._running[leaderboard.id]

    async def cancel_duties(self, leaderboard_id: int) -> None:
        if running := self._running.get(leaderboard_id):
            for duty in running:
                duty.cancel()
            await asyncio.wait(running)
