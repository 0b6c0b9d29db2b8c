"""Events and standings that are on disk in a log, and not yet in their own tables.

Written in place, an event rewrites two random pages, and that costs more than all else in a write.
So a commit appends its rows to the `backlog` table and keeps them in memory. Once there are many,
they go into their tables in key order, a few with each commit, and neighbors share a page.
On a million players, this gives 1.5 times the rate of single submits, and 2.4 times in batches.

Memory changes only when a transaction commits. So a rollback has nothing to undo, and any thread
may read: first memory, then the table. Whatever reads only the table, or deletes from it, does so
after `emptied`. This needs a single writing process, which SQLite's ledger has.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import msgpack

from rankband.ledger.database import Lookup, Rows, Run, Target, Transaction, Work, flatten
from rankband.ledger.sqlite.lookup_threads import LookupThreads
from rankband.ledger.sqlite.memtable import Memtable
from rankband.model.events import COUNTS

# APSW prepares a statement anew each time if its text is over 16 KiB.
ROWS_PER_STATEMENT = 512
_ROWS_BEFORE_MERGING = 300_000
# Above 1, so that one memtable is merged before the next is full.
_MERGED_PER_ROW_ADDED = 1.25
# A commit waits for one step, in which each row may need a page from disk.
_ROWS_PER_EMPTYING_STEP = 512
# Memtables shrink towards the size of one commit, so little is left for when commits must wait.
_FLUSHING_MEMTABLES = 8
# A larger row, such as one with metadata, counts as several.
_BYTES_PER_ROW = 300
_EVENTS = "insert_events"


class _Step(NamedTuple):
    """One statement's worth of merging."""

    target: Target
    flat: list[Any]
    rows: int


class _Uncommitted:
    """What the present transaction has done."""

    def __init__(self) -> None:
        self.added: dict[Target, Rows] = {}
        self.weight = 0
        self.last_id = 0
        self.steps: list[_Step] = []
        self.has_ended_the_merge = False


