"""The transaction that records events, folds them into standings and appends change batches."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import msgpack
from cachetools import LRUCache

from rankband.clock import SECOND_US
from rankband.errors import NotFound
from rankband.ledger import rows
from rankband.ledger.database import Rows, Transaction
from rankband.ledger.outages import keep_pulse
from rankband.ledger.routing import Routing
from rankband.ledger.servers import Servers
from rankband.ledger.standings import read_standings
from rankband.ledger.view import CatalogView, Memory
from rankband.model.boards import Board
from rankband.model.changes import START, Batch, next_cursor
from rankband.model.fold import fold_for
from rankband.model.rules import Leaderboard
from rankband.model.settle import (
    ARRIVED_AT,
    PLAYER,
    Event,
    Outcome,
    Route,
    Tally,
    identities_of,
    resume_stamps,
    settle,
    stamp,
)

_REMEMBERED_PARTITIONS = 20_000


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


class Committer:
    def __init__(self, servers: Servers) -> None:
        self._servers = servers
        self._memories: LRUCache[tuple[bytes, int], Memory] = LRUCache(_REMEMBERED_PARTITIONS)
        self._pulse_kept_at: dict[int, int] = {}

    async def commit(
        self, known: Leaderboard, partition: int, events: Sequence[Event], now: int
    ) -> Commit:
        servers, server = self._servers, known.servers[partition]
        memory = self._memories.get((known.incarnation, partition))
        pulse_is_due = abs(now - self._pulse_kept_at.get(server, 0)) >= SECOND_US

        def work(tx: Transaction) -> tuple[Commit, Memory] | None:
            view = CatalogView(servers, tx, known, partition)
            for last_stamp, epoch in tx.rows("lock_partition", known.id, partition):
                try:
                    recalled = view.recall(memory, epoch)
                except NotFound:
                    # Not raised, since other leaderboards' commits may share the transaction.
                    break
                if pulse_is_due:
                    tx.beside(servers.edit, partial(keep_pulse, server=server, now=now))
                return _commit(tx, view, partition, events, last_stamp, now), recalled
            return None

        if (done := await servers[server].hold(work, len(events))) is None:
            raise rows.unknown_leaderboard(known.name)
        if pulse_is_due:
            self._pulse_kept_at[server] = now
        commit, self._memories[known.incarnation, partition] = done
        return commit


def _commit(
    tx: Transaction,
    view: CatalogView,
    partition: int,
    events: Sequence[Event],
    last_stamp: int,
    now: int,
) -> Commit:
    # The router's copy may not have the latest rollover or grace yet.
    leaderboard = view.leaderboard
    # No stamp goes back into a season that a rollover has ended.
    season_start = leaderboard.rollovers[-1][1] if leaderboard.rollovers else 0
    times, new_stamp = stamp(events, max(resume_stamps(last_stamp, now), season_start))
    identities = identities_of(events)
    target = "insert_events", leaderboard.id, partition
    known = tx.find(target, identities, partial(read_events, leaderboard.id, partition))
    banned, erased = view.moderation(events, identities)

    # As of the first arrival, so that waiting for this commit makes no event late.
    routing = Routing(view, now=events[0][ARRIVED_AT])
    routes = routing.route_all(events, identities, times, known, erased)
    _read_standings(tx, partition, events, routes)
    routed = zip(events, identities, times, routes, strict=True)
    outcomes, new = settle(fold_for(leaderboard), routed, known, routing.of_twin, banned, erased)

    tx.store(target, new)
    if new and new_stamp != last_stamp:
        tx.append("save_stamp", leaderboard.id, partition, new_stamp)
    heads = read_heads(tx, routing.tallies, partition)
    changes = [
        _save(tx, tally, partition, heads.get(id, START)) for id, tally in routing.tallies.items()
    ]
    return Commit(outcomes, [change for change in changes if change.tally.board.is_indexed])


def read_events(
    leaderboard_id: int, partition: int, identities: list[bytes], tx: Transaction
) -> Rows:
    return {
        identities[number]: (*row, bytes.fromhex(metadata), state)
        for (found,) in tx.keyed("known_events", identities, leaderboard_id, partition)
        for number, *row, metadata, state in json.loads(found)
    }


def _read_standings(
    tx: Transaction, partition: int, events: Sequence[Event], routes: Sequence[Route]
) -> None:
    by_route: dict[Route, list[bytes]] = defaultdict(list)
    for event, route in zip(events, routes, strict=True):
        by_route[route].append(event[PLAYER])
    by_tally: dict[Tally, list[bytes]] = defaultdict(list)
    for route, players in by_route.items():
        for tally in route.tallies:
            if tally.board.has_standings:
                by_tally[tally] += players
    for tally, players in by_tally.items():
        where = tally.board.id, partition
        tally.before = tx.find(("save_standings", *where), players, partial(read_standings, *where))


def _save(tx: Transaction, tally: Tally, partition: int, head: bytes) -> BoardChange:
    board = tally.board
    if not tally.changed:
        return BoardChange(tally, head, None)
    tx.store(("save_standings", board.id, partition), tally.changed)
    batch = save_changes(tx, board, partition, head, *tally.key_changes())
    return BoardChange(tally, batch.cursor, batch)


def read_heads(tx: Transaction, board_ids: Iterable[int], partition: int) -> dict[int, bytes]:
    return dict(tx.rows("heads_on_partition", json.dumps(list(board_ids)), partition))


def save_changes(
    tx: Transaction,
    board: Board,
    partition: int,
    head: bytes,
    removed: list[bytes],
    added: list[bytes],
) -> Batch:
    """Moves the head on, and appends the change batch if the board is on the nodes."""
    cursor = next_cursor(head)
    tx.append("save_head", board.id, partition, cursor, len(added) - len(removed))
    if board.is_indexed:
        changes = msgpack.packb((removed, added))
        tx.append("insert_batch", board.id, partition, head, cursor, changes)
    return Batch(partition, head, cursor, removed, added)
