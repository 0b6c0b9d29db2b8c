"""Requests written by hand, for what no client library would send."""

import asyncio
import struct

import hpack

DATA, HEADERS, RESET, SETTINGS, GOAWAY, WINDOW, CONTINUATION = 0, 1, 3, 4, 7, 8, 9
END_STREAM, END_HEADERS, PADDED, PRIORITY = 1, 4, 8, 32
SERVICE = "/rankband.v1.LeaderboardService"


def frame(kind, flags, stream, payload=b""):
    return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload


def greeting(window=65_535):
    return b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(
        SETTINGS, 0, 0, struct.pack(">HI", 4, window)
    )


def header_block(path, *more):
    headers = [(":method", "POST"), (":scheme", "http"), (":path", path), (":authority", "x")]
    headers += [("content-type", "application/grpc"), ("te", "trailers"), *more]
    return hpack.Encoder().encode([(*one, True) for one in headers], huffman=False)


def message(body, announced=None, compressed=False):
    return struct.pack(">BI", compressed, len(body) if announced is None else announced) + body


def call(stream, block, data, ends=True):
    starts = range(0, len(data), 16_384)
    return frame(HEADERS, END_HEADERS, stream, block) + b"".join(
        frame(DATA, END_STREAM * (ends and at == starts[-1]), stream, data[at : at + 16_384])
        for at in starts
    )


async def next_frame(reader):
    word, flags, stream = struct.unpack(">IBI", await reader.readexactly(9))
    return word & 0xFF, flags, stream, await reader.readexactly(word >> 8)


async def send_in_window(reader, writer, frames):
    """Sends no faster than the connection's flow control allows."""
    # The server's settings, which widen each stream's window once they are acknowledged.
    await next_frame(reader)
    writer.write(frame(SETTINGS, 1, 0))
    at, window = 0, 65_535
    while at < len(frames):
        length, kind = divmod(int.from_bytes(frames[at : at + 4]), 256)
        window -= length * (kind == DATA)
        while window < 0:
            its_kind, _, stream, payload = await next_frame(reader)
            window += int.from_bytes(payload) if (its_kind, stream) == (WINDOW, 0) else 0
        writer.write(frames[at : (at := at + 9 + length)])


async def outcomes(reader, count):
    """By stream, the last headers of so many calls. A GOAWAY ends it, and is under 0."""
    decoder, found = hpack.Decoder(), {}
    async with asyncio.timeout(20):
        while len(found) < count and 0 not in found:
            kind, flags, stream, payload = await next_frame(reader)
            if kind == GOAWAY:
                found[0] = payload[8:].decode()
            elif kind == HEADERS:
                headers = dict(decoder.decode(payload))
                if flags & END_STREAM:
                    found[stream] = headers
    return found


def request(verb, path, *headers, body=b""):
    return "\r\n".join([f"{verb} {path} HTTP/1.1", "host: x", *headers, "", ""]).encode() + body
