"""Looks at the processes, the nodes and the ledger of a throwaway service, from outside it."""

import asyncio
import time
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import apsw
import asyncpg
import psutil
import redis

from loadtest.service import OwnService
from rankband.v1 import admin_pb2 as admin


def cpu_seconds(pids: Iterable[int]) -> float:
    """Of these processes and their descendants, living and ended."""
    total = 0.0
    for parent in map(psutil.Process, pids):
        for process in (parent, *parent.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
    return total


def seconds_for(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def memory_mib(service: OwnService, roles: Iterable[str] = ("router", "coordinator")) -> int:
    """Of the largest process in these roles."""
    pids = (pid for role in roles for pid in service.pids_by_role.get(role, ()))
    return max(psutil.Process(pid).memory_info().rss for pid in pids) >> 20


class Probes:
    """Every method blocks."""

    def __init__(self, service: OwnService) -> None:
        self._service = service
        config = service.folder / "cluster.toml"
        self._cluster = tomllib.loads(config.read_text()) if config.exists() else None
        with service.client() as client:
            self._nodes = [one for one in client.call(admin.ListNodesRequest()).nodes if one.up]

    @property
    def ledger_url(self) -> str:
        assert self._cluster, "only a cluster's ledger is a server"
        return str(self._cluster["ledger"]["servers"][0])

    def node_counters(self) -> list[Counter[str]]:
        """For each node the numbers of INFO, `keys`, and its scripts' `calls` and `usec`."""
        counters = []
        for entry in self._nodes:
            with self._connect(entry) as node:
                info = node.info("all") | {"keys": node.dbsize()}
            info |= info.get("cmdstat_evalsha", {})
            counters.append(Counter({k: v for k, v in info.items() if isinstance(v, int | float)}))
        return counters

    def node_totals(self) -> Counter[str]:
        return sum(self.node_counters(), Counter())

    def ask_ledger(self, statement: str) -> Any:
        """The first value that it gives, if any."""
        if self._cluster:
            return asyncio.run(self._ask_postgres(statement, self._cluster["ledger"]["password"]))
        file = str(self._service.folder / "ledger.sqlite3")
        with closing(apsw.Connection(file, flags=apsw.SQLITE_OPEN_READONLY)) as ledger:
            ledger.set_busy_timeout(5_000)
            return ledger.execute(statement).get

    async def _ask_postgres(self, statement: str, password: str) -> Any:
        ledger = await asyncpg.connect(
            self.ledger_url, password=password, server_settings={"search_path": "rankband, public"}
        )
        try:
            return await ledger.fetchval(statement)
        finally:
            await ledger.close()

    def _connect(self, node: admin.GetStatusResponse.Node) -> redis.Redis:
        if self._cluster:
            host, port = node.address.rsplit(":", 1)
            return redis.Redis(host, int(port), password=self._cluster["index"]["password"])
        # `serve` gives its nodes no address. Their sockets are in the folder that they run in.
        children = psutil.Process(self._service.pid).children()
        sockets = (Path(child.cwd(), f"{node.name}.sock") for child in children)
        return redis.Redis(unix_socket_path=str(next(filter(Path.is_socket, sockets))))
