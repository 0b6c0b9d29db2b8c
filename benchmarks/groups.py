"""Cohorts and groups, each beside a board without groups that has as many players."""

import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from itertools import cycle
from pathlib import Path

import click
import numpy as np
import psutil

from benchmarks.boards import cluster_option, players_option, wait_for_the_leader
from benchmarks.markdown import table
from benchmarks.probes import memory_mib, seconds_for
from benchmarks.rates import RATIO_HEADS, Turns, turn_options
from loadtest.driver import BANDS, Case, Driver, wait_until_frozen
from loadtest.generator.wire import call_of
from loadtest.players import spread_scores
from loadtest.service import OwnService, own_service
from rankband import Client
from rankband.v1 import admin_pb2 as admin
from rankband.v1 import leaderboard_pb2 as pb
from rankband_cli.output import players_by_node

_COHORT = 30
_LEAGUE = admin.League(divisions=["bronze", "silver"], cohort_size=_COHORT, promote=7, demote=5)
_CHECKED = 1_000
_WINDOW = "rank, 4 neighbors a side"
_PATIENCE_SECONDS = 3_600

Rows = Iterator[list[object]]


def _row(label: str, without: float, within: float) -> list[object]:
    return [label, without, within, f"{within / without:.2f}" if without else "", ""]


def _league(service: OwnService, client: Client, players: int, turns: Turns) -> Rows:
    scores = spread_scores(players // _COHORT * _COHORT, 0)
    plain, league = drivers = Driver(client, "plain"), Driver(client, "league")
    for driver, rules in (plain, None), (league, _LEAGUE):
        client.create(driver.name, periods=["season"], grace=timedelta(0), league=rules)
    filling = (len(scores) / seconds_for(partial(one.fill, scores)) for one in drivers)
    yield _row("first events a second, in batches", *filling)
    for driver in drivers:
        driver.rebalance(BANDS)
    wait_for_the_leader(client)

    def rate(driver: Driver, case: Case) -> Callable[[], float]:
        return turns.rate_of(service, case, driver.calls(case))

    for name in "rank", "submit", "batched submit":
        yield turns.compare(f"{name}, a second", *(rate(one, one.cases[name]) for one in drivers))
    window, request = rate(plain, plain.cases[_WINDOW]), pb.GetRankRequest(neighbors=100)
    request.MergeFrom(league.cases["rank"].request)
    of_player = Case("cohort", request, lambda reply: len(reply.window) == _COHORT)
    yield turns.compare("a window of 9; a player's cohort", window, rate(league, of_player))
    tops = [pb.GetTopRequest(board=one.ref) for one in client.groups(league.name)]
    by_name = Case("cohort", tops[0], lambda reply: len(reply.entries) == _COHORT)
    calls = cycle(call_of(tops[at], 0, at % 32 == 0 or None) for at in range(len(tops)))
    # A write between turns, or each cohort would be read from the cache of tops.
    read = turns.rate_of(service, by_name, calls)

    def read_anew() -> float:
        client.submit_many(league.name, league.events(1))
        return read()

    yield turns.compare("a window of 9; a cohort by name", window, read_anew)

    def freeze(name: str) -> None:
        client.rollover(name, "season-1")
        wait_until_frozen(client.call, name, seconds=_PATIENCE_SECONDS)

    yield _row("seconds to freeze", *(seconds_for(partial(freeze, one.name)) for one in drivers))
    files = (len(list(service.folder.rglob(f"{one.name}-*/season-1/*"))) for one in drivers)
    yield _row("files", *files)

    def return_rate(driver: Driver) -> float:
        events = driver.events(min(driver.players, 50_000))
        return len(events) / seconds_for(lambda: client.submit_many(driver.name, events))

    yield _row("first events of the next season, a second", *map(return_rate, drivers))


def _at_rest(players: int, is_grouped: bool, cluster: bool, seconds: float) -> list[float]:
    """Seconds until a restarted service gives a rank; then its routers' memory and CPU."""
    with tempfile.TemporaryDirectory(prefix="rankband-benchmark-") as folder:
        with own_service(cluster, folder=Path(folder)) as service, service.client() as client:
            client.create("rest", grouping="only" if is_grouped else "none")
            driver = Driver(client, "rest")
            driver.fill(spread_scores(players, 0), group_of="g{}".format if is_grouped else None)
            driver.rebalance(BANDS)
        began = time.perf_counter()
        with own_service(cluster, folder=Path(folder)) as service, service.client() as client:
            if not client.rank(
                "rest", driver.names(np.arange(1))[0], group="g0" * is_grouped
            ).entry.rank:
                raise click.ClickException("a player is missing after the restart")
            started = time.perf_counter() - began
            wait_for_the_leader(client)
            router = psutil.Process(service.pids_by_role["router"][0])
            router.cpu_percent()
            time.sleep(seconds)
            return [started, memory_mib(service, ["router"]), router.cpu_percent()]


def _one_large_group(client: Client, players: int) -> str:
    client.create("uneven", grouping="only")
    driver, small = Driver(client, "uneven"), players // 10
    scores = spread_scores(players + 3 * small, 1)
    driver.fill(scores, group_of=lambda n: "large" if n < players else f"small-{n % small}")
    driver.rebalance(BANDS)
    numbers = driver.random.choice(players, min(_CHECKED, players), replace=False)
    ranks = np.sort(-scores[:players]).searchsorted(-scores[numbers]) + 1
    found = client.ranks("uneven", driver.names(numbers), group="large")
    if ([one.rank for one in found.entries], found.board.total_players) != (
        ranks.tolist(),
        players,
    ):
        raise click.ClickException("a wrong rank in the large group")
    status = client.call(admin.GetStatusRequest(leaderboard="uneven"))
    held = list(players_by_node(status.boards[0].bands).values())
    return (
        f"One group of {players:,} beside {small:,} of three: {len(numbers):,} ranks equal a sort,"
        f" and the fullest of {len(held)} nodes has {max(held) / np.mean(held):.2f} x the mean."
    )


@click.command(help=__doc__)
@players_option(3_000_000)
@turn_options
@cluster_option
def groups(players: int, turns: int, seconds: float, cluster: bool) -> None:
    with own_service(cluster) as service, service.client(_PATIENCE_SECONDS) as client:
        rows = list(_league(service, client, players, Turns(turns, seconds)))
    count = players // 3
    sides = [_at_rest(count, is_grouped, cluster, 10 * seconds) for is_grouped in (False, True)]
    for label, *figures in zip(("seconds to start", "MiB", "idle CPU, %"), *sides, strict=True):
        rows.append(_row(f"{count:,} groups of one: {label}", *figures))
    click.echo(table([f"{players:,} players", "no groups", "groups", *RATIO_HEADS], rows))
    with own_service(cluster) as service, service.client(_PATIENCE_SECONDS) as client:
        click.echo(_one_large_group(client, count))
