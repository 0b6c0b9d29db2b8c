"""Who has entered a period: for a league's cohorts, `join_required` and `max_attempts`.

A seat is a row of events, so whatever rebuilds, moves or erases a player's events does so with it.
"""

from collections.abc import Container, Iterable, Mapping, Sequence

from rankband.errors import AlreadyExists, FailedPrecondition, RankbandError, quoted
from rankband.ledger.commit.catalog_cache import CommitCatalog
from rankband.ledger.commit.ladder import Ladder, Newcomer
from rankband.ledger.commit.partition_reads import PartitionReads
from rankband.ledger.database import Rows
from rankband.model.events import ID_SEPARATOR, SEAT, Event, StoredEvent
from rankband.model.fold import fold_for
from rankband.model.periods import Period
from rankband.model.recording import BoardUpdate, Route
from rankband.model.rules import Leaderboard


def seat_identity(player: bytes, period: str) -> bytes:
    return player + ID_SEPARATOR + SEAT + period.encode()


def is_limited(leaderboard: Leaderboard) -> bool:
    """Whether every event needs its seat read. In a league, a standing can tell the cohort."""
    return leaderboard.has_seats and bool(leaderboard.rules.max_attempts or not leaderboard.league)


def within_the_present(
    leaderboard: Leaderboard, events: Sequence[Event], times: Sequence[int], last_stamp: int
) -> list[int]:
    """A game server's clock that is ahead must not seat anyone early, and so close their cohort."""
    calendar, [kind] = leaderboard.calendar, leaderboard.calendar.kinds

    def time_of(event: Event, at: int) -> int:
        now = max(event.arrived_at, last_stamp)
        period = calendar.at(kind, at) if at > now else None
        return now if event.scope.on_arrival or (period and period.start > now) else at

    return list(map(time_of, events, times, strict=True))


class Seats:
    """A commit's Gate. In a league it must get the events of earlier periods first."""

    def __init__(
        self,
        reads: PartitionReads,
        catalog: CommitCatalog,
        updates: Mapping[int, BoardUpdate],
        banned: Container[bytes],
        last_stamp: int,
    ) -> None:
        self._reads, self._banned, self._last_stamp = reads, banned, last_stamp
        self._leaderboard = leaderboard = catalog.leaderboard
        self._rules, self._fold = leaderboard.rules, fold_for(leaderboard)
        league = leaderboard.league
        self._ladder = Ladder(league, reads, catalog, updates, last_stamp) if league else None
        self._periods: dict[Route, Period] = {}
        self._seats: dict[bytes, StoredEvent] = {}
        self._changed: Rows = {}

    def load(self, new: Iterable[tuple[Event, Route]]) -> None:
        leaderboard, unknown, entering = self._leaderboard, [], []
        for event, route in new:
            if route.to_fold and not route.refusal:
                identity = seat_identity(event.player, self._period_of(route).name)
                entering.append((identity, event, self._period_of(route)))
                held = route.to_fold[0].before.get(event.player)
                if is_limited(leaderboard) or event.scope.joining or not held:
                    unknown.append(identity)
                else:
                    cohort = leaderboard.grouping.name_in(held[0])
                    self._seats[identity] = StoredEvent(0, 0, 0, "", groups=cohort)
        if unknown:
            self._seats |= self._reads.known_events(unknown)
        if self._ladder:
            newcomers, seated = [], set()
            for identity, event, period in entering:
                if seat := self._seats.get(identity):
                    seated.add((period, seat.groups))
                else:
                    newcomers.append(Newcomer(event.player, period, event.scope.joining))
            self._ladder.load(newcomers, seated)

    def enter(self, event: Event, at: int, route: Route) -> tuple[bytes, int] | RankbandError:
        player, period, joining = event.player, self._period_of(route), event.scope.joining
        seat = self._seats.get(seat_identity(player, period.name))
        if seat is None:
            if self._rules.join_required and not joining:
                return FailedPrecondition(f"player {quoted(player)} has not joined {period.name}")
            if isinstance(seated := self._seat(event, at, route), RankbandError):
                return seated
            seat = seated
        elif refusal := self._check(event, period, seat):
            return refusal
        return seat.groups if self._ladder else event.groups, seat.points

    def use_attempt(self, event: Event, route: Route) -> None:
        if self._rules.max_attempts:
            identity = seat_identity(event.player, self._period_of(route).name)
            self._put(identity, (seat := self._seats[identity])._replace(points=seat.points + 1))

    def save(self) -> tuple[Rows, int]:
        """Gives the seats to store with the events, and the partition's new stamp."""
        if not self._ladder:
            return self._changed, self._last_stamp
        self._ladder.rows.save()
        return self._changed, self._ladder.last_stamp

    def _check(self, event: Event, period: Period, seat: StoredEvent) -> RankbandError | None:
        if event.scope.joining:
            (division, pool), league = event.scope.joining, self._leaderboard.league
            held = league.divisions[league.level_of(seat.groups)] if league else ""
            if division not in ("", held) or pool.encode() not in (b"", seat.metadata):
                return AlreadyExists(
                    f"player {quoted(event.player)} has a seat in {quoted(seat.groups)}"
                    " already, which is of another division or pool"
                )
        elif 0 < self._rules.max_attempts <= seat.points:
            return FailedPrecondition(
                f"player {quoted(event.player)} has used all {seat.points:,} attempts"
                f" of {period.name}"
            )
        elif self._ladder and not event.scope.backfill:
            return self._ladder.check_open(period, seat.groups)
        return None

    def _seat(self, event: Event, at: int, route: Route) -> StoredEvent | RankbandError:
        player, period, update = event.player, self._period_of(route), route.to_fold[0]
        # Outside a league it is on no board.
        seat = StoredEvent(0, 0, at, "", state=0)
        if self._ladder:
            newcomer = Newcomer(player, period, event.scope.joining)
            if isinstance(seated := self._ladder.seat(newcomer, update.board.state), RankbandError):
                return seated
            cohort, pool = seated
            seat = StoredEvent(0, 0, at, route.board_ids, metadata=pool.encode(), groups=cohort)
            if player not in self._banned:
                tag = self._leaderboard.grouping.tag_of(cohort)
                update.changed[player] = self._fold(None, 0, 0, at, SEAT, tag)
        self._put(seat_identity(player, period.name), seat)
        return seat

    def _put(self, identity: bytes, seat: StoredEvent) -> None:
        self._seats[identity], self._changed[identity] = seat, tuple(seat)

    def _period_of(self, route: Route) -> Period:
        if route not in self._periods:
            self._periods[route] = self._leaderboard.calendar.named(route.to_fold[0].board.period)
        return self._periods[route]
