"""Keeps a board on a generation that is whole: repairs it in place, or switches to a new one."""

import logging
import secrets
from collections.abc import Sequence

from band_rebalancer.load import load
from band_rebalancer.plan import make_table
from coordinator.topology import Topology
from rankband.index.apply import catch_up
from rankband.index.node import Nodes
from rankband.index.shares import NotLoaded
from rankband.ledger import Ledger
from rankband.model.bands import BandTable
from rankband.model.rules import Board, Leaderboard

log = logging.getLogger(__name__)


class Generations:
    """The generations of one board. Only one of its methods may run at a time."""

    def __init__(
        self,
        ledger: Ledger,
        nodes: Nodes,
        topology: Topology,
        leaderboard: Leaderboard,
        board: Board,
    ) -> None:
        self.ledger = ledger
        self.nodes = nodes
        self._topology = topology
        self.leaderboard = leaderboard
        self.board = board

    def __str__(self) -> str:
        return f"{self.leaderboard.name}/{self.board.period}"

    def current(self) -> BandTable:
        if (table := self._topology.table(self.board.id)) is None:
            raise NotLoaded(f"{self} is not loaded")
        return table

    def plan(self, edges: Sequence[bytes], players: int) -> BandTable:
        width = self.leaderboard.key_format.prefix_bytes
        names = list(self.nodes.by_name)
        return make_table(secrets.token_hex(8), width, edges, players, names, self.board.id)

    async def repair(self) -> None:
        """Opens the board if it has no table; else catches up or reloads each share."""
        table = self._topology.table(self.board.id)
        if table is None:
            await self.rebuild()
            return
        where = self.nodes, self.ledger.standings, self.leaderboard, self.board, table
        broken = []
        for name in table.nodes:
            try:
                await catch_up(*where, [name])
            except NotLoaded as problem:
                log.warning("%s: %s; loading it from the ledger", self, problem)
                broken.append(name)
        if broken:
            await load(*where, broken)

    async def rebuild(self) -> tuple[BandTable, int]:
        """Loads a new generation with the edges on record. Gives it and its number of players."""
        edges = await self.ledger.catalog.edges(self.leaderboard, self.board)
        players = await self.ledger.standings.count(self.board)
        table = self.plan(edges, players)
        await self.switch_to(table)
        return table, players

    async def switch_to(self, table: BandTable) -> None:
        """Loads `table` while the current generation serves, then switches."""
        old = self._topology.table(self.board.id)
        self.nodes.require_up(table.nodes)
        try:
            await load(
                self.nodes, self.ledger.standings, self.leaderboard, self.board, table, table.nodes
            )
            if old is not None and old.edges != table.edges:
                await self.ledger.catalog.save_edges(self.board, table.edges)
            self._topology.switch(self.board.id, old, table)
        except BaseException:
            self._topology.retired.append(table)
            raise
