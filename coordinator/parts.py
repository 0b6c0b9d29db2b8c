"""What the leader and a router both work with."""

from dataclasses import dataclass

from coordinator.topology import Topology
from rankband.archive.store import Store
from rankband.clock import Clock
from rankband.index.node import Nodes
from rankband.ledger import Ledger


@dataclass(frozen=True)
class Parts:
    ledger: Ledger
    nodes: Nodes
    topology: Topology
    archive: Store
    clock: Clock
