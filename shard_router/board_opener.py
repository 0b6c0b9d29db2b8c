"""Gets a board its first generation: from the leader, or where none acts, from this router.

The first writes wait a few milliseconds for the leader, so that routers do not race to load it.
"""

import asyncio
import time

from band_rebalancer.plan import SMALL_BOARD
from coordinator.backends import Backends
from coordinator.generations import Generations
from rankband.model.boards import Board
from rankband.model.rules import Leaderboard
from rankband.tasks import Tasks

_WAIT_FOR_THE_LEADER_SECONDS = 0.5


class BoardOpener:
    def __init__(self, backends: Backends, board: Board, tasks: Tasks) -> None:
        self._backends = backends
        self._board = board
        self._tasks = tasks
        self._asked_at: float | None = None
        self._attempt: asyncio.Task[None] | None = None

    def ask(self, leaderboard: Leaderboard) -> None:
        backends, now = self._backends, time.monotonic()
        backends.topology.report_trouble(self._board.id)
        if not (backends.is_cluster and backends.topology.me.writes):
            return
        self._asked_at = self._asked_at or now
        patience = _WAIT_FOR_THE_LEADER_SECONDS if backends.topology.leader or self._attempt else 0
        if now - self._asked_at >= patience and (not self._attempt or self._attempt.done()):
            generations, self._asked_at = Generations(backends, leaderboard, self._board), now
            self._attempt = self._tasks.start(f"opening {generations}", self._open(generations))

    async def _open(self, generations: Generations) -> None:
        is_small = await generations.count_players() <= SMALL_BOARD
        if is_small or not self._backends.topology.leader:
            await generations.open(may_take_over=is_small)
