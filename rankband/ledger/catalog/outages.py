"""Notices when the ledger has been out, so that retries queued meanwhile are not too late.

Commits and the leader both keep each server's pulse going. The first write after a silence records
it, before that write needs to know.
"""

from rankband import limits
from rankband.clock import DAY_US, SECOND_US
from rankband.ledger.database import Transaction

PULSE_SECONDS = 2
SILENCE_US = 5 * SECOND_US
_KEPT_US = 2 * limits.GRACE_DAYS * DAY_US


def keep_pulse(tx: Transaction, server: int, now: int) -> None:
    alive_at = tx.value("alive_at", server)
    if is_silence(alive_at, now):
        tx.change("prune_outages", now - _KEPT_US)
        tx.change("insert_outage", alive_at, now)
    # A write may have waited a little for its turn; a time much older means the clock was set back.
    set_back = alive_at is not None and alive_at - now > limits.FUTURE_SECONDS * SECOND_US
    if set_back:
        tx.change("forget_outages_after", now)
    if alive_at is None or set_back or now - alive_at >= SECOND_US:
        tx.change("save_alive_at", server, now)


def is_overdue(alive_at: int, now: int) -> bool:
    return abs(now - alive_at) >= (PULSE_SECONDS + 1) * SECOND_US


def is_silence(alive_at: int | None, now: int) -> bool:
    return alive_at is not None and now - alive_at > SILENCE_US


def since(tx: Transaction, moment: int) -> list[tuple[int, int]]:
    """When each outage that reaches past a moment began and ended, in order."""
    return tx.rows("outages_since", moment)


def was_up_at(tx: Transaction, moment: int) -> bool:
    """As far as is known. To the ledger, a jump ahead that was believed is an outage too."""
    return not any(down_at <= moment + SILENCE_US for down_at, _ in since(tx, moment))
