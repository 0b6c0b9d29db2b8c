"""A service for tests: its data is temporary, and its clock moves only when it is told to."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from coordinator.leader.cycle import Leader
from rankband.errors import InvalidArgument, Unavailable
from rankband.ledger.catalog import outages
from rankband.model.periods import NEVER
from rankband_cli.embedded.service import EmbeddedService, Settings, run_service
from rankband_cli.wiring import wait_until
from shard_router.router import Router

_WORK_SECONDS = 90


@dataclass(eq=False)
class StillClock:
    now: int

    def __call__(self) -> int:
        return self.now


@dataclass(frozen=True)
class Throwaway:
    service: EmbeddedService
    clock: StillClock

    async def move_to(self, moment: int) -> None:
        """Returns once all that is due by then has been done."""
        if moment < self.clock.now:
            raise InvalidArgument("the clock moves only forward")
        self.clock.now, leader = moment, self.service.leader
        await let_the_leader_work(leader, self.service.router)
        # The first pass may find a post under way that began before the last notice.
        for _ in range(2):
            await leader.deliveries.start_due()
            await wait_until(lambda: not leader.deliveries.busy)


@asynccontextmanager
async def run_throwaway(start: int) -> AsyncIterator[Throwaway]:
    """It needs a process to itself."""
    # Time that is skipped is no outage, which would lengthen every grace.
    outages.SILENCE_US = NEVER
    clock = StillClock(start)
    with tempfile.TemporaryDirectory(prefix="rankband-test-") as folder:
        settings = Settings(Path(folder), 0, 0, nodes=1, clock=clock, is_announced=False)
        async with run_service(settings) as service:
            await service.wait_until_ready()
            yield Throwaway(service, clock)


async def let_the_leader_work(leader: Leader, router: Router) -> None:
    """Does at once what the leader's loops would do in their next rounds, and waits for it."""
    workers = leader.workers
    # The work of the first round may call for more.
    for _ in range(2):
        for server in range(len(leader.backends.ledger.servers.all)):
            await leader.follow_heads(server)
        await leader.follow_catalog()
        await leader.upkeep.request_due()
        await leader.upkeep.request_balancing()
        if not await wait_until(lambda: workers.is_idle, _WORK_SECONDS):
            unfinished = ", ".join([*workers.busy.values(), *workers.failures.values()])
            raise Unavailable(f"the leader's work has not ended: {unfinished}")
    await router.catalog.refresh()
