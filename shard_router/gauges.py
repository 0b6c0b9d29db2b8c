"""A router's own gauges."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily

from coordinator.gauges import gauge
from rankband.model.bands import node_of
from shard_router.router import Router


def router_gauges(router: Router) -> Iterator[GaugeMetricFamily]:
    lag, absent = (dict.fromkeys(router.backends.nodes.by_name, 0) for _ in range(2))
    for live in router.live_boards():
        out = set()
        for replica in live.table.replicas if live.table else ():
            name, behind = node_of(replica), live.lag.get(replica, 0)
            if behind is None or not router.backends.nodes.is_up(name):
                out.add(name)
            else:
                lag[name] = max(lag[name], behind)
        for name in out & absent.keys():
            absent[name] += 1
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
