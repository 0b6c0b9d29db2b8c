"""Finds the boards that the events of one commit count on, creating those that are new."""

from collections.abc import Sequence

from rankband.errors import FailedPrecondition, RankbandError, Unavailable
from rankband.ledger.view import CatalogView
from rankband.model.boards import Board, State
from rankband.model.periods import NEVER, Period
from rankband.model.settle import Event, Route, StoredEvent, Tally


class NeedsThaw(Unavailable):
    """A backfill must be submitted again, once these boards' standings are back in the ledger."""

    def __init__(self, board_ids: Sequence[int]) -> None:
        super().__init__("a frozen board could not be opened for the backfill; retry")
        self.board_ids = board_ids


class Routing:
    def __init__(self, view: CatalogView, now: int) -> None:
        self._view = view
        self._now = now
        self._routes: dict[tuple[tuple[Period, ...], str, bool], Route] = {}
        self._by_period: dict[tuple[str, bool], Tally | None] = {}
        self.tallies: dict[int, Tally] = {}

    def route_all(
        self,
        events: Sequence[Event],
        identities: Sequence[bytes],
        times: Sequence[int],
        known: dict[bytes, StoredEvent],
    ) -> list[Route]:
        routes = []
        start, end, scope, route = 0, 0, None, Route({}, ())
        for event, identity, at in zip(events, identities, times, strict=True):
            if identity in known:
                routes.append(self._of_recorded(known[identity], event[6].backfill))
                continue
            # Nearly always, an event goes where the one before it went.
            if not (start <= at < end and event[6] == scope):
                scope = event[6]
                periods, start, end = self._periods(at, scope.only_periods)
                route = self._route(periods, "", scope.backfill)
            routes.append(route)
        return routes

    def of_twin(self, stored: StoredEvent, backfill: bool) -> Route:
        """The route of a second copy of an event that this very commit records."""
        route = self._of_recorded(stored, backfill=False)
        # Standings on the boards that the first copy missed have not been read.
        return Route({}, (), NeedsThaw([])) if backfill and route.counted.too_late else route

    def _of_recorded(self, stored: StoredEvent, backfill: bool) -> Route:
        _, _, at, board_ids, only_periods = stored
        return self._route(self._periods(at, only_periods)[0], board_ids, backfill)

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

    def _route(self, periods: tuple[Period, ...], board_ids: str, backfill: bool) -> Route:
        """`board_ids` is where the event has counted so far, if it is on record."""
        key = periods, board_ids, backfill
        if route := self._routes.get(key):
            return route
        counted = [self._tally(int(id)) for id in board_ids.split(",") if id]
        by_kind = {tally.board.kind: tally for tally in counted}
        slots: dict[str, Tally | None] = {}
        to_fold = []
        for period in periods:
            if tally := by_kind.get(period.kind):
                # Not `period`: a rollover may have moved the boundary since.
                slots[tally.board.period] = tally
                continue
            slots[period.name] = tally = (
                self._writable(period, backfill) if backfill or not counted else None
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

    def _writable(self, period: Period, backfill: bool) -> Tally | None:
        key = period.name, backfill
        if key not in self._by_period:
            view = self._view
            board = view.board_of(period)
            closed = (board and board.state is not State.LIVE) or view.is_closed(period, self._now)
            if closed and not backfill:
                self._by_period[key] = None
                return None
            board = board or view.create_board(period, State.REVISING if closed else State.LIVE)
            is_open = backfill or board.state is State.LIVE
            self._by_period[key] = self._tally(board.id, board) if is_open else None
        return self._by_period[key]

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
