"""One connection of unary gRPC calls, as HTTP/2 frames packed by hand.

grpcio and h2 each spend more on a call than the server under test does, so they would measure
themselves. Header blocks repeat, so HPACK runs only for one that has not been seen.
"""

import socket
import ssl
import struct
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import Any, NamedTuple

import hpack

OK, CANCELLED, UNKNOWN, DEADLINE_EXCEEDED, RESOURCE_EXHAUSTED = 0, 1, 2, 4, 8
INTERNAL, UNAVAILABLE = 13, 14

_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _GOAWAY, _WINDOW, _CONTINUATION = 0, 1, 3, 4, 6, 7, 8, 9
_END_STREAM, _ACK, _END_HEADERS, _PADDED, _PRIORITY = 1, 1, 4, 8, 32
_TABLE_SIZE, _MOST_STREAMS, _STREAM_WINDOW = 1, 3, 4
_FRAME_BYTES, _FIRST_WINDOW, _OUR_WINDOW, _LAST_STREAM = 16_384, 65_535, 1 << 30, (1 << 31) - 1
_CANCEL = 8
_STATUS_OF_RESET = {7: UNAVAILABLE, _CANCEL: CANCELLED, 11: RESOURCE_EXHAUSTED}
_MOST_BLOCKS = 4_096
_FIRST_CONNECT_SECONDS, _CONNECT_SECONDS = 10.0, 0.25
_HEAD = struct.Struct(">IBI")  # length << 8 | kind, flags, stream
_HEAD_AND_PREFIX = struct.Struct(">IBIxI")
_WOULD_BLOCK = BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError


class Call(NamedTuple):
    path: str
    body: bytes
    # The caller's own class of call, from 0 to 255, by which timings can be told apart.
    kind: int = 0
    # Unless this is None, the reply is handed back.
    tag: Any = None


# The call, when it was due and when it was sent; and the reply so far, if it is wanted.
Open = tuple[Call, float, float, bytearray | None]


