"""The transaction that records events, folds them into standings and appends change batches."""

import json
from collections import defaultdict
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgpack
from cachetools import LRUCache

from rankband.batcher import Batcher, LetNextStart
from rankband.errors import NotFound
from rankband.ledger import rows
from rankband.ledger.backlog import Backlog, Target
from rankband.ledger.outages import keep_pulse
from rankband.ledger.routing import Routing
from rankband.ledger.sqlite import Transaction
from rankband.ledger.standings import read_standings
from rankband.model.changes import START, Batch, next_cursor
from rankband.model.fold import fold_for
from rankband.model.rules import Leaderboard
from rankband.model.settle import (
    Event,
    Outcome,
    Route,
    StoredEvent,
    Tally,
    identities_of,
    resume_stamps,
    settle,
    stamp,
)
from rankband.tasks import Tasks

_CACHED_LEADERBOARDS = 20_000
_EVENTS_PER_TRANSACTION = 20_000


@dataclass(frozen=True, slots=True)
class BoardChange:
    tally: Tally
    # The (board, partition)'s cursor after the commit, and the batch that moved it, if one did.
    head: bytes
    batch: Batch | None


class Commit(NamedTuple):
    outcomes: list[Outcome]
    # Of the boards that are on the nodes.
    changes: list[BoardChange]


class _Request(NamedTuple):
    leaderboard: Leaderboard
    partition: int
    events: Sequence[Event]
    now: int


class Committer:
    """Lets the commits of different leaderboards and partitions share one fsync."""

    def __init__(self, backlog: Backlog, tasks: Tasks) -> None:
        self._backlog = backlog
        self._leaderboards: LRUCache[tuple[int, int], Leaderboard] = LRUCache(_CACHED_LEADERBOARDS)
        self._batcher: Batcher[_Request, Commit] = Batcher(
            self._commit_all, tasks, _EVENTS_PER_TRANSACTION
        )

    def commit(
        self, leaderboard: Leaderboard, partition: int, events: Sequence[Event], now: int
    ) -> Awaitable[Commit]:
        return self._batcher.submit(_Request(leaderboard, partition, events, now), len(events))

    def _commit_all(
        self, requests: list[_Request], _: LetNextStart
    ) -> Awaitable[list[Commit | NotFound]]:
        return self._backlog.write(lambda tx: [self._commit(tx, *one) for one in requests])

    def _commit(
        self,
        tx: Transaction,
        leaderboard: Leaderboard,
        partition: int,
        events: Sequence[Event],
        now: int,
    ) -> Commit | NotFound:
        locked = tx.rows("lock_partition", leaderboard.id, partition)
        if not locked:
            return rows.unknown_leaderboard(leaderboard.name)
        [(last_stamp, rules_tick)] = locked
        leaderboard = self._as_of_this_commit(tx, leaderboard, rules_tick)
        keep_pulse(tx, now)
        # No stamp goes back into a season that a rollover has ended.
        season_start = leaderboard.rollovers[-1][1] if leaderboard.rollovers else 0
        times, new_stamp = stamp(events, max(resume_stamps(last_stamp, now), season_start))
        identities = identities_of(events)
        target = "insert_events", leaderboard.id, partition
        known = self._known_events(tx, target, identities)

        # As of the first arrival, so that waiting for this commit makes no event late.
        routing = Routing(tx, leaderboard, now=events[0][5])
        routes = routing.route_all(events, identities, times, known)
        self._read_standings(tx, partition, events, routes)
        routed = zip(events, identities, times, routes, strict=True)
        outcomes, new = settle(fold_for(leaderboard), routed, known, routing.of_twin)

        self._backlog.add(tx, target, new)
        if new and new_stamp != last_stamp:
            tx.change("save_stamp", leaderboard.id, partition, new_stamp)
        changes = [self._save(tx, tally, partition) for tally in routing.tallies.values()]
        return Commit(outcomes, [change for change in changes if change.tally.board.is_indexed])

    def _as_of_this_commit(self, tx: Transaction, known: Leaderboard, tick: int) -> Leaderboard:
        """The router's copy may not have the latest rollover or grace yet."""
        key = known.id, tick
        if key not in self._leaderboards:
            self._leaderboards[key] = rows.latest_of(tx, known)
        return self._leaderboards[key]

    def _known_events(
        self, tx: Transaction, target: Target, identities: list[bytes]
    ) -> dict[bytes, StoredEvent]:
        known, others = self._backlog.find(target, identities)
        for first, (found,) in tx.bulk("known_events", others, 1, *target[1:]):
            for number, *row in json.loads(found):
                known[others[first + number]] = tuple(row)
        return known

    def _read_standings(
        self, tx: Transaction, partition: int, events: Sequence[Event], routes: Sequence[Route]
    ) -> None:
        by_route: dict[Route, list[bytes]] = defaultdict(list)
        for event, route in zip(events, routes, strict=True):
            by_route[route].append(event[0])
        by_tally: dict[Tally, list[bytes]] = defaultdict(list)
        for route, players in by_route.items():
            for tally in route.tallies:
                if tally.board.has_standings:
                    by_tally[tally] += players
        for tally, players in by_tally.items():
            target = "save_standings", tally.board.id, partition
            recent, others = self._backlog.find(target, players)
            tally.before = read_standings(tx, tally.board.id, partition, others) | recent

    def _save(self, tx: Transaction, tally: Tally, partition: int) -> BoardChange:
        board = tally.board
        head = tx.value("head", board.id, partition) or START
        if not tally.changed:
            return BoardChange(tally, head, None)
        self._backlog.add(tx, ("save_standings", board.id, partition), tally.changed)
        removed, added = tally.key_changes()
        cursor = next_cursor(head)
        tx.change("save_head", board.id, partition, cursor, len(added) - len(removed), tx.tick)
        if board.is_indexed:
            changes = msgpack.packb((removed, added))
            tx.change("insert_batch", board.id, partition, head, cursor, tx.tick, changes)
        return BoardChange(tally, cursor, Batch(partition, head, cursor, removed, added))
