"""Ranks and positions for a sorted board that comes in pieces."""

import numpy as np
from numpy.typing import NDArray

from rankband.model.rules import Leaderboard

Numbers = NDArray[np.int64]


class Numbering:
    def __init__(self, leaderboard: Leaderboard) -> None:
        self._key_format = leaderboard.key_format
        self._shares_ties = leaderboard.shares_ties
        self._numbered = 0
        # The last prefix, and the indexes at which its group and its tie began.
        self._last, self._group_start, self._tie_start = b"", 0, 0

    def of(self, prefixes: bytes) -> tuple[Numbers, Numbers]:
        """Given the next prefixes, joined. Both numbers are within each one's group."""
        width = self._key_format.prefix_bytes
        rows = np.frombuffer((self._last or prefixes[:width]) + prefixes, np.uint8).reshape(
            -1, width
        )
        differs = rows[1:] != rows[:-1]
        indexes = np.arange(self._numbered, self._numbered + len(differs))

        def starts(shared_bytes: int, so_far: int) -> Numbers:
            is_first = differs[:, :shared_bytes].any(axis=1)
            return np.maximum.accumulate(np.where(is_first, indexes, so_far))

        groups = starts(self._key_format.tag_bytes, self._group_start)
        ties = starts(self._key_format.tie_bytes, self._tie_start) if self._shares_ties else indexes
        self._numbered += len(indexes)
        self._last, self._group_start, self._tie_start = prefixes[-width:], groups[-1], ties[-1]
        return ties - groups + 1, indexes - groups + 1
