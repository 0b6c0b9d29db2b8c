"""The links to the Valkey or Redis nodes."""

import asyncio
import hashlib
import logging
from collections import deque
from collections.abc import Awaitable, Iterable, Mapping
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any, cast

import hiredis
import msgpack

from rankband.errors import Unavailable
from rankband.tasks import Tasks

log = logging.getLogger(__name__)

_CHECK_SECONDS = 0.25
# A node that owes a reply and is silent for this many checks counts as down.
_SILENT_CHECKS = 12
_RECONNECT_SECONDS = 0.02
_SOURCES = {
    name: (files(__package__) / "lua" / f"{name}.lua").read_bytes()
    for name in ("apply", "read", "share")
}
_DIGESTS = {name: hashlib.sha1(source).hexdigest() for name, source in _SOURCES.items()}
_SOURCE_OF_DIGEST = {_DIGESTS[name]: source for name, source in _SOURCES.items()}

_Command = tuple[Any, ...]


class NodeError(Unavailable):
    """A node is down, or could not run a command."""


class _Connection(asyncio.Protocol):
    """Writes each command at once, so the node works on it while Python goes on.

    redis-py writes only when a task gets its turn, and waits for one pipeline before the next.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._reader = hiredis.Reader()
        self.unanswered: deque[tuple[_Command, asyncio.Future[Any]]] = deque()
        self.silent_checks = 0
        self.closed = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def send(self, command: _Command, future: asyncio.Future[Any]) -> None:
        if self.transport.is_closing():
            future.set_result(_down(self._name))
        else:
            self.unanswered.append((command, future))
            self.transport.write(hiredis.pack_command(command))

    def data_received(self, data: bytes) -> None:
        self.silent_checks = 0
        self._reader.feed(data)
        while (reply := self._reader.gets()) is not False:
            command, future = self.unanswered.popleft()
            if future.done():
                continue
            if not isinstance(reply, hiredis.ReplyError):
                future.set_result(reply)
            elif str(reply).startswith("NOSCRIPT"):
                self.send(("EVAL", _SOURCE_OF_DIGEST[str(command[1])], *command[2:]), future)
            else:
                future.set_result(NodeError(f"{self._name} failed: {reply}"))

    def connection_lost(self, exc: Exception | None) -> None:
        for _, future in self.unanswered:
            if not future.done():
                future.set_result(_down(self._name))
        self.closed.set_result(None)

    async def watch(self) -> None:
        """Returns once the node has closed the connection or stopped answering."""
        while not self.closed.done() and self.silent_checks < _SILENT_CHECKS:
            await asyncio.wait([self.closed], timeout=_CHECK_SECONDS)
            self.silent_checks += bool(self.unanswered)
            self.send(("PING",), asyncio.get_running_loop().create_future())


class Node:
    """One connection, on which commands run in the order they were given.

    Commands given to several nodes without an await between them therefore meet the same batches
    on each, as far as this process applies them.
    """

    def __init__(self, name: str, socket: Path) -> None:
        self.name = name
        # A node may have lost its data whenever this rises.
        self.connections_made = 0
        self._socket = socket
        self._connection: _Connection | None = None
        self._loop = asyncio.get_running_loop()

    @property
    def up(self) -> bool:
        return self._connection is not None

    def send(self, *command: str | int | bytes) -> asyncio.Future[Any]:
        """The future holds the reply or a NodeError. It never raises, so it can be abandoned."""
        future = self._loop.create_future()
        if self._connection:
            self._connection.send(command, future)
        else:
            future.set_result(_down(self.name))
        return future

    async def keep_connected(self) -> None:
        while True:
            with suppress(OSError):
                await self._use_one_connection()
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def _use_one_connection(self) -> None:
        transport, connection = await self._loop.create_unix_connection(
            lambda: _Connection(self.name), str(self._socket)
        )
        try:
            # A stalled node accepts connections too, so it is up only once it has answered.
            for source in _SOURCES.values():
                loaded = self._loop.create_future()
                connection.send(("SCRIPT", "LOAD", source), loaded)
                if isinstance(await loaded, NodeError):
                    return
            self._connection = connection
            self.connections_made += 1
            await connection.watch()
            log.warning("%s is down", self.name)
        finally:
            self._connection = None
            transport.abort()


def _down(name: str) -> NodeError:
    return NodeError(f"{name} is down")


class Nodes:
    def __init__(self, sockets: Mapping[str, Path], tasks: Tasks) -> None:
        self.by_name = {name: Node(name, socket) for name, socket in sockets.items()}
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
