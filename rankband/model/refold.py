"""Folds a player's recorded events again, after some have stopped or started to count."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from rankband.errors import OutOfRange, Unavailable, quoted
from rankband.limits import INT64_MAX, INT64_MIN
from rankband.model.events import PRUNED_MATCH, SEAT
from rankband.model.fold import Standing, fold_for
from rankband.model.rules import Leaderboard
from rankband.v1 import admin_pb2 as pb

# A board's id, and a member.
Place = tuple[int, bytes]


class EventsPruned(Unavailable):
    """Some of a player's events are in the archive, and must first be put back."""

    def __init__(self) -> None:
        super().__init__("the player's events have just been pruned again; retry")


class Played(NamedTuple):
    """As much of a recorded event as a fold needs."""

    match: bytes
    points: int
    subscore: int
    at: int
    # Their ids, with commas between.
    boards: str
    counts: bool
    groups: bytes = b""


def board_ids_in(listed: str) -> list[int]:
    return [int(id) for id in listed.split(",") if id]


def listed_boards(ids: Iterable[int]) -> str:
    return ",".join(map(str, ids))


class Refold:
    """Takes a player's events in any order, a few at a time."""

    def __init__(self, leaderboard: Leaderboard, player: bytes, only: Collection[int] = ()) -> None:
        """With `only`, other boards are ignored."""
        self._leaderboard = leaderboard
        self._player = player
        self._fold = fold_for(leaderboard, may_overflow=True)
        self._only = only
        self._points, self._subscores = Counter[Place](), Counter[Place]()
        # For every place that an event was recorded in. None where no event counts.
        self.standings: dict[Place, Standing | None] = {}

    def add(self, events: Iterable[Played]) -> None:
        alike: dict[tuple[str, bytes], list[Played]] = {}
        for event in events:
            if event.match == PRUNED_MATCH:
                raise EventsPruned
            counting = alike.setdefault((event.boards, event.groups), [])
            if event.counts:
                counting.append(event)
        members_of = self._leaderboard.grouping.members_and_heads
        for (listed, groups), counting in alike.items():
            for board_id in board_ids_in(listed):
                if board_id in self._only or not self._only:
                    for member, head in members_of(self._player, groups):
                        self._add_in((board_id, member), head, counting)

    def check_sums(self, places: Iterable[Place]) -> None:
        totals = (sums[place] for place in places for sums in (self._points, self._subscores))
        is_sum = self._leaderboard.rules.operator == pb.OPERATOR_SUM
        if is_sum and not all(INT64_MIN <= total <= INT64_MAX for total in totals):
            raise OutOfRange(
                f"the score of {quoted(self._player)} on {quoted(self._leaderboard.name)} would"
                " overflow int64; first void the matches that cause it"
            )

    def carried_forward(
        self, place: Place, then: Standing | None, now: Standing | None
    ) -> Standing | None:
        """The new standing, with the events that have taken the old one from `then` to `now`.

        One that left no trace on the old standing is missed, so fold again until the two agree.
        """
        new, key_format = self.standings[place], self._leaderboard.key_format
        if now == then or now is None:
            return new
        if key_format.is_unscored(now[0]):
            return new or now
        points, subscore, at = key_format.decode(now[0])
        match = now[1]
        if then and self._leaderboard.rules.operator == pb.OPERATOR_SUM:
            old_points, old_subscore, old_at = key_format.decode(then[0])
            points, subscore = _wrapped(points - old_points), _wrapped(subscore - old_subscore)
            if new and (at, match) == (old_at, then[1]):
                # That time may be of an event that no longer counts.
                at, match = key_format.decode(new[0])[2], new[1]
        return self._fold(new, points, subscore, at, match, now[0][: key_format.head_bytes])

    def _add_in(self, place: Place, head: bytes, events: list[Played]) -> None:
        standing, fold = self.standings.get(place), self._fold
        for match, points, subscore, at, _, _, _ in events:
            standing = fold(standing, points, subscore, at, match, head)
        self.standings[place] = standing
        self._points[place] += sum(one.points for one in events if one.match[:1] != SEAT)
        self._subscores[place] += sum(one.subscore for one in events)


def _wrapped(value: int) -> int:
    return (value - INT64_MIN) % 2**64 + INT64_MIN
