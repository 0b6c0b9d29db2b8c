"""loadtest."""

import asyncio
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click
import rich.progress
from click.core import ParameterSource
from rich.console import Console

from loadtest.service import Service, own_service
from loadtest.suite.fit import check_fit, free_space
from loadtest.suite.leaderboards import Progress
from loadtest.suite.report import as_html, as_json
from loadtest.suite.run import Result, run
from loadtest.suite.scenarios import FEWEST_PLAYERS, SCENARIOS, Plan
from loadtest.suite.tables import tables_of, title_of
from rankband.settings import HOST
from rankband_cli.confirming import confirm, yes_option
from rankband_cli.connecting import credential_options, local_service
from rankband_cli.local.programs import find_node_program
from rankband_cli.output import print_table, printable
from rankband_cli.values import parse_duration

_SATURATION = "saturation"
_SATURATION_PLAYERS = 1_000_000
_LONGEST_SECONDS = 6 * 3600
_GOAL_MISSED = 3


class _Positive(click.FloatRange):
    def __init__(self, most: float) -> None:
        super().__init__(0, most, min_open=True)

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        number: float = super().convert(value, param, ctx)
        # NaN is in every range, since it fails every comparison.
        return number if number > 0 else self.fail(f"{value} is not a number", param, ctx)


@click.command()
@click.argument("name", metavar="SCENARIO", type=click.Choice([*SCENARIOS, _SATURATION]))
@click.option(
    "--scale", type=_Positive(4), default=1.0, help="Multiplies the players and the rates."
)
@click.option("--duration", default="5m", show_default=True, help="Of the traffic: 90s, 10m, 1h.")
@click.option(
    "--generators",
    type=click.IntRange(1, 64),
    help="Processes that send the traffic. Default: one for 40,000 calls a second.",
)
@click.option("--no-baselines", is_flag=True, help="Leave the saturation part out of a scenario.")
@click.option(
    "--players",
    type=click.IntRange(FEWEST_PLAYERS, 10**9),
    help="On the saturation board. Default: a million, or the scenario's if those are fewer.",
)
@click.option(
    "--seconds-each",
    type=_Positive(120),
    default=5.0,
    show_default=True,
    help="Of each measurement in the saturation part.",
)
@click.option("--partitions", type=click.IntRange(1, 256), default=1, show_default=True)
@click.option(
    "--read-goal-ms", type=_Positive(1e6), default=50.0, show_default=True, help="For p99."
)
@click.option(
    "--write-goal-ms", type=_Positive(1e6), default=100.0, show_default=True, help="For p99."
)
@click.option("--seed", type=click.IntRange(0), default=0, help="Of the players and their calls.")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="NAME",
    help="Write NAME.json and NAME.html. Default: loadtest-SCENARIO-TIME.",
)
@click.option("--json", "print_json", is_flag=True, help="Print JSON instead of text.")
@click.option("--cluster", is_flag=True, help="Start `local-cluster` instead of `serve`.")
@click.option(
    "--address",
    "addresses",
    multiple=True,
    help="Load this router, at HOST:PORT. May be repeated. RANKBAND_ADDRESS is not used.",
)
@click.option(
    "--data-dir",
    type=click.Path(path_type=Path),
    help="Load the local service that runs on this folder.",
)
@credential_options
@yes_option
def loadtest(
    name: str,
    scale: float,
    duration: str,
    generators: int | None,
    no_baselines: bool,
    players: int | None,
    out: Path | None,
    print_json: bool,
    cluster: bool,
    addresses: tuple[str, ...],
    data_dir: Path | None,
    key: str | None,
    tls: bool,
    ca_file: Path | None,
    yes: bool,
    **as_given: Any,
) -> None:
    """Play a generated game on a service, and report whether it held its latency goals.

    SCENARIO is 5m-dau, 50m-dau or 500m-dau; or saturation, for each call's highest rate alone.
    Without --address or --data-dir, it starts a service of its own. The exit status is 3 if a goal
    is missed.
    """
    is_named = bool(addresses or data_dir)
    _refuse(
        name == _SATURATION, "is for scenarios", "scale", "duration", "generators", "no_baselines"
    )
    _refuse(no_baselines, "does not go with --no-baselines", "players", "seconds_each")
    _refuse(is_named, "is for a service that the command starts", "cluster")
    _refuse(not is_named, "needs --address or --data-dir", "key", "tls", "ca_file")
    _refuse(bool(addresses), "does not go with --address", "data_dir")
    if not 1 <= (seconds := parse_duration(duration)) <= _LONGEST_SECONDS:
        raise click.BadParameter("it must be from 1s to 6h", param_hint="--duration")

    scenario = SCENARIOS[name].scaled(scale) if name in SCENARIOS else None
    players = players or min(_SATURATION_PLAYERS, scenario.players if scenario else 10**9)
    plan = Plan(
        scenario=scenario,
        seconds=seconds if scenario else 0,
        generators=generators or (scenario.generators_needed if scenario else 1),
        saturation_players=0 if no_baselines else players,
        **as_given,
    )
    out = out or Path(f"loadtest-{name}-{datetime.now(UTC):%Y%m%d-%H%M%S}")
    if not (out.parent.is_dir() and os.access(out.parent, os.W_OK)):
        raise click.BadParameter(f"cannot write in {out.parent}", param_hint="--out")
    named = _named_service(list(addresses), data_dir, key, tls, ca_file) if is_named else None
    # A local service that was named has its index in this machine's memory too.
    check_fit(plan, 2 if cluster else int(not addresses), free_space(data_dir))
    if named:
        confirm(f"This loads {', '.join(named.addresses)} enough to slow its other users.", yes)
    elif os.environ.get("RANKBAND_ADDRESS"):
        click.echo("Starting a service; only --address sends load to an existing one.", err=True)

    node_program = None if no_baselines else asyncio.run(find_node_program())
    with (
        _signals_as_interrupts(),
        _progress_display() as progress,
        nullcontext(named) if named else _started_service(cluster, progress) as service,
    ):
        result = run(service, plan, node_program, progress)

    # Neither a closed pipe nor a full disk may lose the results of a long run.
    try:
        if print_json:
            click.echo(as_json(result))
        else:
            _print(result)
    finally:
        Path(f"{out}.json").write_text(as_json(result), "utf-8")
        Path(f"{out}.html").write_text(as_html(result), "utf-8")
    click.echo(printable(f"Wrote {out}.json and {out}.html."), err=True)
    if not result.held:
        raise click.exceptions.Exit(_GOAL_MISSED)


