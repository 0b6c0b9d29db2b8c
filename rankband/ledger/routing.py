"""Finds the boards that the events of one commit count on, creating those that are new."""

from collections.abc import Container, Sequence
from itertools import product

from rankband.errors import FailedPrecondition, RankbandError, Unavailable
from rankband.ledger.view import CatalogView
from rankband.model.boards import Board, Slot, State
from rankband.model.periods import NEVER, Period
from rankband.model.settle import SCOPE, Event, Route, Scope, StoredEvent, Tally

_NOWHERE = Route({}, ())
_NEVER_ROUTED = 0, 0, _NOWHERE


class NeedsThaw(Unavailable):
    """A backfill must be submitted again, once these boards' standings are back in the ledger."""

    def __init__(self, board_ids: Sequence[int]) -> None:
        super().__init__("a frozen board could not be opened for the backfill; retry")
        self.board_ids = board_ids


class Routing:
    def __init__(self, view: CatalogView, now: int) -> None:
        self._view = view
        self._now = now
        self._routes: dict[tuple[tuple[Period, ...], str, str, bool], Route] = {}
        self._by_slot: dict[tuple[Slot, bool], Tally | None] = {}
        self.tallies: dict[int, Tally] = {}

    def route_all(
        self,
        events: Sequence[Event],
        identities: Sequence[bytes],
        times: Sequence[int],
        known: dict[bytes, StoredEvent],
        erased: Container[bytes],
    ) -> list[Route]:
        routes = []
        # Nearly always, an event goes where the last one of its scope went.
        last: dict[Scope, tuple[int, int, Route]] = {}
        for event, identity, at in zip(events, identities, times, strict=True):
            scope = event[SCOPE]
            if identity in known:
                routes.append(self._of_recorded(known[identity], scope.backfill))
            elif identity in erased:
                routes.append(_NOWHERE)
            else:
                start, end, route = last.get(scope, _NEVER_ROUTED)
                if not start <= at < end:
                    periods, start, end = self._periods(at, scope.only_periods)
                    route = self._route(periods, scope.region, "", scope.backfill)
                    last[scope] = start, end, route
                routes.append(route)
        return routes

    def of_twin(self, stored: StoredEvent, backfill: bool) -> Route:
        """The route of a second copy of an event that this very commit records."""
        route = self._of_recorded(stored, backfill=False)
        # Standings on the boards that the first copy missed have not been read.
        return Route({}, (), NeedsThaw([])) if backfill and route.counted.too_late else route

    def _of_recorded(self, stored: StoredEvent, backfill: bool) -> Route:
        _, _, at, board_ids, only_periods, region, _, _ = stored
        return self._route(self._periods(at, only_periods)[0], region, board_ids, backfill)

    def _periods(self, at: int, only: str) -> tuple[tuple[Period, ...], int, int]:
        """An event's periods, and a stretch of time that has the same ones."""
        calendar = self._view.leaderboard.calendar
        periods, start, end = [], -NEVER, NEVER
        for kind in only.split(",") if only else calendar.kinds:
            if period := calendar.at(kind, at):
                periods.append(period)
                start, end = max(start, period.start), min(end, period.end)
            else:
                end = at + 1
        return tuple(periods), start, end

    def _route(
        self, periods: tuple[Period, ...], region: str, board_ids: str, backfill: bool
    ) -> Route:
        """`board_ids` is where the event has counted so far, if it is on record."""
        key = periods, region, board_ids, backfill
        if route := self._routes.get(key):
            return route
        counted = [self._tally(int(id)) for id in board_ids.split(",") if id]
        by_kind = {(tally.board.kind, tally.board.region): tally for tally in counted}
        slots: dict[Slot, Tally | None] = {}
        to_fold = []
        for where, period in product(("", region) if region else ("",), periods):
            if tally := by_kind.get((period.kind, where)):
                # Not `period`: a rollover may have moved the boundary since.
                slots[tally.board.slot] = tally
                continue
            slots[period.name, where] = tally = (
                self._writable(period, where, backfill) if backfill or not counted else None
            )
            if tally:
                to_fold.append(tally)
        refusal: RankbandError | None = None
        if frozen := [tally.board.id for tally in to_fold if not tally.board.has_standings]:
            refusal = NeedsThaw(frozen)
        elif not to_fold and not counted:
            refusal = _no_board(periods)
        route = self._routes[key] = Route(slots, to_fold, refusal)
        return route

    def _writable(self, period: Period, region: str, backfill: bool) -> Tally | None:
        key = (period.name, region), backfill
        if key not in self._by_slot:
            view = self._view
            board = view.board_of(period, region)
            closed = (board and board.state is not State.LIVE) or view.is_closed(period, self._now)
            if closed and not backfill:
                self._by_slot[key] = None
                return None
            state = State.REVISING if closed else State.LIVE
            board = board or view.create_board(period, region, state)
            is_open = backfill or board.state is State.LIVE
            self._by_slot[key] = self._tally(board.id, board) if is_open else None
        return self._by_slot[key]

    def _tally(self, board_id: int, board: Board | None = None) -> Tally:
        if board_id not in self.tallies:
            board = board or self._view.board(board_id)
            assert board is not None
            self.tallies[board_id] = Tally(board)
        return self.tallies[board_id]


def _no_board(periods: Sequence[Period]) -> FailedPrecondition:
    if not periods:
        return FailedPrecondition(
            "the event's time is before the leaderboard's first period, such as its season_start"
        )
    names = ", ".join(period.name for period in periods)
    return FailedPrecondition(
        f"played_at is too late for every board: the grace of {names} is over"
    )
