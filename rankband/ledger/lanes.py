"""How a process shares its connections to one server, so that no kind of work starves another."""

from asyncio import Semaphore, Task, current_task
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

from rankband.ledger.database import Row

_HOLDS_PER_LEADERBOARD = 4
# Each takes a leaderboard, and then perhaps a partition.
_LOCKING = {"lock_partition", "fence_partitions"}

# Not a context variable, which the tasks that these start would inherit.
_urgent_tasks: set[Task[Any] | None] = set()


@contextmanager
def urgently() -> Iterator[None]:
    """For short work that every leaderboard depends on."""
    added = {current_task()} - _urgent_tasks
    _urgent_tasks.update(added)
    try:
        yield
    finally:
        _urgent_tasks.difference_update(added)


class Lanes:
    """docs/deployment.md states the sum of their sizes."""

    def __init__(self) -> None:
        self._holds = Semaphore(6)
        self._urgent_reads, self._urgent_writes = Semaphore(3), Semaphore(2)
        self._reads, self._writes = Semaphore(2), Semaphore(2)
        self.scans = Semaphore(2)
        self._by_lock = WeakValueDictionary[Row, Semaphore]()
        self._by_leaderboard = WeakValueDictionary[int, Semaphore]()

    def of_a_read(self) -> Semaphore:
        return self._urgent_reads if current_task() in _urgent_tasks else self._reads

    def of_a_write(self) -> Semaphore:
        return self._urgent_writes if current_task() in _urgent_tasks else self._writes

    def of_a_hold(self, first_statement: str, values: Row) -> list[Semaphore]:
        """Those who want the same lock wait without a connection, and no leaderboard gets all."""
        if first_statement not in _LOCKING:
            return [self._holds]
        return [
            self._by_lock.setdefault(values, Semaphore(1)),
            self._by_leaderboard.setdefault(values[0], Semaphore(_HOLDS_PER_LEADERBOARD)),
            self._holds,
        ]
