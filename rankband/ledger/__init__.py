"""The truth: rules, events, standings, keys, jobs and recent change batches, in SQL."""

from pathlib import Path

from rankband.ledger.catalog import CatalogStore
from rankband.ledger.commit import Committer
from rankband.ledger.jobs import JobStore
from rankband.ledger.sqlite import SqliteDatabase
from rankband.ledger.standings import StandingStore
from rankband.tasks import Tasks


class Ledger:
    def __init__(self, path: Path) -> None:
        self._database = SqliteDatabase(path)
        self._tasks = Tasks()
        self.commit = Committer(self._database, self._tasks).commit
        self.catalog = CatalogStore(self._database)
        self.standings = StandingStore(self._database)
        self.jobs = JobStore(self._database)

    async def close(self) -> None:
        await self._tasks.stop()
        await self._database.close()
