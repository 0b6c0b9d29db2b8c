"""Decides what each event of a commit does: it counts, it is a duplicate, or it fails alone."""

from collections import ChainMap
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from rankband.errors import OutOfRange, RankbandError
from rankband.model.boards import Board, Slot, State
from rankband.model.duplicates import conflict_between
from rankband.model.events import COUNTS, FLAGGED, FUTURE_US, RETIMED, Event, StoredEvent
from rankband.model.fold import Standing, fold_for
from rankband.model.keys import time_of
from rankband.model.rules import Leaderboard
from rankband.model.totals import changed_totals


class Counted(NamedTuple):
    """Where an event counts."""

    # Period, region and board id, global boards first. The id is None where it is too late.
    slots: list[tuple[str, str, int | None]]
    board_ids: list[int]
    too_late: bool


# Whether it was a duplicate; the boards where it counts; the player's key prefix just after it, on
# each of those in each of its groups; those groups; for a Join, the attempts used; and whether
# it is kept without counting.
# A prefix is empty if they are not there, and None on a frozen board, whose archive must be asked.
Recorded = tuple[bool, Counted, list[bytes | None], bytes, int, bool]
Outcome = Recorded | RankbandError


class BoardUpdate:
    """The standings on one board of the members in a commit."""

    def __init__(self, board: Board) -> None:
        self.board = board
        self.before: dict[bytes, Standing] = {}
        self.changed: dict[bytes, Standing] = {}

    def standing_of(self, member: bytes) -> Standing | None:
        return self.changed.get(member) or self.before.get(member)

    def prefix_of(self, member: bytes) -> bytes | None:
        standing = self.standing_of(member)
        return standing[0] if standing else b"" if self.board.has_standings else None

    def key_changes(self) -> tuple[list[bytes], list[bytes]]:
        """The keys to remove from the index, and those to add: their successors, then new ones."""
        removed, moved, joined, before = [], [], [], self.before
        for member, (prefix, _, _) in self.changed.items():
            if (held := before.get(member)) is None:
                joined.append(prefix + member)
            elif held[0] != prefix:
                removed.append(held[0] + member)
                moved.append(prefix + member)
        return removed, moved + joined


class Route:
    """What an event does in each of its periods. Events that do the same share one."""

    def __init__(
        self,
        slots: dict[Slot, BoardUpdate | None],
        to_fold: Sequence[BoardUpdate],
        refusal: RankbandError | None = None,
        latest_wins: bool = False,
        period_start: int = 0,
    ) -> None:
        # That of its first period.
        self.period_start = period_start
        self.updates = [update for update in slots.values() if update]
        # The boards that it does not count on yet: all of a new event's, none of a duplicate's.
        self.to_fold = to_fold
        self.refusal = refusal
        self.latest_wins = latest_wins
        ids = [update.board.id for update in self.updates]
        listed = [(*slot, update.board.id if update else None) for slot, update in slots.items()]
        self.counted = Counted(listed, ids, len(ids) < len(slots))
        self.board_ids = ",".join(map(str, ids))


class Gate(Protocol):
    """Decides who may play in a period, where they need a seat."""

    def enter(self, event: Event, at: int, route: Route) -> tuple[bytes, int] | RankbandError:
        """The groups that it counts in, and the attempts that its player has used."""

    def use_attempt(self, event: Event, route: Route) -> None: ...


