"""A board's band table: where its keys are cut, and which nodes hold each piece."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from operator import ne
from typing import Any
from zlib import crc32

from rankband.model.keys import GROUP_END, TIME_BYTES, tag_bytes_in

# How many players stand before a band, and before the tie that its edge cuts.
BandStart = tuple[int, int]


def node_of(replica: str) -> str:
    """A replica has its node's name, and after a plus sign that of the revision that added it."""
    return replica.partition("+")[0]


@dataclass(frozen=True, eq=False)
class BandTable:
    """One generation of a board's index. Band 0 is the best; edge n starts band n + 1.

    A *revision* of it has the same bands and buckets, with some shards on other nodes.
    """

    generation: str
    prefix_bytes: int
    edges: tuple[bytes, ...]
    # The replicas that hold a copy of each *shard*. Bands and buckets are dealt round the shards.
    shards: tuple[tuple[str, ...], ...]
    # The directory is this many small hashes.
    buckets: int
    # How many nodes there were to choose from.
    planned_nodes: int
    revision: str = ""
    previous_revision: str = ""
    # By replica, the shards that it held in earlier revisions. It goes on counting for them.
    given_up: Mapping[str, Sequence[int]] = field(default_factory=dict)

    @property
    def band_count(self) -> int:
        return len(self.edges) + 1

    @cached_property
    def copies(self) -> int:
        return len(self.shards[0])

    @cached_property
    def replicas(self) -> tuple[str, ...]:
        return tuple(sorted(self.shards_on))

    @cached_property
    def nodes(self) -> tuple[str, ...]:
        return tuple(sorted(set(map(node_of, self.shards_on))))

    @cached_property
    def shards_on(self) -> dict[str, list[int]]:
        held: dict[str, list[int]] = {}
        for number, shard in enumerate(self.shards):
            for replica in shard:
                held.setdefault(replica, []).append(number)
        return held

    @cached_property
    def boundaries(self) -> tuple[bytes, ...]:
        """Where counts are kept: at each edge, and at the start of the tie that it cuts.

        With the second kind, a band's node can number a tie that starts in another band. So it can
        a group, by counts at both ends of each one that an edge cuts.
        """
        ends = (tag + end for tag in self.edge_tags if tag for end in (b"", GROUP_END))
        return tuple(sorted({*self.edges, *self.edge_ties, *ends}))

    @cached_property
    def edge_tags(self) -> tuple[bytes, ...]:
        """Each band's at its start, and then one for the end of the last. Empty where none is."""
        width = tag_bytes_in(self.prefix_bytes)
        return b"", *(edge[:width] for edge in self.edges), b""

    @cached_property
    def edge_ties(self) -> tuple[bytes, ...]:
        return tuple(edge[:-TIME_BYTES] for edge in self.edges)

    @cached_property
    def segment_bands(self) -> tuple[int, ...]:
        """The band of each *segment*, the range of keys between two boundaries."""
        return (0, *(self.band_of(boundary) for boundary in self.boundaries))

    def counted_segments(self, band: int) -> tuple[int, ...]:
        """The segments before which a band needs counts.

        They begin at its edge, and at the tie that this cuts. With groups: also at the start of the
        group that its edge cuts, and at the end of the one that the next edge cuts.
        """
        bounds = [self.edges[band - 1], self.edge_ties[band - 1]] if band else [b"", b""]
        if tag_bytes_in(self.prefix_bytes):
            first, last = self.edge_tags[band : band + 2]
            bounds += first, last and last + GROUP_END
        return tuple(map(self.segment_of, bounds))

    def bands_of_group(self, tag: bytes) -> range:
        return range(self.band_of(tag), self.band_of(tag + GROUP_END) + 1)

    def bounds_of(self, band: int) -> tuple[bytes, bytes | None]:
        """Its keys are from the first up to the second, or to the end."""
        edges = self.edges
        return edges[band - 1] if band else b"", edges[band] if band < len(edges) else None

    def band_of(self, key: bytes) -> int:
        return bisect_right(self.edges, key)

    def segment_of(self, key: bytes) -> int:
        return bisect_right(self.boundaries, key)

    def count_better(self, band: int, start: BandStart, key: bytes, better_in_band: int) -> int:
        """The players who beat `key` outright, given how many of them are in its band."""
        if band and not better_in_band and key.startswith(self.edge_ties[band - 1]):
            return start[1]
        return start[0] + better_in_band

    def count_crossings(self, removed: Sequence[bytes], added: Sequence[bytes]) -> int:
        """`added` starts with the successors of `removed`, in the same order."""
        band_of = partial(bisect_right, self.edges)
        return sum(map(ne, map(band_of, removed), map(band_of, added), strict=False))

    def replicas_of(self, band: int) -> tuple[str, ...]:
        return self.shards[band % len(self.shards)]

    def nodes_of(self, band: int) -> tuple[str, ...]:
        return tuple(map(node_of, self.replicas_of(band)))

    def deal_directory(
        self, players: Iterable[bytes], values: Iterable[bytes]
    ) -> dict[int, list[Any]]:
        """By shard, [bucket, value, bucket, value, ...] of the players that it holds."""
        buckets, count = self.buckets, len(self.shards)
        shares: dict[int, list[Any]] = defaultdict(list)
        for checksum, value in zip(map(crc32, players), values, strict=True):
            bucket = checksum % buckets
            shares[bucket % count] += bucket, value
        return shares

    def shards_ever_on(self, replica: str) -> list[int]:
        return [*self.shards_on[replica], *self.given_up.get(replica, ())]

    def bands_in(self, shards: Iterable[int]) -> list[int]:
        step = len(self.shards)
        return sorted(band for shard in shards for band in range(shard, self.band_count, step))

    def buckets_in(self, shard: int) -> range:
        return range(shard, self.buckets, len(self.shards))
