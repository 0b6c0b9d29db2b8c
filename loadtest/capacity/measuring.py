"""Grows one board on a local cluster, and measures it at each size on the way."""

import itertools
import statistics
import time
from collections.abc import Iterator, Sequence

import click

from loadtest.capacity.counters import Counters
from loadtest.capacity.measurements import (
    CALLERS_PER_ROUTER,
    MIX,
    WRITES,
    Cost,
    Load,
    Measurement,
    Rebalance,
    Setup,
)
from loadtest.generator import wire
from loadtest.own_service import OwnService, own_service
from loadtest.stock_board import StockBoard
from rankband import Client
from rankband.v1 import admin_pb2 as admin

# How many calls of each load there are in one turn of the mix.
MIX_CALLS = {WRITES: 2, "GetRank": 2, "GetRank, 4 neighbors a side": 1, "GetTop 10": 1}
# A board is measured at this multiple of its size when it was planned. At eight it is planned anew.
GROWTH = 4
# The median of these leaves out a pruning or a checkpoint that falls in one of them.
_RUNS = 3
_BANDS_PER_NODE = 8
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
        self._board = StockBoard(client, partitions)
        self._generator = wire.Generator(service.target())

    def measure(self, setup: Setup) -> Measurement:
        board = self._board
        board.grow_to(setup.players // GROWTH)
        rebalance = self._rebalance(setup)
        board.grow_to(setup.players)
        self._wait_for_the_leader()
        self._counters.flush_ledger()
        sources = map(board.calls, ("submit", "rank", "rank, 4 neighbors a side", "top 10"))
        calls = dict(zip(MIX_CALLS, sources, strict=True))
        turn = [calls[name] for name, count in MIX_CALLS.items() for _ in range(count)]
        calls = {MIX: map(next, itertools.cycle(turn)), **calls}
        loads = {name: self._load(setup, some) for name, some in calls.items()}
        return Measurement(setup, loads, self._counters.footprint(setup), rebalance)

    def _rebalance(self, setup: Setup) -> Rebalance:
        self._wait_for_the_leader()
        before, players = self._counters.read(), self._board.players
        self._board.rebalance(_BANDS_PER_NODE * setup.nodes)
        used = self._counters.since(before)
        return Rebalance(
            players,
            players / used.seconds,
            leader_micros=used.coordinator_micros / players,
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
        if (statuses := outcome.statuses).keys() != {"OK"}:
            raise click.ClickException(f"calls failed, so their cost is unknown: {dict(statuses)}")
        totals = used.costs | {Cost.CALLER_BYTES: outcome.sent_bytes + outcome.received_bytes}
        costs = {cost: total / statuses["OK"] for cost, total in totals.items()}
        return Load(outcome.per_second, costs, used.page_image_bytes / statuses["OK"])

    def _wait_for_the_leader(self) -> None:
        """A rebalance of its own would be charged to whatever was being measured."""
        deadline = time.monotonic() + _LONGEST_CHORE_SECONDS
        while work := self._client.call(admin.GetStatusRequest()).running_work:
            if time.monotonic() > deadline:
                raise click.ClickException(f"the leader is still {work[0].name}")
            time.sleep(0.25)
