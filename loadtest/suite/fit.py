"""Refuses a run that this machine has too little memory or disk for."""

import operator
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import psutil

from loadtest.suite.scenarios import FEWEST_PLAYERS, Plan
from rankband.errors import FailedPrecondition


class Space(NamedTuple):
    memory: float
    disk: float


# In bytes, rounded up. The model's are in the command; the others are in a service that it starts.
_MODEL_PLAYER, _MODEL_EVENT, _GENERATOR = 16, 100, 100e6
_INDEX_PLAYER, _LEDGER_PLAYER, _LEDGER_EVENT, _SERVICE = 160, 500, 300, 700e6
_TEXTBOOK_PLAYER, _COMMAND = 120, 300e6
# For advice, since what is free will differ by the next run.
_MARGIN = 1.1


def free_space(data_folder: Path | None) -> Space:
    """A service that the command starts keeps its data in the temporary folder."""
    memory = psutil.virtual_memory().available
    # A container sees its host's memory. Without a limit, the file is missing or says "max".
    with suppress(OSError, ValueError):
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return Space(memory, shutil.disk_usage(data_folder or tempfile.gettempdir()).free)


def check_fit(plan: Plan, copies: int, free: Space) -> None:
    """`copies` is how often this machine will hold the index: 0 where the service is elsewhere."""
    for resource, needed, available in zip(Space._fields, _needs(plan, copies), free, strict=True):
        if needed > available:
            fitting = (
                option
                for option, smaller in _smaller_plans(plan)
                if all(map(operator.le, _needs(smaller, copies, _MARGIN), free, strict=True))
            )
            raise FailedPrecondition(
                f"this run needs about {needed / 1e9:,.1f} GB of {resource} here, and"
                f" {available / 1e9:,.1f} GB is free; {next(fitting, 'no size')} would fit"
            )


def _needs(plan: Plan, copies: int, margin: float = 1) -> Space:
    players, events = plan.saturation_players, 0.0
    if plan.scenario:
        players += plan.scenario.players
        events = plan.scenario.writes_per_second * plan.seconds
    memory = (
        _COMMAND
        + _GENERATOR * plan.generators
        + _SERVICE * copies
        # A rebalance holds the board twice, and then a new season fills beside the old one.
        + players * (_MODEL_PLAYER + 2 * _INDEX_PLAYER * copies)
        + events * _MODEL_EVENT
        + plan.saturation_players * _TEXTBOOK_PLAYER
    )
    disk = players * _LEDGER_PLAYER + events * _LEDGER_EVENT if copies else 0
    return Space(margin * memory, margin * disk)


def _smaller_plans(plan: Plan) -> Iterator[tuple[str, Plan]]:
    """Largest first, each with the option that gives it."""
    scenario = plan.scenario
    size, players = (
        (scenario.scale, scenario.players) if scenario else (plan.saturation_players,) * 2
    )
    smaller = float(size)
    while players * (smaller := float(f"{0.9 * smaller:.2g}")) / size >= FEWEST_PLAYERS:
        if scenario:
            fewer = scenario.scaled(smaller / size)
            yield (
                f"--scale {smaller:g}",
                replace(
                    plan,
                    scenario=fewer,
                    generators=fewer.generators_needed,
                    saturation_players=min(plan.saturation_players, fewer.players),
                ),
            )
        else:
            yield f"--players {smaller:.0f}", replace(plan, saturation_players=int(smaller))
