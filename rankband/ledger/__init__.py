"""The truth: rules, events, standings, keys, jobs and recent change batches, in SQL."""

from pathlib import Path

from rankband.ledger.backlog import Backlog
from rankband.ledger.boards import BoardStore
from rankband.ledger.catalog import CatalogStore
from rankband.ledger.commit import Committer
from rankband.ledger.jobs import JobStore
from rankband.ledger.restoring import Restoring
from rankband.ledger.sqlite import SqliteDatabase
from rankband.ledger.standings import StandingStore
from rankband.tasks import Tasks


class Ledger:
    def __init__(self, path: Path) -> None:
        self._database = SqliteDatabase(path)
        self._tasks = Tasks()
        self._backlog = Backlog(self._database)
        self.commit = Committer(self._backlog, self._tasks).commit
        self.catalog = CatalogStore(self._database)
        self.boards = BoardStore(self._database, self._backlog)
        self.standings = StandingStore(self._database, self._backlog)
        self.restoring = Restoring(self._database, self._backlog)
        self.jobs = JobStore(self._database)

    async def close(self) -> None:
        await self._tasks.stop()
        try:
            # Nothing would be lost without this, but a closed ledger should be plain tables.
            await self._backlog.empty()
        finally:
            await self._database.close()
