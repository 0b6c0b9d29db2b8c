"""Where keys stand: rank = players in higher bands + rank inside the band + 1."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rankband.index.query import Query
from rankband.model.ranking import RankedKey


async def ranks_of(query: Query, keys: Iterable[bytes]) -> tuple[list[RankedKey], list[RankedKey]]:
    """The ranks of the keys that their bands hold, and the ranks that the others would have."""
    table, shares_ties, tag_bytes = query.table, query.tie_bytes > 0, query.tag_bytes
    by_band: dict[int, list[bytes]] = defaultdict(list)
    edges = table.edges
    for key in keys:
        by_band[bisect_right(edges, key)].append(key)
    given: dict[str, list[Any]] = defaultdict(list)
    for band, some in by_band.items():
        some.sort()
        name = query.source_of(band)
        given[name] += query.addresses[name][band], some

    held: list[RankedKey] = []
    absent: list[RankedKey] = []
    for name, (_, _, values, difference) in (await query.ask("ranks", given)).items():
        numbers = iter(values)
        for band, *_ in given[name][::2]:
            start = next(numbers), next(numbers)
            first = start[0] + 1
            for key, index, better in zip(by_band[band], numbers, numbers, strict=False):
                position = first + (index if index >= 0 else -1 - index)
                if not shares_ties:
                    rank = position
                elif better:
                    rank = first + better
                else:
                    rank = table.count_better(band, start, key, 0) + 1
                is_held = index >= 0
                if difference:
                    is_held = difference.holds(key, is_held)
                    rank += difference.shift(key[: query.tie_bytes or None])
                    position += difference.shift(key)
                if tag_bytes:
                    tag, low, high = key[:tag_bytes], next(numbers), next(numbers)
                    if difference:
                        low, high = difference.shifted_span(tag, low, high)
                    rank, position = rank - low, position - low
                    query.note_size(tag, high - low)
                (held if is_held else absent).append((key, rank, position))
    return held, absent


async def among_others(
    query: Query, left: Sequence[RankedKey], present: Mapping[bytes, bytes] | None = None
) -> list[RankedKey]:
    """The ranks of keys that their players have left, not counting the players' present keys.

    Those come from the directory, unless the caller knows them.
    """
    players = [key[query.table.prefix_bytes :] for key, _, _ in left]
    if present is None:
        present = await query.keys_of(players) if players else {}
    ranked_keys = []
    for player, (key, rank, position) in zip(players, left, strict=True):
        now, width = present.get(player, key), query.tie_bytes or len(key)
        ranked_keys.append((key, rank - (now[:width] < key[:width]), position - (now < key)))
    return ranked_keys
