"""Whatever one call or job does, another leaderboard is written and read at once, and fresh.

The nuisances have a process of their own. This one carries the cluster's connections, so their
encoding of requests would stall those.
"""

import asyncio
import gc
import sys
import time
from asyncio.subprocess import PIPE
from contextlib import AsyncExitStack

import grpc

from faults.deployments import KEY
from faults.nuisances import JOB_SECONDS, STEPS, Nuisances
from support.harness import connected

LONGEST_WAIT_SECONDS = 0.25
# A busy machine stalls any process now and then. A stall that a call causes comes every time.
_ATTEMPTS = 3
_PAUSE_SECONDS = 0.02


class Bystanders:
    def __init__(self, site, events):
        self.site, self.events = site, events

    async def run(self):
        """Gives each nuisance with how long it took, the longest wait, and what else went wrong."""
        # A collection that went through a long run's history would stall the connections too.
        gc.freeze()
        ports = [one.child.grpc_port for one in self.site.routers]
        command = sys.executable, "-m", "faults.nuisances", str(ports[0]), str(self.events)
        async with AsyncExitStack() as stack:
            self.apis = [
                await stack.enter_async_context(connected(port, KEY, patience=JOB_SECONDS))
                for port in ports
            ]
            self.quiet = await (await self.apis[0].create(id="bystander", partitions=2)).fill(10)
            self.doer = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)
            stack.callback(lambda: self.doer.returncode is None and self.doer.kill())
            await self.have_done(Nuisances.set_up)
            for nuisance, preparation in STEPS:
                yield nuisance.__doc__, *await self.best_of_a_few(nuisance, preparation)

    async def have_done(self, step):
        self.doer.stdin.write(f"{step.__name__}\n".encode())
        assert await self.doer.stdout.readline() == b"done\n", f"{step.__name__} failed"

    async def best_of_a_few(self, nuisance, preparation):
        for _ in range(_ATTEMPTS):
            if preparation:
                await self.have_done(preparation)
            seconds, longest, problems = await self.watch(nuisance)
            if longest >= LONGEST_WAIT_SECONDS:
                problems.add(f"a call waited for {longest * 1000:,.0f} ms")
            if not problems:
                break
        return seconds, longest, sorted(problems)

    async def watch(self, nuisance):
        waits, problems, is_over = [], set(), False

        async def stand_by(api, player):
            board, rounds_left = self.quiet.through(api), 3
            # The harm may come to the first write after it.
            while rounds_left:
                rounds_left -= is_over
                try:
                    began = time.monotonic()
                    await board.submit(player, 1)
                    waits.append(time.monotonic() - began)
                    began = time.monotonic()
                    if (await board.rank(player, include_metadata=True)).board.stale:
                        problems.add("a read was stale")
                    waits.append(time.monotonic() - began)
                except grpc.aio.AioRpcError as error:
                    problems.add(f"a call failed: {error.details()}")
                await asyncio.sleep(_PAUSE_SECONDS)

        async with asyncio.TaskGroup() as group:
            # One on each partition.
            group.create_task(stand_by(self.apis[0], "a"))
            group.create_task(stand_by(self.apis[-1], "d"))
            began = time.monotonic()
            await self.have_done(nuisance)
            seconds, is_over = time.monotonic() - began, True
        return seconds, max(waits, default=0), problems
