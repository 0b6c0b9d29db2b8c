"""One plain board that can grow, and endless calls of one kind about its players."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from google.protobuf.message import Message

from loadtest.bodies import ANY_EVENT, ANY_PLAYER, Template
from loadtest.players import as_ids, as_names, draw_points, spread_scores
from loadtest.suite.deployment import submit
from loadtest.wire import Call
from rankband import Client, limits
from rankband.v1 import admin_pb2 as admin
from rankband.v1 import leaderboard_pb2 as pb

_NAME = "stock"
_BOARD = pb.BoardRef(leaderboard=_NAME)
_FILLERS = 4
_PLAYERS_AT_A_TIME = 500


class StockBoard:
    def __init__(self, client: Client, partitions: int = 1) -> None:
        self._client = client
        self._random = np.random.default_rng(0)
        self._matches = 0
        self.players = 0
        client.create(_NAME, partitions=partitions)

    def grow_to(self, players: int) -> None:
        """Newcomers go in the order of their ids, so that neighbors in the ledger share a page."""
        if players <= self.players:
            return
        numbers = np.arange(self.players, players)
        batches = -(-len(numbers) // limits.BATCH_EVENTS)
        # The first eight digits, as a number, sort far faster than the ids.
        starts = [
            as_ids(some).view(">u8")[:, 0].copy() for some in np.array_split(numbers, batches)
        ]
        in_order = numbers[np.argsort(np.concatenate(starts))]

        def send(some: np.ndarray) -> None:
            request = pb.SubmitScoresRequest(leaderboard=_NAME)
            scores = spread_scores(len(some), seed=int(some[0])).tolist()
            for player, points in zip(as_names(some), scores, strict=True):
                request.events.add(player_id=player, match_id="earlier", points=points)
            submit(self._client, request)

        with ThreadPoolExecutor(_FILLERS) as fillers:
            list(fillers.map(send, np.array_split(in_order, batches)))
        self.players = players

    def rebalance(self, bands: int) -> None:
        self._client.call(admin.RebalanceRequest(board=_BOARD, bands=bands))

    def submit_score(self) -> Iterator[Call]:
        return self._calls(pb.SubmitScoreRequest(leaderboard=_NAME, event=ANY_EVENT))

    def submit_scores(self, size: int) -> Iterator[Call]:
        request = pb.SubmitScoresRequest(leaderboard=_NAME, events=[ANY_EVENT] * size)
        return self._calls(request, size)

    def get_rank(self, neighbors: int) -> Iterator[Call]:
        request = pb.GetRankRequest(board=_BOARD, player_id=ANY_PLAYER, neighbors=neighbors)
        return self._calls(request)

    def get_ranks(self, size: int) -> Iterator[Call]:
        return self._calls(pb.GetRanksRequest(board=_BOARD, player_ids=[ANY_PLAYER] * size), size)

    def get_top(self, limit: int) -> Iterator[Call]:
        return self._calls(pb.GetTopRequest(board=_BOARD, limit=limit))

    def _calls(self, request: Message, players_each: int = 1) -> Iterator[Call]:
        template, shape = Template(request), (_PLAYERS_AT_A_TIME // players_each, players_each)
        while True:
            players = self._random.choice(self.players, shape, replace=False)
            matches = self._matches + np.arange(players.size)
            self._matches += players.size
            for body in template.fill(players, matches, draw_points(self._random, players.size)):
                yield Call(template.path, body)
