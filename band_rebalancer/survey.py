"""What a board looks like in the ledger, learned by streaming it in bounded memory."""

from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

import numpy as np

from band_rebalancer.plan import Prefixes, as_bytes, as_prefixes, range_of_each
from rankband.index.query import Extent
from rankband.ledger.standings import Chunk

SAMPLE_SIZE = 200_000


class Sample(NamedTuple):
    players: int
    # Everyone on a small board; otherwise a random half to all of SAMPLE_SIZE.
    prefixes: Prefixes


async def sample_board(chunks: AsyncIterator[Chunk], width: int, seed: int = 0) -> Sample:
    random = np.random.default_rng(seed)
    kept, size, share, players = [as_prefixes(b"", width)], 0, 1.0, 0
    async for chunk in chunks:
        prefixes = as_prefixes(chunk.prefixes, width)
        players += len(prefixes)
        kept.append(prefixes[random.random(len(prefixes)) < share])
        size += len(kept[-1])
        if size > SAMPLE_SIZE:
            kept = [np.concatenate(kept)[random.random(size) < 0.5]]
            size, share = len(kept[0]), share / 2
    return Sample(players, np.concatenate(kept))


async def measure_ranges(
    chunks: AsyncIterator[Chunk], width: int, *cuts: Sequence[bytes]
) -> list[list[Extent]]:
    """For each list of bounds, the exact size and outermost prefixes of the ranges between them."""
    measured = [[Extent(0, b"", b"")] * (len(bounds) + 1) for bounds in cuts]
    async for chunk in chunks:
        prefixes = np.sort(as_prefixes(chunk.prefixes, width))
        for bounds, extents in zip(cuts, measured, strict=True):
            ranges, firsts, sizes = np.unique(
                range_of_each(bounds, prefixes), return_index=True, return_counts=True
            )
            bests, worsts = as_bytes(prefixes[firsts]), as_bytes(prefixes[firsts + sizes - 1])
            for at, size, best, worst in zip(ranges, sizes.tolist(), bests, worsts, strict=True):
                known = extents[at]
                extents[at] = Extent(
                    known.players + size, min(known.best or best, best), max(known.worst, worst)
                )
    return measured
