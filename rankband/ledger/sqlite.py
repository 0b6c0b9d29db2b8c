"""SQLite under the ledger: connections, threads, migrations and named statements."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from functools import cache, cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any, Protocol, TypeVar

import apsw

from rankband.errors import FailedPrecondition, Unavailable

T = TypeVar("T")
Row = tuple[Any, ...]

_SQL = files(__package__) / "sql"
_STATEMENTS: dict[str, str] = {
    name: text.strip()
    for file in ("boards.sql", "catalog.sql", "jobs.sql", "scores.sql")
    for name, text in re.findall(
        r"^-- name: (\w+)\n(.*?);$", (_SQL / file).read_text(), re.M | re.S
    )
}
_MIGRATIONS = sorted((_SQL / "migrations").iterdir(), key=lambda file: file.name)
FORMAT_VERSION = len(_MIGRATIONS)

# APSW prepares a statement anew each time if its text is over 16 KiB.
ROWS_PER_STATEMENT = 512
_ROWS_PER_DELETE = 2_000
_WRITER_SETTINGS = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    -- No larger: a commit that splits a page walks the whole cache.
    PRAGMA cache_size = -32768;
    PRAGMA wal_autocheckpoint = 8192;
    PRAGMA journal_size_limit = 67108864;
    PRAGMA temp_store = MEMORY;
"""


class Transaction:
    """Runs the statements of sql/ by name.

    SQLite gives up the GIL for every row it steps over, and getting it back from a busy event loop
    is slow. So bulk statements take many rows in one step, and return many packed into one.
    """

    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection

    @cached_property
    def tick(self) -> int:
        """This write's place in the change feed."""
        return int(self.value("next_tick"))

    def stream(self, name: str, *values: Any) -> apsw.Cursor:
        return self._connection.execute(_STATEMENTS[name], values)

    def rows(self, name: str, *values: Any) -> list[Row]:
        return self.stream(name, *values).fetchall()

    def value(self, name: str, *values: Any) -> Any:
        rows = self.rows(name, *values)
        return rows[0][0] if rows else None

    def change(self, name: str, *values: Any) -> int:
        self.rows(name, *values)
        return self._connection.changes()

    def bulk(self, name: str, flat: list[Any], width: int, *values: Any) -> list[tuple[int, Row]]:
        """Runs a statement over rows of `width` values. Gives (first row, result) for each run."""
        results = []
        for first in range(0, len(flat) // width, ROWS_PER_STATEMENT):
            bound = flat[first * width : (first + ROWS_PER_STATEMENT) * width]
            # Padding to a power of two keeps the prepared statements few.
            count = 1 << (len(bound) // width - 1).bit_length()
            bound += [None] * (count * width - len(bound))
            bound += values
            for row in self._connection.execute(_with_rows(name, count, width), bound):
                results.append((first, row))
        return results


@cache
def _with_rows(name: str, count: int, width: int) -> str:
    rows = ",".join(f"({number}{',?' * width})" for number in range(count))
    return _STATEMENTS[name].replace("{rows}", f"VALUES {rows}")


class Read(Protocol):
    def __call__(self, work: Callable[[Transaction], T], /) -> Awaitable[T]: ...


class _Session:
    """One connection, and the one thread that uses it."""

    def __init__(self, path: Path, flags: int) -> None:
        with self.translating_errors():
            self.connection = apsw.Connection(str(path), flags, statementcachesize=200)
        self.connection.set_busy_timeout(5_000)
        self._thread = ThreadPoolExecutor(1, "ledger")

    def run(self, work: Callable[[Transaction], T], begin: str | None) -> Awaitable[T]:
        return asyncio.get_running_loop().run_in_executor(self._thread, self._run, work, begin)

    def _run(self, work: Callable[[Transaction], T], begin: str | None) -> T:
        with self.translating_errors():
            if begin is None:
                return work(Transaction(self.connection))
            self.connection.execute(begin)
            try:
                result = work(Transaction(self.connection))
                self.connection.execute("COMMIT")
                return result
            finally:
                if self.connection.in_transaction:
                    self.connection.execute("ROLLBACK")

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except apsw.Error as error:
            raise Unavailable(f"the ledger failed: {error}") from error

    async def close(self) -> None:
        closed = self._thread.submit(self.connection.close)
        self._thread.shutdown(wait=False)
        await asyncio.shield(asyncio.wrap_future(closed))


class SqliteDatabase:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._writer = _Session(path, apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE)
        with self._writer.translating_errors():
            _migrate(self._writer.connection, path)
        self._reader = _Session(path, apsw.SQLITE_OPEN_READONLY)

    def write(self, work: Callable[[Transaction], T]) -> Awaitable[T]:
        """Runs `work` in a transaction, which is on disk when this returns."""
        return self._writer.run(work, "BEGIN IMMEDIATE")

    def read(self, work: Callable[[Transaction], T]) -> Awaitable[T]:
        return self._reader.run(work, "BEGIN")

    async def delete_in_steps(self, name: str, *values: Any) -> None:
        """Repeats a statement whose last value is a limit, so that other writes get in between."""
        while await self.write(lambda tx: tx.change(name, *values, _ROWS_PER_DELETE)) == (
            _ROWS_PER_DELETE
        ):
            pass

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[Read]:
        """Reads that all see the database as the first of them did, while writes go on."""
        session = _Session(self._path, apsw.SQLITE_OPEN_READONLY)
        try:
            session.connection.execute("BEGIN")
            yield lambda work: session.run(work, None)
        finally:
            session.connection.interrupt()
            await session.close()

    async def close(self) -> None:
        await self._reader.close()
        await self._writer.close()


def _migrate(connection: apsw.Connection, path: Path) -> None:
    found = connection.pragma("user_version")
    if found > FORMAT_VERSION:
        raise FailedPrecondition(
            f"{path} has format {found}, and this Rankband knows formats up to {FORMAT_VERSION}:"
            " upgrade Rankband"
        )
    connection.execute(_WRITER_SETTINGS).fetchall()
    for version, migration in enumerate(_MIGRATIONS[found:], found + 1):
        with connection:
            connection.execute(migration.read_text()).fetchall()
            connection.pragma("user_version", version)
