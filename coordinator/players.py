"""Carries a void, ban or erasure to all of a player's boards. Each step can be repeated."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial

from coordinator.freezing import Freezer
from coordinator.generations import Generations
from coordinator.parts import Parts
from rankband.archive.read import Cache, FrozenBoard
from rankband.errors import UnknownLeaderboard
from rankband.index.apply import catch_up
from rankband.ledger.moderation import Refolded
from rankband.model.boards import Board, State
from rankband.model.places import Wanted
from rankband.model.rules import Leaderboard
from rankband.model.stand_ins import stand_in_between

# Runs a duty on a board when nothing else is being done to it.
InTurn = Callable[[int, Callable[[Generations], Awaitable[None]]], Awaitable[None]]

_POLL_SECONDS = 0.05


class PlayerCase:
    def __init__(self, parts: Parts, in_turn: InTurn, player: bytes) -> None:
        self._parts = parts
        self._moderation = parts.ledger.moderation
        self._in_turn = in_turn
        self._player = player

    async def refold(self, leaderboards: Iterable[Leaderboard]) -> int:
        """Live boards first, since revisions take long. Gives how many there were."""
        frozen: list[int] = []
        for leaderboard in leaderboards:
            with suppress(UnknownLeaderboard):
                for board, _ in await self._moderation.refold(leaderboard, self._player):
                    if board.is_indexed:
                        await self._catch_up(Generations(self._parts, leaderboard, board))
                    if board.state is not State.LIVE:
                        frozen.append(board.id)
        revised: list[Board] = []
        for board_id in frozen:
            await self._in_turn(board_id, partial(self._revise, revised))
        return len(revised)

    async def erase(self, leaderboards: Iterable[Leaderboard]) -> None:
        for leaderboard in leaderboards:
            with suppress(UnknownLeaderboard):
                await self._erase_on(leaderboard)
        await self._moderation.finish_erasing(self._player)

    async def _revise(self, revised: list[Board], generations: Generations) -> None:
        leaderboard, freezer = generations.leaderboard, await self._frozen(generations)
        width, revision = leaderboard.key_format.prefix_bytes, freezer.board.revision
        if freezer.board.state is State.FROZEN:
            [standing] = (
                one for board, one in await self._refold(generations) if board == freezer.board
            )
            key = await self._archived_key(leaderboard, freezer.board)
            if (key and key[:width]) == (standing and standing[0]):
                return
            await freezer.thaw()
            await self._refold(generations)
        await freezer.finish(revisions_too=True)
        revised += [freezer.board] * (freezer.board.revision > revision)

    async def _erase_on(self, leaderboard: Leaderboard) -> None:
        player, replaced_on, cursors = self._player, set[int](), None
        while cursors is None:
            for board in await self._moderation.boards_of(leaderboard, player):
                if board.state is not State.LIVE and board.id not in replaced_on:
                    await self._in_turn(board.id, self._replace)
                    replaced_on.add(board.id)
            now = self._parts.clock()
            cursors = await self._moderation.erase_events(leaderboard, player, replaced_on, now)
        for board, cursor in cursors.items():
            await self._in_turn(board.id, partial(self._clear_index, cursor))

    async def _replace(self, generations: Generations) -> None:
        leaderboard, freezer = generations.leaderboard, await self._frozen(generations)
        await freezer.finish(revisions_too=True)
        if key := await self._archived_key(leaderboard, freezer.board):
            stand_in = await asyncio.to_thread(self._stand_in_for, leaderboard, freezer.board, key)
            await freezer.thaw()
            await self._moderation.replace(leaderboard, freezer.board, self._player, stand_in, key)
            await freezer.finish(revisions_too=True)
        await freezer.delete_earlier_revisions()
        await self._moderation.forget_batches(leaderboard, freezer.board, self._player)

    async def _clear_index(self, cursor: bytes, generations: Generations) -> None:
        """A copy that misses the removal can then only be loaded afresh."""
        leaderboard, board, nodes = generations.leaderboard, generations.board, self._parts.nodes
        if board.is_indexed:
            await self._catch_up(generations)
        await self._moderation.forget_batches(leaderboard, board, self._player, cursor)
        # Earlier generations still have the player, and the leader is about to drop them.
        while any(all(map(nodes.is_up, old.nodes)) for old in generations.layout().retired):  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)

    async def _frozen(self, generations: Generations) -> Freezer:
        freezer = Freezer(self._parts, generations.leaderboard, generations.board)
        await freezer.finish()
        return freezer

    def _refold(self, generations: Generations) -> Awaitable[list[Refolded]]:
        return self._moderation.refold(generations.leaderboard, self._player)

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
        width, before, after = leaderboard.key_format.prefix_bytes, None, None
        for other, _, _ in self._open(leaderboard, board).span(Wanted(key, 1, 2)).places:
            if other != key and other[:width] == key[:width] and not leaderboard.shares_ties:
                before, after = (other[width:], after) if other < key else (before, other[width:])
        return stand_in_between(before, after, secrets.token_hex(8))

    def _open(self, leaderboard: Leaderboard, board: Board) -> FrozenBoard:
        assert board.archived is not None
        return FrozenBoard(self._parts.archive, Cache(0), leaderboard, board.archived)
