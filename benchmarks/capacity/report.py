"""The measurements and the projection as Markdown."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple

from benchmarks.capacity.measurements import CALLERS_PER_ROUTER, MIX, Cost, Measurement
from benchmarks.capacity.projection import GIB, KEPT_DAYS, Demand, Machine, Projection
from benchmarks.markdown import table

_SETUP = "nodes", "partitions", "players"


def measured(measurements: Sequence[Measurement]) -> Iterator[str]:
    ordered = sorted(measurements, key=lambda one: (one.setup.players, *_setup(one)))
    loads = "calls/s", *Cost, "WAL pages, B", "commits/s"

    def costs(one: Measurement, name: str) -> list[float]:
        load = one.loads[name]
        each = (load.costs[cost] for cost in Cost)
        return [load.calls_per_second, *each, load.page_image_bytes, load.commits_per_second]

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
    for one in ordered:
        if one.moves:
            yield f"### Measured: moving a board, with {_describe(one)}\n"
            heads = "seconds", "peak memory", "nodes, µs a player", "the leader, µs", "network, B"
            yield table(["", *heads], ([name, *astuple(move)] for name, move in one.moves.items()))
        if one.hot_node:
            yield f"### Measured: the busiest of {one.setup.nodes} nodes, on a new daily board\n"
            columns = "share of inserts", "extra µs a write", "extra µs a rank"
            yield table(columns, [astuple(one.hot_node)])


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
            ["routers", projection.routers],
            ["nodes", projection.nodes],
            ["partitions", projection.partitions],
            *([f"{which}, of its core", f"{x:.0%}"] for which, x in projection.node_cores.items()),
            ["a rebalance, minutes", projection.rebalance_seconds / 60],
            ["events on disk, GiB an hour", projection.event_bytes_per_hour / GIB],
            [
                f"disk with {KEPT_DAYS} days of events, GiB",
                projection.ledger_disk_bytes / GIB,
            ],
            ["WAL just after a checkpoint, MB/s", projection.log_bytes_per_second / 1e6],
        ],
    )


def _setup(one: Measurement) -> tuple[int, int, int]:
    return one.setup.nodes, one.setup.partitions, one.setup.players


def _describe(one: Measurement) -> str:
    return "{} nodes, {} partitions and {:,} players".format(*_setup(one))
