"""Finds the primary among a URL's hosts, and opens sessions on it."""

import asyncio
import logging
from contextlib import ExitStack, suppress
from typing import Any

import asyncpg
from asyncpg.connect_utils import SessionAttribute

from rankband.ledger.postgres.session import PooledSession, Session
from rankband.ledger.postgres.url import parse_url

log = logging.getLogger(__name__)

# Once one primary has answered, how long a later one has to show that it has replaced that one.
_RIVAL_SECONDS = 0.5
# Each promotion begins a new timeline. pg_control_checkpoint() learns of it only minutes later.
_TIMELINE = "('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint"
# A provider may withhold that function. The first primary in the URL is then taken.
_WILL_NOT_SAY = (
    asyncpg.FeatureNotSupportedError,
    asyncpg.InsufficientPrivilegeError,
    asyncpg.ObjectNotInPrerequisiteStateError,
)


class NotThePrimary(asyncpg.InterfaceError):
    pass


class Primary:
    def __init__(self, name: str, url: str, password: str | None) -> None:
        self._name = name
        self._hosts, self._connect_seconds = parse_url(url)
        self._password = password
        # The host that was the primary when it was last asked.
        self._known: str | None = None
        self._timeline = 0
        self._pooled: set[str] = set()

    def doubt(self) -> None:
        """The next connection asks all hosts: one that was replaced may not know it."""
        self._known = None

    def has_replaced(self, session: Session) -> bool:
        return self._known not in (None, session.host)

    async def connect(self, statement_seconds: float, application: str) -> Session:
        def dial(host: str) -> asyncio.Task[tuple[int, Session]]:
            return asyncio.create_task(self._ask(host, statement_seconds, application))

        known = self._known
        try:
            return await self._latest([dial(one) for one in ([known] if known else self._hosts)])
        except OSError, asyncpg.PostgresError, asyncpg.InterfaceError:
            self.doubt()
            if known is None or len(self._hosts) == 1:
                raise
            return await self._latest([dial(one) for one in self._hosts if one != known])

    async def connect_at(self, host: str, port: int, statement_seconds: float) -> Session:
        """To a primary at another address, with the same credentials."""
        url = self._hosts[0]
        return await self._dial(url, statement_seconds, "rankband-starting", host=host, port=port)

    async def _latest(self, attempts: list[asyncio.Task[tuple[int, Session]]]) -> Session:
        chosen = None
        try:
            waiting = set(attempts)
            while waiting and not _successes(attempts):
                _, waiting = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
            if waiting:
                await asyncio.wait(waiting, timeout=_RIVAL_SECONDS)
            if not (found := _successes(attempts)):
                # That a standby is one says least about what is wrong.
                errors = [error for one in attempts if (error := one.exception())]
                raise min(errors, key=lambda error: isinstance(error, NotThePrimary))
            timeline, latest = max(found, key=lambda one: one[0])
            if timeline < self._timeline:
                raise NotThePrimary("a standby has been promoted in its place, and does not answer")
            self._timeline, self._known, chosen = timeline, latest.host, latest
            return latest
        finally:
            for attempt in attempts:
                attempt.cancel()
            for _, session in _successes(attempts):
                if session is not chosen:
                    session.terminate()

    async def _ask(self, host: str, seconds: float, application: str) -> tuple[int, Session]:
        session = await self._dial(host, seconds, application)
        if len(self._hosts) == 1:
            return 0, session
        with ExitStack() as unless_done:
            unless_done.callback(session.terminate)
            timeline = 0
            with suppress(*_WILL_NOT_SAY):
                async with asyncio.timeout(self._connect_seconds), session.transaction():
                    timeline = await session.fetchval(f"SELECT {_TIMELINE}")
            unless_done.pop_all()
        return timeline, session

    async def _dial(
        self, host: str, seconds: float, application: str, /, **elsewhere: Any
    ) -> Session:
        is_pooled = host in self._pooled
        session = await asyncpg.connect(
            host,
            password=self._password,
            timeout=self._connect_seconds,
            command_timeout=seconds,
            server_settings={"application_name": application},
            connection_class=PooledSession if is_pooled else Session,
            statement_cache_size=0 if is_pooled else 400,
            target_session_attrs=SessionAttribute.any,
            **elsewhere,
        )
        session.host = host
        with ExitStack() as unless_done:
            unless_done.callback(session.terminate)
            if is_pooled or not await session.has_a_pooler():
                # A standby cannot tell how far behind it is.
                if await session.holds("pg_is_in_recovery()"):
                    raise NotThePrimary(
                        "it is a standby, and ledger.servers must lead to the primary"
                    )
                unless_done.pop_all()
                return session
        if host not in self._pooled:
            log.info("%s is behind a pooler, so each statement takes longer", self._name)
        self._pooled.add(host)
        return await self._dial(host, seconds, application, **elsewhere)


def _successes[T](tasks: list[asyncio.Task[T]]) -> list[T]:
    return [
        one.result() for one in tasks if one.done() and not (one.cancelled() or one.exception())
    ]
