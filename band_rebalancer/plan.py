"""From quantiles to edges to placement, as pure functions.

Key prefixes are numpy byte strings of one width, which sort as Redis sorts them.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rankband.model.bands import BandTable

Prefixes = NDArray[np.bytes_]

_PLAYERS_PER_BAND = 10_000
_BANDS_PER_NODE = 8
# Small enough that a bucket stays a listpack while the board doubles.
_PLAYERS_PER_BUCKET = 48


def as_prefixes(joined: bytes, width: int) -> Prefixes:
    return np.frombuffer(joined, dtype=f"S{width}")


def as_bytes(prefixes: Prefixes) -> list[bytes]:
    # Indexing would drop a prefix's trailing zero bytes.
    return list(prefixes.view(f"V{prefixes.itemsize}").tolist())


def choose_band_count(players: int, nodes: int) -> int:
    """One band for a small board; otherwise the same number on every node."""
    if players <= _PLAYERS_PER_BAND:
        return 1
    return nodes * min(math.ceil(players / _PLAYERS_PER_BAND / nodes), _BANDS_PER_NODE)


def quantile_edges(sample: Prefixes, bands: int) -> list[bytes]:
    """Edges that cut the sample into equal bands, none of them empty.

    Equal prefixes cannot be parted, so there are fewer bands only if there are fewer prefixes.
    """
    distinct, repeats = np.unique(sample, return_counts=True)
    bands = min(bands, len(distinct))
    before = np.cumsum(repeats) - repeats
    cuts = [0]
    for remaining in range(bands, 1, -1):
        # Share out what is left, so that one huge group does not starve the bands after it.
        start = before[cuts[-1]]
        target = start + (len(sample) - start) / remaining
        cut = int(np.searchsorted(before, target))
        if cut == len(distinct) or target - before[cut - 1] < before[cut] - target:
            cut -= 1
        cuts.append(min(max(cut, cuts[-1] + 1), len(distinct) - remaining + 1))
    return as_bytes(distinct[cuts[1:]])


def deal_bands(bands: int, nodes: Sequence[str], board_id: int) -> tuple[str, ...]:
    """Neighbors lie on different nodes, and small boards do not all start on the same one."""
    return tuple(nodes[(board_id + band) % len(nodes)] for band in range(bands))


def make_table(
    generation: str,
    prefix_bytes: int,
    edges: Sequence[bytes],
    players: int,
    nodes: Sequence[str],
    board_id: int,
) -> BandTable:
    band_nodes = deal_bands(len(edges) + 1, nodes, board_id)
    holders = len(set(band_nodes))
    buckets = holders * max(math.ceil(players / _PLAYERS_PER_BUCKET / holders), 1)
    return BandTable(generation, prefix_bytes, tuple(edges), band_nodes, buckets)


def range_of_each(bounds: Sequence[bytes], prefixes: Prefixes) -> NDArray[np.intp]:
    """For each prefix, how many of the bounds (edges or marks) are at or before it."""
    return np.searchsorted(np.array(bounds, dtype=prefixes.dtype), prefixes, side="right")
