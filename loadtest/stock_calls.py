"""The usual calls, in endless streams about players chosen evenly."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from loadtest.generator.bodies import ANY_EVENT, ANY_PLAYER, Template
from loadtest.generator.wire import Call
from loadtest.players import Numbers
from rankband.v1 import leaderboard_pb2 as pb

BANDS, BATCH = 24, 500
# Enough to saturate a router.
CALLERS, BATCH_CALLERS = 256, 8


class Case(NamedTuple):
    name: str
    request: Any
    is_right: Callable[[Any], bool]
    # Events or players in a call.
    items: int = 1
    is_write: bool = False

    @property
    def callers(self) -> int:
        return CALLERS if self.items == 1 else BATCH_CALLERS


def stock_cases(name: str) -> list[Case]:
    """Reads come first, so that each meets the board as it was filled."""
    board = pb.BoardRef(leaderboard=name)
    return [
        Case(
            "rank",
            pb.GetRankRequest(board=board, player_id=ANY_PLAYER),
            lambda reply: reply.entry.rank > 0,
        ),
        Case(
            "rank, 4 neighbors a side",
            pb.GetRankRequest(board=board, player_id=ANY_PLAYER, neighbors=4),
            lambda reply: reply.entry in reply.window and len(reply.window) == 9,
        ),
        Case("top 10", pb.GetTopRequest(board=board, limit=10), lambda r: len(r.entries) == 10),
        Case("top 100", pb.GetTopRequest(board=board, limit=100), lambda r: len(r.entries) == 100),
        Case(
            "batched ranks",
            pb.GetRanksRequest(board=board, player_ids=[ANY_PLAYER] * BATCH),
            lambda reply: len(reply.entries) == BATCH,
            BATCH,
        ),
        Case(
            "submit",
            pb.SubmitScoreRequest(leaderboard=name, event=ANY_EVENT),
            lambda reply: not reply.duplicate and reply.results[0].score > 0,
            is_write=True,
        ),
        Case(
            "batched submit",
            pb.SubmitScoresRequest(leaderboard=name, events=[ANY_EVENT] * BATCH),
            lambda reply: reply.accepted == BATCH,
            BATCH,
            is_write=True,
        ),
    ]


class StockCalls:
    def __init__(self, random: np.random.Generator, points: Callable[[int], Numbers]) -> None:
        """`points` draws those of so many events."""
        self._random, self._points, self._matches = random, points, 0

    def stream(self, case: Case, players: int, tag_every: int = 0) -> Iterator[Call]:
        template, shape = Template(case.request), (BATCH // case.items, case.items)
        tags = itertools.cycle([True, *[None] * (tag_every - 1)] if tag_every else [None])
        while True:
            # Without repeats, which a batch would answer once.
            chosen = self._random.choice(players, shape, replace=False)
            matches = self._matches + np.arange(chosen.size)
            self._matches += chosen.size
            for body in template.fill(chosen, matches, self._points(chosen.size)):
                yield Call(template.path, body, 0, next(tags))
