"""Works out the machines for a demand, from the model and the largest board measured. No I/O."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from benchmarks.capacity.measurements import COPIES, MIX, ROUTERS, WRITES, Cost, Measurement, Setup
from benchmarks.capacity.model import Model
from benchmarks.hot_node import NOON, QUARTER_PAST_MIDNIGHT

# The busiest node's share of inserts, given the number of nodes and the part of the day gone by.
HottestShare = Callable[[int, float], float]

GIB = 1 << 30
# How much of a core or a link is planned for, and how much of a machine's memory.
BUSY_SHARE, MEMORY_SHARE = 0.6, 0.75
# It is loaded again if it is lost, so a larger one is a longer wait.
NODE_BYTES = 16 * GIB
# A rebalance holds the board twice.
_GENERATIONS = 2
# More nodes than memory needs are tried, since each has one thread.
_NODE_MULTIPLES = 1, 1.5, 2, 3, 4, 6, 8
_MOST_BOARDS = 16


class Demand(NamedTuple):
    calls_per_second: float
    write_share: float
    players: int

    def share_of(self, boards: int) -> Demand:
        return Demand(self.calls_per_second / boards, self.write_share, self.players // boards)


class Machine(NamedTuple):
    cores: int
    memory_bytes: int
    network_bytes_per_second: float


@dataclass(frozen=True)
class Tier:
    """What all processes of one kind use together."""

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
    setup: Setup
    tiers: dict[str, Tier]
    # A node has one thread, so over 1 it falls behind.
    hottest_node_cores: dict[str, float]
    rebalance_seconds: float
    standings_bytes: float
    event_bytes_per_hour: float
    log_bytes_per_second: float

    @property
    def fits(self) -> bool:
        return self.hottest_node_cores["at noon"] <= BUSY_SHARE


def split_to_fit(
    measurements: Sequence[Measurement], demand: Demand, hottest_share: HottestShare
) -> tuple[int, Projection] | None:
    """The fewest equal boards that each fit, and what one of them needs."""
    for boards in range(2, _MOST_BOARDS + 1):
        if (projection := project(measurements, demand.share_of(boards), hottest_share)).fits:
            return boards, projection
    return None


def project(
    measurements: Sequence[Measurement], demand: Demand, hottest_share: HottestShare
) -> Projection:
    model, largest = Model(measurements), max(measurements, key=lambda one: one.setup.players)
    footprint, rebalance = largest.footprint, largest.rebalance
    rate, players = demand.calls_per_second, demand.players
    writes_per_second = rate * demand.write_share
    index_bytes = players * COPIES * _GENERATIONS * footprint.node_bytes_per_copy

    def with_nodes(nodes: int) -> Setup:
        # Costs depend on the routers for each partition, which are two however many there are.
        return Setup(nodes, partitions=1, players=players)

    def mean_cores(nodes: int) -> float:
        return rate * model.predict(with_nodes(nodes), MIX)[Cost.NODE_CPU] / 1e6 / nodes

    def hottest_cores(nodes: int, part_of_day: float) -> float:
        # Where every node holds everything, a write's cost is all in its keys. Only that is uneven.
        key_cores = (
            writes_per_second * model.predict(with_nodes(COPIES), WRITES)[Cost.NODE_CPU] / 1e6
        )
        # Beside the hottest shard, the node holds copies of ordinary ones.
        share = min(hottest_share(nodes, part_of_day) + (COPIES - 1) / nodes, 1)
        return key_cores / COPIES * share + max(mean_cores(nodes) - key_cores / nodes, 0)

    fewest = max(math.ceil(index_bytes / NODE_BYTES), COPIES)
    choices = [math.ceil(fewest * multiple) for multiple in _NODE_MULTIPLES]
    nodes = min(
        [count for count in choices if hottest_cores(count, NOON) <= BUSY_SHARE]
        or [count for count in choices if mean_cores(count) <= BUSY_SHARE]
        or [min(choices, key=mean_cores)]
    )

    used = {cost: rate * each for cost, each in model.predict(with_nodes(nodes), MIX).items()}
    router_cores = used[Cost.ROUTER_CPU] / 1e6
    routers = math.ceil(router_cores / BUSY_SHARE)
    moved = rebalance.players_per_second
    node_load_cores = moved * rebalance.node_micros / 1e6
    load_bytes = moved * rebalance.network_bytes
    # What one router sends to another is on the links of both.
    router_links = Cost.CALLER_BYTES, Cost.NODE_BYTES, Cost.LEDGER_BYTES, *[Cost.PEER_BYTES] * 2
    standings_bytes = players * footprint.standing_bytes
    at_noon = hottest_cores(nodes, NOON)
    return Projection(
        replace(with_nodes(nodes), partitions=math.ceil(routers / ROUTERS), routers=routers),
        tiers={
            "routers": Tier(
                router_cores,
                routers * footprint.router_memory_bytes,
                sum(used[link] for link in router_links),
                routers,
            ),
            "nodes": Tier(
                used[Cost.NODE_CPU] / 1e6 + node_load_cores,
                index_bytes,
                used[Cost.NODE_BYTES] + load_bytes,
                nodes,
            ),
            # The standings were in memory when the costs were measured, so they must stay there.
            "ledger": Tier(
                (used[Cost.LEDGER_CPU] + moved * rebalance.ledger_micros) / 1e6,
                standings_bytes,
                used[Cost.LEDGER_BYTES] + load_bytes,
            ),
        },
        hottest_node_cores={
            "with even writes": mean_cores(nodes),
            "at noon": at_noon,
            # A load fills one band at a time.
            "at noon, in a rebalance": at_noon + node_load_cores / COPIES,
            "at 00:15 on a daily board": hottest_cores(nodes, QUARTER_PAST_MIDNIGHT),
        },
        rebalance_seconds=players / moved,
        standings_bytes=standings_bytes,
        event_bytes_per_hour=3600 * writes_per_second * footprint.event_bytes,
        log_bytes_per_second=used[Cost.LOG_BYTES] + rate * largest.loads[MIX].page_image_bytes,
    )
