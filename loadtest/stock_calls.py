"""One plain board, and endless calls about its players that cost next to nothing to make."""

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from google.protobuf.message import Message

from loadtest.wire import Call, call_of
from rankband import Client, limits
from rankband.v1 import admin_pb2 as admin
from rankband.v1 import leaderboard_pb2 as pb

BANDS_PER_NODE = 8

_NAME = "stock"
_BOARD = pb.BoardRef(leaderboard=_NAME)
_FILLERS = 4
# Calls are built for this many random players, and then repeat.
_PLAYERS_IN_STOCK = 60_000
# Each write gets a new match id in place of this one, so that none is a duplicate.
_MATCH = "?" * 12


class StockBoard:
    def __init__(self, client: Client, partitions: int = 1) -> None:
        self._client = client
        self._random = np.random.default_rng(0)
        self._matches = itertools.count()
        self.players = 0
        client.create(_NAME, partitions=partitions)

    def grow_to(self, players: int) -> None:
        """Ids rise, so that the ledger only appends: that is the fastest way to fill it."""

        def send(start: int) -> None:
            request = pb.SubmitScoresRequest(leaderboard=_NAME)
            count = min(limits.BATCH_EVENTS, players - start)
            scores = np.random.default_rng(start).lognormal(5, 1.2, count).astype(int).tolist()
            for number, points in enumerate(scores, start):
                request.events.add(player_id=_id(number), match_id="first", points=points)
            if failures := self._client.call(request).failures:
                raise ValueError(f"an event was refused: {failures[0].message}")

        with ThreadPoolExecutor(_FILLERS) as fillers:
            list(fillers.map(send, range(self.players, players, limits.BATCH_EVENTS)))
        self.players = players

    def rebalance(self, bands: int) -> None:
        self._client.call(admin.RebalanceRequest(board=_BOARD, bands=bands))

    def submit_score(self) -> Iterator[Call]:
        return self._renewed(
            self._stock(lambda ids: pb.SubmitScoreRequest(leaderboard=_NAME, event=_event(ids[0])))
        )

    def submit_scores(self, size: int) -> Iterator[Call]:
        def request(ids: list[str]) -> Message:
            return pb.SubmitScoresRequest(leaderboard=_NAME, events=map(_event, ids))

        return self._renewed(self._stock(request, size))

    def get_rank(self, neighbors: int) -> Iterator[Call]:
        return self._stock(
            lambda ids: pb.GetRankRequest(board=_BOARD, player_id=ids[0], neighbors=neighbors)
        )

    def get_ranks(self, size: int) -> Iterator[Call]:
        return self._stock(lambda ids: pb.GetRanksRequest(board=_BOARD, player_ids=ids), size)

    def get_top(self, limit: int) -> Iterator[Call]:
        return itertools.repeat(call_of(pb.GetTopRequest(board=_BOARD, limit=limit)))

    def _stock(self, request: Callable[[list[str]], Message], size: int = 1) -> Iterator[Call]:
        count = min(self.players, _PLAYERS_IN_STOCK) // size
        chosen = self._random.choice(self.players, (count, size), replace=False).tolist()
        return itertools.cycle([call_of(request(list(map(_id, some)))) for some in chosen])

    def _renewed(self, calls: Iterator[Call]) -> Iterator[Call]:
        old = _MATCH.encode()
        for call, match in zip(calls, self._matches, strict=False):
            yield Call(call.path, call.body.replace(old, b"%0*d" % (len(old), match)))


def _id(number: int) -> str:
    return f"{number:024x}"


def _event(player: str) -> pb.ScoreEvent:
    return pb.ScoreEvent(player_id=player, match_id=_MATCH, points=1 + int(player, 16) % 100)
