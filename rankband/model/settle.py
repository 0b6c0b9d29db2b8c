"""Decides what each event of a commit does: it counts, it is a duplicate, or it fails alone."""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import Final, NamedTuple

from rankband.clock import SECOND_US
from rankband.errors import AlreadyExists, OutOfRange, RankbandError, quoted
from rankband.limits import FUTURE_SECONDS
from rankband.model.boards import Board, Slot
from rankband.model.fold import Fold, Standing
from rankband.model.keys import time_of

# UTF-8 never holds this byte.
ID_SEPARATOR = b"\xff"
# The bits of a stored event's state: whether it counts now, whether it came flagged, and whether
# its time was moved past one that a wrong clock had given.
COUNTS, FLAGGED, RETIMED = 1, 2, 4
_FUTURE_US = FUTURE_SECONDS * SECOND_US


class Scope(NamedTuple):
    """Which boards an event may count on."""

    # Kinds of period, with commas between; empty for all.
    only_periods: str = ""
    backfill: bool = False
    region: str = ""
    # Otherwise it is the profile's, which a retry may find changed.
    region_is_given: bool = False
    flagged: bool = False


class Counted(NamedTuple):
    """Where an event counts."""

    # Period, region and board id, global boards first. The id is None where it is too late.
    slots: list[tuple[str, str, int | None]]
    board_ids: list[int]
    too_late: bool


# Plain tuples, since a busy router makes a hundred thousand of each a second.

# Player, match, points, subscore, game time if given, time of arrival, scope, metadata.
Event = tuple[bytes, bytes, int, int, int | None, int, Scope, bytes]
PLAYER: Final = 0
MATCH: Final = 1
ARRIVED_AT: Final = 5
SCOPE: Final = 6
# Points, subscore, game time, the ids of its boards, only_periods, region, metadata, state.
StoredEvent = tuple[int, int, int, str, str, str, bytes, int]
PLAYED_AT: Final = 2
BOARD_IDS: Final = 3
# Whether it was a duplicate, where it counts, and the player's key prefix just after it on each of
# those boards: empty if they are not on it, and None on a frozen one, whose archive must be asked.
Recorded = tuple[bool, Counted, list[bytes | None]]
Outcome = Recorded | RankbandError


class Tally:
    """The standings on one board of the players in a commit."""

    def __init__(self, board: Board) -> None:
        self.board = board
        self.before: dict[bytes, Standing] = {}
        self.changed: dict[bytes, Standing] = {}

    def prefix_of(self, player: bytes) -> bytes | None:
        standing = self.changed.get(player) or self.before.get(player)
        return standing[0] if standing else b"" if self.board.has_standings else None

    def key_changes(self) -> tuple[list[bytes], list[bytes]]:
        """The keys to remove from the index, and those to add: their successors, then new ones."""
        removed, moved, joined, before = [], [], [], self.before
        for player, (prefix, _, _) in self.changed.items():
            if (held := before.get(player)) is None:
                joined.append(prefix + player)
            elif held[0] != prefix:
                removed.append(held[0] + player)
                moved.append(prefix + player)
        return removed, moved + joined


class Route:
    """What an event does in each of its periods. Events that do the same share one."""

    def __init__(
        self,
        slots: dict[Slot, Tally | None],
        to_fold: Sequence[Tally],
        refusal: RankbandError | None = None,
        latest_wins: bool = False,
    ) -> None:
        self.tallies = [tally for tally in slots.values() if tally]
        # The tallies that it does not count on yet: all of a new event's, none of a duplicate's.
        self.to_fold = to_fold
        self.refusal = refusal
        self.latest_wins = latest_wins
        ids = [tally.board.id for tally in self.tallies]
        listed = [(*slot, tally.board.id if tally else None) for slot, tally in slots.items()]
        self.counted = Counted(listed, ids, len(ids) < len(slots))
        self.board_ids = ",".join(map(str, ids))


def resume_stamps(last_stamp: int, now: int) -> int:
    """Stamps run on past a clock that steps back a little, but not past one that was far out."""
    return last_stamp if last_stamp <= now + _FUTURE_US else now - 1


def stamp(events: Sequence[Event], last_stamp: int) -> tuple[list[int], int]:
    """Each event's game time, and the new last stamp. Stamps rise even if the clock steps back."""
    times = []
    for _, _, _, _, at, arrived_at, _, _ in events:
        if at is None:
            at = last_stamp = arrived_at if arrived_at > last_stamp else last_stamp + 1
        times.append(at)
    return times, last_stamp


