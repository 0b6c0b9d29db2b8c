"""Whether a period is closed, which is one answer for all of its boards.

It closes when its grace is over. From when its global board is no longer live, that is on record,
and no change of the rules or later news of an outage opens it again.
"""

from collections.abc import Collection, Iterator

from rankband import limits
from rankband.clock import DAY_US
from rankband.ledger.catalog import outages, rows
from rankband.ledger.database import Transaction
from rankband.ledger.servers import OpenTransactions
from rankband.model.boards import State
from rankband.model.periods import ALL_TIME, NEVER, Period, closing_time
from rankband.model.rules import Leaderboard


def closes_at(tx: Transaction, leaderboard: Leaderboard, period: Period) -> int:
    if period.end == NEVER:
        return NEVER
    return closing_time(period.end, leaderboard.grace_us, outages.since(tx, period.end))


def past_their_grace(
    tx: Transaction, periods: Collection[tuple[Leaderboard, Period]], now: int
) -> set[tuple[Leaderboard, Period]]:
    if not (ended := {one for one in periods if one[1].end <= now}):
        return set()
    gaps = outages.since(tx, min(period.end for _, period in ended))
    return {
        (leaderboard, period)
        for leaderboard, period in ended
        if closing_time(period.end, leaderboard.grace_us, gaps) <= now
    }


def seal(
    tx: Transaction, held: OpenTransactions, leaderboard: Leaderboard, periods: Collection[Period]
) -> None:
    """Every live board of these periods at once, inside a fence."""
    for one in held.values():
        # An event without a time of its own is then never too late.
        one.change("raise_stamps", leaderboard.id, max(period.end for period in periods))
    slots = rows.given_slots((leaderboard.id, (period.name, "")) for period in periods)
    tx.change("seal_periods", slots, leaderboard.id, tx.tick)


def keep_closed(
    tx: Transaction, held: OpenTransactions, leaderboard: Leaderboard, new_grace_us: int, now: int
) -> None:
    """Puts on record the closed periods that a longer grace would open, even if nobody played."""
    gaps = outages.since(tx, now - 2 * limits.GRACE_DAYS * DAY_US)

    def periods_to_keep(kind: str) -> Iterator[Period]:
        # The current round may be over too.
        period: Period | None = leaderboard.calendar.current(kind, now)
        while period and now < closing_time(period.end, new_grace_us, gaps):
            if closing_time(period.end, leaderboard.grace_us, gaps) <= now:
                yield period
            period = leaderboard.calendar.before(period)

    kinds = (kind for kind in leaderboard.calendar.kinds if kind != ALL_TIME)
    if periods := [period for kind in kinds for period in periods_to_keep(kind)]:
        seal(tx, held, leaderboard, periods)
        rows.open_boards(tx, leaderboard, {(period, ""): State.FROZEN for period in periods})
