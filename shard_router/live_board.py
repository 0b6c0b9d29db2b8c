"""A router's hold on one board's index: it applies commits, and reads nothing older than them."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import NamedTuple

from coordinator.backends import Backends
from rankband import metrics
from rankband.errors import Unavailable, quoted
from rankband.index import replicas
from rankband.index.apply import catch_up, send_batches
from rankband.index.connection import NodeError, ReplicaProblem
from rankband.index.copies import Copies
from rankband.index.node import NodeReplies
from rankband.index.query import Query
from rankband.index.replicas import READY, Behind, Retired, sort_out
from rankband.index.versions import ChangeCache, Versions
from rankband.model.bands import BandTable
from rankband.model.boards import Board
from rankband.model.changes import (
    START,
    Batch,
    advanced,
    batches_behind,
    cursor_at,
    furthest,
    reaches,
)
from rankband.model.layouts import layout_name
from rankband.model.rules import Leaderboard
from rankband.tasks import Tasks
from shard_router.board_opener import BoardOpener

# How long reads wait, from the start of an outage, for a node to return or a replica to be loaded.
READ_PATIENCE_SECONDS = 2.0
_RETRY_SECONDS = 0.005
# A sweep visits every node, and a read that meets a gap does not wait for one.
_SWEEP_SECONDS_PER_REPLICA = 0.05


class BoardGone(Unavailable):
    """The board has left the index: it is frozen, or deleted."""


class Sent(NamedTuple):
    table: BandTable
    replies: NodeReplies


class LiveBoard:
    def __init__(
        self,
        backends: Backends,
        leaderboard: Leaderboard,
        board: Board,
        refresh: Callable[[], Awaitable[object]],
        changes: ChangeCache,
        tasks: Tasks,
    ) -> None:
        self._backends = backends
        self._nodes = backends.nodes
        self._refresh = refresh
        self._tasks = tasks
        self._name = layout_name(leaderboard, board)
        self._copies = Copies(backends.nodes)
        self._opener = BoardOpener(backends, board, tasks)
        self._history = Versions(backends.ledger.standings, leaderboard, board, changes, tasks)
        self._in_use: BandTable | None = None
        self.is_gone = False
        # By replica, as of the last sweep. None where the replica was not serving.
        self.lag: dict[str, int | None] = {}
        self.leaderboard = leaderboard
        self.board = board
        # What every answer must include: this router's commits, and the others' from the feed.
        self.floor = START * leaderboard.partitions
        self.written_at = -math.inf
        self._catching_up = asyncio.Lock()
        self._sweep_is_due = self._is_sweeping = False
        self._outage_began = self._last_failure = -READ_PATIENCE_SECONDS

    @property
    def table(self) -> BandTable | None:
        return self._backends.registry.layout(self._name).current

    def raise_floor(self, partition: int, cursor: bytes) -> bool:
        before, self.floor = self.floor, advanced(self.floor, partition, cursor)
        if has_risen := self.floor != before:
            self.written_at = time.monotonic()
        return has_risen

    async def send(self, batch: Batch) -> Sent | None:
        """Queues a batch on the nodes. Reads from now on are queued behind it."""
        table = await self._table_to_use()
        self.raise_floor(batch.partition, batch.cursor)
        if table is None:
            return None
        sent = Sent(table, send_batches(self._nodes, table, [batch]))
        self._history.remember(batch)
        metrics.band_crossings.inc(table.count_crossings(batch.removed, batch.added))
        return sent

    async def confirm(self, batch: Batch, sent: Sent | None) -> bool:
        """Returns once every copy that answers has the batch. True if they all took it at once."""
        if sent is None:
            await self.wait_until_open()
        else:
            versions = await self._versions(*sent)
            at = batch.partition
            if gaps := [n for n, one in versions.items() if cursor_at(one, at) != batch.cursor]:
                with suppress(Unavailable):
                    await self._catch_up(sent.table, gaps)
            if self.table is sent.table:
                return not gaps
        await self.sweep()
        return False

    async def sweep(self) -> None:
        """Brings the nodes up to the floor. What cannot be caught up is left to the leader."""
        swept = None
        while (table := await self._table_to_use()) and table is not swept:
            floor, swept = self.floor, table
            versions = await self._versions(table, send_batches(self._nodes, table, []))
            self.lag = dict.fromkeys(table.replicas)
            self.lag |= {name: batches_behind(one, floor) for name, one in versions.items()}
            if lagging := [name for name, one in versions.items() if not reaches(one, floor)]:
                with suppress(Unavailable):
                    await self._catch_up(table, lagging)
                    self.lag |= dict.fromkeys(lagging, 0)

    def sweep_soon(self) -> None:
        async def sweep_while_due() -> None:
            try:
                while self._sweep_is_due:
                    self._sweep_is_due = False
                    await self.sweep()
                    await asyncio.sleep(min(len(self.lag) * _SWEEP_SECONDS_PER_REPLICA, 2))
            finally:
                self._is_sweeping = False

        self._sweep_is_due = True
        if not self._is_sweeping:
            self._is_sweeping = True
            self._tasks.start("sweep", sweep_while_due())

    async def read[T](self, ask: Callable[[Query], Awaitable[T]], patient: bool = True) -> T:
        """Runs `ask` until it succeeds: on another copy, or after a catch-up, switch or repair."""
        table, floor, at_fault, caught_up = None, self.floor, set[str](), set[str]()
        has_waited = False
        while not self.is_gone:
            if (latest := await self._table_to_use()) is not table:
                table, floor, at_fault, caught_up = latest, self.floor, set(), set()
            try:
                if table is None:
                    self._opener.ask(self.leaderboard)
                    await self._refresh()
                    raise Unavailable("it is being loaded")
                try:
                    sources = self._copies.choose(table)
                    where = self._nodes, self.leaderboard, table, floor, sources
                    answer = await ask(Query(*where, self._history, in_groups=True))
                    if has_waited:
                        self._last_failure = -READ_PATIENCE_SECONDS
                    return answer
                except ReplicaProblem as problem:
                    await self._note(table, problem)
                    if table.copies > 1 and problem.node not in at_fault:
                        at_fault.add(problem.node)
                    elif isinstance(problem, Behind) and problem.node not in caught_up:
                        caught_up.add(problem.node)
                        if not reaches(in_ledger := await self._catch_up(table), floor):
                            floor = in_ledger
                    else:
                        raise
            except Unavailable as problem:
                if self.table is table:
                    if not (patient and self._is_worth_waiting()):
                        name = quoted(self.leaderboard.name)
                        raise Unavailable(f"{name} cannot be read just now: {problem}") from None
                    has_waited = True
                    await asyncio.sleep(_RETRY_SECONDS)
        raise BoardGone(f"{self.board.period} has just been frozen or deleted; retry")

    async def wait_until_open(self) -> None:
        """A new board gets its first generation in a few milliseconds."""
        if self.table is None and any(node.up for node in self._nodes.by_name.values()):
            with suppress(Unavailable):
                await self.read(Query.count)

    async def _table_to_use(self) -> BandTable | None:
        """Before it uses a new table, a router stops the old one and takes in all that it had.

        So no write is acknowledged on one table and then missed by a read of the other.
        """
        while (layout := self._backends.registry.layout(self._name)).current is not self._in_use:
            for version in await replicas.retire(self._nodes, layout.retired, layout.current):
                self.floor = furthest(self.floor, version)
            self._in_use = layout.current
        return self._in_use

    async def _versions(self, table: BandTable, replies: NodeReplies) -> dict[str, bytes]:
        ready, problems = await sort_out(replies, READY)
        for problem in problems:
            await self._note(table, problem)
        if not ready and self.table is table:
            # It may have been dropped while this router was paused.
            await self._refresh()
        return {name: version for name, (_, version) in ready.items()}

    async def _catch_up(self, table: BandTable, names: Collection[str] | None = None) -> bytes:
        """Gives the ledger's version."""
        async with self._catching_up:
            floor, standings = self.floor, self._backends.ledger.standings
            done = await catch_up(
                self._nodes, standings, self.leaderboard, self.board, table, names
            )
        if not reaches(done.version, floor):
            # The ledger has been set back.
            self.floor = done.version
        for problem in done.problems:
            await self._note(table, problem)
        return done.version

    async def _note(self, table: BandTable, problem: ReplicaProblem) -> None:
        self._copies.avoid(problem.node)
        if isinstance(problem, Retired) and self.table is table:
            await self._refresh()
        if self.table is not table:
            return
        if isinstance(problem, Behind):
            if table.copies > 1:
                self.sweep_soon()
        # The leader sees for itself which nodes are down.
        elif not isinstance(problem, NodeError) or self._nodes.is_up(problem.node):
            self._backends.topology.report_trouble(self.board.id)

    def _is_worth_waiting(self) -> bool:
        """Reads queue behind each other, so they cannot each wait their own two seconds."""
        now = time.monotonic()
        if now - self._last_failure > READ_PATIENCE_SECONDS:
            self._outage_began = now
        self._last_failure = now
        return now - self._outage_began < READ_PATIENCE_SECONDS
