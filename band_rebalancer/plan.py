"""From quantiles to edges to placement, as pure functions.

Key prefixes are numpy byte strings of one width, which sort as Redis sorts them.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rankband.model.bands import BandTable

Prefixes = NDArray[np.bytes_]

# A board up to this size is one band, and a larger board's top band is about this size.
SMALL_BOARD = 10_000
_BANDS_PER_NODE = 8
# Small enough that a bucket stays a listpack while the board grows several times over.
_PLAYERS_PER_BUCKET = 48
_BUCKET_GROWTH = 8
_WORST_SKEW = 1.5
_WORTHWHILE_GAIN = 0.9


class Sample(NamedTuple):
    players: int
    # Everyone on a small board, and a random share of a large one.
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
    nodes: Sequence[str],
    first_node: int,
) -> BandTable:
    """Neighbors lie on different nodes. `first_node` keeps small boards from sharing one."""
    band_nodes = tuple(nodes[(first_node + band) % len(nodes)] for band in range(len(edges) + 1))
    holders = len(set(band_nodes))
    buckets = holders * max(math.ceil(players / _PLAYERS_PER_BUCKET / holders), 1)
    return BandTable(generation, prefix_bytes, tuple(edges), band_nodes, buckets)


def skew(table: BandTable, band_sizes: Sequence[int], nodes: int) -> float:
    """The fullest node's players, as a multiple of an even share."""
    held: Counter[str] = Counter()
    for node, size in zip(table.band_nodes, band_sizes, strict=True):
        held[node] += size
    return max(held.values()) * nodes / max(sum(band_sizes), 1)


def is_outgrown(table: BandTable, players: int, nodes: int) -> bool:
    """Measured from when the table was planned, so that a count an operator chose stands."""
    growth = players / (table.buckets * _PLAYERS_PER_BUCKET)
    wants_more_bands = choose_band_count(players, nodes) > len(table.band_nodes)
    return growth > _BUCKET_GROWTH or (growth >= 2 and wants_more_bands)


def needs_rebalance(table: BandTable, band_sizes: Sequence[int], nodes: int) -> bool:
    players = sum(band_sizes)
    return players > SMALL_BOARD and (
        is_outgrown(table, players, nodes) or skew(table, band_sizes, nodes) > _WORST_SKEW
    )


def is_worth_moving(
    old: BandTable, before: Sequence[int], new: BandTable, after: Sequence[int], nodes: int
) -> bool:
    """Not where the skew comes from players who cannot be parted."""
    if len(new.edges) > len(old.edges) or new.buckets >= _BUCKET_GROWTH * old.buckets:
        return True
    return skew(new, after, nodes) < _WORTHWHILE_GAIN * skew(old, before, nodes)


def range_of_each(bounds: Sequence[bytes], prefixes: Prefixes) -> NDArray[np.intp]:
    """For each prefix, how many of the bounds (edges or marks) are at or before it."""
    return np.searchsorted(np.array(bounds, dtype=prefixes.dtype), prefixes, side="right")
