"""A ledger with one leaderboard, without the service around it."""

from rankband.ledger.catalog.feed import Catalog
from rankband.model.completion import complete_rules
from rankband.model.events import Event
from rankband.v1 import admin_pb2 as pb


class Book:
    async def open(self, ledger, **rules):
        self.ledger, self.changes = ledger, []
        self.catalog = Catalog(ledger.servers, self.changes.append)
        await ledger.catalog.create(complete_rules(pb.Leaderboard(id="game", **rules)), 0)
        await self.catalog.refresh()
        self.leaderboard = self.catalog.named("game")
        self.board = next(iter(self.catalog.boards.values()), None)
        self.where = self.leaderboard, self.board
        return self

    async def commit(self, *events, now=1):
        """Of one partition: that of the first event's player."""
        plain = [Event(p.encode(), m.encode(), points, 0, None, now) for p, m, points in events]
        partition = self.leaderboard.partition_of(plain[0][0])
        return await self.ledger.commit(self.leaderboard, partition, plain, now)

    async def scores(self, snapshot=None):
        if snapshot is None:
            async with self.ledger.standings.snapshot(*self.where) as snapshot:
                return await self.scores(snapshot)
        decode = self.leaderboard.key_format.decode
        return {
            k[16:].decode(): decode(k)[0] async for c in snapshot.chunks() for k in c.sort_keys()
        }
