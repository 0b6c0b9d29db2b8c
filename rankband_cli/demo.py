"""Plays a generated game on a running service, and says what to try."""

import asyncio
import os
import random
import shlex
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import cycle
from urllib.parse import quote

import click

from loadtest.game import Game
from rankband import limits
from rankband.client.blocking import Client
from rankband.errors import NotFound, Unavailable
from rankband.settings import DEFAULT_GRPC_PORT, HOST
from rankband.v1 import admin_pb2
from rankband.v1 import leaderboard_pb2 as pb
from rankband_cli.embedded.service import EmbeddedService

_LEADERBOARD = "arena"
_LEAGUE, _CLANS, _TIME_TRIAL = "ladder", "clans", "time-trial"
_DIVISIONS = "bronze", "silver", "gold"
_PLAYERS, _FEW_PLAYERS = 50_000, 300
_BANDS = 12
_TIERS = {"diamond": 0.02, "gold": 5, "silver": 25, "bronze": 100}
_MATCHES_PER_SECOND = 200
_TURNS_PER_SECOND = 10

# The next few matches of one leaderboard.
_Play = Callable[[], pb.SubmitScoresRequest]


async def play_demo(service: EmbeddedService) -> None:
    game = Game(_LEADERBOARD, _PLAYERS)
    with Client(f"{HOST}:{service.grpc_port}", service.admin_key) as client:
        arena = await asyncio.to_thread(_set_up_arena, client, game)
        smaller = _set_up_league, _set_up_clans, _set_up_time_trial
        others = [await asyncio.to_thread(set_up, client) for set_up in smaller]
        click.echo(_advice(service, game))
        # The game ends if someone deletes one of its leaderboards.
        with suppress(NotFound):
            for other in cycle(others):
                with suppress(Unavailable):
                    await asyncio.to_thread(client.call, arena())
                    await asyncio.to_thread(client.call, other())
                await asyncio.sleep(1 / _TURNS_PER_SECOND)


def _set_up_arena(client: Client, game: Game) -> _Play:
    tiers = [admin_pb2.Tier(name=name, top_percent=share) for name, share in _TIERS.items()]
    client.create(_LEADERBOARD, public=True, periods=["all", "daily"], tiers=tiers)
    for start in range(0, _PLAYERS, limits.BATCH_EVENTS):
        client.call(matches := game.first_matches(start, start + limits.BATCH_EVENTS))
        named = pb.PutProfilesRequest()
        for player in (event.player_id for event in matches.events):
            named.profiles.add(player_id=player, display_name=player.replace("-", " ").title())
        client.call(named)
    board = pb.BoardRef(leaderboard=_LEADERBOARD)
    client.call(admin_pb2.RebalanceRequest(board=board, bands=_BANDS, now=True))
    return partial(game.more_matches, _MATCHES_PER_SECOND // _TURNS_PER_SECOND)


def _set_up_league(client: Client) -> _Play:
    """It plays two seasons, so that the third has all three divisions."""
    game = Game(_LEAGUE, _FEW_PLAYERS, seed=1)
    league = admin_pb2.League(divisions=_DIVISIONS, cohort_size=20, promote=5, demote=5)
    client.create(_LEAGUE, public=True, periods=["season"], season_days=7, league=league)
    for season in "season-1", "season-2":
        client.call(game.first_matches(0, _FEW_PLAYERS))
        client.rollover(_LEAGUE, season)
    client.call(game.first_matches(0, _FEW_PLAYERS))
    return partial(game.more_matches, 3)


def _set_up_clans(client: Client) -> _Play:
    game = Game(_CLANS, _FEW_PLAYERS, seed=2)

    def for_clans(matches: pb.SubmitScoresRequest) -> pb.SubmitScoresRequest:
        for event in matches.events:
            event.groups.append(f"Clan {event.player_id.split('-')[1].title()}")
        return matches

    client.create(_CLANS, public=True, grouping="beside_global", group_totals=True)
    client.call(for_clans(game.first_matches(0, _FEW_PLAYERS)))
    return lambda: for_clans(game.more_matches(3))


def _set_up_time_trial(client: Client) -> _Play:
    game = Game(_TIME_TRIAL, _FEW_PLAYERS, seed=3)

    def as_laps(matches: pb.SubmitScoresRequest) -> pb.SubmitScoresRequest:
        for event in matches.events:
            event.points = 75_000 + 1_000_000 // (event.points + 20) + random.randrange(500)
        return matches

    schedule = admin_pb2.Schedule(cron="*/10 * * * *")
    # So that a round is under way.
    schedule.starts_at.FromDatetime(datetime.now(UTC) - timedelta(minutes=10))
    client.create(
        _TIME_TRIAL,
        public=True,
        operator="best",
        order="low_first",
        decimals=3,
        score_format="duration",
        schedule=schedule,
    )
    client.call(as_laps(game.first_matches(0, _FEW_PLAYERS)))
    return lambda: as_laps(game.more_matches(3))


def _advice(service: EmbeddedService, game: Game) -> str:
    on_path = shutil.which("rankband") == sys.argv[0]
    rankband = "rankband" if on_path else shlex.quote(os.path.relpath(sys.argv[0]))
    address = f"{HOST}:{service.grpc_port}"
    where = "" if service.grpc_port == DEFAULT_GRPC_PORT else f" --address {address}"
    pages = f"http://{HOST}:{service.http_port}"
    commands = [
        f"top {_LEADERBOARD}",
        f"rank {_LEADERBOARD} {game.players[0]} --neighbors 3",
        f"submit {_LEADERBOARD} you 250",
        f"top {_LEADERBOARD} --period daily",
        f"groups {_LEAGUE}",
        f"rank {_LEAGUE} {game.players[0]} --neighbors 100",
        f"status {_LEADERBOARD}",
        f"rebalance {_LEADERBOARD} --bands {2 * _BANDS}",
        f"verify {_LEADERBOARD}",
    ]
    return "\n".join(
        [
            f"\nRankband is ready: gRPC on {address}, HTTP on {HOST}:{service.http_port}",
            f"{_PLAYERS:,} generated players are playing on `{_LEADERBOARD}`, in {_BANDS} bands.",
            f"\nThe board:    {pages}/boards/{_LEADERBOARD}",
            f"A league:     {pages}/boards/{_LEAGUE}",
            f"Clans:        {pages}/boards/{_CLANS}?group_totals=true",
            f"Timed rounds: {pages}/boards/{_TIME_TRIAL}",
            f"The console:  {pages}/console#key={quote(service.admin_key, safe='')}\n",
            "In another terminal, in this folder, try:\n",
            *(f"  {rankband} {command}{where}" for command in commands),
            "\nCtrl-C stops the demo and removes its data.",
        ]
    )
