"""Reads the table that serves a board, in order to plan or to fill another."""

from collections.abc import Awaitable, Callable
from functools import partial

from rankband.errors import Unavailable
from rankband.index.apply import catch_up
from rankband.index.connection import ReplicaProblem
from rankband.index.copies import Copies
from rankband.index.node import Nodes
from rankband.index.query import Query
from rankband.index.replicas import Behind
from rankband.index.versions import ChangeCache, Versions
from rankband.ledger.standings import StandingStore
from rankband.model.bands import BandTable, node_of
from rankband.model.boards import Board
from rankband.model.changes import furthest
from rankband.model.rules import Leaderboard
from rankband.tasks import Tasks


class NoCopyLeft(Unavailable):
    """No replica of some shard can be read."""


class CopySource:
    def __init__(
        self,
        nodes: Nodes,
        ledger: StandingStore,
        leaderboard: Leaderboard,
        board: Board,
        table: BandTable,
    ) -> None:
        self.table = table
        self._nodes, self._leaderboard = nodes, leaderboard
        self._where = nodes, ledger, leaderboard, board, table
        self._read_version = partial(ledger.version, leaderboard, board)
        self._copies = Copies(nodes)
        self._history = Versions(ledger, leaderboard, board, ChangeCache(), Tasks())
        # No answer is older than this. It starts at the ledger's version.
        self.floor = b""
        # Nor has any been newer than this.
        self.newest = b""

    def connections_to(self, replica: str) -> int:
        node = self._nodes.by_name.get(node_of(replica))
        return node.connections_made if node else 0

    async def read[T](self, ask: Callable[[Query], Awaitable[T]]) -> T:
        """Runs `ask` until it succeeds, on another copy or after a catch-up, while there is one."""
        if not self.floor:
            self.floor = self.newest = await self._read_version()
        at_fault, caught_up = set[str](), set[str]()
        while True:
            where = self._nodes, self._leaderboard, self.table, self.floor
            query = Query(*where, self._copies.choose(self.table), self._history)
            try:
                answer = await ask(query)
            except ReplicaProblem as problem:
                if isinstance(problem, Behind) and problem.replica not in caught_up:
                    caught_up.add(problem.replica)
                    await catch_up(*self._where, [problem.replica])
                elif problem.replica in at_fault:
                    raise NoCopyLeft(str(problem)) from None
                else:
                    at_fault.add(problem.replica)
                    self._copies.avoid(problem.node)
            else:
                for version in query.versions:
                    self.newest = furthest(self.newest, version)
                return answer
