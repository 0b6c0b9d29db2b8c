"""Starts a local cluster with one board, and measures it."""

import itertools
import statistics
from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.boards import wait_for_the_leader, without_failures
from benchmarks.capacity.counters import Counters
from benchmarks.capacity.hot_node import measure_hot_node
from benchmarks.capacity.measurements import (
    BANDS_PER_NODE,
    CALLERS_PER_ROUTER,
    MIX,
    ROUTERS,
    WRITES,
    Cost,
    Load,
    Measurement,
    Setup,
)
from benchmarks.capacity.moves import measure_moves
from loadtest.driver import Driver
from loadtest.generator import wire
from loadtest.players import as_ids, draw_points, spread_scores
from loadtest.service import own_service
from rankband import limits

# How many calls of each load there are in one turn of the mix.
MIX_CALLS = {WRITES: 2, "GetRank": 2, "GetRank, 4 neighbors a side": 1, "GetTop 10": 1}
# The median of these leaves out a pruning or a checkpoint that falls in one of them.
_RUNS = 3


def measure(
    setup: Setup, run_seconds: float, program: Sequence[str], with_moves: bool, with_hot_node: bool
) -> Measurement:
    with (
        own_service(cluster=True, nodes=setup.nodes, program=program) as service,
        service.client(timeout=600) as client,
    ):
        counters, generator = Counters(service), wire.Generator(service.target())
        client.create("stock", partitions=setup.partitions)
        driver = Driver(client, "stock", points=draw_points)
        _fill(driver, setup.players)
        driver.rebalance(BANDS_PER_NODE * setup.nodes)
        wait_for_the_leader(client)
        counters.flush_ledger()

        names = "submit", "rank", "rank, 4 neighbors a side", "top 10"
        calls = dict(zip(MIX_CALLS, (driver.calls(driver.cases[n]) for n in names), strict=True))
        turn = [calls[name] for name, count in MIX_CALLS.items() for _ in range(count)]
        calls = {MIX: map(next, itertools.cycle(turn)), **calls}
        loads = {name: _load(counters, generator, one, run_seconds) for name, one in calls.items()}
        footprint = counters.footprint(setup)
        hot_node = measure_hot_node(service, client, run_seconds) if with_hot_node else None
        moves = measure_moves(service, driver, setup) if with_moves else {}
        return Measurement(setup, loads, footprint, moves, hot_node)


def _fill(driver: Driver, players: int) -> None:
    """In the order of their ids, which the ledger takes fastest."""
    numbers, count = np.arange(players), -(-players // limits.BATCH_EVENTS)
    # The first eight digits, as a number, sort far faster than the ids.
    starts = [as_ids(some).view(">u8")[:, 0].copy() for some in np.array_split(numbers, count)]
    driver.fill(
        spread_scores(players, 0), np.array_split(np.argsort(np.concatenate(starts)), count)
    )


def _load(
    counters: Counters, generator: wire.Generator, calls: Iterator[wire.Call], seconds: float
) -> Load:
    callers = CALLERS_PER_ROUTER * ROUTERS

    def run() -> Load:
        before = counters.read()
        outcome = generator.closed_loop(calls, callers=callers, seconds=seconds)
        used = counters.since(before)
        answered = len(without_failures(outcome).timings)
        totals = used.costs | {Cost.CALLER_BYTES: outcome.sent_bytes + outcome.received_bytes}
        costs = {cost: total / answered for cost, total in totals.items()}
        commits = used.commits / answered * outcome.per_second
        return Load(outcome.per_second, costs, used.page_image_bytes / answered, commits)

    # Opens the routers' connections to each other and to the ledger.
    generator.closed_loop(calls, callers=callers, seconds=seconds / 4)
    runs = [run() for _ in range(_RUNS)]
    return Load(
        statistics.median(one.calls_per_second for one in runs),
        {cost: statistics.median(one.costs[cost] for one in runs) for cost in Cost},
        statistics.median(one.page_image_bytes for one in runs),
        statistics.median(one.commits_per_second for one in runs),
    )
