"""One PostgreSQL server under the ledger: connections, time-outs, and the leader's term."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, nullcontext
from functools import partial
from typing import Any, TypeAlias, cast

import asyncpg
from greenback import with_portal_run_sync

from rankband.errors import InvalidArgument, Unavailable
from rankband.ledger.database import Rows, Run, T, Work
from rankband.ledger.postgres_transaction import ANSWER_SECONDS, STATEMENTS, PostgresTransaction

Connection: TypeAlias = "asyncpg.Connection[asyncpg.Record]"

# A process that is paused with a partition locked loses its connection after this long.
STALL_SECONDS = 3
_CONNECT_SECONDS = 3
_STATEMENT_SECONDS = 10
# Sorting a large board, or writing its archive, is slow.
_LONG_STATEMENT_SECONDS = 4 * 3600
_CONNECTIONS_FOR_PARTITIONS = 6
_CONNECTIONS_FOR_THE_REST = 4
_SETTINGS = {
    "application_name": "rankband",
    "search_path": "rankband",
    "default_transaction_isolation": "read committed",
    "idle_in_transaction_session_timeout": f"{STALL_SECONDS}s",
    "lock_timeout": f"{STALL_SECONDS + 1}s",
    # Statements are prepared once, often while their tables are still empty.
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "jit": "off",
}
_LONG_SETTINGS = {
    "idle_in_transaction_session_timeout": f"{_LONG_STATEMENT_SECONDS}s",
    "lock_timeout": "0",
    "enable_seqscan": "on",
    "work_mem": "64MB",
}
_NEVER_ASYNCHRONOUS = """
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') IN ('off', 'local')
"""
_DRIVER_ERRORS = asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError


def _keep_alive(connection: Connection) -> None:
    """Or a long statement would wait for hours on a vanished host. asyncpg has no option."""
    link = cast(Any, connection)._transport.get_extra_info("socket")
    if link.family != socket.AF_UNIX:
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        # macOS has another name for the first.
        idle = getattr(socket, "TCP_KEEPIDLE", None) or getattr(socket, "TCP_KEEPALIVE")  # noqa: B009
        for option, value in ((idle, 5), (socket.TCP_KEEPINTVL, 2), (socket.TCP_KEEPCNT, 3)):
            link.setsockopt(socket.IPPROTO_TCP, option, value)


class _Pool:
    """asyncpg's own pool waits for a stalled server to confirm a cancel before it lets go."""

    def __init__(self, connect: Callable[[], Awaitable[Connection]], size: int) -> None:
        self._connect = connect
        self._places = asyncio.Semaphore(size)
        self._idle: list[Connection] = []

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        async with asyncio.timeout(_STATEMENT_SECONDS):
            await self._places.acquire()
        try:
            self._idle = [one for one in self._idle if not one.is_closed()]
            connection = self._idle.pop() if self._idle else await self._connect()
            try:
                yield connection
            except BaseException as error:
                # This rolls back, and needs no answer.
                connection.terminate()
                if isinstance(error, TimeoutError):
                    # The others may be as dead, and each would take as long to show it.
                    self.close()
                raise
            self._idle.append(connection)
        finally:
            self._places.release()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().terminate()


class PostgresDatabase:
    def __init__(self, name: str, address: str, password: str | None) -> None:
        self.name = name
        # Run on each new connection, so that a server swapped for another is noticed.
        self.check: Work[object] = lambda _: None
        # Set while this process leads. Its writes fail once a later leader has begun.
        self.term: int | None = None
        self.is_deposed = False
        self._address = address
        self._password = password
        # Apart, because work that holds partitions may wait for work of the other kind.
        self._holding = _Pool(self._connect_and_check, _CONNECTIONS_FOR_PARTITIONS)
        self._plain = _Pool(self._connect_and_check, _CONNECTIONS_FOR_THE_REST)

    async def read(self, work: Work[T]) -> T:
        with self._translating_errors():
            async with self._plain.connection() as connection:
                return await with_portal_run_sync(work, PostgresTransaction(connection))

    glance = scan = read

    def write(self, work: Work[T]) -> Awaitable[T]:
        return self._write(self._plain, work)

    def hold(self, work: Work[T], weight: int = 0) -> Awaitable[T]:
        return self._write(self._holding, work)

    def rework(self, work: Work[T]) -> Awaitable[T]:
        return self.hold(work)

    async def unsettled_events(
        self, leaderboard_id: int, owners: Sequence[tuple[int, bytes]]
    ) -> list[Rows]:
        return [{} for _ in owners]

    async def scrub(self) -> None:
        """That is up to the server's own vacuuming."""

    def snapshot(self) -> AbstractAsyncContextManager[Run]:
        return self.long_transaction("ISOLATION LEVEL REPEATABLE READ READ ONLY")

    @asynccontextmanager
    async def long_transaction(self, mode: str = "") -> AsyncIterator[Run]:
        """On a connection of its own, which is not checked: it may be there to make the schema."""
        with self._translating_errors():
            connection = await self._connect(_LONG_SETTINGS, _LONG_STATEMENT_SECONDS)
        tx = PostgresTransaction(connection)

        async def run(work: Work[T]) -> T:
            with self._translating_errors():
                return await with_portal_run_sync(work, tx)

        try:
            with self._translating_errors():
                await connection.execute(f"BEGIN {mode}")
            yield run
            if "READ ONLY" not in mode:
                with self._translating_errors():
                    await connection.execute("COMMIT")
        finally:
            connection.terminate()

    def settled(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def close(self) -> None:
        self._holding.close()
        self._plain.close()

    async def _write(self, pool: _Pool, work: Work[T]) -> T:
        attempt = partial(self._attempt, pool, work)
        with self._translating_errors():
            try:
                return await attempt()
            except asyncpg.LockNotAvailableError:
                await self.read(lambda tx: tx.rows("end_stalled_sessions", STALL_SECONDS))
                return await attempt()

    async def _attempt(self, pool: _Pool, work: Work[T]) -> T:
        async with pool.connection() as connection:
            await connection.execute("BEGIN", timeout=ANSWER_SECONDS)
            if self.term is not None:
                await self._check_term(connection, self.term)
            tx = PostgresTransaction(connection)
            result = await with_portal_run_sync(work, tx)
            await tx.send_writes()
            await connection.execute("COMMIT")
            return result

    async def _check_term(self, connection: Connection, term: int) -> None:
        await connection.execute(STATEMENTS["catch_up_term"], term)
        if await connection.fetchval(STATEMENTS["term"]) != term:
            self.is_deposed = True
            raise Unavailable("another coordinator has become the leader")

    async def _connect_and_check(self) -> Connection:
        connection = await self._connect({}, _STATEMENT_SECONDS)
        try:
            await with_portal_run_sync(self.check, PostgresTransaction(connection))
        except BaseException:
            connection.terminate()
            raise
        return connection

    async def _connect(self, settings: dict[str, str], statement_seconds: float) -> Connection:
        connection: Connection = await asyncpg.connect(
            self._address,
            password=self._password,
            timeout=_CONNECT_SECONDS,
            command_timeout=statement_seconds,
            server_settings=_SETTINGS | settings,
            statement_cache_size=400,
        )
        try:
            _keep_alive(connection)
            await connection.execute(_NEVER_ASYNCHRONOUS, timeout=_CONNECT_SECONDS)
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
