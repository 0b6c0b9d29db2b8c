"""Plays a generated game on a running service, and says what to try."""

import asyncio
import os
import shlex
import shutil
import sys
from contextlib import suppress
from urllib.parse import quote

import click

from loadtest.game import Game
from rankband import limits
from rankband.client.blocking import Client
from rankband.errors import NotFound, Unavailable
from rankband.settings import DEFAULT_GRPC_PORT, HOST
from rankband.v1 import admin_pb2
from rankband.v1.leaderboard_pb2 import BoardRef
from rankband_cli.embedded.service import Service

_LEADERBOARD = "arena"
_LEAGUE = "ladder"
_DIVISIONS = "bronze", "silver", "gold"
_PLAYERS, _LEAGUE_PLAYERS = 50_000, 300
_BANDS = 12
_TIERS = {"diamond": 0.02, "gold": 5, "silver": 25, "bronze": 100}
_MATCHES_PER_SECOND = 200
_ROUNDS_PER_SECOND = 10


async def play_demo(service: Service) -> None:
    game, league = Game(_LEADERBOARD, _PLAYERS), Game(_LEAGUE, _LEAGUE_PLAYERS)
    with Client(f"{HOST}:{service.grpc_port}", service.admin_key) as client:
        await asyncio.to_thread(_set_up, client, game)
        await asyncio.to_thread(_set_up_league, client, league)
        click.echo(_advice(service, game))
        # The game ends if someone deletes its leaderboard.
        with suppress(NotFound):
            while True:
                matches = game.more_matches(_MATCHES_PER_SECOND // _ROUNDS_PER_SECOND)
                with suppress(Unavailable):
                    await asyncio.to_thread(client.call, matches)
                    await asyncio.to_thread(client.call, league.more_matches(1))
                await asyncio.sleep(1 / _ROUNDS_PER_SECOND)


def _set_up(client: Client, game: Game) -> None:
    tiers = [admin_pb2.Tier(name=name, top_percent=share) for name, share in _TIERS.items()]
    client.create(_LEADERBOARD, public=True, periods=["all", "daily"], tiers=tiers)
    for start in range(0, _PLAYERS, limits.BATCH_EVENTS):
        client.call(game.first_matches(start, start + limits.BATCH_EVENTS))
    board = BoardRef(leaderboard=_LEADERBOARD)
    client.call(admin_pb2.RebalanceRequest(board=board, bands=_BANDS, now=True))


def _set_up_league(client: Client, game: Game) -> None:
    """It plays one season, so that the second has two divisions."""
    league = admin_pb2.League(divisions=_DIVISIONS, cohort_size=20, promote=5, demote=5)
    client.create(_LEAGUE, public=True, periods=["season"], league=league)
    client.call(game.first_matches(0, _LEAGUE_PLAYERS))
    client.rollover(_LEAGUE, "season-1")
    client.call(game.first_matches(0, _LEAGUE_PLAYERS))


def _advice(service: Service, game: Game) -> str:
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
            f"The console:  {pages}/console#key={quote(service.admin_key, safe='')}\n",
            "In another terminal, in this folder, try:\n",
            *(f"  {rankband} {command}{where}" for command in commands),
            "\nCtrl-C stops the demo and removes its data.",
        ]
    )
