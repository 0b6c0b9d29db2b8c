"""One PostgreSQL server under the ledger: connections, time-outs, and the leader's term."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from functools import partial
from typing import Any, cast

import asyncpg
from greenback import await_, with_portal_run_sync

from rankband.errors import FailedPrecondition, InvalidArgument, RankbandError, Unavailable
from rankband.ledger.database import Row, Run, Work
from rankband.ledger.postgres.lanes import Lanes
from rankband.ledger.postgres.primary import NotThePrimary, Primary
from rankband.ledger.postgres.session import (
    ANSWER_SECONDS,
    SNAPSHOT,
    STALL_SECONDS,
    WRITING,
    PooledSession,
    ServerChanged,
    Session,
)
from rankband.ledger.postgres.transaction import STATEMENTS, PostgresTransaction, with_literals
from rankband.ledger.priority import urgently

_STATEMENT_SECONDS = 10
# Sorting a large board, or writing its archive, is slow.
_LONG_STATEMENT_SECONDS = 4 * 3600
_LONG_SETTINGS = {
    "idle_in_transaction_session_timeout": f"{_LONG_STATEMENT_SECONDS}s",
    "lock_timeout": "0",
    "enable_seqscan": "on",
    "work_mem": "64MB",
}
_NO_PRIMARY = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.CannotConnectNowError,
    NotThePrimary,
)
_DRIVER_ERRORS = asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError


class _Pool:
    """asyncpg's own pool waits for a stalled server to confirm a cancel before it lets go."""

    def __init__(self, connect: Callable[[], Awaitable[Session]], primary: Primary) -> None:
        self._connect = connect
        self._primary = primary
        self._idle: list[Session] = []

    @asynccontextmanager
    async def connection(self, lanes: Sequence[asyncio.Semaphore]) -> AsyncIterator[Session]:
        """Takes a permit in each of the lanes first, and they alone limit the pool's size."""
        with ExitStack() as permits:
            async with asyncio.timeout(_STATEMENT_SECONDS):
                for lane in lanes:
                    await lane.acquire()
                    permits.callback(lane.release)
            self._idle = [one for one in self._idle if self._is_usable(one)]
            connection = self._idle.pop() if self._idle else await self._connect()
            try:
                if connection.is_pooled:
                    await connection.begin()
                yield connection
                if connection.is_pooled and connection.is_in_transaction():
                    await connection.execute("COMMIT")
            except RankbandError:
                # Callers can ask for any number of refusals, and connecting is slow.
                await self._roll_back(connection)
                raise
            except BaseException as error:
                # This rolls back, and needs no answer.
                connection.terminate()
                if isinstance(error, TimeoutError | ServerChanged):
                    # The others may be as dead, and each would take as long to show it.
                    self._primary.doubt()
                    self.close()
                raise
            self._idle.append(connection)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().terminate()

    def _is_usable(self, connection: Session) -> bool:
        if self._primary.has_replaced(connection):
            connection.terminate()
        return not connection.is_closed()

    async def _roll_back(self, connection: Session) -> None:
        with ExitStack() as unless_done, suppress(*_DRIVER_ERRORS):
            unless_done.callback(connection.terminate)
            if connection.is_in_transaction():
                await connection.execute("ROLLBACK", timeout=ANSWER_SECONDS)
            unless_done.pop_all()
            self._idle.append(connection)


class _LazyTransaction(PostgresTransaction):
    """Begins at its first statement, since that tells which locks it is going to wait for."""

    def __init__(self, begin: Callable[[str, Row], Awaitable[Session]]) -> None:
        super().__init__(cast(Any, None))
        self._begin = begin

    def rows(self, name: str, *values: Any) -> list[Row]:
        self.connection = self.connection or await_(self._begin(name, values))
        return super().rows(name, *values)

    def change(self, name: str, *values: Any) -> int:
        self.connection = self.connection or await_(self._begin(name, values))
        return super().change(name, *values)


