"""Callers' connections, HTTP and gRPC alike: how many there are, what they hold, and how long.

Callers without a key have a share of their own. When it is full, one of theirs is closed and the
newcomer is let in, since nobody can tell a game server from a stranger until it has spoken.
"""

import asyncio
import math
import resource
import ssl
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Protocol, Self, cast

from rankband import limits, metrics
from rankband.errors import Overloaded
from shard_router.transport.tls import TlsSession

# Connections that the kernel may keep waiting for us.
BACKLOG = 2_048

_CHECK_SECONDS = 0.5
# To close while input is unread resets the connection, and the caller loses our last words.
_LINGER_SECONDS = 2.0
_LARGE_READ_BYTES = 64 << 10
# The most that waits for the event loop's next turn, uncounted.
_DEFERRED_BYTES = 16 << 10
# A connection that holds less is not what crowds its share.
_MODEST_BYTES = 1 << 20


class Handler(Protocol):
    """Speaks a protocol over a Connection, which is its transport."""

    # Its label in the metrics.
    name: str
    # How many open files one of its connections can take.
    files: int

    def connection_made(self, transport: Any) -> None: ...
    def connection_lost(self, exc: Exception | None) -> None: ...
    def data_received(self, data: bytes) -> None: ...
    def pause_writing(self) -> None: ...
    def resume_writing(self) -> None: ...

    def check(self, now: float) -> None:
        """Enforces its time limits."""

    def turn_away(self, error: Overloaded) -> None:
        """Says why, if the protocol allows, and closes the connection."""


class _Share:
    def __init__(self, most_bytes: int) -> None:
        self.most_bytes = most_bytes
        self.crowded_bytes = most_bytes * 3 // 4
        self.bytes = self.files = 0
        # The one that has been quiet for longest comes first.
        self.members: OrderedDict[Connection, None] = OrderedDict()

    def add(self, connection: Connection) -> None:
        self.members[connection] = None
        self.bytes += connection.held
        self.files += connection.handler.files

    def remove(self, connection: Connection) -> None:
        del self.members[connection]
        self.bytes -= connection.held
        self.files -= connection.handler.files


