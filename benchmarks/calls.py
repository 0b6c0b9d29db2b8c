"""Each call's latency for a lone caller: through gRPC's stubs, HTTP and the Python client."""

import http.client
import itertools
import json
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import click
import grpc
import numpy as np
from google.protobuf.json_format import ParseDict

from benchmarks import http1
from benchmarks.boards import cluster_option
from benchmarks.markdown import table
from loadtest.driver import BATCH, FIRST_MATCH, Driver
from loadtest.players import spread_scores
from loadtest.service import OwnService, own_service
from rankband import Client, event
from rankband.client.wire import CALLS, headers_for, open_channel
from rankband.v1 import admin_pb2 as admin
from rankband.v1 import leaderboard_pb2 as pb
from rankband.v1.admin_pb2_grpc import AdminServiceStub
from rankband.v1.leaderboard_pb2_grpc import LeaderboardServiceStub

_NAME, _SMALL, _METADATA = "calls", "small", "replay"
_TRACKS = [f"track-{number}" for number in range(400)]
_EXPORTED = 1_000
_ROUNDS = 3

# Makes a request ready, and gives what sends it and decodes the reply. Only that is timed.
Interface = Callable[[Any], Callable[[], Any]]


class LoneCall(NamedTuple):
    label: str
    request: Callable[[], Any]
    is_right: Callable[[Any], object] = lambda reply: True


def _by_stubs(channel: grpc.Channel, key: str | None) -> Interface:
    methods = vars(LeaderboardServiceStub(channel)) | vars(AdminServiceStub(channel))

    def prepare(request: Any) -> Callable[[], Any]:
        send = partial(methods[CALLS[type(request)].name], request, metadata=headers_for(key))
        if isinstance(request, pb.WatchTopRequest):
            return lambda: next(send())
        return (lambda: [*send()][-1]) if isinstance(request, pb.ExportBoardRequest) else send

    return prepare


def _by_http(connection: http.client.HTTPConnection, key: str | None) -> Interface:
    def send(request: Any, verb: str, path: str, body: str) -> Any:
        connection.request(verb, path, body or None, dict(headers_for(key)))
        if (response := connection.getresponse()).status != 200:
            raise click.ClickException(f"{path} failed: {response.read().decode()}")
        if isinstance(request, pb.WatchTopRequest):
            with closing(connection):
                return json.loads(response.readline().removeprefix(b"data: "))
        return json.loads(response.read().removeprefix(b"data: "))

    return lambda request: partial(send, request, *http1.route(request))


def _by_client(client: Client) -> Interface:
    def prepare(request: Any) -> Callable[[], Any]:
        if isinstance(request, pb.WatchTopRequest):
            return lambda: next(client.watch(request.board.leaderboard))
        if isinstance(request, pb.ExportBoardRequest):
            return lambda: list(client.export(request.board.leaderboard))
        return partial(client.call, request)

    return prepare


def _medians(call: LoneCall, interfaces: list[Interface], seconds: float) -> list[float]:
    """In milliseconds. The interfaces take turns, to meet the same noise."""
    request = call.request()
    by_stubs = interfaces[0](request)()
    by_http = ParseDict(interfaces[1](call.request())(), type(by_stubs)())
    if not (call.is_right(by_stubs) and call.is_right(by_http)):
        raise click.ClickException(f"a wrong reply to {call.label}")
    times: list[list[float]] = [[] for _ in interfaces]
    for prepare, taken in [*zip(interfaces, times, strict=True)] * _ROUNDS:
        until = time.perf_counter() + seconds / _ROUNDS
        while time.perf_counter() < until or not taken:
            send = prepare(call.request())
            started = time.perf_counter()
            send()
            taken.append(1e3 * (time.perf_counter() - started))
    return list(map(statistics.median, times))


def _set_up(client: Client, players: int) -> tuple[Driver, str]:
    """Also gives a player who has a long history, and is on every track."""
    tiers = [admin.Tier(name="gold", top_percent=5), admin.Tier(name="silver")]
    client.create(_NAME, regions=["eu"], tiers=tiers)
    driver = Driver(client, _NAME)
    driver.fill(spread_scores(players, 0), metadata=_METADATA)
    regulars = driver.names(np.arange(20))
    client.submit_many(_NAME, (event(regulars[0], 1, metadata=_METADATA) for _ in range(200)))
    driver.rebalance()
    client.create(_SMALL)
    Driver(client, _SMALL).fill(spread_scores(_EXPORTED, 0))
    for track in _TRACKS:
        client.create(track)
        client.submit_many(track, (event(one, 1) for one in regulars))
    time.sleep(2)
    return driver, regulars[0]


