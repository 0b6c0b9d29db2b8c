"""The link to one Valkey or Redis node."""

import asyncio
import hashlib
import logging
from collections.abc import Awaitable, Iterable, Mapping
from importlib.resources import files
from typing import Any

import msgpack
import redis.asyncio as redis
from redis.exceptions import NoScriptError, RedisError, ResponseError

from rankband.errors import Unavailable
from rankband.tasks import Tasks

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 3.0
_RECONNECT_SECONDS = 0.05
_SCRIPTS = {
    name: (files(__package__) / "lua" / f"{name}.lua").read_bytes()
    for name in ("apply", "read", "share")
}
_DIGESTS = {name: hashlib.sha1(source).hexdigest() for name, source in _SCRIPTS.items()}

_Call = tuple[tuple[Any, ...], asyncio.Future[Any]]


class NodeError(Unavailable):
    """A node is down, or could not run a command."""


class Node:
    """Sends commands in the order they were given; those that queue up share a round trip.

    Commands given to several nodes in one turn of the event loop therefore meet the same batches
    on each, as far as this process applies them.
    """

    def __init__(self, name: str, url: str) -> None:
        self.name = name
        self.up = False
        # A node may have lost its data whenever this rises.
        self.connections_made = 0
        self._url = url
        self._queue: list[_Call] = []
        self._queued = asyncio.Event()

    def send(self, *command: Any) -> asyncio.Future[Any]:
        """The future holds the reply or a NodeError. It never raises, so it can be abandoned."""
        future = asyncio.get_running_loop().create_future()
        if self.up:
            self._queue.append((command, future))
            self._queued.set()
        else:
            future.set_result(_down(self.name))
        return future

    async def keep_connected(self) -> None:
        while True:
            # No retries or timeouts inside redis-py: a resent pipeline would reorder commands.
            pool: Any = redis.ConnectionPool.from_url(
                self._url, protocol=2, socket_timeout=None, driver_info=None
            )
            connection = pool.make_connection()
            sent: list[_Call] = []
            try:
                async with asyncio.timeout(_TIMEOUT_SECONDS):
                    await _load_scripts(connection)
                self.up = True
                self.connections_made += 1
                while await self._queued.wait():
                    self._queued.clear()
                    sent, self._queue = self._queue, []
                    async with asyncio.timeout(_TIMEOUT_SECONDS):
                        await self._exchange(connection, sent)
            except (RedisError, OSError) as error:
                if self.up:
                    log.warning("%s is down: %s", self.name, str(error) or "it did not answer")
            finally:
                self.up = False
                for _, future in sent + self._queue:
                    if not future.done():
                        future.set_result(_down(self.name))
                self._queue = []
                await connection.disconnect(nowait=True)
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def _exchange(self, connection: redis.Connection, calls: list[_Call]) -> None:
        await connection.send_packed_command(connection.pack_commands(call[0] for call in calls))
        forgotten = []
        for command, future in calls:
            try:
                reply = await connection.read_response()
            except NoScriptError:
                forgotten.append((command, future))
                continue
            except ResponseError as error:
                reply = NodeError(f"{self.name} failed: {error}")
            if not future.done():
                future.set_result(reply)
        if forgotten:
            await _load_scripts(connection)
            await self._exchange(connection, forgotten)


def _down(name: str) -> NodeError:
    return NodeError(f"{name} is down")


async def _load_scripts(connection: redis.Connection) -> None:
    for source in _SCRIPTS.values():
        await connection.send_command("SCRIPT", "LOAD", source)
        await connection.read_response()


class Nodes:
    def __init__(self, urls: Mapping[str, str], tasks: Tasks) -> None:
        self.by_name = {name: Node(name, url) for name, url in urls.items()}
        for node in self.by_name.values():
            tasks.start(f"link to {node.name}", node.keep_connected())

    def all_up(self) -> bool:
        return all(node.up for node in self.by_name.values())

    def require_up(self, names: Iterable[str]) -> None:
        for name in names:
            if not self.by_name[name].up:
                raise _down(name)

    def connections_made(self) -> int:
        return sum(node.connections_made for node in self.by_name.values())

    def run(self, script: str, arguments: Mapping[str, Any]) -> "Replies":
        """Queues a script on each of some nodes at once, before anything is awaited."""
        digest = _DIGESTS[script]
        return Replies(
            {
                # Lua's cmsgpack does not know MessagePack's binary type.
                name: self.by_name[name].send(
                    "EVALSHA", digest, 0, msgpack.packb(argument, use_bin_type=False)
                )
                for name, argument in arguments.items()
            }
        )

    def ping(self) -> None:
        """An idle link learns only this way that its node has died."""
        for node in self.by_name.values():
            node.send("PING")

    async def memory_bytes(self, name: str) -> int | None:
        info = await self.by_name[name].send("INFO", "memory")
        if isinstance(info, NodeError):
            return None
        return int(info.partition(b"used_memory:")[2].split()[0])


class Replies:
    def __init__(self, futures: Mapping[str, Awaitable[Any]]) -> None:
        self._futures = futures

    async def each(self) -> dict[str, list[Any] | NodeError]:
        replies: dict[str, list[Any] | NodeError] = {}
        for name, future in self._futures.items():
            reply = await future
            failed = isinstance(reply, NodeError)
            replies[name] = reply if failed else msgpack.unpackb(reply, raw=True)
        return replies
