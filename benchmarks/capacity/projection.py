"""Works out the machines for a demand from three measured setups. No I/O."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.capacity.measurements import COPIES, MIX, REBALANCE, Cost, Measurement
from shard_router.admin.partitions import STANDINGS_PER_PARTITION

GIB = 1 << 30
# How much of a core or a link is planned for, and how much of a machine's memory.
BUSY_SHARE, MEMORY_SHARE = 0.6, 0.75
# A rebalance holds the board twice.
_GENERATIONS = 2
KEPT_DAYS = 2
# Pruning follows within a tenth of that.
_KEPT_SECONDS = 1.1 * KEPT_DAYS * 86_400


class Demand(NamedTuple):
    calls_per_second: float
    write_share: float
    # Of reads about one player.
    rank_share: float
    players: int


class Machine(NamedTuple):
    cores: int
    memory_bytes: int
    network_bytes_per_second: float


@dataclass(frozen=True)
class Tier:
    """What all processes on one kind of machine use together."""

    busy_cores: float
    memory_bytes: float
    network_bytes_per_second: float
    # 0 for PostgreSQL, which is one server a machine. The others take a core each.
    processes: int = 0

    def machines(self, machine: Machine) -> dict[str, int]:
        """How many each resource calls for."""
        needs = {
            "cores": max(self.processes, self.busy_cores / BUSY_SHARE) / machine.cores,
            "memory": self.memory_bytes / MEMORY_SHARE / machine.memory_bytes,
            "network": self.network_bytes_per_second
            / BUSY_SHARE
            / machine.network_bytes_per_second,
        }
        return {resource: math.ceil(need) for resource, need in needs.items()}


@dataclass(frozen=True)
class Projection:
    routers: int
    nodes: int
    partitions: int
    tiers: dict[str, Tier]
    # A node has one thread, so over 1 it falls behind.
    node_cores: dict[str, float]
    rebalance_seconds: float
    event_bytes_per_hour: float
    log_bytes_per_second: float
    # With a `keep_events` of KEPT_DAYS, as if the rate never fell.
    ledger_disk_bytes: float


def project(
    wide: Measurement, small: Measurement, large: Measurement, demand: Demand
) -> Projection:
    """A call costs what it does on `wide`, times its rise from `small` to `large`.

    Those two differ only in their players. The projected cluster has the nodes of `wide`.
    """
    assert wide.hot_node
    rate, players, nodes = demand.calls_per_second, demand.players, wide.setup.nodes
    writes_per_second, footprint = rate * demand.write_share, large.footprint

    def used(cost: Cost) -> float:
        growth = large.loads[MIX].costs[cost] / small.loads[MIX].costs[cost]
        return rate * wide.loads[MIX].costs[cost] * max(growth, 1)

    rebalance = large.moves[REBALANCE]
    moved = large.setup.players / rebalance.seconds
    router_cores, node_cores = used(Cost.ROUTER_CPU) / 1e6, used(Cost.NODE_CPU) / 1e6
    routers, load_cores = math.ceil(router_cores / BUSY_SHARE), moved * rebalance.node_micros / 1e6
    # What one process sends to another is on the links of both.
    links = Cost.CALLER_BYTES, Cost.LEDGER_BYTES, *[Cost.PEER_BYTES, Cost.NODE_BYTES] * 2
    hot_micros = wide.hot_node.write_micros * demand.write_share
    hot_micros += wide.hot_node.rank_micros * demand.rank_share
    return Projection(
        routers,
        nodes,
        math.ceil(writes_per_second / STANDINGS_PER_PARTITION),
        tiers={
            # Routers need cores and nodes memory, so they share machines.
            "routers and nodes": Tier(
                router_cores + node_cores + load_cores,
                routers * footprint.router_memory_bytes
                + players * COPIES * _GENERATIONS * footprint.node_bytes_per_copy,
                sum(map(used, links)) + moved * rebalance.network_bytes,
                routers + nodes,
            ),
            # The standings were in memory when the costs were measured, so they must stay there.
            "ledger": Tier(
                used(Cost.LEDGER_CPU) / 1e6,
                players * footprint.standing_bytes,
                used(Cost.LEDGER_BYTES),
            ),
        },
        node_cores={
            "each node": node_cores / nodes,
            "each node in a rebalance": (node_cores + load_cores) / nodes,
            "the busiest node at 00:15": node_cores / nodes + rate * hot_micros / 1e6,
        },
        rebalance_seconds=players / moved,
        event_bytes_per_hour=3600 * writes_per_second * footprint.event_bytes,
        log_bytes_per_second=used(Cost.LOG_BYTES) + rate * large.loads[MIX].page_image_bytes,
        ledger_disk_bytes=players * footprint.standing_bytes
        # Each player also has a row that tells of their pruned events.
        + (players + _KEPT_SECONDS * writes_per_second) * footprint.event_bytes,
    )
