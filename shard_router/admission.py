"""How much a router takes on at once. The rest is refused before any work is spent on it."""

from collections.abc import Iterator
from contextlib import contextmanager

from rankband import limits
from rankband.errors import Overloaded


class Room:
    """A call takes a fixed amount, and the size of its request."""

    __slots__ = "_largest", "free"

    def __init__(self, calls: int) -> None:
        self.free = calls * limits.CALL_BYTES
        # So that a few large requests do not shut out all others.
        self._largest = self.free // limits.LARGE_CALLS

    def enter(self, request_bytes: int) -> int:
        """Gives what to add to `free` afterwards, or 0 if it is full."""
        if self.free <= 0:
            return 0
        taken = request_bytes + limits.CALL_BYTES
        if taken > self._largest:
            taken = self._largest
        self.free -= taken
        return taken

    @contextmanager
    def holding(self, request_bytes: int) -> Iterator[None]:
        if not (taken := self.enter(request_bytes)):
            raise Overloaded
        try:
            yield
        finally:
            self.free += taken


class Rooms:
    """Apart, so that writes that wait for the ledger leave reads and operators alone."""

    def __init__(self) -> None:
        self.reads = Room(limits.READ_CALLS)
        self.writes = Room(limits.WRITE_CALLS)
        self.admin = Room(limits.ADMIN_CALLS)
