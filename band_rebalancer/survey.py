"""What a board looks like in the ledger, learned by streaming it in bounded memory."""

from collections.abc import AsyncIterator, Sequence

import numpy as np

from band_rebalancer.plan import SMALL_BOARD, Sample, as_bytes, as_prefixes, range_of_each
from rankband.index.query import Extent
from rankband.ledger.chunks import Chunk

SAMPLE_SIZE = 200_000


async def sample_board(chunks: AsyncIterator[Chunk], width: int) -> Sample:
    """Keeps everyone up to SAMPLE_SIZE, and from there on halves the share that it keeps."""
    random = np.random.default_rng(0)
    best = as_prefixes(b"", width)
    kept, size, share, players = [best], 0, 1.0, 0
    async for chunk in chunks:
        prefixes = as_prefixes(chunk.prefixes, width)
        players += len(prefixes)
        kept.append(prefixes[random.random(len(prefixes)) < share])
        size += len(kept[-1])
        if size > SAMPLE_SIZE:
            kept = [np.concatenate(kept)[random.random(size) < 0.5]]
            size, share = len(kept[0]), share / 2
        contenders = prefixes[prefixes < best[-1]] if len(best) > SMALL_BOARD else prefixes
        best = np.sort(np.concatenate([best, contenders]), kind="stable")[: SMALL_BOARD + 1]
    has_top = len(best) > SMALL_BOARD and best[0] != best[-1]
    return Sample(players, np.concatenate(kept), as_bytes(best[-1:])[0] if has_top else None)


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
