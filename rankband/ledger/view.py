"""What a commit knows of the catalog, which may be on another server than its partition.

The leaderboard and its live boards are remembered from one commit to the next. Whatever changes
them goes through `Servers.fence`, which raises the epoch that each commit reads with its lock.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rankband.ledger import marks, outages, rows
from rankband.ledger.database import T, Transaction, Work
from rankband.ledger.servers import Servers
from rankband.model.boards import Board, Slot, State
from rankband.model.periods import Period
from rankband.model.rules import Leaderboard
from rankband.model.settle import PLAYER, Event

_MEMORY_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Memory:
    epoch: int
    read_at: float
    leaderboard: Leaderboard
    # By slot and by id.
    live_boards: dict[Slot | int, Board]
    mark_keys: list[bytes]


class CatalogView:
    def __init__(
        self, servers: Servers, tx: Transaction, known: Leaderboard, partition: int
    ) -> None:
        self._servers = servers
        self._tx = tx
        self._known = known
        self._server = known.servers[partition]

    def recall(self, memory: Memory | None, epoch: int) -> Memory:
        """Call this first. What it gives may be kept only if the transaction commits."""
        now = time.monotonic()
        if memory and memory.epoch == epoch and now - memory.read_at < _MEMORY_SECONDS:
            memory = replace(memory, live_boards=dict(memory.live_boards))
        else:
            latest = self._read(lambda tx: rows.latest_of(tx, self._known))
            memory = Memory(epoch, now, latest, {}, [])
        self.leaderboard, self._live_boards = memory.leaderboard, memory.live_boards
        self._mark_keys = memory.mark_keys
        return memory

    def board(self, id: int) -> Board | None:
        return self._live_boards.get(id) or self._remember(
            self._read(lambda tx: rows.find_board(tx, "board", id))
        )

    def board_of(self, period: Period, region: str) -> Board | None:
        return self._live_boards.get((period.name, region)) or self._remember(
            self._read(lambda tx: rows.board_of(tx, self.leaderboard, period, region))
        )

    def moderation(
        self, events: Sequence[Event], identities: Sequence[bytes]
    ) -> tuple[set[bytes], set[bytes]]:
        """The banned players, and the identities that have been erased."""

        def read(tx: Transaction) -> tuple[set[bytes], set[bytes]]:
            # That there are none is never remembered.
            keys = self._mark_keys
            keys[:] = keys or marks.read_keys(tx)
            if not keys:
                return set(), set()
            found = marks.marks_of(
                tx, keys, self.leaderboard.incarnation, {event[PLAYER] for event in events}
            )
            paired = zip(events, identities, strict=True) if found.erased else ()
            return found.banned, marks.erased_among(tx, keys, self.leaderboard, paired, found)

        return self._read(read)

    def is_closed(self, period: Period, now: int) -> bool:
        return now >= period.end and self._read(
            lambda tx: outages.is_closed(tx, self.leaderboard, period, now)
        )

    def create_board(self, period: Period, region: str, state: State) -> Board:
        """Another partition's commit may be first, and its board then stands."""
        return self._tx.beside(
            self._servers.edit,
            lambda tx: rows.open_board(tx, self.leaderboard, period, state, region),
        )

    def _read(self, work: Work[T]) -> T:
        return self._servers.read_home_from(self._tx, self._server, work)

    def _remember(self, board: Board | None) -> Board | None:
        if board and board.state is State.LIVE:
            self._live_boards[board.id] = self._live_boards[board.slot] = board
        return board
