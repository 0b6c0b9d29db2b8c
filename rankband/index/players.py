"""Finds players: their key in the directory first, then that key in its band.

A write can move a player between the two steps. Those players are looked up again while this
router holds back its own batches, so only another router's writes can disturb that attempt.
"""

import asyncio
from bisect import bisect_left, insort
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from rankband.index.places import among_others, places_of
from rankband.index.query import Query
from rankband.index.spans import read_spans
from rankband.model.places import Place, Span, Window, around

Asked = TypeVar("Asked")

_ATTEMPTS_WHILE_HOLDING = 2


async def find_places(
    query: Query,
    players: Sequence[bytes],
    hold: asyncio.Lock,
    after_directory: Callable[[], None],
) -> dict[bytes, Place]:
    """The place of each player who is on the board."""
    width = query.table.prefix_bytes
    found: dict[bytes, Place] = {}
    left_behind: list[Place] = []

    async def attempt(players: Sequence[bytes]) -> list[bytes]:
        keys = await query.keys_of(players)
        after_directory()
        held, left_behind[:] = await places_of(query, keys.values())
        found.update({place[0][width:]: place for place in held})
        return [key[width:] for key, _, _ in left_behind]

    if moving := await _until_settled(attempt, players, hold):
        found.update(zip(moving, await among_others(query, left_behind), strict=True))
    return found


async def find_windows(
    query: Query,
    asked: Sequence[tuple[bytes, int]],
    hold: asyncio.Lock,
    after_directory: Callable[[], None],
) -> dict[tuple[bytes, int], Window]:
    """The window of each (player, neighbors a side) whose player is on the board."""
    width = query.table.prefix_bytes
    found: dict[tuple[bytes, int], Window] = {}
    left_behind: dict[tuple[bytes, int], tuple[bytes, Span]] = {}

    async def attempt(asked: Sequence[tuple[bytes, int]]) -> list[tuple[bytes, int]]:
        keys = await query.keys_of([player for player, _ in asked])
        after_directory()
        ranked = [one for one in asked if one[0] in keys]
        wanted = [around(keys[player], side) for player, side in ranked]
        left_behind.clear()
        for one, span in zip(ranked, await read_spans(query, wanted), strict=True):
            key = keys[one[0]]
            if own := _place_of(key, span):
                found[one] = Window(own, span)
            else:
                left_behind[one] = key, span
        return list(left_behind)

    await _until_settled(attempt, asked, hold)
    for (player, side), (key, span) in left_behind.items():
        own = next((place for place in span.places if place[0][width:] == player), None)
        if own is None:
            held, absent = await places_of(query, [key])
            [own] = held or await among_others(query, absent)
            _squeeze_in(own, span.places, 2 * side + 1)
        found[player, side] = Window(own, span)
    return found


async def _until_settled(
    attempt: Callable[[Sequence[Asked]], Awaitable[list[Asked]]],
    asked: Sequence[Asked],
    hold: asyncio.Lock,
) -> list[Asked]:
    """Gives those who moved even in the last attempt. They get the standing they just left."""
    moving = await attempt(asked)
    for _ in range(_ATTEMPTS_WHILE_HOLDING):
        if moving:
            async with hold:
                moving = await attempt(moving)
    return moving


def _place_of(key: bytes, span: Span) -> Place | None:
    at = bisect_left(span.places, (key,))
    return span.places[at] if at < len(span.places) and span.places[at][0] == key else None


def _squeeze_in(own: Place, places: list[Place], size: int) -> None:
    insort(places, own)
    if len(places) > size:
        del places[0 if places[-1] is own else -1]
