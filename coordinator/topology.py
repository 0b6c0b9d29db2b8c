"""Which generation serves each board, and which generations are to be dropped."""

from collections.abc import Callable

from rankband.errors import Unavailable
from rankband.model.bands import BandTable


class Topology:
    """The topology of a single process. It is disposable: the ledger can make it anew."""

    def __init__(self) -> None:
        self._tables: dict[int, BandTable] = {}
        self.retired: list[BandTable] = []
        # What the leader tells operators: why some work failed, by board id and the work's name.
        self.failures: dict[tuple[int, str], str] = {}
        self._troubled: set[int] = set()
        self.wake_leader: Callable[[], None] = lambda: None
        self.wake_dropper: Callable[[], None] = lambda: None

    def table(self, board_id: int) -> BandTable | None:
        return self._tables.get(board_id)

    def switch(self, board_id: int, old: BandTable | None, new: BandTable) -> None:
        """Compare-and-set. The old generation is retired."""
        if self._tables.get(board_id) is not old:
            raise Unavailable("the board's bands were changed by someone else meanwhile")
        self.retire(board_id)
        self._tables[board_id] = new

    def retire(self, board_id: int) -> None:
        if table := self._tables.pop(board_id, None):
            self.retired.append(table)
            self.wake_dropper()

    def report_trouble(self, board_id: int) -> None:
        """Asks the leader to look at a board whose nodes refuse it."""
        if board_id not in self._troubled:
            self._troubled.add(board_id)
            self.wake_leader()

    def take_troubled(self) -> set[int]:
        troubled, self._troubled = self._troubled, set()
        return troubled
