"""The gauges of /metrics, read off what the process knows at that moment."""

from collections.abc import Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily

from coordinator.backends import Backends
from coordinator.leader.cycle import Leader
from rankband.clock import SECOND_US, doubt_of


def gauge(
    name: str, meaning: str, value: float | Mapping[str, float], label: str = ""
) -> GaugeMetricFamily:
    if not isinstance(value, Mapping):
        return GaugeMetricFamily(f"rankband_{name}", meaning, value)
    family = GaugeMetricFamily(f"rankband_{name}", meaning, labels=[label])
    for key, one in value.items():
        family.add_metric([key], one)
    return family


def shared_gauges(backends: Backends, leader: Leader | None) -> Iterator[GaugeMetricFamily]:
    nodes = backends.nodes.by_name
    yield gauge(
        "node_up", "Whether a node answers.", {n: one.up for n, one in nodes.items()}, "node"
    )
    for name, field, meaning in (
        ("node_memory_bytes", "used_memory", "The memory that a node uses."),
        ("node_memory_limit_bytes", "maxmemory", "Its maxmemory, or 0."),
    ):
        yield gauge(
            name, meaning, {n: int(one.info.get(field, 0)) for n, one in nodes.items()}, "node"
        )
    yield gauge(
        "has_leader", "Whether this process knows of a leader.", bool(backends.topology.leader)
    )
    yield gauge(
        "clock_jump_seconds",
        "How far the clock that Rankband follows has jumped, while that is not believed.",
        doubt_of(backends.clock) / SECOND_US,
    )
    if leader:
        yield gauge(
            "work_running", "Pieces of the leader's work in progress.", len(leader.workers.busy)
        )
        yield gauge("work_failing", "Those that are being retried.", len(leader.workers.failures))
        undelivered = leader.deliveries.undelivered
        yield gauge("undelivered", "Notices that webhooks have yet to take.", undelivered, "state")
        yield gauge(
            "skew",
            "The worst board's fullest node over an even share.",
            leader.upkeep.worst_skew(),
        )
