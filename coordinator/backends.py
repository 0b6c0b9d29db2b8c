"""What the leader and a router both work with."""

from dataclasses import dataclass

from coordinator.placement import Placement
from coordinator.registry import LayoutRegistry
from coordinator.topology import Topology
from rankband.archive.store import Store
from rankband.clock import Clock
from rankband.index.node import Nodes
from rankband.ledger import Ledger


@dataclass(frozen=True)
class Backends:
    ledger: Ledger
    nodes: Nodes
    topology: Topology
    registry: LayoutRegistry
    placement: Placement
    archive: Store
    clock: Clock
    # Whether other processes write too, so that what this one has seen is not all there is.
    is_cluster: bool

    @property
    def owner(self) -> str:
        """The start of this ledger's generation ids, so that two clusters can share a node."""
        return f"{self.ledger.id[:8]}-"
