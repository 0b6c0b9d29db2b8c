"""One ZooKeeper session, for asyncio. No kazoo type leaves this file.

It ends when its connection first drops. kazoo would try to resume it, and queue calls meanwhile
without a time-out; and a server that was wiped refuses a client that has seen its earlier life.
"""

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from kazoo import exceptions
from kazoo.client import KazooClient, KazooState
from kazoo.retry import KazooRetry
from kazoo.security import make_digest_acl

from rankband.errors import Unavailable

# kazoo's debug lines hold the password.
_SILENT = logging.Logger("kazoo", logging.CRITICAL + 1)
_REFUSALS = exceptions.NoNodeError, exceptions.NodeExistsError, exceptions.BadVersionError


class _Denied(Unavailable):
    pass


@dataclass(frozen=True)
class Ensemble:
    hosts: tuple[str, ...]
    user: str
    password: str = field(repr=False)
    root: str
    session_seconds: float
    tls: bool = False
    ca_file: str | None = None


class ZooKeeperSession:
    """A call gives None where the path or its version was not as expected."""

    def __init__(
        self, ensemble: Ensemble, on_change: Callable[[str], None], on_end: Callable[[], None]
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._seconds = ensemble.session_seconds
        self._on_change = on_change
        self._on_end = on_end
        self._opened = asyncio.Event()
        self.ended = False
        self._acl = [make_digest_acl(ensemble.user, ensemble.password, all=True)]
        self._client = KazooClient(
            ",".join(ensemble.hosts),
            timeout=ensemble.session_seconds,
            default_acl=self._acl,
            auth_data=[("digest", f"{ensemble.user}:{ensemble.password}")],
            connection_retry=KazooRetry(max_tries=-1, delay=0.1, max_delay=0.5),
            logger=_SILENT,
            use_ssl=ensemble.tls,
            ca=ensemble.ca_file,
            check_hostname=True,
        )
        self._client.add_listener(lambda state: self._from_thread(self._note_state, state))

    async def open(self) -> None:
        self._client.start_async()
        try:
            async with asyncio.timeout(self._seconds):
                await self._opened.wait()
        except TimeoutError:
            raise Unavailable("ZooKeeper does not answer") from None

    def close(self) -> threading.Thread:
        """In a thread, which a server that does not answer can hold up."""

        def stop() -> None:
            with suppress(Exception):
                self._client.stop()
            self._client.close()

        self.ended = True
        thread = threading.Thread(target=stop, daemon=True)
        thread.start()
        return thread

    async def own_root(self, path: str) -> None:
        """Whoever runs ZooKeeper may have made it, and have locked its parent or its ACL."""
        try:
            if await self._result(self._client.set_acls_async(path, self._acl)):
                return
        except _Denied:
            return
        try:
            await self._result(self._client.create_async(path, makepath=True))
        except _Denied:
            raise Unavailable(
                f"ZooKeeper does not let zookeeper.user make {path}; have it made beforehand"
            ) from None

    async def own_folder(self, path: str) -> None:
        """ACLs are not inherited, and someone may have made the folder without any."""
        await self.create(path)
        await self._result(self._client.set_acls_async(path, self._acl))

    async def create(self, path: str, data: bytes = b"", as_member: bool = False) -> str | None:
        started = self._client.create_async(path, data, ephemeral=as_member, sequence=as_member)
        made: str | None = await self._result(started)
        return made

    async def set(self, path: str, data: bytes, version: int = -1) -> int | None:
        stat = await self._result(self._client.set_async(path, data, version))
        return None if stat is None else int(stat.version)

    async def delete(self, path: str, version: int = -1) -> bool:
        return await self._result(self._client.delete_async(path, version)) is not None

    async def watch(self, path: str) -> tuple[bytes, int] | None:
        """Its data and version."""
        found = await self._result(self._client.get_async(path, self._watcher))
        return None if found is None else (found[0], found[1].version)

    async def watch_children(self, path: str) -> list[str]:
        names = await self._result(self._client.get_children_async(path, self._watcher))
        if names is None:
            raise Unavailable(f"{path} has been deleted from ZooKeeper")
        return list(names)

    async def _result(self, started: Any) -> Any:
        done = asyncio.Event()
        started.rawlink(lambda _: self._from_thread(done.set))
        try:
            async with asyncio.timeout(self._seconds):
                await done.wait()
            return started.get_nowait()
        except _REFUSALS:
            return None
        except exceptions.NoAuthError, exceptions.AuthFailedError:
            raise _Denied("ZooKeeper refuses zookeeper.user and zookeeper.password") from None
        except (exceptions.KazooException, TimeoutError) as error:
            raise Unavailable(f"ZooKeeper failed: {type(error).__name__}") from None

    def _watcher(self, event: Any) -> None:
        if event.path:
            self._from_thread(self._on_change, event.path)

    def _note_state(self, state: str) -> None:
        if state == KazooState.CONNECTED:
            self._opened.set()
        elif not self.ended:
            self.ended = True
            self._on_end()

    def _from_thread(self, callback: Callable[..., None], *arguments: Any) -> None:
        # The loop may have closed.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback, *arguments)
