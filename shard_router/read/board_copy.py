"""One moment of a board in a temporary file, so that a slow reader holds nothing in the ledger."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from itertools import batched

import msgpack

from rankband import limits
from rankband.archive.read import Cache, FrozenBoard
from rankband.errors import DataLoss, Unavailable
from rankband.ledger.standings import Snapshot
from rankband.model.boards import Archived, Board
from rankband.model.ranking import RankedKey, Wanted
from rankband.model.rules import Leaderboard
from shard_router.read.replies import ReplyBuilder
from shard_router.router import Asked, Router

_PLAYERS_PER_STEP = limits.PAGE_ENTRIES
# For the row group that is being read. The router's own cache is left to other callers.
_CACHE_BYTES = 16 << 20
_ATTEMPTS = 3


class BoardCopy:
    replies: ReplyBuilder
    players: int

    def __init__(self, router: Router) -> None:
        self._router = router
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._pages = msgpack.Unpacker(self._file, use_list=False, read_size=1 << 16)

    async def fill(self, asked: Asked) -> None:
        for _ in range(_ATTEMPTS):
            self.players = 0
            self._file.truncate(self._file.seek(0))
            if await self._copy(asked):
                self._file.seek(0)
                return
        raise Unavailable(f"{asked[1].name} is being frozen or corrected; try again")

    async def next_page(self) -> list[RankedKey]:
        """Empty after the last."""
        return list(await asyncio.to_thread(next, self._pages, ()))

    @property
    def is_closed(self) -> bool:
        return self._file.closed

    def close(self) -> None:
        self._file.close()

    async def _copy(self, asked: Asked) -> bool:
        """False if the board has moved meanwhile: to its archive, or to another revision."""
        backends, leaderboard = self._router.backends, asked[0]
        board = await self._look_up(asked)
        if isinstance(board, bool):
            self.replies = ReplyBuilder(*asked, board, 0)
        elif board.is_indexed:
            self.replies = ReplyBuilder(*asked, False, 0)
            # A read-only router may lack the right to lock.
            locking = backends.topology.me.writes
            async with backends.ledger.standings.snapshot(leaderboard, board, locking) as snapshot:
                # A freeze or a delete is on record before it takes any standing away.
                await self._router.catalog.refresh()
                since = self._router.catalog.boards.get(board.id)
                if not (since and since.is_indexed):
                    self._router.catalog.named(leaderboard.name)
                    return False
                await self._write(_ranked(leaderboard, snapshot))
        else:
            self.replies = ReplyBuilder(*asked, True, board.revision)
            try:
                if board.archived:
                    await self._write(self._from_archive(leaderboard, board.archived))
            except DataLoss:
                # An erasure deletes earlier revisions.
                if await self._look_up(asked) == board:
                    raise
                return False
        return True

    async def _look_up(self, asked: Asked) -> Board | bool:
        backends = self._router.backends
        return (await backends.ledger.boards.look_up([asked], backends.clock()))[0]

    async def _write(self, steps: AsyncIterator[list[RankedKey]]) -> None:
        async for ranked_keys in steps:
            pages = map(msgpack.packb, batched(ranked_keys, limits.PAGE_ENTRIES, strict=False))
            await asyncio.to_thread(self._file.write, b"".join(pages))
            self.players += len(ranked_keys)

    async def _from_archive(
        self, leaderboard: Leaderboard, archived: Archived
    ) -> AsyncIterator[list[RankedKey]]:
        """With the ranks that it was frozen with, whatever the rule for ties is now."""
        where = self._router.backends.archive, Cache(_CACHE_BYTES), leaderboard, archived
        board = await asyncio.to_thread(FrozenBoard, *where)
        for first in range(0, archived.players, _PLAYERS_PER_STEP):
            yield (
                await asyncio.to_thread(board.board_slice, Wanted(first, 0, _PLAYERS_PER_STEP))
            ).ranked_keys


async def _ranked(leaderboard: Leaderboard, snapshot: Snapshot) -> AsyncIterator[list[RankedKey]]:
    width = leaderboard.key_format.group_bytes if leaderboard.shares_ties else None
    tie_group, rank, position = b"", 0, 0
    async for chunk in snapshot.best_first(_PLAYERS_PER_STEP):
        ranked_keys = []
        for key in chunk.sort_keys():
            position += 1
            if key[:width] != tie_group:
                tie_group, rank = key[:width], position
            ranked_keys.append((key, rank, position))
        yield ranked_keys