class Http2Connection:
    def __init__(
        self,
        address: str,
        key: str | None,
        tls: ssl.SSLContext | None,
        finish: Callable[[Open, int], None],
        settings: dict[int, int],
    ) -> None:
        """`finish` gets each call once, with its gRPC status.

        Connections to one address share `settings`. The first waits for the server to give them.
        Later ones do not, since a busy server is slow to greet.
        """
        self.address = address
        self.open: dict[int, Open] = {}
        self.unsent = bytearray(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self.sent_bytes = self.received_bytes = 0
        self.retired = False
        self._finish = finish
        self._headers = [
            (":method", "POST"),
            (":scheme", "https" if tls else "http"),
            (":authority", address),
            ("content-type", "application/grpc"),
            ("te", "trailers"),
            *([("authorization", f"Bearer {key}")] if key else []),
        ]
        self._encoder, self._decoder = hpack.Encoder(), hpack.Decoder()
        self._blocks: dict[str, bytes] = {}
        self._statuses: dict[bytes, int] = {}
        first, self._settings = not settings, settings
        if first:
            settings |= {_MOST_STREAMS: _LAST_STREAM, _STREAM_WINDOW: _FIRST_WINDOW}
        self._greeted = False
        self._window, self._next_stream, self._consumed = _FIRST_WINDOW, 1, 0
        # What flow control holds back of a stream's message, and how much window it has used.
        self._held: dict[int, tuple[memoryview, int]] = {}
        self._unread, self._partial_block, self._partial_flags = b"", b"", 0
        self._frame(_SETTINGS, 0, 0, struct.pack(">HI", _STREAM_WINDOW, _OUR_WINDOW))
        self._frame(_WINDOW, 0, 0, _OUR_WINDOW.to_bytes(4))
        self.socket = _connect(address, tls, _FIRST_CONNECT_SECONDS if first else _CONNECT_SECONDS)
        try:
            while first and not self._greeted:
                self.flush()
                self.receive()
        except OSError:
            self.socket.close()
            raise
        self.socket.setblocking(False)

    def room(self) -> int:
        """How many more calls the server allows at once."""
        if self.retired:
            return 0
        ids_left = (_LAST_STREAM - self._next_stream) // 2
        return max(0, min(self._settings[_MOST_STREAMS] - len(self.open), ids_left))

    def start(self, calls: Iterable[tuple[float, Call]], now: float) -> None:
        out, blocks, stream = self.unsent, self._blocks, self._next_stream
        one_frame = min(_FRAME_BYTES, self._settings[_STREAM_WINDOW])
        for due, call in calls:
            path, body, _, tag = call
            block = blocks.get(path) or self._encode(path)
            out += _HEAD.pack(len(block) << 8 | _HEADERS, _END_HEADERS, stream)
            out += block
            size = len(body) + 5
            if size <= one_frame and size <= self._window and not self._held:
                out += _HEAD_AND_PREFIX.pack(size << 8, _END_STREAM, stream, size - 5)
                out += body
                self._window -= size
            else:
                self._held[stream] = memoryview(len(body).to_bytes(5) + body), 0
            self.open[stream] = call, due, now, None if tag is None else bytearray()
            stream += 2
        self._next_stream = stream

    def flush(self) -> None:
        if self._held:
            self._release_held()
        try:
            while self.unsent:
                sent = self.socket.send(self.unsent)
                self.sent_bytes += sent
                del self.unsent[:sent]
        except _WOULD_BLOCK:
            pass

    def receive(self) -> None:
        try:
            # More than a TLS record, so that none of one is left where select cannot see it.
            received = self.socket.recv(1 << 16)
        except _WOULD_BLOCK:
            return
        if not received:
            raise ConnectionError("the server closed the connection")
        self.received_bytes += len(received)
        data, at, calls = self._unread + received, 0, self.open
        size, statuses, unpack = len(data), self._statuses, _HEAD.unpack_from
        while at + 9 <= size:
            word, flags, stream = unpack(data, at)
            kind, start, end = word & 0xFF, at + 9, at + 9 + (word >> 8)
            if not self._greeted and kind != _SETTINGS:
                raise ConnectionError("the server does not speak HTTP/2")
            if end > size:
                break
            at = end
            if kind == _DATA:
                self._consumed += end - start
                if (call := calls.get(stream)) and (reply := call[3]) is not None:
                    reply += _unpadded(data[start:end], flags)
            elif kind == _HEADERS and flags & ~_END_STREAM == _END_HEADERS:
                block = data[start:end]
                if (status := statuses.get(block)) is None:
                    status = self._decode(block)
                if flags & _END_STREAM:
                    self._end(stream, status)
            else:
                self._rare_frame(kind, flags, stream, data[start:end])
        self._unread = data[at:]
        if self._consumed > _OUR_WINDOW // 2:
            self._frame(_WINDOW, 0, 0, self._consumed.to_bytes(4))
            self._consumed = 0

    def give_up(self, due_before: float) -> None:
        for stream, _ in list(takewhile(lambda one: one[1][1] < due_before, self.open.items())):
            self._held.pop(stream, None)
            self._frame(_RESET, 0, stream, _CANCEL.to_bytes(4))
            self._end(stream, DEADLINE_EXCEEDED)

    def fail_calls(self, after_stream: int = 0) -> None:
        self.retired = True
        for stream in [stream for stream in self.open if stream > after_stream]:
            self._end(stream, UNAVAILABLE)

    def _end(self, stream: int, status: int) -> None:
        if stream in self._held:
            del self._held[stream]
            # Answered before the whole request was sent; the server still counts the stream.
            self._frame(_RESET, 0, stream, _CANCEL.to_bytes(4))
        if call := self.open.pop(stream, None):
            self._finish(call, status)

    def _rare_frame(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        if kind in (_HEADERS, _CONTINUATION):
            if kind == _HEADERS:
                payload = _unpadded(payload, flags)[5 if flags & _PRIORITY else 0 :]
                self._partial_block, self._partial_flags = b"", flags
            self._partial_block += payload
            if flags & _END_HEADERS:
                status = self._decode(self._partial_block)
                if self._partial_flags & _END_STREAM:
                    self._end(stream, status)
        elif kind == _WINDOW and not stream:
            self._window += int.from_bytes(payload)
        elif kind == _WINDOW and stream in self._held:
            rest, used = self._held[stream]
            self._held[stream] = rest, used - int.from_bytes(payload)
        elif kind == _RESET:
            self._held.pop(stream, None)
            self._end(stream, _STATUS_OF_RESET.get(int.from_bytes(payload), INTERNAL))
        elif kind == _SETTINGS and not flags & _ACK:
            changed = dict(struct.iter_unpack(">HI", payload))
            self._settings |= changed
            self._greeted = True
            if changed.get(_TABLE_SIZE, _LAST_STREAM) < self._encoder.header_table_size:
                self._encoder.header_table_size = changed[_TABLE_SIZE]
                self._blocks.clear()
            self._frame(_SETTINGS, _ACK, 0, b"")
        elif kind == _PING and not flags & _ACK:
            self._frame(_PING, _ACK, 0, payload)
        elif kind == _GOAWAY:
            self.fail_calls(after_stream=int.from_bytes(payload[:4]))

    def _release_held(self) -> None:
        done = []
        for stream, (rest, used) in self._held.items():
            if self._window <= 0:
                break
            allowed = self._settings[_STREAM_WINDOW]
            while (size := min(len(rest), _FRAME_BYTES, self._window, allowed - used)) > 0:
                self._frame(_DATA, _END_STREAM * (size == len(rest)), stream, rest[:size])
                rest, used, self._window = rest[size:], used + size, self._window - size
            self._held[stream] = rest, used
            if not rest:
                done.append(stream)
        for stream in done:
            del self._held[stream]

    def _encode(self, path: str) -> bytes:
        headers = [(":path", path), *self._headers]
        block = self._encoder.encode(headers)
        # One byte a header means that each was in the table. A new entry renumbers the others.
        if len(block) == len(headers):
            self._blocks[path] = block
        else:
            self._blocks.clear()
        return block

    def _decode(self, block: bytes) -> int:
        table = self._decoder.header_table.dynamic_entries
        size, newest = len(table), table[0] if table else None
        headers = dict(self._decoder.decode(block, raw=True))
        # Without a gRPC status, it is from a proxy that found no server, or from no gRPC server.
        fallback = UNAVAILABLE if headers.get(b":status") in (b"502", b"503", b"504") else UNKNOWN
        status = int(headers.get(b"grpc-status", fallback))
        unchanged = len(table) == size and (not table or table[0] is newest)
        if unchanged and len(self._statuses) < _MOST_BLOCKS:
            self._statuses[block] = status
        else:
            self._statuses.clear()
        return status

    def _frame(self, kind: int, flags: int, stream: int, payload: bytes | memoryview) -> None:
        self.unsent += _HEAD.pack(len(payload) << 8 | kind, flags, stream)
        self.unsent += payload


def _unpadded(payload: bytes, flags: int) -> bytes:
    return payload[1 : len(payload) - payload[0]] if flags & _PADDED else payload


def _connect(address: str, tls: ssl.SSLContext | None, seconds: float) -> socket.socket:
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    plain = socket.create_connection((host, int(port)), seconds)
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if tls is None:
        return plain
    tls.set_alpn_protocols(["h2"])
    return tls.wrap_socket(plain, server_hostname=host, do_handshake_on_connect=False)
