"""A board, and the states of its life."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

# Which of a leaderboard's boards: the period's name, and the region.
Slot = tuple[str, str]


class State(StrEnum):
    """live -> sealed -> purging -> frozen, and for a backfill frozen -> revising -> purging."""

    LIVE = "live"
    # Takes no more events from game servers. Still read from the index.
    SEALED = "sealed"
    # Read from the archive; its standings are leaving the ledger and the nodes.
    PURGING = "purging"
    FROZEN = "frozen"
    # Read from the archive, while its standings are back in the ledger to be corrected.
    REVISING = "revising"


class Archived(NamedTuple):
    """Where a frozen board's files are, within the archive, and how to know them."""

    stem: str
    ranks_digest: str
    directory_digest: str
    players: int


@dataclass(frozen=True, slots=True)
class Board:
    """One ranking of a leaderboard."""

    id: int
    leaderboard_id: int
    kind: str
    period: str
    state: State
    revision: int = 0
    # None until it is frozen, and after that if nobody played.
    archived: Archived | None = None
    # Empty for the global board.
    region: str = ""

    @property
    def slot(self) -> Slot:
        return self.period, self.region

    @property
    def is_indexed(self) -> bool:
        return self.state is State.LIVE or self.state is State.SEALED

    @property
    def has_standings(self) -> bool:
        """Whether the ledger's standings of it are whole."""
        return self.is_indexed or self.state is State.REVISING


def homes_among(boards: Iterable[Board]) -> dict[str, str]:
    """The region that a player's boards give them in each period. Empty for none."""
    homes: dict[str, str] = {}
    for board in boards:
        homes[board.period] = board.region or homes.get(board.period, "")
    return homes
