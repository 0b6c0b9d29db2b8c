"""Each call's highest rate, beside those of the baselines, and its latency at half that rate."""

import itertools
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from loadtest.driver import BANDS, Case, Driver, saturate
from loadtest.generator.wire import OK, Call, Generator, Target
from loadtest.players import spread_scores
from loadtest.service import Service
from loadtest.suite import baselines
from loadtest.suite.latency import Latencies, LatencyHistogram, generator_limit
from loadtest.suite.leaderboards import Progress, fill_and_cut
from loadtest.suite.model import Check, ExpectedBoard, sample_players
from loadtest.suite.scenarios import Plan

_EMPTY_CALLERS, _EMPTY_SHARE = 64, 0.3
# One commit a score can take this long for a few batches, on a slow disk.
_CLOSED_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class Rate:
    """Rates count the events or players of the calls that succeeded."""

    name: str
    is_write: bool
    per_second: float
    # 0 if any of its calls failed, which would flatter us.
    textbook_per_second: float
    saturated: Latencies
    at_half: Latencies
    generator_limit: str


@dataclass(frozen=True)
class Saturation:
    # The median of a measurement beside each call.
    empty_per_second: float
    rates: list[Rate]
    check: Check


def _measure(
    driver: Driver, case: Case, service: Target, textbook: Target, seconds: float, check: Check
) -> Rate:
    def note(call: Call, status: int, reply: bytes) -> None:
        if status == OK:
            check.expect(
                f"a reply to {case.name}", "part of one", case.accepts(reply), "a whole one"
            )

    calls = driver.calls(case)
    closed = partial(saturate, calls=calls, callers=case.callers, seconds=seconds)
    ours = closed(Generator(service, 1, _CLOSED_TIMEOUT_SECONDS, note))
    arrivals = _arrivals(driver.random, max(ours.per_second / 2, 1))
    half = Generator(service, on_reply=note).open_loop(
        zip(arrivals, calls, strict=True), seconds=seconds
    )
    theirs = closed(Generator(textbook, 1, _CLOSED_TIMEOUT_SECONDS))
    lateness = LatencyHistogram("late").add(half.timings).summary()
    return Rate(
        case.name,
        case.is_write,
        ours.per_second * case.items,
        theirs.per_second * case.items if theirs.statuses.keys() == {"OK"} else 0,
        LatencyHistogram().add(ours.timings).summary(),
        LatencyHistogram().add(half.timings).summary(),
        generator_limit(ours.cpu_seconds / ours.seconds, lateness, half.statuses["NOT_SENT"]),
    )


def _arrivals(random: np.random.Generator, per_second: float) -> Iterator[float]:
    """Poisson, from a first call at once."""
    gaps = (random.exponential(1 / per_second, 1_000).tolist() for _ in itertools.count())
    return itertools.accumulate(itertools.chain.from_iterable(gaps), initial=0.0)


def find_highest_rates(
    service: Service, name: str, plan: Plan, node_program: Path, progress: Progress
) -> Saturation:
    scores, check = spread_scores(plan.saturation_players, plan.seed), Check()
    with service.client() as client:
        driver = Driver(client, name, seed=plan.seed)
        fill_and_cut(driver, scores, BANDS, progress)
        sampled = sample_players(driver.random, len(scores), np.arange(len(scores)))
        ExpectedBoard(scores, absent=-1).compare(client, driver.board, sampled, check)
    progress("Starting the baselines", None, "")
    cases, rates, empty_rates = driver.cases.values(), [], []
    with (
        baselines.empty_handler() as empty,
        baselines.textbook(node_program, len(scores), plan.seed) as textbook,
    ):
        for done, case in enumerate(cases):
            progress("Saturating each call", done / len(cases), case.name)
            calls = itertools.repeat(baselines.EMPTY_CALL)
            seconds = plan.seconds_each * _EMPTY_SHARE
            outcome = Generator(empty).closed_loop(calls, callers=_EMPTY_CALLERS, seconds=seconds)
            empty_rates.append(outcome.per_second)
            rates.append(
                _measure(driver, case, service.target(), textbook, plan.seconds_each, check)
            )
    return Saturation(statistics.median(empty_rates), rates, check)
