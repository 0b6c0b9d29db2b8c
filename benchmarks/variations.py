"""Highest rates on less usual inputs, beside those of the usual calls."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import cycle
from typing import Any

import click
import numpy as np

from benchmarks.boards import cluster_option, players_option, stock_board
from benchmarks.markdown import table
from benchmarks.over_http import submit_for
from benchmarks.rates import RATIO_HEADS, Rate, Turns, turn_options
from loadtest.driver import BANDS, Case, Driver, wait_until_frozen
from loadtest.generator.bodies import ANY_PLAYER
from loadtest.generator.wire import call_of
from loadtest.players import ID_BYTES
from loadtest.service import OwnService, own_service
from rankband import Client, event
from rankband.v1 import leaderboard_pb2 as pb

_WINDOW, _BATCHED = "rank, 4 neighbors a side", "batched submit"
_QUIET_LEADERBOARDS = 1_000


def _rows(service: OwnService, client: Client, players: int, turns: Turns) -> Iterator[Any]:
    usual = stock_board(Driver(client, "usual"), players)
    rank, top, submit = (usual.cases[name] for name in ("rank", "top 10", "submit"))

    def rate(case: Case, driver: Driver = usual) -> Rate:
        return turns.rate_of(service, case, driver.calls(case))

    def against_usual(driver: Driver, how: str, *names: str) -> Iterator[Any]:
        for name in names:
            rates = rate(usual.cases[name]), rate(driver.cases[name], driver)
            yield turns.compare(f"{name}, {how}", *rates)

    def pages(deepest: int) -> Rate:
        offsets = iter(lambda: usual.random.integers(1, deepest, 1_000).tolist(), None)
        requests = (pb.GetTopRequest(board=usual.board, offset=n) for some in offsets for n in some)
        return turns.rate_of(service, top, map(call_of, requests))

    yield turns.compare("a page at any depth, against one near the top", pages(100), pages(players))
    nobody = pb.GetRankRequest(board=usual.board, player_id=f"not {ANY_PLAYER}")
    unranked = Case("rank of a player who has no score", nobody, lambda r: not r.entry.rank)
    yield turns.compare(unranked.name, rate(rank), rate(unranked))
    for_one = submit_for(usual, usual.anyone())
    yield turns.compare("submit, all for one player", rate(submit), rate(for_one))

    # Of the usual one's length, which the encoded request has.
    names = [b"q%04d" % number for number in range(min(_QUIET_LEADERBOARDS, players // 100))]
    for name in names:
        client.create(name.decode())
        client.submit(name.decode(), event("first", 1))
    spread = (
        call._replace(body=call.body.replace(b"usual", name, 1))
        for call, name in zip(usual.calls(submit), cycle(names))
    )
    label = f"submit, over {len(names):,} leaderboards"
    yield turns.compare(label, rate(submit), turns.rate_of(service, submit, spread))

    client.create("wins")
    wins = Driver(client, "wins", points=lambda _, count: np.ones(count, np.int64))
    wins.fill(np.ones(players, np.int32))
    wins.rebalance(BANDS)
    yield from against_usual(wins, "with one point a win", "rank", _BATCHED)
    long_ids = stock_board(Driver(client, "long-ids", padding="x" * (128 - ID_BYTES)), players)
    yield from against_usual(long_ids, "with 128-byte ids", "rank", _BATCHED)
    periods = ["all", "daily", "weekly", "monthly"]
    four = stock_board(Driver(client, "four"), players, periods=periods)
    yield from against_usual(four, "counting on four boards", "submit", _BATCHED)
    frozen = Driver(client, "frozen", period="season-1")
    stock_board(frozen, players, periods=["season"], grace=timedelta(0))
    client.rollover("frozen", "season-1")
    wait_until_frozen(client.call, "frozen")
    yield from against_usual(frozen, "on a frozen board", "rank", _WINDOW)


@click.command(help=__doc__)
@players_option(300_000)
@turn_options
@cluster_option
def variations(players: int, turns: int, seconds: float, cluster: bool) -> None:
    with own_service(cluster) as service, service.client() as client:
        rows = _rows(service, client, players, Turns(turns, seconds))
        click.echo(table(["a second", "the usual", "this", *RATIO_HEADS], rows))
