"""The board that most cases run on, and the options that choose it."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import click

from loadtest.driver import BANDS, BATCH, BATCH_CALLERS, Driver
from loadtest.generator.wire import Generator, Outcome
from loadtest.players import spread_scores
from loadtest.service import Service

cluster_option = click.option("--cluster", is_flag=True, help="On `local-cluster`, not `serve`.")
_LONGEST_WARMING_SECONDS = 600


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


def without_failures(outcome: Outcome) -> Outcome:
    if outcome.statuses.keys() != {"OK"}:
        raise click.ClickException(f"calls failed: {dict(outcome.statuses)}")
    return outcome
