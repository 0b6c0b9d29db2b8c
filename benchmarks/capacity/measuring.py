"""Grows one board on a local cluster, and measures it at each size on the way."""

import itertools
import statistics
import time
from collections.abc import Iterator, Sequence

import click
import numpy as np

from benchmarks.boards import without_failures
from benchmarks.capacity.counters import Counters
from benchmarks.capacity.measurements import (
    CALLERS_PER_ROUTER,
    MIX,
    WRITES,
    Cost,
    Load,
    Measurement,
    Rebalance,
    Setup,
)
from benchmarks.hot_node import BANDS_PER_NODE
from loadtest.driver import Driver
from loadtest.generator import wire
from loadtest.players import as_ids, draw_points, spread_scores
from loadtest.service import OwnService, own_service
from rankband import Client, limits
from rankband.v1 import admin_pb2 as admin

# How many calls of each load there are in one turn of the mix.
MIX_CALLS = {WRITES: 2, "GetRank": 2, "GetRank, 4 neighbors a side": 1, "GetTop 10": 1}
# A board is measured at this multiple of its size when it was planned. At eight it is planned anew.
GROWTH = 4
# The median of these leaves out a pruning or a checkpoint that falls in one of them.
_RUNS = 3
_LONGEST_CHORE_SECONDS = 600


def measure(sizes: Sequence[Setup], run_seconds: float) -> Iterator[Measurement]:
    """The setups differ only in their players, which rise."""
    with (
        own_service(cluster=True, nodes=sizes[0].nodes) as service,
        service.client(timeout=120) as client,
    ):
        cluster = _Cluster(service, client, sizes[0].partitions, run_seconds)
        yield from map(cluster.measure, sizes)


class _Cluster:
    def __init__(
        self, service: OwnService, client: Client, partitions: int, run_seconds: float
    ) -> None:
        self._client, self._run_seconds = client, run_seconds
        self._counters = Counters(service)
        client.create("stock", partitions=partitions)
        self._driver = Driver(client, "stock", points=draw_points)
        self._generator = wire.Generator(service.target())

    def measure(self, setup: Setup) -> Measurement:
        self._grow_to(setup.players // GROWTH)
        rebalance = self._rebalance(setup)
        self._grow_to(setup.players)
        self._wait_for_the_leader()
        self._counters.flush_ledger()
        names = "submit", "rank", "rank, 4 neighbors a side", "top 10"
        sources = (self._driver.calls(self._driver.cases[name]) for name in names)
        calls = dict(zip(MIX_CALLS, sources, strict=True))
        turn = [calls[name] for name, count in MIX_CALLS.items() for _ in range(count)]
        calls = {MIX: map(next, itertools.cycle(turn)), **calls}
        loads = {name: self._load(setup, some) for name, some in calls.items()}
        return Measurement(setup, loads, self._counters.footprint(setup), rebalance)

    def _grow_to(self, players: int) -> None:
        """Newcomers go in the order of their ids, so that neighbors in the ledger share a page."""
        if not len(numbers := np.arange(self._driver.players, players)):
            return
        count = -(-len(numbers) // limits.BATCH_EVENTS)
        # The first eight digits, as a number, sort far faster than the ids.
        starts = [as_ids(some).view(">u8")[:, 0].copy() for some in np.array_split(numbers, count)]
        batches = np.array_split(numbers[np.argsort(np.concatenate(starts))], count)
        self._driver.fill(spread_scores(players, 0), batches)

    def _rebalance(self, setup: Setup) -> Rebalance:
        self._wait_for_the_leader()
        before, players = self._counters.read(), self._driver.players
        self._driver.rebalance(BANDS_PER_NODE * setup.nodes)
        used = self._counters.since(before)
        return Rebalance(
            players,
            players / used.seconds,
            node_micros=used.costs[Cost.NODE_CPU] / players,
            ledger_micros=used.costs[Cost.LEDGER_CPU] / players,
            network_bytes=(used.costs[Cost.NODE_BYTES] + used.costs[Cost.LEDGER_BYTES]) / players,
        )

    def _load(self, setup: Setup, calls: Iterator[wire.Call]) -> Load:
        callers = CALLERS_PER_ROUTER * setup.routers
        # Opens the routers' connections to each other and to the ledger.
        self._generator.closed_loop(calls, callers=callers, seconds=self._run_seconds / 4)
        runs = [self._run(calls, callers) for _ in range(_RUNS)]
        return Load(
            statistics.median(run.calls_per_second for run in runs),
            {cost: statistics.median(run.costs[cost] for run in runs) for cost in Cost},
            statistics.median(run.page_image_bytes for run in runs),
        )

    def _run(self, calls: Iterator[wire.Call], callers: int) -> Load:
        before = self._counters.read()
        outcome = self._generator.closed_loop(calls, callers=callers, seconds=self._run_seconds)
        used = self._counters.since(before)
        answered = len(without_failures(outcome).timings)
        totals = used.costs | {Cost.CALLER_BYTES: outcome.sent_bytes + outcome.received_bytes}
        costs = {cost: total / answered for cost, total in totals.items()}
        return Load(outcome.per_second, costs, used.page_image_bytes / answered)

    def _wait_for_the_leader(self) -> None:
        """A rebalance of its own would be charged to whatever was being measured."""
        deadline = time.monotonic() + _LONGEST_CHORE_SECONDS
        while work := self._client.call(admin.GetStatusRequest()).running_work:
            if time.monotonic() > deadline:
                raise click.ClickException(f"the leader is still {work[0].name}")
            time.sleep(0.25)
