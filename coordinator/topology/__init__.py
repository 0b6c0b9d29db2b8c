"""Who is running, who leads, and the band tables and nodes as the leader has announced them.

It is disposable: members join again, and the leader announces again what the ledger has.
"""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

from rankband.ledger.catalog.records import Record

# As a board's id in `report_trouble`: only wake the leader.
NO_BOARD = 0

# Name, step, players done, players in all.
Running = tuple[str, str, int, int]


@dataclass(frozen=True)
class Member:
    name: str
    routes: bool = False
    writes: bool = False
    coordinates: bool = False
    zone: str = ""
    # Where other routers reach it, and the SHA-256 of the token that it shows them.
    address: str = ""
    token_digest: str = ""
    # Workers of one router share its address, and a folder in which they reach each other.
    worker: int = 0
    worker_folder: str = ""
    # What a leader tells operators: the work that keeps failing, with why; and what is running.
    failures: tuple[str, ...] = ()
    running: tuple[Running, ...] = ()
    # Names can repeat, as when a process is restarted.
    id: str = field(default_factory=lambda: secrets.token_hex(8))


class Topology(ABC):
    """One member's view. While it is not connected, it keeps the last that it saw."""

    def __init__(self, me: Member) -> None:
        self.me = me
        self.connected = False
        # In the order that they joined.
        self.members: tuple[Member, ...] = ()
        self.records: dict[str, Record] = {}
        self.on_record: Callable[[str, Record], None] = lambda *_: None
        self.on_members: Callable[[], None] = lambda: None
        self.on_trouble: Callable[[], None] = lambda: None
        self._troubled: set[int] = set()

    @property
    def leader(self) -> Member | None:
        """The coordinator that joined first. None also while this member cannot tell."""
        if not self.connected:
            return None
        return next((member for member in self.members if member.coordinates), None)

    @property
    def leads(self) -> bool:
        """A paused member can be wrong about this, so the ledger also checks a leader's term."""
        return (leader := self.leader) is not None and leader.id == self.me.id

    def take_troubled(self) -> set[int]:
        """The ids of the boards reported since the last call. Only the leader gets any."""
        troubled, self._troubled = self._troubled, set()
        return troubled

    def _note_trouble(self, board_id: int) -> None:
        if board_id not in self._troubled:
            self._troubled.add(board_id)
            self.on_trouble()

    def _note_record(self, name: str, record: Record | None) -> None:
        if record is None:
            self.records.pop(name, None)
        elif record != self.records.get(name):
            self.records[name] = record
            self.on_record(name, record)

    @abstractmethod
    async def swap(self, name: str, old: Record | None, new: Record | None) -> bool:
        """Compare-and-set. False means refused; Unavailable means that it cannot tell."""

    @abstractmethod
    def report_trouble(self, board_id: int) -> None:
        """Asks the leader to look at a board. The request may be lost, so ask while it lasts."""

    @abstractmethod
    async def tell(self, failures: tuple[str, ...], running: tuple[Running, ...]) -> None:
        """Changes those two fields of `me`. The other members see that a moment later."""

    @abstractmethod
    async def leave(self) -> None:
        """Ends the membership at once, so that the next coordinator need not wait to lead."""
