"""Running totals of what a local cluster has used. It needs Linux's `ss`, and PostgreSQL 15."""

import re
import subprocess
import time
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import urlsplit

from benchmarks.capacity.measurements import Cost, Footprint, Setup
from benchmarks.probes import Probes, cpu_seconds, memory_mib
from loadtest.service import OwnService

# A cursor starts with the number of batches so far.
_COMMITS = (
    "SELECT sum(('x' || encode(substr(cursor, 1, 8), 'hex'))::bit(64)::bigint)::bigint FROM heads"
)


@dataclass(frozen=True)
class RunningTotals:
    at: float
    totals: dict[Cost, float]
    # A closed socket takes its counters with it, so they are compared one by one.
    sockets: dict[Cost, dict[str, int]]
    log_position: str
    commits: int


@dataclass(frozen=True)
class Used:
    seconds: float
    costs: dict[Cost, float]
    page_image_bytes: float
    commits: int


class Counters:
    def __init__(self, service: OwnService) -> None:
        self._service = service
        self._probes = probes = Probes(service)
        self._addresses = {
            Cost.PEER_BYTES: service.addresses,
            Cost.LEDGER_BYTES: [urlsplit(probes.ledger_url).netloc.rpartition("@")[2]],
        }
        self._empty_node_bytes = probes.node_totals()["used_memory"]
        probes.ask_ledger("CREATE EXTENSION pg_walinspect")
        # It would clean up after the filling, and be charged to whichever load came next.
        probes.ask_ledger("ALTER SYSTEM SET autovacuum = off")
        # A checkpoint must not take away WAL that is still to be counted.
        probes.ask_ledger("ALTER SYSTEM SET wal_keep_size = '1GB'")
        probes.ask_ledger("SELECT pg_reload_conf()")

    def flush_ledger(self) -> None:
        """So that every setup starts at the same point between two checkpoints."""
        self._probes.ask_ledger("ANALYZE")
        self._probes.ask_ledger("CHECKPOINT")

    def read(self) -> RunningTotals:
        nodes = self._probes.node_totals()
        position = self._probes.ask_ledger("SELECT pg_current_wal_flush_lsn()::text")
        sockets = {cost: _bytes_by_socket(some) for cost, some in self._addresses.items()}
        pids = self._service.pids_by_role
        totals = {
            Cost.ROUTER_CPU: 1e6 * cpu_seconds(pids["router"]),
            Cost.NODE_CPU: 1e6 * (nodes["used_cpu_user"] + nodes["used_cpu_sys"]),
            Cost.LEDGER_CPU: 1e6 * cpu_seconds(pids["postgres"]),
            Cost.SCRIPTS: nodes["calls"],
            Cost.NODE_BYTES: nodes["total_net_input_bytes"] + nodes["total_net_output_bytes"],
        }
        commits = self._probes.ask_ledger(_COMMITS)
        return RunningTotals(time.monotonic(), totals, sockets, position, commits)

    def since(self, before: RunningTotals) -> Used:
        """Without the callers' bytes: their connections have closed by now."""
        now = self.read()
        costs = {cost: total - before.totals[cost] for cost, total in now.totals.items()}
        for cost, sockets in now.sockets.items():
            earlier = before.sockets[cost]
            costs[cost] = sum(total - earlier.get(ends, 0) for ends, total in sockets.items())
        costs[Cost.LOG_BYTES], images = self._logged(before.log_position, now.log_position)
        return Used(now.at - before.at, costs, images, now.commits - before.commits)

    def footprint(self, setup: Setup) -> Footprint:
        def table_bytes(name: str) -> int:
            return int(self._probes.ask_ledger(f"SELECT pg_total_relation_size('{name}')"))

        events = self._probes.ask_ledger("SELECT count(*) FROM events")
        held = self._probes.node_totals()["used_memory"] - self._empty_node_bytes
        return Footprint(
            node_bytes_per_copy=held / setup.players / setup.copies,
            standing_bytes=table_bytes("standings") / setup.players,
            event_bytes=table_bytes("events") / events,
            router_memory_bytes=memory_mib(self._service, ["router"]) << 20,
        )

    def _logged(self, start: str, end: str) -> tuple[float, float]:
        """The bytes of the WAL's records, and of its page images."""
        if start == end:
            return 0, 0
        records, images = self._probes.ask_ledger(
            "SELECT ARRAY[sum(record_size), sum(fpi_size)]"
            f" FROM pg_get_wal_stats('{start}', '{end}')"
        )
        return float(records or 0), float(images or 0)


def _bytes_by_socket(addresses: Iterable[str]) -> dict[str, int]:
    """Sent and received, on each open connection that these addresses have accepted."""
    wanted = " or ".join(f"src {address}" for address in addresses)
    command = ["ss", "--tcp", "--info", "--numeric", "--no-header", "--oneline"]
    lines = subprocess.check_output([*command, "state", "established", wanted], text=True)
    return {
        " ".join(line.split()[2:4]): sum(
            map(int, re.findall(r"bytes_(?:acked|received):(\d+)", line))
        )
        for line in lines.splitlines()
    }
