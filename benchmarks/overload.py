"""Offers a service several times the calls that it can take, and shows how it copes."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import click
import numpy as np
from numpy.typing import NDArray

from benchmarks.boards import cluster_option, players_option, stock_board, warm_up
from benchmarks.markdown import table
from benchmarks.probes import cpu_seconds, memory_mib
from loadtest.driver import BATCH, Driver, saturate
from loadtest.generator import wire
from loadtest.players import draw_points
from loadtest.service import OwnService, own_service

# To each router. A call that finds them all full is held back by HTTP/2, and counts as NOT_SENT.
_CONNECTIONS = 16
_MEMORY_STEPS = 5
_SAMPLES_PER_STEP = 10
# An event is two rows, so 100,000 players give the 600,000 that fill SQLite's backlog.
_WARMING_PASSES = 3
_ENOUGH_OFFERED = 0.95
# Each with the driver's name for it.
KINDS = {
    "SubmitScore": "submit",
    "SubmitScores": "batched submit",
    "GetRank": "rank, 4 neighbors a side",
    "GetRanks": "batched ranks",
}


@dataclass(frozen=True)
class Trial:
    closed: wire.Outcome
    overloaded: wire.Outcome
    # How long calls were offered, and at what multiple of the capacity.
    seconds: float
    multiple: float
    service_cpu_seconds: float
    # Of the largest router: before, at most in each step, and at most while the last calls ended.
    memory_mib: Sequence[int]

    def _rate(self, calls: wire.Timings, delay: str) -> float:
        """Of those whose `delay` ended while the load lasted."""
        ends = _seconds(calls, "due") + _seconds(calls, delay)
        return int(np.count_nonzero(ends < self.seconds)) / self.seconds

    def figures(self) -> dict[str, object]:
        capacity, outcome = self.closed.per_second, self.overloaded
        timings = outcome.timings
        sent = wire.rows_where(timings, timings["status"] != wire.NOT_SENT)
        offered, arrived = self._rate(timings, "late"), self._rate(sent, "late")
        accepted = wire.rows_where(timings, timings["status"] == wire.OK)
        refused = wire.rows_where(timings, timings["status"] == wire.RESOURCE_EXHAUSTED)
        # What a queue gives back after the load has stopped was not served under it.
        served = self._rate(accepted, "latency")
        generator_share = outcome.cpu_seconds / self.seconds
        was_limit = (
            offered < _ENOUGH_OFFERED * self.multiple * capacity
            or generator_share > wire.BUSY_SHARE
        )
        return {
            "capacity, calls/s": round(capacity),
            "failures while measuring that": _failures(self.closed),
            "offered, calls/s": round(offered),
            "offered, over capacity": f"{offered / capacity:.1f}",
            "let through by HTTP/2, over capacity": f"{arrived / capacity:.1f}",
            "throughput kept": f"{served / capacity:.0%}",
            "failures": _failures(outcome),
            "refused after, p50 / p99 ms": _percentiles(_since_sent(refused)),
            "answered after, p50 / p99 ms": _percentiles(_since_sent(accepted)),
            "sent late by, p50 / p99 ms": _percentiles(sent["late"]),
            "the generator was the limit": "yes" if was_limit else "no",
            "generator's share of a core, at capacity": (
                f"{self.closed.cpu_seconds / self.closed.seconds:.0%}"
            ),
            "the same in overload": f"{generator_share:.0%}",
            "generator's share of all CPU used": (
                f"{outcome.cpu_seconds / (outcome.cpu_seconds + self.service_cpu_seconds):.0%}"
            ),
        }


def _failures(outcome: wire.Outcome) -> str:
    failed = (f"{n:,} {status}" for status, n in outcome.statuses.most_common() if status != "OK")
    return ", ".join(failed) or "none"


def _seconds(calls: wire.Timings, column: str) -> NDArray[np.float64]:
    """With its type, or mypy would try every one of numpy's overloads."""
    return calls[column]


def _since_sent(calls: wire.Timings) -> NDArray[np.float64]:
    return _seconds(calls, "latency") - _seconds(calls, "late")


def _percentiles(seconds: np.ndarray) -> str:
    if not len(seconds):
        return ""
    return "{:,.1f} / {:,.1f}".format(*1e3 * np.percentile(seconds, [50, 99]))


def run_trial(name: str, cluster: bool, players: int, seconds: float, multiple: float) -> Trial:
    """On a new service, since memory that an earlier trial took would hide this one's."""
    with own_service(cluster) as service, service.client() as client:
        driver = stock_board(Driver(client, "stock", points=draw_points), players)
        case, routers = driver.cases[name], len(service.addresses)
        if case.is_write and not cluster:
            warm_up(driver, service, _WARMING_PASSES)
        generator = wire.Generator(service.target(), most_connections=_CONNECTIONS * routers)
        calls = driver.calls(case)
        closed = saturate(generator, calls, case.callers * routers, 0.4 * seconds)
        if not closed.per_second:
            raise click.ClickException(f"no call succeeded: {_failures(closed)}")
        cpu_before = cpu_seconds([service.pid])
        with _memory_by_step(service, seconds / _MEMORY_STEPS) as memory:
            schedule = _evenly(calls, multiple * closed.per_second, seconds)
            overloaded = generator.open_loop(schedule, seconds=seconds)
        cpu_used = cpu_seconds([service.pid]) - cpu_before
        return Trial(closed, overloaded, seconds, multiple, cpu_used, memory)


def _evenly(
    calls: Iterator[wire.Call], per_second: float, seconds: float
) -> Iterator[tuple[float, wire.Call]]:
    """It ends on time, even where the generator has fallen behind."""
    end = time.perf_counter() + seconds
    for number, call in enumerate(calls):
        yield number / per_second, call
        if time.perf_counter() > end:
            return


@contextmanager
def _memory_by_step(service: OwnService, step_seconds: float) -> Iterator[list[int]]:
    mib = partial(memory_mib, service, ["router"])
    peaks, done, started = [mib(), *[0] * (_MEMORY_STEPS + 1)], threading.Event(), time.monotonic()

    def sample() -> None:
        while not done.wait(step_seconds / _SAMPLES_PER_STEP):
            step = 1 + min(int((time.monotonic() - started) / step_seconds), _MEMORY_STEPS)
            peaks[step] = max(peaks[step], mib())

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield peaks
    finally:
        done.set()
        sampler.join()
        peaks[-1] = max(peaks[-1], mib())


@click.command(help=__doc__)
@click.option("--call", "names", type=click.Choice(list(KINDS)), multiple=True, help="Else all.")
@players_option(100_000)
@click.option("--seconds", type=click.FloatRange(0.2, 60), default=10)
@click.option("--multiple", type=click.FloatRange(0.1, 20), default=5)
@cluster_option
def overload(
    names: tuple[str, ...], players: int, seconds: float, multiple: float, cluster: bool
) -> None:
    trials = {}
    for name in names or KINDS:
        click.echo(f"Overloading {name}.", err=True)
        trials[name] = run_trial(KINDS[name], cluster, players, seconds, multiple)
    columns = [trial.figures() for trial in trials.values()]
    click.echo(f"Batches are of {BATCH}, and GetRank asks for four neighbors a side.\n")
    click.echo(table(["", *trials], ([row, *(one[row] for one in columns)] for row in columns[0])))
    ends = (f"to {seconds * (step + 1) / _MEMORY_STEPS:g} s" for step in range(_MEMORY_STEPS))
    memory = ([name, *trial.memory_mib] for name, trial in trials.items())
    click.echo(table(["router's memory, MiB", "before", *ends, "after"], memory))
