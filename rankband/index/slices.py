"""Runs of neighboring entries, which may lie in several bands: pages and windows.

A slice is of one version of the board. If its bands answer at several, the query is pinned.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from rankband.errors import Unavailable
from rankband.index.query import Answer, Query
from rankband.index.replicas import NotLoaded
from rankband.model.ranking import BoardSlice, RankedKey, Wanted

_FIRST_MARGIN = 4
# A read that needs more than this in one round has fallen far behind the board, and starts over.
_MOST_MARGIN = 50_000


class _Piece(NamedTuple):
    """Neighboring keys of one band. The indexes are within that band."""

    band: int
    answer: Answer
    anchor_index: int
    first_index: int
    better_than_first: int
    keys: list[bytes]


async def read_slices(query: Query, wanted: Sequence[Wanted]) -> list[BoardSlice]:
    """Most slices lie in one band and take one round. The others take two, at any depth."""
    table = query.table
    searches = [_Search(query, one) for one in wanted]
    pending = searches
    while pending:
        given: dict[str, list[Any]] = defaultdict(list)
        for search in pending:
            reach = search.reach
            for band in search.bands:
                given[query.node_of(band)].append((band, table.band_segments[band], *reach))
        answers = await query.ask("pieces", given)
        values = {name: iter(answer.values) for name, answer in answers.items()}
        for search in pending:
            names = [(band, query.node_of(band)) for band in search.bands]
            search.take([_Piece(band, answers[name], *next(values[name])) for band, name in names])
        pending = [search for search in pending if search.board_slice is None]
        if sum(search.margin for search in pending) > _MOST_MARGIN:
            raise Unavailable("it changes faster than it is read")
    return [search.board_slice for search in searches if search.board_slice is not None]


class _Search:
    """Widens what it asks for until that covers what is wanted."""

    def __init__(self, query: Query, wanted: Wanted) -> None:
        self._query = query
        self._wanted = wanted
        anchor = wanted.anchor
        # Any node's counts say where an index lies; the top band is the best guess.
        self._home = query.table.band_of(anchor) if isinstance(anchor, bytes) else 0
        self.bands = [self._home]
        self.reach = wanted[:3]
        # Keys to spare on each side, for those that a correction takes away.
        self.margin = 0
        self.board_slice: BoardSlice | None = None

    def take(self, pieces: list[_Piece]) -> None:
        """Takes a piece of each of `bands`, and either sets `board_slice` or asks for more."""
        wanted = self._wanted
        if isinstance(wanted.anchor, int):
            home = max(pieces, key=lambda piece: len(piece.keys))
        else:
            home = pieces[self.bands.index(self._home)]
        counts, difference = home.answer.counts, home.answer.difference
        at = counts.before_band[home.band] + home.anchor_index
        if difference is None:
            start, stop = wanted.bounds(at, counts.total)
            first = counts.before_band[home.band] + home.first_index
            if start >= stop or (first == start and first + len(home.keys) == stop):
                # Nearly always, one band has it all.
                self.board_slice = BoardSlice.of(self._number(home), start, stop, counts.total)
                return
        else:
            counts = counts.corrected(difference)
            at += difference.shift(wanted.anchor) if isinstance(wanted.anchor, bytes) else 0
            start, stop = wanted.bounds(at, counts.total)

        needed = counts.bands_between(start, stop)
        useful = [piece for piece in pieces if piece.band in needed]
        if len(useful) < len(needed):
            self.bands = sorted(needed.union(self.bands))
        elif not all(self._query.agree(piece.answer, home.answer) for piece in useful):
            self._query.pin()
        else:
            runs = [self._corrected(piece) for piece in useful]
            ranked_keys = [
                ranked_key for run in runs for ranked_key in run if start < ranked_key[2] <= stop
            ]
            if len(ranked_keys) == max(stop - start, 0):
                self.board_slice = BoardSlice.of(ranked_keys, start, stop, counts.total)
                return
            if self.reach == self._full_reach():
                self._widen_margin(pieces)
        self.reach = self._full_reach()

    def _full_reach(self) -> tuple[bytes | int, int, int]:
        anchor, before, after, slide = self._wanted
        if slide:
            before = after = before + after
        return anchor, before + self.margin, after + self.margin

    def _widen_margin(self, pieces: list[_Piece]) -> None:
        corrected = [(one.keys, one.answer.difference) for one in pieces if one.answer.difference]
        if not corrected:
            node = self._query.node_of(pieces[-1].band)
            raise NotLoaded(node, "a band disagrees with its count; rebuild the board")
        if isinstance(self._wanted.anchor, int):
            # A node finds an index by its own counts, and so is off by as much as the board moved.
            shifts = (abs(difference.shift(keys[0])) for keys, difference in corrected if keys)
            self.margin = max([self.margin, *shifts])
        self.margin = 2 * self.margin + _FIRST_MARGIN

    def _number(self, piece: _Piece) -> list[RankedKey]:
        """By its own node's counts."""
        band, counts, keys = piece.band, piece.answer.counts, piece.keys
        first, group_bytes = (
            counts.before_band[band] + piece.first_index + 1,
            self._query.group_bytes,
        )
        if not group_bytes or not keys:
            return [(key, position, position) for position, key in enumerate(keys, first)]
        rank = counts.before_group(band, keys[0], piece.better_than_first) + 1
        return _ranked(keys, rank, first, group_bytes)

    def _corrected(self, piece: _Piece) -> list[RankedKey]:
        """The ranks in the piece's range of keys, at the version that the query is pinned to."""
        band, (_, counts, _, difference), _, first_index, better, were = piece
        if difference is None:
            return self._number(piece)
        edges, group_bytes = (b"", *self._query.table.edges, None), self._query.group_bytes
        if not were and counts.band_size(band):
            return []
        low = were[0] if were and first_index else edges[band] or b""
        ends_the_band = first_index + len(were) >= counts.band_size(band)
        high = edges[band + 1] if ends_the_band else were[-1] + b"\0"
        if not (keys := difference.keys_between(low, high, were)):
            return []
        first_index = first_index if were else 0
        first = counts.before_band[band] + first_index + difference.shift(low) + 1
        if not group_bytes:
            return [(key, position, position) for position, key in enumerate(keys, first)]
        group = keys[0][:group_bytes]
        if not (were and were[0].startswith(group)):
            better = first_index + bisect_left(were, group)
        rank = counts.before_group(band, keys[0], better) + difference.shift(group) + 1
        return _ranked(keys, rank, first, group_bytes)


def _ranked(keys: list[bytes], rank: int, first: int, group_bytes: int) -> list[RankedKey]:
    """Given the rank and the position of the first."""
    group, ranked_keys = keys[0][:group_bytes], []
    for position, key in enumerate(keys, first):
        if not key.startswith(group):
            group, rank = key[:group_bytes], position
        ranked_keys.append((key, rank, position))
    return ranked_keys
