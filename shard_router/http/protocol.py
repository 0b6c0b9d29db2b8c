"""HTTP/1.1 on one connection, with limits. httptools parses it.

The parser gets one request at a time, and a head only when that is whole and within bounds.
With uvicorn and Starlette in its place, a read took a router 1.6 to 2.7 times the CPU.
"""

import asyncio
import logging
import math
import re
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus

import httptools

from rankband import limits, metrics
from rankband.errors import InvalidArgument, Overloaded, RankbandError, ResourceExhausted
from shard_router.http.messages import Request, Response, TooLarge, error_response
from shard_router.http.routing import RouteTable
from shard_router.transport.connections import Connection

log = logging.getLogger(__name__)

# It ends a head, and a chunked body.
_BLANK_LINE = b"\r\n\r\n"
# The parser would skip the body of such a request. Java's client sends one by default.
_UPGRADE = re.compile(rb"\r\nupgrade:[^\r\n]*", re.IGNORECASE)
# The most of a chunked body that is parsed at once, and that may pass with no content in it.
# Also how much may wait for a handler before the rest is left in the socket.
_PIECE_BYTES = 16 << 10
# What a request takes for its task, and for each header.
_REQUEST_BYTES, _HEADER_BYTES = 4 << 10, 128


class Protocol:
    name = "http"
    files = 1

    def __init__(self, routes: RouteTable, everyone: set[Protocol]) -> None:
        """It is in `everyone` until both its connection and its task have ended."""
        self._routes, self._everyone = routes, everyone
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpRequestParser(self)
        self._unparsed = bytearray()
        # How much of that is known to hold no blank line.
        self._searched = 0
        self._is_paused = False
        self._request_bytes = self._reported = 0
        self._deadline, self._idle_since = self._loop.time() + limits.HEAD_SECONDS, math.inf

        # Of the latest request.
        self._verb, self._url, self._headers = b"", b"", dict[bytes, bytes]()
        self._is_chunkable = self._keeps_alive = True
        self._awaits_continue = False
        # Whether its body has begun and not ended, how much of a body of known length is to come,
        # and how much has passed since its last content.
        self._is_in_body, self._body_left, self._framing = False, 0, 0
        self._body, self._most_body = bytearray(), _PIECE_BYTES

        # It runs until the socket has taken the reply, or all but a small one.
        self.task: asyncio.Task[None] | None = None
        self._is_answered = False
        # The task waits on this for more of the body, or for the caller to read.
        self._news: asyncio.Future[None] | None = None

    def shut_down(self) -> None:
        """After the reply that is under way."""
        self._keeps_alive = False
        if not self.task:
            self._connection.close()

    # For the connection.

    def connection_made(self, transport: Connection) -> None:
        self._connection = transport
        self._everyone.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._unparsed.clear()
        # It refers back to this, so both would wait for the garbage collector.
        del self._parser
        if not self.task:
            self._everyone.discard(self)
        elif self._is_answered or self._news or self._verb != b"POST":
            # Only a call that may change something is left to finish.
            self.task.cancel()

    def data_received(self, data: bytes) -> None:
        self._unparsed += data
        self._parse()

    def pause_writing(self) -> None:
        pass

    def resume_writing(self) -> None:
        self._wake()

    def check(self, now: float) -> None:
        if now > self._deadline:
            self._refuse(408, "slow", InvalidArgument("the request did not arrive in time"))
        elif now > self._idle_since + limits.IDLE_SECONDS and not (self.task or self._is_in_body):
            self._connection.close()

    def turn_away(self, error: Overloaded) -> None:
        self._say_and_close(429, error)

    # For the parser.

    def on_url(self, url: bytes) -> None:
        self._url, self._headers = url, {}

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._is_in_body:
            # A trailer must not pass for a header.
            return
        if (name := name.lower()) not in self._headers:
            self._headers[name] = value.rstrip()
        elif name == b"host":
            raise httptools.HttpParserError

    def on_headers_complete(self) -> None:
        self._is_chunkable = is_current = self._parser.get_http_version() == "1.1"
        if is_current and b"host" not in self._headers:
            raise httptools.HttpParserError
        self._keeps_alive = is_current and self._parser.should_keep_alive()
        self._verb, self._is_in_body = self._parser.get_method(), True

    def on_body(self, body: bytes) -> None:
        self._framing = 0
        if not self._is_answered:
            self._body += body
            self._request_bytes += len(body)

    def on_message_complete(self) -> None:
        self._is_in_body = self._awaits_continue = False
        self._deadline = math.inf

    # Reading.

    def _parse(self) -> None:
        connection, unparsed, is_waiting = self._connection, self._unparsed, False
        try:
            while unparsed and not connection.is_closing():
                if self._is_in_body and len(self._body) <= self._most_body:
                    self._parse_body()
                elif self.task:
                    # The rest waits, mostly in the socket, until this request's reply is out.
                    is_waiting = len(unparsed) > _PIECE_BYTES
                    break
                elif not self._parse_head():
                    break
        except httptools.HttpParserError, httptools.HttpParserUpgrade:
            self._refuse(400, "malformed", InvalidArgument("the request is not valid HTTP/1.1"))
        if is_waiting != self._is_paused:
            self._is_paused = is_waiting
            (connection.pause_reading if is_waiting else connection.resume_reading)()
        if (held := len(unparsed) + self._request_bytes) != self._reported:
            more, self._reported = held - self._reported, held
            connection.hold(more)

    def _parse_head(self) -> bool:
        """False if more has to arrive first."""
        unparsed = self._unparsed
        if unparsed[0] in b"\r\n":
            # Some clients end a body with a line end of their own.
            unparsed[:] = unparsed.lstrip(b"\r\n")
            return True
        self._is_answered, self._verb = False, b""
        if (end := unparsed.find(_BLANK_LINE, self._searched, limits.HEAD_BYTES)) < 0:
            self._searched = max(0, len(unparsed) - len(_BLANK_LINE))
            self._deadline = min(self._deadline, self._loop.time() + limits.HEAD_SECONDS)
            self._idle_since = math.inf
            if len(unparsed) >= limits.HEAD_BYTES:
                why = f"the URL and headers are over the limit of {limits.HEAD_BYTES:,} bytes"
                self._refuse(431, "headers", ResourceExhausted(why))
            elif unparsed.endswith(b"\n\n") or not unparsed[:1].isalpha():
                # No use waiting: its lines end wrongly, or it is a TLS handshake, say.
                raise httptools.HttpParserError
            return False
        end += len(_BLANK_LINE)
        head, self._searched = unparsed[:end], 0
        if (count := head.count(b"\n") - 2) > limits.HEADERS:
            why = f"there are more than {limits.HEADERS} headers"
            self._refuse(431, "headers", ResourceExhausted(why))
        else:
            self._begin(_UPGRADE.sub(b"", head) if b"\nupgrade:" in head.lower() else head)
            self._request_bytes = _REQUEST_BYTES + 3 * end + _HEADER_BYTES * count
            del unparsed[:end]
        return True

    def _begin(self, head: bytes | bytearray) -> None:
        self._parser.feed_data(head)
        if not (verb := self._verb):
            # The parser has not taken it for a whole head. HTTP/2's greeting is one such.
            raise httptools.HttpParserError
        connection, url, headers = self._connection, httptools.parse_url(self._url), self._headers
        given = headers.get(b"authorization")
        authorization = None if given is None else given.decode("latin-1")
        has_key = connection.identify(authorization)
        if self._is_in_body:
            self._body_left, self._framing = int(headers.get(b"content-length", 0)), 0
            self._deadline = self._loop.time() + limits.BODY_SECONDS
            self._awaits_continue = headers.get(b"expect", b"").lower() == b"100-continue"
        path, query = url.path or b"/", url.query or b""
        request = Request(verb, path, query, headers, authorization, has_key, self._read_body)
        self.task = self._loop.create_task(self._answer(request))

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
        self._parser.feed_data(piece)
        if self._framing > _PIECE_BYTES:
            self._refuse(431, "headers", ResourceExhausted("the body's trailers are too long"))
        self._wake()

    async def _read_body(self, most_bytes: int) -> bytearray:
        connection, self._most_body = self._connection, most_bytes
        if self._is_in_body and len(self._body) + self._body_left <= most_bytes:
            if self._awaits_continue:
                self._awaits_continue = False
                connection.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            self._parse()
            while self._is_in_body and len(self._body) <= most_bytes:
                await self._wait()
        if connection.is_closing():
            # The caller may have been told that the request was refused.
            raise asyncio.CancelledError
        if len(self._body) + self._body_left > most_bytes:
            raise TooLarge(f"the body is over the limit of {most_bytes:,} bytes")
        return self._body

    # Answering.

    async def _answer(self, request: Request) -> None:
        connection = self._connection
        try:
            if stream := self._send(await self._routes.answer(request)):
                await self._send_stream(stream)
            while connection.is_blocked:
                await self._wait()
        except Exception:
            log.exception("an HTTP request failed")
            self._say_and_close(500, RankbandError("internal error; the server's log says more"))
        finally:
            self.task = None
            if connection.is_closing():
                self._everyone.discard(self)
        if not self._keeps_alive:
            connection.close()
        self._request_bytes, self._most_body, self._idle_since = 0, _PIECE_BYTES, self._loop.time()
        self._headers.clear()
        self._url = b""
        self._parse()

    def _send(self, response: Response) -> AsyncGenerator[bytes] | None:
        """Gives the body if that is a stream, which is yet to be sent."""
        code, body, stream = response.code, response.body, None
        self._is_answered = True
        # Not cleared, which would leave a stub in the way of the next large one.
        self._body = bytearray()
        if code >= 400 and not self._connection.is_closing():
            metrics.http_errors.labels(code).inc()
        if not isinstance(body, bytes):
            stream, body = body, b""
            framing = b"transfer-encoding: chunked\r\n" if self._is_chunkable else b""
        else:
            framing = b"" if code in (204, 304) else b"content-length: %d\r\n" % len(body)
        # One who was not told to send their body may send it or not, so nothing can follow it.
        if self._awaits_continue or not self._keeps_alive:
            self._keeps_alive = False
            framing += b"connection: close\r\n"
        start, body = _start_of(code, int(time.time())), b"" if self._verb == b"HEAD" else body
        self._connection.write_soon(b"".join((start, response.headers, framing, b"\r\n", body)))
        return stream

    async def _send_stream(self, parts: AsyncGenerator[bytes]) -> None:
        connection, is_chunked = self._connection, self._is_chunkable
        async with aclosing(parts):
            async for part in parts:
                if connection.is_closing() or self._verb == b"HEAD":
                    return
                connection.write(b"%x\r\n%b\r\n" % (len(part), part) if is_chunked else part)
                while connection.is_blocked:
                    await self._wait()
        if is_chunked:
            connection.write(b"0\r\n\r\n")

    async def _wait(self) -> None:
        if self._connection.is_closing():
            raise asyncio.CancelledError
        self._news = self._loop.create_future()
        try:
            await self._news
        finally:
            self._news = None

    def _wake(self) -> None:
        if self._news and not self._news.done():
            self._news.set_result(None)

    def _refuse(self, code: int, reason: str, error: RankbandError) -> None:
        self._connection.count_refusal(reason)
        self._say_and_close(code, error)

    def _say_and_close(self, code: int, error: RankbandError) -> None:
        # One who has asked nothing would take a reply for that of their next request.
        if (self.task or self._unparsed) and not self._is_answered:
            self._keeps_alive = False
            self._send(error_response(error, code=code))
        self._connection.close()


@lru_cache(16)
def _start_of(code: int, second: int) -> bytes:
    date = formatdate(second, usegmt=True)
    return f"HTTP/1.1 {code} {HTTPStatus(code).phrase}\r\ndate: {date}\r\n".encode()
