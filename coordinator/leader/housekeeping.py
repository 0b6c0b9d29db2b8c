"""Clears away what nobody needs any more: retired generations, old batches and finished jobs."""

import time
from collections import defaultdict
from contextlib import suppress
from functools import partial

from coordinator.backends import Backends
from coordinator.leader.workers import Workers
from rankband.index import orphan_keys, replicas
from rankband.index.connection import ReplicaProblem
from rankband.index.node import Node
from rankband.ledger.catalog.feed import Catalog
from rankband.model.bands import BandTable, node_of
from rankband.model.layouts import Layout, layout_name

# Routers take their floor from a generation that they leave, until the feed has told them more.
_HANDOVER_SECONDS = 1.0
# A deposed leader can write after its successor's first sweep, so the next ones come soon.
_FIRST_SWEEP_PAUSE_SECONDS, _SWEEP_PAUSE_GROWTH, _SWEEP_SECONDS = 15, 4, 3600


class Housekeeping:
    def __init__(self, backends: Backends, catalog: Catalog, workers: Workers) -> None:
        self._backends = backends
        self._catalog = catalog
        self._workers = workers
        self._retired_at: dict[BandTable, float] = {}
        self._dropped_from: dict[BandTable, set[str]] = defaultdict(set)
        # By node: on which of its connections, when, and how long until the next.
        self._swept: dict[str, tuple[int, float, float]] = {}
        self._catalog_tick = 0
        self._head_ticks: dict[int, int] = {}

    async def drop_retired(self) -> None:
        now = time.monotonic()
        for name, layout in list(self._backends.registry.layouts.items()):
            for table in layout.retired:
                waited = now - self._retired_at.setdefault(table, now)
                if waited >= _HANDOVER_SECONDS or not layout.current:
                    with suppress(ReplicaProblem):
                        await self._drop(name, table)

    async def _drop(self, name: str, table: BandTable) -> None:
        """A node that is down keeps the table on the list, until it returns or is removed."""
        nodes, done = self._backends.nodes, self._dropped_from[table]
        layout = self._backends.registry.layout(name)
        if table not in layout.retired:
            return
        left = {one for one in table.replicas if node_of(one) in nodes.by_name} - done
        if reachable := {one for one in left if nodes.is_up(node_of(one))}:
            await replicas.drop(nodes, table, reachable, layout.current)
            done |= reachable
        if left == reachable:
            await self._backends.registry.change_layout(name, partial(Layout.forget, dropped=table))
            self._retired_at.pop(table, None)
            self._dropped_from.pop(table, None)

    async def sweep_nodes(self) -> None:
        """Each node when it may have restarted, and then ever more rarely."""
        for node in list(self._backends.nodes.by_name.values()):
            connection, now = node.connections_made, time.monotonic()
            swept_on, swept_at, pause = self._swept.get(node.name, (0, 0, 0))
            if node.up and (connection != swept_on or now - swept_at > pause):
                longer = min(pause * _SWEEP_PAUSE_GROWTH, _SWEEP_SECONDS)
                pause = longer if connection == swept_on else _FIRST_SWEEP_PAUSE_SECONDS
                with suppress(ReplicaProblem):
                    await self._sweep(node)
                    self._swept[node.name] = connection, now, pause

    async def _sweep(self, node: Node) -> None:
        known: set[str] = set()
        async for found in orphan_keys.keys_by_root(node, self._backends.owner):
            if found.keys() - known:
                # A replica is on record before its first key exists, so this settles it.
                await self._catalog.refresh()
                layouts = self._backends.registry.layouts.values()
                tables = (t for one in layouts for t in (one.current, one.loading, *one.retired))
                known = {replicas.root_of(t, name) for t in tables if t for name in t.replicas}
            if unknown := [key for name in found.keys() - known for key in found[name]]:
                await orphan_keys.remove(node, unknown)

    async def prune_catalog(self) -> None:
        """Removes what was already finished at the last call."""
        through, self._catalog_tick = self._catalog_tick, self._catalog.tick
        await self._backends.ledger.jobs.prune(through)
        await self._backends.ledger.records.prune(through)
        await self._backends.ledger.profiles.prune_invalidations(through)
        await self._backends.ledger.moderation.prune_erasures(self._backends.clock())

    async def prune_batches(self, server: int) -> None:
        """Removes those whose commits had begun at the last call."""
        catalog, registry = self._catalog, self._backends.registry
        through, position = self._head_ticks.get(server, 0), catalog.head_positions.get(server)
        self._head_ticks[server] = position.heads if position else 0
        # A board that is being loaded or verified needs the batches since its snapshot.
        pinned = self._workers.busy_board_ids() | {
            board.id
            for board in catalog.boards.values()
            if registry.layout(
                layout_name(catalog.leaderboards[board.leaderboard_id], board)
            ).loading
        }
        await self._backends.ledger.standings.prune_batches(server, through, pinned)
