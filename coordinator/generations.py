"""Keeps a board on a generation that is whole: repairs it in place, or switches to a new one."""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from zlib import crc32

from band_rebalancer.load import load
from band_rebalancer.plan import SMALL_BOARD, make_table
from band_rebalancer.source import CopySource
from coordinator.backends import Backends
from rankband.errors import Unavailable
from rankband.index import replicas
from rankband.index.apply import catch_up
from rankband.index.connection import NodeDown, ReplicaProblem
from rankband.model.bands import BandTable, node_of
from rankband.model.boards import Board
from rankband.model.layouts import Layout, layout_name
from rankband.model.periods import KINDS
from rankband.model.rules import Leaderboard

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.05
# After this, a first load is taken to have lost its loader.
_FIRST_LOAD_SECONDS = 1.5


class Generations:
    """The generations of one board. Only one of its methods may run at a time."""

    def __init__(self, backends: Backends, leaderboard: Leaderboard, board: Board) -> None:
        self.backends = backends
        self.leaderboard = leaderboard
        self.board = board
        self._name = layout_name(leaderboard, board)
        self._where = backends.nodes, backends.ledger.standings, leaderboard, board

    def __str__(self) -> str:
        return "/".join(filter(None, (self.leaderboard.name, *self.board.slot)))

    def layout(self) -> Layout:
        return self.backends.registry.layout(self._name)

    def current(self) -> BandTable:
        if (table := self.layout().current) is None:
            raise Unavailable(f"{self} is not loaded")
        return table

    async def count_players(self) -> int:
        return await self.backends.ledger.standings.count(self.leaderboard, self.board)

    def plan(self, edges: Sequence[bytes], players: int) -> BandTable:
        leaderboard, placement = self.leaderboard, self.backends.placement
        # The same for every period of a kind, so a staged plan shows where its bands will lie.
        first_node = leaderboard.id + KINDS.index(self.board.kind)
        first_node += crc32(self.board.region.encode())
        width, where = leaderboard.key_format.prefix_bytes, placement.candidates()
        generation = self.backends.owner + secrets.token_hex(8)
        old_buckets = old.buckets if (old := self.layout().current) else 1
        how = where, placement.copies, first_node, old_buckets
        return make_table(generation, width, edges, players, *how)

    def source(self) -> CopySource:
        return CopySource(*self._where, self.current())

    async def catch_up(self) -> list[ReplicaProblem]:
        """Sends the current generation the batches that it lacks. Gives where that failed."""
        table = self.current()
        problems = (await catch_up(*self._where, table)).problems
        if outdated := [one.replica for one in problems if isinstance(one, replicas.Outdated)]:
            await replicas.convert(self.backends.nodes, table, outdated)
            problems = (await catch_up(*self._where, table)).problems
        return problems

    async def repair(self) -> None:
        """Catches up or reloads the replica of each node that is up."""
        nodes, table = self.backends.nodes, self.current()
        if loading := self.layout().loading:
            # Whoever began it has gone.
            await self._change(lambda layout: layout.abandon(loading))
        problems = await self.catch_up()
        problems += await replicas.left_joining(nodes, table)
        if broken := [one for one in problems if isinstance(one, replicas.NotLoaded)]:
            if any(isinstance(one, replicas.Retired) for one in broken):
                # Another leader may have revised the table, and these replicas may be serving it.
                await self._change(lambda layout: layout.confirm(table))
            # The embedded service's nodes are empty at every start.
            level = logging.WARNING if self.backends.is_cluster else logging.DEBUG
            log.log(level, "%s: %s; loading it again", self, ", ".join(map(str, broken)))
            names = {problem.replica for problem in broken}
            await replicas.claim(nodes, table, names, b"")
            async with self.backends.placement.room_for(table, await self.count_players(), names):
                has_copies = not any(map(names.issuperset, table.shards))
                await load(*self._where, table, names, True, self.source() if has_copies else None)
        for problem in problems:
            if problem not in broken and nodes.is_up(problem.node):
                raise problem

    async def open(self, may_take_over: bool = True) -> None:
        """Gives a board its first generation. The leader and any router may be doing the same.

        To take over a load undoes it, so each one that begins gets twice as long as the last.
        """
        patience, waited, layout = _FIRST_LOAD_SECONDS / 2, 0.0, Layout()
        while not (latest := self.layout()).current:
            if latest.loading and latest.loading is not layout.loading:
                if not may_take_over:
                    return
                patience, waited = 2 * patience, 0
            if (layout := latest).loading and waited < patience:
                await asyncio.sleep(_LOOK_SECONDS)
                waited += _LOOK_SECONDS
                continue
            try:
                await self.rebuild(as_of=layout)
            except Unavailable:
                await self.backends.registry.reread(self._name)
                if (self.layout().current or self.layout().loading) in (None, layout.loading):
                    raise

    async def rebuild(self, as_of: Layout | None = None) -> tuple[BandTable, int]:
        """Loads a new generation from the ledger, with the edges on record. With its players."""
        edges, planned = await self.backends.ledger.boards.edges(self.leaderboard, self.board)
        players = await self.count_players()
        table = self.plan(edges, max(players, planned))
        await self.switch_to(table, players, record_edges=False, as_of=as_of, may_copy=False)
        return table, players

    async def switch_to(
        self,
        table: BandTable,
        players: int,
        record_edges: bool = True,
        as_of: Layout | None = None,
        may_copy: bool = True,
    ) -> None:
        """Loads `table` while the current one serves, then switches by compare-and-set.

        It takes over from any other load; but given `as_of`, not from one that has begun since.
        """
        backends, old = self.backends, (as_of or self.layout()).current
        names = set(table.replicas) - replicas.shared_by(table, old)
        source = CopySource(*self._where, old) if old and may_copy else None
        backends.nodes.require_up(map(node_of, names))
        async with backends.placement.room_for(table, players, names):
            await self._change(lambda layout: layout.start_loading(table, old, as_of))
            try:
                if names:
                    loading = load(*self._where, table, names, False, source)
                    await self._wait_for(loading, table, old is None and players <= SMALL_BOARD)
                if record_edges:
                    await backends.ledger.boards.save_edges(self.board, table.edges, players)
                await self._change(lambda layout: layout.switch_to(table))
            except Exception:
                with suppress(Unavailable):
                    await backends.registry.change_layout(
                        self._name, lambda layout: layout.abandon(table)
                    )
                raise
        if old:
            await replicas.retire(backends.nodes, [old], table)
            with suppress(Unavailable):
                await catch_up(*self._where, table)

    async def _wait_for(self, work: Awaitable[None], table: BandTable, is_awaited: bool) -> None:
        """Callers wait for a new board, so its load does not wait out a silent node."""
        nodes = self.backends.nodes
        loading = asyncio.ensure_future(work)
        try:
            while is_awaited and table.copies > 1 and not loading.done():
                for name in table.nodes:
                    if not (name in nodes.by_name and nodes.by_name[name].responsive):
                        raise NodeDown(name, "is not answering")
                await asyncio.wait([loading], timeout=_LOOK_SECONDS)
            await loading
        finally:
            loading.cancel()

    async def retire(self) -> None:
        await self.backends.registry.change_layout(self._name, Layout.retire_all)

    async def _change(self, change: Callable[[Layout], Layout]) -> None:
        await self.backends.registry.change_layout(self._name, change, while_indexed=self.board.id)
