"""SQLite under the ledger: connections, threads and migrations.

It comes from APSW, so it is the same recent version on every machine.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from functools import cache, partial
from itertools import chain, count
from pathlib import Path
from typing import Any

import apsw

from rankband.batcher import Batcher, LetNextStart
from rankband.errors import Unavailable
from rankband.ledger.database import (
    Lookup,
    Row,
    Rows,
    Run,
    Target,
    Transaction,
    Work,
    migrations_of,
    refuse_newer_format,
    statements_of,
)
from rankband.ledger.sqlite.backlog import ROWS_PER_STATEMENT, Backlog
from rankband.ledger.sqlite.lookup_threads import THREADS, LookupThreads
from rankband.tasks import Tasks

_STATEMENTS = statements_of("sqlite")
_EVENTS_PER_TRANSACTION = 20_000
_PAGES_PER_CHECKPOINT = 8_192
_PATIENCE_MS = 5_000
_SCANNERS = 2
# Commits wait while a scrub waits for readers.
_SCRUB_PATIENCE_MS = 100
_SCRUB_AGAIN_SECONDS = 10
_DURABLE = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
_WRITER_SETTINGS = f"""
    PRAGMA journal_mode = WAL;
    {_DURABLE}
    -- Enough for the trees' inner pages. A larger cache is slower, since it outgrows the CPU's.
    PRAGMA cache_size = -8192;
    PRAGMA journal_size_limit = 67108864;
    -- So that an erased id does not linger in free pages.
    PRAGMA secure_delete = ON;
    PRAGMA temp_store = MEMORY;
