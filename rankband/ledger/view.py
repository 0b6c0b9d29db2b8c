"""What a commit knows of the catalog, which may be on another server than its partition.

The leaderboard and its live boards are remembered from one commit to the next. Whatever changes
them goes through `Servers.fence`, which raises the epoch that each commit reads with its lock.
"""

import time
from dataclasses import dataclass

from rankband.ledger import outages, rows
from rankband.ledger.database import T, Transaction, Work
from rankband.ledger.servers import Servers
from rankband.model.boards import Board, State
from rankband.model.periods import Period
from rankband.model.rules import Leaderboard

_MEMORY_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Memory:
    epoch: int
    read_at: float
    leaderboard: Leaderboard
    # By period and by id.
    live_boards: dict[str | int, Board]


class CatalogView:
    def __init__(
        self, servers: Servers, tx: Transaction, known: Leaderboard, partition: int
    ) -> None:
        self._servers = servers
        self._tx = tx
        self._known = known
        self._is_home = not known.servers[partition]

    def recall(self, memory: Memory | None, epoch: int) -> Memory:
        """Call this first. What it gives may be kept only if the transaction commits."""
        now = time.monotonic()
        if memory and memory.epoch == epoch and now - memory.read_at < _MEMORY_SECONDS:
            memory = Memory(epoch, memory.read_at, memory.leaderboard, dict(memory.live_boards))
        else:
            memory = Memory(epoch, now, self._read(lambda tx: rows.latest_of(tx, self._known)), {})
        self.leaderboard, self._live_boards = memory.leaderboard, memory.live_boards
        return memory

    def board(self, id: int) -> Board | None:
        return self._live_boards.get(id) or self._remember(
            self._read(lambda tx: rows.find_board(tx, "board", id))
        )

    def board_of(self, period: Period) -> Board | None:
        return self._live_boards.get(period.name) or self._remember(
            self._read(lambda tx: rows.board_of(tx, self.leaderboard, period))
        )

    def is_closed(self, period: Period, now: int) -> bool:
        return now >= period.end and self._read(
            lambda tx: outages.is_closed(tx, self.leaderboard, period, now)
        )

    def create_board(self, period: Period, state: State) -> Board:
        """Another partition's commit may be first, and its board then stands."""
        return self._tx.beside(
            self._servers.edit, lambda tx: rows.open_board(tx, self.leaderboard, period, state)
        )

    def _read(self, work: Work[T]) -> T:
        return work(self._tx) if self._is_home else self._tx.beside(self._servers.home.read, work)

    def _remember(self, board: Board | None) -> Board | None:
        if board and board.state is State.LIVE:
            self._live_boards[board.id] = self._live_boards[board.period] = board
        return board
