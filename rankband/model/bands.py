"""A board's band table: where its keys are cut, and which nodes hold each piece."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, pairwise
from operator import ne
from typing import Any
from zlib import crc32

from rankband.model.differences import Difference
from rankband.model.keys import TIME_BYTES


@dataclass(frozen=True, eq=False)
class BandTable:
    """One generation of a board's index. Band 0 is the best; edge n starts band n + 1."""

    generation: str
    prefix_bytes: int
    edges: tuple[bytes, ...]
    # The nodes that hold a copy of each *shard*. Bands and buckets are dealt round the shards.
    shards: tuple[tuple[str, ...], ...]
    # The directory is this many small hashes.
    buckets: int
    # How many nodes there were to choose from.
    planned_nodes: int

    @property
    def band_count(self) -> int:
        return len(self.edges) + 1

    @cached_property
    def copies(self) -> int:
        return len(self.shards[0])

    @cached_property
    def nodes(self) -> tuple[str, ...]:
        return tuple(sorted({name for shard in self.shards for name in shard}))

    @cached_property
    def shards_on(self) -> dict[str, list[int]]:
        shards = list(enumerate(self.shards))
        return {name: [number for number, shard in shards if name in shard] for name in self.nodes}

    @cached_property
    def boundaries(self) -> tuple[bytes, ...]:
        """Where counts are kept: at each edge, and at the start of the tie group that it cuts.

        With the second kind, a band's node can number a tie group that starts in another band.
        """
        return tuple(sorted({*self.edges, *self.edge_groups}))

    @cached_property
    def edge_groups(self) -> tuple[bytes, ...]:
        return tuple(edge[:-TIME_BYTES] for edge in self.edges)

    @cached_property
    def segment_bands(self) -> tuple[int, ...]:
        """The band of each *segment*, the range of keys between two boundaries."""
        return (0, *(self.band_of(boundary) for boundary in self.boundaries))

    @cached_property
    def band_segments(self) -> tuple[int, ...]:
        """The first segment of each band."""
        return (0, *(self.segment_of(edge) for edge in self.edges))

    def band_of(self, key: bytes) -> int:
        return bisect_right(self.edges, key)

    def segment_of(self, key: bytes) -> int:
        return bisect_right(self.boundaries, key)

    def count_crossings(self, removed: Sequence[bytes], added: Sequence[bytes]) -> int:
        """`added` starts with the successors of `removed`, in the same order."""
        band_of = partial(bisect_right, self.edges)
        return sum(map(ne, map(band_of, removed), map(band_of, added), strict=False))

    def nodes_of(self, band: int) -> tuple[str, ...]:
        return self.shards[band % len(self.shards)]

    def deal_directory(self, players: Iterable[bytes], values: Iterable[bytes]) -> list[list[Any]]:
        """For each shard, [bucket, value, bucket, value, ...] of the players that it holds."""
        buckets, count = self.buckets, len(self.shards)
        shares: list[list[Any]] = [[] for _ in range(count)]
        for checksum, value in zip(map(crc32, players), values, strict=True):
            bucket = checksum % buckets
            shares[bucket % count] += bucket, value
        return shares

    def bands_on(self, node: str) -> list[int]:
        return [band for band in range(self.band_count) if node in self.nodes_of(band)]

    def buckets_on(self, node: str) -> Iterator[int]:
        for shard in self.shards_on[node]:
            yield from range(shard, self.buckets, len(self.shards))


class Counts:
    """How many players stand before each band, by one node's counts of the segments."""

    def __init__(self, table: BandTable, segments: Sequence[int]) -> None:
        self.segments = segments
        self._table = table
        self._before_segment = [0, *accumulate(segments)]
        self.total = self._before_segment[-1]
        # One more than there are bands: the last is the total.
        self.before_band = [*(self._before_segment[s] for s in table.band_segments), self.total]

    def corrected(self, difference: Difference) -> Counts:
        shifts = pairwise([0, *map(difference.shift, self._table.boundaries), difference.growth])
        sizes = zip(self.segments, shifts, strict=True)
        return Counts(self._table, [size + end - start for size, (start, end) in sizes])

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
