"""Measures a gRPC request as its bytes pass, without keeping them."""

import zlib

from rankband import limits
from rankband.errors import InvalidArgument, ResourceExhausted

PREFIX_BYTES = 5
# With this, zlib also takes deflate, which the server then refuses in gRPC's usual words.
_EITHER_FORMAT = 32 + zlib.MAX_WBITS
_INFLATE_BYTES = 256 << 10
_INFLATER_BYTES = 48 << 10


class RequestMeter:
    def __init__(self, most_bytes: int, has_key: bool, began: float) -> None:
        self.began = began
        # Of all its messages, as announced or as inflated.
        self.size = 0
        self._most_bytes, self._has_key = most_bytes, has_key
        self._prefix = b""
        # Of the current message.
        self._left = self._most_inflated = 0
        self._inflater: zlib._Decompress | None = None

    @property
    def is_within_message(self) -> bool:
        return bool(self._left or self._prefix)

    def add(self, data: bytes) -> int:
        """Gives how much more memory the request now takes. Raises if it must be refused."""
        at, more = 0, 0
        while at < len(data):
            if self._left:
                taken = min(self._left, len(data) - at)
                self._left -= taken
                if self._inflater:
                    more += self._inflate(self._inflater, data[at : at + taken])
            else:
                taken = PREFIX_BYTES - len(self._prefix)
                self._prefix += data[at : at + taken]
                if len(self._prefix) == PREFIX_BYTES:
                    more += self._begin_message()
            at += taken
        return more

    def _begin_message(self) -> int:
        is_compressed, self._left = self._prefix[0], int.from_bytes(self._prefix[1:])
        self._prefix, self._inflater = b"", None
        self._check(self.size + self._left)
        if not is_compressed:
            self.size += self._left
            return self._left + PREFIX_BYTES
        self._inflater = zlib.decompressobj(_EITHER_FORMAT)
        self._most_inflated = self.size + self._left * limits.KEYLESS_INFLATION
        return self._left + _INFLATER_BYTES

    def _inflate(self, inflater: zlib._Decompress, data: bytes) -> int:
        before = self.size
        try:
            while inflated := len(inflater.decompress(data, _INFLATE_BYTES)):
                self.size += inflated
                self._check(self.size)
                if self.size > self._most_inflated and not self._has_key:
                    raise ResourceExhausted(
                        f"without a key, a message may inflate {limits.KEYLESS_INFLATION}-fold"
                    )
                data = inflater.unconsumed_tail
        except zlib.error:
            raise InvalidArgument("the message is not compressed with gzip") from None
        if inflater.unused_data:
            raise InvalidArgument("the message goes on after its compressed data")
        return self.size - before

    def _check(self, size: int) -> None:
        if size > self._most_bytes:
            raise too_large(self._most_bytes)


def too_large(most_bytes: int) -> ResourceExhausted:
    whose = " for a caller without a key" * (most_bytes < limits.MESSAGE_BYTES)
    return ResourceExhausted(f"the message is larger than the limit of {most_bytes:,} bytes{whose}")
