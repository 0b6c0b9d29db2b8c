"""How a process shares its connections to one server, so that no kind of work starves another."""

from asyncio import Semaphore
from weakref import WeakValueDictionary

from rankband.ledger.database import Row
from rankband.ledger.priority import is_urgent

_PARTITION_WRITES_PER_LEADERBOARD = 4
# Each takes a leaderboard, and then perhaps a partition.
_LOCKING = {"lock_partition", "fence_partition", "fence_partitions"}


class Lanes:
    """docs/deployment.md states the sum of their sizes."""

    def __init__(self) -> None:
        self._partition_writes = Semaphore(6)
        self._shared_statements = Semaphore(2)
        self._urgent_reads, self._urgent_writes = Semaphore(3), Semaphore(2)
        self._reads, self._writes = Semaphore(2), Semaphore(2)
        self.scans = Semaphore(2)
        self._by_lock = WeakValueDictionary[Row, Semaphore]()
        self._by_leaderboard = WeakValueDictionary[int, Semaphore]()

    def of_a_read(self) -> Semaphore:
        return self._urgent_reads if is_urgent() else self._reads

    def of_a_write(self) -> Semaphore:
        return self._urgent_writes if is_urgent() else self._writes

    def of_a_partition_write(self, first_statement: str, values: Row) -> list[Semaphore]:
        """Those who want the same lock wait without a connection, and no leaderboard gets all."""
        if first_statement not in _LOCKING:
            return [self._partition_writes]
        return [self._by_lock.setdefault(values, Semaphore(1)), *self.of_commits(values[0])]

    def of_commits(self, leaderboard_id: int | None) -> list[Semaphore]:
        """None for a statement that leaderboards share."""
        if leaderboard_id is None:
            return [self._shared_statements]
        own = Semaphore(_PARTITION_WRITES_PER_LEADERBOARD)
        return [self._by_leaderboard.setdefault(leaderboard_id, own), self._partition_writes]
