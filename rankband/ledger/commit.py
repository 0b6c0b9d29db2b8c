"""The transaction that records events, folds them into standings and appends change batches."""

import json
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgpack

from rankband.batcher import Batcher, LetNextStart
from rankband.errors import NotFound, quoted
from rankband.ledger.sqlite import SqliteDatabase, Transaction
from rankband.ledger.standings import read_standings
from rankband.model.changes import START, Batch, next_cursor
from rankband.model.fold import fold_for
from rankband.model.rules import ALL_TIME, Board, Leaderboard
from rankband.model.settle import Event, Known, Outcome, Route, Tally, settle, stamp
from rankband.tasks import Tasks

_EVENTS_PER_TRANSACTION = 20_000


@dataclass(frozen=True, slots=True)
class BoardChange:
    tally: Tally
    # The (board, partition)'s cursor after the commit, and the batch that moved it, if one did.
    head: bytes
    batch: Batch | None


class Commit(NamedTuple):
    outcomes: list[Outcome]
    changes: list[BoardChange]


class _Request(NamedTuple):
    leaderboard: Leaderboard
    partition: int
    events: Sequence[Event]


class Committer:
    """Lets the commits of different leaderboards and partitions share one fsync."""

    def __init__(self, database: SqliteDatabase, tasks: Tasks) -> None:
        self._database = database
        self._batcher: Batcher[_Request, Commit] = Batcher(
            self._commit_all, tasks, _EVENTS_PER_TRANSACTION
        )

    def commit(
        self, leaderboard: Leaderboard, partition: int, events: Sequence[Event]
    ) -> Awaitable[Commit]:
        return self._batcher.submit(_Request(leaderboard, partition, events), len(events))

    def _commit_all(
        self, requests: list[_Request], _: LetNextStart
    ) -> Awaitable[list[Commit | NotFound]]:
        return self._database.write(lambda tx: [_commit(tx, *request) for request in requests])


def _commit(
    tx: Transaction, leaderboard: Leaderboard, partition: int, events: Sequence[Event]
) -> Commit | NotFound:
    last_stamp = tx.value("lock_partition", leaderboard.id, partition)
    if last_stamp is None:
        return NotFound(f"leaderboard {quoted(leaderboard.name)} has been deleted")
    times, new_stamp = stamp(events, last_stamp)
    known = _known_events(tx, leaderboard, partition, events)

    board = Board(tx.value("board_of_period", leaderboard.id, ALL_TIME), leaderboard.id, ALL_TIME)
    tally = Tally(board)
    players = sorted({event[0] for event in events})
    tally.before = read_standings(tx, board.id, partition, players)
    routes = [Route([tally])] * len(events)

    outcomes, rows = settle(fold_for(leaderboard), events, times, routes, known)
    tx.bulk("insert_events", rows, 6, leaderboard.id, partition)
    if rows and new_stamp != last_stamp:
        tx.change("save_stamp", leaderboard.id, partition, new_stamp)
    return Commit(outcomes, [_save(tx, tally, partition)])


def _known_events(
    tx: Transaction, leaderboard: Leaderboard, partition: int, events: Sequence[Event]
) -> Known:
    identities: list[bytes] = []
    for event in events:
        identities += event[:2]
    known: Known = {}
    for first, (found,) in tx.bulk("known_events", identities, 2, leaderboard.id, partition):
        for number, points, subscore, at, _ in json.loads(found):
            known[events[first + number][:2]] = points, subscore, at
    return known


def _save(tx: Transaction, tally: Tally, partition: int) -> BoardChange:
    board_id = tally.board.id
    rows: list[bytes | bool] = []
    for player, standing in tally.changed.items():
        rows.append(player)
        rows += standing
    tx.bulk("save_standings", rows, 4, board_id, partition)

    head = tx.value("head", board_id, partition) or START
    removed, added = tally.key_changes()
    if not added:
        return BoardChange(tally, head, None)
    cursor = next_cursor(head)
    changes = msgpack.packb((removed, added))
    tx.change("insert_batch", board_id, partition, head, cursor, tx.tick, changes)
    tx.change("save_head", board_id, partition, cursor, tx.tick)
    return BoardChange(tally, cursor, Batch(partition, head, cursor, removed, added))
