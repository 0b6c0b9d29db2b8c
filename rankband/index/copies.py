"""Which copy of each shard a read goes to."""

import time

from rankband.index.node import Nodes
from rankband.model.bands import BandTable

_AVOID_SECONDS = 0.5


class Copies:
    """Takes turns among the best copies: answering, not lately at fault, and in this zone."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._turn = 0
        self._avoided_until: dict[str, float] = {}

    def avoid(self, name: str) -> None:
        self._avoided_until[name] = time.monotonic() + _AVOID_SECONDS

    def choose(self, table: BandTable) -> list[str]:
        if table.copies == 1:
            return [name for (name,) in table.shards]
        self._turn += 1
        first, now = self._turn % table.copies, time.monotonic()
        demerits = {name: self._demerit(name, now) for name in table.nodes}
        return [
            min(shard[first:] + shard[:first], key=demerits.__getitem__) for shard in table.shards
        ]

    def _demerit(self, name: str, now: float) -> tuple[bool, float, bool]:
        node, zone = self._nodes.by_name.get(name), self._nodes.access.zone
        if not (node and node.responsive):
            return True, 0, False
        return False, max(self._avoided_until.get(name, 0), now), node.entry.zone != zone != ""
