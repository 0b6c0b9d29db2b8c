"""Times each call through gRPC, HTTP and the client, for one caller at a time.

Run it with `make benchmark-calls`.
"""

import http.client
import itertools
import json
import random
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlencode

import click
import numpy as np
from google.protobuf.json_format import MessageToDict

from loadtest.filling import FIRST_MATCH, fill, rebalance
from loadtest.own_service import OwnService, own_service
from loadtest.players import as_names, spread_scores
from rankband import Client, event
from rankband.client.wire import CALLS
from rankband.v1 import admin_pb2 as admin
from rankband.v1 import leaderboard_pb2 as pb

_NAME = "benchmark"
_BOARD = pb.BoardRef(leaderboard=_NAME)
_TRACKS = [f"track-{number}" for number in range(400)]
_FRIENDS = 500
_SECONDS_EACH = 0.7
_ROUNDS = 3


class Case(NamedTuple):
    label: str
    request: Callable[[], Any]
    # Under the board's path for a GET, whose query comes from the request. A whole path is a POST.
    path: str


class CallBenchmark:
    def __init__(self, service: OwnService, client: Client, size: int) -> None:
        self._client = client
        self._http = http.client.HTTPConnection(service.http_address)
        self._headers = {"authorization": f"Bearer {service.key}"}
        self._random = random.Random(size)
        self._players = as_names(np.arange(size))
        self._numbers = itertools.count()

    def run(self) -> None:
        self._fill()
        window = Case("rank, 4 neighbors a side", lambda: self._rank(neighbors=4), "rank/{player}")
        without_names = self._time(window)
        self._client.put_profiles(
            pb.Profile(player_id=one, display_name=f"Name {one[:8]}", avatar_url=f"/avatars/{one}")
            for one in self._players
        )
        click.echo(
            f"{f'{len(self._players):,} players':32}{'gRPC':>8}{'HTTP':>8}{'client':>8}  x rank"
        )
        rank = 0.0
        for case in (*self._reads(), window, *self._writes()):
            times = self._time(case)
            rank = rank or times[0]
            cells = "".join(f"{ms:8.2f}" for ms in times)
            click.echo(f"{case.label:32}{cells}{times[0] / rank:8.1f}")
            if case is window:
                ratios = (a / b for a, b in zip(times, without_names, strict=True))
                click.echo(
                    f"{'  x that without profiles':32}" + "".join(f"{r:8.2f}" for r in ratios)
                )

    def _fill(self) -> None:
        tiers = [admin.Tier(name="gold", top_percent=5), admin.Tier(name="silver")]
        self._client.create(_NAME, regions=["eu"], tiers=tiers)
        scores = spread_scores(len(self._players), 0)
        fill(self._client.call, _NAME, scores, metadata="replay")
        self._client.submit_many(_NAME, (event(self._players[0], 1) for _ in range(200)))
        rebalance(self._client, _NAME)
        for track in _TRACKS:
            self._client.create(track)
            self._client.submit_many(track, (event(one, 1) for one in self._players[:20]))
        time.sleep(2)

    def _reads(self) -> Iterator[Case]:
        first, tracks = self._players[0], [pb.BoardRef(leaderboard=track) for track in _TRACKS]
        history = partial(pb.GetHistoryRequest, leaderboard=_NAME, player_id=first)
        ranks = partial(pb.GetPlayerRanksRequest, player_id=first, boards=tracks)
        yield Case("rank", self._rank, "rank/{player}")
        yield Case("top 100", lambda: pb.GetTopRequest(board=_BOARD, limit=100), "top")
        yield Case("any page of 10, with metadata", self._page, "top")
        yield Case(f"{_FRIENDS} friends", self._friends, f"/v1/boards/{_NAME}/friends/{{player}}")
        yield Case("distribution", lambda: pb.GetDistributionRequest(board=_BOARD), "distribution")
        yield Case("history, 100 events", history, "history/{player}")
        yield Case(f"one player on {len(tracks)} boards", ranks, "/v1/ranks")
        yield Case("a watch's first top", lambda: pb.WatchTopRequest(board=_BOARD), "watch")

    def _writes(self) -> Iterator[Case]:
        def moderation(label: str, kind: Any, **fields: str) -> Case:
            path = f"/v1/admin/{CALLS[kind].name}"
            return Case(label, lambda: kind(player_id=self._anyone(), **fields), path)

        yield Case("submit, with a region", self._submit, "/v1/scores")
        yield Case("100 profiles", self._profiles, "/v1/profiles")
        yield moderation("void", admin.VoidScoreRequest, leaderboard=_NAME, match_id=FIRST_MATCH)
        yield moderation("ban on one leaderboard", admin.BanPlayerRequest, leaderboard=_NAME)
        yield moderation(f"erase, among {len(_TRACKS) + 1} leaderboards", admin.ErasePlayerRequest)

    def _rank(self, neighbors: int = 0) -> pb.GetRankRequest:
        return pb.GetRankRequest(board=_BOARD, player_id=self._anyone(), neighbors=neighbors)

    def _page(self) -> pb.GetTopRequest:
        offset = self._random.randrange(len(self._players))
        return pb.GetTopRequest(board=_BOARD, offset=offset, include_metadata=True)

    def _friends(self) -> pb.GetFriendsBoardRequest:
        friends = self._random.sample(self._players, _FRIENDS)
        return pb.GetFriendsBoardRequest(board=_BOARD, player_id=self._anyone(), friend_ids=friends)

    def _submit(self) -> pb.SubmitScoreRequest:
        return pb.SubmitScoreRequest(leaderboard=_NAME, event=event(self._anyone(), 1, region="eu"))

    def _profiles(self) -> pb.PutProfilesRequest:
        name, some = f"Name {next(self._numbers)}", self._random.sample(self._players, 100)
        profiles = [pb.Profile(player_id=player, display_name=name) for player in some]
        return pb.PutProfilesRequest(profiles=profiles)

    def _anyone(self) -> str:
        return self._random.choice(self._players)

    def _time(self, case: Case) -> list[float]:
        """Each interface's median, in milliseconds. They take turns, to meet the same noise."""
        ways: list[Callable[[Any], Callable[[], object]]]
        ways = [self._by_grpc, partial(self._by_http, case), self._by_client]
        times: list[list[float]] = [[] for _ in ways]
        for _, (prepare, taken) in itertools.product(range(_ROUNDS), zip(ways, times, strict=True)):
            until = time.perf_counter() + _SECONDS_EACH / _ROUNDS
            while time.perf_counter() < until:
                send = prepare(case.request())
                started = time.perf_counter()
                send()
                taken.append(1e3 * (time.perf_counter() - started))
        return list(map(statistics.median, times))

    def _by_grpc(self, request: Any) -> Callable[[], object]:
        name = CALLS[type(request)].name
        call = self._client.call
        return (lambda: next(call(request))) if name == "WatchTop" else partial(call, request)

    def _by_client(self, request: Any) -> Callable[[], object]:
        if isinstance(request, pb.WatchTopRequest):
            return lambda: next(self._client.watch(_NAME))
        return partial(self._client.call, request)

    def _by_http(self, case: Case, request: Any) -> Callable[[], object]:
        fields = MessageToDict(request, preserving_proto_field_name=True)
        path, body = case.path.format(player=fields.get("player_id")), None
        verb = "POST" if path.startswith("/") else "GET"
        if verb == "GET":
            fields.pop("board", None)
            path = f"/v1/boards/{_NAME}/{path}?{urlencode(fields)}"
        else:
            body = json.dumps(fields)

        def send() -> None:
            self._http.request(verb, path, body, self._headers)
            response = self._http.getresponse()
            assert response.status == 200, response.read()
            if isinstance(request, pb.WatchTopRequest):
                response.readline()
                self._http.close()
            else:
                json.load(response)

        return send


@click.command()
@click.option("--players", "sizes", type=click.IntRange(1_000, 50_000_000), multiple=True)
@click.option("--cluster", is_flag=True, help="On `local-cluster` instead of `serve`.")
def main(sizes: tuple[int, ...], cluster: bool) -> None:
    for size in sizes or (1_000, 1_000_000):
        with (
            own_service(cluster) as service,
            # One router, as the other interfaces have.
            Client(service.grpc_address, service.key, timeout=60) as client,
        ):
            CallBenchmark(service, client, size).run()


if __name__ == "__main__":
    main()
