"""Finds players: their key first, and then that key in its band.

A recent key is tried before the directory's. A write can also move a player between the directory
and the band. Those players are looked up again with the query pinned, so that both steps are of
one version.
"""

from bisect import bisect_left
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from itertools import pairwise

from rankband.index.query import Query
from rankband.index.ranks import ranks_of
from rankband.index.recent_keys import RecentKeys
from rankband.index.replicas import NotLoaded
from rankband.index.slices import read_slices
from rankband.model.ranking import BoardSlice, RankedKey, Window, around

# Looks for players in the bands of their keys, and gives those of the keys that are not there.
_Attempt = Callable[[Mapping[bytes, bytes]], Awaitable[dict[bytes, bytes]]]


async def find_ranks(
    query: Query,
    recent: RecentKeys,
    players: Sequence[bytes],
    after_directory: Callable[[], None],
    one_reply: bool,
) -> dict[bytes, RankedKey]:
    """The rank of each player who is on the board. Those of `one_reply` agree with each other."""
    width = query.table.prefix_bytes
    found: dict[bytes, RankedKey] = {}

    async def attempt(keys: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
        after_directory()
        held, absent = await ranks_of(query, keys.values())
        found.update({ranked_key[0][width:]: ranked_key for ranked_key in held})
        return {key[width:]: key for key, _, _ in absent}

    await _look_up(query, recent, attempt, players)
    if one_reply and len(query.versions) > 1 and not _agree(found.values(), query):
        found.clear()
        query.pin()
        await _look_up(query, recent, attempt, players)
    return found


async def find_windows(
    query: Query,
    recent: RecentKeys,
    asked: Sequence[tuple[bytes, int]],
    after_directory: Callable[[], None],
) -> dict[tuple[bytes, int], Window]:
    """The window of each (player, neighbors a side) whose player is on the board."""
    found: dict[tuple[bytes, int], Window] = {}

    async def attempt(keys: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
        after_directory()
        ranked, moved = [one for one in asked if one[0] in keys], {}
        wanted = [around(keys[player], side, query.tag_bytes) for player, side in ranked]
        for one, board_slice in zip(ranked, await read_slices(query, wanted), strict=True):
            key = keys[one[0]]
            if own := _find_key(key, board_slice):
                found[one] = Window(own, board_slice)
            else:
                moved[one[0]] = key
        return moved

    await _look_up(query, recent, attempt, [player for player, _ in asked])
    return found


async def _look_up(
    query: Query, recent: RecentKeys, attempt: _Attempt, players: Sequence[bytes]
) -> None:
    generation = query.table.generation
    guessed = recent.recall(generation, players)
    if guessed and not (players := list(await attempt(guessed))):
        return
    recent.remember(generation, keys := await query.keys_of(players))
    if moved := await attempt(keys):
        query.pin()
        for key in (await attempt(await query.keys_of(list(moved)))).values():
            source = query.source_of(query.table.band_of(key))
            raise NotLoaded(source, "a band disagrees with the directory; rebuild the board")


def _agree(ranked_keys: Iterable[RankedKey], query: Query) -> bool:
    """Whether one board could have them all. Players who are far apart nearly always pass."""
    tie_bytes, tag_bytes = query.tie_bytes, query.tag_bytes
    for (key, rank, position), (next_key, next_rank, next_position) in pairwise(
        sorted(ranked_keys)
    ):
        if key[:tag_bytes] != next_key[:tag_bytes]:
            continue
        are_tied = tie_bytes and key[:tie_bytes] == next_key[:tie_bytes]
        if next_position <= position or (next_rank != rank if are_tied else next_rank <= position):
            return False
    return True


def _find_key(key: bytes, board_slice: BoardSlice) -> RankedKey | None:
    at = bisect_left(board_slice.ranked_keys, (key,))
    return (
        board_slice.ranked_keys[at]
        if at < len(board_slice.ranked_keys) and board_slice.ranked_keys[at][0] == key
        else None
    )
