"""Finds the boards that the events of one commit count on, creating those that are new."""

from collections.abc import Collection, Container, Sequence
from typing import NamedTuple

from rankband.clock import to_datetime
from rankband.errors import FailedPrecondition, Merged, RankbandError, Unavailable
from rankband.ledger.commit.catalog_cache import CommitCatalog
from rankband.model.boards import Board, Slot, State, homes_among
from rankband.model.events import Event, Scope, StoredEvent
from rankband.model.periods import NEVER, ROUND, Period
from rankband.model.recording import BoardUpdate, Route
from rankband.model.refold import board_ids_in
from rankband.model.rules import Leaderboard
from rankband.v1.admin_pb2 import OPERATOR_LATEST

# The numbers of the routes that lead to no board.
_MERGED, _BEYOND_THE_HORIZON, _ERASED = -3, -2, -1
_TOO_OLD = "played_at is further back than keep_events reaches, so this could be a repeat"
_NEVER_ROUTED = 0, 0, 0


class NeedsThaw(Unavailable):
    """A backfill must be submitted again, once these boards' standings are back in the ledger."""

    def __init__(self, board_ids: Sequence[int]) -> None:
        super().__init__("a frozen board could not be opened for the backfill; retry")
        self.board_ids = board_ids


class _Aim(NamedTuple):
    """What decides an event's route."""

    periods: tuple[Period, ...]
    region: str
    # Where it has counted so far, if it is on record.
    board_ids: str
    backfill: bool
    # For an event that has no period: when the next round starts.
    next_start: int = NEVER
    # By period, where `region` does not hold.
    former_homes: tuple[tuple[str, str], ...] = ()

    def slots(self) -> list[tuple[Period, str]]:
        homes = dict(self.former_homes)
        regional = ((period, homes.get(period.name, self.region)) for period in self.periods)
        return [(period, "") for period in self.periods] + [one for one in regional if one[1]]

    def counted_on(self) -> list[int]:
        return board_ids_in(self.board_ids)


