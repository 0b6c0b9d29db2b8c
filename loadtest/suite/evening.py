"""Runs a scenario: fills a season, plays an evening on it, and checks the boards."""

import math
import time
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from loadtest.driver import Driver, submit_all
from loadtest.generator.wire import OK, Timings, rows_where
from loadtest.players import as_names, season_so_far
from loadtest.service import Service
from loadtest.suite.generators import GeneratorLog, generators
from loadtest.suite.latency import Latencies, LatencyHistogram, generator_limit
from loadtest.suite.leaderboards import Progress, fill_and_cut
from loadtest.suite.model import Check, Events, ExpectedBoard, check_sightings, sample_players
from loadtest.suite.scenarios import Plan, Scenario
from loadtest.suite.traffic import KINDS, RETRY, Assignment, season_of
from loadtest.suite.upkeep import Phase, Upkeep
from rankband import Client, limits
from rankband.errors import RankbandError
from rankband.v1 import leaderboard_pb2 as pb

_MOST_MOMENTS = 150
# How long a rebalance and a freeze may go on after the traffic.
_LEAST_PATIENCE_SECONDS, _SLOWEST_PLAYERS_PER_SECOND = 120, 10_000


@dataclass(frozen=True)
class Interval:
    """The calls that were due in part of the run."""

    name: str
    start: float
    end: float
    reads: Latencies
    writes: Latencies
    disturbed: bool = False


@dataclass(frozen=True)
class Evening:
    whole: Interval
    phases: list[Interval]
    timeline: list[Interval]
    kinds: dict[str, Latencies]
    lateness: Latencies
    generator_cpu_share: float
    generator_limit: str
    upkeep_failure: str
    under_load: Check
    # Of the sampled ranks. These are left out of that check.
    stale_share: float
    at_rest: Check


