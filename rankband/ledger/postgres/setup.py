"""Opens a ledger on PostgreSQL servers: migrates them, and checks that they belong together."""

import logging
import secrets
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, cast

import asyncpg
from greenback import await_

from rankband.errors import FailedPrecondition, Unavailable
from rankband.ledger import Ledger
from rankband.ledger.database import Transaction, migrations_of, refuse_newer_format
from rankband.ledger.postgres.database import PostgresDatabase
from rankband.ledger.postgres.optimistic import OptimisticCommitter
from rankband.ledger.postgres.restore_guard import CopyGuard, NodesInUse, record_origin
from rankband.ledger.postgres.transaction import PostgresTransaction

log = logging.getLogger(__name__)

_MIGRATIONS = migrations_of("postgres")
_OLDEST_VERSION = 14
# Any number, the same in every process.
_MIGRATION_LOCK = int.from_bytes(b"rankband")
# Asking again does not help with these.
_MISTAKES = (
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
    asyncpg.InsufficientPrivilegeError,
    asyncpg.UndefinedObjectError,
    asyncpg.ClientConfigurationError,
)


class PostgresLedger(Ledger):
    def __init__(self, id: str, databases: Sequence[PostgresDatabase], is_rehearsal: bool) -> None:
        self.id = id
        self.databases = databases
        self.is_rehearsal = is_rehearsal
        super().__init__(databases)

    def _new_committer(self) -> OptimisticCommitter:
        return OptimisticCommitter(self.servers, self.databases)

    @property
    def is_deposed(self) -> bool:
        return any(database.is_deposed for database in self.databases)

    @property
    def is_refused(self) -> bool:
        """Unlike an outage, this does not pass, and a process that starts anew may do better."""
        return any(database.is_refused for database in self.databases)

    async def begin_term(self) -> None:
        """From now on, no process that led before can write to the ledger."""
        for database in self.databases:
            database.term, database.is_deposed = None, False
        term = await self.servers.home.write(lambda tx: tx.value("raise_term"))
        for database in self.databases:
            database.term = term
        # A server that is down now learns of the term with the first write that reaches it.
        await self.servers.on_those_that_answer(lambda database: database.write(lambda _: None))


async def open_postgres(
    addresses: Sequence[str],
    password: str | None,
    migrate: bool = True,
    nodes_in_use: NodesInUse | None = None,
) -> PostgresLedger:
    """Raises Unavailable if the first server, or a new one, does not answer."""
    databases = _databases(addresses, password)
    guards = [
        # Only the first has the record of the nodes.
        CopyGuard(database, migrate, None if number else nodes_in_use)
        for number, database in enumerate(databases)
    ]
    id, known = await _prepare(guards[0], 0, None, may_join=migrate, migrate=migrate)
    _require_all(known, databases)
    for number, guard in enumerate(guards):
        guard.database.check = partial(_check, guard, number, id)
        is_new = number >= known
        try:
            if number:
                await _prepare(guard, number, id, may_join=migrate and is_new, migrate=migrate)
        except Unavailable as problem:
            if is_new:
                raise
            log.warning("%s", problem)
    if migrate and len(databases) > known:
        await databases[0].write(lambda tx: tx.change("count_servers", len(databases)))
    return PostgresLedger(id, databases, guards[0].is_rehearsal)


async def adopt(addresses: Sequence[str], password: str | None, as_rehearsal: bool = False) -> None:
    """Lets a restored or moved ledger be opened: as the live one, or as a ledger of its own."""
    databases = _databases(addresses, password)
    id, new_id = None, secrets.token_hex(8) if as_rehearsal else None

    def change(number: int, tx: Transaction) -> str:
        name = databases[number].name
        if not (found := _format_of(tx)):
            raise FailedPrecondition(f"{name} has no ledger; restore the backup first")
        refuse_newer_format(name, found, len(_MIGRATIONS))
        ledger, known = _check_membership(name, number, id, tx)
        _require_all(known, databases)
        if new_id:
            if tx.value("other_sessions"):
                raise FailedPrecondition(
                    f"{name} is in use by a router or a coordinator, so it may be the live one;"
                    " ledger.servers must list only the restored copies"
                )
            tx.change("rename_ledger", new_id)
        record_origin(tx, as_rehearsal)
        return ledger

    # None commits unless all have passed.
    async with AsyncExitStack() as stack:
        for number, database in enumerate(databases):
            run = await stack.enter_async_context(database.long_transaction())
            id = await run(partial(change, number))


def _databases(addresses: Sequence[str], password: str | None) -> list[PostgresDatabase]:
    return [
        PostgresDatabase(f"ledger server {number + 1}", address, password)
        for number, address in enumerate(addresses)
    ]


