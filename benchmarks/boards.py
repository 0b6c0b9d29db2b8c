"""The board that most cases run on, and the options that choose it."""

import time
from collections.abc import Callable
from itertools import islice
from typing import Any

import click

from loadtest.driver import BANDS, BATCH, BATCH_CALLERS, Driver
from loadtest.generator.wire import Generator, Outcome
from loadtest.players import spread_scores
from loadtest.service import RANKBAND, Service
from rankband import Client
from rankband.v1 import admin_pb2 as admin

cluster_option = click.option("--cluster", is_flag=True, help="On `local-cluster`, not `serve`.")
program_option = click.option(
    "--program",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True),
    callback=lambda _, __, path: [path] if path else RANKBAND,
    help="Another version's `rankband` command, to measure instead.",
)
_LONGEST_WARMING_SECONDS = _LONGEST_CHORE_SECONDS = 600
_DROPPING_SECONDS = 2.5


def players_option(default: int) -> Callable[[Any], Any]:
    return click.option("--players", type=click.IntRange(BATCH, 50_000_000), default=default)


def stock_board(driver: Driver, players: int, **rules: Any) -> Driver:
    """Creates the driver's leaderboard, gives it log-normal scores, and cuts it into bands."""
    driver.client.create(driver.name, **rules)
    driver.fill(spread_scores(players, 0))
    for board in driver.client.boards(driver.name):
        driver.rebalance(BANDS, board.ref.period)
    return driver


def warm_up(driver: Driver, service: Service, events_each: int) -> None:
    """Fills SQLite's backlog, whose growth up to its bound would pass for a leak."""
    batches = driver.calls(driver.cases["batched submit"])
    outcome = Generator(service.target(), timeout_seconds=120).closed_loop(
        islice(batches, events_each * driver.players // BATCH),
        callers=BATCH_CALLERS // 2,
        seconds=_LONGEST_WARMING_SECONDS,
    )
    without_failures(outcome)


def wait_for_the_leader(client: Client) -> None:
    """Its own work, or the dropping of old bands, would be charged to what is measured next."""
    deadline = time.monotonic() + _LONGEST_CHORE_SECONDS
    time.sleep(_DROPPING_SECONDS)
    while work := client.call(admin.GetStatusRequest()).running_work:
        if time.monotonic() > deadline:
            raise click.ClickException(f"the leader is still {work[0].name}")
        time.sleep(_DROPPING_SECONDS)


def without_failures(outcome: Outcome) -> Outcome:
    if outcome.statuses.keys() != {"OK"}:
        raise click.ClickException(f"calls failed: {dict(outcome.statuses)}")
    return outcome
