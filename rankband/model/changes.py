"""Change batches, and the cursors that say how many of them a ledger or a node has.

A *cursor* is a position followed by the random id of the batch at it, so a position that is reused
after a ledger restore is told apart. A *version* is the cursors of a board's partitions, joined.
Both are bytes, which Lua compares without arithmetic.
"""

import os
from functools import lru_cache
from typing import NamedTuple

from rankband.model.keys import cut

POSITION_BYTES = 8
CURSOR_BYTES = 16
START = bytes(CURSOR_BYTES)


class Batch(NamedTuple):
    """What one commit changed on one (board, partition).

    `added` starts with the successors of `removed`, in the same order. Those who leave come last.
    """

    partition: int
    previous: bytes
    cursor: bytes
    removed: list[bytes]
    added: list[bytes]

    def leavers(self, prefix_bytes: int) -> list[bytes]:
        """The removed keys that have no successor."""
        removed, added = self.removed, self.added
        moved = min(len(removed), len(added))
        while moved and removed[moved - 1][prefix_bytes:] != added[moved - 1][prefix_bytes:]:
            moved -= 1
        return removed[moved:]


def next_cursor(cursor: bytes) -> bytes:
    position = position_of(cursor) + 1
    return position.to_bytes(POSITION_BYTES) + os.urandom(CURSOR_BYTES - POSITION_BYTES)


def position_of(cursor: bytes) -> int:
    return int.from_bytes(cursor[:POSITION_BYTES])


def cursors_of(version: bytes) -> list[bytes]:
    return cut(version, CURSOR_BYTES)


def cursor_at(version: bytes, partition: int) -> bytes:
    return version[partition * CURSOR_BYTES : (partition + 1) * CURSOR_BYTES]


def advanced(version: bytes, partition: int, cursor: bytes) -> bytes:
    """`version`, brought forward to `cursor` if it is behind it."""
    at = partition * CURSOR_BYTES
    if version[at : at + POSITION_BYTES] >= cursor[:POSITION_BYTES]:
        return version
    return version[:at] + cursor + version[at + CURSOR_BYTES :]


def furthest(version: bytes, other: bytes) -> bytes:
    for partition, cursor in enumerate(cursors_of(other)):
        version = advanced(version, partition, cursor)
    return version


def batches_behind(version: bytes, floor: bytes) -> int:
    pairs = zip(cursors_of(version), cursors_of(floor), strict=True)
    return sum(max(position_of(need) - position_of(have), 0) for have, need in pairs)


# Most nodes answer a read at the same version.
@lru_cache(maxsize=64)
def reaches(version: bytes, floor: bytes) -> bool:
    """Whether every partition is at the floor's very batch, or past it."""
    return version == floor or all(
        have == need or have[:POSITION_BYTES] > need[:POSITION_BYTES]
        for have, need in zip(cursors_of(version), cursors_of(floor), strict=True)
    )
