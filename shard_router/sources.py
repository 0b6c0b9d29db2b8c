"""Where a board's entries come from: the index, an archive, or nowhere if nobody played."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol, TypeVar

from rankband.archive.read import FrozenBoard
from rankband.batcher import LetNextStart
from rankband.index.players import find_places, find_windows
from rankband.index.query import Query
from rankband.index.spans import read_spans
from rankband.model.places import Place, Span, Wanted, Window
from shard_router.live_board import LiveBoard

T = TypeVar("T")

# A player, and how many neighbors on each side.
Around = tuple[bytes, int]
# Each with the board's number of players.
Places = tuple[dict[bytes, Place], int]
Windows = tuple[dict[Around, Window], int]


class Source(Protocol):
    def state(self) -> object:
        """An answer holds for as long as this stays equal."""

    def places(self, players: Sequence[bytes], halfway: LetNextStart) -> Awaitable[Places]: ...

    def windows(self, asked: Sequence[Around], halfway: LetNextStart) -> Awaitable[Windows]: ...

    def spans(self, wanted: Sequence[Wanted]) -> Awaitable[list[Span]]: ...


class IndexSource:
    def __init__(self, live: LiveBoard) -> None:
        self._live = live

    def state(self) -> object:
        return self._live.state()

    def places(self, players: Sequence[bytes], halfway: LetNextStart) -> Awaitable[Places]:
        async def ask(query: Query) -> Places:
            return await find_places(query, players, self._live.hold, halfway), query.total

        return self._live.read(ask)

    def windows(self, asked: Sequence[Around], halfway: LetNextStart) -> Awaitable[Windows]:
        async def ask(query: Query) -> Windows:
            return await find_windows(query, asked, self._live.hold, halfway), query.total

        return self._live.read(ask)

    def spans(self, wanted: Sequence[Wanted]) -> Awaitable[list[Span]]:
        return self._live.read(lambda query: read_spans(query, wanted))


class ArchiveSource:
    def __init__(self, open_board: Callable[[], FrozenBoard], total: int) -> None:
        self._open = open_board
        self._total = total

    def state(self) -> object:
        return None

    def places(self, players: Sequence[bytes], halfway: LetNextStart) -> Awaitable[Places]:
        return self._read(lambda board: (board.places(players), self._total))

    def windows(self, asked: Sequence[Around], halfway: LetNextStart) -> Awaitable[Windows]:
        return self._read(lambda board: (board.windows(asked), self._total))

    def spans(self, wanted: Sequence[Wanted]) -> Awaitable[list[Span]]:
        return self._read(lambda board: [board.span(one) for one in wanted])

    def _read(self, ask: Callable[[FrozenBoard], T]) -> Awaitable[T]:
        return asyncio.to_thread(lambda: ask(self._open()))


class EmptySource:
    def state(self) -> object:
        return None

    async def places(self, players: Sequence[bytes], halfway: LetNextStart) -> Places:
        return {}, 0

    async def windows(self, asked: Sequence[Around], halfway: LetNextStart) -> Windows:
        return {}, 0

    async def spans(self, wanted: Sequence[Wanted]) -> list[Span]:
        return [Span.of([], 0, 0, 0) for _ in wanted]
