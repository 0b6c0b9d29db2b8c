"""When each leaderboard with `keep_events` is pruned, and how far."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from coordinator.leader.board_runner import BoardRunner
from coordinator.leader.pruning import Pruning
from coordinator.leader.workers import Subject
from rankband.clock import SECOND_US
from rankband.errors import UnknownLeaderboard
from rankband.model.periods import ALL_TIME
from rankband.model.rules import Leaderboard

# How long after `keep_events` an event may still be in the ledger: a share of it, or at least this.
_LAGS_PER_KEEP, _SHORTEST_LAG_US = 10, 60 * SECOND_US
# A commit that has judged an event new by its horizon ends within this time.
_MARGIN_US = 10 * SECOND_US


class Retention:
    def __init__(self, runner: BoardRunner) -> None:
        self._runner, self._backends, self._catalog = runner, runner.backends, runner.catalog
        # The second and the catalog's tick at the last look.
        self._looked_at = 0, 0
        # By leaderboard id: when the last pruning began, and the time that it pruned before.
        self._begun_at: dict[int, int] = {}
        self._pruned_before: dict[int, int] = {}
        self._spared = Counter[bytes]()

    @contextmanager
    def sparing(self, player: bytes) -> Iterator[None]:
        """So that events which a job has put back stay until it ends."""
        self._spared[player] += 1
        try:
            yield
        finally:
            self._spared[player] -= 1
            if not self._spared[player]:
                del self._spared[player]

    def request_due(self, now: int) -> None:
        if (look := (now // SECOND_US, self._catalog.tick)) == self._looked_at:
            return
        self._looked_at, workers = look, self._runner.workers
        for id in self._begun_at.keys() - self._catalog.with_retention:
            del self._begun_at[id]
            self._pruned_before.pop(id, None)
        for one in map(self._catalog.leaderboards.__getitem__, self._catalog.with_retention):
            # An event may just miss one pruning, and the next may take as long as the pause.
            pause = (max(one.keep_us // _LAGS_PER_KEEP, _SHORTEST_LAG_US) - _MARGIN_US) // 2
            if abs(now - self._begun_at.get(one.id, 0)) >= pause:
                self._begun_at[one.id] = now
                name, work = f"pruning {one.name}", partial(self._prune, one.id)
                workers.request(workers.pruning, Subject("events", one.id), name, work)

    async def _prune(self, id: int) -> None:
        # In this order, so that a longer `keep_events` that this misses has a later horizon.
        now = self._backends.clock()
        await self._catalog.refresh()
        if (leaderboard := self._catalog.leaderboards.get(id)) is None:
            return
        pruning = Pruning(self._backends, leaderboard)
        all_time = [one for one in self._catalog.boards_of(id) if one.kind == ALL_TIME]
        with suppress(UnknownLeaderboard):
            await pruning.close_gaps()
            before = self._cutoff(leaderboard, now)
            if leaderboard.keep_us and before != self._pruned_before.get(id):
                await pruning.prune(before, all_time, self._spared)
                self._pruned_before[id] = before
                # Apart, since a large one would hold up the next pruning.
                workers, name = self._runner.workers, f"compacting the events of {leaderboard.name}"
                work = partial(_compact, pruning)
                workers.request(workers.compacting, Subject("event files", id), name, work)

    def _cutoff(self, leaderboard: Leaderboard, now: int) -> int:
        """The events of a period that has not frozen stay."""
        calendar, horizon = leaderboard.calendar, now - leaderboard.keep_us - _MARGIN_US
        boards = self._catalog.boards_of(leaderboard.id)
        names = {one.period for one in boards if one.is_indexed and one.kind != ALL_TIME}
        periods = list(map(calendar.named, names))
        if leaderboard.has_homes:
            # While a period can take a backfill, its events say what each player's home was.
            kinds = (kind for kind in calendar.kinds if kind != ALL_TIME)
            periods += filter(None, (calendar.at(kind, horizon) for kind in kinds))
        return min((horizon, *(period.start for period in periods)))


async def _compact(pruning: Pruning) -> None:
    with suppress(UnknownLeaderboard):
        await pruning.compact()
