"""An evening's calls, and a log of what they did."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from loadtest.generator.bodies import ANY_EVENT, ANY_PLAYER, Template
from loadtest.generator.wire import OK, Call
from loadtest.players import draw_points, pick_by_keenness
from loadtest.suite.model import EVENT, Events, Sighting
from loadtest.suite.scenarios import Scenario
from rankband.v1 import leaderboard_pb2 as pb

KINDS = (
    "submit",
    "retried submit",
    "rank",
    "rank, 4 neighbors a side",
    "rank in season 1",
    "top 10",
    "top 100",
)
SUBMIT, RETRY, RANK, WINDOW, FIRST_SEASON, TOP_10, TOP_100 = range(len(KINDS))
_WRITE_MIX, _READ_MIX = np.array([0.98, 0.02]), np.array([0.45, 0.25, 0.02, 0.23, 0.05])
# The share of the peak's rate, against the share of the run that has passed.
_EVENING = (0, 0.25, 0.85, 1), (0.5, 1, 1, 0.7)
# The others have not played lately.
_READERS_FRESH_FROM_A_MATCH = 0.7
_RECENT_SECONDS = 2
# Calls are made this many at a time: enough for numpy to pay, and too few to hold up sending.
_SLICE_CALLS, _LONGEST_SLICE_SECONDS = 250, 0.1
_SIGHTINGS = 3_000


def season_of(ref: pb.BoardRef) -> int:
    return int(ref.period.removeprefix("season-"))


class Assignment(NamedTuple):
    """One generator's part of a scenario."""

    scenario: Scenario
    leaderboard: str
    seconds: float
    seed: int
    number: int
    generators: int


class Traffic:
    def __init__(self, assignment: Assignment) -> None:
        scenario, name, self._seconds, seed, self._number, self._generators = assignment
        self._players = scenario.players
        self._random = np.random.default_rng([seed, self._number, 1])
        rates = [_WRITE_MIX * scenario.writes_per_second, _READ_MIX * scenario.reads_per_second]
        self._mix = np.concatenate(rates) / scenario.calls_per_second
        self._peak = scenario.calls_per_second / self._generators
        writes_per_second = scenario.writes_per_second / self._generators
        self._recent = max(1, round(writes_per_second * _RECENT_SECONDS))
        self._sighted_share = _SIGHTINGS / (scenario.reads_per_second * self._seconds)
        # With room for chance. Pages that are never written take no memory.
        self._events = np.zeros(int(1.1 * writes_per_second * self._seconds) + 1_000, EVENT)
        self._acked, self._seasons = self._events["acked"], self._events["season"]
        self._count = 0
        self.sightings: list[Sighting] = []
        self.stale_sightings = 0
        self.finished = False
        board, first = (pb.BoardRef(leaderboard=name, period=one) for one in ("", "season-1"))
        submit = pb.SubmitScoreRequest(leaderboard=name, event=ANY_EVENT)
        requests = (
            *(submit, submit),
            pb.GetRankRequest(board=board, player_id=ANY_PLAYER),
            pb.GetRankRequest(board=board, player_id=ANY_PLAYER, neighbors=4),
            pb.GetRankRequest(board=first, player_id=ANY_PLAYER),
            pb.GetTopRequest(board=board, limit=10),
            pb.GetTopRequest(board=board, limit=100),
        )
        self._templates = list(map(Template, requests))

    @property
    def events(self) -> Events:
        return self._events[: self._count]

    def slices(self) -> Iterator[list[tuple[float, Call]]]:
        """Poisson arrivals, in order of time."""
        step = min(_SLICE_CALLS / self._peak, _LONGEST_SLICE_SECONDS)
        for start in np.arange(0, self._seconds, step).tolist():
            length = min(step, self._seconds - start)
            rate = self._peak * np.interp(start / self._seconds, *_EVENING)
            counts = self._random.poisson(rate * length * self._mix).tolist()
            calls = [call for kind, count in enumerate(counts) for call in self._calls(kind, count)]
            times = np.sort(start + length * self._random.random(len(calls))).tolist()
            shuffled = map(calls.__getitem__, self._random.permutation(len(calls)).tolist())
            yield list(zip(times, shuffled, strict=True))
        self.finished = True

    def note_reply(self, call: Call, status: int, body: bytes) -> None:
        if status != OK:
            return
        if call.kind <= RETRY:
            if not self._seasons[call.tag]:
                result = pb.SubmitScoreResponse.FromString(body).results[0]
                self._seasons[call.tag] = season_of(result.board)
                self._acked[call.tag] = time.monotonic()
        elif (reply := pb.GetRankResponse.FromString(body)).board.stale:
            self.stale_sightings += 1
        else:
            (player, made), entry, season = call.tag, reply.entry, season_of(reply.board.ref)
            seen = Sighting(season, player, entry.score, entry.rank, made, time.monotonic())
            self.sightings.append(seen)

    def _calls(self, kind: int, count: int) -> list[Call]:
        if not count or (kind == RETRY and not self._count):
            return []
        template, tags = self._templates[kind], list[object]([None] * count)
        if kind <= RETRY:
            indexes = self._new_events(count) if kind == SUBMIT else self._recent_events(count)
            events, tags = self._events[indexes], indexes.tolist()
            bodies = template.fill(events["player"], events["match"], events["points"])
        elif kind >= TOP_10:
            bodies = template.fill(np.zeros(count, np.int64))
        else:
            players = pick_by_keenness(self._random, self._players, count)
            if self._count:
                fresh = self._random.random(count) < _READERS_FRESH_FROM_A_MATCH
                players[fresh] = self._events["player"][self._recent_events(int(fresh.sum()))]
            bodies = template.fill(players)
            for index in np.flatnonzero(self._random.random(count) < self._sighted_share):
                tags[index] = int(players[index]), time.monotonic()
        return [
            Call(template.path, body, kind, tag) for body, tag in zip(bodies, tags, strict=True)
        ]

    def _new_events(self, count: int) -> np.ndarray:
        indexes = np.arange(self._count, self._count + count)
        new = self._events[self._count : self._count + count]
        new["player"] = pick_by_keenness(self._random, self._players, count)
        new["match"] = indexes * self._generators + self._number
        new["points"] = draw_points(self._random, count)
        new["made"], new["acked"] = time.monotonic(), np.inf
        self._count += count
        return indexes

    def _recent_events(self, count: int) -> np.ndarray:
        return self._random.integers(max(0, self._count - self._recent), self._count, count)
