"""uvicorn's HTTP, with limits. By itself it parses whatever arrives and keeps all of it.

Here its parser gets one request at a time, and a head only when that is whole and within bounds.
"""

import asyncio
import math
import re
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from rankband import limits, metrics
from rankband.errors import InvalidArgument, Overloaded, RankbandError, ResourceExhausted
from shard_router.http.app import error_response
from shard_router.transport.connections import Connection

# It ends a head, and a chunked body.
_BLANK_LINE = b"\r\n\r\n"
# The parser would skip the body of such a request. Java's client sends one by default.
_UPGRADE = re.compile(rb"\r\nupgrade:[^\r\n]*", re.IGNORECASE)
_GATHERED_BYTES = 64 << 10
# The most of a chunked body that is parsed at once, and that may pass with no content in it.
_PIECE_BYTES = 16 << 10
# What a request takes for its task and scope, and for each header.
_REQUEST_BYTES, _HEADER_BYTES = 4 << 10, 128


class _Gathering:
    """A transport that sends together what is written in one turn of the event loop.

    uvicorn writes a reply's head and body apart.
    Joining them gives 1.2 times the rate of ranks, and 1.3 times that of the top 10.
    """

    def __init__(self, transport: Connection) -> None:
        self._transport = transport
        self._soon = asyncio.get_running_loop().call_soon
        self._written: list[bytes] = []
        self._size = 0
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._written:
            self._soon(self._send)
        self._written.append(data)
        self._size += len(data)
        if self._size > _GATHERED_BYTES:
            self._send()

    def close(self) -> None:
        self._send()
        self._transport.close()

    def _send(self) -> None:
        written, self._written, self._size = self._written, [], 0
        if written:
            self._transport.write(b"".join(written))


