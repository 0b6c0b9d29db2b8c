"""A throwaway service on loopback, started through the command."""

import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from loadtest.generator.wire import Target
from rankband import Client

_ROUTINE_LINE = re.compile(r'\S+ \S+ INFO |{"time": "[^"]*", "level": "info"')
_TAIL_LINES, _LAST_LINES_SECONDS = 20, 2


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

    def client(self, timeout: float = 60) -> Client:
        return Client(self.grpc_addresses, self.key, timeout=timeout)

    def target(self) -> Target:
        return Target(self.grpc_addresses, self.key)

    def memory_bytes(self) -> int:
        """Of the largest of Rankband's own processes, without the servers that they use."""
        pids = self.pids_by_role["router"] + self.pids_by_role.get("coordinator", [])
        return max(psutil.Process(pid).memory_info().rss for pid in pids)


class _Log(threading.Thread):
    """A pipe that passes on a service's warnings and errors."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self._outlet, self.inlet = os.pipe()
        self.tail = deque[str](maxlen=_TAIL_LINES)

    def run(self) -> None:
        with os.fdopen(self._outlet, errors="replace") as lines:
            for line in lines:
                self.tail.append(line)
                if not _ROUTINE_LINE.match(line):
                    sys.stderr.write(line)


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
        env, log = {**os.environ, "RANKBAND_ADMIN_KEY": key}, _Log()
        log.start()
        with os.fdopen(log.inlet) as inlet:
            server = subprocess.Popen(
                command, env=env, stdout=subprocess.PIPE, stderr=inlet, text=True
            )
        with server:
            try:
                pids = {"router": [server.pid]}
                announced = (
                    found.groups()
                    for line in server.stdout or ()
                    if (found := re.search(r"gRPC on (\S+), HTTP on (\S+)", line))
                )
                if (first := next(announced, None)) is None:
                    ended = f"the service ended with status {server.wait()}"
                    log.join(_LAST_LINES_SECONDS)
                    raise ChildProcessError(f"{ended}\n{''.join(log.tail)}".rstrip())
                if cluster:
                    pids = {}
                    for one in json.loads((folder / "processes.json").read_text()):
                        pids.setdefault(one["role"], []).append(one["pid"])
                routers = [first, *(next(announced) for _ in pids["router"][1:])]
                grpc, http = map(list, zip(*routers, strict=True))
                yield OwnService(grpc, http, key, folder, server.pid, pids)
            finally:
                server.terminate()
        log.join(_LAST_LINES_SECONDS)