def identities_of(events: Sequence[Event]) -> list[bytes]:
    """With the leaderboard, what makes an event count once."""
    return [event[PLAYER] + ID_SEPARATOR + event[MATCH] for event in events]


def settle(
    fold: Fold,
    routed: Iterable[tuple[Event, bytes, int, Route]],
    known: dict[bytes, StoredEvent],
    route_of_duplicate: Callable[[StoredEvent, bool], Route],
    banned: Container[bytes],
    erased: Container[bytes],
) -> tuple[list[Outcome], dict[bytes, StoredEvent]]:
    """Folds each (event, identity, game time, route) into its tallies.

    Gives every event's outcome, and the rows to store. `erased` has identities.
    """
    outcomes: list[Outcome] = []
    rows: dict[bytes, StoredEvent] = {}
    for event, identity, at, route in routed:
        player, match, points, subscore, _, _, scope, metadata = event
        only_periods, backfill, region, _, flagged = scope
        state = FLAGGED if flagged else COUNTS
        if stored := rows.get(identity) or known.get(identity):
            if conflict := _conflict(event, stored):
                outcomes.append(conflict)
                continue
            if identity in rows:
                route = route_of_duplicate(stored, backfill)
            if not (route.to_fold or route.refusal):
                present = [tally.prefix_of(player) for tally in route.tallies]
                outcomes.append((True, route.counted, present))
                continue
            # A backfill counts it where it was once too late.
            _, _, at, _, only_periods, region, metadata, state = stored
        elif identity in erased:
            outcomes.append((True, route.counted, []))
            continue
        if route.refusal:
            outcomes.append(route.refusal)
            continue
        if route.latest_wins and not stored and (later := _time_to_win(event, at, route)) > at:
            at, state = later, state | RETIMED
        is_shown = state & COUNTS and player not in banned
        standings = []
        try:
            for tally in route.to_fold if is_shown else ():
                held = tally.changed.get(player) or tally.before.get(player)
                standings.append((tally, held, fold(held, points, subscore, at, match)))
        except OutOfRange as overflow:
            outcomes.append(overflow)
            continue
        prefixes: list[bytes | None] = []
        for tally, held, standing in standings:
            if standing is not held:
                tally.changed[player] = standing
            prefixes.append(standing[0])
        if stored or not is_shown:
            prefixes = [tally.prefix_of(player) for tally in route.tallies]
        rows[identity] = (
            points,
            subscore,
            at,
            route.board_ids,
            only_periods,
            region,
            metadata,
            state,
        )
        outcomes.append((False, route.counted, prefixes))
    return outcomes, rows


def _time_to_win(event: Event, at: int, route: Route) -> int:
    """A time that only a wrong clock can have given must not outlast an event that came after it.

    The new event's time moves and not the old one's, so that nothing recorded is ever rewritten by
    a clock that may itself be the wrong one, and a fold of the events still gives the standing.
    """
    player, _, _, _, given_at, arrived_at, _, _ = event
    # An event without a time is happening now, so after whatever is on record.
    plausible_until = at - 1 if given_at is None else arrived_at + _FUTURE_US
    for tally in route.to_fold:
        held = tally.changed.get(player) or tally.before.get(player)
        if held and (held_at := time_of(held[0])) > plausible_until:
            at = max(at, held_at + 1)
    return at


def _conflict(event: Event, stored: StoredEvent) -> AlreadyExists | None:
    player, match, points, subscore, at, _, scope, metadata = event
    its_points, its_subscore, its_time, _, its_periods, its_region, its_metadata, its_state = stored
    for field, given, recorded in (
        ("points", points, its_points),
        ("subscore", subscore, its_subscore),
        ("played_at", None if its_state & RETIMED else at, its_time),
        ("only_periods", scope.only_periods or None, its_periods),
        ("region", scope.region if scope.region_is_given else None, its_region),
        ("metadata", metadata or None, its_metadata),
        ("flagged", scope.flagged or None, bool(its_state & FLAGGED)),
    ):
        if given is not None and given != recorded:
            return AlreadyExists(
                f"match_id {quoted(match)} of player {quoted(player)} is already recorded"
                f" with another value of {field}"
            )
    return None
