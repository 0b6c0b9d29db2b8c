"""Passes a gRPC connection on to the native server, which has no TLS and no limits of its own.

It reads the heads of HTTP/2 frames and the lengths of messages, and so knows what the server holds
for each call. It decodes headers only until the connection has shown a key. Each call gets a `via`
header, by which whoever answers it can add the reply to that count.
"""

import asyncio
import logging
import secrets
import struct
from collections.abc import Container, Iterable
from typing import Any, cast
from urllib.parse import quote

import hpack

from rankband import limits
from rankband.errors import (
    InvalidArgument,
    Overloaded,
    RankbandError,
    ResourceExhausted,
    Unavailable,
    code_of,
)
from shard_router.grpc.request_meter import PREFIX_BYTES, RequestMeter
from shard_router.transport.connections import Connection

# It logs each header that it decodes, keys included.
logging.getLogger("hpack").setLevel(logging.INFO)

# A call with more metadata than its limit is refused; with more than this, its connection is.
MOST_HEADER_BYTES = 4 * limits.GRPC_METADATA_BYTES

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DATA, _HEADERS, _RESET, _GOAWAY, _WINDOW, _CONTINUATION = 0, 1, 3, 7, 8, 9
_END_STREAM, _END_HEADERS, _PADDED, _PRIORITY = 1, 4, 8, 32
_NO_ERROR, _PROTOCOL_ERROR, _CANCEL, _CALM_DOWN = 0, 1, 8, 11
_FRAME_BYTES, _LAST_STREAM = 16_384, (1 << 31) - 1
_HEAD = struct.Struct(">IBI")  # length << 8 | kind, flags, stream
_PREFIX = struct.Struct(">BI")  # whether compressed, length
# A literal that leaves HPACK's table alone: `via`, then the relay's id and the stream in 24 bytes.
_VIA, _VIA_BYTES, _ID_BYTES = b"\x0f\x2d\x18%b%08x", 27, 16

# What the servers keep for an open call, for each of its headers, and for a frame not yet read.
_CALL_BYTES, _GRPCIO_CALL_BYTES, _HEADER_BYTES, _FRAME_COST_BYTES = 12 << 10, 64 << 10, 128, 512
# The server hangs up if many calls are reset before it has begun them.
_RESET_DELAY_SECONDS = 0.1
_POLL_SECONDS = 0.01


class Relays:
    def __init__(self, socket_path: str, native_paths: Container[str]) -> None:
        self.socket_path, self.native_paths = socket_path, native_paths
        self.by_id: dict[bytes, Relay] = {}

    def hold_reply(self, metadata: Iterable[Any], size: int, may_refuse: bool = True) -> None:
        """Counts bytes against a call's connection until the call ends, or refuses them."""
        via = dict(metadata).get("via", "").encode()
        if not (relay := self.by_id.get(via[:_ID_BYTES])):
            raise Unavailable("the connection has closed")
        relay.hold_reply(int(via[_ID_BYTES:], 16), size, may_refuse)

    async def finish(self, seconds: float) -> None:
        """Once the server has closed: its last replies may still be on their way through."""
        for _ in range(int(seconds / _POLL_SECONDS)):
            if not any(relay.is_connected for relay in self.by_id.values()):
                return
            await asyncio.sleep(_POLL_SECONDS)


class _Violation(Exception):
    """Ends the connection. Its arguments are the reason for the metrics, and a message."""


