"""The transaction that records events, folds them into standings and appends change batches."""

import json
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgpack

from rankband.batcher import Batcher, LetNextStart
from rankband.errors import NotFound, quoted
from rankband.ledger.backlog import Backlog, Target
from rankband.ledger.sqlite import Transaction
from rankband.ledger.standings import read_standings
from rankband.model.changes import START, Batch, next_cursor
from rankband.model.fold import fold_for
from rankband.model.rules import ALL_TIME, Board, Leaderboard
from rankband.model.settle import Event, Outcome, Route, Stored, Tally, identities_of, settle, stamp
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

    def __init__(self, backlog: Backlog, tasks: Tasks) -> None:
        self._backlog = backlog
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
        return self._backlog.write(lambda tx: [self._commit(tx, *one) for one in requests])

    def _commit(
        self, tx: Transaction, leaderboard: Leaderboard, partition: int, events: Sequence[Event]
    ) -> Commit | NotFound:
        last_stamp = tx.value("lock_partition", leaderboard.id, partition)
        if last_stamp is None:
            return NotFound(f"leaderboard {quoted(leaderboard.name)} has been deleted")
        times, new_stamp = stamp(events, last_stamp)
        identities = identities_of(events)
        target = "insert_events", leaderboard.id, partition
        known = self._known_events(tx, target, identities)

        board_id = tx.value("board_of_period", leaderboard.id, ALL_TIME)
        tally = Tally(Board(board_id, leaderboard.id, ALL_TIME))
        self._read_standings(tx, tally, partition, [event[0] for event in events])
        routes = [Route([tally])] * len(events)

        outcomes, new = settle(fold_for(leaderboard), events, identities, times, routes, known)
        self._backlog.add(tx, target, new)
        if new and new_stamp != last_stamp:
            tx.change("save_stamp", leaderboard.id, partition, new_stamp)
        return Commit(outcomes, [self._save(tx, tally, partition)])

    def _known_events(self, tx: Transaction, target: Target, identities: list[bytes]) -> Stored:
        known, others = self._backlog.find(target, identities)
        for first, (found,) in tx.bulk("known_events", others, 1, *target[1:]):
            for number, *row in json.loads(found):
                known[others[first + number]] = tuple(row)
        return known

    def _read_standings(
        self, tx: Transaction, tally: Tally, partition: int, players: list[bytes]
    ) -> None:
        recent, others = self._backlog.find(("save_standings", tally.board.id, partition), players)
        tally.before = read_standings(tx, tally.board.id, partition, others) | recent

    def _save(self, tx: Transaction, tally: Tally, partition: int) -> BoardChange:
        board_id = tally.board.id
        self._backlog.add(tx, ("save_standings", board_id, partition), tally.changed)
        head = tx.value("head", board_id, partition) or START
        removed, added = tally.key_changes()
        if not added:
            return BoardChange(tally, head, None)
        cursor = next_cursor(head)
        changes = msgpack.packb((removed, added))
        tx.change("insert_batch", board_id, partition, head, cursor, tx.tick, changes)
        tx.change("save_head", board_id, partition, cursor, tx.tick)
        return BoardChange(tally, cursor, Batch(partition, head, cursor, removed, added))
