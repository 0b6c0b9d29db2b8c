"""A generated game: made-up players of uneven skill and keenness, playing matches."""

import itertools
from collections.abc import Iterable

import numpy as np

from rankband.v1 import leaderboard_pb2 as pb

_MOODS = "brave calm eager fierce grumpy jolly lucky mighty quiet rapid sly witty"
_ANIMALS = "badger crane falcon fox gecko heron lynx moose otter panda raven tiger walrus yak"


class Game:
    def __init__(self, leaderboard: str, players: int, seed: int = 0) -> None:
        self._leaderboard = leaderboard
        self._random = np.random.default_rng(seed)
        self._matches = itertools.count()
        kinds = list(itertools.product(_MOODS.split(), _ANIMALS.split()))
        self.players = [
            "{}-{}-{}".format(*kinds[n % len(kinds)], n // len(kinds) + 1) for n in range(players)
        ]
        self._skill = self._random.lognormal(3, 0.7, players)
        keenness = self._random.lognormal(0, 1.5, players)
        self._turns = np.cumsum(keenness / keenness.sum())

    def first_matches(self, start: int, stop: int) -> pb.SubmitScoresRequest:
        return self._play(range(start, min(stop, len(self.players))))

    def more_matches(self, count: int) -> pb.SubmitScoresRequest:
        chosen = np.searchsorted(self._turns[:-1], self._random.random(count))
        return self._play(chosen.tolist())

    def _play(self, numbers: Iterable[int]) -> pb.SubmitScoresRequest:
        playing = list(numbers)
        request = pb.SubmitScoresRequest(leaderboard=self._leaderboard)
        scored = self._random.poisson(self._skill[playing]).tolist()
        for number, points in zip(playing, scored, strict=True):
            match = f"match-{next(self._matches)}"
            request.events.add(player_id=self.players[number], match_id=match, points=points)
        return request