def _refuse(condition: bool, why: str, *options: str) -> None:
    source_of = click.get_current_context().get_parameter_source
    for option in options:
        if condition and source_of(option) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"--{option.replace('_', '-')} {why}")


def _named_service(
    addresses: list[str], data_dir: Path | None, key: str | None, tls: bool, ca_file: Path | None
) -> Service:
    for address in addresses:
        host, _, port = address.rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 65_536):
            raise click.BadParameter(f"{address!r} is not HOST:PORT", param_hint="--address")
    # A local service's admin key goes to that service alone.
    may_be_local = data_dir or (len(addresses) == 1 and not (tls or ca_file))
    if may_be_local and (local := local_service(next(iter(addresses), None), data_dir)):
        return Service([f"{HOST}:{local.port}"], key or local.admin_key())
    return Service(addresses, key, tls, ca_file)


@contextmanager
def _started_service(cluster: bool, progress: Progress) -> Iterator[Service]:
    progress("Starting a service", None, "")
    with own_service(cluster) as service:
        try:
            yield service
        except KeyboardInterrupt:
            # After this exception, Popen would not wait for the service to stop.
            raise click.Abort from None


@contextmanager
def _signals_as_interrupts() -> Iterator[None]:
    """So that SIGTERM and a closed terminal clean up, as Ctrl-C does."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [
        number
        for number in (signal.SIGTERM, signal.SIGHUP)
        if is_main and signal.getsignal(number) is signal.SIG_DFL
    ]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def _progress_display() -> Iterator[Progress]:
    """A bar at a terminal. Elsewhere, a line for each step and each tenth of it."""
    console = Console(stderr=True)
    bar = rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(bar_width=20),
        rich.progress.TimeElapsedColumn(),
        rich.progress.TextColumn("{task.fields[remark]}", markup=False),
        console=console,
        transient=True,
        refresh_per_second=2,
        disable=not console.is_terminal,
    )
    shown = ("", 0)

    def show(step: str, done: float | None, remark: str) -> None:
        nonlocal shown
        if step != shown[0]:
            for task in bar.task_ids:
                bar.remove_task(task)
            bar.add_task(step, total=None if done is None else 1, remark=remark)
        bar.update(bar.task_ids[0], completed=done, remark=remark)
        if (now := (step, int(10 * (done or 0)))) != shown and not console.is_terminal:
            share = "" if done is None else f": {done:.0%}"
            click.echo(f"{step}{share}  {remark}".rstrip(), err=True)
        shown = now

    with bar:
        yield show


def _print(result: Result) -> None:
    click.echo(printable(title_of(result)) + "\n" + printable(result.service))
    for title, headings, rows in tables_of(result):
        click.echo(f"\n{title}")
        print_table(headings, rows)
    for warning in result.warnings:
        click.echo(printable(warning))
