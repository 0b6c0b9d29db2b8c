"""Keeps the topology saying what the ledger says, and what the leader is doing."""

import math
import time
from itertools import islice

from coordinator.backends import Backends
from coordinator.leader.workers import Workers
from rankband import limits
from rankband.ledger.catalog.feed import Catalog

# In case the topology has lost some.
_ANNOUNCING_ALL_SECONDS = 2.0


class Announcer:
    def __init__(self, backends: Backends, catalog: Catalog, workers: Workers) -> None:
        self._backends, self._catalog, self._workers = backends, catalog, workers
        self._unannounced: set[str] = set()
        self._announced_all_at = -math.inf

    def note_change(self, record_name: str) -> None:
        self._unannounced.add(record_name)

    async def announce(self) -> None:
        topology = self._backends.topology
        if self._catalog.tick:
            changed, self._unannounced, now = self._unannounced, set(), time.monotonic()
            only = changed if now - self._announced_all_at < _ANNOUNCING_ALL_SECONDS else None
            # After a failure, the next round takes them all.
            last, self._announced_all_at = self._announced_all_at, -math.inf
            await self._backends.registry.announce(self._catalog.tick, only)
            self._announced_all_at = now if only is None else last
        failing = islice(self._workers.failures.items(), limits.REPORTED_PROBLEMS)
        failures = tuple(f"{name}: {why}" for (_, name), why in failing)
        at_work = islice(self._workers.progress.items(), limits.REPORTED_PROBLEMS)
        running = tuple((name, one.step, one.done, one.total) for name, one in at_work)
        if (failures, running) != (topology.me.failures, topology.me.running):
            await topology.tell(failures, running)
