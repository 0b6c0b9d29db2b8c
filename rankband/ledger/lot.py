"""Rows by key, which can be gone through in key order a few at a time.

To sort them all at once would hold the GIL for a tenth of a second.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import chain, filterfalse

from rankband.ledger.database import Rows

_KEYS_PER_RUN = 4_096
# One key in so many of each run is a sample, and so many samples are sorted together.
_STRIDE = 64


class Lot:
    def __init__(self) -> None:
        self.rows: Rows = {}
        # Each key is in one sorted run, or among the newest. Tuples, which the collector skips.
        self._runs: list[tuple[bytes, ...]] = []
        self._newest: list[bytes] = []

    def add(self, rows: Rows) -> None:
        self._newest += filterfalse(self.rows.__contains__, rows)
        self.rows.update(rows)
        if len(self._newest) >= _KEYS_PER_RUN:
            self._sort_the_newest()

    def between(self, first: bytes, end: bytes) -> Rows:
        self._sort_the_newest()
        found = (run[bisect_left(run, first) : bisect_left(run, end)] for run in self._runs)
        return {key: self.rows[key] for key in chain.from_iterable(found)}

    def keys_in_order(self) -> Iterator[bytes]:
        """No more may be added."""
        self._sort_the_newest()
        samples = sorted(chain.from_iterable(run[::-_STRIDE] for run in self._runs))
        starts = [0] * len(self._runs)
        for last in reversed(samples[::-_STRIDE]):
            ends = [bisect_right(run, last) for run in self._runs]
            parts = map(tuple.__getitem__, self._runs, map(slice, starts, ends))
            yield from sorted(chain.from_iterable(parts))
            starts = ends

    def _sort_the_newest(self) -> None:
        if self._newest:
            short = self._runs.pop() if self._runs and len(self._runs[-1]) < _KEYS_PER_RUN else ()
            self._runs.append(tuple(sorted([*short, *self._newest])))
            self._newest = []