def _require_all(known: int, databases: Sequence[PostgresDatabase]) -> None:
    if known > len(databases):
        raise FailedPrecondition(
            f"ledger.servers lists {len(databases)} of the ledger's {known} servers"
        )


async def _prepare(
    guard: CopyGuard, number: int, id: str | None, may_join: bool, migrate: bool
) -> tuple[str, int]:
    """Gives the ledger's id, and how many servers this one knows it to have."""
    database, name = guard.database, guard.database.name

    def prepare(tx: Transaction) -> tuple[str, int]:
        _check_settings(name, tx)
        if migrate:
            _ask(tx, "SELECT pg_advisory_xact_lock($1)", _MIGRATION_LOCK)
        found = _format_of(tx)
        if not found and not may_join:
            if not migrate:
                raise Unavailable(f"{name} has no ledger yet; start a coordinator")
            raise FailedPrecondition(f"{name} has lost its data; restore it from a backup")
        if migrate and found and not _ask(tx, "SELECT has_table_privilege('events', 'INSERT')"):
            raise FailedPrecondition(
                f"{name} does not let this role write; only `router --read-only` can do without"
            )
        if is_migrating := migrate and found < len(_MIGRATIONS):
            _migrate(tx, found)
        if not found:
            tx.change("join_ledger", id or secrets.token_hex(8), number)
        membership = _check(guard, number, id, tx)
        if is_migrating:
            # An older release must not write on. It checks the format when it connects again.
            _ask(tx, "SELECT pg_stat_clear_snapshot()")
            for (role,) in tx.rows("roles_of_other_sessions"):
                raise FailedPrecondition(
                    f"{name} must be migrated, and an older Rankband uses it as the role {role!r};"
                    " stop its routers and coordinators first"
                )
            tx.rows("end_other_sessions")
        return membership

    try:
        # Under another name, so that processes which wait together do not vouch for each other.
        async with database.long_transaction(application="rankband-starting") as run:
            return await run(prepare)
    except Unavailable as problem:
        if isinstance(problem.__cause__, _MISTAKES):
            raise FailedPrecondition(f"{problem}; check ledger.servers and .password") from None
        raise


def _check_settings(name: str, tx: Transaction) -> None:
    if int(_ask(tx, "SHOW server_version_num")) < _OLDEST_VERSION * 10_000:
        raise FailedPrecondition(f"{name} is older than PostgreSQL {_OLDEST_VERSION}")
    if _ask(tx, "SHOW fsync") != "on":
        raise FailedPrecondition(f"{name} has fsync off, so it could lose acknowledged scores")
    if (encoding := _ask(tx, "SHOW server_encoding")) not in ("UTF8", "SQL_ASCII"):
        raise FailedPrecondition(f"{name} has the encoding {encoding}; Rankband needs UTF8")


def _migrate(tx: Transaction, found: int) -> None:
    execute = cast(PostgresTransaction, tx).connection.execute
    if not found:
        if not _ask(tx, "SELECT to_regnamespace('rankband')::oid"):
            await_(execute("CREATE SCHEMA rankband"))
        await_(execute("CREATE TABLE format AS SELECT 0 AS version"))
    # Whoever connects meanwhile waits here, and then finds the new format.
    await_(execute("LOCK TABLE format"))
    for migration in _MIGRATIONS[found:]:
        await_(execute(migration))
    await_(execute("UPDATE format SET version = $1", len(_MIGRATIONS)))


def _check(guard: CopyGuard, number: int, id: str | None, tx: Transaction) -> tuple[str, int]:
    name, found = guard.database.name, _format_of(tx)
    refuse_newer_format(name, found, len(_MIGRATIONS))
    if found < len(_MIGRATIONS):
        raise Unavailable(f"{name} has format {found}; a coordinator migrates it when it starts")
    membership = _check_membership(name, number, id, tx)
    guard.check(tx, membership[0])
    return membership


def _check_membership(name: str, number: int, id: str | None, tx: Transaction) -> tuple[str, int]:
    [(ledger, server, servers)] = tx.rows("membership")
    if id not in (None, ledger):
        raise FailedPrecondition(f"{name} in ledger.servers belongs to another ledger")
    if server != number:
        raise FailedPrecondition(
            f"ledger.servers has server {server + 1} in place {number + 1};"
            " keep their order, and list each once"
        )
    return ledger, servers


def _format_of(tx: Transaction) -> int:
    # Not to_regclass, whose cache may not know of a migration that this session has waited for.
    schema = "SELECT oid FROM pg_namespace WHERE nspname = 'rankband'"
    exists = f"SELECT 1 FROM pg_class WHERE relname = 'format' AND relnamespace = ({schema})"
    return _ask(tx, "SELECT version FROM format") if _ask(tx, exists) else 0


def _ask(tx: Transaction, query: str, *values: Any) -> Any:
    return await_(cast(PostgresTransaction, tx).connection.fetchval(query, *values))