class Connections:
    def __init__(self, is_known: Callable[[str | None], bool] = lambda _: False) -> None:
        """`is_known` judges an authorization header."""
        self.is_known = is_known
        self.keyed, self.keyless = _Share(limits.KEYED_BYTES), _Share(limits.KEYLESS_BYTES)
        allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        allowed = limits.OPEN_FILES if allowed < 0 else min(allowed, limits.OPEN_FILES)
        self._most_files = allowed - min(allowed // 2, limits.OWN_FILES)
        self._most_keyless_files = min(self._most_files * 2 // 3, limits.KEYLESS_FILES)
        self._loop = asyncio.get_running_loop()
        self._is_shedding = False
        self._deferring: list[Connection] = []

    def __enter__(self) -> Self:
        self._check()
        return self

    def __exit__(self, *_: object) -> None:
        self._checking.cancel()
        for connection in self._all():
            connection.finish()

    def make_way(self) -> None:
        """For a newcomer, which is itself the one to go if all the others have keys."""
        keyless = self.keyless
        while keyless.files > min(self._most_keyless_files, self._most_files - self.keyed.files):
            quietest = next(iter(keyless.members))
            if not quietest.identify(quietest.authorization):
                quietest.evict("connections", "the router has too many connections; retry")

    def shed(self, share: _Share) -> None:
        """Closes those that hold the most, until the share has room to spare."""
        # Their last words can themselves wait to be sent.
        if self._is_shedding:
            return
        self._is_shedding = True
        for largest in sorted(share.members, key=lambda one: -one.held):
            if share.bytes <= share.crowded_bytes:
                break
            # A new key may have reached this router since it was shown.
            if not largest.has_key:
                largest.identify(largest.authorization)
            if largest in share.members:
                largest.evict("memory", "the router holds too much for its callers; retry")
        self._is_shedding = False

    def flush_soon(self, connection: Connection) -> None:
        if not self._deferring:
            self._loop.call_soon(self._flush)
        self._deferring.append(connection)

    def _flush(self) -> None:
        deferring, self._deferring = self._deferring, []
        for connection in deferring:
            connection.write(b"")

    def _all(self) -> list[Connection]:
        return [*self.keyed.members, *self.keyless.members]

    def _check(self) -> None:
        self._checking = self._loop.call_later(_CHECK_SECONDS, self._check)
        now = self._loop.time()
        for connection in self._all():
            connection.check(now)


class Connection(asyncio.Protocol):
    """Stands between a socket and its handler. It ends TLS, and counts what waits to be sent."""

    def __init__(self, pool: Connections, handler: Handler, tls: ssl.SSLContext | None) -> None:
        self.handler = handler
        self.authorization: str | None = None
        self.held = 0
        # The caller does not read as fast as we write.
        self.is_blocked = False
        self._pool, self._share = pool, pool.keyless
        self._tls_context = tls
        self._tls: TlsSession | None = None
        self._loop = asyncio.get_running_loop()
        self._deferred, self._unsent = b"", 0
        # What the socket had yet to take when that last changed, and the time.
        self._progress = 0, 0.0
        self._linger_until = math.inf
        self._is_closing = self._has_left = self._is_paused = False

    # For the handler.

    @property
    def has_key(self) -> bool:
        return self._share is self._pool.keyed

    def identify(self, authorization: str | None) -> bool:
        """Gives whether the header holds a key."""
        self.authorization, pool = authorization, self._pool
        share = pool.keyed if (is_known := pool.is_known(authorization)) else pool.keyless
        if share is not self._share and not self._has_left:
            self._share.remove(self)
            share.add(self)
            self._share = share
        return is_known

    def hold(self, more_bytes: int) -> None:
        """Less, if negative. This can close any connection of the share, even this one."""
        if not self._is_closing:
            self._hold(more_bytes)

    def has_room(self, more_bytes: int) -> bool:
        """If not, it is better to refuse one call than to have the connection closed."""
        share = self._share
        return share.bytes + more_bytes <= share.crowded_bytes or self.held < _MODEST_BYTES

    def count_refusal(self, reason: str) -> None:
        metrics.refusals.labels(self.handler.name, reason).inc()

    def write_soon(self, data: bytes) -> None:
        """Writes to many sockets cost less in a row, by a sixth of a small HTTP call's time."""
        if self._deferred or len(data) > _DEFERRED_BYTES:
            self.write(data)
        else:
            self._deferred = data
            self._pool.flush_soon(self)

    def write(self, data: bytes) -> None:
        if self._deferred:
            data, self._deferred = self._deferred + data, b""
        if self._is_closing:
            return
        if not self._tls_context:
            self._send(data)
        elif self._tls and self._tls.is_established:
            self._send(self._tls.encrypt(data))

    def close(self) -> None:
        if self._deferred:
            self.write(b"")
        if self._is_closing:
            return
        self._let_go()
        if self._tls:
            self._send(self._tls.end())
        if not self._socket.is_closing():
            self._linger_until = self._loop.time() + _LINGER_SECONDS
            self.resume_reading()
            try:
                self._socket.write_eof()
            except OSError:
                self._abort()

    def is_closing(self) -> bool:
        return self._is_closing

    def pause_reading(self) -> None:
        if not self._is_closing:
            self._is_paused = True
            self._socket.pause_reading()

    def resume_reading(self) -> None:
        self._is_paused = False
        self._read_on()

    # For the pool.

    def check(self, now: float) -> None:
        if self.is_blocked:
            if (waiting := self._socket.get_write_buffer_size()) != self._progress[0]:
                self._progress = waiting, now
            elif now > self._progress[1] + limits.UNREAD_SECONDS:
                self.count_refusal("slow")
                self._abort()
        elif now > self._linger_until:
            self._abort()
        if not self._is_closing:
            self.handler.check(now)

    def evict(self, reason: str, message: str) -> None:
        if not self._is_closing:
            self.count_refusal(reason)
            if not self.is_blocked:
                self.handler.turn_away(Overloaded(message))
        if self.is_blocked or reason == "connections":
            self._abort()

    def finish(self) -> None:
        self.close()
        self._socket.close()

    # For the event loop.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        # So that we hear of every byte that the socket does not take at once.
        self._socket.set_write_buffer_limits(0)
        self._share.add(self)
        self.handler.connection_made(self)
        self._pool.make_way()

    def connection_lost(self, exc: Exception | None) -> None:
        self._leave()

    def data_received(self, data: bytes) -> None:
        if self._is_closing:
            return
        self._share.members.move_to_end(self)
        if len(data) > _LARGE_READ_BYTES and not self.has_key:
            # Or the loop would read on from this one, megabytes at a time.
            self._socket.pause_reading()
            self._loop.call_soon(self._read_on)
        if self._tls_context:
            self._decrypt(data, self._tls_context)
        else:
            self.handler.data_received(data)

    def eof_received(self) -> None:
        self._let_go()

    def pause_writing(self) -> None:
        self.is_blocked = True
        self._progress = 0, self._loop.time()
        if not self._is_closing:
            self.handler.pause_writing()

    def resume_writing(self) -> None:
        self.is_blocked = False
        self._hold(-self._unsent)
        self._unsent = 0
        if not self._is_closing:
            self.handler.resume_writing()

    def _decrypt(self, data: bytes, context: ssl.SSLContext) -> None:
        tls = self._tls = self._tls or TlsSession(context)
        try:
            data = tls.decrypt(data)
        except ssl.SSLError:
            self.count_refusal("tls")
            self.close()
            return
        self._send(tls.own_output())
        if data and not self._is_closing:
            self.handler.data_received(data)
        if tls.has_ended:
            self.close()

    def _send(self, data: bytes) -> None:
        if data and not self._socket.is_closing():
            self._socket.write(data)
            if self.is_blocked:
                # All of it stays in memory until the last byte is sent.
                self._unsent += len(data)
                self._hold(len(data))

    def _read_on(self) -> None:
        if not (self._is_paused or self._socket.is_closing()):
            self._socket.resume_reading()

    def _let_go(self) -> None:
        if not self._is_closing:
            self._is_closing = True
            self._hold(self._unsent - self.held)
            self._loop.call_soon(self.handler.connection_lost, None)

    def _hold(self, more_bytes: int) -> None:
        if not self._has_left:
            share = self._share
            self.held += more_bytes
            share.bytes += more_bytes
            if share.bytes > share.most_bytes and more_bytes > 0:
                self._pool.shed(share)

    def _abort(self) -> None:
        self._leave()
        self._socket.abort()

    def _leave(self) -> None:
        self._let_go()
        if not self._has_left:
            self._has_left = True
            self._share.remove(self)
