"""Carries a void, ban or erasure to all of a player's boards. Each step can be repeated."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial

from coordinator.freezing import Freezer
from coordinator.generations import Generations
from coordinator.parts import Parts
from rankband.archive.read import Cache, FrozenBoard
from rankband.errors import DataLoss, UnknownLeaderboard
from rankband.index.apply import catch_up
from rankband.ledger.jobs import PlayerJob
from rankband.ledger.moderation import Refolded
from rankband.model.boards import Board, State
from rankband.model.changes import cursors_of
from rankband.model.places import Wanted
from rankband.model.rules import Leaderboard
from rankband.model.stand_ins import stand_in_between

Duty = Callable[[Generations], Awaitable[None]]
# Runs a duty on a board when nothing else is being done to it.
InTurn = Callable[[int, Duty], Awaitable[None]]

_POLL_SECONDS = 0.05


class PlayerCase:
    def __init__(self, parts: Parts, in_turn: InTurn, job_id: int, job: PlayerJob) -> None:
        self._parts = parts
        self._moderation = parts.ledger.moderation
        self._in_turn = in_turn
        self._job_id = job_id
        self._job = job
        self._player = job.player
        # Trying again would not help with these, and they must not hold up the other boards.
        self._damage: list[DataLoss] = []

    async def refold(self, leaderboards: Iterable[Leaderboard]) -> int:
        """Live boards first, since revisions take long. Gives the number of revisions."""
        frozen, only = list[int](), self._job.board_ids
        for leaderboard in leaderboards:
            with suppress(UnknownLeaderboard):
                for board, _ in await self._moderation.refold(leaderboard, self._player, only):
                    if board.is_indexed:
                        await self._catch_up(Generations(self._parts, leaderboard, board))
                    if board.state is not State.LIVE:
                        frozen.append(board.id)
        revised: list[Board] = []
        await self._on_each(frozen, partial(self._revise, revised))
        self._report_damage()
        return len(revised)

    async def erase(self, leaderboards: Iterable[Leaderboard]) -> None:
        for leaderboard in leaderboards:
            with suppress(UnknownLeaderboard):
                await self._erase_events(leaderboard)
        # A rebuild may have brought a row back from the events before they went.
        await self._on_each(self._job.board_ids, self._replace)
        await self._on_each(self._job.board_ids, self._clear_index)
        await self._moderation.finish_erasing(self._player)
        self._report_damage()

    async def _on_each(self, board_ids: Iterable[int], duty: Duty) -> bool:
        damaged_before = len(self._damage)
        for board_id in board_ids:
            try:
                await self._in_turn(board_id, duty)
            except DataLoss as damage:
                self._damage.append(damage)
        return len(self._damage) == damaged_before

    def _report_damage(self) -> None:
        if self._damage:
            raise DataLoss(f"{self._damage[0]}; then make this call again")

    async def _revise(self, revised: list[Board], generations: Generations) -> None:
        leaderboard, freezer = generations.leaderboard, await self._frozen(generations)
        width, revision = leaderboard.key_format.prefix_bytes, freezer.board.revision
        refolded = {board.id: standing for board, standing in await self._refold(generations)}
        if freezer.board.state is State.FROZEN:
            key = await self._archived_key(leaderboard, freezer.board)
            standing = refolded.get(freezer.board.id)
            if (key and key[:width]) == (standing and standing[0]):
                return
            await freezer.thaw()
            await self._refold(generations)
        await freezer.finish(revisions_too=True)
        if freezer.board.revision > revision:
            revised.append(freezer.board)

    async def _erase_events(self, leaderboard: Leaderboard) -> None:
        """They stay if a board is damaged, since it can be rebuilt only from them."""
        while boards := await self._moderation.boards_of(leaderboard, self._player):
            ids = sorted({*self._job.board_ids, *(board.id for board in boards)})
            self._job = self._job._replace(board_ids=ids)
            await self._parts.ledger.jobs.save_request(self._job_id, self._job.encode())
            over = [board.id for board in boards if board.state is not State.LIVE]
            if not await self._on_each(over, self._replace):
                return
            if await self._moderation.erase_events(
                leaderboard, self._player, boards, self._parts.clock()
            ):
                return

    async def _replace(self, generations: Generations) -> None:
        if generations.board.state is State.LIVE:
            return
        leaderboard, freezer = generations.leaderboard, await self._frozen(generations)
        await freezer.finish(revisions_too=True)
        if key := await self._archived_key(leaderboard, freezer.board):
            stand_in = await asyncio.to_thread(self._stand_in_for, leaderboard, freezer.board, key)
            await freezer.thaw()
            await self._moderation.replace(leaderboard, freezer.board, self._player, stand_in, key)
            await freezer.finish(revisions_too=True)
        await freezer.delete_earlier_revisions()

    async def _clear_index(self, generations: Generations) -> None:
        """A copy that misses the removal can then only be loaded afresh."""
        leaderboard, board, nodes = generations.leaderboard, generations.board, self._parts.nodes
        through = b"\xff"
        if board.is_indexed:
            version = await self._parts.ledger.standings.version(leaderboard, board)
            through = cursors_of(version)[leaderboard.partition_of(self._player)]
            await self._catch_up(generations)
        await self._moderation.forget_batches(leaderboard, board, self._player, through)
        # Earlier generations still have the player, and the leader is about to drop them.
        while any(all(map(nodes.is_up, old.nodes)) for old in generations.layout().retired):  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)

    async def _frozen(self, generations: Generations) -> Freezer:
        freezer = Freezer(self._parts, generations.leaderboard, generations.board)
        await freezer.finish()
        return freezer

    def _refold(self, generations: Generations) -> Awaitable[list[Refolded]]:
        return self._moderation.refold(
            generations.leaderboard, self._player, [generations.board.id]
        )

    async def _catch_up(self, generations: Generations) -> None:
        if table := generations.layout().current:
            where = self._parts.ledger.standings, generations.leaderboard, generations.board
            await catch_up(self._parts.nodes, *where, table)

    async def _archived_key(self, leaderboard: Leaderboard, board: Board) -> bytes | None:
        def read() -> bytes | None:
            place = self._open(leaderboard, board).places([self._player]).get(self._player)
            return place[0] if place else None

        return await asyncio.to_thread(read) if board.archived else None

    def _stand_in_for(self, leaderboard: Leaderboard, board: Board, key: bytes) -> bytes:
        """Where ties are not shared, the ids of players equal in score and time decide ranks."""
        width = leaderboard.key_format.prefix_bytes
        # An event counts once on a leaderboard, so each board needs a stand-in of its own.
        token = f"{self._job.token}-{board.id}"
        if leaderboard.shares_ties:
            return stand_in_between(None, None, token)
        rivals = [
            other[width:]
            for other, _, _ in self._open(leaderboard, board).span(Wanted(key, 2, 3)).places
            # An attempt that was cut short may have put this very stand-in there.
            if other[:width] == key[:width] and not other.endswith(token.encode())
        ]
        before = max((one for one in rivals if one < self._player), default=None)
        after = min((one for one in rivals if one > self._player), default=None)
        return stand_in_between(before, after, token)

    def _open(self, leaderboard: Leaderboard, board: Board) -> FrozenBoard:
        assert board.archived is not None
        return FrozenBoard(self._parts.archive, Cache(0), leaderboard, board.archived)