"""


class SqliteTransaction(Transaction):
    """SQLite gives up the GIL for every row it steps over, and getting it back from a busy event
    loop is slow. So bulk statements take many rows in one step, and return many packed into one.
    """

    def __init__(self, connection: apsw.Connection, backlog: Backlog) -> None:
        self._connection = connection
        self._backlog = backlog

    def rows(self, name: str, *values: Any) -> list[Row]:
        return self._connection.execute(_STATEMENTS[name], values).fetchall()

    def change(self, name: str, *values: Any) -> int:
        self.rows(name, *values)
        return self._connection.changes()

    def keyed(self, name: str, keys: Sequence[bytes], *values: Any) -> list[Row]:
        return self.rows(name, apsw.carray(tuple(keys)), *values) if keys else []

    def bulk(self, name: str, flat: list[Any], width: int, *values: Any) -> list[Row]:
        found: list[Row] = []
        for first in range(0, len(flat) // width, ROWS_PER_STATEMENT):
            bound = flat[first * width : (first + ROWS_PER_STATEMENT) * width]
            # Padding to a power of two keeps the prepared statements few.
            padded = 1 << (len(bound) // width - 1).bit_length()
            bound += [None] * (padded * width - len(bound))
            bound += values
            found += self._connection.execute(_with_rows(name, padded, width), bound)
        return found

    def append(self, name: str, *values: Any) -> None:
        # Heads and batches share the catalog's ticks.
        _ = self.tick
        self.rows(name, *values)

    def store(self, target: Target, rows: Rows) -> None:
        self._backlog.add(self, target, rows)

    def find(self, target: Target, keys: list[bytes], in_table: Lookup) -> Rows:
        return self._backlog.find(self, target, keys, in_table)

    def unmerged(self, target: Target, keys: Iterable[bytes]) -> Rows:
        memtables = self._backlog.memtables_of(target)
        return {
            key: row for key in keys for memtable in memtables if (row := memtable.rows.get(key))
        }

    def unmerged_between(
        self, target: Target, first: bytes, end: bytes
    ) -> Iterable[tuple[bytes, Row]]:
        return chain.from_iterable(
            memtable.between(first, end) for memtable in self._backlog.memtables_of(target)
        )

    def best_first(self, board_id: int, low: bytes, high: bytes, size: int) -> Iterator[Row]:
        self.change("sort_standings", board_id, low, high)
        # The sorted copy is all that is needed, and an open snapshot holds up checkpoints.
        self._connection.execute("COMMIT")
        for taken in count(0, size):
            [columns] = self.rows("ranked_after", taken, size)
            if not columns[0]:
                return
            yield columns

    def beside[T](self, run: Run, work: Work[T]) -> T:
        return work(self)


@cache
def _with_rows(name: str, rows: int, width: int) -> str:
    listed = ",".join([f"({','.join('?' * width)})"] * rows)
    return _STATEMENTS[name].replace("{rows}", f"VALUES {listed}")


class _Session:
    """One connection, and the one thread that uses it."""

    def __init__(self, path: Path, flags: int, backlog: Backlog) -> None:
        with _translating_errors():
            self.connection = apsw.Connection(str(path), flags, statementcachesize=200)
        self.connection.set_busy_timeout(_PATIENCE_MS)
        self._backlog = backlog
        self._thread = ThreadPoolExecutor(1, "ledger")

    def run[T](self, work: Work[T], begin: str | None) -> Awaitable[T]:
        return asyncio.wrap_future(self.start(work, begin))

    def start[T](self, work: Work[T], begin: str | None) -> Future[T]:
        return self._thread.submit(self.run_here, work, begin)

    def run_here[T](self, work: Work[T], begin: str | None) -> T:
        tx = SqliteTransaction(self.connection, self._backlog)
        with _translating_errors():
            if begin is None:
                return work(tx)
            self.connection.execute(begin)
            try:
                result = work(tx)
                self.connection.execute("COMMIT")
                return result
            finally:
                if self.connection.in_transaction:
                    self.connection.execute("ROLLBACK")

    async def close(self) -> None:
        closed = self._thread.submit(self.connection.close)
        self._thread.shutdown(wait=False)
        await asyncio.shield(asyncio.wrap_future(closed))


class _Writer(_Session):
    def run_here[T](self, work: Work[T], begin: str | None) -> T:
        with self._backlog.following():
            return super().run_here(work, begin)


class _Checkpoints:
    """Copies SQLite's log into the database beside the writer, which it would hold up for long."""

    def __init__(self, writer: _Session, session: _Session, tasks: Tasks) -> None:
        self._writer, self.session = writer, session
        self._turn = asyncio.Lock()
        self._pages_at_last = 0
        # A crash may have come between an erasure and its scrub.
        self._owes_scrub = True
        with _translating_errors():
            session.connection.execute(_DURABLE)
        self.scrub_alarm = tasks.repeat("scrubbing", self._scrub_if_owed, _SCRUB_AGAIN_SECONDS)
        alarm, loop = tasks.repeat("checkpoint", self._copy, 3600), asyncio.get_running_loop()

        def after_commit(_: apsw.Connection, __: str, pages: int) -> int:
            if pages < self._pages_at_last:
                self._pages_at_last = 0
            if pages - self._pages_at_last >= _PAGES_PER_CHECKPOINT:
                self._pages_at_last = pages
                loop.call_soon_threadsafe(alarm.ring)
            return apsw.SQLITE_OK

        # This takes the place of SQLite's own checkpoints.
        writer.connection.set_wal_hook(after_commit)

    async def scrub(self) -> None:
        """The log holds old pages until it is emptied, which a snapshot or a backup can put off."""
        self._owes_scrub = True
        await self._scrub_if_owed()

    async def _scrub_if_owed(self) -> None:
        connection = self._writer.connection

        def empty_the_log(tx: Transaction) -> bool:
            connection.set_busy_timeout(_SCRUB_PATIENCE_MS)
            try:
                return bool(tx.value("empty_the_log"))
            finally:
                connection.set_busy_timeout(_PATIENCE_MS)

        async with self._turn:
            if self._owes_scrub:
                self._owes_scrub, is_put_off = False, True
                try:
                    # Beside the writer first, so that little is left for when commits wait.
                    await self.session.run(lambda tx: tx.rows("checkpoint"), None)
                    is_put_off = await self._writer.run(empty_the_log, None)
                finally:
                    self._owes_scrub |= is_put_off

    async def _copy(self) -> None:
        """The log starts over only if none is left at a commit, so the writer copies the last."""
        async with self._turn:
            for session in (self.session, self.session, self._writer):
                [(_, pages, copied)] = await session.run(lambda tx: tx.rows("checkpoint"), None)
                if pages - copied > _PAGES_PER_CHECKPOINT // 8:
                    # A snapshot still needs them.
                    return


