"""What a board looks like, learned from the index at a cost that does not grow with its players."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, batched

from band_rebalancer.plan import SMALL_BOARD, Sample, as_prefixes
from band_rebalancer.source import CopySource
from rankband.index.query import Extent, Query
from rankband.index.slices import read_slices
from rankband.model.keys import beyond_all
from rankband.model.ranking import BoardSlice, Wanted

# They are evenly spaced, so these place an edge to within 2% of a band.
_LEAST_SAMPLES, _SAMPLES_PER_BAND = 20_000, 50
_SAMPLES_PER_READ = 1_000
_SLICES_PER_READ = 200


async def sample_board(source: CopySource, bands: int) -> Sample:
    width = source.table.prefix_bytes
    starts = [0, *accumulate(extent.players for extent in await source.read(Query.extents))]

    async def ask(band: int, indexes: Sequence[int], query: Query) -> bytes:
        name = query.source_of(band)
        return bytes((await query.ask("sample", {name: (band, width, indexes)}))[name].values[0])

    async def prefixes_at(indexes: list[int]) -> bytes:
        found = []
        for band, start in enumerate(starts[:-1]):
            own = indexes[bisect_left(indexes, start) : bisect_left(indexes, starts[band + 1])]
            for some in batched((at - start for at in own), _SAMPLES_PER_READ, strict=False):
                found.append(await source.read(partial(ask, band, some)))
        return b"".join(found)

    players = starts[-1]
    count = min(players, max(_LEAST_SAMPLES, _SAMPLES_PER_BAND * bands))
    joined = await prefixes_at([number * players // count for number in range(count)])
    after_the_top = await prefixes_at([SMALL_BOARD])
    has_top = after_the_top > joined[:width]
    prefixes = as_prefixes(joined, width)
    return Sample(players if joined else 0, prefixes, after_the_top if has_top else None)


async def measure_ranges(query: Query, *cuts: Sequence[bytes]) -> list[list[Extent]]:
    """For each list of edges, the exact size and outermost keys of the ranges between them."""
    query.pin()
    end, measured = beyond_all(query.table.prefix_bytes), []
    for edges in cuts:
        wanted = [Wanted(edge, 0, 1) for edge in (b"", *edges)]
        wanted += (Wanted(edge, 1, 0) for edge in (*edges, end))
        slices: list[BoardSlice] = []
        for some in batched(wanted, _SLICES_PER_READ, strict=False):
            slices += await read_slices(query, some)
        count = len(edges) + 1
        measured.append(list(map(_extent, slices[:count], slices[count:], strict=True)))
    return measured


def _extent(first: BoardSlice, last: BoardSlice) -> Extent:
    for (best, _, start), (worst, _, end) in zip(first.ranked_keys, last.ranked_keys, strict=False):
        if start <= end:
            return Extent(end - start + 1, best, worst)
    return Extent(0, b"", b"")
