"""A router's own gauges."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily

from coordinator.gauges import gauge
from shard_router.router import Router


def router_gauges(router: Router) -> Iterator[GaugeMetricFamily]:
    lag, absent = (dict.fromkeys(router.backends.nodes.by_name, 0) for _ in range(2))
    for live in router.live_boards():
        for name in lag.keys() & (live.table.nodes if live.table else ()):
            if (behind := live.lag.get(name, 0)) is None or not router.backends.nodes.is_up(name):
                absent[name] += 1
            else:
                lag[name] = max(lag[name], behind)
    yield gauge(
        "node_lag_batches",
        "Most batches that a node lacked on a board, when last swept.",
        lag,
        "node",
    )
    yield gauge("node_shares_out", "Boards whose share on a node is not serving.", absent, "node")
    servers = range(len(router.backends.ledger.servers.all))
    heard = {str(n + 1): router.following.unheard_since([n]) is None for n in servers}
    yield gauge("ledger_up", "Whether a ledger server has answered lately.", heard, "server")
