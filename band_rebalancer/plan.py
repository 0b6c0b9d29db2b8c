"""From quantiles to edges to placement, as pure functions.

Key prefixes are numpy byte strings of one width, which sort as Redis sorts them.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rankband.model.bands import BandTable, node_of
from rankband.model.roster import NodeEntry

Prefixes = NDArray[np.bytes_]

# A board up to this size is one band, and a larger board's top band is about this size.
SMALL_BOARD = 10_000
_BANDS_PER_NODE = 8
# Small enough that a bucket stays a listpack while the board grows several times over.
_PLAYERS_PER_BUCKET = 48
_BUCKET_GROWTH = 8
# With several copies a node holds bands of several parts of the board, which evens it out.
_WORST_SKEW, _WORST_SKEW_WITH_COPIES = 1.5, 1.2
_WORTHWHILE_GAIN = 0.9


class Sample(NamedTuple):
    players: int
    # Everyone on a small board, and evenly spaced players of a large one.
    prefixes: Prefixes
    # That of the first player outside the top SMALL_BOARD, which a sample is too thin to find.
    after_the_top: bytes | None = None


def as_prefixes(joined: bytes, width: int) -> Prefixes:
    return np.frombuffer(joined, dtype=f"S{width}")


def as_bytes(prefixes: Prefixes) -> list[bytes]:
    # Indexing would drop a prefix's trailing zero bytes.
    return list(prefixes.view(f"V{prefixes.itemsize}").tolist())


def choose_band_count(players: int, nodes: int, at_least: int = 1) -> int:
    """One band for a small board; otherwise the same number on every node."""
    if players <= SMALL_BOARD:
        return 1
    return max(nodes * min(math.ceil(players / SMALL_BOARD / nodes), _BANDS_PER_NODE), at_least)


def plan_edges(sample: Sample, bands: int, nodes: int) -> list[bytes]:
    """Edges for `bands` bands, given that many players. Some are empty if few players differ."""
    bands = max(min(bands, sample.players), 1)
    edges = _even_edges(sample, bands, nodes)
    if missing := bands - 1 - len(edges):
        last = max([*as_bytes(np.sort(sample.prefixes)[-1:]), *edges])
        edges += [(int.from_bytes(last) + n + 1).to_bytes(len(last)) for n in range(missing)]
    return edges


def _even_edges(sample: Sample, bands: int, nodes: int) -> list[bytes]:
    """Edges that give every node the same number of players, with the bands dealt round."""
    on_node = Counter(band % nodes for band in range(bands))
    weights = [1 / on_node[band % nodes] for band in range(bands)]
    top_edge = sample.after_the_top
    top_weight = SMALL_BOARD * len(on_node) / max(sample.players, 1)
    if top_edge is None or bands <= nodes or top_weight >= weights[0]:
        return quantile_edges(sample.prefixes, weights)
    # The top band is smaller than the rest, so the other bands of its node make up for it.
    weights[::nodes] = [(1 - top_weight) / (on_node[0] - 1)] * on_node[0]
    rest = sample.prefixes[range_of_each([top_edge], sample.prefixes) == 1]
    return [top_edge, *quantile_edges(rest, weights[1:])]


def quantile_edges(prefixes: Prefixes, weights: Sequence[float]) -> list[bytes]:
    """Edges that cut prefixes into bands of these relative sizes, none of them empty.

    Equal prefixes cannot be parted, so there are fewer bands only if there are fewer prefixes.
    """
    distinct, repeats = np.unique(prefixes, return_counts=True)
    weights = weights[: len(distinct)]
    before = np.cumsum(repeats) - repeats
    cuts, weight_left = [0], sum(weights)
    for band, weight in enumerate(weights[:-1]):
        # Share out what is left, so that one huge group does not starve the bands after it.
        start = before[cuts[-1]]
        target = start + (len(prefixes) - start) * weight / weight_left
        weight_left -= weight
        cut = int(np.searchsorted(before, math.ceil(target)))
        if cut == len(distinct) or target - before[cut - 1] < before[cut] - target:
            cut -= 1
        cuts.append(min(max(cut, cuts[-1] + 1), len(distinct) - len(weights) + band + 1))
    return as_bytes(distinct[cuts[1:]])


def make_table(
    generation: str,
    prefix_bytes: int,
    edges: Sequence[bytes],
    players: int,
    nodes: Sequence[NodeEntry],
    copies: int,
    first_node: int,
    old_buckets: int = 1,
) -> BandTable:
    """Neighbors lie on different nodes. `first_node` keeps small boards from sharing one."""
    everywhere = place_copies(nodes, copies)
    # A shard is what can be moved by itself, so a node gets several.
    bands = len(edges) + 1
    count = len(nodes) * min(bands // len(nodes), _BANDS_PER_NODE) or bands
    shards = tuple(everywhere[(first_node + shard) % len(nodes)] for shard in range(count))
    buckets = max(math.ceil(players / _PLAYERS_PER_BUCKET), count)
    # An old bucket is then copied whole, or into a few new ones.
    buckets = old_buckets * round(buckets / old_buckets) or buckets
    return BandTable(generation, prefix_bytes, tuple(edges), shards, buckets, len(nodes))


def zone_of(node: NodeEntry) -> str:
    """A node that is given no zone is one of its own."""
    return node.zone or f" {node.name}"


def place_copies(nodes: Sequence[NodeEntry], copies: int) -> list[tuple[str, ...]]:
    """A shard for each node, with copies in as many zones as can be, and else on the emptiest."""
    zones: dict[str, list[NodeEntry]] = {}
    for node in nodes:
        zones.setdefault(zone_of(node), []).append(node)
    # With zones side by side, the nodes at even steps round the ring are all in different ones.
    ring = [node for zone in zones.values() for node in zone]
    copies, held, shards = min(copies, len(ring)), Counter[NodeEntry](), []
    for first, node in enumerate(ring):
        shard = [node]
        for copy in range(1, copies):
            start, taken = first + copy * len(ring) // copies, Counter(map(zone_of, shard))
            others = (ring[(start + step) % len(ring)] for step in range(len(ring)))
            *_, chosen = min(
                (taken[zone_of(one)], held[one] >= copies - 1 and held[one], step, one)
                for step, one in enumerate(others)
                if one not in shard
            )
            shard.append(chosen)
            held[chosen] += 1
        shards.append(tuple(one.name for one in shard))
    return shards


def skew(table: BandTable, band_sizes: Sequence[int], nodes: int) -> float:
    """The fullest node's players, as a multiple of an even share."""
    step, held = len(table.shards), Counter[str]()
    for number, shard in enumerate(table.shards):
        held.update(dict.fromkeys(map(node_of, shard), sum(band_sizes[number::step])))
    return max(held.values()) * nodes / max(held.total(), 1)


