"""Measures local clusters of several shapes, and projects the machines for 500 million players.

What the file already has is not measured again.
"""

import time
from collections.abc import Sequence
from pathlib import Path

import click

from benchmarks.boards import program_option
from benchmarks.capacity import measurements, report
from benchmarks.capacity.measurements import WRITES, Setup
from benchmarks.capacity.measuring import MIX_CALLS, measure
from benchmarks.capacity.projection import GIB, Demand, Machine, project
from loadtest.suite.scenarios import SCENARIOS

_SCENARIO = SCENARIOS["500m-dau"]
_SMALLER_BY = 20


def plan(players: int) -> list[Setup]:
    """The last three are those of the projection: wide, small and large."""
    few = players // _SMALLER_BY
    shapes = (2, 1), (8, 4), (32, 1), (8, 1)
    return [*(Setup(*shape, few) for shape in shapes), Setup(*shapes[-1], players)]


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
    help="The small clusters, the large one, or both.",
)
@click.option(
    "--players",
    type=click.IntRange(20_000, 200_000_000),
    default=5_000_000,
    help="On the largest board. The small clusters get a twentieth of them.",
)
@click.option("--seconds", type=click.FloatRange(0.05, 60), default=1.0, help="Of each run.")
@click.option("--cores", type=click.IntRange(1), default=16, help="Of a projected machine.")
@click.option("--memory-gib", type=click.IntRange(32), default=64, help="Of a projected machine.")
@click.option("--gigabits", type=click.FloatRange(0.1), default=10.0, help="Of its network.")
@program_option
def capacity(
    file: Path,
    part: str,
    players: int,
    seconds: float,
    cores: int,
    memory_gib: int,
    gigabits: float,
    program: Sequence[str],
) -> None:
    *_, wide, small, large = planned = plan(players)
    for setup in planned:
        is_wanted = part in ("all", "large" if setup == large else "small")
        if is_wanted and setup not in measurements.read(file):
            started = time.monotonic()
            file.parent.mkdir(parents=True, exist_ok=True)
            measurements.add(file, measure(setup, seconds, program, setup == large, setup == wide))
            click.echo(f"Measured {setup} in {time.monotonic() - started:.0f} s.", err=True)
    saved = measurements.read(file)
    if not (found := [saved[setup] for setup in planned if setup in saved]):
        raise click.ClickException(f"{file} has no measurements for --players {players}")
    click.echo("\n".join(report.measured(found)))
    if len(found) < len(planned):
        click.echo(f"The projection needs {len(planned)} setups, and {file} has {len(found)}.")
        return
    machine, calls = Machine(cores, memory_gib * GIB, gigabits * 1e9 / 8), sum(MIX_CALLS.values())
    ranks = sum(count for name, count in MIX_CALLS.items() if name.startswith("GetRank"))
    shares = MIX_CALLS[WRITES] / calls, ranks / calls
    demand = Demand(_SCENARIO.calls_per_second, *shares, _SCENARIO.players)
    projection = project(saved[wide], saved[small], saved[large], demand)
    click.echo("\n".join(report.projected(projection, demand, machine)))