class SqliteDatabase:
    def __init__(self, path: Path) -> None:
        self._path = path
        lookups = LookupThreads(lambda number, work: self._lookups[number].start(work, None))
        self._backlog = Backlog(self.write, lookups)
        flags = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE
        self._writer = _Writer(path, flags, self._backlog)
        with _translating_errors():
            _migrate(self._writer.connection, path)
        self._writer.run_here(self._backlog.load, None)
        reading = partial(_Session, path, apsw.SQLITE_OPEN_READONLY, self._backlog)
        self._reader, self._key_reader = reading(), reading()
        self._lookups = [reading() for _ in range(THREADS)]
        self._scanners = [reading() for _ in range(_SCANNERS)]
        self._idle_scanners = asyncio.Queue[_Session]()
        for session in self._scanners:
            self._idle_scanners.put_nowait(session)
        self._tasks = Tasks()
        self._commits = Batcher(self._commit_together, self._tasks, _EVENTS_PER_TRANSACTION)
        self._checkpoints = _Checkpoints(
            self._writer, _Session(path, flags, self._backlog), self._tasks
        )

    def read[T](self, work: Work[T]) -> Awaitable[T]:
        return self._reader.run(work, "BEGIN")

    async def scan[T](self, work: Work[T]) -> T:
        session = await self._idle_scanners.get()
        try:
            return await session.run(work, None)
        finally:
            self._idle_scanners.put_nowait(session)

    async def read_by_key[T](self, work: Work[T]) -> T:
        """On the event loop: going to a thread and back takes several times as long."""
        return self._key_reader.run_here(work, None)

    def write[T](self, work: Work[T]) -> Awaitable[T]:
        return self._writer.run(work, "BEGIN IMMEDIATE")

    def write_partitions[T](self, work: Work[T], weight: int = 0) -> Awaitable[T]:
        return self._commits.submit(work, weight) if weight else self._backlog.write(work)

    async def rewrite_partitions[T](self, work: Work[T]) -> T:
        async with self.flushed():
            return await self.write(work)

    async def scrub(self) -> None:
        await self._checkpoints.scrub()

    def _commit_together(self, works: list[Work[Any]], _: LetNextStart) -> Awaitable[list[Any]]:
        return self._backlog.write(lambda tx: [work(tx) for work in works])

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[Run]:
        session = _Session(self._path, apsw.SQLITE_OPEN_READONLY, self._backlog)
        try:
            session.connection.execute("BEGIN")
            yield lambda work: session.run(work, None)
        finally:
            session.connection.interrupt()
            await session.close()
            self._checkpoints.scrub_alarm.ring()

    async def flush(self) -> None:
        await self._backlog.flush()

    def flushed(self) -> AbstractAsyncContextManager[None]:
        return self._backlog.emptied()

    async def close(self) -> None:
        await self._tasks.stop()
        try:
            # Nothing would be lost without this, but a closed ledger should be plain tables.
            async with self.flushed():
                pass
        finally:
            await self._checkpoints.session.close()
            readers = *self._lookups, *self._scanners, self._key_reader, self._reader
            for session in (*readers, self._writer):
                await session.close()


@contextmanager
def _translating_errors() -> Iterator[None]:
    try:
        yield
    except apsw.Error as error:
        raise Unavailable(f"the ledger failed: {error}") from error


def _migrate(connection: apsw.Connection, path: Path) -> None:
    migrations, found = migrations_of("sqlite"), connection.pragma("user_version")
    refuse_newer_format(path, found, len(migrations))
    connection.execute(_WRITER_SETTINGS).fetchall()
    for version, migration in enumerate(migrations[found:], found + 1):
        with connection:
            connection.execute(migration).fetchall()
            connection.pragma("user_version", version)
