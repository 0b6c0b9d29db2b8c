"""Events and standings that are on disk in a log, and not yet in their own tables.

Written in place, an event rewrites two random pages, and that costs more than all else in a write.
So a commit appends its rows to the `backlog` table and keeps them in memory. Once there are many,
they go into their tables in key order, a few with each commit, and neighbors share a page.

Whatever reads or deletes from those tables does so after `emptied`. This needs a single writing
process, which SQLite's ledger has.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from functools import partial
from itertools import islice
from typing import Any

import msgpack

from rankband.ledger.database import Lookup, Rows, Run, T, Target, Transaction, Work, flatten
from rankband.ledger.finders import Finders
from rankband.ledger.lot import Lot
from rankband.model.settle import COUNTS, ID_SEPARATOR

# APSW prepares a statement anew each time if its text is over 16 KiB.
ROWS_PER_STATEMENT = 512
_ROWS_BEFORE_MERGING = 300_000
# Above 1, so that one lot is merged before the next is full.
_MERGED_PER_ROW_ADDED = 1.25
# A commit waits for one step, in which each row may need a page from disk.
_ROWS_PER_EMPTYING_STEP = 512
# Lots shrink towards the size of one commit, so little is left for when commits must wait.
_EMPTYING_LOTS = 8
# A larger row, such as one with metadata, counts as several.
_BYTES_PER_ROW = 300
_EVENTS = "insert_events"


class Backlog:
    def __init__(self, write: Run, finders: Finders) -> None:
        self._transact = write
        self._finders = finders
        # In the present transaction.
        self._has_dropped_rows = False
        self._turn = asyncio.Lock()
        self._matches_the_log = False
        self._lots_merged = 0
        self._forget()

    def _forget(self) -> None:
        self._fresh: dict[Target, Lot] = defaultdict(Lot)
        self._fresh_count = 0
        self._merging: dict[Target, Lot] = {}
        self._remaining = self._in_key_order()
        self._merged_through = 0
        self._credit = 0.0

    async def write(self, work: Work[T]) -> T:
        """A transaction in which `find` and `add` may be used."""
        async with self._turn:
            return await self._write(work)

    @asynccontextmanager
    async def emptied(self) -> AsyncIterator[None]:
        """Inside this, the tables are whole and commits wait. Until then they go on."""
        for _ in range(_EMPTYING_LOTS):
            if self._merging or self._fresh_count > _ROWS_PER_EMPTYING_STEP:
                await self._merge_one_lot()
        async with self._turn:
            if self._fresh or self._merging or not self._matches_the_log:
                await self._write(self._merge_everything)
            yield

    def find(self, tx: Transaction, target: Target, keys: list[bytes], in_table: Lookup) -> Rows:
        found: Rows = {}
        for lots in (self._merging, self._fresh):
            if lot := lots.get(target):
                found.update({key: lot.rows[key] for key in lot.rows.keys() & keys})
        others = [key for key in keys if key not in found] if found else keys
        # Other connections see the last commit. What has been merged since is still in memory.
        if self._has_dropped_rows:
            return in_table(others, tx) | found
        # Meanwhile this one does the merging that these keys will owe.
        merge = partial(self._merge_ahead, tx, len(keys)) if self._merging else None
        return self._finders.look_up(in_table, others, tx, merge) | found

    def events_of(self, leaderboard_id: int, partition: int, player: bytes) -> Rows:
        found: Rows = {}
        first = player + ID_SEPARATOR
        for lots in (self._merging, self._fresh):
            if lot := lots.get((_EVENTS, leaderboard_id, partition)):
                found |= lot.between(first, first + ID_SEPARATOR)
        return found

    def add(self, tx: Transaction, target: Target, rows: Rows) -> None:
        if not rows:
            return
        packed = msgpack.packb((target, rows))
        tx.change("append_backlog", packed)
        self._remember(target, rows, len(packed))
        if self._merging or self._fresh_count >= _ROWS_BEFORE_MERGING:
            self._credit += max(len(rows), len(packed) // _BYTES_PER_ROW) * _MERGED_PER_ROW_ADDED
            self._credit -= self._merge(tx, self._credit)
            # Saved up, it would all be spent in one long transaction on the next lot.
            self._credit = min(self._credit, 0.0)

    async def _write(self, work: Work[T]) -> T:
        # After a rollback, or a caller that left, memory may hold rows that the log does not.
        reload, self._matches_the_log = not self._matches_the_log, False

        def run(tx: Transaction) -> T:
            if reload:
                self._forget()
                for (packed,) in tx.rows("backlog"):
                    target, rows = msgpack.unpackb(packed, use_list=False)
                    self._remember(target, _with_every_column(target, rows), len(packed))
            self._has_dropped_rows = False
            # Duplicates merge ahead and add nothing, which must not hold up later merging.
            self._credit = max(self._credit, -ROWS_PER_STATEMENT)
            return work(tx)

        result = await self._transact(run)
        self._matches_the_log = True
        return result

    def _remember(self, target: Target, rows: Rows, size: int) -> None:
        self._fresh[target].add(rows)
        self._fresh_count += max(len(rows), size // _BYTES_PER_ROW)

    async def _merge_one_lot(self) -> None:
        """Commits merge too, so one of them may be what ends it."""
        before = self._lots_merged

        def step(tx: Transaction) -> None:
            if self._lots_merged == before:
                self._merge(tx, _ROWS_PER_EMPTYING_STEP)

        while self._lots_merged == before:
            await self.write(step)

    def _merge_ahead(self, tx: Transaction, rows: int) -> None:
        self._credit -= self._merge(tx, rows * _MERGED_PER_ROW_ADDED)

    def _merge_everything(self, tx: Transaction) -> None:
        while self._fresh or self._merging:
            self._merge(tx, _ROWS_PER_EMPTYING_STEP)

    def _merge(self, tx: Transaction, budget: float) -> int:
        """Stores about `budget` rows of the lot being merged. Gives how many it stored."""
        if not self._merging:
            self._merging, self._fresh, self._fresh_count = self._fresh, defaultdict(Lot), 0
            self._merged_through = tx.value("last_backlog_id")
            self._remaining = self._in_key_order()
        stored = 0
        while stored < budget:
            if (some := next(self._remaining, None)) is None:
                tx.change("trim_backlog", self._merged_through)
                self._lots_merged += 1
                break
            (statement, *owner), flat, count = some
            tx.bulk(statement, flat, len(flat) // count, *owner)
            stored += count
        return stored

    def _in_key_order(self) -> Iterator[tuple[Target, list[Any], int]]:
        for target in sorted(self._merging):
            lot = self._merging[target]
            keys, row_of = lot.keys_in_order(), lot.rows.__getitem__
            while some := list(islice(keys, ROWS_PER_STATEMENT)):
                yield target, flatten(zip(some, map(row_of, some), strict=True)), len(some)
            # One at a time, since freeing them takes long too.
            del self._merging[target]
            self._has_dropped_rows = True


def _with_every_column(target: Target, rows: Rows) -> Rows:
    """A crash can leave events of ledger format 1 in the log."""
    if target[0] != _EVENTS:
        return rows
    return {key: row + ("", b"", COUNTS)[len(row) - 5 :] for key, row in rows.items()}
