"""Which nodes new generations go on, and which boards must move because the nodes have changed."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager

from band_rebalancer import plan
from rankband.errors import FailedPrecondition, Unavailable
from rankband.index.node import Node, Nodes
from rankband.model.bands import BandTable, node_of
from rankband.model.roster import NodeEntry, NodeState

# The wait before replacing the last copy of a shard, which only has to outlast a quick restart.
_LAST_COPY_SECONDS = 2.0
# With ids of ordinary length.
_BYTES_PER_PLAYER = 160


class Placement:
    def __init__(self, nodes: Nodes, copies: int, replace_after_seconds: float | None) -> None:
        """Without `replace_after_seconds`, a node that is down is waited for."""
        self._nodes = nodes
        self.copies = copies
        self._promised = Counter[str]()
        self._replace_after_seconds = replace_after_seconds

    def candidates(self) -> list[NodeEntry]:
        waits = self._replace_after_seconds is None
        usable = [node for node in self._eligible() if node.responsive or waits]
        if not usable:
            raise Unavailable("no node is up")
        # Full nodes only if all are, and then the load says what room it lacks.
        with_room = [node for node in usable if not node.is_full]
        return [node.entry for node in with_room or usable]

    def situation(self) -> object:
        """Every board needs a look when this changes."""
        return [
            (
                node.entry,
                node.connections_made,
                node.is_full,
                self._is_dead(node),
                self._is_dead(node, True),
            )
            for node in self._nodes.by_name.values()
        ]

    def has_lost_nodes(self, table: BandTable) -> bool:
        nodes = self._nodes.by_name
        return any(name not in nodes or self._is_dead(nodes[name]) for name in table.nodes) or any(
            all(self._is_dead(nodes[node_of(name)], last_copy=True) for name in shard)
            for shard in table.shards
        )

    def is_outdated(self, table: BandTable) -> bool:
        eligible = {node.name: node for node in self._eligible()}
        if not eligible.keys() >= set(table.nodes):
            return True
        if not all(node.takes_writes for node in eligible.values()):
            # It may be back in a moment, or be given up.
            return False
        copies = min(self.copies, len(eligible))
        zones = min(copies, len({plan.zone_of(node.entry) for node in eligible.values()}))
        return (table.band_count > 1 and table.planned_nodes != len(eligible)) or any(
            len(shard) != copies
            or len({plan.zone_of(eligible[node_of(name)].entry) for name in shard}) < zones
            for shard in table.shards
        )

    @asynccontextmanager
    async def room_for(
        self, table: BandTable, players: int, names: Collection[str]
    ) -> AsyncIterator[None]:
        """A load that filled a node would stop the boards that it already serves."""
        per_shard = players * _BYTES_PER_PLAYER // len(table.shards)
        needs = Counter[str]()
        for replica in names:
            needs[node_of(replica)] += per_shard * len(table.shards_on[replica])
        nodes = [self._nodes.by_name[name] for name in needs]
        await asyncio.gather(*(node.read_info() for node in nodes if needs[node.name]))
        for node in nodes:
            if node.memory_limit:
                name, needed = node.name, needs[node.name]
                free = node.memory_limit - int(node.info["used_memory"])
                if needed > free:
                    raise FailedPrecondition(
                        f"{name} has {max(free, 0) / 1e6:,.0f} MB free, and its share of the board"
                        f" needs about {needed / 1e6:,.0f} MB; raise its maxmemory or add a node"
                    )
                if needed > free - self._promised[name]:
                    raise Unavailable(f"{name} has no room until its other loads have ended")
        self._promised += needs
        try:
            yield
        finally:
            self._promised -= needs

    def _eligible(self) -> Sequence[Node]:
        return [
            node
            for node in self._nodes.by_name.values()
            if node.entry.state is NodeState.ACTIVE and not self._is_dead(node)
        ]

    def _is_dead(self, node: Node, last_copy: bool = False) -> bool:
        if node.takes_writes or (patience := self._replace_after_seconds) is None:
            return False
        if node.is_full and not self._has_room_elsewhere():
            return False
        patience = min(patience, _LAST_COPY_SECONDS) if last_copy else patience
        return time.monotonic() - node.failing_since > patience

    def _has_room_elsewhere(self) -> bool:
        nodes = self._nodes.by_name.values()
        return any(node.takes_writes and node.entry.state is NodeState.ACTIVE for node in nodes)
