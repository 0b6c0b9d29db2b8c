"""Fills a leaderboard with generated players, and makes the usual calls about them."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadtest.generator.bodies import ANY_MATCH, ANY_PLAYER, Template
from loadtest.generator.wire import Call, Generator, Outcome
from loadtest.players import MOST_POINTS, Numbers, as_names
from rankband import Client
from rankband.client.wire import CALLS
from rankband.errors import RankbandError
from rankband.v1 import admin_pb2 as admin
from rankband.v1 import leaderboard_pb2 as pb

BANDS, BATCH = 24, 500
# Enough to saturate a router.
CALLERS, BATCH_CALLERS = 256, 8
FILLERS, FIRST_MATCH = 4, "earlier"
_FILL_BATCH = 2_000
_TAG_EVERY = 32
_WARM_UP_SHARE = 0.1

# Draws the points of so many events.
Points = Callable[[np.random.Generator, int], Numbers]


class Case(NamedTuple):
    """A request with blanks for its players, and what a whole reply to it looks like."""

    name: str
    request: Any
    is_right: Callable[[Any], bool]
    # Events or players in a call.
    items: int = 1
    is_write: bool = False

    @property
    def callers(self) -> int:
        return CALLERS if self.items == 1 else BATCH_CALLERS

    def accepts(self, reply: bytes) -> bool:
        return self.is_right(CALLS[type(self.request)].decode(reply))


def _usual_cases(board: pb.BoardRef, player: str) -> list[Case]:
    """Reads come first, so that each meets the board as it was filled."""
    event = pb.ScoreEvent(player_id=player, match_id=ANY_MATCH, points=MOST_POINTS)
    return [
        Case("rank", pb.GetRankRequest(board=board, player_id=player), lambda r: r.entry.rank > 0),
        Case(
            "rank, 4 neighbors a side",
            pb.GetRankRequest(board=board, player_id=player, neighbors=4),
            lambda reply: reply.entry in reply.window and len(reply.window) == 9,
        ),
        Case("top 10", pb.GetTopRequest(board=board, limit=10), lambda r: len(r.entries) == 10),
        Case("top 100", pb.GetTopRequest(board=board, limit=100), lambda r: len(r.entries) == 100),
        Case(
            "batched ranks",
            pb.GetRanksRequest(board=board, player_ids=[player] * BATCH),
            lambda reply: len(reply.entries) == BATCH,
            BATCH,
        ),
        Case(
            "submit",
            pb.SubmitScoreRequest(leaderboard=board.leaderboard, event=event),
            lambda reply: not reply.duplicate and reply.results[0].score > 0,
            is_write=True,
        ),
        Case(
            "batched submit",
            pb.SubmitScoresRequest(leaderboard=board.leaderboard, events=[event] * BATCH),
            lambda reply: reply.accepted == BATCH,
            BATCH,
            is_write=True,
        ),
    ]


class Driver:
    def __init__(
        self,
        client: Client,
        name: str,
        *,
        period: str = "",
        seed: int = 0,
        points: Points = lambda random, count: random.integers(1, 51, count),
        padding: str = "",
    ) -> None:
        """The leaderboard must exist. `padding` ends every player's id."""
        self.client, self.name, self.players = client, name, 0
        self.board = pb.BoardRef(leaderboard=name, period=period)
        self.cases = {case.name: case for case in _usual_cases(self.board, ANY_PLAYER + padding)}
        self.random = np.random.default_rng([seed, 2])
        self._points, self._padding, self._matches = points, padding, 0

    def fill(
        self,
        scores: NDArray[np.int32],
        batches: Sequence[range | Numbers] = (),
        on_progress: Callable[[float], None] = lambda done: None,
        group_of: Callable[[int], str] | None = None,
        **fields: Any,
    ) -> None:
        """Gives player N the Nth score. `batches` are of players; `fields` go in every event."""
        count = -(-len(scores) // _FILL_BATCH)
        # Strided, so that the board's scores are spread from the start as they are in the end.
        batches = batches or [range(first, len(scores), count) for first in range(count)]

        def send(batch: range | Numbers) -> None:
            numbers, request = np.asarray(batch), pb.SubmitScoresRequest(leaderboard=self.name)
            for player, points in zip(self.names(numbers), scores[numbers].tolist(), strict=True):
                request.events.add(player_id=player, match_id=FIRST_MATCH, points=points, **fields)
            if group_of:
                for number, event in zip(numbers.tolist(), request.events, strict=True):
                    event.groups.append(group_of(number))
            submit_all(self.client, request)

        fillers = ThreadPoolExecutor(FILLERS)
        try:
            for done, _ in enumerate(fillers.map(send, batches), 1):
                on_progress(done / len(batches))
        finally:
            fillers.shutdown(cancel_futures=True)
        self.players = len(scores)

    def rebalance(self, bands: int = 0, period: str = "") -> None:
        """With 0 bands, the service chooses."""
        board = pb.BoardRef(leaderboard=self.name, period=period)
        self.client.call(admin.RebalanceRequest(board=board, bands=bands, now=True))

    def calls(
        self, case: Case, encode: Callable[[Any], bytes] | None = None, skewed: bool = False
    ) -> Iterator[Call]:
        """Endless. Some have a tag, so that their replies are kept.

        Players are chosen evenly; or if `skewed`, the Nth about 1/N as often as the first.
        """
        template, shape = Template(case.request, encode), (BATCH // case.items, case.items)
        tags = itertools.cycle([True, *[None] * (_TAG_EVERY - 1)])
        while True:
            # Without repeats, which a batch would answer once.
            chosen = self.random.choice(self.players, shape, replace=False)
            if skewed:
                chosen = (self.players ** (chosen / self.players)).astype(chosen.dtype) - 1
            matches, points = self._new_matches(chosen.size), self._points(self.random, chosen.size)
            for body in template.fill(chosen, matches, points):
                yield Call(template.path, body, 0, next(tags))

    def names(self, numbers: Numbers) -> list[str]:
        names = as_names(numbers)
        return [name + self._padding for name in names] if self._padding else names

    def some(self, count: int) -> list[str]:
        return self.names(self.random.choice(self.players, count, replace=False))

    def anyone(self) -> str:
        return self.some(1)[0]

    def events(self, count: int, **fields: Any) -> list[pb.ScoreEvent]:
        """New ones, for different players."""
        matches, points = as_names(self._new_matches(count)), self._points(self.random, count)
        return [
            pb.ScoreEvent(player_id=player, match_id=match, points=won, **fields)
            for player, match, won in zip(self.some(count), matches, points.tolist(), strict=True)
        ]

    def _new_matches(self, count: int) -> Numbers:
        self._matches += count
        return np.arange(self._matches - count, self._matches)


def saturate(generator: Generator, calls: Iterator[Call], callers: int, seconds: float) -> Outcome:
    """A closed loop, after a short one that opens the service's own connections."""
    generator.closed_loop(calls, callers=callers // 4 or 1, seconds=seconds * _WARM_UP_SHARE)
    return generator.closed_loop(calls, callers=callers, seconds=seconds)


def submit_all(client: Client, request: pb.SubmitScoresRequest) -> pb.SubmitScoresResponse:
    reply: pb.SubmitScoresResponse = client.call(request)
    if reply.failures:
        raise RankbandError(f"the service refused an event: {reply.failures[0].message}")
    return reply


def wait_until_frozen(
    send: Callable[[admin.ListBoardsRequest], admin.ListBoardsResponse],
    name: str,
    season: str = "season-1",
    seconds: float = 600,
    pause: Callable[[], bool | None] = lambda: time.sleep(0.25),
) -> bool:
    """`pause` runs between looks. If it returns True, the wait is given up, and this is False."""
    deadline = time.monotonic() + seconds
    while any(
        board.ref.period == season and board.state != admin.BOARD_STATE_FROZEN
        for board in send(admin.ListBoardsRequest(leaderboard=name, kind="season")).boards
    ):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{season} of {name} did not freeze in time")
        if pause():
            return False
    return True
