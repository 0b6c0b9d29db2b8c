"""Chooses the cohort of each player who enters a period of a league.

Their division depends on their last cohort's result, which a late event could still change. So the
first of its players to be seated again closes that cohort to late events.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from rankband.errors import CohortClosed, FailedPrecondition, RankbandError
from rankband.ledger.commit.catalog_cache import CommitCatalog
from rankband.ledger.commit.partition_reads import PartitionReads
from rankband.ledger.leagues.results import cohort_number
from rankband.ledger.leagues.rows import (
    Cohort,
    LastSeat,
    LeagueRows,
    cohort_row,
    count_row,
    player_row,
    pool_row,
)
from rankband.model.boards import State
from rankband.model.fold import Standing
from rankband.model.leagues import STAY, League
from rankband.model.periods import Period
from rankband.model.recording import BoardUpdate
from rankband.v1.admin_pb2 import OPERATOR_SUM


class Newcomer(NamedTuple):
    player: bytes
    period: Period
    # The division and pool that a Join asks for.
    joining: tuple[str, str] | None


class Ladder:
    def __init__(
        self,
        league: League,
        reads: PartitionReads,
        catalog: CommitCatalog,
        updates: Mapping[int, BoardUpdate],
        last_stamp: int,
    ) -> None:
        self._league, self._reads, self._catalog, self._updates = league, reads, catalog, updates
        self._leaderboard = catalog.leaderboard
        self.rows = LeagueRows(reads.tx, reads.leaderboard_id, reads.partition)
        # It is past the end of every period that has a closed cohort.
        self.last_stamp = last_stamp
        self._periods: dict[str, Period] = {}
        # By period, for those that are not frozen: their board's id, and the standings read.
        self._unfrozen: dict[str, tuple[int, dict[bytes, Standing]]] = {}
        # Of the cohorts that this commit has found closed, by period and name.
        self._moves: dict[tuple[str, bytes], dict[bytes, int]] = {}

    def load(
        self, newcomers: Collection[Newcomer], seated: Collection[tuple[Period, bytes]]
    ) -> None:
        """However many they are, this takes a few reads. `seated` has others' cohorts."""
        rows, periods = self.rows, {one.period.name for one in newcomers}
        late = [cohort_row(period.name, name) for period, name in seated if self._is_over(period)]
        rows.load([*late, *map(count_row, periods), *(player_row(one.player) for one in newcomers)])
        earlier = {last[:2] for one in newcomers if (last := rows.last_seat(one.player))}
        pools = {(one.period.name, self._pool_of(one)) for one in newcomers}
        rows.load([*(cohort_row(*one) for one in earlier), *(pool_row(*one) for one in pools)])
        rows.load(
            cohort_row(period, name)
            for period, pool in pools
            for name in rows.get(pool_row(period, pool)) or ()
        )
        rivals: dict[str, set[bytes]] = defaultdict(set)
        for period, name in earlier:
            rivals[period].update(filter(None, rows.cohort(period, name).players))
        # A player can be seated in two periods by one commit.
        for period in periods if len(periods) > 1 else ():
            rivals[period].update(
                player
                for pool in {pool for _, pool in pools}
                for name in rows.get(pool_row(period, pool)) or ()
                for player in rows.cohort(period, name).players
            )
        for board in self._catalog.boards_in([(period, "") for period in rivals]).values():
            if board.is_indexed:
                found = self._reads.standings(board.id, list(rivals[board.period]))
                self._unfrozen[board.period] = board.id, found

    def check_open(self, period: Period, cohort: bytes) -> RankbandError | None:
        if self._is_over(period) and self.rows.cohort(period.name, cohort).is_closed:
            return self._too_late(period, "a player of their cohort")
        return None

    def seat(self, newcomer: Newcomer, board_state: State) -> tuple[bytes, str] | RankbandError:
        """Gives the cohort and the pool."""
        player, period, joining = newcomer
        last, league = self.rows.last_seat(player), self._league
        if board_state is not State.LIVE:
            return FailedPrecondition(f"{period.name} is over, and the player had no seat in it")
        is_out_of_turn = last is not None and self._period(last.period).start > period.start
        if is_out_of_turn and self._is_over(period):
            return self._too_late(period, "the player")
        level, pool = league.level_of(last.cohort) if last else 0, self._pool_of(newcomer)
        if joining and joining[0]:
            level = league.divisions.index(joining[0])
        # Unless a clock that was ahead gave them that seat.
        elif last and not is_out_of_turn:
            level += self._move_of(player, last)
        self.last_stamp = max(self.last_stamp, period.start)
        name, cohort = self._cohort_with_room(period, level, pool)
        self.rows.put(cohort_row(period.name, name), Cohort([*cohort.players, player]))
        self.rows.put(player_row(player), LastSeat(period.name, name, pool))
        return name, pool

    def _move_of(self, player: bytes, last: LastSeat) -> int:
        cohort = self.rows.cohort(last.period, last.cohort)
        if last.period not in self._unfrozen:
            return dict(zip(cohort.players, cohort.moves, strict=False)).get(player, STAY)
        if moves := self._moves.get(last[:2]):
            return moves.get(player, STAY)
        if not cohort.is_closed:
            self.rows.put(cohort_row(last.period, last.cohort), cohort._replace(is_closed=True))
        board_id, held = self._unfrozen[last.period]
        changed = self._updates[board_id].changed if board_id in self._updates else {}
        standings = ((one, changed.get(one) or held.get(one)) for one in cohort.players)
        keys = sorted(standing[0] + one for one, standing in standings if standing)
        width = self._leaderboard.key_format.prefix_bytes
        self._moves[last[:2]] = moves = self._league.moves(keys, width)
        return moves.get(player, STAY)

    def _cohort_with_room(self, period: Period, level: int, pool: str) -> tuple[bytes, Cohort]:
        rows, league = self.rows, self._league
        filling = {league.level_of(one): one for one in rows.get(pool_row(period.name, pool)) or ()}
        if (name := filling.get(level)) and not self.check_open(period, name):
            cohort = rows.cohort(period.name, name)
            if len(cohort.players) < league.cohort_size:
                return name, cohort
        count = rows.get(count_row(period.name)) or 0
        number = cohort_number(self._leaderboard, self._reads.partition, count)
        filling[level] = name = league.cohort_name(level, number)
        rows.put(count_row(period.name), count + 1)
        rows.put(pool_row(period.name, pool), list(filling.values()))
        return name, Cohort()

    def _pool_of(self, newcomer: Newcomer) -> str:
        if newcomer.joining:
            return newcomer.joining[1]
        return last.pool if (last := self.rows.last_seat(newcomer.player)) else ""

    def _period(self, name: str) -> Period:
        if name not in self._periods:
            self._periods[name] = self._leaderboard.calendar.named(name)
        return self._periods[name]

    def _is_over(self, period: Period) -> bool:
        return period.end <= self.last_stamp

    def _too_late(self, period: Period, who: str) -> RankbandError:
        """Points are worth the same in the next period. A best result or an attempt is not."""
        rules = self._leaderboard.rules
        carries_over = rules.operator == OPERATOR_SUM and not (
            rules.join_required or rules.max_attempts
        )
        return (CohortClosed if carries_over else FailedPrecondition)(
            f"played_at is too late for {period.name}: {who} has been seated in a later period"
        )
