"""A standing as bytes that sort best first: score, subscore if used, time achieved, player id.

The part before the player id is the *prefix*; the part before the time is the *tie*.

Where a leaderboard has groups, a *head* comes first: the group's *tag*, and a byte that puts those
without a score last. Each group is thus one range of keys. A *member* takes the place of the id.
"""

import struct
from collections.abc import Callable

from rankband.limits import INT64_MAX, INT64_MIN

TIME_BYTES = 8
_TIME_BIAS = -INT64_MIN
TAG_BYTES, HEAD_BYTES = 15, 16
# Each follows a tag. No key has the last, which is where the group ends.
SCORED, UNSCORED, GROUP_END = b"\0", b"\1", b"\2"
_LONGEST_PREFIX_WITHOUT_A_HEAD = 24


class KeyFormat:
    """`encode(score, subscore, time)` gives a prefix without its head. `decode` reads a key."""

    encode: Callable[[int, int, int], bytes]
    decode: Callable[[bytes], tuple[int, int, int]]

    def __init__(
        self, high_first: bool, subscore_high_first: bool | None, has_groups: bool = False
    ) -> None:
        bias, sign = _direction(high_first)
        sub_bias, sub_sign = _direction(bool(subscore_high_first))
        layout = struct.Struct(">QQ" if subscore_high_first is None else ">QQQ")
        self.tag_bytes, self.head_bytes = (TAG_BYTES, HEAD_BYTES) if has_groups else (0, 0)
        whole = struct.Struct(f">{self.head_bytes}x{layout.format[1:]}")
        pack, unpack = layout.pack, whole.unpack_from
        # A field of a prefix is its value XOR its mask, which is how arrays are converted.
        self.masks = dict.fromkeys(("head_1", "head_2") if has_groups else (), 0) | {"score": bias}
        if subscore_high_first is not None:
            self.masks["subscore"] = sub_bias
        self.masks["achieved_at"] = _TIME_BIAS
        self.prefix_bytes = whole.size
        self.tie_bytes = whole.size - TIME_BYTES
        self.beyond_all = beyond_all(whole.size)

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
        return prefix[: self.head_bytes] + self.encode(score, subscore, at + micros)

    def is_unscored(self, key: bytes) -> bool:
        return key[self.tag_bytes : self.head_bytes] == UNSCORED


def tag_bytes_in(prefix_bytes: int) -> int:
    return TAG_BYTES if prefix_bytes > _LONGEST_PREFIX_WITHOUT_A_HEAD else 0


def beyond_all(prefix_bytes: int) -> bytes:
    return b"\xff" * (prefix_bytes + 1)


def time_of(prefix: bytes) -> int:
    return int.from_bytes(prefix[-TIME_BYTES:]) - _TIME_BIAS


def cut(joined: bytes, width: int) -> list[bytes]:
    """Parts fields of one width, such as prefixes or cursors."""
    return [joined[at : at + width] for at in range(0, len(joined), width)]


def _direction(high_first: bool) -> tuple[int, int]:
    """The bias and sign that map int64 onto uint64 with the best value at 0."""
    return (INT64_MAX, -1) if high_first else (-INT64_MIN, 1)
