"""Folds a player's recorded events again, after some have stopped or started to count."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from rankband.errors import OutOfRange, quoted
from rankband.limits import INT64_MAX, INT64_MIN
from rankband.model.fold import Standing, fold_for
from rankband.model.rules import Leaderboard
from rankband.v1 import admin_pb2 as pb


class Played(NamedTuple):
    """As much of a recorded event as a fold needs."""

    match: bytes
    points: int
    subscore: int
    at: int
    # Their ids, with commas between.
    boards: str
    counts: bool


def board_ids_in(listed: str) -> list[int]:
    return [int(id) for id in listed.split(",") if id]


class Refold:
    """Takes a player's events in any order, a few at a time."""

    def __init__(self, leaderboard: Leaderboard, only: Collection[int] = ()) -> None:
        """With `only`, other boards are ignored."""
        self._leaderboard = leaderboard
        self._fold = fold_for(leaderboard, may_overflow=True)
        self._only = only
        self._points, self._subscores = Counter[int](), Counter[int]()
        # For every board that an event was recorded on. None where no event counts.
        self.standings: dict[int, Standing | None] = {}

    def add(self, events: Iterable[Played]) -> None:
        by_boards: dict[str, list[Played]] = {}
        for event in events:
            counting = by_boards.setdefault(event.boards, [])
            if event.counts:
                counting.append(event)
        for listed, counting in by_boards.items():
            for board_id in board_ids_in(listed):
                if board_id in self._only or not self._only:
                    self._add_on(board_id, counting)

    def check_sums(self, player: bytes) -> None:
        totals = *self._points.values(), *self._subscores.values()
        is_sum = self._leaderboard.rules.operator == pb.OPERATOR_SUM
        if is_sum and not all(INT64_MIN <= total <= INT64_MAX for total in totals):
            raise OutOfRange(
                f"the score of {quoted(player)} on {quoted(self._leaderboard.name)} would"
                " overflow int64; first void the matches that cause it"
            )

    def carried_forward(
        self, board_id: int, then: Standing | None, now: Standing | None
    ) -> Standing | None:
        """The new standing, with the events that have taken the old one from `then` to `now`.

        One that left no trace on the old standing is missed, so fold again until the two agree.
        """
        new, decode = self.standings[board_id], self._leaderboard.key_format.decode
        if now == then or now is None:
            return new
        points, subscore, at = decode(now[0])
        match = now[1]
        if then and self._leaderboard.rules.operator == pb.OPERATOR_SUM:
            old_points, old_subscore, old_at = decode(then[0])
            points, subscore = _wrapped(points - old_points), _wrapped(subscore - old_subscore)
            if new and (at, match) == (old_at, then[1]):
                # That time may be of an event that no longer counts.
                at, match = decode(new[0])[2], new[1]
        return self._fold(new, points, subscore, at, match)

    def _add_on(self, board_id: int, events: list[Played]) -> None:
        standing, fold = self.standings.get(board_id), self._fold
        for match, points, subscore, at, _, _ in events:
            standing = fold(standing, points, subscore, at, match)
        self.standings[board_id] = standing
        self._points[board_id] += sum(event.points for event in events)
        self._subscores[board_id] += sum(event.subscore for event in events)


def _wrapped(value: int) -> int:
    return (value - INT64_MIN) % 2**64 + INT64_MIN
