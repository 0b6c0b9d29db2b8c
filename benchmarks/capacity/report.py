"""The measurements, the checks and the projection as Markdown."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple

from benchmarks.capacity import model
from benchmarks.capacity.measurements import CALLERS_PER_ROUTER, MIX, Cost, Measurement
from benchmarks.capacity.projection import GIB, Demand, Machine, Projection
from benchmarks.markdown import table

_SETUP = "nodes", "partitions", "players"


def measured(measurements: Sequence[Measurement]) -> Iterator[str]:
    ordered = sorted(measurements, key=lambda one: (one.setup.players, *_setup(one)))
    loads = "calls/s", *Cost, "WAL pages, B"

    def costs(one: Measurement, name: str) -> list[float]:
        load = one.loads[name]
        return [load.calls_per_second, *(load.costs[cost] for cost in Cost), load.page_image_bytes]

    largest = ordered[-1]
    yield f"### Measured: each call, with {_describe(largest)}\n"
    yield f"Each router has {CALLERS_PER_ROUTER} calls open.\n"
    yield table(["", *loads], ([name, *costs(largest, name)] for name in largest.loads))
    yield f"### Measured: one call of {MIX}\n"
    yield table([*_SETUP, *loads], ([*_setup(one), *costs(one, MIX)] for one in ordered))
    yield "### Measured: memory and disk\n"
    each = "a player's copy on a node, B", "a standing on disk, B", "an event on disk, B"
    yield table(
        [*_SETUP, *each, "a router, B"],
        ([*_setup(one), *astuple(one.footprint)] for one in ordered),
    )
    yield "### Measured: a rebalance, and its cost for each player\n"
    yield table(
        [*_SETUP, "players/s", "nodes, µs", "ledger, µs", "network, B"],
        ([*_setup(one)[:2], *astuple(one.rebalance)] for one in ordered),
    )


def fitted(measurements: Sequence[Measurement]) -> Iterator[str]:
    fit = model.Model(measurements)
    yield f"### Fitted: one call of {MIX}\n"
    yield f"Doublings count from {fit.fewest_players:,} players.\n"
    yield table(["", *model.TERMS], ([cost, *fit.weights[MIX, cost].tolist()] for cost in Cost))


def checked(left_out: Measurement, measurements: Sequence[Measurement]) -> Iterator[str]:
    errors = model.errors_without(left_out, measurements)
    yield f"### Checked: predicting {_describe(left_out)} from the others\n"
    yield table(
        ["error", *Cost],
        (
            [name, *(f"{by_cost[cost]:+.0%}" if cost in by_cost else "" for cost in Cost)]
            for name, by_cost in errors.items()
        ),
    )
    sizes = [abs(error) for by_cost in errors.values() for error in by_cost.values()]
    within = sum(size <= model.TOLERANCE for size in sizes)
    yield (
        f"{within} of {len(sizes)} costs are within {model.TOLERANCE:.0%}. For {MIX}, which the"
        f" projection uses, the worst error is {max(map(abs, errors[MIX].values())):.0%}.\n"
    )


def projected(projection: Projection, demand: Demand, machine: Machine) -> Iterator[str]:
    yield (
        f"### Projected: {demand.calls_per_second:,.0f} calls a second,"
        f" {demand.write_share:.0%} of them writes, on {demand.players:,} players\n"
    )
    yield (
        f"A machine has {machine.cores} cores, {machine.memory_bytes // GIB} GiB and"
        f" {machine.network_bytes_per_second * 8 / 1e9:g} Gbit/s. A rebalance is running.\n"
    )
    rows = []
    for name, tier in projection.tiers.items():
        needs = tier.machines(machine)
        count = max(needs.values())
        use = tier.busy_cores, tier.memory_bytes / GIB, tier.network_bytes_per_second / 1e6
        limits = ", ".join(resource for resource, need in needs.items() if need == count)
        rows.append([name, tier.processes or count, *use, count, limits])
    heads = "processes", "busy cores", "memory, GiB", "network, MB/s", "machines", "set by"
    yield table(["", *heads], rows)
    yield table(
        ["", "projected"],
        [
            ["partitions", projection.setup.partitions],
            *(
                [f"the hottest node {when}, cores", f"{cores:.2f}{': too many' * (cores > 1)}"]
                for when, cores in projection.hottest_node_cores.items()
            ),
            ["a rebalance, minutes", projection.rebalance_seconds / 60],
            ["standings on disk, GiB", projection.standings_bytes / GIB],
            ["events on disk, GiB an hour", projection.event_bytes_per_hour / GIB],
            ["WAL just after a checkpoint, MB/s", projection.log_bytes_per_second / 1e6],
        ],
    )


def _setup(one: Measurement) -> tuple[int, int, int]:
    return one.setup.nodes, one.setup.partitions, one.setup.players


def _describe(one: Measurement) -> str:
    return "{} nodes, {} partitions and {:,} players".format(*_setup(one))
