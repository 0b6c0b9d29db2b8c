"""Finds out whether the ledger takes writes. A locked or read-only one still answers reads."""

import asyncio
import time

from rankband.errors import Unavailable
from rankband.ledger.database import Database
from rankband.tasks import Tasks

# Longer than a busy ledger keeps a write waiting.
_PATIENCE_SECONDS = 2.0
_NO_LEADERBOARD = -1


class LedgerCheck:
    """Callers share one trial write, so that trials do not pile up behind a lock."""

    def __init__(self, database: Database, name: str, tasks: Tasks) -> None:
        self._database, self._name, self._tasks = database, name, tasks
        self._trial: asyncio.Task[None] | None = None
        self._overdue_at, self._problem = 0.0, ""

    async def problem(self) -> str:
        """Empty if there is none."""
        if self._trial is None or self._trial.done():
            self._trial = self._tasks.start("trying the ledger", self._try())
            self._overdue_at = time.monotonic() + _PATIENCE_SECONDS
        trial = self._trial
        await asyncio.wait([trial], timeout=max(self._overdue_at - time.monotonic(), 0))
        why = self._problem if trial.done() else "it is locked, or does not answer"
        return why and f"{self._name} takes no writes: {why}"

    async def _try(self) -> None:
        try:
            # It needs what a commit needs, and changes no row.
            await self._database.write(lambda tx: tx.change("fence_partitions", _NO_LEADERBOARD))
            self._problem = ""
        except Unavailable as error:
            self._problem = str(error)
