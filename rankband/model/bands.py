"""A board's band table: where its keys are cut, and which node holds each piece."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any
from zlib import crc32

from rankband.model.keys import TIME_BYTES


@dataclass(frozen=True, eq=False)
class BandTable:
    """One generation of a board's index. Band 0 is the best; edge n starts band n + 1."""

    generation: str
    prefix_bytes: int
    edges: tuple[bytes, ...]
    band_nodes: tuple[str, ...]
    # The directory is this many small hashes, dealt round the nodes that hold bands.
    buckets: int

    @cached_property
    def nodes(self) -> tuple[str, ...]:
        return tuple(sorted(set(self.band_nodes)))

    @cached_property
    def marks(self) -> tuple[bytes, ...]:
        """Where counts are kept: at each edge, and at the start of the tie group that it cuts.

        With the second kind, a band's node can number a tie group that starts in another band.
        """
        return tuple(sorted({*self.edges, *self.edge_groups}))

    @cached_property
    def edge_groups(self) -> tuple[bytes, ...]:
        return tuple(edge[:-TIME_BYTES] for edge in self.edges)

    @cached_property
    def segment_bands(self) -> tuple[int, ...]:
        """The band of each *segment*, the range of keys between two marks."""
        return (0, *(self.band_of(mark) for mark in self.marks))

    @cached_property
    def band_segments(self) -> tuple[int, ...]:
        """The first segment of each band."""
        return (0, *(self.segment_of(edge) for edge in self.edges))

    def band_of(self, key: bytes) -> int:
        return bisect_right(self.edges, key)

    def segment_of(self, key: bytes) -> int:
        return bisect_right(self.marks, key)

    def deal_directory(
        self, players: Iterable[bytes], values: Iterable[bytes]
    ) -> dict[str, list[Any]]:
        """For each node, [bucket, value, bucket, value, ...] of the players that it looks after."""
        buckets, count = self.buckets, len(self.nodes)
        shares: list[list[Any]] = [[] for _ in range(count)]
        for checksum, value in zip(map(crc32, players), values, strict=True):
            bucket = checksum % buckets
            shares[bucket % count] += bucket, value
        return dict(zip(self.nodes, shares, strict=True))

    def bands_on(self, node: str) -> list[int]:
        return [band for band, holder in enumerate(self.band_nodes) if holder == node]

    def buckets_on(self, node: str) -> range:
        return range(self.nodes.index(node), self.buckets, len(self.nodes))


class Counts:
    """How many players stand before each band, by one node's counts of the segments."""

    def __init__(self, table: BandTable, segments: Sequence[int]) -> None:
        self.segments = segments
        self._table = table
        self._before_segment = [0, *accumulate(segments)]
        self.total = self._before_segment[-1]
        # One more than there are bands: the last is the total.
        self.before_band = [*(self._before_segment[s] for s in table.band_segments), self.total]

    def band_size(self, band: int) -> int:
        return self.before_band[band + 1] - self.before_band[band]

    def band_sizes(self) -> list[int]:
        return [after - before for before, after in pairwise(self.before_band)]

    def bands_between(self, start: int, stop: int) -> set[int]:
        """The bands that hold the players from index `start` up to `stop`."""
        if start >= stop:
            return set()
        first, last = (bisect_right(self.before_band, at) - 1 for at in (start, stop - 1))
        return {band for band in range(first, last + 1) if self.band_size(band)}

    def before_group(self, band: int, key: bytes, better_in_band: int) -> int:
        """The players who beat `key` outright, given how many of them are in its band."""
        if band and not better_in_band:
            group = self._table.edge_groups[band - 1]
            if key.startswith(group):
                return self._before_segment[self._table.segment_of(group)]
        return self.before_band[band] + better_in_band
