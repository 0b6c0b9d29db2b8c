"""The ledger's databases. The first, its *home*, has the catalog; partitions are dealt round all.

Locks are always taken in one order: partitions from the last server to the first, then the catalog.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from rankband.errors import Unavailable
from rankband.ledger.database import Database, Transaction, Work
from rankband.model.rules import Leaderboard

ROWS_PER_DELETE = 2_000

# A transaction on each of a leaderboard's servers, by the server's number.
OpenTransactions = dict[int, Transaction]


class Servers:
    def __init__(self, databases: Sequence[Database]) -> None:
        self.all = databases
        self.home = databases[0]

    def __getitem__(self, number: int) -> Database:
        if number >= len(self.all):
            raise Unavailable(f"ledger.servers lacks server {number + 1}; add it and restart")
        return self.all[number]

    def of(self, leaderboard: Leaderboard, partition: int) -> Database:
        return self[leaderboard.servers[partition]]

    def edit[T](self, work: Work[T]) -> Awaitable[T]:
        """Changes the catalog. Such changes take turns, so their ticks are in commit order."""
        return self.home.write(partial(_with_the_catalog, work))

    def fence[T](
        self, leaderboard: Leaderboard, work: Callable[[Transaction, OpenTransactions], T]
    ) -> Awaitable[T]:
        """Changes the catalog while no commit of a leaderboard runs; the next ones see the change.

        The home commits first. Should the others then fail to, commits see it within a second.
        """
        numbers = sorted({0, *leaderboard.servers}, reverse=True)

        def enter(held: OpenTransactions, tx: Transaction) -> T:
            tx.change("fence_partitions", leaderboard.id)
            others, held = held, held | {numbers[len(held)]: tx}
            if len(held) < len(numbers):
                return tx.beside(self[numbers[len(held)]].write_partitions, partial(enter, held))
            result = _with_the_catalog(lambda home: work(home, held), tx)
            for other in others.values():
                # Its locks may have timed out while this waited for the rest.
                other.value("tick")
            return result

        return self[numbers[0]].write_partitions(partial(enter, {}))

    def read_home_from[T](self, tx: Transaction, server: int, work: Work[T]) -> T:
        """From within a transaction on `server`."""
        return tx.beside(self.home.read, work) if server else work(tx)

    async def read_each[T](self, leaderboard: Leaderboard, work: Work[T]) -> list[T]:
        return [await self[number].read(work) for number in leaderboard.partitions_by_server]

    async def write_each(self, leaderboard: Leaderboard, work: Work[object]) -> None:
        for number in leaderboard.partitions_by_server:
            await self[number].write(work)

    async def on_those_that_answer(self, act: Callable[[Database], Awaitable[object]]) -> None:
        async def attempt(database: Database) -> None:
            with suppress(Unavailable):
                await act(database)

        await asyncio.gather(*map(attempt, self.all))

    async def flush(self, leaderboard: Leaderboard) -> None:
        for number in leaderboard.partitions_by_server:
            await self[number].flush()

    async def purge(self, leaderboard: Leaderboard, table: str, owner_id: int) -> None:
        """Deletes a partitioned table's rows in steps, so that other writes get in between."""

        def step(partition: int, after: bytes, tx: Transaction) -> bytes | None:
            where = owner_id, partition, after
            if last := tx.value(f"next_{table}_end", *where, ROWS_PER_DELETE):
                tx.change(f"purge_{table}", *where, last)
            return last or None

        await self.flush(leaderboard)
        for partition in range(leaderboard.partitions):
            after: bytes | None = b""
            while after is not None:
                after = await self.of(leaderboard, partition).write(partial(step, partition, after))


async def delete_in_steps(database: Database, statement: str, *values: object) -> None:
    """The statement's last value is the most rows to delete at once."""
    while await database.write(lambda tx: tx.change(statement, *values, ROWS_PER_DELETE)):
        pass


def _with_the_catalog[T](work: Work[T], tx: Transaction) -> T:
    tx.rows("lock_catalog")
    return work(tx)
