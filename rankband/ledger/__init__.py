"""The truth: rules, events, standings, profiles, keys, jobs and recent change batches, in SQL."""

from collections.abc import Sequence

from rankband.ledger.audit import AuditLog
from rankband.ledger.catalog.boards import BoardStore
from rankband.ledger.catalog.leaderboards import CatalogStore
from rankband.ledger.catalog.records import RecordStore
from rankband.ledger.commit.committer import Committer
from rankband.ledger.database import Database
from rankband.ledger.event_files import EventFiles
from rankband.ledger.jobs import JobStore
from rankband.ledger.players.history import HistoryStore
from rankband.ledger.players.homes import Homes
from rankband.ledger.players.merging import Merging
from rankband.ledger.players.moderation import Moderation
from rankband.ledger.players.profiles import ProfileStore
from rankband.ledger.restoring import Restoring
from rankband.ledger.results.notices import NoticeStore
from rankband.ledger.results.webhooks import WebhookStore
from rankband.ledger.servers import Servers
from rankband.ledger.standings import StandingStore


class Ledger:
    # Tells ledgers apart where they could share a ZooKeeper or a node.
    id = ""
    # A copy that is being tried beside the live ledger, and must not act for it.
    is_rehearsal = False

    def __init__(self, databases: Sequence[Database]) -> None:
        self.servers = servers = Servers(databases)
        self._committer = self._new_committer()
        self.commit = self._committer.commit
        self.catalog = CatalogStore(servers)
        self.boards = BoardStore(servers)
        self.standings = StandingStore(servers)
        self.restoring = Restoring(servers)
        self.jobs = JobStore(servers)
        self.profiles = ProfileStore(servers)
        self.history = HistoryStore(servers)
        self.moderation = Moderation(servers)
        self.merging = Merging(servers, self.commit)
        self.homes = Homes(servers)
        self.event_files = EventFiles(servers)
        self.audit = AuditLog(servers)
        self.notices = NoticeStore(servers)
        self.webhooks = WebhookStore(servers)
        self.records = RecordStore(servers)

    def _new_committer(self) -> Committer:
        return Committer(self.servers)

    async def close(self) -> None:
        await self._committer.close()
        for database in self.servers.all:
            await database.close()
