"""What the boards should say, worked out from the events that were sent."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadtest.players import Numbers, as_names
from rankband import Client
from rankband.v1 import leaderboard_pb2 as pb

# Times are those of time.monotonic(), which processes share. `made` is before the call was sent.
# `season` is 0, and `acked` is infinite, until the service has said where the event counted.
EVENT = np.dtype(
    [
        ("player", "i8"),
        ("match", "i8"),
        ("points", "i8"),
        ("made", "f8"),
        ("acked", "f8"),
        ("season", "u1"),
    ]
)
Events = NDArray[np.void]

_SAMPLED_PLAYERS, _TOP, _MOST_EXAMPLES = 2_000, 100, 10
# Under writes, a rank is promised to be the true one of a moment less than this long ago.
_OLDEST_SECONDS = 1.0


class Sighting(NamedTuple):
    """What a read said while writes went on. An unranked player has a score and rank of 0."""

    season: int
    player: int
    score: int
    rank: int
    made: float
    answered: float


@dataclass
class Check:
    compared: int = 0
    wrong: int = 0
    examples: list[str] = field(default_factory=list)

    def expect(self, what: str, found: object, right: bool, expected: object) -> None:
        self.compared += 1
        self.wrong += not right
        if not right and len(self.examples) < _MOST_EXAMPLES:
            self.examples.append(f"{what}: found {found}, expected {expected}")

    def equal(self, what: str, found: object, expected: object) -> None:
        self.expect(what, found, found == expected, expected)


class ExpectedBoard:
    """Sums, with shared ranks. Player N has the Nth score, and `absent` if not on the board."""

    def __init__(self, scores: NDArray[np.int32], absent: int = 0) -> None:
        self._scores, self._absent = scores.copy(), absent
        self._players_by_score = np.zeros(int(scores.max()) + 1, np.int64)
        # Unlike bincount, this makes no copy of twice the size.
        np.add.at(self._players_by_score, scores, 1)

    def add(self, events: Events) -> None:
        players = np.unique(events["player"])
        np.subtract.at(self._players_by_score, self._scores[players], 1)
        np.add.at(self._scores, events["player"], events["points"])
        if (short := self._scores[players].max(initial=0) + 1 - len(self._players_by_score)) > 0:
            self._players_by_score = np.pad(self._players_by_score, (0, int(short)))
        np.add.at(self._players_by_score, self._scores[players], 1)

    def rank_of(self, score: int) -> int:
        return 1 + int(self._players_by_score[score + 1 :].sum())

    def score_of(self, player: int) -> int:
        return int(self._scores[player])

    def compare(self, client: Client, ref: pb.BoardRef, players: Numbers, check: Check) -> None:
        """With writes paused: the size of the board, its top, and these players' standings."""
        where = ref.period or "the board"
        top = client.call(pb.GetTopRequest(board=ref, limit=_TOP))
        total = self.rank_of(self._absent) - 1
        check.equal(f"players on {where}", top.board.total_players, total)
        scores = np.flatnonzero(self._players_by_score)[::-1][:_TOP]
        best = np.repeat(scores, np.minimum(self._players_by_score[scores], _TOP))
        check.equal(
            f"(rank, score) of the top of {where}",
            [(entry.rank, entry.score) for entry in top.entries],
            [(self.rank_of(score), score) for score in best[: min(_TOP, total)].tolist()],
        )
        names = as_names(players)
        reply = client.call(pb.GetRanksRequest(board=ref, player_ids=names))
        found = {entry.player_id: (entry.rank, entry.score) for entry in reply.entries}
        for name, score in zip(names, self._scores[players].tolist(), strict=True):
            expected = None if score == self._absent else (self.rank_of(score), score)
            check.equal(f"(rank, score) of {name} on {where}", found.get(name), expected)


def sample_players(random: np.random.Generator, players: int, active: Numbers) -> Numbers:
    """Half from everyone, and half from those who played."""
    half = _SAMPLED_PLAYERS // 2
    played = random.choice(active, half) if len(active) else active
    return np.union1d(random.integers(players, size=half), played)


def check_sightings(
    start: NDArray[np.int32], events: Events, sightings: list[Sighting], check: Check
) -> None:
    """Scores only rise, so an answer lies between the board of the events that it had to include,
    and that of all the events that it could have.
    """

    def replay(column: str, moments: Iterable[float]) -> dict[Sighting, tuple[int, int]]:
        board, ordered = ExpectedBoard(start), events[np.argsort(events[column])]
        times, done, seen = ordered[column].copy(), 0, {}
        for moment, one in sorted(zip(moments, sightings, strict=True)):
            until = int(times.searchsorted(moment))
            board.add(ordered[done:until])
            done, seen[one] = until, (board.score_of(one.player), board.rank_of(one.score))
        return seen

    least = replay("acked", (one.made - _OLDEST_SECONDS for one in sightings))
    most = replay("made", (one.answered for one in sightings))
    names = as_names(np.array([one.player for one in sightings], np.int64))
    for name, one in zip(names, sightings, strict=True):
        (low_score, low_rank), (high_score, high_rank) = least[one], most[one]
        check.expect(
            f"{name} on season-{one.season}, under load",
            f"score {one.score} and rank {one.rank}",
            low_score <= one.score <= high_score
            and (not one.score or low_rank <= one.rank <= high_rank),
            f"score {low_score} to {high_score} and rank {low_rank} to {high_rank}",
        )