def record_events(
    leaderboard: Leaderboard,
    routed: Iterable[tuple[Event, bytes, int, Route]],
    known: dict[bytes, StoredEvent],
    route_of_duplicate: Callable[[StoredEvent, bool], Route],
    banned: Container[bytes],
    erased: Container[bytes],
    gate: Gate | None,
) -> tuple[list[Outcome], dict[bytes, tuple[Any, ...]]]:
    """Folds each (event, identity, game time, route) into the standings of its boards.

    Gives every event's outcome, and the rows to store. `erased` has identities.
    """
    fold, members_of = fold_for(leaderboard), leaderboard.grouping.members_and_heads
    outcomes: list[Outcome] = []
    rows: dict[bytes, tuple[Any, ...]] = {}
    for event, identity, at, route in routed:
        player, points, subscore, scope = event.player, event.points, event.subscore, event.scope
        only_periods, region, metadata = scope.only_periods, scope.region, event.metadata
        state, groups = FLAGGED if scope.flagged else COUNTS, event.groups
        if stored := StoredEvent(*rows[identity]) if identity in rows else known.get(identity):
            if conflict := conflict_between(event, stored):
                outcomes.append(conflict)
                continue
            if identity in rows:
                route = route_of_duplicate(stored, scope.backfill)
            groups = stored.groups
            if not (route.to_fold or route.refusal):
                present = _prefixes(route, members_of(player, groups))
                is_hidden = not stored.counts or player in banned
                outcomes.append((True, route.counted, present, groups, 0, is_hidden))
                continue
            # A backfill counts it where it was once too late.
            at, only_periods, region = stored.played_at, stored.only_periods, stored.region
            metadata, state = stored.metadata, stored.state
        elif identity in erased:
            outcomes.append((True, route.counted, [], groups, 0, False))
            continue
        if route.refusal:
            outcomes.append(route.refusal)
            continue
        if gate and not stored:
            if isinstance(entered := gate.enter(event, at, route), RankbandError):
                outcomes.append(entered)
                continue
            groups, attempts = entered
            if scope.joining:
                outcomes.append((False, route.counted, [], groups, attempts, False))
                continue
            if event.played_at is not None and at != event.played_at:
                state |= RETIMED
        members = members_of(player, groups)
        if route.latest_wins and not stored:
            later = _time_to_win(leaderboard, event, at, route, members)
            at, state = later, state | RETIMED * (later > at)
        is_shown = state & COUNTS and player not in banned
        if leaderboard.has_homes and is_shown:
            _bring_home(leaderboard, route, [member for member, _ in members])
        standings, totals = [], []
        try:
            for update in route.to_fold if is_shown else ():
                for member, head in members:
                    held = update.changed.get(member) or update.before.get(member)
                    standing = fold(held, points, subscore, at, event.match, head)
                    standings.append((update, member, held, standing))
                if leaderboard.has_totals:
                    moves = [one[1:] for one in standings[-len(members) :]]
                    so_far = ChainMap(update.changed, update.before)
                    totals.append((update, changed_totals(leaderboard, so_far, moves, False)))
        except OutOfRange as overflow:
            outcomes.append(overflow)
            continue
        prefixes: list[bytes | None] = []
        for update, member, held, standing in standings:
            if standing is not held:
                update.changed[member] = standing
            prefixes.append(standing[0])
        for update, new in totals:
            update.changed |= {member: total for member, total in new.items() if total}
        if stored or not is_shown:
            prefixes = _prefixes(route, members)
        if gate and not stored:
            gate.use_attempt(event, route)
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
            groups,
        )
        outcomes.append((False, route.counted, prefixes, groups, 0, not is_shown))
    return outcomes, rows


def _bring_home(leaderboard: Leaderboard, route: Route, members: Sequence[bytes]) -> None:
    """A player can score in a new home before the leader has moved their standing there."""
    whole = {update.board.period: update for update in route.updates if not update.board.region}
    for update in route.to_fold:
        if update.board.region and update.board.state is State.LIVE:
            source = whole[update.board.period]
            pairs = ((one, update.standing_of(one), source.standing_of(one)) for one in members)
            if moves := [(one, held, new) for one, held, new in pairs if new and new != held]:
                totals = changed_totals(leaderboard, ChainMap(update.changed, update.before), moves)
                update.changed |= {one: new for one, _, new in moves}
                update.changed |= {member: total for member, total in totals.items() if total}


def _prefixes(route: Route, members: Sequence[tuple[bytes, bytes]]) -> list[bytes | None]:
    return [update.prefix_of(member) for update in route.updates for member, _ in members]


def _time_to_win(
    leaderboard: Leaderboard,
    event: Event,
    at: int,
    route: Route,
    members: Sequence[tuple[bytes, bytes]],
) -> int:
    """A time that only a wrong clock can have given must not outlast an event that came after it.

    The new event's time moves and not the old one's, so that nothing recorded is ever rewritten by
    a clock that may itself be the wrong one, and a fold of the events still gives the standing.
    """
    # An event without a time is happening now, so after whatever is on record.
    plausible_until = at - 1 if event.played_at is None else event.arrived_at + FUTURE_US
    for update in route.to_fold:
        for member, _ in members:
            held = update.standing_of(member)
            if held and not leaderboard.key_format.is_unscored(held[0]):
                held_at = time_of(held[0])
                at = max(at, held_at + 1) if held_at > plausible_until else at
    return at
