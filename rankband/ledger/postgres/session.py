"""A connection with Rankband's settings, to PostgreSQL itself or through a pooler."""

import socket
from typing import TYPE_CHECKING, Any, cast

import asyncpg
from asyncpg.prepared_stmt import PreparedStatement

# For what waits on no lock and no disk, so that a silent server is noticed soon.
ANSWER_SECONDS = 3
# A process that is paused with a partition locked loses its connection after this long.
STALL_SECONDS = 3
# A role, a database or the server may have other values. They are set once connected, since a
# pooler refuses or drops start-up parameters. The time-outs must come first.
SETTINGS = {
    "statement_timeout": "0",
    "transaction_timeout": "0",
    "idle_session_timeout": "0",
    "idle_in_transaction_session_timeout": f"{STALL_SECONDS}s",
    "lock_timeout": f"{STALL_SECONDS + 1}s",
    "search_path": "rankband",
    "default_transaction_isolation": "read committed",
    "default_transaction_read_only": "off",
    "exit_on_error": "off",
    "standard_conforming_strings": "on",
    "bytea_output": "hex",
    # Statements are prepared once, often while their tables are still empty.
    "plan_cache_mode": "force_generic_plan",
    "jit": "off",
    **{f"enable_{way}": "off" for way in ("seqscan", "hashjoin", "mergejoin")},
    **{f"enable_{way}scan": "on" for way in ("index", "indexonly", "bitmap", "tid")},
    **{f"enable_{way}": "on" for way in ("nestloop", "sort")},
}
_SYNCHRONOUS_COMMITS = """
    SELECT set_config('synchronous_commit', 'on', {is_local})
    WHERE current_setting('synchronous_commit') IN ('off', 'local')
"""
_IDENTITY = "SELECT version || '/' || extract(epoch FROM pg_postmaster_start_time()) FROM format"
# PostgreSQL's fixed ids of arrays of boolean, bytea, integer, bigint and record; and of those.
_ARRAY_TYPES = {1000: 16, 1001: 17, 1007: 23, 1016: 20, 2287: 2249}
WRITING = "ISOLATION LEVEL READ COMMITTED READ WRITE"
SNAPSHOT = "ISOLATION LEVEL REPEATABLE READ READ ONLY"

if TYPE_CHECKING:
    _Connection = asyncpg.Connection[asyncpg.Record]
else:
    _Connection = asyncpg.Connection


class Session(_Connection):
    is_pooled = False
    # The URL of the host that it leads to.
    host = ""

    async def set_up(self, settings: dict[str, str]) -> None:
        self._keep_alive()
        self._declare_arrays()
        commands = (
            self._as_commands(settings, "SESSION"),
            _SYNCHRONOUS_COMMITS.format(is_local=False),
        )
        await self.execute("; ".join(commands), timeout=ANSWER_SECONDS)

    async def begin(self, mode: str = WRITING) -> None:
        await self.execute(f"BEGIN {mode}", timeout=ANSWER_SECONDS)

    async def holds(self, condition: str) -> bool:
        """Prepares nothing, so it is safe before one knows whether there is a pooler."""
        return await self.execute(f"SELECT WHERE {condition}", timeout=ANSWER_SECONDS) == "SELECT 1"

    async def has_a_pooler(self) -> bool:
        """A pooler makes up the process id that it announces, since it has several servers."""
        return not await self.holds(f"pg_backend_pid() = {self.get_server_pid()}")

    def _as_commands(self, settings: dict[str, str], scope: str) -> str:
        unknown = "transaction_timeout" if self.get_server_version().major < 17 else ""
        return "; ".join(
            f"SET {scope} {name} = '{value}'"
            for name, value in (SETTINGS | settings).items()
            if name != unknown
        )

    def _declare_arrays(self) -> None:
        """Or asyncpg would look them up, which doubles the server's cost of a connection."""
        alike = dict.fromkeys(("range_subtype", "attrtypoids", "basetype"))
        alike |= {"name": "array", "ns": "pg_catalog", "elemdelim": b","}
        types = [{"oid": id, "elemtype": of, **alike} for id, of in _ARRAY_TYPES.items()]
        cast(Any, self)._protocol.get_settings().register_data_types(types)

    def _keep_alive(self) -> None:
        """Or a long statement would wait for hours on a vanished host. asyncpg has no option."""
        link = cast(Any, self)._transport.get_extra_info("socket")
        if link.family != socket.AF_UNIX:
            link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            # macOS has another name for the first.
            idle = getattr(socket, "TCP_KEEPIDLE", None) or getattr(socket, "TCP_KEEPALIVE")  # noqa: B009
            for option, value in ((idle, 5), (socket.TCP_KEEPINTVL, 2), (socket.TCP_KEEPCNT, 3)):
                link.setsockopt(socket.IPPROTO_TCP, option, value)


class ServerChanged(asyncpg.InterfaceError):
    pass


class PooledSession(Session):
    """Each transaction may get another server connection, which other clients use too.

    So every statement must be in a transaction, settings last only for that, and no statement is
    prepared under a name.
    """

    is_pooled = True

    async def set_up(self, settings: dict[str, str]) -> None:
        self._keep_alive()
        self._declare_arrays()
        self._described: dict[str, PreparedStatement[asyncpg.Record]] = {}
        self._settings = self._as_commands(settings, "LOCAL")
        self._same_server = "SELECT"

    async def begin(self, mode: str = WRITING) -> None:
        commands = [f"BEGIN {mode}", self._settings]
        # A query would fix the snapshot's moment, which is for its user to choose.
        if mode != SNAPSHOT:
            commands += _SYNCHRONOUS_COMMITS.format(is_local=True), self._same_server
        if await self.execute("; ".join(commands), timeout=ANSWER_SECONDS) == "SELECT 0":
            raise ServerChanged("it has been restarted, replaced or migrated")

    async def stay_with_this_server(self) -> None:
        """A failover or a migration ends a direct connection, and a pooler would hide that."""
        self._same_server = f"SELECT WHERE ({_IDENTITY}) = '{await self.fetchval(_IDENTITY)}'"

    async def fetch(self, query: str, *values: Any, timeout: float | None = None) -> Any:  # type: ignore[override]  # noqa: ASYNC109
        return await (await self._statement(query, timeout)).fetch(*values, timeout=timeout)

    async def execute(self, query: str, *values: Any, timeout: float | None = None) -> str:  # noqa: ASYNC109
        if not values:
            return await super().execute(query, timeout=timeout)
        await self.fetch(query, *values, timeout=timeout)
        return self._described[query].get_statusmsg() or ""

    async def _statement(
        self, query: str, seconds: float | None
    ) -> PreparedStatement[asyncpg.Record]:
        """Without a name it is parsed at each use, but its types need no second round trip."""
        if query not in self._described:
            self._described[query] = await self.prepare(query, name="", timeout=seconds)
        return self._described[query]