class _Recorder:
    def __init__(self, seconds: float) -> None:
        self._seconds, self._step = seconds, math.ceil(seconds / _MOST_MOMENTS)
        self._histograms: defaultdict[tuple[str, int, bool], LatencyHistogram] = defaultdict(
            LatencyHistogram
        )
        self.kinds = {kind: LatencyHistogram() for kind in KINDS}
        self.lateness = LatencyHistogram("late")

    def add(self, timings: Timings, phases: list[Phase]) -> None:
        self.lateness.add(timings)
        for kind, histogram in enumerate(self.kinds.values()):
            histogram.add(rows_where(timings, timings["kind"] == kind))
        starts = [phase.start for phase in phases]
        for is_write in (False, True):
            some = timings[(timings["kind"] <= RETRY) == is_write]
            for axis, indexes in {
                "whole": np.zeros(len(some), int),
                "phase": np.searchsorted(starts, some["due"], "right") - 1,
                "moment": (some["due"] // self._step).astype(int),
            }.items():
                for index in np.unique(indexes).tolist():
                    self._histograms[axis, index, is_write].add(some[indexes == index])

    def whole(self) -> Interval:
        return self._interval("whole", 0, Phase("whole run", 0), self._seconds)

    def phases(self, phases: list[Phase], now: float) -> list[Interval]:
        ends = [phase.start for phase in phases[1:]] + [now]
        return [self._interval("phase", n, phase, ends[n]) for n, phase in enumerate(phases)]

    def timeline(self) -> list[Interval]:
        return [
            self._interval("moment", n, Phase("", start), min(start + self._step, self._seconds))
            for n, start in enumerate(range(0, math.ceil(self._seconds), self._step))
        ]

    def _interval(self, axis: str, index: int, phase: Phase, end: float) -> Interval:
        reads, writes = (self._histograms[axis, index, one].summary() for one in (False, True))
        return Interval(phase.name, phase.start, end, reads, writes, phase.disturbed)


def play_evening(
    service: Service, name: str, scenario: Scenario, plan: Plan, progress: Progress
) -> Evening:
    first_scores, recorder = season_so_far(scenario.players, plan.seed), _Recorder(plan.seconds)
    assignments = [
        Assignment(scenario, name, plan.seconds, plan.seed, number, plan.generators)
        for number in range(plan.generators)
    ]
    with service.client() as client:
        driver = Driver(client, name)
        fill_and_cut(driver, first_scores, 0, progress)
        with generators(service, assignments) as playing:
            started, calls, failed = playing.start(), 0, 0
            upkeep = Upkeep(driver, plan.seconds, started)
            upkeep.start()
            try:
                for timings in playing.timings():
                    recorder.add(timings, upkeep.phases[:])
                    calls += len(timings)
                    failed += int(np.count_nonzero(timings["status"] != OK))
                    p99_ms = 1e3 * np.percentile(timings["latency"], 99) if len(timings) else 0
                    progress(
                        f"Playing {scenario.name}",
                        min((time.monotonic() - started) / plan.seconds, 1),
                        f"{upkeep.phases[-1].name}: {calls:,} calls, {failed:,} failed,"
                        f" p99 now {p99_ms:,.0f} ms",
                    )
                progress("Waiting for the season to freeze", None, "")
                upkeep_failure = upkeep.wait_for_failure(
                    _LEAST_PATIENCE_SECONDS + scenario.players / _SLOWEST_PLAYERS_PER_SECOND
                )
            finally:
                upkeep.dismissed.set()
        phases = recorder.phases(upkeep.phases[:], max(time.monotonic() - started, plan.seconds))
        progress("Checking ranks against the model", None, "")
        under_load, at_rest = Check(), Check()
        try:
            _check(client, name, first_scores, playing.played, under_load, at_rest)
        except RankbandError as error:
            # The latencies of a service that broke down are still worth a report.
            at_rest.expect("checking", error, False, "an answer")

    whole, lateness = recorder.whole(), recorder.lateness.summary()
    cpu_share = max(one.cpu_share for one in playing.played)
    limit = generator_limit(cpu_share, lateness, lateness.failures.get("NOT_SENT", 0))
    if not all(one.finished for one in playing.played):
        limit = "it fell too far behind to send every call"
    kinds = {kind: histogram.summary() for kind, histogram in recorder.kinds.items()}
    stale = sum(one.stale_sightings for one in playing.played)
    fresh = sum(len(one.sightings) for one in playing.played)
    return Evening(
        whole=whole,
        phases=phases,
        timeline=recorder.timeline(),
        kinds=kinds,
        lateness=lateness,
        generator_cpu_share=cpu_share,
        generator_limit=limit,
        upkeep_failure=upkeep_failure,
        under_load=under_load,
        stale_share=stale / max(stale + fresh, 1),
        at_rest=at_rest,
    )


def _check(
    client: Client,
    name: str,
    first_scores: NDArray[np.int32],
    played: list[GeneratorLog],
    under_load: Check,
    at_rest: Check,
) -> None:
    events = np.concatenate([one.events for one in played])
    resend_unacknowledged(client, name, events)
    random = np.random.default_rng(0)
    for season, start in enumerate((first_scores, np.zeros_like(first_scores)), 1):
        counted = rows_where(events, events["season"] == season)
        sightings = [seen for one in played for seen in one.sightings if seen.season == season]
        check_sightings(start, counted, sightings, under_load)
        board = ExpectedBoard(start)
        board.add(counted)
        ref = pb.BoardRef(leaderboard=name, period=f"season-{season}")
        board.compare(client, ref, sample_players(random, len(start), counted["player"]), at_rest)


def resend_unacknowledged(client: Client, name: str, events: Events) -> None:
    """A write that failed may have been recorded. Sent again, it says in which season it counts."""
    unknown = np.flatnonzero(events["season"] == 0)
    for start in range(0, len(unknown), limits.BATCH_EVENTS):
        indexes = unknown[start : start + limits.BATCH_EVENTS]
        some = events[indexes]
        request = pb.SubmitScoresRequest(leaderboard=name, return_results=True)
        rows = as_names(some["player"]), as_names(some["match"]), some["points"].tolist()
        for player, match, points in zip(*rows, strict=True):
            request.events.add(player_id=player, match_id=match, points=points)
        replies = submit_all(client, request).results
        events["season"][indexes] = [season_of(one.results[0].board) for one in replies]