def is_outgrown(table: BandTable, players: int, nodes: int) -> bool:
    """Measured from when the table was planned, so that a count an operator chose stands."""
    growth = players / (table.buckets * _PLAYERS_PER_BUCKET)
    wants_more_bands = choose_band_count(players, nodes) > table.band_count
    return growth > _BUCKET_GROWTH or (growth >= 2 and wants_more_bands)


def needs_rebalance(table: BandTable, band_sizes: Sequence[int], nodes: int) -> bool:
    players = sum(band_sizes)
    worst = _WORST_SKEW if table.copies == 1 else _WORST_SKEW_WITH_COPIES
    return players > SMALL_BOARD and (
        is_outgrown(table, players, nodes) or skew(table, band_sizes, nodes) > worst
    )


def is_worth_moving(
    old: BandTable, before: Sequence[int], new: BandTable, after: Sequence[int], nodes: int
) -> bool:
    """Not where the skew comes from players who cannot be parted."""
    if len(new.edges) > len(old.edges) or new.buckets >= _BUCKET_GROWTH * old.buckets:
        return True
    return skew(new, after, nodes) < _WORTHWHILE_GAIN * skew(old, before, nodes)


def range_of_each(bounds: Sequence[bytes] | Prefixes, prefixes: Prefixes) -> NDArray[np.intp]:
    """For each prefix, how many of the bounds (edges or boundaries) are at or before it."""
    return np.searchsorted(np.asarray(bounds, dtype=prefixes.dtype), prefixes, side="right")
