"""Which copy of each shard a read goes to."""

import time
from collections.abc import Callable

from rankband.index.node import Nodes
from rankband.model.bands import BandTable, node_of

_AVOID_SECONDS = 0.5
_CHOICE_SECONDS = 0.1


class Sources(dict[int, str]):
    """The replica to read, by shard. Each is chosen when it is first needed."""

    def __init__(self, choose: Callable[[int], str]) -> None:
        self._choose = choose

    def __missing__(self, shard: int) -> str:
        return self.setdefault(shard, self._choose(shard))


class Copies:
    """Takes turns among the best copies: answering, not lately at fault, and in this zone."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._turn = 0
        self._avoided_until: dict[str, float] = {}
        self._chosen: dict[tuple[BandTable, int], Sources] = {}
        self._chosen_at = 0.0

    def avoid(self, node: str) -> None:
        self._avoided_until[node] = time.monotonic() + _AVOID_SECONDS
        self._chosen = {}

    def choose(self, table: BandTable) -> Sources:
        self._turn += 1
        first, now = self._turn % table.copies, time.monotonic()
        if now - self._chosen_at > _CHOICE_SECONDS:
            self._chosen, self._chosen_at = {}, now
        if (sources := self._chosen.get((table, first))) is None:

            def best(shard: int) -> str:
                # In one order, shards that lie on the same nodes are read in one visit.
                names = sorted(table.shards[shard])
                return min(names[first:] + names[:first], key=lambda name: self._demerit(name, now))

            sources = self._chosen[table, first] = Sources(best)
        return sources

    def _demerit(self, replica: str, now: float) -> tuple[bool, float, bool]:
        node, zone = self._nodes.by_name.get(node_of(replica)), self._nodes.access.zone
        if not (node and node.responsive):
            return True, 0, False
        return False, max(self._avoided_until.get(node.name, 0), now), node.entry.zone != zone != ""
