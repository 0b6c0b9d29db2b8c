"""A cluster's time is that of the ledger's first server, whatever each machine's own clock says.

So all agree on when a period ends, and no difference between them looks like an outage.
"""

import time

from rankband.clock import system_clock
from rankband.ledger.database import Database, Transaction

SYNCHRONIZE_SECONDS = 1.0


class LedgerClock:
    def __init__(self, home: Database) -> None:
        self._home = home
        self._offset = system_clock() - _steady()

    def __call__(self) -> int:
        return _steady() + self._offset

    async def synchronize(self) -> None:
        """Moves only as far as the answer proves it to be off, so a slow answer does no harm."""

        def read(tx: Transaction) -> None:
            asked, now, answered = _steady(), tx.value("clock"), _steady()
            self._offset = min(max(self._offset, now - answered), now - asked)

        await self._home.read(read)


def _steady() -> int:
    return time.monotonic_ns() // 1000