def _reads(driver: Driver, regular: str) -> Iterator[LoneCall]:
    board, anyone, some = driver.board, driver.anyone, partial(driver.some, BATCH)

    def page() -> pb.GetTopRequest:
        offset = int(driver.random.integers(driver.players))
        return pb.GetTopRequest(board=board, offset=offset, include_metadata=True)

    def batched(suffix: str, metadata: str) -> Iterator[LoneCall]:
        fields: dict[str, Any] = {"board": board, "include_metadata": bool(metadata)}
        yield LoneCall(
            f"{BATCH} ranks{suffix}",
            lambda: pb.GetRanksRequest(player_ids=some(), **fields),
            lambda reply: [one.metadata for one in reply.entries] == [metadata] * BATCH,
        )
        yield LoneCall(
            f"{BATCH} friends{suffix}",
            lambda: pb.GetFriendsBoardRequest(player_id=anyone(), friend_ids=some(), **fields),
            lambda reply: reply.friends[BATCH - 1].entry.metadata == metadata,
        )

    yield LoneCall(
        "rank", lambda: pb.GetRankRequest(board=board, player_id=anyone()), lambda r: r.entry.rank
    )
    yield LoneCall(
        "top 100", lambda: pb.GetTopRequest(board=board, limit=100), lambda r: len(r.entries) == 100
    )
    yield LoneCall("any page of 10, with metadata", page, lambda reply: reply.entries[0].metadata)
    yield from batched("", "")
    yield from batched(", with metadata", _METADATA)
    yield LoneCall(
        "distribution",
        lambda: pb.GetDistributionRequest(board=board),
        lambda reply: sum(bucket.players for bucket in reply.buckets) == driver.players,
    )
    yield LoneCall(
        "history, 100 events",
        lambda: pb.GetHistoryRequest(leaderboard=_NAME, player_id=regular),
        lambda reply: len(reply.events) == 100,
    )
    matches = [FIRST_MATCH] * BATCH
    yield LoneCall(
        f"finding {BATCH} events",
        lambda: pb.FindEventsRequest(leaderboard=_NAME, player_ids=some(), match_ids=matches),
        lambda reply: len(reply.events) == BATCH,
    )
    tracks = [pb.BoardRef(leaderboard=track) for track in _TRACKS]
    yield LoneCall(
        f"one player on {len(tracks)} boards",
        lambda: pb.GetPlayerRanksRequest(player_id=regular, boards=tracks),
        lambda reply: sum(one.entry.rank > 0 for one in reply.results) == len(tracks),
    )
    yield LoneCall(
        "a watch's first top", lambda: pb.WatchTopRequest(board=board), lambda r: r.entries
    )
    yield LoneCall(
        f"export of {_EXPORTED:,} players",
        lambda: pb.ExportBoardRequest(board=pb.BoardRef(leaderboard=_SMALL)),
        lambda reply: len(reply.entries) == _EXPORTED,
    )


def _writes(driver: Driver) -> Iterator[LoneCall]:
    names = (f"Name {number}" for number in itertools.count())

    def profiles() -> pb.PutProfilesRequest:
        some = [pb.Profile(player_id=one, display_name=next(names)) for one in driver.some(100)]
        return pb.PutProfilesRequest(profiles=some)

    def moderation(label: str, kind: Any, **fields: str) -> LoneCall:
        return LoneCall(label, lambda: kind(player_id=driver.anyone(), **fields))

    yield LoneCall(
        "submit, with a region",
        lambda: pb.SubmitScoreRequest(leaderboard=_NAME, event=driver.events(1, region="eu")[0]),
        lambda reply: len(reply.results) == 2,
    )
    yield LoneCall("100 profiles", profiles)
    yield moderation("void", admin.VoidScoreRequest, leaderboard=_NAME, match_id=FIRST_MATCH)
    yield moderation("ban on one leaderboard", admin.BanPlayerRequest, leaderboard=_NAME)
    yield moderation(f"erase, among {len(_TRACKS) + 2} leaderboards", admin.ErasePlayerRequest)


def _rows(service: OwnService, players: int, seconds: float) -> Iterator[list[object]]:
    address, key = service.addresses[0], service.key
    with (
        open_channel(grpc, address, None) as channel,
        closing(http.client.HTTPConnection(service.http_addresses[0])) as connection,
        # One router, as the other interfaces have.
        Client(address, key, timeout=60) as client,
    ):
        interfaces = [_by_stubs(channel, key), _by_http(connection, key), _by_client(client)]
        medians = partial(_medians, interfaces=interfaces, seconds=seconds)
        driver, regular = _set_up(client, players)
        window = LoneCall(
            "rank, 4 neighbors a side",
            lambda: pb.GetRankRequest(board=driver.board, player_id=driver.anyone(), neighbors=4),
            lambda reply: len(reply.window) == 9,
        )
        yield [f"{window.label}, without profiles", *medians(window)]
        client.put_profiles(
            pb.Profile(player_id=one, display_name=f"Name {one[:8]}", avatar_url=f"/avatars/{one}")
            for one in driver.names(np.arange(players))
        )
        # The service hangs up on a connection that has been idle for so long.
        connection.close()
        for call in (window, *_reads(driver, regular), *_writes(driver)):
            yield [call.label, *medians(call)]


@click.command(help=__doc__)
@click.option(
    "--players",
    "sizes",
    type=click.IntRange(1_000, 50_000_000),
    multiple=True,
    default=[1_000, 1_000_000],
)
@click.option("--seconds", type=click.FloatRange(0.01, 60), default=0.7, help="For each figure.")
@cluster_option
def calls(sizes: tuple[int, ...], seconds: float, cluster: bool) -> None:
    for players in sizes:
        with own_service(cluster) as service:
            heads = f"median ms, {players:,} players", "gRPC", "HTTP", "client"
            click.echo(table(heads, _rows(service, players, seconds)))
