"""Keeps each cohort's moves when its board is frozen, since its standings then leave the ledger."""

from collections.abc import Sequence
from functools import partial

from rankband.ledger.catalog.rows import unknown_leaderboard
from rankband.ledger.database import Transaction
from rankband.ledger.leagues.rows import LeagueRows, cohort_row
from rankband.ledger.servers import Servers
from rankband.model.leagues import STAY, number_in
from rankband.model.rules import Leaderboard
from rankband.tasks import together


def cohort_number(leaderboard: Leaderboard, partition: int, count: int) -> int:
    """That of the cohort that a partition begins after `count` others."""
    return count * leaderboard.partitions + partition + 1


async def save_moves(
    servers: Servers, leaderboard: Leaderboard, period: str, cohorts: Sequence[Sequence[bytes]]
) -> None:
    """Given the keys of each, in order."""
    league, width = leaderboard.league, leaderboard.key_format.prefix_bytes
    assert league
    by_partition: dict[int, dict[bytes, dict[bytes, int]]] = {}
    for keys in cohorts:
        moves, own = league.moves(keys, width), (number_in(keys[0]) - 1) % leaderboard.partitions
        # A merge can give a seat to a player of another partition.
        for partition in {own, *map(leaderboard.partition_of, moves)}:
            by_partition.setdefault(partition, {})[league.name_in(keys[0])] = moves

    def write(partition: int, tx: Transaction) -> None:
        if (last_stamp := tx.value("lock_partition", leaderboard.id, partition)) is None:
            raise unknown_leaderboard(leaderboard.name)
        rows = LeagueRows(tx, leaderboard.id, partition)
        rows.load(cohort_row(period, name) for name in by_partition[partition])
        for name, by_player in by_partition[partition].items():
            cohort = rows.cohort(period, name)
            if (moves := [by_player.get(one, STAY) for one in cohort.players]) != list(
                cohort.moves
            ):
                rows.put(cohort_row(period, name), cohort._replace(moves=moves))
        if rows.save():
            # A commit that has read these rows without the lock must start again.
            tx.append("save_stamp", leaderboard.id, partition, last_stamp)

    await together(
        servers.of(leaderboard, partition).write_partitions(partial(write, partition))
        for partition in by_partition
    )
