"""Times the recovery from single faults, with default settings and the Python client."""

import asyncio
import itertools
import random
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import click
import numpy as np
import uvloop

from rankband.client.asynchronous import AsyncClient
from rankband.client.calls import event
from rankband.errors import RankbandError
from rankband.v1 import admin_pb2 as admin

from faults import deployments

_BOARD = {"leaderboard": "game"}
_CALLS_PER_SECOND = 300
_BEFORE_SECONDS, _AFTER_SECONDS = 2, 4
_SLOW_SECONDS = 0.1
_PATIENCE_SECONDS = 600


class Recovery:
    def __init__(self, site, players):
        self.site, self.players, self.random = site, players, random.Random(0)
        # Each starts on a router of its own choice.
        self.clients = [AsyncClient(site.addresses, deployments.KEY) for _ in range(24)]
        self.admin = self.clients[0]
        self.failures = 0

    async def run(self, each):
        await self.fill()
        if self.site.is_cluster:
            for part in (*self.site.routers[:each], *self.site.nodes[:each]):
                await self.kill_under_traffic(part)
            for _ in range(each):
                await self.kill_the_leader()
        await self.wipe()
        for client in self.clients:
            await client.close()

    async def fill(self):
        await self.admin.create("game")
        starts = iter(range(0, self.players, 1000))

        async def send():
            for start in starts:
                some = range(self.players)[start : start + 1000]
                events = [event(_id(n), int(self.random.lognormvariate(5, 1.2))) for n in some]
                await self.admin.submit_many("game", events)

        await asyncio.gather(send(), send(), send())
        await self.admin.call(admin.RebalanceRequest(board=_BOARD, bands=24, now=True))
        await self.until_whole()

    async def until_whole(self, and_idle=True):
        while True:
            with suppress(RankbandError):
                status = await self.admin.call(admin.GetStatusRequest(**_BOARD))
                serving = [share.serving for share in status.boards[0].shares]
                if serving and all(serving) and not (and_idle and status.running_work):
                    return
            await asyncio.sleep(0.1)

    async def kill_under_traffic(self, part):
        timings, failures, stale = [], [], []

        async def call(client, number, due):
            player = _id(self.random.randrange(self.players))
            try:
                if number % 3:
                    stale.append((await client.rank("game", player)).board.stale)
                else:
                    await client.submit("game", event(player, 1))
            except RankbandError as error:
                failures.append(error)
            timings.append((due, time.monotonic()))

        began, killed_at = time.monotonic(), None
        async with asyncio.TaskGroup() as calls:
            numbers = range((_BEFORE_SECONDS + _AFTER_SECONDS) * _CALLS_PER_SECOND)
            for number, client in zip(numbers, itertools.cycle(self.clients[1:])):
                due = began + number / _CALLS_PER_SECOND
                await asyncio.sleep(due - time.monotonic())
                if number == _BEFORE_SECONDS * _CALLS_PER_SECOND:
                    killed_at = time.monotonic()
                    calls.create_task(part.kill())
                calls.create_task(call(client, number, due))
        due, ended = np.array([one for one in timings if one[1] > killed_at]).T
        recovered = max(ended[ended - due > _SLOW_SECONDS], default=killed_at) - killed_at
        self.failures += len(failures)
        click.echo(
            f"{part.name} killed: {len(failures)} of {len(due)} calls failed,"
            f" {sum(stale)} were stale; the slowest took"
            f" {1e3 * max(ended - due):.0f} ms, and none over {1e3 * _SLOW_SECONDS:.0f} ms after"
            f" {recovered:.1f} s"
        )
        await part.heal()
        await asyncio.sleep(1)
        await self.until_whole()

    async def kill_the_leader(self):
        await self.admin.create("small")
        name = (await self.admin.call(admin.GetStatusRequest())).cluster.leader
        [leader] = (one for one in self.site.coordinators if one.name == name)
        began = time.monotonic()
        await leader.kill()
        await self.admin.call(admin.RebuildRequest(board={"leaderboard": "small"}))
        click.echo(f"leader killed: the next has done a job after {time.monotonic() - began:.1f} s")
        await leader.heal()

    async def wipe(self):
        await asyncio.gather(*(node.kill() for node in self.site.nodes))
        await asyncio.gather(*(node.heal() for node in self.site.nodes))
        began = time.monotonic()
        await asyncio.sleep(0.1)
        await self.until_whole(and_idle=False)
        seconds = time.monotonic() - began
        assert (await self.admin.top("game")).board.total_players == self.players
        click.echo(f"all nodes wiped: {self.players:,} players are back after {seconds:.1f} s")


def _id(number):
    return f"{number:024x}"


@click.command()
@click.option("--players", type=click.IntRange(1_000, 10_000_000), default=1_000_000)
@click.option("--serve", is_flag=True, help="On `rankband serve` instead of a cluster.")
@click.option("--each", type=click.IntRange(0, 3), default=3, help="Kills of each kind.")
def main(players, serve, each):
    async def run(folder):
        deployment = deployments.serve(folder) if serve else deployments.cluster(folder, "", False)
        async with asyncio.timeout(_PATIENCE_SECONDS), deployment as site:
            await (recovery := Recovery(site, players)).run(each)
        return recovery.failures

    with tempfile.TemporaryDirectory(prefix="faults-") as folder:
        if failures := uvloop.run(run(Path(folder))):
            raise click.ClickException(f"{failures} calls failed")


if __name__ == "__main__":
    main()
