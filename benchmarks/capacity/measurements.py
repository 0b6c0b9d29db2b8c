"""What is measured of one cluster at one size, and the file that keeps it."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from pydantic import TypeAdapter

ROUTERS = 2
COPIES = 2
CALLERS_PER_ROUTER = 128
BANDS_PER_NODE = 8
WRITES, MIX = "SubmitScore", "the scenario's mix"
REBALANCE = "a rebalance"


class Cost(StrEnum):
    """Of one call, summed over the processes of a kind. Network bytes are of both directions."""

    ROUTER_CPU = "routers, µs"
    NODE_CPU = "nodes, µs"
    LEDGER_CPU = "ledger, µs"
    SCRIPTS = "scripts run"
    CALLER_BYTES = "to callers, B"
    PEER_BYTES = "between routers, B"
    NODE_BYTES = "to nodes, B"
    LEDGER_BYTES = "to the ledger, B"
    LOG_BYTES = "WAL records, B"


@dataclass(frozen=True)
class Setup:
    nodes: int
    partitions: int
    players: int

    @property
    def copies(self) -> int:
        return min(COPIES, self.nodes)


@dataclass(frozen=True)
class Load:
    calls_per_second: float
    costs: dict[Cost, float]
    # Whole pages in the WAL, for each call. They follow the checkpoints.
    page_image_bytes: float
    commits_per_second: float


@dataclass(frozen=True)
class Footprint:
    node_bytes_per_copy: float
    standing_bytes: float
    event_bytes: float
    router_memory_bytes: int


@dataclass(frozen=True)
class MoveCost:
    """A rebalance, or a change of nodes."""

    seconds: float
    # Of all nodes together, over what they held before.
    peak_memory: float
    # These are for each player on the board.
    node_micros: float
    leader_micros: float
    network_bytes: float


@dataclass(frozen=True)
class HotNode:
    """The busiest node of a daily board in its first minutes, where a win is worth one point."""

    share_of_inserts: float
    # What it spends on each beyond what the average node does.
    write_micros: float
    rank_micros: float


@dataclass(frozen=True)
class Measurement:
    setup: Setup
    loads: dict[str, Load]
    footprint: Footprint
    moves: dict[str, MoveCost]
    hot_node: HotNode | None


_FILE = TypeAdapter(list[Measurement])


def read(path: Path) -> dict[Setup, Measurement]:
    found = _FILE.validate_json(path.read_bytes()) if path.exists() else []
    return {one.setup: one for one in found}


def add(path: Path, measurement: Measurement) -> None:
    """It takes the place of an earlier one of the same setup."""
    kept = read(path) | {measurement.setup: measurement}
    path.with_suffix(".new").write_bytes(_FILE.dump_json(list(kept.values()), indent=1) + b"\n")
    path.with_suffix(".new").replace(path)
