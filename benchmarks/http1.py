"""Calls as HTTP/1.1, and a closed loop of them. A client library would cost more than a server."""

import asyncio
import json
import re
import ssl
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import urlencode

from google.protobuf.json_format import MessageToDict

from rankband.client.wire import CALLS
from shard_router.http.requests import PATH_FIELDS
from shard_router.http.routes import ROUTES

_LENGTH = re.compile(rb"\ncontent-length: (\d+)\r\n(?:.+\r\n)*?\r\n")
_STATUS = slice(9, 12)
_NO_REPLY = "no reply"
# Where a call has two, the later is its POST.
_ROUTES = {one.call: one for one in ROUTES}


def route(request: Any) -> tuple[str, str, str]:
    """The verb, the path and the body that make this call."""
    verb, path, _, _ = _ROUTES[CALLS[type(request)].name]
    fields = MessageToDict(request, preserving_proto_field_name=True)
    fields |= fields.pop("board", {})
    path = re.sub(r"{(\w+)}", lambda blank: fields.pop(PATH_FIELDS[blank[1]]), path)
    if verb == "POST":
        return verb, path, json.dumps(fields)
    return verb, f"{path}?{urlencode(fields)}".removesuffix("?"), ""


def encode(key: str | None, request: Any) -> bytes:
    verb, path, body = route(request)
    headers = f"host: localhost\r\nauthorization: Bearer {key}\r\ncontent-length: {len(body)}"
    return f"{verb} {path} HTTP/1.1\r\n{headers}\r\n\r\n{body}".encode()


@dataclass(frozen=True)
class Outcome:
    statuses: Counter[str]
    # Until the last call ended.
    seconds: float
    # The generator's own. Near `seconds`, it was the limit.
    cpu_seconds: float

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
        if (head := _LENGTH.search(self._reply)) and len(self._reply) - head.end() == int(head[1]):
            self._statuses[self._reply[_STATUS].decode()] += 1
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
    tls: ssl.SSLContext | None = None,
) -> Outcome:
    """Each caller's last call is waited for, so even the shortest run has a rate."""
    host, _, port = address.rpartition(":")
    statuses, loop = Counter[str](), asyncio.get_running_loop()
    connect = partial(loop.create_connection, partial(_Caller, requests, statuses), host, int(port))
    everyone = [(await connect(ssl=tls))[1] for _ in range(callers)]
    began, cpu_before = time.monotonic(), time.thread_time()
    for caller in everyone:
        caller.start(until=began + seconds)
        loop.call_later(seconds + timeout_seconds, caller.hang_up)
    for caller in everyone:
        await caller.ended.wait()
        caller.hang_up()
    return Outcome(statuses, time.monotonic() - began, time.thread_time() - cpu_before)
