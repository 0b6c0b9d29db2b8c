"""Each call's highest rate, beside those of the baselines, and its latency at half that rate."""

import itertools
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from loadtest.generator.wire import OK, Call, Generator, Outcome, Target
from loadtest.players import spread_scores
from loadtest.stock_calls import BANDS, Case, StockCalls, stock_cases
from loadtest.suite import baselines
from loadtest.suite.deployment import Deployment, Progress, fill_and_cut
from loadtest.suite.latency import LatencyHistogram, Summary, generator_limit
from loadtest.suite.model import Board, Check, sample_players
from loadtest.suite.scenarios import Plan
from rankband.client.wire import CALLS
from rankband.v1 import leaderboard_pb2 as pb

_EMPTY_CALLERS, _CHECK_EVERY = 64, 32
_WARM_UP_SHARE, _EMPTY_SHARE = 0.1, 0.3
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
    saturated: Summary
    at_half: Summary
    generator_limit: str


@dataclass(frozen=True)
class Saturation:
    # The median of a measurement beside each call.
    empty_per_second: float
    rates: list[Rate]
    check: Check


class _Bench:
    def __init__(self, plan: Plan) -> None:
        self._players, self._seconds = plan.saturation_players, plan.seconds_each
        self.random = np.random.default_rng([plan.seed, 2])
        self._stock = StockCalls(self.random, lambda count: self.random.integers(1, 51, count))
        self.check = Check()

    def measure(self, case: Case, service: Target, textbook: Target) -> Rate:
        decode = CALLS[type(case.request)].decode

        def check(call: Call, status: int, body: bytes) -> None:
            if status == OK:
                right = case.is_right(decode(body))
                self.check.expect(f"a reply to {case.name}", "part of one", right, "a whole one")

        ours = self._saturate(case, Generator(service, 1, _CLOSED_TIMEOUT_SECONDS, check))
        arrivals = self._arrivals(max(ours.per_second / 2, 1))
        half = Generator(service, on_reply=check).open_loop(
            zip(arrivals, self._calls(case), strict=True), seconds=self._seconds
        )
        theirs = self._saturate(case, Generator(textbook, 1, _CLOSED_TIMEOUT_SECONDS))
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

    def _saturate(self, case: Case, generator: Generator) -> Outcome:
        callers, warm_up = case.callers, self._seconds * _WARM_UP_SHARE
        generator.closed_loop(self._calls(case), callers=callers // 4, seconds=warm_up)
        return generator.closed_loop(self._calls(case), callers=callers, seconds=self._seconds)

    def _arrivals(self, per_second: float) -> Iterator[float]:
        """Poisson, from a first call at once."""
        gaps = (self.random.exponential(1 / per_second, 1_000).tolist() for _ in itertools.count())
        return itertools.accumulate(itertools.chain.from_iterable(gaps), initial=0.0)

    def _calls(self, case: Case) -> Iterator[Call]:
        return self._stock.stream(case, self._players, _CHECK_EVERY)


def saturate(
    deployment: Deployment, name: str, plan: Plan, node_program: Path, progress: Progress
) -> Saturation:
    scores, bench = spread_scores(plan.saturation_players, plan.seed), _Bench(plan)
    with deployment.client() as client:
        fill_and_cut(client, name, scores, BANDS, progress)
        sampled = sample_players(bench.random, len(scores), np.arange(len(scores)))
        Board(scores, absent=-1).compare(
            client, pb.BoardRef(leaderboard=name), sampled, bench.check
        )
    progress("Starting the baselines", None, "")
    cases, rates, empty_rates = stock_cases(name), [], []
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
            rates.append(bench.measure(case, deployment.target(), textbook))
    return Saturation(statistics.median(empty_rates), rates, bench.check)
