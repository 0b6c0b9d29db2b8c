"""A throwaway service on loopback, started through the command."""

import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil


class OwnService(NamedTuple):
    # One of each for every router.
    grpc_addresses: list[str]
    http_addresses: list[str]
    key: str
    folder: Path
    # That of the command. Every other process descends from it.
    pid: int
    # `serve` counts as one router, and lists nothing else.
    pids_by_role: dict[str, list[int]]

    @property
    def grpc_address(self) -> str:
        return self.grpc_addresses[0]

    @property
    def http_address(self) -> str:
        return self.http_addresses[0]

    @property
    def pids(self) -> list[int]:
        """Rankband's own processes, without the servers that they use."""
        return self.pids_by_role["router"] + self.pids_by_role.get("coordinator", [])

    def memory_bytes(self) -> int:
        """Of the largest of them."""
        return max(psutil.Process(pid).memory_info().rss for pid in self.pids)


@contextmanager
def own_service(
    cluster: bool, nodes: int | None = None, folder: Path | None = None
) -> Iterator[OwnService]:
    key = secrets.token_hex(16)
    with tempfile.TemporaryDirectory(prefix="rankband-benchmark-") as temporary:
        folder = folder or Path(temporary)
        command = [sys.executable, "-m", "rankband_cli", "local-cluster" if cluster else "serve"]
        command += ["--data-dir", str(folder), "--grpc-port", "0", "--http-port", "0"]
        command += ["--nodes", str(nodes)] if nodes else []
        env = {**os.environ, "RANKBAND_ADMIN_KEY": key}
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
            try:
                pids = {"router": [server.pid]}
                announced = (
                    found.groups()
                    for line in server.stdout or ()
                    if (found := re.search(r"gRPC on (\S+), HTTP on (\S+)", line))
                )
                if (first := next(announced, None)) is None:
                    raise ChildProcessError(f"the service ended with status {server.wait()}")
                if cluster:
                    pids = {}
                    for one in json.loads((folder / "processes.json").read_text()):
                        pids.setdefault(one["role"], []).append(one["pid"])
                routers = [first, *(next(announced) for _ in pids["router"][1:])]
                grpc, http = map(list, zip(*routers, strict=True))
                yield OwnService(grpc, http, key, folder, server.pid, pids)
            finally:
                server.terminate()
