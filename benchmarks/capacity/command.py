"""Measures local clusters of several shapes, and projects the machines for 500 million players.

What the file already has is not measured again.
"""

import time
from functools import cache
from pathlib import Path

import click

from benchmarks.capacity import measurements, report
from benchmarks.capacity.measurements import WRITES, Setup
from benchmarks.capacity.measuring import GROWTH, MIX_CALLS, measure
from benchmarks.capacity.projection import GIB, Demand, Machine, project, split_to_fit
from benchmarks.hot_node import hottest_share
from loadtest.suite.scenarios import SCENARIOS

_SCENARIO = SCENARIOS["500m-dau"]
_GROWTH_STEPS = 3
# As nodes and partitions.
_SMALL_SHAPES = (1, 1), (2, 1), (2, 4), (4, 1), (8, 1), (8, 4)
_GROWING_SHAPE = 4, 2
# These get twice the players, and the last is unlike all the others.
_WIDE_SHAPES = (6, 3), (16, 1), (32, 1), (12, 4)


def plan(players: int) -> dict[str, list[list[Setup]]]:
    """By part, the setups of each cluster. A part's last is predicted from all the others."""
    sizes = [players // GROWTH**steps for steps in range(_GROWTH_STEPS, -1, -1)]
    small = [Setup(*shape, sizes[0]) for shape in _SMALL_SHAPES]
    wide = [Setup(*shape, 2 * sizes[0]) for shape in _WIDE_SHAPES]
    return {
        "small": [[setup] for setup in small + wide],
        "large": [[Setup(*_GROWING_SHAPE, size) for size in sizes]],
    }


@click.command(help=__doc__)
@click.option(
    "--file",
    type=click.Path(dir_okay=False, path_type=Path),
    default="build/capacity.json",
    help="Where the measurements are kept.",
)
@click.option(
    "--measure",
    "part",
    type=click.Choice(["all", "small", "large", "nothing"]),
    default="all",
    help="The small clusters, the one that grows, or both.",
)
@click.option(
    "--players",
    type=click.IntRange(64_000, 200_000_000),
    default=20_000_000,
    help="On the largest board. The small clusters get a 64th or a 32nd of them.",
)
@click.option("--seconds", type=click.FloatRange(0.05, 60), default=1.0, help="Of each run.")
@click.option("--cores", type=click.IntRange(1), default=16, help="Of a projected machine.")
@click.option("--memory-gib", type=click.IntRange(32), default=64, help="Of a projected machine.")
@click.option("--gigabits", type=click.FloatRange(0.1), default=10.0, help="Of its network.")
def capacity(
    file: Path,
    part: str,
    players: int,
    seconds: float,
    cores: int,
    memory_gib: int,
    gigabits: float,
) -> None:
    parts = plan(players)
    for name, clusters in parts.items():
        if part in (name, "all"):
            for sizes in clusters:
                _measure_the_missing(file, sizes, seconds)
    saved = measurements.read(file)
    planned = [setup for clusters in parts.values() for sizes in clusters for setup in sizes]
    if not (found := [saved[setup] for setup in planned if setup in saved]):
        raise click.ClickException(f"{file} has no measurements for --players {players}")
    click.echo("\n".join(report.measured(found)))
    if len(found) < len(planned):
        click.echo(f"The model needs all {len(planned)} setups, and {file} has {len(found)}.")
        return
    click.echo("\n".join(report.fitted(found)))
    for clusters in parts.values():
        click.echo("\n".join(report.checked(saved[clusters[-1][-1]], found)))
    machine = Machine(cores, memory_gib * GIB, gigabits * 1e9 / 8)
    write_share = MIX_CALLS[WRITES] / sum(MIX_CALLS.values())
    demand = Demand(_SCENARIO.calls_per_second, write_share, _SCENARIO.players)
    known_share = cache(hottest_share)
    projection = project(found, demand, known_share)
    click.echo("\n".join(report.projected(projection, demand, machine)))
    if not projection.fits and (split := split_to_fit(found, demand, known_share)):
        boards, projection = split
        click.echo(f"One board is too much. Each of {boards}, on clusters of their own, needs:\n")
        click.echo("\n".join(report.projected(projection, demand.share_of(boards), machine)))


def _measure_the_missing(file: Path, sizes: list[Setup], seconds: float) -> None:
    saved, started = measurements.read(file), time.monotonic()
    if missing := [setup for setup in sizes if setup not in saved]:
        file.parent.mkdir(parents=True, exist_ok=True)
        for measurement in measure(missing, seconds):
            measurements.add(file, measurement)
            took = time.monotonic() - started
            click.echo(f"Measured {measurement.setup} after {took:.0f} s.", err=True)
