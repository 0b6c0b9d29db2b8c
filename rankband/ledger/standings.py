"""Reads a board back from the ledger: as a snapshot of its standings, or as change batches."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Collection, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import msgpack
from greenback import await_

from rankband import progress
from rankband.errors import Unavailable
from rankband.ledger.chunks import Chunk, merged
from rankband.ledger.database import Row, Run, Transaction
from rankband.ledger.servers import ROWS_PER_DELETE, Servers
from rankband.model.boards import Board
from rankband.model.changes import START, Batch, cursors_of, position_of
from rankband.model.events import ID_SEPARATOR
from rankband.model.fold import Standing
from rankband.model.keys import GROUP_END
from rankband.model.rules import Leaderboard
from rankband.tasks import together

_CHUNK_PLAYERS = 4_000
# Reads wait while a node applies these.
_BATCH_BYTES_PER_READ = 32 << 10
_BATCH_BYTES_PER_DELETE = 1 << 20
_YOUNG_BATCHES = 50
_LOCKING_SECONDS = 2


class Snapshot:
    """A board's standings as they were at `version`."""

    def __init__(
        self,
        reads: Mapping[int, Run],
        leaderboard: Leaderboard,
        board: Board,
        heads: Sequence[list[Row]],
    ) -> None:
        self._reads = reads
        self._leaderboard = leaderboard
        self._board = board
        self._has_ended = False
        self.version = version_from(leaderboard, heads)
        self.players: int = sum(players for some in heads for _, _, players in some)

    def chunks(self, size: int = _CHUNK_PLAYERS) -> AsyncIterator[Chunk]:
        """By partition, and within it by player."""
        assert not self._has_ended, "best_first is a snapshot's last read"
        servers = self._leaderboard.servers if self.players else ()
        chunks = _chunks([self._reads[server] for server in servers], self._board, size)
        return self._counted(chunks, progress.begin("reading the ledger", self.players))

    def best_first(self, size: int, tag: bytes = b"") -> AsyncIterator[Chunk]:
        """With every column, and with a `tag` only of that group. Nothing can be read after it."""
        streams = self.best_first_by_server(size, tag)
        return streams[0] if len(streams) == 1 else merged(streams, size)

    def best_first_by_server(self, size: int, tag: bytes = b"") -> list[AsyncIterator[Chunk]]:
        end = tag + GROUP_END if tag else self._leaderboard.key_format.beyond_all

        async def stream(read: Run) -> AsyncIterator[Chunk]:
            rows = await read(lambda tx: tx.best_first(self._board.id, tag, end, size))
            while columns := await read(lambda _: next(rows, None)):
                yield Chunk(*columns)

        self._has_ended = True
        made = progress.begin("writing it in order", self.players)
        return [self._counted(stream(read), made) for read in self._reads.values() if self.players]

    async def _counted(
        self, chunks: AsyncIterator[Chunk], made: progress.Progress
    ) -> AsyncIterator[Chunk]:
        async for chunk in chunks:
            yield chunk
            made.done += len(chunk.prefixes) // self._leaderboard.key_format.prefix_bytes