class Protocol(HttpToolsProtocol):
    name = "http"
    files = 1

    def connection_made(self, transport: Any) -> None:
        self._connection: Connection = transport
        self._unparsed = bytearray()
        # How much of that is known to hold no blank line.
        self._searched = 0
        # Of the request that is being parsed: whether its body has begun and not ended, how much of
        # a body of known length is to come, and how much has passed since its last content.
        self._is_in_body, self._body_left, self._framing = False, 0, 0
        self._request_bytes = self._reported = 0
        self._deadline = self.loop.time() + limits.HEAD_SECONDS
        self._idle_since = self.loop.time()
        super().connection_made(cast(asyncio.Transport, _Gathering(transport)))

    def connection_lost(self, exc: Exception | None) -> None:
        self._unparsed.clear()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._unparsed += data
        self._parse()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._parse()

    def on_body(self, body: bytes) -> None:
        self._framing = 0
        if not self.cycle.response_complete:
            self._request_bytes += len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._is_in_body, self._deadline = False, math.inf
        super().on_message_complete()

    def on_response_complete(self) -> None:
        """In place of uvicorn's, which has a queue of requests and a timer for each."""
        self._request_bytes = 0
        self.cycle.body = bytearray()
        self.flow.resume_reading()
        self._parse()

    def check(self, now: float) -> None:
        if now > self._deadline:
            self._refuse(408, "slow", InvalidArgument("the request did not arrive in time"))
        elif self._is_idle and self.cycle and now > self._idle_since + limits.IDLE_SECONDS:
            self.transport.close()

    def turn_away(self, error: Overloaded) -> None:
        self._say_and_close(429, error)

    @property
    def _is_idle(self) -> bool:
        return not (self._is_in_body or (self.cycle and not self.cycle.response_complete))

    def _parse(self) -> None:
        connection = self._connection
        try:
            while self._unparsed and not connection.is_closing():
                if self._is_in_body:
                    self._parse_body()
                elif connection.is_blocked or not self._is_idle:
                    # The next request waits, mostly in the socket, until this one's reply is out.
                    if len(self._unparsed) > _PIECE_BYTES:
                        self.flow.pause_reading()
                    break
                elif not self._parse_head():
                    self.flow.resume_reading()
                    break
        except httptools.HttpParserError, httptools.HttpParserUpgrade:
            self._refuse(400, "malformed", InvalidArgument("the request is not valid HTTP/1.1"))
        self._idle_since = self.loop.time()
        if (held := len(self._unparsed) + self._request_bytes) != self._reported:
            more, self._reported = held - self._reported, held
            connection.hold(more)

    def _parse_head(self) -> bool:
        """False if more has to arrive first."""
        unparsed = self._unparsed
        if unparsed[0] in b"\r\n":
            # Some clients end a body with a line end of their own.
            unparsed[:] = unparsed.lstrip(b"\r\n")
            return True
        end = unparsed.find(_BLANK_LINE, self._searched, limits.HEAD_BYTES) + len(_BLANK_LINE)
        if end < len(_BLANK_LINE):
            self._searched = max(0, len(unparsed) - len(_BLANK_LINE))
            self._deadline = min(self._deadline, self.loop.time() + limits.HEAD_SECONDS)
            if len(unparsed) >= limits.HEAD_BYTES:
                why = f"the URL and headers are over the limit of {limits.HEAD_BYTES:,} bytes"
                self._refuse(431, "headers", ResourceExhausted(why))
            elif unparsed.endswith(b"\n\n") or not unparsed[:1].isalpha():
                # No use waiting: its lines end wrongly, or it is a TLS handshake, say.
                raise httptools.HttpParserError
            return False
        head, self._searched = bytes(unparsed[:end]), 0
        if head.count(b"\n") - 2 > limits.HEADERS:
            why = f"there are more than {limits.HEADERS} headers"
            self._refuse(431, "headers", ResourceExhausted(why))
        else:
            self._begin(_UPGRADE.sub(b"", head) if b"\nupgrade:" in head.lower() else head)
            del unparsed[:end]
        return True

    def _begin(self, head: bytes) -> None:
        before = self.cycle
        self.parser.feed_data(head)
        if self.cycle is before:
            raise httptools.HttpParserError
        # The first of each name, as Starlette has it.
        headers = dict(reversed(self.headers))
        given = headers.get(b"authorization")
        self._connection.identify(None if given is None else given.decode("latin-1"))
        self._request_bytes = _REQUEST_BYTES + 3 * len(head) + _HEADER_BYTES * len(self.headers)
        if self.cycle.more_body:
            self._is_in_body, self._framing = True, 0
            self._body_left = int(headers.get(b"content-length", 0))
            self._deadline = self.loop.time() + limits.BODY_SECONDS

    def _parse_body(self) -> None:
        unparsed = self._unparsed
        if self._body_left:
            size = min(self._body_left, len(unparsed))
            self._body_left -= size
        elif unparsed[0] in b"\r\n":
            # It may end a blank line that began in the last piece.
            size = 1
        else:
            found = unparsed.find(_BLANK_LINE, 0, _PIECE_BYTES)
            size = found + len(_BLANK_LINE) if found >= 0 else min(_PIECE_BYTES, len(unparsed))
        piece = unparsed[:size]
        del unparsed[:size]
        self._framing += size
        self.parser.feed_data(piece)
        if self._framing > _PIECE_BYTES or len(self.headers) > limits.HEADERS:
            self._refuse(431, "headers", ResourceExhausted("the body's trailers are too long"))

    def _refuse(self, code: int, reason: str, error: RankbandError) -> None:
        self._connection.count_refusal(reason)
        self._say_and_close(code, error)

    def _say_and_close(self, code: int, error: RankbandError) -> None:
        is_answered = not self._is_idle and self.cycle.response_started
        # One who has asked nothing would take a reply for that of their next request.
        if not is_answered and (self._unparsed or not self._is_idle):
            metrics.http_errors.labels(code).inc()
            response = error_response(error, code=code)
            headers = b"".join(b"%b: %b\r\n" % one for one in response.raw_headers)
            head = STATUS_LINE[code] + headers + b"connection: close\r\n\r\n"
            self.transport.write(head + response.body)
        if self.cycle:
            # So that its task writes nothing more.
            self.cycle.disconnected = True
        self.transport.close()
