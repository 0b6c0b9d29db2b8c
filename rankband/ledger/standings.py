"""Reads a board back from the ledger: as a snapshot of its standings, or as change batches."""

import json
from collections.abc import AsyncIterator, Awaitable, Collection, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from functools import partial

import msgpack

from rankband.ledger.backlog import Backlog
from rankband.ledger.sqlite import Read, SqliteDatabase, Transaction
from rankband.model.changes import START, Batch
from rankband.model.fold import Standing
from rankband.model.rules import Board, Leaderboard
from rankband.model.settle import ID_SEPARATOR

_CHUNK_PLAYERS = 4_000
_BATCH_BYTES_PER_READ = 1 << 20
_PRUNED_PER_TRANSACTION = 500


@dataclass(frozen=True)
class Chunk:
    """Some standings, by column: `prefixes` is the players' key prefixes, joined."""

    joined_players: bytes
    prefixes: bytes

    def players(self) -> list[bytes]:
        return self.joined_players.split(ID_SEPARATOR)

    def keys(self) -> list[bytes]:
        players = self.players()
        return list(map(bytes.__add__, _cut(self.prefixes, len(players)), players))


class Snapshot:
    """A board's standings as they were at `version`."""

    def __init__(self, read: Read, leaderboard: Leaderboard, board: Board, version: bytes) -> None:
        self._read = read
        self._leaderboard = leaderboard
        self._board = board
        self.version = version

    def chunks(self) -> AsyncIterator[Chunk]:
        return _chunks(self._read, self._leaderboard, self._board)


class StandingStore:
    def __init__(self, database: SqliteDatabase, backlog: Backlog) -> None:
        self._database = database
        self._backlog = backlog

    @asynccontextmanager
    async def snapshot(self, leaderboard: Leaderboard, board: Board) -> AsyncIterator[Snapshot]:
        async with self._database.snapshot() as read:
            async with self._backlog.emptied():
                version = await read(lambda tx: _version(tx, leaderboard, board))
            yield Snapshot(read, leaderboard, board, version)

    def chunks(self, leaderboard: Leaderboard, board: Board) -> AsyncIterator[Chunk]:
        """Every standing, each at least as new as in the last snapshot. So too in `keys_of`."""
        return _chunks(self._database.read, leaderboard, board)

    def version(self, leaderboard: Leaderboard, board: Board) -> Awaitable[bytes]:
        return self._database.read(lambda tx: _version(tx, leaderboard, board))

    async def count(self, board: Board) -> int:
        await self._backlog.empty()
        return int(await self._database.read(lambda tx: tx.value("count_standings", board.id)))

    def keys_of(
        self, leaderboard: Leaderboard, board: Board, players: Collection[bytes]
    ) -> Awaitable[set[bytes]]:
        def read(tx: Transaction) -> set[bytes]:
            by_partition: dict[int, list[bytes]] = {}
            for player in players:
                by_partition.setdefault(leaderboard.partition_of(player), []).append(player)
            return {
                standing[0] + player
                for partition, some in by_partition.items()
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

    async def prune_batches(self, through_tick: int, pinned_boards: Collection[int]) -> None:
        pinned = json.dumps(list(pinned_boards))

        def prune(tx: Transaction) -> int:
            return tx.change("prune_batches", through_tick, pinned, _PRUNED_PER_TRANSACTION)

        while await self._database.write(prune) == _PRUNED_PER_TRANSACTION:
            pass


def read_standings(
    tx: Transaction, board_id: int, partition: int, players: list[bytes]
) -> dict[bytes, Standing]:
    standings: dict[bytes, Standing] = {}
    for _, (found, prefixes, matches, moved) in tx.bulk(
        "standings_of", players, 1, board_id, partition
    ):
        if found:
            columns = zip(
                _cut(prefixes, len(moved)),
                matches.split(ID_SEPARATOR),
                map("1".__eq__, moved),
                strict=True,
            )
            standings.update(zip(found.split(ID_SEPARATOR), columns, strict=True))
    return standings


def _version(tx: Transaction, leaderboard: Leaderboard, board: Board) -> bytes:
    heads: dict[int, bytes] = dict(tx.rows("heads", board.id))
    return b"".join(heads.get(partition, START) for partition in range(leaderboard.partitions))


async def _chunks(read: Read, leaderboard: Leaderboard, board: Board) -> AsyncIterator[Chunk]:
    def chunk_after(partition: int, player: bytes, tx: Transaction) -> Chunk | None:
        [(players, prefixes)] = tx.rows(
            "standings_after", board.id, partition, player, _CHUNK_PLAYERS
        )
        return Chunk(players, prefixes) if players else None

    for partition in range(leaderboard.partitions):
        last_player = b""
        while chunk := await read(partial(chunk_after, partition, last_player)):
            yield chunk
            last_player = chunk.joined_players.rpartition(ID_SEPARATOR)[2]


def _cut(joined: bytes, count: int) -> Sequence[bytes]:
    width = len(joined) // count
    return [joined[at : at + width] for at in range(0, len(joined), width)]
