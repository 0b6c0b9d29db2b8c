"""The counts that a replica keeps: the total, and the players before each of its own bands.

Its *marks* are the boundaries that those bands need, numbered from 1. Its *cells* are a Fenwick
tree over them, with the total in cell 0. So a write changes, and a rank reads, only a few cells.
"""

from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from rankband.model.bands import BandTable
from rankband.model.keys import tag_bytes_in

CELL_BYTES = 5


class Cells:
    """Those of all the replicas of a table."""

    def __init__(self, table: BandTable) -> None:
        # By replica and band: the band, the marks of its counted segments, and with groups the
        # tags at its two ends. The scripts take these.
        self.addresses: dict[str, dict[int, tuple[Any, ...]]] = {}
        tags = table.edge_tags if tag_bytes_in(table.prefix_bytes) else ()
        self._segments = len(table.segment_bands)
        # Each cell's number, and the segments that it counts: from the one up to the other.
        cells: list[tuple[int, int, int]] = []
        self._rows: dict[str, slice] = {}
        for replica in table.replicas:
            bands = table.bands_in(table.shards_ever_on(replica))
            starts = {band: table.counted_segments(band) for band in bands}
            marks = sorted({0}.union(*starts.values()))
            number_of = {segment: number for number, segment in enumerate(marks)}.__getitem__
            self.addresses[replica] = {
                band: (band, *map(number_of, starts[band]), *tags[band : band + 2])
                for band in bands
            }
            self._rows[replica] = slice(len(cells), len(cells) + len(marks))
            cells.append((0, 0, self._segments))
            cells += ((n, marks[n & (n - 1)], marks[n]) for n in range(1, len(marks)))
        self._numbers, self._from, self._to = np.array(cells).T.copy()
        self._ends = np.array([rows.stop for rows in self._rows.values()])

    def changes(self, deltas: Mapping[int, int]) -> dict[str, list[int]]:
        """By replica, [cell, change, cell, change, ...], given the change in each segment."""
        if self._segments == 1:
            growth = deltas.get(0)
            return {replica: [0, growth] if growth else [] for replica in self._rows}
        before = np.zeros(self._segments + 1, np.int64)
        before[1:][list(deltas)] = list(deltas.values())
        before = before.cumsum()
        changes = before[self._to] - before[self._from]
        [changed] = changes.nonzero()
        flat = [0] * (2 * len(changed))
        flat[::2], flat[1::2] = self._numbers[changed].tolist(), changes[changed].tolist()
        by_replica, start = {}, 0
        for replica, end in zip(self._rows, changed.searchsorted(self._ends).tolist(), strict=True):
            by_replica[replica], start = flat[start : 2 * end], 2 * end
        return by_replica

    def packed(self, replica: str, before_segment: Sequence[int] = ()) -> bytes:
        """Given the players before each segment and then the total; or of an empty board."""
        before, rows = np.array(before_segment or [0] * (self._segments + 1)), self._rows[replica]
        counts = (before[self._to[rows]] - before[self._from[rows]]).tolist()
        return b"".join(count.to_bytes(CELL_BYTES, "little", signed=True) for count in counts)


_CELLS = WeakKeyDictionary[BandTable, Cells]()


def cells_of(table: BandTable) -> Cells:
    return _CELLS.get(table) or _CELLS.setdefault(table, Cells(table))
