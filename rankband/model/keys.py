"""A standing as bytes that sort best first: score, subscore if used, time achieved, player id.

The part before the player id is the *prefix*; the part before the time is the *tie group*.
"""

import struct
from collections.abc import Callable

from rankband.limits import INT64_MAX, INT64_MIN

TIME_BYTES = 8
_TIME_BIAS = -INT64_MIN


class KeyFormat:
    """`encode(score, subscore, time)` gives a prefix, and `decode` reads a prefix or a key."""

    encode: Callable[[int, int, int], bytes]
    decode: Callable[[bytes], tuple[int, int, int]]

    def __init__(self, high_first: bool, subscore_high_first: bool | None) -> None:
        bias, sign = _direction(high_first)
        sub_bias, sub_sign = _direction(bool(subscore_high_first))
        layout = struct.Struct(">QQ" if subscore_high_first is None else ">QQQ")
        pack, unpack = layout.pack, layout.unpack_from
        # A field of a prefix is its value XOR its mask, which is how arrays are converted.
        self.masks = (
            (bias, _TIME_BIAS) if subscore_high_first is None else (bias, sub_bias, _TIME_BIAS)
        )
        self.prefix_bytes = layout.size
        self.group_bytes = layout.size - TIME_BYTES

        # Closures, because every event and every entry passes through one of these.
        if subscore_high_first is None:

            def encode(score: int, subscore: int, at: int) -> bytes:
                return pack(bias + sign * score, at + _TIME_BIAS)

            def decode(key: bytes) -> tuple[int, int, int]:
                score, at = unpack(key)
                return sign * (score - bias), 0, at - _TIME_BIAS

        else:

            def encode(score: int, subscore: int, at: int) -> bytes:
                return pack(bias + sign * score, sub_bias + sub_sign * subscore, at + _TIME_BIAS)

            def decode(key: bytes) -> tuple[int, int, int]:
                score, subscore, at = unpack(key)
                return sign * (score - bias), sub_sign * (subscore - sub_bias), at - _TIME_BIAS

        self.encode, self.decode = encode, decode

    def later_by(self, prefix: bytes, micros: int) -> bytes:
        score, subscore, at = self.decode(prefix)
        return self.encode(score, subscore, at + micros)


def time_of(prefix: bytes) -> int:
    return int.from_bytes(prefix[-TIME_BYTES:]) - _TIME_BIAS


def cut(joined: bytes, width: int) -> list[bytes]:
    """Parts fields of one width, such as prefixes or cursors."""
    return [joined[at : at + width] for at in range(0, len(joined), width)]


def _direction(high_first: bool) -> tuple[int, int]:
    """The bias and sign that map int64 onto uint64 with the best value at 0."""
    return (INT64_MAX, -1) if high_first else (-INT64_MIN, 1)
