"""When each board next needs the leader. No I/O: it is told what changed, and the time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

from band_rebalancer.plan import SMALL_BOARD
from rankband.clock import LEEWAY_US, SECOND_US
from rankband.ledger.catalog.feed import Catalog, Changes, Head
from rankband.model.boards import Board, State
from rankband.model.periods import ALL_TIME, DAILY, NEVER, Period
from rankband.model.rules import Leaderboard

# Late in the leaderboard's day, when a daily board has nearly its final shape.
_PLANNING_BEFORE_MIDNIGHT_US = 30 * 60 * SECOND_US
# A backfill that nobody publishes, because its importer died, is published after this much quiet.
_ABANDONED_AFTER_US = 10 * 60 * SECOND_US
_LONGEST_POSTPONEMENT_US = 60 * SECOND_US
_REST_US = 60 * SECOND_US
_REST_IF_NO_HELP_US = 60 * 60 * SECOND_US
# A board spends at most a tenth of its time being rebalanced by itself.
_REST_PER_TIME_SPENT = 9


class Timers:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        # Times, by board id.
        self._closing: dict[int, int] = {}
        self._resting: dict[int, int] = {}
        # Times, by leaderboard id.
        self._planning: dict[int, int] = {}
        self._abandoning: dict[int, int] = {}
        self._reviewing: dict[int, int] = {}
        self._latest_time = 0
        self._players: dict[int, dict[int, int]] = defaultdict(dict)
        self._large_and_changed: set[int] = set()

    def note(self, changes: Changes, now: int) -> None:
        self.note_time(now)
        for id in changes.leaderboards:
            self._note_leaderboard(id, now)
        for board in changes.boards:
            self._note_board(board, now)

    def note_time(self, now: int) -> None:
        """When the clock has been set back, all that was timed by it is timed again."""
        is_set_back, self._latest_time = now < self._latest_time - LEEWAY_US, now
        if is_set_back:
            self._planning, self._resting = {}, {}
            for id in self._catalog.leaderboards:
                self._note_leaderboard(id, now)

    def _note_leaderboard(self, id: int, now: int) -> None:
        leaderboard = self._catalog.leaderboards.get(id)
        if leaderboard and leaderboard.calendar.kinds != (ALL_TIME,):
            # At once, in case the last one was missed.
            self._planning.setdefault(id, now)
            self._reviewing[id] = now
        for board in self._catalog.boards_of(id):
            self._note_board(board, now)

    def note_heads(self, heads: Iterable[Head], now: int) -> None:
        for board_id, partition, _, players in heads:
            if changed := self._catalog.boards.get(board_id):
                if changed.is_indexed:
                    self._players[board_id][partition] = players
                    if self.players_on(board_id) > SMALL_BOARD:
                        self._large_and_changed.add(board_id)
                elif changed.state is State.REVISING:
                    self._abandoning[changed.leaderboard_id] = now + _ABANDONED_AFTER_US

    def _note_board(self, board: Board, now: int) -> None:
        leaderboard = self._catalog.leaderboards.get(board.leaderboard_id)
        if leaderboard and is_closed_early(leaderboard, board, now):
            self._reviewing[leaderboard.id] = now
        if leaderboard and board.state is State.LIVE:
            if (end := leaderboard.calendar.named(board.period).end) != NEVER:
                self._closing[board.id] = end + leaderboard.grace_us
        elif leaderboard and board.state is State.REVISING:
            self._abandoning[leaderboard.id] = now + _ABANDONED_AFTER_US
        else:
            self.forget(board.id)

    def forget(self, board_id: int) -> None:
        for known in (self._closing, self._resting, self._players):
            known.pop(board_id, None)
        self._large_and_changed.discard(board_id)

    def players_on(self, board_id: int) -> int:
        return sum(self._players.get(board_id, {}).values())

    def rest(self, board_id: int, started: int, now: int, helped: bool = True) -> None:
        """Keeps a board from being rebalanced by itself for a while, so that it cannot thrash."""
        least = _REST_US if helped else _REST_IF_NO_HELP_US
        self._resting[board_id] = now + max(least, _REST_PER_TIME_SPENT * (now - started))

    def is_resting(self, board_id: int, now: int) -> bool:
        return now < self._resting.get(board_id, 0)

    def to_balance(self, now: int) -> list[int]:
        due = [id for id in self._large_and_changed if not self.is_resting(id, now)]
        self._large_and_changed.difference_update(due)
        return due

    def postpone_closing(self, board_id: int, now: int, until: int) -> None:
        """Not for long at a time: the outage may be no more than a clock that is wrong."""
        self._closing[board_id] = min(until, now + _LONGEST_POSTPONEMENT_US)

    def to_close(self, now: int) -> list[int]:
        return _take_due(self._closing, now)

    def to_review(self, now: int, most: int) -> list[Leaderboard]:
        """Those in which a wrong clock may have left its mark on a period that is now running."""
        due = list(islice((id for id, at in self._reviewing.items() if at <= now), most))
        for id in due:
            del self._reviewing[id]
        leaderboards = list(filter(None, map(self._catalog.leaderboards.get, due)))
        for one in leaderboards:
            self._reviewing[one.id] = one.calendar.next_change(now)
        return leaderboards

    def review_again(self, leaderboards: Iterable[Leaderboard], now: int) -> None:
        self._reviewing.update((one.id, now) for one in leaderboards)

    def to_publish(self, now: int) -> Iterator[int]:
        for leaderboard_id in _take_due(self._abandoning, now):
            for board in self._catalog.boards_of(leaderboard_id):
                if board.state is State.REVISING:
                    yield board.id

    def to_plan_from(self, now: int) -> Iterator[tuple[int, int]]:
        """The fullest live board of each kind and region, with when its planning was due."""
        for id in _take_due(self._planning, now):
            if leaderboard := self._catalog.leaderboards.get(id):
                due_at, self._planning[id] = _planning_day(leaderboard, now)
                live = [b for b in self._catalog.boards_of(id) if b.state is State.LIVE]
                live.sort(key=lambda board: self.players_on(board.id))
                fullest = {(b.kind, b.region): b.id for b in live if b.kind != ALL_TIME}
                yield from ((board_id, due_at) for board_id in fullest.values())


def current_periods(leaderboard: Leaderboard, now: int) -> list[Period]:
    calendar = leaderboard.calendar
    periods = (calendar.current(kind, now) for kind in calendar.kinds if kind != ALL_TIME)
    # The current round may be over.
    return [period for period in periods if now < period.end]


def is_closed_early(leaderboard: Leaderboard, board: Board, now: int) -> bool:
    calendar = leaderboard.calendar
    return board.state is not State.LIVE and calendar.is_running(calendar.named(board.period), now)


def _planning_day(leaderboard: Leaderboard, now: int) -> tuple[int, int]:
    """The last planning time, and the next."""
    day = leaderboard.calendar.current(DAILY, now + _PLANNING_BEFORE_MIDNIGHT_US)
    return day.start - _PLANNING_BEFORE_MIDNIGHT_US, day.end - _PLANNING_BEFORE_MIDNIGHT_US


def _take_due(times: dict[int, int], now: int) -> list[int]:
    due = [id for id, at in times.items() if at <= now]
    for id in due:
        del times[id]
    return due
