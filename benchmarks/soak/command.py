"""Runs a steady, mixed load, and fails if anything keeps growing."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import NamedTuple

import click
import httpx
import numpy as np
import psutil

from benchmarks.boards import cluster_option, players_option
from benchmarks.markdown import table
from benchmarks.probes import Probes, cpu_seconds
from benchmarks.soak.traffic import Activity, MixedLoad, set_up
from loadtest.driver import Driver
from loadtest.service import OwnService, own_service
from rankband import AsyncClient
from rankband.client.wire import headers_for

_PARTS = 4
# Not a multiple of the time between prunings, so that the two do not keep step.
_LONGEST_ROUND_SECONDS = 45
_SAMPLES_PER_ROUND = 20
_SHORTEST_SAMPLE_SECONDS = 0.25
# Not the highest sample: whether one meets a board that is held twice for a moment is luck.
_PEAK_PERCENTILE = 90
_MIB = 1 << 20


class Gauge(NamedTuple):
    name: str
    # A peak may exceed the one before it by the larger of an amount and a share.
    slack: float
    slack_share: float

    def grows(self, peaks: Sequence[float]) -> bool:
        before, last = peaks[-2:]
        return last - before > max(self.slack, self.slack_share * before)


def peaks_by_part(samples: Sequence[float]) -> list[float]:
    parts = np.array_split(np.array(samples), _PARTS)
    return [float(np.percentile(part, _PEAK_PERCENTILE, method="nearest")) for part in parts]


class Soak:
    def __init__(self, service: OwnService, seconds: float) -> None:
        self._service, self._seconds = service, seconds
        self._probes = Probes(service)
        self.samples: dict[Gauge, list[float]] = defaultdict(list)
        self.done, self.failures = Counter[str](), Counter[str]()
        self.cores = 0.0

    async def run(self, driver: Driver) -> None:
        service = self._service
        # Every part has the same number of rounds, so that their peaks can be compared.
        rounds = _PARTS * math.ceil(self._seconds / _PARTS / _LONGEST_ROUND_SECONDS)
        round_seconds = self._seconds / rounds
        async with AsyncExitStack() as stack:
            clients = [
                await stack.enter_async_context(AsyncClient(address, service.key, timeout=30))
                for address in service.addresses
            ]
            http = httpx.AsyncClient(headers=headers_for(service.key), timeout=30, trust_env=False)
            traffic = MixedLoad(service, clients, await stack.enter_async_context(http), driver)
            await traffic.warm_up()
            click.echo(f"Warmed up. Soaking for {self._seconds / 60:g} minutes.", err=True)
            paces = {activity: 1 / rate for activity, rate in traffic.paced_activities().items()}
            paces[traffic.operate] = round_seconds
            paces[self.sample] = max(round_seconds / _SAMPLES_PER_ROUND, _SHORTEST_SAMPLE_SECONDS)
            started, cpu_before = time.monotonic(), self._cpu_seconds()
            await asyncio.gather(*(self._repeat(*pace, started) for pace in paces.items()))
            self.cores = (self._cpu_seconds() - cpu_before) / (time.monotonic() - started)

    async def sample(self) -> None:
        for gauge, value in (await asyncio.to_thread(self._read_gauges)).items():
            self.samples[gauge].append(value)

    def _read_gauges(self) -> dict[Gauge, float]:
        values: dict[Gauge, float] = {}
        for role in ("router", "coordinator"):
            for number, pid in enumerate(self._service.pids_by_role.get(role, ()), 1):
                process, name = psutil.Process(pid), f"{role} {number}"
                values[Gauge(f"{name}: memory, MiB", 2, 0.02)] = process.memory_info().rss / _MIB
                values[Gauge(f"{name}: open files", 4, 0)] = process.num_fds()
        batches = self._probes.ask_ledger("SELECT count(*) FROM batches")
        nodes = self._probes.node_totals()
        return values | {
            Gauge("ledger: change batches", 50, 0.15): batches,
            Gauge("nodes: keys", 20, 0.02): nodes["keys"],
            Gauge("nodes: memory, MiB", 0.5, 0.03): nodes["used_memory"] / _MIB,
        }

    async def _repeat(self, activity: Activity, every_seconds: float, started: float) -> None:
        """One that runs late skips its turns, so a stall is not followed by a burst."""
        turn, turns = 0, round(self._seconds / every_seconds)
        while turn < turns:
            await asyncio.sleep(started + turn * every_seconds - time.monotonic())
            try:
                await activity()
                self.done[activity.__name__] += 1
            except Exception as error:
                self.failures[f"{activity.__name__}: {error!r:.200}"] += 1
            turn = max(turn + 1, math.floor((time.monotonic() - started) / every_seconds))

    def _cpu_seconds(self) -> float:
        return cpu_seconds([self._service.pid]) + time.process_time()


@click.command(help=__doc__)
@click.option("--minutes", type=click.FloatRange(0.05, 24 * 60), default=20)
@players_option(30_000)
@cluster_option
def soak(minutes: float, players: int, cluster: bool) -> None:
    with own_service(cluster) as service:
        run = Soak(service, 60 * minutes)
        asyncio.run(run.run(set_up(service, players)))
    problems = [f"{count:,} x {failure}" for failure, count in run.failures.most_common(20)]
    if run.done["sample"] < _PARTS:
        raise click.ClickException("\n".join(["too few samples to judge by", *problems]))
    rows = []
    for gauge, samples in run.samples.items():
        peaks = peaks_by_part(samples)
        rows.append([gauge.name, *peaks, "grows" if gauge.grows(peaks) else "steady"])
        if gauge.grows(peaks):
            problems.append(f"{gauge.name} still grows")
    ends = (minutes * part / _PARTS for part in range(1, _PARTS + 1))
    click.echo(table(["peak", *(f"to {end:g} min" for end in ends), "last part"], rows))
    click.echo("Done: " + ", ".join(f"{name} {count:,}" for name, count in run.done.items()))
    click.echo(f"The service and the load together took {run.cores:.0%} of a core.")
    if problems:
        raise click.ClickException("\n".join(problems))
