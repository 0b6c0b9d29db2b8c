"""A little of everything that callers and operators do, over players who stay the same.

It goes through real clients, since leaks hide behind streams, cancellations and reconnections.
"""

import asyncio
import itertools
import random
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

import grpc
import httpx
import numpy as np

from benchmarks.boards import warm_up
from loadtest.driver import Driver, wait_until_frozen
from loadtest.players import spread_scores
from loadtest.service import OwnService
from rankband import AsyncClient
from rankband.client.wire import headers_for
from rankband.v1 import admin_pb2 as admin
from rankband.v1 import leaderboard_pb2 as pb
from rankband.v1.leaderboard_pb2_grpc import LeaderboardServiceStub

Activity = Callable[[], Awaitable[object]]

_NAME = "soak"
_BOARD = pb.BoardRef(leaderboard=_NAME)
_REGIONS = "eu", "us"
# Later seasons are not read: each would add to the archive's cache, which takes hours to fill.
_FROZEN_SEASON = "season-1"
_FREEZE_SECONDS = 60
# An event is a row itself and one on each of its four boards, so 30,000 players give the
# 600,000 rows that fill SQLite's backlog. Their ranks are then more than a router remembers.
_WARMING_PASSES = 4
# Channels share one connection otherwise.
_OWN_CONNECTION = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]


def set_up(service: OwnService, players: int) -> Driver:
    """Its client is closed afterwards, so the driver can only make up players and events."""
    with service.client() as client:
        client.create(
            _NAME, periods=["all", "season"], regions=_REGIONS, grace=timedelta(0), partitions=2
        )
        driver = Driver(client, _NAME)
        names = driver.names(np.arange(players))
        client.put_profiles(_profile(name, random.sample(names, 3)) for name in names)
        driver.fill(spread_scores(players, 0))
    warm_up(driver, service, _WARMING_PASSES - 1)
    return driver


def _profile(player: str, friends: list[str]) -> pb.Profile:
    name, region = f"Name {random.randrange(10**9):09}", _REGIONS[ord(player[0]) % len(_REGIONS)]
    return pb.Profile(player_id=player, display_name=name, region=region, friend_ids=friends)


