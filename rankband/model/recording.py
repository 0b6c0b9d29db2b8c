"""Decides what each event of a commit does: it counts, it is a duplicate, or it fails alone."""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple

from rankband.errors import OutOfRange, RankbandError
from rankband.model.boards import Board, Slot
from rankband.model.duplicates import conflict_between
from rankband.model.events import COUNTS, FLAGGED, FUTURE_US, RETIMED, Event, StoredEvent
from rankband.model.fold import Fold, Standing
from rankband.model.keys import time_of


class Counted(NamedTuple):
    """Where an event counts."""

    # Period, region and board id, global boards first. The id is None where it is too late.
    slots: list[tuple[str, str, int | None]]
    board_ids: list[int]
    too_late: bool


# Whether it was a duplicate, where it counts, and the player's key prefix just after it on each of
# those boards: empty if they are not on it, and None on a frozen one, whose archive must be asked.
Recorded = tuple[bool, Counted, list[bytes | None]]
Outcome = Recorded | RankbandError


class BoardUpdate:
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
        slots: dict[Slot, BoardUpdate | None],
        to_fold: Sequence[BoardUpdate],
        refusal: RankbandError | None = None,
        latest_wins: bool = False,
    ) -> None:
        self.updates = [update for update in slots.values() if update]
        # The boards that it does not count on yet: all of a new event's, none of a duplicate's.
        self.to_fold = to_fold
        self.refusal = refusal
        self.latest_wins = latest_wins
        ids = [update.board.id for update in self.updates]
        listed = [(*slot, update.board.id if update else None) for slot, update in slots.items()]
        self.counted = Counted(listed, ids, len(ids) < len(slots))
        self.board_ids = ",".join(map(str, ids))


def record_events(
    fold: Fold,
    routed: Iterable[tuple[Event, bytes, int, Route]],
    known: dict[bytes, StoredEvent],
    route_of_duplicate: Callable[[StoredEvent, bool], Route],
    banned: Container[bytes],
    erased: Container[bytes],
) -> tuple[list[Outcome], dict[bytes, tuple[Any, ...]]]:
    """Folds each (event, identity, game time, route) into the standings of its boards.

    Gives every event's outcome, and the rows to store. `erased` has identities.
    """
    outcomes: list[Outcome] = []
    rows: dict[bytes, tuple[Any, ...]] = {}
    for event, identity, at, route in routed:
        player, points, subscore, scope = event.player, event.points, event.subscore, event.scope
        only_periods, region, metadata = scope.only_periods, scope.region, event.metadata
        state = FLAGGED if scope.flagged else COUNTS
        if stored := StoredEvent(*rows[identity]) if identity in rows else known.get(identity):
            if conflict := conflict_between(event, stored):
                outcomes.append(conflict)
                continue
            if identity in rows:
                route = route_of_duplicate(stored, scope.backfill)
            if not (route.to_fold or route.refusal):
                present = [update.prefix_of(player) for update in route.updates]
                outcomes.append((True, route.counted, present))
                continue
            # A backfill counts it where it was once too late.
            at, only_periods, region = stored.played_at, stored.only_periods, stored.region
            metadata, state = stored.metadata, stored.state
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
            for update in route.to_fold if is_shown else ():
                held = update.changed.get(player) or update.before.get(player)
                standings.append((update, held, fold(held, points, subscore, at, event.match)))
        except OutOfRange as overflow:
            outcomes.append(overflow)
            continue
        prefixes: list[bytes | None] = []
        for update, held, standing in standings:
            if standing is not held:
                update.changed[player] = standing
            prefixes.append(standing[0])
        if stored or not is_shown:
            prefixes = [update.prefix_of(player) for update in route.updates]
        # A StoredEvent's fields in a plain tuple, which the garbage collector stops visiting.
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
    player = event.player
    # An event without a time is happening now, so after whatever is on record.
    plausible_until = at - 1 if event.played_at is None else event.arrived_at + FUTURE_US
    for update in route.to_fold:
        held = update.changed.get(player) or update.before.get(player)
        if held and (held_at := time_of(held[0])) > plausible_until:
            at = max(at, held_at + 1)
    return at
