"""Deletes what a league no longer needs of its old periods' cohorts.

A player's last cohort decides their next division, however long they stay away, and a correction
can still change its result. So each player stays in that one.
"""

from collections.abc import Sequence
from functools import cache, partial

from rankband.ledger.catalog.rows import unknown_leaderboard
from rankband.ledger.database import Transaction
from rankband.ledger.leagues.rows import Cohort, LeagueRows, period_in, player_row
from rankband.ledger.servers import Servers
from rankband.model.rules import Leaderboard

_PLAYERS_PER_STEP = 2_000
# Each kind of row begins with its letter. No other kind lies between these two.
_COHORTS, _PAST_THE_POOLS = b"c", b"g"


async def prune_cohorts(
    servers: Servers, leaderboard: Leaderboard, partition: int, before: int
) -> None:
    """Of the periods that had ended by then, which must be frozen."""
    assert leaderboard.league
    database, where = servers.of(leaderboard, partition), (leaderboard.id, partition)
    limit = max(_PLAYERS_PER_STEP // leaderboard.league.cohort_size, 1)
    has_ended = cache(lambda period: leaderboard.calendar.named(period).end <= before)

    def names_after(after: bytes, tx: Transaction) -> list[bytes]:
        found = tx.rows("league_row_names", *where, after, _PAST_THE_POOLS, limit)
        return [name for (name,) in found]

    def step(names: Sequence[bytes], tx: Transaction) -> None:
        if not tx.rows("lock_partition", *where):
            raise unknown_leaderboard(leaderboard.name)
        _prune(LeagueRows(tx, *where), names)

    names = [_COHORTS]
    while names := await database.scan(partial(names_after, names[-1])):
        if old := [name for name in names if has_ended(period_in(name)[0])]:
            await database.write_partitions(partial(step, old))


def _prune(rows: LeagueRows, names: Sequence[bytes]) -> None:
    rows.load(of_cohorts := [name for name in names if name.startswith(_COHORTS)])
    cohorts = {name: rows.cohort(*period_in(name)) for name in of_cohorts}
    rows.load(player_row(player) for one in cohorts.values() for player in one.players)
    unused = set(names)
    for name, (players, is_closed, moves) in cohorts.items():
        seats = enumerate(map(rows.last_seat, players))
        if kept := [at for at, last in seats if last and last[:2] == period_in(name)]:
            unused.remove(name)
            if len(kept) < len(players):
                own = [moves[at] for at in kept if at < len(moves)]
                rows.put(name, Cohort([players[at] for at in kept], is_closed, own))
    rows.save()
    rows.delete(sorted(unused))