class PostgresDatabase:
    def __init__(self, name: str, address: str, password: str | None) -> None:
        self.name = name
        # Run on each new connection, so that a server swapped for another is noticed.
        self.check: Work[object] = lambda _: None
        # Set while this process leads. Its writes fail once a later leader has begun.
        self.term: int | None = None
        self.is_deposed = False
        # Whether the last check failed for good, as when a newer release has migrated the ledger.
        self.is_refused = False
        self._primary = Primary(name, address, password)
        self._lanes = Lanes()
        self._pool = _Pool(self._connect_and_check, self._primary)

    def read[T](self, work: Work[T]) -> Awaitable[T]:
        return self._read(self._lanes.of_a_read(), work)

    read_by_key = read

    def scan[T](self, work: Work[T]) -> Awaitable[T]:
        """A read for a caller or a job that may take long."""
        return self._read(self._lanes.scans, work)

    def write[T](self, work: Work[T]) -> Awaitable[T]:
        return self._transact(partial(self._write, self._lanes.of_a_write(), work))

    def write_partitions[T](self, work: Work[T], weight: int = 0) -> Awaitable[T]:
        return self._transact(partial(self._write_partitions, work))

    def rewrite_partitions[T](self, work: Work[T]) -> Awaitable[T]:
        return self.write_partitions(work)

    async def run_for_commits(
        self, name: str, values: Sequence[Any], leaderboard_id: int | None
    ) -> Row:
        """A statement that is a transaction of its own, for one leaderboard or for many."""
        values = with_literals(name, values)
        with self._translating_errors():
            async with self._pool.connection(self._lanes.of_commits(leaderboard_id)) as connection:
                return tuple((await connection.fetch(STATEMENTS[name], *values))[0])

    async def scrub(self) -> None:
        """That is up to the server's own vacuuming."""

    def snapshot(self) -> AbstractAsyncContextManager[Run]:
        return self.long_transaction(SNAPSHOT)

    @asynccontextmanager
    async def long_transaction(
        self, mode: str = WRITING, application: str = "rankband"
    ) -> AsyncIterator[Run]:
        """On a connection of its own, which is not checked: it may be there to make the schema."""
        with self._translating_errors():
            connection = await self._connect(_LONG_SETTINGS, _LONG_STATEMENT_SECONDS, application)
        tx = PostgresTransaction(connection)

        async def run[T](work: Work[T]) -> T:
            with self._translating_errors():
                return await with_portal_run_sync(work, tx)

        try:
            with self._translating_errors():
                await connection.begin(mode)
            yield run
            if mode != SNAPSHOT:
                with self._translating_errors():
                    await connection.execute("COMMIT")
        finally:
            connection.terminate()

    async def flush(self) -> None:
        """Rows go straight into their tables."""

    def flushed(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def close(self) -> None:
        self._pool.close()

    async def start_time_at(self, host: str, port: int) -> str | None:
        """When the primary at another address started; "" if it does not say. None: none is up."""
        try:
            connection = await self._primary.connect_at(host, port, ANSWER_SECONDS)
        except _NO_PRIMARY:
            return None
        except _DRIVER_ERRORS:
            return ""
        try:
            async with connection.transaction():
                return str(await connection.fetchval(STATEMENTS["start_time"]))
        except _DRIVER_ERRORS:
            return ""
        finally:
            connection.terminate()

    async def _read[T](self, lane: asyncio.Semaphore, work: Work[T]) -> T:
        with self._translating_errors():
            async with self._pool.connection([lane]) as connection:
                return await with_portal_run_sync(work, PostgresTransaction(connection))

    async def _transact[T](self, attempt: Callable[[], Awaitable[T]]) -> T:
        # Whatever it does beside itself, it does while others wait for its locks.
        with self._translating_errors(), urgently():
            try:
                return await attempt()
            except asyncpg.LockNotAvailableError:
                await self.read(lambda tx: tx.rows("end_stalled_sessions", STALL_SECONDS))
                return await attempt()

    async def _write[T](self, lane: asyncio.Semaphore, work: Work[T]) -> T:
        async with self._pool.connection([lane]) as connection:
            await self._begin(connection)
            return await _run_and_commit(work, PostgresTransaction(connection))

    async def _write_partitions[T](self, work: Work[T]) -> T:
        async with AsyncExitStack() as stack:

            async def begin(statement: str, values: Row) -> Session:
                lanes = self._lanes.of_a_partition_write(statement, values)
                connection = await stack.enter_async_context(self._pool.connection(lanes))
                await self._begin(connection)
                return connection

            return await _run_and_commit(work, _LazyTransaction(begin))

    async def _begin(self, connection: Session) -> None:
        if not connection.is_in_transaction():
            await connection.begin()
        if self.term is not None:
            await self._check_term(connection, self.term)

    async def _check_term(self, connection: Session, term: int) -> None:
        await connection.execute(STATEMENTS["catch_up_term"], term)
        if await connection.fetchval(STATEMENTS["term"]) != term:
            self.is_deposed = True
            raise Unavailable("another coordinator has become the leader")

    async def _connect_and_check(self) -> Session:
        connection = await self._connect({}, _STATEMENT_SECONDS)
        try:
            if connection.is_pooled:
                await connection.begin()
            await with_portal_run_sync(self.check, PostgresTransaction(connection))
            if connection.is_pooled:
                await cast(PooledSession, connection).stay_with_this_server()
                await connection.execute("COMMIT")
        except BaseException as error:
            connection.terminate()
            self.is_refused |= isinstance(error, FailedPrecondition)
            raise
        self.is_refused = False
        return connection

    async def _connect(
        self, settings: dict[str, str], statement_seconds: float, application: str = "rankband"
    ) -> Session:
        connection = await self._primary.connect(statement_seconds, application)
        try:
            await connection.set_up(settings)
        except BaseException:
            connection.terminate()
            raise
        return connection

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except asyncpg.CharacterNotInRepertoireError as error:
            raise InvalidArgument("a name must not hold control characters") from error
        except _DRIVER_ERRORS as error:
            why = "it does not answer" if isinstance(error, TimeoutError) else str(error)
            if isinstance(error, asyncpg.InternalClientError):
                why = "the connection was lost"
            raise Unavailable(
                f"{self.name} failed: {(why or type(error).__name__).splitlines()[0]}"
            ) from error


async def _run_and_commit[T](work: Work[T], tx: PostgresTransaction) -> T:
    result = await with_portal_run_sync(work, tx)
    await tx.send_writes()
    if tx.connection:
        await tx.connection.execute("COMMIT")
    return result
