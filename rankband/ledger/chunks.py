"""Standings in bulk, as they come out of the ledger."""

from bisect import bisect_right
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from rankband.model.events import ID_SEPARATOR
from rankband.model.fold import Standing
from rankband.model.keys import cut

# Prefix, player, match, moved. These sort as keys do.
_Row = tuple[bytes, bytes, bytes, str]


@dataclass(frozen=True)
class Chunk:
    """Some standings, by column, each joined into one string. A scan may leave out the last two."""

    joined_players: bytes
    prefixes: bytes
    joined_matches: bytes = b""
    # "1" or "0" for each player.
    moved: str = ""

    def players(self) -> list[bytes]:
        return self.joined_players.split(ID_SEPARATOR)

    def matches(self) -> list[bytes]:
        return self.joined_matches.split(ID_SEPARATOR)

    def sort_keys(self) -> list[bytes]:
        players = self.players()
        return list(map(bytes.__add__, self._cut_prefixes(len(players)), players, strict=True))

    def standings(self) -> dict[bytes, Standing]:
        prefixes = self._cut_prefixes(len(self.moved))
        columns = zip(prefixes, self.matches(), map("1".__eq__, self.moved), strict=True)
        return dict(zip(self.players(), columns, strict=True))

    def rows(self) -> list[_Row]:
        prefixes = self._cut_prefixes(len(self.moved))
        return list(zip(prefixes, self.players(), self.matches(), self.moved, strict=True))

    def _cut_prefixes(self, count: int) -> list[bytes]:
        return cut(self.prefixes, len(self.prefixes) // count)


async def merged(streams: Sequence[AsyncIterator[Chunk]], size: int) -> AsyncIterator[Chunk]:
    """One stream of chunks of `size`, best first, from several that are each best first."""
    waiting: list[_Row] = []
    # The last row read from each stream that may have more. All rows up to the least are here.
    reached: dict[AsyncIterator[Chunk], _Row] = dict.fromkeys(streams, (b"", b"", b"", ""))
    while reached:
        stream = min(reached, key=reached.__getitem__)
        if chunk := await anext(stream, None):
            rows = chunk.rows()
            reached[stream] = rows[-1]
            waiting += rows
            waiting.sort()
        else:
            del reached[stream]
        ready = len(waiting)
        if reached:
            ready = bisect_right(waiting, min(reached.values())) // size * size
        for first in range(0, ready, size):
            prefixes, players, matches, moved = zip(*waiting[first : first + size], strict=True)
            join = ID_SEPARATOR.join
            yield Chunk(join(players), b"".join(prefixes), join(matches), "".join(moved))
        del waiting[:ready]
