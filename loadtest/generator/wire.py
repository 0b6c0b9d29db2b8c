"""A load generator for unary gRPC calls, cheap enough to share a machine with the server.

A closed loop finds the most that a service takes. An open loop sends each call when it is due,
whatever became of the earlier ones, and counts its latency from then.
"""

import gc
import selectors
import ssl
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Self

import grpc
import numpy as np
from google.protobuf.message import Message
from numpy.typing import NDArray

from loadtest.generator.http2 import (
    OK,
    RESOURCE_EXHAUSTED,
    UNAVAILABLE,
    Call,
    Http2Connection,
    Open,
)
from rankband.client.wire import CALLS
from rankband.errors import InvalidArgument, Unavailable

# Passed on from http2, so that callers need only this module.
__all__ = ["OK", "RESOURCE_EXHAUSTED", "UNAVAILABLE", "Call"]

# A generator that used more of a core than this was the limit.
BUSY_SHARE = 0.85
# Not gRPC's: the generator had as many calls or connections open as it may.
NOT_SENT = 17
_STATUS_NAMES = {code.value[0]: code.name for code in grpc.StatusCode} | {NOT_SENT: "NOT_SENT"}

# A row for each ended call. Times are in seconds: `due` from the start of the run, and `late`
# (until it was sent) and `latency` (until it ended) from `due`.
_ROW = np.dtype(
    [("due", "f8"), ("late", "f4"), ("latency", "f4"), ("kind", "u1"), ("status", "u1")]
)
Timings = NDArray[np.void]

_TICK_SECONDS = 0.05
_RECONNECT_SECONDS = 1.0
# So that a generator that has fallen behind still reads replies.
_MOST_AT_ONCE = 256
_MOST_OPEN_CALLS = 500_000


class Target(NamedTuple):
    addresses: Sequence[str]
    key: str | None
    tls: ssl.SSLContext | None = None


@dataclass(frozen=True)
class Outcome:
    # Empty where they went to `record`.
    timings: Timings
    # Until the last call ended.
    seconds: float
    # Of the generator's thread. Near `seconds`, the generator was the limit.
    cpu_seconds: float
    connections: int
    sent_bytes: int
    received_bytes: int

    @property
    def per_second(self) -> float:
        """Of the calls that succeeded."""
        return int(np.count_nonzero(self.timings["status"] == OK)) / self.seconds

    @property
    def statuses(self) -> Counter[str]:
        return count_statuses(self.timings)


def count_statuses(timings: Timings) -> Counter[str]:
    counts = enumerate(np.bincount(timings["status"]).tolist())
    return Counter({_STATUS_NAMES.get(code, str(code)): count for code, count in counts if count})


def path_of(request_type: type[Message]) -> str:
    return CALLS[request_type].path


def call_of(request: Message, kind: int = 0, tag: object = None) -> Call:
    """The call that one of the API's requests is for."""
    return Call(path_of(type(request)), request.SerializeToString(), kind, tag)


@dataclass(frozen=True)
class Generator:
    """Each run has its own connections, and ends within `timeout_seconds` of its `seconds`."""

    target: Target
    # To each address at first. More are opened when the server allows no more calls on these.
    connections: int = 1
    # From when a call was due. It then ends as DEADLINE_EXCEEDED.
    timeout_seconds: float = 10.0
    # Gets each call that has a tag, with its status and its reply.
    on_reply: Callable[[Call, int, bytes], None] | None = None
    # Gets the latest timings twenty times a second, for runs too long to keep them all.
    record: Callable[[Timings], None] | None = None
    most_connections: int = 256

    def closed_loop(self, calls: Iterable[Call], *, callers: int, seconds: float) -> Outcome:
        """Keeps `callers` calls open, until the calls or the time run out.

        The first round is always sent and waited for, so even the shortest run has a rate.
        """
        source, now = iter(calls), 0.0
        with _Run(self) as run:
            while now < seconds:
                wanted = callers - run.open_calls()
                batch = [(now, call) for call in islice(source, wanted)]
                run.start(batch)
                if len(batch) < wanted:
                    break
                run.exchange(_TICK_SECONDS)
                now = run.now()
            return run.end()

    def open_loop(self, calls: Iterable[tuple[float, Call]], *, seconds: float) -> Outcome:
        """Each call comes with when it is due, in seconds from the start and in rising order.

        It stops at the first that is due at `seconds` or later. Waits are rounded up to a
        millisecond, so a call can be that late even on an idle machine.
        """
        source, over = iter(calls), (seconds, Call("", b""))
        coming = next(source, over)
        with _Run(self) as run:
            while coming[0] < seconds and (now := run.now()) < seconds + self.timeout_seconds:
                batch: list[tuple[float, Call]] = []
                while coming[0] <= now and coming[0] < seconds and len(batch) < _MOST_AT_ONCE:
                    batch.append(coming)
                    coming = next(source, over)
                run.start(batch)
                run.exchange(min(coming[0] - run.now(), _TICK_SECONDS))
            return run.end()


