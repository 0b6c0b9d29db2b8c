"""Reads a board back from the ledger: as a snapshot of its standings, or as change batches."""

import json
from collections.abc import AsyncIterator, Awaitable, Collection
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from functools import partial

import msgpack

from rankband.ledger.backlog import Backlog
from rankband.ledger.sqlite import Read, SqliteDatabase, Transaction
from rankband.model.boards import Board
from rankband.model.changes import START, Batch, cursors_of, position_of
from rankband.model.fold import Standing
from rankband.model.keys import cut
from rankband.model.rules import Leaderboard
from rankband.model.settle import ID_SEPARATOR

_CHUNK_PLAYERS = 4_000
_BATCH_BYTES_PER_READ = 1 << 20
_YOUNG_BATCHES = 50


@dataclass(frozen=True)
class Chunk:
    """Some standings, by column, each joined into one string. A scan may leave out the last two."""

    joined_players: bytes
    prefixes: bytes
    joined_matches: bytes = b""
    # "1" or "0" for each player.
    moved: str = ""

    def players(self) -> list[bytes]:
        return self.joined_players.split(ID_SEPARATOR)

    def matches(self) -> list[bytes]:
        return self.joined_matches.split(ID_SEPARATOR)

    def sort_keys(self) -> list[bytes]:
        players = self.players()
        return list(map(bytes.__add__, self._cut_prefixes(len(players)), players))

    def standings(self) -> dict[bytes, Standing]:
        prefixes = self._cut_prefixes(len(self.moved))
        columns = zip(prefixes, self.matches(), map("1".__eq__, self.moved), strict=True)
        return dict(zip(self.players(), columns, strict=True))

    def _cut_prefixes(self, count: int) -> list[bytes]:
        return cut(self.prefixes, len(self.prefixes) // count)


class Snapshot:
    """A board's standings as they were at `version`."""

    def __init__(
        self, read: Read, leaderboard: Leaderboard, board: Board, version: bytes, players: int
    ) -> None:
        self._read = read
        self._leaderboard = leaderboard
        self._board = board
        self.version = version
        self.players = players

    def chunks(self, size: int = _CHUNK_PLAYERS) -> AsyncIterator[Chunk]:
        """By partition, and within it by player."""
        partitions = self._leaderboard.partitions if self.players else 0
        return _chunks(self._read, self._board, partitions, size)

    async def best_first(self, size: int) -> AsyncIterator[Chunk]:
        """With every column. The database sorts, on disk where it must."""
        if not self.players:
            return
        await self._read(lambda tx: tx.change("sort_standings", self._board.id))
        taken = 0
        while chunk := await self._read(partial(_read_chunk, "ranked_after", (taken, size))):
            yield chunk
            taken += size


class StandingStore:
    def __init__(self, database: SqliteDatabase, backlog: Backlog) -> None:
        self._database = database
        self._backlog = backlog

    @asynccontextmanager
    async def snapshot(self, leaderboard: Leaderboard, board: Board) -> AsyncIterator[Snapshot]:
        async with self._database.snapshot() as read:
            async with self._backlog.emptied():
                version = await read(lambda tx: read_version(tx, leaderboard, board))
            players = await read(lambda tx: tx.value("count_players", board.id))
            yield Snapshot(read, leaderboard, board, version, players)

    @asynccontextmanager
    async def starting_point(
        self, leaderboard: Leaderboard, board: Board
    ) -> AsyncIterator[Snapshot]:
        """A snapshot to catch up from. A new board takes the empty one, which costs nothing."""

        def is_young(tx: Transaction) -> bool:
            positions = list(map(position_of, cursors_of(read_version(tx, leaderboard, board))))
            return sum(positions) <= _YOUNG_BATCHES and all(
                not position or tx.value("has_first_batch", board.id, partition, START)
                for partition, position in enumerate(positions)
            )

        if await self.count(board) <= 2 * _CHUNK_PLAYERS and await self._database.read(is_young):
            yield Snapshot(
                self._database.read, leaderboard, board, START * leaderboard.partitions, 0
            )
        else:
            async with self.snapshot(leaderboard, board) as snapshot:
                yield snapshot

    def scan(self, leaderboard: Leaderboard, board: Board) -> AsyncIterator[Chunk]:
        """Every standing, each as in the last snapshot or newer, without holding one open."""
        return _chunks(self._database.read, board, leaderboard.partitions, _CHUNK_PLAYERS)

    def version(self, leaderboard: Leaderboard, board: Board) -> Awaitable[bytes]:
        return self._database.read(lambda tx: read_version(tx, leaderboard, board))

    def count(self, board: Board) -> Awaitable[int]:
        return self._database.read(lambda tx: int(tx.value("count_players", board.id)))

    def keys_of(
        self, leaderboard: Leaderboard, board: Board, players: Collection[bytes]
    ) -> Awaitable[set[bytes]]:
        """Each as in the last snapshot, or newer."""

        def read(tx: Transaction) -> set[bytes]:
            return {
                standing[0] + player
                for partition, some in leaderboard.by_partition(players).items()
                for player, standing in read_standings(tx, board.id, partition, some).items()
            }

        return self._database.read(read)

    def batches_after(
        self, board: Board, partition: int, cursor: bytes
    ) -> Awaitable[list[Batch] | None]:
        """The next few batches. None if they are pruned, or `cursor` is not of this ledger."""

        def read(tx: Transaction) -> list[Batch] | None:
            if cursor == (tx.value("head", board.id, partition) or START):
                return []
            batches, size = [], 0
            with closing(tx.stream("batches_from", board.id, partition, cursor)) as rows:
                for previous, following, changes in rows:
                    batches.append(Batch(partition, previous, following, *msgpack.unpackb(changes)))
                    if (size := size + len(changes)) > _BATCH_BYTES_PER_READ:
                        break
            return batches if batches and batches[0].previous == cursor else None

        return self._database.read(read)

    def prune_batches(self, through_tick: int, pinned_boards: Collection[int]) -> Awaitable[None]:
        pinned = json.dumps(list(pinned_boards))
        return self._database.delete_in_steps("prune_batches", through_tick, pinned)


def read_standings(
    tx: Transaction, board_id: int, partition: int, players: list[bytes]
) -> dict[bytes, Standing]:
    standings: dict[bytes, Standing] = {}
    for _, columns in tx.bulk("standings_of", players, 1, board_id, partition):
        if columns[0]:
            standings.update(Chunk(*columns).standings())
    return standings


def read_version(tx: Transaction, leaderboard: Leaderboard, board: Board) -> bytes:
    heads: dict[int, bytes] = dict(tx.rows("heads", board.id))
    return b"".join(heads.get(partition, START) for partition in range(leaderboard.partitions))


async def _chunks(read: Read, board: Board, partitions: int, size: int) -> AsyncIterator[Chunk]:
    for partition in range(partitions):
        values = board.id, partition, b"", size
        while chunk := await read(partial(_read_chunk, "standings_after", values)):
            yield chunk
            values = board.id, partition, chunk.joined_players.rpartition(ID_SEPARATOR)[2], size


def _read_chunk(statement: str, values: tuple[int | bytes, ...], tx: Transaction) -> Chunk | None:
    [columns] = tx.rows(statement, *values)
    return Chunk(*columns) if columns[0] else None
