"""A closed loop of ready-made HTTP/1.1 requests. A client library would cost more than a server."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

_HEAD = re.compile(rb"HTTP/1.1 (\d+) .*?content-length: (\d+).*?\r\n\r\n", re.S)
_NO_REPLY = "no reply"


@dataclass(frozen=True)
class Outcome:
    statuses: Counter[str]
    # Until the last call ended.
    seconds: float

    @property
    def per_second(self) -> float:
        """Of the calls that succeeded."""
        return self.statuses["200"] / self.seconds


class _Caller(asyncio.Protocol):
    """One call after another, on one connection."""

    def __init__(self, requests: Iterator[bytes], statuses: Counter[str]) -> None:
        self._requests, self._statuses, self._reply = requests, statuses, b""
        self._until = 0.0
        self.ended = asyncio.Event()

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def start(self, until: float) -> None:
        self._until = until
        self._transport.write(next(self._requests))

    def data_received(self, data: bytes) -> None:
        self._reply += data
        if (head := _HEAD.match(self._reply)) and len(self._reply) - head.end() == int(head[2]):
            self._statuses[head[1].decode()] += 1
            self._reply = b""
            if time.monotonic() < self._until:
                self._transport.write(next(self._requests))
            else:
                self.ended.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.hang_up()

    def hang_up(self) -> None:
        if not self.ended.is_set():
            self._statuses[_NO_REPLY] += 1
            self.ended.set()
        self._transport.abort()


async def closed_loop(
    address: str,
    requests: Iterator[bytes],
    *,
    callers: int,
    seconds: float,
    timeout_seconds: float = 10.0,
) -> Outcome:
    """Each caller's last call is waited for, so even the shortest run has a rate."""
    host, _, port = address.rpartition(":")
    statuses, loop = Counter[str](), asyncio.get_running_loop()
    connect = partial(loop.create_connection, partial(_Caller, requests, statuses), host, int(port))
    everyone = [(await connect())[1] for _ in range(callers)]
    began = time.monotonic()
    for caller in everyone:
        caller.start(until=began + seconds)
        loop.call_later(seconds + timeout_seconds, caller.hang_up)
    for caller in everyone:
        await caller.ended.wait()
        caller.hang_up()
    return Outcome(statuses, time.monotonic() - began)
