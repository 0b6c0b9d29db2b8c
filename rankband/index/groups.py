"""Finds the groups of a board by skipping from each one's first key to the next one's."""

from collections import defaultdict
from collections.abc import Collection
from itertools import islice
from typing import Any

from rankband.index.query import Query
from rankband.index.slices import read_slices
from rankband.model.ranking import Sizes, Wanted


async def first_keys(query: Query, start: bytes, limit: int) -> list[bytes]:
    """A key of each of the next groups from `start` on. Each round asks twice as many bands."""
    table, found = query.table, dict[bytes, bytes]()
    bands, at_once = iter(range(table.band_of(start), table.band_count)), 1
    while len(found) < limit and (some := list(islice(bands, at_once))):
        given: dict[str, list[Any]] = defaultdict(list)
        for band in some:
            # Its first group may be the last of the band before.
            given[query.source_of(band)].append((band, start, limit - len(found) + 1))
        answers = (await query.ask("groups", given)).values()
        keys = sorted(key for answer in answers for keys in answer.values for key in keys)
        found |= {key[: query.tag_bytes]: key for key in keys}
        at_once *= 2
    return list(found.values())[:limit]


async def sizes_of(query: Query, tags: Collection[bytes]) -> Sizes:
    """Those of these groups, and of all that the query has met."""
    if not query.tag_bytes:
        return {b"": query.total}
    if unknown := [Wanted(0, 0, 0, tag=tag) for tag in tags if tag and tag not in query.sizes]:
        await read_slices(query, unknown)
    return query.sizes
