"""Finds players: their key in the directory first, then that key in its band.

A write can move a player between the two steps. Those players are looked up again with the query
pinned, so that both steps are of one version.
"""

from bisect import bisect_left
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from itertools import pairwise

from rankband.index.places import places_of
from rankband.index.query import Query
from rankband.index.shares import NotLoaded
from rankband.index.spans import read_spans
from rankband.model.places import Place, Span, Window, around


async def find_places(
    query: Query, players: Sequence[bytes], after_directory: Callable[[], None], one_reply: bool
) -> dict[bytes, Place]:
    """The place of each player who is on the board. Those of `one_reply` agree with each other."""
    width = query.table.prefix_bytes
    found: dict[bytes, Place] = {}

    async def attempt(players: Sequence[bytes]) -> dict[bytes, bytes]:
        keys = await query.keys_of(players)
        after_directory()
        held, absent = await places_of(query, keys.values())
        found.update({place[0][width:]: place for place in held})
        return {key[width:]: key for key, _, _ in absent}

    await _look_up(query, attempt, players)
    if one_reply and len(query.versions) > 1 and not _agree(found.values(), query.group_bytes):
        found.clear()
        query.pin()
        await _look_up(query, attempt, players)
    return found


async def find_windows(
    query: Query, asked: Sequence[tuple[bytes, int]], after_directory: Callable[[], None]
) -> dict[tuple[bytes, int], Window]:
    """The window of each (player, neighbors a side) whose player is on the board."""
    found: dict[tuple[bytes, int], Window] = {}

    async def attempt(asked: Sequence[tuple[bytes, int]]) -> dict[tuple[bytes, int], bytes]:
        keys = await query.keys_of([player for player, _ in asked])
        after_directory()
        ranked, moved = [one for one in asked if one[0] in keys], {}
        wanted = [around(keys[player], side) for player, side in ranked]
        for one, span in zip(ranked, await read_spans(query, wanted), strict=True):
            key = keys[one[0]]
            if own := _place_of(key, span):
                found[one] = Window(own, span)
            else:
                moved[one] = key
        return moved

    await _look_up(query, attempt, asked)
    return found


async def _look_up[Asked](
    query: Query,
    attempt: Callable[[Sequence[Asked]], Awaitable[Mapping[Asked, bytes]]],
    asked: Sequence[Asked],
) -> None:
    """An attempt gives the keys that were in the directory, and not in their bands."""
    if moved := await attempt(asked):
        query.pin()
        for key in (await attempt(list(moved))).values():
            node = query.node_of(query.table.band_of(key))
            raise NotLoaded(node, "a band disagrees with the directory; rebuild the board")


def _agree(places: Iterable[Place], group_bytes: int) -> bool:
    """Whether one board could have them all. Players who are far apart nearly always pass."""
    for (key, rank, position), (next_key, next_rank, next_position) in pairwise(sorted(places)):
        are_tied = group_bytes and key[:group_bytes] == next_key[:group_bytes]
        if next_position <= position or (next_rank != rank if are_tied else next_rank <= position):
            return False
    return True


def _place_of(key: bytes, span: Span) -> Place | None:
    at = bisect_left(span.places, (key,))
    return span.places[at] if at < len(span.places) and span.places[at][0] == key else None