class MixedLoad:
    def __init__(
        self,
        service: OwnService,
        clients: Sequence[AsyncClient],
        http: httpx.AsyncClient,
        driver: Driver,
    ) -> None:
        """`clients` has one for each router."""
        self._service, self._clients, self._http = service, clients, http
        self._driver = driver
        self._random = random.Random(0)
        self._numbers, self._seasons = itertools.count(), itertools.count(1)

    def paced_activities(self) -> dict[Activity, float]:
        """Each with how often it starts in a second."""
        return {
            self.submit: 5,
            self.submit_twice_at_once: 1,
            self.submit_batch: 0.5,
            self.read: 10,
            self.read_and_write_by_http: 1,
            self.cancel_calls: 1,
            self.connect_and_leave: 1,
            self.watch: 0.5,
            self.watch_by_http: 0.5,
            self.change_profiles: 0.5,
        }

    async def warm_up(self) -> None:
        """Fills the buffers that have a bound, whose growth would pass for a leak."""
        players = self._driver.names(np.arange(self._driver.players))
        await self.operate()
        for client in self._clients:
            for period in (_FROZEN_SEASON, *["all"] * _WARMING_PASSES):
                await client.ranks(_NAME, players, period=period)
            async for _ in client.entries(_NAME, period=_FROZEN_SEASON):
                pass

    async def operate(self) -> None:
        client, event = self._client(), self._event()
        await client.submit(_NAME, event)
        await client.void(_NAME, event.player_id, event.match_id)
        await client.call(admin.RebalanceRequest(board=_BOARD, now=True))
        await self._end_season(client)
        passing = f"passing-{next(self._numbers)}"
        await client.create(passing)
        await client.submit_many(passing, self._driver.events(200))
        for reader in self._clients:
            await reader.top(passing)
        await client.call(admin.DeleteLeaderboardRequest(leaderboard=passing, force=True))
        await client.call(admin.GetStatusRequest())

    async def submit(self) -> None:
        await self._client().submit(_NAME, self._event())

    async def submit_twice_at_once(self) -> None:
        event = self._event()
        await asyncio.gather(*(self._client().submit(_NAME, event) for _ in range(2)))

    async def submit_batch(self) -> None:
        request = pb.SubmitScoresRequest(leaderboard=_NAME, events=self._driver.events(20))
        for _ in ("first try", "retry"):
            if failures := (await self._client().call(request)).failures:
                raise ValueError(failures[0].message)

    async def read(self) -> None:
        client, player, some = self._client(), self._driver.anyone(), self._driver.some(100)
        region = self._random.choice(("", *_REGIONS))
        offset = self._random.randrange(self._driver.players)
        reads: list[Activity] = [
            lambda: client.rank(_NAME, player, region=region),
            lambda: client.rank(_NAME, player, neighbors=4, period="season"),
            lambda: client.rank(_NAME, player, neighbors=4, period=_FROZEN_SEASON),
            lambda: client.ranks(_NAME, some),
            lambda: client.top(_NAME, self._random.randint(1, 100), region=region),
            lambda: client.top(_NAME, offset=offset, metadata=True),
            lambda: client.friends(_NAME, player),
            lambda: client.standings(player, [_NAME]),
            lambda: client.distribution(_NAME),
            lambda: client.profile(player),
            lambda: client.call(pb.GetHistoryRequest(leaderboard=_NAME, player_id=player)),
            lambda: client.call(pb.GetFormatRequest(leaderboard=_NAME)),
        ]
        await self._random.choice(reads)()

    async def read_and_write_by_http(self) -> None:
        event = self._event()
        fields = {"player_id": event.player_id, "match_id": event.match_id, "points": event.points}
        body = {"leaderboard": _NAME, "event": fields}
        (await self._http.post(self._url("scores"), json=body)).raise_for_status()
        rank = self._url(f"boards/{_NAME}/rank/{event.player_id}")
        (await self._http.get(rank, headers={"connection": "close"})).raise_for_status()

    async def cancel_calls(self) -> None:
        client, some = self._client(), self._driver.some(300)
        for call in (
            client.submit(_NAME, self._event()),
            client.ranks(_NAME, some),
        ):
            with suppress(TimeoutError):
                await asyncio.wait_for(call, self._random.uniform(0.0002, 0.002))

    async def connect_and_leave(self) -> None:
        """It hangs up on a watch that is still open."""
        address = self._random.choice(self._service.addresses)
        async with grpc.aio.insecure_channel(address, _OWN_CONNECTION) as channel:
            watch = LeaderboardServiceStub(channel).WatchTop(
                pb.WatchTopRequest(board=_BOARD), metadata=headers_for(self._service.key)
            )
            await watch.read()

    async def watch(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._random.uniform(0.2, 1.8)):
                limit = self._random.randint(1, 50)
                async for _ in self._client().watch(_NAME, limit, period="season"):
                    pass

    async def watch_by_http(self) -> None:
        async with self._http.stream("GET", self._url(f"boards/{_NAME}/watch")) as response:
            await anext(response.raise_for_status().aiter_lines())

    async def change_profiles(self) -> None:
        some = self._driver.some
        await self._client().put_profiles(_profile(player, some(3)) for player in some(10))

    async def _end_season(self, client: AsyncClient) -> None:
        season = f"season-{next(self._seasons)}"
        await client.rollover(_NAME, season)
        loop = asyncio.get_running_loop()

        def send(request: admin.ListBoardsRequest) -> Any:
            """A blocking client's own connection would show among the open files."""
            return asyncio.run_coroutine_threadsafe(client.call(request), loop).result()

        await asyncio.to_thread(wait_until_frozen, send, _NAME, season, _FREEZE_SECONDS)

    def _event(self) -> pb.ScoreEvent:
        return self._driver.events(1)[0]

    def _client(self) -> AsyncClient:
        return self._random.choice(self._clients)

    def _url(self, path: str) -> str:
        return f"http://{self._random.choice(self._service.http_addresses)}/v1/{path}"
