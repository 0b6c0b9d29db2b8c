"""A router's hold on one board's index: it applies commits, and reads nothing older than them."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from coordinator.parts import Parts
from rankband.errors import Unavailable, quoted
from rankband.index.apply import catch_up, send_batches
from rankband.index.node import NodeError, Replies
from rankband.index.query import Query
from rankband.index.shares import READY, Behind, NotLoaded, in_state
from rankband.model.bands import BandTable
from rankband.model.boards import Board
from rankband.model.changes import START, Batch, advanced, cursors_of
from rankband.model.rules import Leaderboard

T = TypeVar("T")

# How long a read waits for a node to come back or a share to be loaded.
READ_PATIENCE_SECONDS = 2.0
_RETRY_SECONDS = 0.005


class BoardGone(Unavailable):
    """The board has left the index: it is frozen, or deleted."""


class LiveBoard:
    def __init__(
        self, parts: Parts, leaderboard: Leaderboard, board: Board, check_feed: Callable[[], None]
    ) -> None:
        self._ledger = parts.ledger.standings
        self._nodes = parts.nodes
        self._topology = parts.topology
        self._check_feed = check_feed
        # Whether this router saw the board's first batch, and so may be ahead of its opening.
        self.is_new = False
        self.is_gone = False
        self.leaderboard = leaderboard
        self.board = board
        # What every answer must include: this router's commits, and the others' from the feed.
        self.floor = START * leaderboard.partitions
        # Whoever has this keeps this router's batches off the nodes.
        self.hold = asyncio.Lock()
        self._catching_up = asyncio.Lock()

    def state(self) -> object:
        """An answer holds for as long as this stays equal."""
        return self.floor, self._topology.table(self.board.id)

    def raise_floor(self, partition: int, cursor: bytes) -> bool:
        before, self.floor = self.floor, advanced(self.floor, partition, cursor)
        return self.floor != before

    async def send(self, batch: Batch) -> Replies | None:
        """Queues a batch on the nodes. Reads from now on are queued behind it."""
        self.is_new |= batch.previous == START
        async with self.hold:
            self.raise_floor(batch.partition, batch.cursor)
            table = self._topology.table(self.board.id)
            return send_batches(self._nodes, table, [batch]) if table else None

    async def confirm(self, batch: Batch, sent: Replies | None) -> bool:
        """Whether every node took the batch at once. If not, this has closed what gaps it could."""
        try:
            replies = await in_state(sent, READY) if sent else {}
            cursors = {cursors_of(version)[batch.partition] for _, version in replies.values()}
        except Unavailable:
            cursors = set()
        if cursors != {batch.cursor}:
            await self.sweep()
        return cursors == {batch.cursor}

    async def sweep(self) -> None:
        """Applies whatever the nodes lack. What cannot be caught up is left to the leader."""
        table = self._topology.table(self.board.id)
        try:
            await self._catch_up(table)
        except Unavailable:
            self._report(table)

    async def read(
        self, ask: Callable[[Query], Awaitable[T]], patience_seconds: float = READ_PATIENCE_SECONDS
    ) -> T:
        """Runs `ask` until it succeeds: after a catch-up, a switch of generation or a repair."""
        floor, deadline, caught_up = self.floor, time.monotonic() + patience_seconds, None
        while not self.is_gone:
            table = self._topology.table(self.board.id)
            try:
                if table is None:
                    raise NotLoaded("it is being loaded")
                try:
                    return await ask(Query(self._nodes, self.leaderboard, table, floor))
                except Behind:
                    if caught_up is table and time.monotonic() > deadline:
                        raise
                    await self._catch_up(table)
                    caught_up = table
            except (NotLoaded, NodeError, Behind) as problem:
                if self._topology.table(self.board.id) is not table:
                    continue
                self._report(table)
                if time.monotonic() >= deadline:
                    name = quoted(self.leaderboard.name)
                    raise Unavailable(f"{name} cannot be read just now: {problem}") from None
                await asyncio.sleep(_RETRY_SECONDS)
        raise BoardGone(f"{self.board.period} has just been frozen or deleted; retry")

    async def wait_until_open(self) -> None:
        """A new board gets its first generation from the leader, in a few milliseconds."""
        if self._topology.table(self.board.id) is None and self._nodes.all_up():
            with suppress(Unavailable):
                await self.read(Query.counts)

    async def _catch_up(self, table: BandTable | None) -> None:
        if table is None:
            raise NotLoaded("it is being loaded")
        async with self._catching_up:
            await catch_up(self._nodes, self._ledger, self.leaderboard, self.board, table)

    def _report(self, table: BandTable | None) -> None:
        if self._topology.table(self.board.id) is table:
            self._topology.report_trouble(self.board.id)
        if table is None:
            self._check_feed()
