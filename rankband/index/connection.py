"""One connection to a node."""

import asyncio
import hashlib
from collections import deque
from collections.abc import Callable
from importlib.resources import files
from typing import Any, cast

import hiredis

from rankband.errors import Unavailable
from rankband.model.bands import node_of

SCRIPTS = {
    name: (files(__package__) / "lua" / f"{name}.lua").read_bytes()
    for name in ("apply", "check", "read", "replica")
}
DIGESTS = {name: hashlib.sha1(source).hexdigest() for name, source in SCRIPTS.items()}
_SCRIPT_OF_DIGEST = {DIGESTS[name]: source for name, source in SCRIPTS.items()}

_BYTES_PER_WRITE = 4096

_Command = tuple[Any, ...]


class ReplicaProblem(Unavailable):
    """One node cannot serve its replica of a board. Another copy may."""

    def __init__(self, replica: str, message: str) -> None:
        super().__init__(message)
        self.replica, self.node = replica, node_of(replica)


class NodeError(ReplicaProblem):
    """A node is down, or could not run a command."""


class Refusal(NodeError):
    """A node's own error reply."""

    def __init__(self, node: str, reason: str) -> None:
        super().__init__(node, f"{node} failed: {reason}")
        self.reason = reason


class NodeDown(NodeError):
    def __init__(self, node: str, why: str = "is down") -> None:
        super().__init__(node, f"{node} {why}")


class NodeConnection(asyncio.Protocol):
    """Writes a command at once if the node is idle, so that it works while Python goes on.

    redis-py writes only when a task gets its turn, and waits for one pipeline before the next.
    Small commands to a busy node are written together, since a write costs more than packing one.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._reader = hiredis.Reader()
        self._loop = asyncio.get_running_loop()
        # Each command, the future of its reply, and whether its sender is impatient.
        self.unanswered: deque[tuple[_Command, asyncio.Future[Any], bool]] = deque()
        self._unwritten = bytearray()
        self.silent_checks = self.idle_checks = 0
        self.on_refusal: Callable[[], None] = lambda: None
        self.closed = self._loop.create_future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def send(self, command: _Command, impatient: bool = False) -> asyncio.Future[Any]:
        future = self._loop.create_future()
        self._write(command, future, impatient)
        return future

    def release(self, why: str, only_impatient: bool) -> None:
        """Ends the wait for replies."""
        for _, future, impatient in self.unanswered:
            if not future.done() and (impatient or not only_impatient):
                future.set_result(NodeDown(self._name, why))

    def data_received(self, data: bytes) -> None:
        self.silent_checks = 0
        self._reader.feed(data)
        try:
            while (reply := self._reader.gets()) is not False:
                self._deliver(reply, *self.unanswered.popleft())
        except hiredis.ProtocolError, IndexError:
            # Not a node, or one that refuses us before we have asked anything.
            self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self.release("is down", only_impatient=False)
        self.closed.set_result(None)

    def _write(self, command: _Command, future: asyncio.Future[Any], impatient: bool) -> None:
        if self.transport.is_closing():
            future.set_result(NodeDown(self._name))
        else:
            self.idle_checks = 0
            self.unanswered.append((command, future, impatient))
            is_first = not self._unwritten
            self._unwritten += hiredis.pack_command(command)
            if len(self.unanswered) == 1 or len(self._unwritten) >= _BYTES_PER_WRITE:
                self._flush()
            elif is_first:
                self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        commands, self._unwritten = self._unwritten, bytearray()
        if commands and not self.transport.is_closing():
            self.transport.write(commands)

    def _deliver(
        self, reply: Any, command: _Command, future: asyncio.Future[Any], impatient: bool
    ) -> None:
        if future.done():
            return
        if not isinstance(reply, hiredis.ReplyError):
            future.set_result(reply)
        elif str(reply).startswith("NOSCRIPT"):
            script = _SCRIPT_OF_DIGEST[str(command[1])]
            self._write(("EVAL", script, *command[2:]), future, impatient)
        else:
            future.set_result(Refusal(self._name, str(reply)))
            self.on_refusal()
