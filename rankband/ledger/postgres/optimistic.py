"""Commits in two round trips: read without a lock, then write if the partition has not changed.

Small commits share both statements, whatever their leaderboards. One that loses a race, or that
must change the catalog, starts again under the partition's lock.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn, cast

from cachetools import LRUCache
from greenback import await_, with_portal_run_sync

from rankband import metrics
from rankband.batcher import Batcher, LetNextStart
from rankband.clock import SECOND_US
from rankband.ledger.catalog.feed import Catalog
from rankband.ledger.commit import committer
from rankband.ledger.commit.catalog_cache import CACHE_SECONDS, CachedCatalog, CommitCatalog
from rankband.ledger.commit.committer import REMEMBERED_PARTITIONS, Commit, Committer
from rankband.ledger.database import Row, Work
from rankband.ledger.postgres import prefetch, writes
from rankband.ledger.postgres.database import PostgresDatabase
from rankband.ledger.postgres.prefetch import Prefetched
from rankband.ledger.postgres.session import STALL_SECONDS
from rankband.ledger.postgres.transaction import PostgresTransaction
from rankband.ledger.postgres.writes import Writes
from rankband.ledger.priority import urgently
from rankband.ledger.servers import Servers
from rankband.model.events import Event
from rankband.model.rules import Leaderboard
from rankband.tasks import Tasks

# A commit of more events and standings goes alone, so that others do not wait for it.
_ROWS_PER_SMALL_COMMIT = 200
_ROWS_PER_SHARED_STATEMENT = 1_000


class _NeedsLock(Exception):
    pass


class _UnlockedTransaction(PostgresTransaction):
    """Each read stands alone, and the writes are only collected."""

    def __init__(self, database: PostgresDatabase) -> None:
        super().__init__(cast(Any, None))
        self._database = database

    def rows(self, name: str, *values: Any) -> list[Row]:
        return await_(self._database.read(lambda tx: tx.rows(name, *values)))


class _UnlockedCatalog(CommitCatalog):
    def _edit[T](self, work: Work[T]) -> NoReturn:
        raise _NeedsLock


class _SharedStatement[Item, Result]:
    def __init__(
        self, run: Callable[[list[Item], int | None], Awaitable[list[Result]]], tasks: Tasks
    ) -> None:
        """`run` also gets the leaderboard, if one has the statement to itself."""
        self._run = run
        self._batcher = Batcher(self._run_shared, tasks, _ROWS_PER_SHARED_STATEMENT)

    async def submit(self, item: Item, leaderboard_id: int, rows: int) -> Result:
        if rows <= _ROWS_PER_SMALL_COMMIT:
            return await self._batcher.submit(item, rows)
        return (await self._run([item], leaderboard_id))[0]

    def _run_shared(self, items: list[Item], _: LetNextStart) -> Awaitable[list[Result]]:
        return self._run(items, None)


class OptimisticCommitter(Committer):
    def __init__(self, servers: Servers, databases: Sequence[PostgresDatabase]) -> None:
        super().__init__(servers)
        self._databases = databases
        tasks = self._tasks
        self._reads = [_SharedStatement(partial(_read, one), tasks) for one in databases]
        self._writes = [_SharedStatement(partial(_write, one), tasks) for one in databases]
        # Each partition's epoch, and a time since which the feed knows what raised it.
        self._epochs = LRUCache[tuple[bytes, int], tuple[int, float]](REMEMBERED_PARTITIONS)

    async def _commit(
        self,
        known: Leaderboard,
        partition: int,
        events: Sequence[Event],
        now: int,
        feed: Catalog | None,
    ) -> Commit:
        if (
            feed
            and known.servers[partition] < len(self._databases)
            and not any(event.scope.backfill for event in events)
        ):
            with suppress(_NeedsLock), urgently():
                return await self._commit_unlocked(feed, known, partition, events, now)
        metrics.locking_commits.inc()
        return await super()._commit(known, partition, events, now, feed)

    async def _commit_unlocked(
        self, feed: Catalog, known: Leaderboard, partition: int, events: Sequence[Event], now: int
    ) -> Commit:
        server = known.servers[partition]
        tx = _UnlockedTransaction(self._databases[server])
        reads = Prefetched(tx, feed, _latest(feed, known), partition, events)
        rows = len(events) + sum(map(len, reads.players_by_board.values()))
        await self._reads[server].submit(reads, known.id, rows)
        if reads.state is None:
            raise _NeedsLock
        version, epoch, last_stamp = reads.state
        await self._catch_up(feed, (known.incarnation, partition), epoch)

        catalog = _UnlockedCatalog(self._servers, tx, known, partition)
        live_boards, hash_keys = feed.live_boards_of(known.id), [*feed.home.hash_keys]
        latest = _latest(feed, known)
        cached = CachedCatalog(epoch, time.monotonic(), latest, live_boards, hash_keys)

        def work() -> Commit:
            catalog.recall(cached, epoch)
            return committer.record(reads, catalog, events, last_stamp, now)

        try:
            commit = await with_portal_run_sync(work)
        except KeyError:
            # A board has gone between two reads, as when its leaderboard is being deleted.
            raise _NeedsLock from None
        deadline = reads.read_at + STALL_SECONDS * SECOND_US
        tx.append("accepted", known.id, partition, version, epoch, deadline)
        if not await self._writes[server].submit(tx.writes, known.id, rows):
            raise _NeedsLock
        return commit

    async def _catch_up(self, feed: Catalog, partition: tuple[bytes, int], epoch: int) -> None:
        """A busy router's feed is late. Taking the lock instead would make the router busier."""
        seen, since = self._epochs.get(partition, (None, 0))
        if seen != epoch:
            self._epochs[partition] = epoch, (since := time.monotonic())
        if feed.read_at < max(since, time.monotonic() - CACHE_SECONDS):
            try:
                async with asyncio.timeout(STALL_SECONDS):
                    await feed.refresh()
            except TimeoutError:
                raise _NeedsLock from None


def _latest(feed: Catalog, known: Leaderboard) -> Leaderboard:
    latest = feed.leaderboards.get(known.id)
    if latest is None or latest.incarnation != known.incarnation:
        raise _NeedsLock
    return latest


async def _read(
    database: PostgresDatabase, commits: list[Prefetched], leaderboard_id: int | None
) -> list[Prefetched]:
    arguments = prefetch.arguments_of(commits)
    answer = await database.run_for_commits("prefetch", arguments, leaderboard_id)
    prefetch.share_out(commits, arguments, answer)
    return commits


async def _write(
    database: PostgresDatabase, commits: list[Writes], leaderboard_id: int | None
) -> list[bool]:
    numbered = dict(enumerate(commits, 1))
    arguments = writes.arguments_of(numbered)
    [accepted] = await database.run_for_commits("write_partitions", arguments, leaderboard_id)
    return list(map(set(accepted).__contains__, numbered))