class Routing:
    """However many boards a commit has, it asks the catalog a few questions."""

    def __init__(self, catalog: CommitCatalog, now: int, horizon: int) -> None:
        self._catalog = catalog
        self._now, self._horizon = now, horizon
        self._routes: dict[_Aim, Route] = {}
        self._boards: dict[Slot, Board] = {}
        self._closed: set[Period] = set()
        # Closed by a clock that was ahead. The leader is about to open them again.
        self._reopening: set[Period] = set()
        self.updates: dict[int, BoardUpdate] = {}

    def route_all(
        self,
        events: Sequence[Event],
        identities: Sequence[bytes],
        times: Sequence[int],
        known: dict[bytes, StoredEvent],
        erased: Container[bytes],
        merged: Container[bytes],
    ) -> list[Route]:
        # Aims are numbered, since they are slow to hash.
        aims: dict[_Aim, int] = {}
        leaderboard = self._catalog.leaderboard
        numbers, calendar, horizon = [], leaderboard.calendar, self._horizon
        if leaderboard.has_homes:
            self._load({id for one in known.values() for id in board_ids_in(one.board_ids)})
        # Nearly always, an event goes where the last one of its scope went.
        last: dict[Scope, tuple[int, int, int]] = {}
        for event, identity, at in zip(events, identities, times, strict=True):
            scope = event.scope
            if identity in known:
                stored = known[identity]
                may_change = stored.played_at >= horizon and event.player not in merged
                aim = self._aim_of(stored, scope if may_change else Scope())
                number = aims.setdefault(aim, len(aims))
            elif identity in erased:
                number = _ERASED
            elif event.player in merged:
                number = _MERGED
            elif at < horizon:
                number = _BEYOND_THE_HORIZON
            else:
                start, end, number = last.get(scope, _NEVER_ROUTED)
                if not start <= at < end:
                    periods, start, end = self._periods(at, scope.only_periods)
                    next_start = NEVER if periods else calendar.next_round_start(at)
                    rest = scope.backfill, next_start, scope.former_homes
                    aim = _Aim(periods, scope.region, "", *rest)
                    last[scope] = start, end, (number := aims.setdefault(aim, len(aims)))
            numbers.append(number)
        self._find_boards(aims)
        routes = list(map(self._route, aims))
        if min(numbers) < 0:
            routes += (Route({}, (), why) for why in (Merged(), FailedPrecondition(_TOO_OLD), None))
        return [routes[number] for number in numbers]

    def of_twin(self, stored: StoredEvent, backfill: bool) -> Route:
        """The route of a second copy of an event that this very commit records."""
        route = self._route(self._aim_of(stored, Scope()))
        # Standings on the boards that the first copy missed have not been read.
        return Route({}, (), NeedsThaw([])) if backfill and route.counted.too_late else route

    def _aim_of(self, stored: StoredEvent, scope: Scope) -> _Aim:
        periods = self._periods(stored.played_at, stored.only_periods)[0]
        aim = _Aim(periods, stored.region, stored.board_ids, scope.backfill)
        if not self._catalog.leaderboard.has_homes:
            return aim
        # It has moved with its player, on those of its boards that were live.
        own = homes_among(self.updates[id].board for id in aim.counted_on())
        homes = dict(scope.former_homes) | own
        return aim._replace(region=scope.region, former_homes=tuple(homes.items()))

    def _load(self, ids: set[int]) -> None:
        found = self._catalog.boards_with_ids(ids - self.updates.keys())
        self.updates.update((id, BoardUpdate(board)) for id, board in found.items())

    def _periods(self, at: int, only: str) -> tuple[tuple[Period, ...], int, int]:
        """An event's periods, and a stretch of time that has the same ones."""
        calendar = self._catalog.leaderboard.calendar
        added = self._catalog.leaderboard.amendments.added
        periods, start, end = [], -NEVER, NEVER
        for kind in only.split(",") if only else calendar.kinds:
            if (since := added.get(kind, -NEVER)) <= at and (period := calendar.at(kind, at)):
                periods.append(period)
                start, end = max(start, period.start, since), min(end, period.end)
            else:
                start, end = at, at + 1
        return tuple(periods), start, end

    def _find_boards(self, aims: Collection[_Aim]) -> None:
        catalog, now = self._catalog, self._now
        self._load({id for aim in aims for id in aim.counted_on()})
        # Whether a backfill is among those that want each.
        wanted: dict[tuple[Period, str], bool] = {}
        for aim in aims:
            if aim.backfill or not aim.board_ids:
                counted = self._counted(aim)
                for period, region in aim.slots():
                    if (period.kind, region) not in counted:
                        wanted[period, region] = aim.backfill or wanted.get((period, region), False)
        slots = {(period.name, where) for period, region in wanted for where in (region, "")}
        self._boards = boards = catalog.boards_in(slots)
        self._closed = catalog.past_their_grace({period for period, _ in wanted}, now)
        for period, region in wanted:
            for where in (region, ""):
                if (board := boards.get((period.name, where))) and board.state is not State.LIVE:
                    if catalog.leaderboard.calendar.is_running(period, now):
                        self._reopening.add(period)
                    elif not where:
                        self._closed.add(period)
        new = {
            (period, region): State.REVISING if period in self._closed else State.LIVE
            for (period, region), backfill in wanted.items()
            if (period.name, region) not in boards and (backfill or period not in self._closed)
        }
        if new:
            boards.update((board.slot, board) for board in catalog.create_boards(new))

    def _counted(self, aim: _Aim) -> dict[tuple[str, str], BoardUpdate]:
        """By kind, not by period: a rollover may have moved the boundary since."""
        updates = (self.updates[id] for id in aim.counted_on())
        return {(update.board.kind, update.board.region): update for update in updates}

    def _route(self, aim: _Aim) -> Route:
        if route := self._routes.get(aim):
            return route
        counted, leaderboard = self._counted(aim), self._catalog.leaderboard
        may_count_anew = aim.backfill or not counted
        if may_count_anew and (early := self._reopening.intersection(aim.periods)):
            why = f"{early.pop().name} was closed by a wrong clock and is being reopened; retry"
            return self._routes.setdefault(aim, Route({}, (), Unavailable(why)))
        slots: dict[Slot, BoardUpdate | None] = {}
        to_fold = []
        for period, region in aim.slots():
            if update := counted.get((period.kind, region)):
                slots[update.board.slot] = update
                continue
            update = self._writable(period, region, aim.backfill) if may_count_anew else None
            slots[period.name, region] = update
            if update:
                to_fold.append(update)
        refusal: RankbandError | None = None
        if frozen := [update.board.id for update in to_fold if not update.board.has_standings]:
            refusal = NeedsThaw(frozen)
        elif not to_fold and not counted:
            refusal = _no_board(leaderboard, aim)
        latest_wins = leaderboard.rules.operator == OPERATOR_LATEST and not aim.backfill
        start = aim.periods[0].start if aim.periods else 0
        return self._routes.setdefault(aim, Route(slots, to_fold, refusal, latest_wins, start))

    def _writable(self, period: Period, region: str, backfill: bool) -> BoardUpdate | None:
        if period in self._closed and not backfill:
            return None
        board = self._boards[period.name, region]
        if not (backfill or board.state is State.LIVE):
            return None
        return self.updates.get(board.id) or self.updates.setdefault(board.id, BoardUpdate(board))


def _no_board(leaderboard: Leaderboard, aim: _Aim) -> FailedPrecondition:
    if aim.next_start != NEVER:
        start = to_datetime(aim.next_start).astimezone(leaderboard.calendar.zone).isoformat()
        return FailedPrecondition(f"no round is on at the event's time; the next starts at {start}")
    if not (periods := aim.periods):
        if ROUND in leaderboard.calendar.kinds:
            return FailedPrecondition("no round is on at the event's time, and none follows")
        return FailedPrecondition(
            "the event's time is before the leaderboard's first period, such as its season_start"
        )
    names = ", ".join(period.name for period in periods)
    return FailedPrecondition(
        f"played_at is too late for every board: the grace of {names} is over"
    )
