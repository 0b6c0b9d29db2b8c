"""Each call's highest rate on less usual inputs and over HTTP, as a share of the usual one.

Run it with `make benchmark-variations`.
"""

import itertools
import json
import random
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import click
import numpy as np
import uvloop
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from loadtest.filling import fill, rebalance
from loadtest.freezing import wait_until_frozen
from loadtest.generator import http1
from loadtest.generator.wire import Generator, call_of
from loadtest.markdown import table
from loadtest.own_service import OwnService, own_service
from loadtest.players import ID_BYTES, as_names, spread_scores
from loadtest.stock_calls import BANDS, BATCH, BATCH_CALLERS, CALLERS
from rankband import Client
from rankband.v1 import leaderboard_pb2 as pb

# More calls a second than any is answered at, so that no write is sent twice.
_PREPARED_PER_SECOND = 40_000


class Variant:
    """A leaderboard of its own, filled, and random calls for it."""

    def __init__(
        self, client: Client, name: str, players: int, id_bytes: int = ID_BYTES, **rules: Any
    ) -> None:
        self._random, self._matches = random.Random(name), itertools.count()
        self._players = as_names(np.arange(players), id_bytes)
        self._is_for_wins = name == "wins"
        self.name, self.board = name, pb.BoardRef(leaderboard=name)
        client.create(name, **rules)
        scores = np.ones(players, np.int32) if self._is_for_wins else spread_scores(players, 0)
        fill(client.call, name, scores, id_bytes=id_bytes)
        for listed in client.boards(name):
            rebalance(client, name, BANDS, listed.ref.period)

    def _event(self, player: str) -> pb.ScoreEvent:
        points = 1 if self._is_for_wins else self._random.randint(1, 50)
        match = f"{next(self._matches) * 0x9E3779B97F4A7C15 % 2**64:016x}"
        return pb.ScoreEvent(player_id=player, match_id=match, points=points)

    def _anyone(self) -> str:
        return self._random.choice(self._players)

    def submit(self) -> Message:
        return pb.SubmitScoreRequest(leaderboard=self.name, event=self._event(self._anyone()))

    def submit_for_one(self) -> Message:
        return pb.SubmitScoreRequest(leaderboard=self.name, event=self._event(self._players[0]))

    def submit_batch(self) -> Message:
        events = [self._event(self._anyone()) for _ in range(BATCH)]
        return pb.SubmitScoresRequest(leaderboard=self.name, events=events)

    def rank(self, neighbors: int = 0) -> Message:
        return pb.GetRankRequest(board=self.board, player_id=self._anyone(), neighbors=neighbors)

    def rank_of_nobody(self) -> Message:
        return pb.GetRankRequest(board=self.board, player_id=f"not {self._anyone()}")

    def window(self) -> Message:
        return self.rank(4)

    def top(self) -> Message:
        return pb.GetTopRequest(board=self.board, limit=10)

    def early_page(self) -> Message:
        return pb.GetTopRequest(board=self.board, limit=10, offset=self._random.randint(1, 100))

    def any_page(self) -> Message:
        offset = self._random.randrange(len(self._players))
        return pb.GetTopRequest(board=self.board, limit=10, offset=offset)


Make = Callable[[], Message]


