"""One moment of a board in a temporary file, so that a slow reader holds nothing in the ledger."""

import asyncio
import tempfile
from array import array
from collections.abc import AsyncIterator
from itertools import batched

import msgpack

from rankband import limits
from rankband.archive.read import Cache, FrozenBoard
from rankband.errors import DataLoss, Unavailable
from rankband.ledger.standings import Snapshot
from rankband.model.boards import Archived, Board
from rankband.model.groups import TOTALS, Group
from rankband.model.numbering import Numbering
from rankband.model.ranking import RankedKey, Run, Wanted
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

    def __init__(self, router: Router, group: Group) -> None:
        """On a board with groups, NO_GROUP stands for them all."""
        self._router = router
        self.group = group
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._pages = msgpack.Unpacker(self._file, use_list=False, read_size=1 << 16)

    async def fill(self, asked: Asked) -> None:
        for _ in range(_ATTEMPTS):
            # Each group's size, in the order of the file.
            self.players, self._sizes, self._groups_read = 0, array("q"), 0
            self._file.truncate(self._file.seek(0))
            if await self._copy(asked):
                self._file.seek(0)
                return
        raise Unavailable(f"{asked[1].name} is being frozen or corrected; try again")

    async def next_page(self) -> list[Run]:
        """Empty after the last."""
        runs: list[Run] = []
        for ranked_key in await asyncio.to_thread(next, self._pages, ()):
            self._groups_read += (is_first := ranked_key[2] == 1)
            if is_first or not runs:
                runs.append(([], self._sizes[self._groups_read - 1]))
            runs[-1][0].append(ranked_key)
        return runs

    @property
    def is_closed(self) -> bool:
        return self._file.closed

    def close(self) -> None:
        self._file.close()

    async def _copy(self, asked: Asked) -> bool:
        """False if the board has moved meanwhile: to its archive, or to another revision."""
        backends, leaderboard = self._router.backends, asked[0]
        if self.group.tag and await self._copy_small_group(asked):
            return True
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
                await self._write(_ranked(leaderboard, snapshot, self.group.tag))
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

    async def _copy_small_group(self, asked: Asked) -> bool:
        """A page is of one moment too, and the ledger would go through the whole board."""
        reader, wanted = (
            await self._router.reader(asked),
            Wanted(0, 0, _PLAYERS_PER_STEP, tag=self.group.tag),
        )
        if await reader.source.stale_since():
            return False
        [page], _ = await reader.ask(lambda source: source.slices([wanted]))
        if not page.more_after:
            self.replies = reader.replies
            await self._add(page.ranked_keys)
        return not page.more_after

    async def _look_up(self, asked: Asked) -> Board | bool:
        backends = self._router.backends
        return (await backends.ledger.boards.look_up([asked], backends.clock()))[0]

    async def _write(self, steps: AsyncIterator[list[RankedKey]]) -> None:
        async for ranked_keys in steps:
            await self._add(ranked_keys)

    async def _add(self, ranked_keys: list[RankedKey]) -> None:
        leaderboard, sizes = self.replies.leaderboard, self._sizes
        if leaderboard.has_totals and not self.group.tag:
            totals = leaderboard.grouping.tag_of(TOTALS)
            ranked_keys = [one for one in ranked_keys if not one[0].startswith(totals)]
        for _, _, position in ranked_keys:
            if position == 1:
                sizes.append(1)
            else:
                sizes[-1] = position
        pages = map(msgpack.packb, batched(ranked_keys, limits.PAGE_ENTRIES, strict=False))
        await asyncio.to_thread(self._file.write, b"".join(pages))
        self.players += len(ranked_keys)

    async def _from_archive(
        self, leaderboard: Leaderboard, archived: Archived
    ) -> AsyncIterator[list[RankedKey]]:
        """With the ranks that it was frozen with, whatever the rule for ties is now."""
        where = self._router.backends.archive, Cache(_CACHE_BYTES), leaderboard, archived
        board = await asyncio.to_thread(FrozenBoard, *where)
        runs = board.ranked_runs(self.group.tag, _PLAYERS_PER_STEP)
        while ranked_keys := await asyncio.to_thread(next, runs, None):
            yield ranked_keys


async def _ranked(
    leaderboard: Leaderboard, snapshot: Snapshot, tag: bytes
) -> AsyncIterator[list[RankedKey]]:
    numbering = Numbering(leaderboard)
    async for chunk in snapshot.best_first(_PLAYERS_PER_STEP, tag):
        ranks, positions = numbering.of(chunk.prefixes)
        yield list(zip(chunk.sort_keys(), ranks.tolist(), positions.tolist(), strict=True))
