"""A coordinator in a cluster: it waits for its turn, and leads until it may have lost it."""

import logging

from coordinator.backends import Backends
from coordinator.leader.cycle import Leader
from rankband.ledger.postgres.setup import PostgresLedger
from rankband.tasks import Tasks

log = logging.getLogger(__name__)

_CHECK_SECONDS = 0.25


class Candidate:
    def __init__(self, backends: Backends, ledger: PostgresLedger) -> None:
        self._backends = backends
        self._ledger = ledger
        self._tasks = Tasks()
        self._term: Tasks | None = None
        self.leader: Leader | None = None

    def start(self) -> None:
        alarm = self._tasks.repeat("election", self._follow_the_election, _CHECK_SECONDS)
        self._backends.topology.on_members = alarm.ring

    async def stop(self) -> None:
        await self._tasks.stop()
        await self._stand_down()

    async def _follow_the_election(self) -> None:
        topology = self._backends.topology
        # A coordinator that was paused can begin a term after the election has moved on.
        if not topology.leads or self._ledger.is_deposed:
            await self._stand_down()
        if topology.leads and self._term is None:
            await self._ledger.begin_term()
            self._term = Tasks()
            self.leader = Leader(self._backends, self._term)
            self.leader.start()
            log.info("%s is the leader", topology.me.name)

    async def _stand_down(self) -> None:
        if self._term:
            await self._term.stop()
            self._term = self.leader = None
            self._backends.registry.on_change = lambda _: None
            log.info("%s is no longer the leader", self._backends.topology.me.name)