class Rates:
    def __init__(self, service: OwnService, seconds: float) -> None:
        self._service, self._seconds = service, seconds

    def _prepared(self, make: Make) -> list[Message]:
        items = BATCH // 3 if isinstance(make(), pb.SubmitScoresRequest) else 1
        return [make() for _ in range(int(self._seconds * _PREPARED_PER_SECOND / items) + 1)]

    def by_grpc(self, make: Make) -> float:
        requests = self._prepared(make)
        is_batch = isinstance(requests[0], pb.SubmitScoresRequest)
        generator = Generator(self._service.target())
        calls = itertools.cycle(list(map(call_of, requests)))
        callers = BATCH_CALLERS if is_batch else CALLERS
        outcome = generator.closed_loop(calls, callers=callers, seconds=self._seconds)
        if outcome.statuses.keys() != {"OK"}:
            raise click.ClickException(f"calls failed: {dict(outcome.statuses)}")
        return outcome.per_second * (BATCH if is_batch else 1)

    def by_http(self, make: Make) -> float:
        requests = itertools.cycle(list(map(self._as_http, self._prepared(make))))
        address, seconds = self._service.http_address, self._seconds
        outcome = uvloop.run(http1.closed_loop(address, requests, callers=CALLERS, seconds=seconds))
        if outcome.statuses.keys() != {"200"}:
            raise click.ClickException(f"calls failed: {dict(outcome.statuses)}")
        return outcome.per_second

    def _as_http(self, request: Any) -> bytes:
        body = ""
        if isinstance(request, pb.SubmitScoreRequest):
            line, body = "POST /v1/scores", json.dumps(MessageToDict(request))
        elif isinstance(request, pb.GetTopRequest):
            line = f"GET /v1/boards/{request.board.leaderboard}/top"
        else:
            line = f"GET /v1/boards/{request.board.leaderboard}/rank/{request.player_id}"
            line += f"?neighbors={request.neighbors}" * bool(request.neighbors)
        headers = f"authorization: Bearer {self._service.key}\r\ncontent-length: {len(body)}"
        return f"{line} HTTP/1.1\r\nhost: localhost\r\n{headers}\r\n\r\n{body}".encode()


def _rows(client: Client, rates: Rates, players: int) -> Iterator[list[object]]:
    def row(what: str, usual: Make, unusual: Make | None = None) -> list[object]:
        """The usual one is measured anew each time, since a machine's speed drifts."""
        before = rates.by_grpc(usual)
        rate = rates.by_grpc(unusual) if unusual else rates.by_http(usual)
        return [what, round(before), round(rate), f"{rate / before:.2f}"]

    usual = Variant(client, "usual", players)
    for what, make in (("rank", usual.rank), ("window", usual.window), ("top 10", usual.top)):
        yield row(f"{what} over HTTP", make)
    yield row("submit over HTTP", usual.submit)
    yield row(
        "a page of 10 at any depth, against one near the top", usual.early_page, usual.any_page
    )
    yield row("rank of a player who has no score", usual.rank, usual.rank_of_nobody)
    yield row("submit, all for one player", usual.submit, usual.submit_for_one)
    wins = Variant(client, "wins", players)
    yield row("rank, with one point a win", usual.rank, wins.rank)
    yield row("batched submit, with one point a win", usual.submit_batch, wins.submit_batch)
    long_ids = Variant(client, "long-ids", players, id_bytes=128)
    yield row("rank, with 128-byte ids", usual.rank, long_ids.rank)
    yield row("batched submit, with 128-byte ids", usual.submit_batch, long_ids.submit_batch)
    four = Variant(client, "four", players, periods=["all", "daily", "weekly", "monthly"])
    yield row("submit, counting on four boards", usual.submit, four.submit)
    yield row("batched submit, counting on four boards", usual.submit_batch, four.submit_batch)
    frozen = Variant(client, "frozen", players, periods=["season"], grace=timedelta(0))
    client.rollover("frozen", "season-1")
    frozen.board.period = "season-1"
    wait_until_frozen(client.call, "frozen")
    yield row("rank on a frozen board", usual.rank, frozen.rank)
    yield row("window on a frozen board", usual.window, frozen.window)


@click.command(help=__doc__)
@click.option("--players", type=click.IntRange(1_000, 10**7), default=300_000, show_default=True)
@click.option("--seconds", type=click.FloatRange(0.05, 30), default=2.0, show_default=True)
def main(players: int, seconds: float) -> None:
    with own_service(cluster=False) as service, service.client() as client:
        rows = list(_rows(client, Rates(service, seconds), players))
    click.echo(table(["", "the usual, a second", "this", "ratio"], rows))


if __name__ == "__main__":
    main()
