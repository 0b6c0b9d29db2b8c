"""An event as it is submitted and as it is stored, and the time that it gets."""

from collections.abc import Sequence
from typing import NamedTuple

from rankband.clock import SECOND_US
from rankband.limits import FUTURE_SECONDS

# UTF-8 never holds this byte.
ID_SEPARATOR = b"\xff"
# The bits of a stored event's state: whether it counts now, whether it came flagged, whether its
# time was moved past one that a wrong clock had given, and whether its flag has been ruled on.
COUNTS, FLAGGED, RETIMED, REVIEWED = 1, 2, 4, 8
# A *seat* is a row of events that says that a player has entered a period. Its match is this byte,
# which UTF-8 never holds, and the period's name. Its points are the attempts used.
SEAT = b"\xfc"
# The match and the state of the row that says that some of a player's events are in the archive.
PRUNED_MATCH, PRUNED = b"\xfd", 16
FUTURE_US = FUTURE_SECONDS * SECOND_US


class Scope(NamedTuple):
    """Which boards an event may count on."""

    # Kinds of period, with commas between; empty for all.
    only_periods: str = ""
    backfill: bool = False
    region: str = ""
    # Otherwise it is the profile's, which a retry may find changed.
    region_is_given: bool = False
    flagged: bool = False
    # The division and pool of a Join, which is no event but takes the same way.
    joining: tuple[str, str] | None = None
    # It counts at the time of its arrival, whatever its `played_at`.
    on_arrival: bool = False
    # For a backfill: the periods in which its player's home was another than `region`.
    former_homes: tuple[tuple[str, str], ...] = ()


class Event(NamedTuple):
    player: bytes
    match: bytes
    points: int
    subscore: int
    # The game time, if the caller gave one.
    played_at: int | None
    arrived_at: int
    scope: Scope = Scope()
    metadata: bytes = b""
    # Those that it counts in, in order and with ID_SEPARATOR between. Everyone's name is empty.
    groups: bytes = b""


class StoredEvent(NamedTuple):
    """A row of the table `events`, after its key."""

    points: int
    subscore: int
    played_at: int
    # The boards that it was recorded on, with commas between.
    board_ids: str
    only_periods: str = ""
    region: str = ""
    metadata: bytes = b""
    state: int = COUNTS
    groups: bytes = b""

    @property
    def counts(self) -> bool:
        return bool(self.state & COUNTS)

    @property
    def is_reviewed(self) -> bool:
        """An earlier release counted an accepted event without marking it."""
        return bool(self.state & FLAGGED and self.state & (REVIEWED | COUNTS))

    def with_verdict(self, counts: bool) -> StoredEvent:
        reviewed = REVIEWED if self.state & FLAGGED else 0
        return self._replace(state=self.state & ~COUNTS | COUNTS * counts | reviewed)


def identity_range(player: bytes) -> tuple[bytes, bytes]:
    """Those of a player's events lie strictly between these."""
    return player + ID_SEPARATOR, player + 2 * ID_SEPARATOR


def resume_stamps(last_stamp: int, now: int) -> int:
    """Stamps run on past a clock that steps back a little, but not past one that was far out."""
    return last_stamp if last_stamp <= now + FUTURE_US else now - 1


def stamp(events: Sequence[Event], last_stamp: int) -> tuple[list[int], int]:
    """Each event's game time, and the new last stamp. Stamps rise even if the clock steps back."""
    times = []
    for event in events:
        if (at := event.played_at) is None:
            arrived_at = event.arrived_at
            at = last_stamp = arrived_at if arrived_at > last_stamp else last_stamp + 1
        times.append(at)
    return times, last_stamp
