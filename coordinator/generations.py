"""Keeps a board on a generation that is whole: repairs it in place, or switches to a new one."""

import logging
import secrets
from collections.abc import Sequence

from band_rebalancer.load import load
from band_rebalancer.plan import make_table
from coordinator.parts import Parts
from rankband.index.apply import catch_up
from rankband.index.shares import NotLoaded
from rankband.model.bands import BandTable
from rankband.model.boards import Board
from rankband.model.rules import Leaderboard

log = logging.getLogger(__name__)


class Generations:
    """The generations of one board. Only one of its methods may run at a time."""

    def __init__(self, parts: Parts, leaderboard: Leaderboard, board: Board) -> None:
        self.parts = parts
        self.leaderboard = leaderboard
        self.board = board
        self._where = parts.nodes, parts.ledger.standings, leaderboard, board

    def __str__(self) -> str:
        return f"{self.leaderboard.name}/{self.board.period}"

    def current(self) -> BandTable:
        if (table := self.parts.topology.table(self.board.id)) is None:
            raise NotLoaded(f"{self} is not loaded")
        return table

    def plan(self, edges: Sequence[bytes], players: int) -> BandTable:
        leaderboard = self.leaderboard
        # The same for every period of a kind, so a staged plan shows where its bands will lie.
        first_node = leaderboard.id + leaderboard.calendar.kinds.index(self.board.kind)
        width, names = leaderboard.key_format.prefix_bytes, list(self.parts.nodes.by_name)
        return make_table(secrets.token_hex(8), width, edges, players, names, first_node)

    async def repair(self) -> None:
        """Opens the board if it has no table; else catches up or reloads each share."""
        table = self.parts.topology.table(self.board.id)
        if table is None:
            await self.rebuild()
            return
        broken = []
        for name in table.nodes:
            try:
                await catch_up(*self._where, table, [name])
            except NotLoaded as problem:
                log.warning("%s: %s; loading it from the ledger", self, problem)
                broken.append(name)
        if broken:
            await load(*self._where, table, broken, used=True)

    async def rebuild(self) -> tuple[BandTable, int]:
        """Loads a new generation with the edges on record. Gives it and its number of players."""
        edges, planned = await self.parts.ledger.boards.edges(self.leaderboard, self.board)
        players = await self.parts.ledger.standings.count(self.board)
        table = self.plan(edges, max(players, planned))
        await self.switch_to(table)
        return table, players

    async def switch_to(self, table: BandTable, record_for_players: int | None = None) -> None:
        """Loads `table` while the current generation serves, then switches."""
        topology = self.parts.topology
        old = topology.table(self.board.id)
        self.parts.nodes.require_up(table.nodes)
        try:
            await load(*self._where, table, table.nodes, used=False)
            if record_for_players is not None:
                await self.parts.ledger.boards.save_edges(
                    self.board, table.edges, record_for_players
                )
            topology.switch(self.board.id, old, table)
        except BaseException:
            topology.retired.append(table)
            raise