class Relay:
    name = "grpc"
    # The caller's socket, and both ends of one to each server.
    files = 5

    def __init__(self, relays: Relays) -> None:
        self._relays = relays
        self._id = secrets.token_hex(_ID_BYTES // 2).encode()
        self._loop = asyncio.get_running_loop()
        self._server: _ServerSide | None = None
        self._deadline = self._loop.time() + limits.HEAD_SECONDS
        # By stream: the bytes held for each open call, and the requests that are still arriving.
        self._calls: dict[int, int] = {}
        self._arriving: dict[int, RequestMeter] = {}
        self._refused: set[int] = set()
        self._passed_to_grpcio: set[int] = set()
        self._last_stream = 0
        # Of calls that were reset, which the server holds until it has read that.
        self._reset_bytes = 0
        # From the caller: part of a frame; and a header block's stream, flags and part so far.
        self._unread = b""
        self._block: tuple[int, int, bytearray] | None = None
        self._decoder: hpack.Decoder | None = hpack.Decoder(MOST_HEADER_BYTES)
        # A block that left HPACK's table alone, so that a repeat needs no decoding.
        self._repeatable = b""
        self._is_oversized, self._call_bytes = False, _CALL_BYTES
        # From the server: part of a frame's head, or how much of a frame is yet to come.
        self._reply_head, self._reply_left = b"", 0
        # Frames of our own, which wait for the server's greeting and for the end of its frame.
        self._own_frames = b""
        self._has_greeted = False
        # What all of the above takes, and how much of that the connection knows of.
        self._held = self._reported = 0

    @property
    def is_connected(self) -> bool:
        return bool(self._server and self._server.socket)

    def connection_made(self, transport: Connection) -> None:
        self.caller = transport
        self._relays.by_id[self._id] = self

    def connection_lost(self, exc: Exception | None) -> None:
        del self._relays.by_id[self._id]
        self._unread, self._block, self._arriving = b"", None, {}
        if self._server:
            self._server.close()

    def pause_writing(self) -> None:
        if self._server and self._server.socket:
            self._server.socket.pause_reading()

    def resume_writing(self) -> None:
        if self._server and self._server.socket:
            self._server.socket.resume_reading()

    def turn_away(self, error: Overloaded) -> None:
        self._go_away(_CALM_DOWN, str(error))

    def check(self, now: float) -> None:
        if self._calls:
            self._deadline = now + limits.IDLE_SECONDS
        elif now > self._deadline:
            if not self._server:
                self.caller.count_refusal("slow")
            self._go_away(_NO_ERROR, "the connection is idle")
        for stream, request in list(self._arriving.items()):
            if request.is_within_message and now > request.began + limits.BODY_SECONDS:
                self._refuse(stream, "slow", InvalidArgument("the message did not arrive in time"))
        if not self.caller.is_blocked:
            self._held -= self._reset_bytes
            self._reset_bytes = 0
        self._account()

    def hold_reply(self, stream: int, size: int, may_refuse: bool) -> None:
        if stream in self._calls:
            if may_refuse and not self.caller.has_room(size):
                self.caller.count_refusal("memory")
                raise Overloaded
            self._hold(stream, size)
            self._account()

    # From the caller to the server.

    def data_received(self, data: bytes) -> None:
        data, out = self._unread + data, []
        try:
            if not self._server:
                if not _PREFACE.startswith(data[: len(_PREFACE)]):
                    raise _Violation("malformed", "this port speaks gRPC over HTTP/2")
                if len(data) < len(_PREFACE):
                    self._unread = data
                    return
                self._server = _ServerSide(self, self._relays.socket_path)
                out.append(_PREFACE)
                data = data[len(_PREFACE) :]
            self._unread = data[self._pass_frames(data, out) :]
        except _Violation as violation:
            reason, message = violation.args
            self.caller.count_refusal(reason)
            self._go_away(_PROTOCOL_ERROR, message)
            return
        self._deadline = self._loop.time() + limits.IDLE_SECONDS
        self._account()
        if out and not self.caller.is_closing():
            self._server.write(b"".join(out))

    def _pass_frames(self, data: bytes, out: list[bytes]) -> int:
        """Gives where the whole frames end. The first two cases are a usual call's two frames."""
        at, size, calls, unpack = 0, len(data), self._calls, _HEAD.unpack_from
        while at + 9 <= size:
            word, flags, stream = unpack(data, at)
            kind, length, start = word & 0xFF, word >> 8, at + 9
            if length > _FRAME_BYTES:
                raise _Violation("malformed", "a frame is too long")
            if (end := start + length) > size:
                break
            if self._block:
                self._continue_block(kind, flags, stream, data[start:end], out)
            elif kind == _HEADERS and flags == _END_HEADERS:
                self._open(stream, 0, data[start:end], out)
            elif (
                kind == _DATA
                and flags == _END_STREAM
                and length >= PREFIX_BYTES
                and _PREFIX.unpack_from(data, start) == (0, length - PREFIX_BYTES)
                and stream in calls
                and stream not in self._arriving
                and stream not in self._refused
            ):
                calls[stream] += length
                self._held += length
                out.append(data[at:end])
            elif self._take_frame(kind, flags, stream & _LAST_STREAM, data[start:end], out):
                out.append(data[at:end])
            at = end
        return at

    def _take_frame(
        self, kind: int, flags: int, stream: int, payload: bytes, out: list[bytes]
    ) -> bool:
        """Whether it passes as it is."""
        if kind == _DATA:
            if self._take_data(flags, stream, payload):
                return True
            # The server will not give back the window for what it never sees.
            if payload:
                self._own_frames += _frame(_WINDOW, 0, 0, len(payload).to_bytes(4))
            return False
        if kind == _HEADERS:
            self._block = stream, flags & _END_STREAM, bytearray()
            part = _unpadded(payload, flags)[5 if flags & _PRIORITY else 0 :]
            self._continue_block(_CONTINUATION, flags, stream, part, out)
            return False
        if kind == _RESET:
            self._forget_reset(stream)
        return True

    def _continue_block(
        self, kind: int, flags: int, stream: int, part: bytes, out: list[bytes]
    ) -> None:
        assert self._block
        its_stream, ends, block = self._block
        if (kind, stream) != (_CONTINUATION, its_stream):
            raise _Violation("malformed", "a header block is cut short")
        block += part
        if len(block) > MOST_HEADER_BYTES:
            raise _Violation("headers", _too_much_metadata())
        if flags & _END_HEADERS:
            self._block = None
            self._open(stream, ends, bytes(block), out)

    def _open(self, stream: int, ends: int, block: bytes, out: list[bytes]) -> None:
        if not self._last_stream < stream <= _LAST_STREAM:
            raise _Violation("malformed", "a call has its headers once, and calls come in order")
        self._last_stream = stream
        if self._decoder and block != self._repeatable:
            self._decode(self._decoder, block)
        if self._call_bytes >= _GRPCIO_CALL_BYTES and not self._is_oversized:
            self._count_for_grpcio(stream)
        self._calls[stream] = held = self._call_bytes + len(block)
        self._held += held
        block += _VIA % (self._id, stream)
        if (length := len(block)) <= _FRAME_BYTES:
            out += _HEAD.pack(length << 8 | _HEADERS, _END_HEADERS | ends, stream), block
        else:
            for at in range(0, length, _FRAME_BYTES):
                kind, flags = (_CONTINUATION, 0) if at else (_HEADERS, ends)
                flags |= _END_HEADERS * (at + _FRAME_BYTES >= length)
                out.append(_frame(kind, flags, stream, block[at : at + _FRAME_BYTES]))
        if length - _VIA_BYTES > limits.GRPC_METADATA_BYTES or self._is_oversized:
            self._refuse(stream, "headers", ResourceExhausted(_too_much_metadata()))

    def _count_for_grpcio(self, stream: int) -> None:
        """grpcio keeps a call for a while after its connection has gone, so few may reach it."""
        self._passed_to_grpcio = {stream, *filter(self._calls.__contains__, self._passed_to_grpcio)}
        if len(self._passed_to_grpcio) > limits.OTHER_CALLS_PER_CONNECTION:
            raise _Violation("calls", "too many calls outside the API are open")

    def _decode(self, decoder: hpack.Decoder, block: bytes) -> None:
        try:
            headers = cast(list[tuple[bytes, bytes]], decoder.decode(block, raw=True))
        except hpack.OversizedHeaderListError:
            raise _Violation("headers", _too_much_metadata()) from None
        except hpack.HPACKError:
            raise _Violation("malformed", "a header block cannot be decoded") from None
        # Only references to the table have the high bit in every byte.
        self._repeatable = block if min(block, default=0) >= 0x80 else b""
        named, size = dict(headers), sum(len(name) + len(value) for name, value in headers)
        self._is_oversized = size + 32 * len(headers) > limits.GRPC_METADATA_BYTES
        is_native = named.get(b":path", b"").decode("latin-1") in self._relays.native_paths
        self._call_bytes = _CALL_BYTES if is_native else _GRPCIO_CALL_BYTES
        self._call_bytes += 2 * size + _HEADER_BYTES * len(headers)
        if authorization := named.get(b"authorization"):
            self.caller.identify(authorization.decode("latin-1"))
        if self.caller.has_key and not self._is_oversized:
            self._decoder, self._call_bytes = None, _CALL_BYTES

    def _take_data(self, flags: int, stream: int, payload: bytes) -> bool:
        if stream not in self._calls or stream in self._refused:
            return False
        caller = self.caller
        if not (request := self._arriving.get(stream)):
            # A key that is unknown here may be a new one, which is for the server to find out.
            most = limits.MESSAGE_BYTES if caller.authorization else limits.READ_BYTES
            request = RequestMeter(most, caller.has_key, self._loop.time())
            self._arriving[stream] = request
        elif not request.is_within_message:
            request.began = self._loop.time()
        content = _unpadded(payload, flags)
        try:
            more = request.add(content)
            if more > _FRAME_BYTES and not caller.has_room(more):
                raise Overloaded
        except RankbandError as error:
            reasons = {Overloaded: "memory", ResourceExhausted: "size"}
            self._refuse(stream, reasons.get(type(error), "malformed"), error)
            return False
        self._hold(stream, more + _FRAME_COST_BYTES + len(payload) - len(content))
        if flags & _END_STREAM:
            del self._arriving[stream]
        if more > _FRAME_BYTES:
            self._account()
        return True

    def _refuse(self, stream: int, reason: str, error: RankbandError) -> None:
        self.caller.count_refusal(reason)
        self._arriving.pop(stream, None)
        self._refused.add(stream)
        self._own_frames += _frame(_HEADERS, _END_HEADERS | _END_STREAM, stream, _trailers(error))
        self._own_frames += _frame(_RESET, 0, stream, _NO_ERROR.to_bytes(4))
        self._loop.call_later(_RESET_DELAY_SECONDS, self._reset, stream)

    def _reset(self, stream: int) -> None:
        self._refused.remove(stream)
        if self._server and stream in self._calls and not self.caller.is_closing():
            self._forget_reset(stream)
            self._server.write(_frame(_RESET, 0, stream, _CANCEL.to_bytes(4)))

    def _forget_reset(self, stream: int) -> None:
        self._reset_bytes += self._calls.pop(stream, 0)
        self._arriving.pop(stream, None)

    # From the server to the caller.

    def reply_received(self, data: bytes) -> None:
        data, at, calls, unpack = (
            self._reply_head + data,
            self._reply_left,
            self._calls,
            _HEAD.unpack_from,
        )
        size, freed = len(data), 0
        while at + 9 <= size:
            word, flags, stream = unpack(data, at)
            kind = word & 0xFF
            if (flags & _END_STREAM and kind <= _HEADERS) or kind == _RESET:
                freed += calls.pop(stream, 0)
                if self._arriving:
                    self._arriving.pop(stream, None)
            at += 9 + (word >> 8)
        self._reply_head, self._reply_left = data[at:], max(0, at - size)
        self._has_greeted |= at > 0
        self._held -= freed
        self.caller.write(data[:at])
        self._account()

    def _go_away(self, code: int, message: str) -> None:
        payload = self._last_stream.to_bytes(4) + code.to_bytes(4) + message.encode()
        self._own_frames += _frame(_GOAWAY, 0, 0, payload)
        self._send_own_frames()
        self.caller.close()

    def _send_own_frames(self) -> None:
        if self._has_greeted and not self._reply_left:
            frames, self._own_frames = self._own_frames, b""
            self.caller.write(frames)

    def _hold(self, stream: int, size: int) -> None:
        self._calls[stream] += size
        self._held += size

    def _account(self) -> None:
        """Sends our own frames if it can, and tells the connection how much is held now."""
        if self._own_frames:
            self._send_own_frames()
        held = self._held + len(self._unread) + len(self._own_frames)
        if self._block:
            held += len(self._block[2])
        if held != self._reported and not self.caller.is_closing():
            more, self._reported = held - self._reported, held
            self.caller.hold(more)


class _ServerSide(asyncio.Protocol):
    """A relay's connection to the server. The caller is not read while this cannot be written."""

    def __init__(self, relay: Relay, path: str) -> None:
        self.socket: asyncio.Transport | None = None
        self._relay, self._caller = relay, relay.caller
        self._early: list[bytes] = []
        self._unsent, self._is_blocked = 0, False
        self.pause_writing()
        self._connecting = asyncio.ensure_future(self._connect(path))

    async def _connect(self, path: str) -> None:
        try:
            await asyncio.get_running_loop().create_unix_connection(lambda: self, path)
        except OSError:
            self._caller.count_refusal("connections")
            self._caller.close()

    def write(self, data: bytes) -> None:
        if not self.socket:
            self._early.append(data)
        elif not self.socket.is_closing():
            self.socket.write(data)
        if self._is_blocked:
            self._unsent += len(data)
            self._caller.hold(len(data))

    def close(self) -> None:
        self._early = []
        if self.socket:
            self.socket.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.socket = cast(asyncio.Transport, transport)
        if self._caller.is_closing():
            self.close()
            return
        self.socket.set_write_buffer_limits(0)
        self.resume_writing()
        early, self._early = self._early, []
        self.write(b"".join(early))

    def connection_lost(self, exc: Exception | None) -> None:
        self.socket = None
        self._caller.close()

    def data_received(self, data: bytes) -> None:
        self._relay.reply_received(data)

    def pause_writing(self) -> None:
        self._is_blocked = True
        self._caller.pause_reading()

    def resume_writing(self) -> None:
        self._caller.hold(-self._unsent)
        self._unsent, self._is_blocked = 0, False
        self._caller.resume_reading()


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return _HEAD.pack(len(payload) << 8 | kind, flags, stream) + payload


def _unpadded(payload: bytes, flags: int) -> bytes:
    if not flags & _PADDED:
        return payload
    if not payload or payload[0] >= len(payload):
        raise _Violation("malformed", "a frame has more padding than bytes")
    return payload[1 : len(payload) - payload[0]]


def _trailers(error: RankbandError) -> bytes:
    """Never indexed, since the caller's HPACK table must stay as the server believes it is."""
    headers = {
        ":status": "200",
        "content-type": "application/grpc",
        "grpc-status": str(code_of(error)),
        "grpc-message": quote(str(error), safe=" ,;"),
    }
    return hpack.Encoder().encode([(*one, True) for one in headers.items()], huffman=False)


def _too_much_metadata() -> str:
    return f"the metadata is larger than the limit of {limits.GRPC_METADATA_BYTES:,} bytes"
