"""Runs of neighboring entries, which may lie in several bands: pages and windows."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from rankband.index.query import Answer, Query
from rankband.model.places import Place, Span, Wanted

# After this many rounds, pieces are joined even if their nodes are at different versions.
_ROUNDS_TO_AGREE = 5


class _Piece(NamedTuple):
    answer: Answer
    anchor_index: int
    first_index: int
    better_than_first: int
    keys: list[bytes]


async def read_spans(query: Query, wanted: Sequence[Wanted]) -> list[Span]:
    """Most spans lie in one band and take one round. The others take two, at any depth."""
    table = query.table
    searches = [_Search(query, one) for one in wanted]
    pending = searches
    while pending:
        given: dict[str, list[Any]] = defaultdict(list)
        for search in pending:
            reach = search.wanted.anchor, search.before, search.after
            for band in search.bands:
                given[query.node_of(band)].append((band, table.band_segments[band], *reach))
        answers = await query.ask("pieces", given)
        values = {name: iter(answer.values) for name, answer in answers.items()}
        for search in pending:
            names = [query.node_of(band) for band in search.bands]
            search.take([_Piece(answers[name], *next(values[name])) for name in names])
        pending = [search for search in pending if search.span is None]
    return [search.span for search in searches if search.span is not None]


class _Search:
    """Widens the bands that it asks until they cover what is wanted."""

    def __init__(self, query: Query, wanted: Wanted) -> None:
        self._query = query
        self._rounds = 0
        self.span: Span | None = None
        self.bands: list[int]
        self._aim_at(wanted)

    def take(self, pieces: list[_Piece]) -> None:
        """Takes a piece of each of `bands`, and either sets `span` or changes what it asks."""
        self._rounds += 1
        home = pieces[self.bands.index(self._home)]
        counts, version = home.answer.counts, home.answer.version
        at = counts.before_band[self._home] + home.anchor_index
        start, stop = self.wanted.bounds(at, counts.total)
        first = counts.before_band[self._home] + home.first_index
        if start >= stop or (first == start and first + len(home.keys) == stop):
            # Nearly always, one band has it all.
            self.span = Span.of(self._number(self._home, home), start, stop, counts.total)
            return
        needed = counts.bands_between(start, stop)
        if not needed.issubset(self.bands) or start < at - self.before or stop > at + self.after:
            self.bands = sorted(needed.union(self.bands))
            self._reach_further()
            return

        by_band, anchor = list(zip(self.bands, pieces, strict=True)), self.wanted.anchor
        if all(piece.answer.version == version for piece in pieces):
            places = self._joined(by_band)
            split = bisect_left(places, (anchor,)) if isinstance(anchor, bytes) else 0
            places = places[split - (at - start) : split + stop - at]
            self.span = Span.of(places, start, stop, counts.total)
        elif self._rounds < _ROUNDS_TO_AGREE:
            return
        elif isinstance(anchor, bytes):
            self._join_across_versions(by_band, anchor)
        else:
            self._aim_at_a_key(*by_band[self.bands.index(min(needed))], start, stop)

    def _aim_at(self, wanted: Wanted) -> None:
        self.wanted, anchor = wanted, wanted.anchor
        self.before, self.after = wanted.before, wanted.after
        # Any node's counts say where an index lies; the top band is the best guess.
        self._home = self._query.table.band_of(anchor) if isinstance(anchor, bytes) else 0
        self.bands = [self._home]

    def _reach_further(self) -> None:
        if self.wanted.slide:
            self.before = self.after = self.wanted.before + self.wanted.after

    def _aim_at_a_key(self, band: int, piece: _Piece, start: int, stop: int) -> None:
        """Each node may count an index into another's band, while all agree where a key lies."""
        if start >= (total := piece.answer.counts.total):
            self.span = Span.of([], start, stop, total)
            return
        if not start:
            key = b""
        elif piece.keys:
            key = piece.keys[0]
        else:
            key = self._query.table.edges[band if piece.first_index else band - 1]
        self._aim_at(Wanted(key, 0, stop - start, slide=True))
        self._reach_further()

    def _join_across_versions(self, by_band: list[tuple[int, _Piece]], anchor: bytes) -> None:
        """A band may hold fewer players than the anchor's node counts, so more may be needed."""
        unbroken = self._unbroken(by_band)
        places = self._without_repeats(self._joined(unbroken))
        split = bisect_left(places, (anchor,))
        (first_band, first), (last_band, last) = unbroken[0], unbroken[-1]
        above, below = first.answer.counts, last.answer.counts
        begin = above.before_band[first_band] + first.first_index
        end = below.before_band[last_band] + last.first_index + len(last.keys)
        lacking_before, lacking_after = self.before - split, self.after - (len(places) - split)
        further = above.bands_between(max(begin - lacking_before, 0), begin)
        further |= below.bands_between(end, min(end + lacking_after, below.total))
        if not further.issubset(self.bands):
            self.bands = sorted(further.union(self.bands))
            return
        start, stop = self.wanted.bounds(split, len(places))
        more_before = start < stop and (start > 0 or begin > 0)
        more_after = start < stop and (stop < len(places) or end < below.total)
        self.span = Span(places[start:stop], self._query.total, more_before, more_after)

    def _unbroken(self, pieces: list[tuple[int, _Piece]]) -> list[tuple[int, _Piece]]:
        """Those around the anchor that join up, so that a player who stood still is not skipped."""
        first = last = self.bands.index(self._home)
        while first and not pieces[first][1].first_index:
            first -= 1
        for band, piece in pieces[last:-1]:
            if piece.first_index + len(piece.keys) < piece.answer.counts.band_size(band):
                break
            last += 1
        return pieces[first : last + 1]

    def _joined(self, pieces: list[tuple[int, _Piece]]) -> list[Place]:
        places: list[Place] = []
        for band, piece in pieces:
            places += self._number(band, piece)
        return places

    def _number(self, band: int, piece: _Piece) -> list[Place]:
        """Each piece is numbered by its own node's counts, so each rank is a true one."""
        counts, keys, group_bytes = piece.answer.counts, piece.keys, self._query.group_bytes
        first = counts.before_band[band] + piece.first_index + 1
        if not group_bytes or not keys:
            return [(key, position, position) for position, key in enumerate(keys, first)]
        rank = counts.before_group(band, keys[0], piece.better_than_first) + 1
        group, places = keys[0][:group_bytes], []
        for position, key in enumerate(keys, first):
            if not key.startswith(group):
                group, rank = key[:group_bytes], position
            places.append((key, rank, position))
        return places

    def _without_repeats(self, places: list[Place]) -> list[Place]:
        width = self._query.table.prefix_bytes
        by_player: dict[bytes, Place] = {}
        for place in places:
            if place[0] == self.wanted.anchor or place[0][width:] not in by_player:
                by_player[place[0][width:]] = place
        return sorted(by_player.values())
