"""The transaction that records events, folds them into standings and appends change batches."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import msgpack
from cachetools import LRUCache

from rankband.batcher import Batcher, LetNextStart
from rankband.errors import NotFound
from rankband.ledger.catalog import rows
from rankband.ledger.catalog.boards import BoardStore
from rankband.ledger.catalog.feed import Catalog
from rankband.ledger.catalog.outages import is_overdue
from rankband.ledger.commit.catalog_cache import CachedCatalog, CommitCatalog
from rankband.ledger.commit.homes import at_home
from rankband.ledger.commit.partition_reads import PartitionReads, members_read_for
from rankband.ledger.commit.routing import Routing
from rankband.ledger.commit.seats import Seats, within_the_present
from rankband.ledger.database import Transaction
from rankband.ledger.priority import urgently
from rankband.ledger.servers import Servers
from rankband.model.boards import Board
from rankband.model.changes import START, Batch, next_cursor
from rankband.model.duplicates import identities_of
from rankband.model.events import Event, StoredEvent, resume_stamps, stamp
from rankband.model.recording import BoardUpdate, Outcome, Route, record_events
from rankband.model.rules import Leaderboard
from rankband.tasks import Tasks

REMEMBERED_PARTITIONS = 20_000


@dataclass(frozen=True, slots=True)
class BoardChange:
    update: BoardUpdate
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
        self._cached: LRUCache[tuple[bytes, int], CachedCatalog] = LRUCache(REMEMBERED_PARTITIONS)
        self._tasks = Tasks()
        self._pulse_kept_at: dict[int, int] = {}
        self._pulses: dict[int, Batcher[int, None]] = {}

    async def commit(
        self,
        known: Leaderboard,
        partition: int,
        events: Sequence[Event],
        now: int,
        feed: Catalog | None = None,
    ) -> Commit:
        """On PostgreSQL, the caller's `feed` lets most commits do without a lock."""
        server = known.servers[partition]
        # The leader keeps the pulse. While it does not, commits do, before they lock anything.
        pulses = self._pulse_kept_at.get(server, 0), feed.home.pulses.get(server, 0) if feed else 0
        if all(is_overdue(pulse, now) for pulse in pulses):
            if server not in self._pulses:
                keep = partial(self._keep_pulse, server)
                self._pulses[server] = Batcher(keep, self._tasks, REMEMBERED_PARTITIONS)
            await self._pulses[server].submit(now)
        return await self._commit(known, partition, events, now, feed)

    async def close(self) -> None:
        await self._tasks.stop()

    async def _keep_pulse(self, server: int, times: list[int], _: LetNextStart) -> list[None]:
        if is_overdue(self._pulse_kept_at.get(server, 0), now := times[-1]):
            with urgently():
                await BoardStore(self._servers).keep_pulse(server, now)
            self._pulse_kept_at[server] = now
        return [None] * len(times)

    async def _commit(
        self,
        known: Leaderboard,
        partition: int,
        events: Sequence[Event],
        now: int,
        feed: Catalog | None,
    ) -> Commit:
        """With the partition locked."""
        servers, server = self._servers, known.servers[partition]
        cached = self._cached.get((known.incarnation, partition))

        def work(tx: Transaction) -> tuple[Commit, CachedCatalog] | None:
            catalog = CommitCatalog(servers, tx, known, partition)
            for last_stamp, epoch in tx.rows("lock_partition", known.id, partition):
                try:
                    recalled = catalog.recall(cached, epoch)
                except NotFound:
                    # Not raised, since other leaderboards' commits may share the transaction.
                    break
                reads = PartitionReads(tx, known.id, partition)
                return record(reads, catalog, events, last_stamp, now), recalled
            return None

        if (done := await servers[server].write_partitions(work, len(events))) is None:
            raise rows.unknown_leaderboard(known.name)
        commit, self._cached[known.incarnation, partition] = done
        return commit


def record(
    reads: PartitionReads,
    catalog: CommitCatalog,
    events: Sequence[Event],
    last_stamp: int,
    now: int,
) -> Commit:
    # The router's copy may not have the latest rollover or grace yet.
    leaderboard, tx, partition = catalog.leaderboard, reads.tx, reads.partition
    # No stamp goes back into a season that a rollover has ended.
    season_start = leaderboard.rollovers[-1][1] if leaderboard.rollovers else 0
    times, new_stamp = stamp(events, max(resume_stamps(last_stamp, now), season_start))
    if leaderboard.league:
        times = within_the_present(leaderboard, events, times, new_stamp)
    identities = identities_of(events)
    known = reads.known_events(identities)
    banned, erased, merged = catalog.moderation(events, identities, reads.suspects(events))
    if leaderboard.has_homes:
        events = at_home(reads, catalog, events)

    # As of the first arrival, so that waiting for this commit makes no event late.
    routing = Routing(catalog, events[0].arrived_at, leaderboard.horizon(now))
    routes = routing.route_all(events, identities, times, known, erased, merged)
    _read_standings(reads, leaderboard, events, identities, routes, known)
    routed = zip(events, identities, times, routes, strict=True)
    context = known, routing.of_twin, banned, erased
    if leaderboard.has_seats:
        seats, listed = Seats(reads, catalog, routing.updates, banned, new_stamp), list(routed)
        seats.load((event, route) for event, id, _, route in listed if id not in known)
        # A late event may change the division of a player who is seated by this very commit.
        order = sorted(range(len(listed)), key=lambda at: listed[at][3].period_start)
        found, new = record_events(leaderboard, map(listed.__getitem__, order), *context, seats)
        outcomes = list(map(dict(zip(order, found, strict=True)).__getitem__, range(len(order))))
        new_seats, new_stamp = seats.save()
        new |= new_seats
    else:
        outcomes, new = record_events(leaderboard, routed, *context, None)

    tx.store(("insert_events", leaderboard.id, partition), new)
    if new:
        # Even the same stamp, since on PostgreSQL this gives the partition a new version.
        tx.append("save_stamp", leaderboard.id, partition, new_stamp)
    heads = reads.heads(routing.updates)
    changes = [
        _save(tx, update, partition, heads.get(id, START)) for id, update in routing.updates.items()
    ]
    return Commit(outcomes, [change for change in changes if change.update.board.is_indexed])


def _read_standings(
    reads: PartitionReads,
    leaderboard: Leaderboard,
    events: Sequence[Event],
    identities: Sequence[bytes],
    routes: Sequence[Route],
    known: dict[bytes, StoredEvent],
) -> None:
    by_route: dict[Route, list[bytes]] = defaultdict(list)
    for event, identity, route in zip(events, identities, routes, strict=True):
        if leaderboard.names_groups:
            groups = known.get(identity, event).groups
            by_route[route] += members_read_for(leaderboard, event.player, groups)
        else:
            by_route[route].append(event.player)
    by_update: dict[BoardUpdate, list[bytes]] = defaultdict(list)
    for route, players in by_route.items():
        for update in route.updates:
            if update.board.has_standings:
                by_update[update] += players
    for update, players in by_update.items():
        update.before = reads.standings(update.board.id, players)


def _save(tx: Transaction, update: BoardUpdate, partition: int, head: bytes) -> BoardChange:
    board = update.board
    if not update.changed:
        return BoardChange(update, head, None)
    tx.store(("save_standings", board.id, partition), update.changed)
    batch = save_changes(tx, board, partition, head, *update.key_changes())
    return BoardChange(update, batch.cursor, batch)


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