class Backlog:
    def __init__(self, write: Run, lookups: LookupThreads) -> None:
        self._transact = write
        self._lookups = lookups
        self._turn = asyncio.Lock()
        self._uncommitted = _Uncommitted()
        self._fresh: dict[Target, Memtable] = defaultdict(Memtable)
        self._fresh_count = self._last_id = 0
        self._merging: dict[Target, Memtable] = {}
        self._remaining: Iterator[_Step] = iter(())
        self._rolled_back = deque[_Step]()
        self._merged_through = self._memtables_merged = 0
        self._credit = 0.0

    def load(self, tx: Transaction) -> None:
        for self._last_id, packed in tx.rows("backlog"):
            target, rows = msgpack.unpackb(packed, use_list=False)
            self._fresh[target].add(_with_every_column(target, rows))
            self._fresh_count += _weight(rows, packed)

    @contextmanager
    def following(self) -> Iterator[None]:
        """Goes round each transaction of the writer, on its thread."""
        # Duplicates merge ahead and add nothing, which must not hold up later merging.
        self._credit = max(self._credit, -ROWS_PER_STATEMENT)
        done = self._uncommitted
        try:
            yield
        except BaseException:
            self._rolled_back.extendleft(reversed(done.steps))
            raise
        finally:
            self._uncommitted = _Uncommitted()
        for target, rows in done.added.items():
            self._fresh[target].add(rows)
        self._fresh_count += done.weight
        self._last_id = done.last_id or self._last_id
        # Each as soon as it is merged, since freeing them all at once would take long.
        while done.steps and (first := next(iter(self._merging))) != done.steps[-1].target:
            del self._merging[first]
        if done.has_ended_the_merge:
            self._merging, self._memtables_merged = {}, self._memtables_merged + 1

    async def write[T](self, work: Work[T]) -> T:
        """A transaction in which `find` and `add` may be used."""
        async with self._turn:
            return await self._transact(work)

    async def flush(self) -> None:
        """Only what is here now, which under many writes takes far less time than `emptied`."""
        wanted = await self.write(
            lambda _: self._memtables_merged + bool(self._merging) + bool(self._fresh)
        )
        while self._memtables_merged < wanted:
            await self._merge_one_memtable()

    @asynccontextmanager
    async def emptied(self) -> AsyncIterator[None]:
        """Inside this, the tables are whole and commits wait. Until then they go on."""
        for _ in range(_FLUSHING_MEMTABLES):
            if self._merging or self._fresh_count > _ROWS_PER_EMPTYING_STEP:
                await self._merge_one_memtable()
        async with self._turn:
            while await self._transact(self._merge_a_whole_memtable):
                pass
            yield

    def memtables_of(self, target: Target) -> list[Memtable]:
        """What is committed, older first."""
        # Taken first, since a merge may begin meanwhile.
        newer = self._fresh.get(target)
        return [memtable for memtable in (self._merging.get(target), newer) if memtable]

    def find(self, tx: Transaction, target: Target, keys: list[bytes], in_table: Lookup) -> Rows:
        found: Rows = {}
        for rows in (
            *(memtable.rows for memtable in self.memtables_of(target)),
            self._uncommitted.added.get(target),
        ):
            if rows:
                found.update({key: rows[key] for key in rows.keys() & keys})
        others = [key for key in keys if key not in found] if found else keys
        # Other connections see the last commit. Meanwhile this one merges what these keys will owe.
        merge = partial(self._merge_ahead, tx, len(keys)) if self._merging else None
        return self._lookups.look_up(in_table, others, tx, merge) | found

    def add(self, tx: Transaction, target: Target, rows: Rows) -> None:
        if not rows:
            return
        packed, uncommitted = msgpack.packb((target, rows)), self._uncommitted
        uncommitted.last_id = tx.value("append_backlog", packed)
        earlier = uncommitted.added.get(target)
        uncommitted.added[target] = earlier | rows if earlier else rows
        uncommitted.weight += _weight(rows, packed)
        if self._merging or self._fresh_count + uncommitted.weight >= _ROWS_BEFORE_MERGING:
            self._credit += _weight(rows, packed) * _MERGED_PER_ROW_ADDED
            self._credit -= self._merge(tx, self._credit)
            # Saved up, it would all be spent in one long transaction on the next memtable.
            self._credit = min(self._credit, 0.0)

    async def _merge_one_memtable(self) -> None:
        """Commits merge too, so one of them may be what ends it."""
        before = self._memtables_merged

        def step(tx: Transaction) -> None:
            if self._memtables_merged == before:
                self._merge(tx, _ROWS_PER_EMPTYING_STEP)

        while self._memtables_merged == before:
            await self.write(step)

    def _merge_ahead(self, tx: Transaction, rows: int) -> None:
        self._credit -= self._merge(tx, rows * _MERGED_PER_ROW_ADDED)

    def _merge_a_whole_memtable(self, tx: Transaction) -> bool:
        """Gives whether another is left."""
        is_left = bool(self._merging and self._fresh)
        while (self._merging or self._fresh) and not self._uncommitted.has_ended_the_merge:
            self._merge(tx, _ROWS_PER_EMPTYING_STEP)
        return is_left

    def _merge(self, tx: Transaction, budget: float) -> int:
        """Stores about `budget` rows of the memtable being merged. Gives how many it stored."""
        uncommitted, stored = self._uncommitted, 0
        if not (self._merging or uncommitted.has_ended_the_merge):
            self._merging = dict(sorted(self._fresh.items()))
            self._fresh, self._fresh_count = defaultdict(Memtable), 0
            self._merged_through = self._last_id
            self._remaining = self._in_key_order()
        while stored < budget and not uncommitted.has_ended_the_merge:
            step = self._rolled_back.popleft() if self._rolled_back else next(self._remaining, None)
            if step is None:
                tx.change("trim_backlog", self._merged_through)
                uncommitted.has_ended_the_merge = True
            else:
                uncommitted.steps.append(step)
                statement, *owner = step.target
                tx.bulk(statement, step.flat, len(step.flat) // step.rows, *owner)
                stored += step.rows
        return stored

    def _in_key_order(self) -> Iterator[_Step]:
        for target in list(self._merging):
            memtable = self._merging[target]
            keys, row_of = memtable.keys_in_order(), memtable.rows.__getitem__
            while some := list(islice(keys, ROWS_PER_STATEMENT)):
                yield _Step(target, flatten(zip(some, map(row_of, some), strict=True)), len(some))


def _weight(rows: Rows, packed: bytes) -> int:
    return max(len(rows), len(packed) // _BYTES_PER_ROW)


def _with_every_column(target: Target, rows: Rows) -> Rows:
    """A crash can leave events of an earlier ledger format in the log."""
    if target[0] != _EVENTS:
        return rows
    return {key: row + ("", b"", COUNTS, b"")[len(row) - 5 :] for key, row in rows.items()}