class _Run:
    def __init__(self, generator: Generator) -> None:
        self._generator = generator
        self._selector = selectors.DefaultSelector()
        self._live: list[Http2Connection] = []
        self._retry_at = dict.fromkeys(generator.target.addresses, 0.0)
        self._settings: dict[str, dict[int, int]] = {one: {} for one in self._retry_at}
        self._rows: list[tuple[float, float, float, int, int]] = []
        self._kept = [np.empty(0, _ROW)]
        self._opened = self._turn = self._sent_bytes = self._received_bytes = 0
        self._now = self._tick_at = 0.0

    def __enter__(self) -> Self:
        addresses = list(self._retry_at)
        if not addresses or not all(one.rpartition(":")[2].isdecimal() for one in addresses):
            raise InvalidArgument(f"each address must be HOST:PORT, not {addresses}")
        for address in addresses * self._generator.connections:
            try:
                self._connect(address)
            except OSError as error:
                self.__exit__()
                raise Unavailable(f"cannot connect to {address}: {error}") from error
        # A full collection would walk every prebuilt call, and show as the server's latency.
        gc.freeze()
        self._started, self._cpu_started = time.perf_counter(), time.thread_time()
        return self

    def __exit__(self, *_: object) -> None:
        gc.unfreeze()
        for connection in self._live:
            connection.socket.close()
        self._selector.close()

    def now(self) -> float:
        self._now = time.perf_counter() - self._started
        return self._now

    def open_calls(self) -> int:
        return sum(len(connection.open) for connection in self._live)

    def start(self, batch: list[tuple[float, Call]]) -> None:
        """Deals the calls round the connections that have room."""
        while batch and (allowed := _MOST_OPEN_CALLS - self.open_calls()) > 0:
            usable = [one for one in self._live if one.room()] or self._one_more_connection()
            if not usable:
                break
            now, share = self.now(), -(-len(batch) // len(usable))
            for _ in range(min(len(usable), len(batch))):
                self._turn += 1
                connection = usable[self._turn % len(usable)]
                taken = min(share, connection.room(), allowed)
                connection.start(batch[:taken], now)
                batch, allowed = batch[taken:], allowed - taken
        for due, call in batch:
            reply = None if call.tag is None else bytearray()
            self._finish((call, due, self._now, reply), NOT_SENT if self._live else UNAVAILABLE)

    def exchange(self, wait_seconds: float) -> None:
        for connection in self._live[:]:
            try:
                connection.flush()
            except OSError:
                self._drop(connection)
            else:
                events = selectors.EVENT_READ | selectors.EVENT_WRITE * bool(connection.unsent)
                self._selector.modify(connection.socket, events, connection)
        for key, events in self._selector.select(max(wait_seconds, 0)):
            if events & selectors.EVENT_READ:
                self.now()
                try:
                    key.data.receive()
                except OSError:
                    self._drop(key.data)
        if self.now() >= self._tick_at:
            self._tick()

    def end(self) -> Outcome:
        while self.open_calls():
            self.exchange(_TICK_SECONDS)
        seconds = self.now()
        self._hand_over()
        for connection in self._live[:]:
            self._drop(connection)
        return Outcome(
            np.concatenate(self._kept),
            seconds,
            time.thread_time() - self._cpu_started,
            self._opened,
            self._sent_bytes,
            self._received_bytes,
        )

    def _tick(self) -> None:
        self._tick_at = self._now + _TICK_SECONDS
        for connection in self._live[:]:
            connection.give_up(due_before=self._now - self._generator.timeout_seconds)
            if connection.retired and not connection.open:
                self._drop(connection)
        for address in self._retry_at.keys() - {one.address for one in self._live}:
            self._reconnect(address)
        self._hand_over()

    def _hand_over(self) -> None:
        timings = np.array(self._rows, _ROW)
        self._rows.clear()
        (self._generator.record or self._kept.append)(timings)

    def _finish(self, ended: Open, status: int) -> None:
        call, due, sent, reply = ended
        self._rows.append((due, sent - due, self._now - due, call[2], status))
        if reply is not None and self._generator.on_reply:
            self._generator.on_reply(call, status, bytes(reply[5:]))

    def _one_more_connection(self) -> list[Http2Connection]:
        if len(self._live) < self._generator.most_connections:
            held = Counter(connection.address for connection in self._live)
            for address in sorted(self._retry_at, key=held.__getitem__):
                if self._reconnect(address) and self._live[-1].room():
                    return self._live[-1:]
        return []

    def _reconnect(self, address: str) -> bool:
        if self._now >= self._retry_at[address]:
            with suppress(OSError):
                self._connect(address)
                return True
            self._retry_at[address] = self.now() + _RECONNECT_SECONDS
        return False

    def _connect(self, address: str) -> None:
        _, key, tls = self._generator.target
        connection = Http2Connection(address, key, tls, self._finish, self._settings[address])
        self._selector.register(connection.socket, selectors.EVENT_READ, connection)
        self._live.append(connection)
        self._opened += 1

    def _drop(self, connection: Http2Connection) -> None:
        self._live.remove(connection)
        self._selector.unregister(connection.socket)
        connection.socket.close()
        self._sent_bytes += connection.sent_bytes
        self._received_bytes += connection.received_bytes
        connection.fail_calls()


def rows_where(rows: NDArray[np.void], mask: NDArray[np.bool_]) -> NDArray[np.void]:
    """A comparison's type is Any, and mypy takes up to half a minute over an index of that type."""
    return rows[mask]
