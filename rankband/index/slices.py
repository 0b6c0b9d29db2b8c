"""Runs of neighboring entries, which may lie in several bands: pages and windows.

A slice is of one version of the board. If its bands answer at several, the query is pinned.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from rankband.errors import Unavailable
from rankband.index.query import Answer, Query
from rankband.index.replicas import NotLoaded
from rankband.model.bands import BandTable
from rankband.model.keys import GROUP_END
from rankband.model.ranking import BoardSlice, RankedKey, Wanted

_FIRST_MARGIN = 4
# A read that needs more than this in one round has fallen far behind the board, and starts over.
_MOST_MARGIN = 50_000
# What `Query.starts` last gave. It tells which bands to ask, and their answers confirm it.
_LAST_STARTS = WeakKeyDictionary[BandTable, list[int]]()


class _Piece(NamedTuple):
    """Neighboring keys of one band. The indexes are within that band."""

    band: int
    answer: Answer
    before_band: int
    before_tie: int
    band_size: int
    # The players on the board before the ranking that is wanted, and before its end.
    low: int
    high: int
    anchor_index: int
    first_index: int
    better_than_first: int
    keys: list[bytes]


async def read_slices(query: Query, wanted: Sequence[Wanted]) -> list[BoardSlice]:
    """Most slices lie in one band and take one round. Most others take two, at any depth."""
    starts = _LAST_STARTS.get(query.table, [])
    searches = pending = [_Search(query, one, starts) for one in wanted]
    starts_are_fresh = starts_are_exact = False
    while pending:
        pieces_are_exact = query.is_pinned
        await _ask_bands(query, pending)
        pending = [search for search in pending if search.board_slice is None]
        if sum(search.margin for search in pending) > _MOST_MARGIN:
            raise Unavailable("it changes faster than it is read")
        lost = [search for search in pending if search.lacks_bands]
        while lost := [search for search in lost if not search.add_bands(starts)]:
            if starts_are_exact:
                if not pieces_are_exact:
                    break
                source = query.source_of(lost[0].bands[-1])
                raise NotLoaded(source, "a band disagrees with its count; rebuild the board")
            if starts_are_fresh:
                query.pin()
            starts_are_fresh, starts_are_exact = True, query.is_pinned
            # Those of several versions may be out of order.
            starts = _LAST_STARTS[query.table] = list(accumulate(await query.starts(), max))
    return [search.board_slice for search in searches if search.board_slice is not None]


async def _ask_bands(query: Query, searches: Sequence[_Search]) -> None:
    given: dict[str, list[Any]] = defaultdict(list)
    for search in searches:
        for band in search.bands:
            name = query.source_of(band)
            given[name].append((query.addresses[name][band], *search.reach))
    answers = await query.ask("pieces", given)
    values = {name: iter(answer.values) for name, answer in answers.items()}
    for search in searches:
        names = [(band, query.source_of(band)) for band in search.bands]
        search.take([_Piece(band, answers[name], *next(values[name])) for band, name in names])


def _bands_between(starts: Sequence[int], start: int, stop: int) -> set[int]:
    """The bands that hold the players from index `start` up to `stop`."""
    first = max(bisect_right(starts, start) - 1, 0)
    end = min(bisect_left(starts, stop), len(starts) - 1)
    return {band for band in range(first, end) if starts[band] < starts[band + 1]}


class _Search:
    """Widens what it asks for until that covers what is wanted."""

    def __init__(self, query: Query, wanted: Wanted, starts: Sequence[int]) -> None:
        self._query = query
        self._wanted = wanted
        anchor, before, after, slide, tag = wanted
        table = query.table
        self._within = table.bands_of_group(tag) if tag else range(table.band_count)
        if isinstance(anchor, bytes):
            self._home = table.band_of(anchor)
            self.bands = [self._home]
        elif tag:
            self.bands = [self._within[0]]
        else:
            self.bands = sorted(_bands_between(starts, anchor - before, anchor + after)) or [0]
        # Keys to spare on each side, for those that a correction takes away.
        self.margin = 0
        # In a small group, most windows meet an end.
        is_small = tag and slide and len(self._within) == 1
        self.reach = self._full_reach() if is_small else (anchor, before, after, tag)
        self.board_slice: BoardSlice | None = None
        self.lacks_bands = False

    def take(self, pieces: list[_Piece]) -> None:
        """Takes a piece of each of `bands`, and either sets `board_slice` or asks for more."""
        wanted = self._wanted
        if isinstance(wanted.anchor, int):
            home = max(pieces, key=lambda piece: len(piece.keys))
        else:
            home = pieces[self.bands.index(self._home)]
        low, high, at = home.low, home.high, home.before_band + home.anchor_index - home.low
        if difference := home.answer.difference:
            low, high = difference.shifted_span(wanted.tag, low, high)
            if isinstance(wanted.anchor, bytes):
                at += difference.shift(wanted.anchor) - (low - home.low)
        self._low, total = low, high - low
        start, stop = wanted.bounds(at, total)
        if wanted.tag:
            self._query.note_size(wanted.tag, total)
        first = home.before_band + home.first_index - low
        if start >= stop or (not difference and first <= start < stop <= first + len(home.keys)):
            # Nearly always, one band has it all.
            ranked_keys = self._number(home)[start - first : stop - first] if start < stop else []
            self.board_slice = BoardSlice.of(ranked_keys, start, stop, total)
            return

        self._bounds, self._home_span = (low + start, low + stop), self._span(home)
        spans = map(self._span, pieces)
        shares = [min(end - low, stop) - max(first - low, start) for first, end in spans]
        useful = [piece for piece, share in zip(pieces, shares, strict=True) if share > 0]
        self.lacks_bands = False
        if not all(self._query.agree(piece.answer, home.answer) for piece in useful):
            self._query.pin()
        elif sum(share for share in shares if share > 0) < stop - start:
            self.lacks_bands = True
        else:
            runs = [self._corrected(piece) for piece in useful]
            ranked_keys = [
                ranked_key for run in runs for ranked_key in run if start < ranked_key[2] <= stop
            ]
            if len(ranked_keys) == max(stop - start, 0):
                self.board_slice = BoardSlice.of(ranked_keys, start, stop, total)
                return
            if self.reach == self._full_reach():
                self._widen_margin(pieces)
        self.reach = self._full_reach()

    def add_bands(self, starts: Sequence[int]) -> bool:
        """False if, by these starts, it has all the bands that it needs."""
        start, stop = self._bounds
        if starts and isinstance(self._wanted.anchor, bytes):
            # The board has moved since, but the bands beside this one are much as they were.
            start += starts[self._home] - self._home_span[0]
            stop += starts[self._home + 1] - self._home_span[1]
        between = _bands_between(starts, start, stop)
        more = {band for band in between if band in self._within}.difference(self.bands)
        self.bands = sorted(more.union(self.bands))
        return bool(more)

    def _span(self, piece: _Piece) -> tuple[int, int]:
        """The indexes on the board that the piece's band has, once they are corrected."""
        first, end = piece.before_band, piece.before_band + piece.band_size
        if difference := piece.answer.difference:
            low, high = self._query.table.bounds_of(piece.band)
            first += difference.shift(low)
            end += difference.growth if high is None else difference.shift(high)
        return first, end

    def _full_reach(self) -> tuple[bytes | int, int, int, bytes]:
        anchor, before, after, slide, tag = self._wanted
        if slide:
            before = after = before + after
        return anchor, before + self.margin, after + self.margin, tag

    def _widen_margin(self, pieces: list[_Piece]) -> None:
        corrected = [(one.keys, one.answer.difference) for one in pieces if one.answer.difference]
        if not corrected:
            source = self._query.source_of(pieces[-1].band)
            raise NotLoaded(source, "a band disagrees with its count; rebuild the board")
        if isinstance(self._wanted.anchor, int):
            # A node finds an index by its own counts, and so is off by as much as the board moved.
            tag = self._wanted.tag
            shifts = (abs(one.shift(keys[0]) - one.shift(tag)) for keys, one in corrected if keys)
            self.margin = max([self.margin, *shifts])
        self.margin = 2 * self.margin + _FIRST_MARGIN

    def _number(self, piece: _Piece) -> list[RankedKey]:
        """By its own node's counts."""
        band, _, before, before_tie, _, _, _, _, first_index, better, keys = piece
        first, tie_bytes = before + first_index + 1 - self._low, self._query.tie_bytes
        if not tie_bytes or not keys:
            return [(key, position, position) for position, key in enumerate(keys, first)]
        rank = self._query.table.count_better(band, (before, before_tie), keys[0], better) + 1
        return _ranked(keys, rank - self._low, first, tie_bytes)

    def _corrected(self, piece: _Piece) -> list[RankedKey]:
        """The ranks in the piece's range of keys, at the version that the query is pinned to."""
        band, (*_, difference), before, before_tie, size, *_, first_index, better, were = piece
        if difference is None:
            return self._number(piece)
        # The indexes that the ranking has in this band.
        own_first, own_end = max(piece.low - before, 0), min(piece.high - before, size)
        if not were and own_first < own_end:
            return []
        table, tie_bytes = self._query.table, self._query.tie_bytes
        low, high = table.bounds_of(band)
        if tag := self._wanted.tag:
            low, high = max(low, tag), min(high or tag + GROUP_END, tag + GROUP_END)
        if were and first_index > own_first:
            low = were[0]
        if were and first_index + len(were) < own_end:
            high = were[-1] + b"\0"
        if not (keys := difference.keys_between(low, high, were)):
            return []
        first_index = first_index if were else own_first
        first = before + first_index + difference.shift(low) + 1 - self._low
        if not tie_bytes:
            return [(key, position, position) for position, key in enumerate(keys, first)]
        tie = keys[0][:tie_bytes]
        if not (were and were[0].startswith(tie)):
            better = first_index + bisect_left(were, tie)
        beaten_by = table.count_better(band, (before, before_tie), keys[0], better)
        return _ranked(keys, beaten_by + difference.shift(tie) + 1 - self._low, first, tie_bytes)


def _ranked(keys: list[bytes], rank: int, first: int, tie_bytes: int) -> list[RankedKey]:
    """Given the rank and the position of the first."""
    tie, ranked_keys = keys[0][:tie_bytes], []
    for position, key in enumerate(keys, first):
        if not key.startswith(tie):
            tie, rank = key[:tie_bytes], position
        ranked_keys.append((key, rank, position))
    return ranked_keys
