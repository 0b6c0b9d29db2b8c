"""Rows by key, which can be gone through in key order a few at a time.

To sort them all at once would hold the GIL for a tenth of a second.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import chain, filterfalse

from rankband.ledger.database import Row, Rows

_KEYS_PER_RUN = 4_096
# One key in so many of each run is a sample, and so many samples are sorted together.
_STRIDE = 64


class Memtable:
    """One thread adds to it, and others may read meanwhile."""

    def __init__(self) -> None:
        self.rows: Rows = {}
        # Each key is in one sorted run, or among the newest. Tuples, which the collector skips.
        self._runs: list[tuple[bytes, ...]] = []
        self._newest: list[bytes] = []
        # The newest and a sorted copy, as of the last read of a range.
        self._last_read: tuple[list[bytes], list[bytes]] = self._newest, []

    def add(self, rows: Rows) -> None:
        new = list(filterfalse(self.rows.__contains__, rows))
        self.rows.update(rows)
        self._newest += new
        if len(self._newest) >= _KEYS_PER_RUN:
            self._sort_the_newest()

    def between(self, first: bytes, end: bytes) -> Iterator[tuple[bytes, Row]]:
        """In no order. A key may come twice, if the newest are sorted meanwhile."""
        newest, (copied, in_order) = self._newest, self._last_read
        if copied is not newest or len(in_order) != len(newest):
            self._last_read = newest, (in_order := sorted(newest))
        runs = chain([in_order], self._runs)
        found = (run[bisect_left(run, first) : bisect_left(run, end)] for run in runs)
        return ((key, self.rows[key]) for key in chain.from_iterable(found))

    def keys_in_order(self) -> Iterator[bytes]:
        """No more may be added."""
        self._sort_the_newest()
        samples = sorted(chain.from_iterable(run[::-_STRIDE] for run in self._runs))
        starts = [0] * len(self._runs)
        for last in reversed(samples[::-_STRIDE]):
            ends = [bisect_right(run, last) for run in self._runs]
            parts = map(
                tuple.__getitem__, self._runs, map(slice, starts, ends, strict=True), strict=True
            )
            yield from sorted(chain.from_iterable(parts))
            starts = ends

    def _sort_the_newest(self) -> None:
        if self._newest:
            self._runs.append(tuple(sorted(self._newest)))
            self._newest = []
