"""The service under load: one that is given, or a throwaway one on loopback."""

import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from loadtest.generator.wire import Target
from rankband import Client
from rankband.tls import client_context

RANKBAND = sys.executable, "-m", "rankband_cli"
_ROUTINE_LINE = re.compile(r'\S+ \S+ INFO |{"time": "[^"]*", "level": "info"')
_READY = re.compile(r"gRPC on (\S+), HTTP on (\S+)")
_TAIL_LINES, _LAST_LINES_SECONDS = 20, 2


@dataclass(frozen=True)
class Service:
    # For gRPC, one for each router.
    addresses: list[str]
    key: str | None
    tls: bool = False
    ca_file: Path | None = None

    def client(self, timeout: float = 60) -> Client:
        return Client(self.addresses, self.key, timeout=timeout, tls=self.tls, ca_file=self.ca_file)

    def target(self) -> Target:
        secure = self.tls or self.ca_file
        context = client_context(self.ca_file) if secure else None
        return Target(self.addresses, self.key, context)


@dataclass(frozen=True, kw_only=True)
class OwnService(Service):
    """It goes with all its data when the run ends, so nothing on it needs deleting."""

    http_addresses: list[str]
    folder: Path
    # That of the command. Every other process descends from it.
    pid: int
    # `serve` counts as one router, and lists nothing else.
    pids_by_role: dict[str, list[int]]


@contextmanager
def own_service(
    cluster: bool = False,
    nodes: int | None = None,
    folder: Path | None = None,
    program: Sequence[str] = RANKBAND,
) -> Iterator[OwnService]:
    key = secrets.token_hex(16)
    with tempfile.TemporaryDirectory(prefix="rankband-benchmark-") as temporary:
        folder = folder or Path(temporary)
        command = [*program, "local-cluster" if cluster else "serve", "--data-dir", str(folder)]
        command += ["--grpc-port", "0", "--http-port", "0"]
        command += ["--nodes", str(nodes)] if nodes else []
        with serving(command, {"RANKBAND_ADMIN_KEY": key}, folder) as (pid, announced):
            routers, pids = [next(announced)], {"router": [pid]}
            if cluster:
                pids = {}
                for one in json.loads((folder / "processes.json").read_text()):
                    pids.setdefault(one["role"], []).append(one["pid"])
            routers += [next(announced) for _ in pids["router"][1:]]
            grpc, http = map(list, zip(*routers, strict=True))
            yield OwnService(
                grpc, key, http_addresses=http, folder=folder, pid=pid, pids_by_role=pids
            )


@contextmanager
def serving(
    command: Sequence[str], env: Mapping[str, str], folder: Path
) -> Iterator[tuple[int, Iterator[tuple[str, str]]]]:
    """Gives its pid, and the gRPC and HTTP address of each router as it is announced.

    It runs in `folder`, since `python -m` would prefer a checkout in the present one.
    """
    log = _Log()
    log.start()
    with os.fdopen(log.inlet) as inlet:
        server = subprocess.Popen(
            command, cwd=folder, env={**os.environ, **env}, stdout=subprocess.PIPE, stderr=inlet
        )

    def announced() -> Iterator[tuple[str, str]]:
        for line in server.stdout or ():
            if found := _READY.search(line.decode(errors="replace")):
                yield found[1], found[2]
        ended = f"the service ended with status {server.wait()}"
        log.join(_LAST_LINES_SECONDS)
        raise ChildProcessError(f"{ended}\n{''.join(log.tail)}".rstrip())

    with server:
        try:
            yield server.pid, announced()
        finally:
            server.terminate()
    log.join(_LAST_LINES_SECONDS)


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
