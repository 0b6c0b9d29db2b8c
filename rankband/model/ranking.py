"""What reads ask for and what they find, on a live board or a frozen one."""

from typing import NamedTuple

# Key, rank, position. Both numbers count from 1, in the key's group; only the rank can be shared.
RankedKey = tuple[bytes, int, int]
# Neighbors in one group, and its size.
Run = tuple[list[RankedKey], int]
# The number of players, by a group's tag. That of a board without groups is empty.
Sizes = dict[bytes, int]


class Wanted(NamedTuple):
    """The `before` entries that precede an anchor, and the `after` that start at it."""

    # A key, which need not be on the board, or an index from 0.
    anchor: bytes | int
    before: int
    after: int
    # Keep the size at an end of the board, by taking more from the other side.
    slide: bool = False
    # Of the group to keep within. Indexes, ranks and the total are then that group's.
    tag: bytes = b""

    def bounds(self, at: int, total: int) -> tuple[int, int]:
        """The indexes wanted, where the anchor is at index `at`."""
        start, stop = at - self.before, at + self.after
        if self.slide:
            start, stop = min(start, total - (stop - start)), max(stop, stop - start)
        return max(start, 0), min(stop, total)


def around(key: bytes, neighbors: int, tag_bytes: int) -> Wanted:
    return Wanted(key, neighbors, neighbors + 1, True, key[:tag_bytes])


class BoardSlice(NamedTuple):
    ranked_keys: list[RankedKey]
    total: int
    more_before: bool
    more_after: bool

    @classmethod
    def of(cls, ranked_keys: list[RankedKey], start: int, stop: int, total: int) -> BoardSlice:
        return cls(
            ranked_keys, total, bool(ranked_keys) and start > 0, bool(ranked_keys) and stop < total
        )


class Window(NamedTuple):
    own: RankedKey
    board_slice: BoardSlice