class StandingStore:
    def __init__(self, servers: Servers) -> None:
        self._servers = servers
        # So that snapshots take only one of the connections that commits use.
        self._locking_turn = asyncio.Lock()

    @asynccontextmanager
    async def snapshot(
        self, leaderboard: Leaderboard, board: Board, locking: bool = False
    ) -> AsyncIterator[Snapshot]:
        """All servers are asked at once. `locking` keeps even a quick commit from coming between.

        It does so by locking the partitions on every server but one, until all have answered.
        """
        reads: dict[int, Run] = {}

        async def heads_on(server: int) -> list[Row]:
            async with self._servers[server].flushed():
                return await reads[server](lambda tx: tx.rows("heads", board.id))

        async def begin(to_lock: list[int]) -> list[list[Row]]:
            def lock(tx: Transaction) -> list[list[Row]]:
                tx.rows("lock_partitions", leaderboard.id)
                return await_(begin(to_lock[:-1]))

            if to_lock:
                return await self._servers[to_lock[-1]].write_partitions(lock)
            return await asyncio.gather(*map(heads_on, reads))

        async with AsyncExitStack() as stack:
            for server in leaderboard.partitions_by_server:
                reads[server] = await stack.enter_async_context(self._servers[server].snapshot())
            if locking and len(reads) > 1:
                try:
                    async with self._locking_turn, asyncio.timeout(_LOCKING_SECONDS):
                        heads = await begin(sorted(reads)[1:])
                except TimeoutError:
                    raise Unavailable("the ledger is too slow for a snapshot; try again") from None
            else:
                heads = await begin([])
            yield Snapshot(reads, leaderboard, board, heads)

    @asynccontextmanager
    async def starting_point(
        self, leaderboard: Leaderboard, board: Board
    ) -> AsyncIterator[Snapshot]:
        """A snapshot to catch up from. A new board takes the empty one, which costs nothing."""

        def is_young(tx: Transaction) -> bool:
            heads = tx.rows("heads", board.id)
            return (
                sum(players for _, _, players in heads) <= 2 * _CHUNK_PLAYERS
                and sum(position_of(cursor) for _, cursor, _ in heads) <= _YOUNG_BATCHES
                # After a restore from a dump, later batches can be pruned before the first.
                and all(
                    tx.value("count_batches", board.id, partition) == position_of(cursor) > 0
                    for partition, cursor, _ in heads
                )
            )

        if all(await self._servers.read_each(leaderboard, is_young)):
            yield Snapshot({}, leaderboard, board, [])
        else:
            async with self.snapshot(leaderboard, board) as snapshot:
                yield snapshot

    def scan(self, leaderboard: Leaderboard, board: Board) -> AsyncIterator[Chunk]:
        """Every standing, each as in the last snapshot or newer, without holding one open."""
        reads = [self._servers[server].read for server in leaderboard.servers]
        return _chunks(reads, board, _CHUNK_PLAYERS)

    async def version(self, leaderboard: Leaderboard, board: Board) -> bytes:
        heads = await self._servers.read_each(leaderboard, lambda tx: tx.rows("heads", board.id))
        return version_from(leaderboard, heads)

    async def count(self, leaderboard: Leaderboard, board: Board) -> int:
        return (await read_sizes(self._servers, leaderboard, [board]))[board.id]

    async def keys_of(
        self, leaderboard: Leaderboard, board: Board, players: Collection[bytes]
    ) -> set[bytes]:
        """Each as in the last snapshot, or newer."""
        keys: set[bytes] = set()
        for partition, some in leaderboard.by_partition(players).items():
            read = partial(read_standings, board.id, partition, some)
            found = await self._servers.of(leaderboard, partition).read(read)
            keys.update(standing[0] + player for player, standing in found.items())
        return keys

    def members_between(
        self, leaderboard: Leaderboard, board: Board, low: bytes, high: bytes, limit: int
    ) -> Awaitable[list[bytes]]:
        """The first few in a range of one player's."""
        where = board.id, (partition := leaderboard.partition_of_member(high))

        def read(tx: Transaction) -> list[bytes]:
            found = {one for one, _ in tx.unmerged_between(("save_standings", *where), low, high)}
            found.update(one for (one,) in tx.rows("members_between", *where, low, high, limit))
            return sorted(found)[:limit]

        return self._servers.of(leaderboard, partition).scan(read)

    def batches_after(
        self, leaderboard: Leaderboard, board: Board, partition: int, cursor: bytes
    ) -> Awaitable[list[Batch]]:
        """The next few batches. Empty if they are pruned, or `cursor` is not of this ledger."""

        def read(tx: Transaction) -> list[Batch]:
            rows = tx.rows("batches_from", board.id, partition, cursor, _BATCH_BYTES_PER_READ)
            return [
                Batch(partition, previous, following, *msgpack.unpackb(changes))
                for previous, following, changes in (rows if rows and rows[0][0] == cursor else ())
            ]

        return self._servers.of(leaderboard, partition).read(read)

    async def has_had(self, leaderboard: Leaderboard, board: Board, version: bytes) -> bool:
        """Whether the board is at `version`, or its batches since then are on record."""

        async def leads_on(partition: int, cursor: bytes, head: bytes) -> bool:
            after = partial(self.batches_after, leaderboard, board, partition)
            return cursor == head or bool(await after(cursor))

        cursors, heads = cursors_of(version), cursors_of(await self.version(leaderboard, board))
        return all(await together(map(leads_on, range(len(heads)), cursors, heads, strict=True)))

    async def prune_batches(
        self, server: int, through_tick: int, pinned_boards: Collection[int]
    ) -> None:
        """Commits wait for a write, so it deletes little, and a read steps over pinned boards."""
        database, pinned = self._servers[server], json.dumps(list(pinned_boards))

        def choose(from_tick: int, tx: Transaction) -> Row:
            bounds = from_tick, ROWS_PER_DELETE, _BATCH_BYTES_PER_DELETE
            return tx.rows("batches_to_prune", pinned, through_tick, *bounds)[0]

        def delete(row_ids: str, tx: Transaction) -> None:
            tx.change("prune_batches", row_ids, through_tick)

        tick, row_ids = await database.read(partial(choose, 0))
        while tick is not None:
            await database.write(partial(delete, row_ids))
            tick, row_ids = await database.read(partial(choose, tick))


def read_standings(
    board_id: int, partition: int, players: list[bytes], tx: Transaction
) -> dict[bytes, Standing]:
    found = tx.keyed("standings_of", players, board_id, partition)
    return Chunk(*found[0]).standings() if found and found[0][0] else {}


async def read_sizes(
    servers: Servers, leaderboard: Leaderboard, boards: Iterable[Board]
) -> Counter[int]:
    """The number of standings, by board id."""
    ids, sizes = json.dumps([board.id for board in boards]), Counter[int]()
    for some in await servers.read_each(leaderboard, lambda tx: tx.rows("sizes", ids)):
        sizes.update(dict(some))
    return sizes


def version_from(leaderboard: Leaderboard, heads_by_server: Iterable[list[Row]]) -> bytes:
    cursors = {partition: cursor for heads in heads_by_server for partition, cursor, _ in heads}
    return b"".join(cursors.get(partition, START) for partition in range(leaderboard.partitions))


async def _chunks(reads: Sequence[Run], board: Board, size: int) -> AsyncIterator[Chunk]:
    for partition, read in enumerate(reads):
        after = b""
        while chunk := await read(partial(_read_chunk, (board.id, partition, after, size))):
            yield chunk
            after = chunk.joined_players.rpartition(ID_SEPARATOR)[2]


def _read_chunk(values: Row, tx: Transaction) -> Chunk | None:
    [columns] = tx.rows("standings_after", *values)
    return Chunk(*columns) if columns[0] else None
