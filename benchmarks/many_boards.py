"""Many small leaderboards: made, started again, idle, and all rolling over at one moment."""

import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click
import numpy as np

from benchmarks.boards import cluster_option
from benchmarks.markdown import table
from benchmarks.probes import cpu_seconds, memory_mib, seconds_for
from loadtest.driver import wait_until_frozen
from loadtest.service import own_service
from rankband import event

_PLAYERS, _CALLERS = 10, 16
_PATIENCE_SECONDS = 900


def _for_each(count: int, act: Callable[[str], object]) -> float:
    with ThreadPoolExecutor(_CALLERS) as callers:
        return seconds_for(lambda: list(callers.map(act, map(str, range(count)))))


def _rows(folder: Path, count: int, seconds: float, cluster: bool) -> Iterator[tuple[str, str]]:
    midnight = datetime.now(UTC) + timedelta(seconds=seconds)

    def play(name: str) -> None:
        client.submit_many(name, [event(f"p{n}", n) for n in range(_PLAYERS)])

    def create(name: str) -> None:
        start, grace = midnight - timedelta(days=1), timedelta(0)
        client.create(name, periods=["season"], season_start=start, season_days=1, grace=grace)
        play(name)

    def check(name: str) -> None:
        if client.rank(name, "p0", period="season-1").entry.rank != _PLAYERS:
            raise click.ClickException(f"a wrong rank on {name}")

    def check_once_frozen(name: str) -> None:
        patience = _PATIENCE_SECONDS + (midnight - datetime.now(UTC)).total_seconds()
        wait_until_frozen(client.call, name, seconds=patience, pause=lambda: time.sleep(1))
        check(name)

    def seconds_left() -> float:
        if (left := (midnight - datetime.now(UTC)).total_seconds()) <= 0:
            raise click.ClickException("the rollover came too soon; raise --rollover-after")
        return left

    with own_service(cluster, folder=folder) as service, service.client() as client:
        yield "creating them, with their first scores", f"{_for_each(count, create):.1f} s"
    # Scores that came after the rollover would fail the checks, and hide why.
    seconds_left()
    began = time.monotonic()
    with own_service(cluster, folder=folder) as service, service.client() as client:
        _for_each(count, check)
        yield "starting again, and reading each", f"{time.monotonic() - began:.1f} s"
        left = seconds_left()
        time.sleep(left / 2)
        used = cpu_seconds([service.pid])
        time.sleep(left / 3)
        share = (cpu_seconds([service.pid]) - used) / (left / 3)
        yield "idle, with the nodes", f"{share:.0%} of a core"
        yield "the largest process's memory, without them", f"{memory_mib(service)} MiB"
        time.sleep(max((midnight - datetime.now(UTC)).total_seconds(), 0))
        waits = []

        def play_and_time(name: str) -> None:
            sent = time.monotonic()
            play(name)
            waits.append(1e3 * (time.monotonic() - sent))

        yield "first scores of the next period", f"{_for_each(count, play_and_time):.1f} s"
        yield (
            "each of those, p50 / p99",
            "{:.0f} / {:.0f} ms".format(*np.percentile(waits, [50, 99])),
        )
        _for_each(count, check_once_frozen)
        since = (datetime.now(UTC) - midnight).total_seconds()
        yield "all frozen and read, from the rollover", f"{since:.0f} s"


@click.command(help=__doc__)
@click.option("--count", type=click.IntRange(1, 100_000), default=10_000)
@click.option("--rollover-after", type=click.FloatRange(1, 3600), default=150.0)
@cluster_option
def many(count: int, rollover_after: float, cluster: bool) -> None:
    with tempfile.TemporaryDirectory(prefix="rankband-benchmark-") as folder:
        rows = list(_rows(Path(folder), count, rollover_after, cluster))
    click.echo(table([f"{count:,} leaderboards of {_PLAYERS} players", ""], rows))
