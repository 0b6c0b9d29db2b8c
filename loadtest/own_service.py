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
    grpc_address: str
    http_address: str
    key: str
    # Rankband's own processes, without the servers that they use.
    pids: list[int]

    def memory_bytes(self) -> int:
        """Of the largest of them."""
        return max(psutil.Process(pid).memory_info().rss for pid in self.pids)


@contextmanager
def own_service(cluster: bool) -> Iterator[OwnService]:
    key = secrets.token_hex(16)
    with tempfile.TemporaryDirectory(prefix="rankband-benchmark-") as folder:
        command = [sys.executable, "-m", "rankband_cli", "local-cluster" if cluster else "serve"]
        command += ["--data-dir", folder, "--grpc-port", "0", "--http-port", "0"]
        env = {**os.environ, "RANKBAND_ADMIN_KEY": key}
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
            try:
                ready = next(line for line in server.stdout or () if "is ready" in line)
                [(grpc, http)] = re.findall(r"gRPC on (\S+), HTTP on (\S+)", ready)
                pids = [server.pid]
                if cluster:
                    listed = json.loads(Path(folder, "processes.json").read_text())
                    pids = [
                        one["pid"] for one in listed if one["role"] in ("router", "coordinator")
                    ]
                yield OwnService(grpc, http, key, pids)
            finally:
                server.terminate()
