"""Each call's highest rate, beside those of the baselines, and its latency at half that rate."""

import itertools
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from loadtest.bodies import ANY_EVENT, ANY_PLAYER, Template
from loadtest.players import spread_scores
from loadtest.suite import baselines
from loadtest.suite.deployment import Deployment, Progress, fill
from loadtest.suite.latency import Summary, Tally, generator_limit
from loadtest.suite.model import Board, Check, sample_players
from loadtest.suite.scenarios import Plan
from loadtest.wire import OK, Call, Generator, Outcome, Target
from rankband.client.wire import CALLS
from rankband.v1 import leaderboard_pb2 as pb

BANDS, BATCH = 24, 500
_CALLERS, _BATCH_CALLERS, _EMPTY_CALLERS = 256, 8, 64
_ITEMS_AT_A_TIME, _CHECK_EVERY = 500, 32
_WARM_UP_SHARE, _EMPTY_SHARE = 0.1, 0.3
# One commit a score can take this long for a few batches, on a slow disk.
_CLOSED_TIMEOUT_SECONDS = 120


class _Case(NamedTuple):
    name: str
    request: Any
    is_right: Callable[[Any], bool]
    # Events or players in a call.
    items: int = 1
    is_write: bool = False


@dataclass(frozen=True)
class Rate:
    """Rates count the events or players of the calls that succeeded."""

    name: str
    is_write: bool
    per_second: float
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


def _cases(name: str) -> list[_Case]:
    """Reads come first, so that each meets the board as it was filled."""
    board = pb.BoardRef(leaderboard=name)
    return [
        _Case(
            "rank",
            pb.GetRankRequest(board=board, player_id=ANY_PLAYER),
            lambda reply: reply.entry.rank > 0,
        ),
        _Case(
            "rank, 4 neighbors a side",
            pb.GetRankRequest(board=board, player_id=ANY_PLAYER, neighbors=4),
            lambda reply: reply.entry in reply.window and len(reply.window) == 9,
        ),
        _Case("top 10", pb.GetTopRequest(board=board, limit=10), lambda r: len(r.entries) == 10),
        _Case("top 100", pb.GetTopRequest(board=board, limit=100), lambda r: len(r.entries) == 100),
        _Case(
            "batched ranks",
            pb.GetRanksRequest(board=board, player_ids=[ANY_PLAYER] * BATCH),
            lambda reply: len(reply.entries) == BATCH,
            BATCH,
        ),
        _Case(
            "submit",
            pb.SubmitScoreRequest(leaderboard=name, event=ANY_EVENT),
            lambda reply: not reply.duplicate and reply.results[0].score > 0,
            is_write=True,
        ),
        _Case(
            "batched submit",
            pb.SubmitScoresRequest(leaderboard=name, events=[ANY_EVENT] * BATCH),
            lambda reply: reply.accepted == BATCH,
            BATCH,
            is_write=True,
        ),
    ]


class _Bench:
    def __init__(self, plan: Plan) -> None:
        self._players, self._seconds = plan.saturation_players, plan.seconds_each
        self.random = np.random.default_rng([plan.seed, 2])
        self._matches = 0
        self.check = Check()

    def measure(self, case: _Case, service: Target, textbook: Target) -> Rate:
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
        lateness = Tally("late").add(half.timings).summary()
        return Rate(
            case.name,
            case.is_write,
            ours.per_second * case.items,
            theirs.per_second * case.items,
            Tally().add(ours.timings).summary(),
            Tally().add(half.timings).summary(),
            generator_limit(ours.cpu_seconds / ours.seconds, lateness, half.statuses["NOT_SENT"]),
        )

    def _saturate(self, case: _Case, generator: Generator) -> Outcome:
        callers = _CALLERS if case.items == 1 else _BATCH_CALLERS
        warm_up = self._seconds * _WARM_UP_SHARE
        generator.closed_loop(self._calls(case), callers=callers // 4, seconds=warm_up)
        return generator.closed_loop(self._calls(case), callers=callers, seconds=self._seconds)

    def _arrivals(self, per_second: float) -> Iterator[float]:
        """Poisson, from a first call at once."""
        gaps = (self.random.exponential(1 / per_second, 1_000).tolist() for _ in itertools.count())
        return itertools.accumulate(itertools.chain.from_iterable(gaps), initial=0.0)

    def _calls(self, case: _Case) -> Iterator[Call]:
        template, numbers = Template(case.request), itertools.count()
        shape = _ITEMS_AT_A_TIME // case.items, case.items
        while True:
            # Without repeats, which a batch would answer once.
            players = self.random.choice(self._players, shape, replace=False)
            matches = self._matches + np.arange(players.size)
            self._matches += players.size
            for body in template.fill(players, matches, self.random.integers(1, 51, shape)):
                yield Call(template.path, body, 0, None if next(numbers) % _CHECK_EVERY else True)


def saturate(
    deployment: Deployment, name: str, plan: Plan, node_program: Path, progress: Progress
) -> Saturation:
    scores, bench = spread_scores(plan.saturation_players, plan.seed), _Bench(plan)
    with deployment.client() as client:
        fill(client, name, scores, BANDS, progress)
        sampled = sample_players(bench.random, len(scores), np.arange(len(scores)))
        Board(scores, absent=-1).compare(
            client, pb.BoardRef(leaderboard=name), sampled, bench.check
        )
    progress("Starting the baselines", None, "")
    cases, rates, empty_rates = _cases(name), [], []
    with (
        baselines.empty_handler() as empty,
        baselines.textbook(node_program, len(scores), plan.seed) as textbook,
    ):
        for done, case in enumerate(cases):
            progress("Saturating each call", done / len(cases), case.name)
            calls, seconds = (
                itertools.repeat(baselines.EMPTY_CALL),
                plan.seconds_each * _EMPTY_SHARE,
            )
            outcome = Generator(empty).closed_loop(calls, callers=_EMPTY_CALLERS, seconds=seconds)
            empty_rates.append(outcome.per_second)
            rates.append(bench.measure(case, deployment.target(), textbook))
    return Saturation(statistics.median(empty_rates), rates, bench.check)
