"""PostgreSQL, ZooKeeper and Valkey on loopback, each with its files in a folder of its own."""

import asyncio
import os
import pwd
import random
import shutil
import signal
import socket
import subprocess
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import asyncpg

from rankband.errors import FailedPrecondition
from rankband.settings import HOST
from rankband_cli.data_folder import private_file
from rankband_cli.local.child import Child

# The ledger is the truth; a node starts empty and is loaded from it.
NODE_SETTINGS = {
    "save": "",
    "appendonly": "no",
    "maxmemory-policy": "noeviction",
    "loglevel": "warning",
}
_START_SECONDS = 60.0
_ports_given: set[int] = set()


def free_port() -> int:
    """Below those that outgoing connections take, so it stays free while its server is down."""
    while True:
        port = random.SystemRandom().randrange(12_000, 32_000)
        with suppress(OSError), socket.create_server((HOST, port)):
            if port not in _ports_given:
                _ports_given.add(port)
                return port


class Server(Child):
    host = HOST
    port: int

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"

    async def wait_until_up(self) -> None:
        deadline = asyncio.get_running_loop().time() + _START_SECONDS
        while asyncio.get_running_loop().time() < deadline:
            self.check_running()
            with suppress(OSError, asyncpg.CannotConnectNowError, asyncpg.PostgresConnectionError):
                await self._knock()
                return
            await asyncio.sleep(0.02)
        raise FailedPrecondition(f"{self.name} does not answer: see {self.log_file}")

    async def _knock(self) -> None:
        _, writer = await asyncio.open_connection(self.host, self.port)
        writer.close()


class LocalNode(Server):
    def __init__(
        self, program: Path, folder: Path, password: str, more: Mapping[str, object] = {}
    ) -> None:
        self.port = free_port()
        port = (
            {"port": 0, "tls-port": self.port} if "tls-cert-file" in more else {"port": self.port}
        )
        settings = {**NODE_SETTINGS, "bind": self.host, "requirepass": password, **port, **more}
        # In a file, since anyone can read a command line.
        _write(folder / "node.conf", [f'{name} "{value}"' for name, value in settings.items()])
        super().__init__(folder.name, [program, "./node.conf"], folder / "log", cwd=folder)


class LocalZooKeeper(Server):
    def __init__(
        self, command: Sequence[str], folder: Path, more: Mapping[str, object] = {}
    ) -> None:
        """It starts empty, so that no member of an earlier run has to expire first."""
        self.port, self.data = free_port(), folder / "data"
        shutil.rmtree(self.data, ignore_errors=True)
        port = "secureClientPort" if "ssl.keyStore.location" in more else "clientPort"
        settings = {
            port: self.port,
            f"{port}Address": self.host,
            "dataDir": "./data",
            "tickTime": 500,
            "maxSessionTimeout": 60_000,
            "maxClientCnxns": 0,
            "preAllocSize": 1024,
            "admin.enableServer": "false",
            **more,
        }
        _write(folder / "zoo.cfg", [f"{name}={value}" for name, value in settings.items()])
        super().__init__(folder.name, [*command, "./zoo.cfg"], folder / "log", cwd=folder)


class LocalPostgres(Server):
    stop_signal = signal.SIGINT
    user = "rankband"

    def __init__(
        self, programs: Path, folder: Path, password: str, more: Mapping[str, object] = {}
    ) -> None:
        self.port, self._password = free_port(), password
        _write(folder / "password", [password])
        path, become, options = self._unprivileged(folder)
        if not (folder / "data").exists():
            self._initialize([*become, str(programs / "initdb")], folder, path, options)
        _forget_a_zombie(folder / "data" / "postmaster.pid")
        settings = {
            "port": self.port,
            "listen_addresses": self.host,
            "unix_socket_directories": "",
            # Unlike the default, this leaves nothing outside the folder after a kill.
            "dynamic_shared_memory_type": "mmap",
            "shared_buffers": "512MB",
            "max_wal_size": "4GB",
            "max_connections": 200,
            **more,
        }
        command = [*become, str(programs / "postgres"), "-D", f"{path}/data"]
        command += [f"--{name}={value}" for name, value in settings.items()]
        super().__init__(folder.name, command, folder / "log", **options)

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://{self.user}@{self.address}/{database}"

    def _unprivileged(self, folder: Path) -> tuple[str, list[str], dict[str, Any]]:
        """PostgreSQL does not run as root. `nobody` gets this folder, open, and none above it."""
        options: dict[str, Any] = {"cwd": "/", "env": {"PATH": os.defpath, "LC_ALL": "C"}}
        if os.geteuid():
            return str(folder), [], options
        nobody = pwd.getpwnam("nobody")
        for path in (folder, *folder.iterdir()):
            os.chown(path, nobody.pw_uid, nobody.pw_gid, follow_symlinks=False)
        opened = os.open(folder, os.O_RDONLY)
        weakref.finalize(self, os.close, opened)
        # Popen's own way to change user runs gRPC's fork handlers, which can abort the child.
        become = [
            "setpriv",
            f"--reuid={nobody.pw_uid}",
            f"--regid={nobody.pw_gid}",
            "--clear-groups",
        ]
        return f"/proc/self/fd/{opened}", become, options | {"pass_fds": [opened]}

    def _initialize(
        self, initdb: list[str], folder: Path, path: str, options: dict[str, Any]
    ) -> None:
        shutil.rmtree(folder / "new", ignore_errors=True)
        command = [*initdb, "-D", f"{path}/new", f"--pwfile={path}/password"]
        command += [f"--username={self.user}", "--auth=scram-sha-256", "--encoding=UTF8"]
        done = subprocess.run(command, capture_output=True, text=True, **options)
        if done.returncode:
            raise FailedPrecondition(f"initdb failed: {done.stderr.strip()}")
        (folder / "new").rename(folder / "data")

    async def _knock(self) -> None:
        await (await asyncpg.connect(self.url(), password=self._password)).close()


def _forget_a_zombie(lock_file: Path) -> None:
    """PostgreSQL takes a killed server that nobody has reaped for one that still runs."""
    with suppress(OSError, IndexError):
        if "State:\tZ" in Path("/proc", lock_file.read_text().split()[0], "status").read_text():
            lock_file.unlink()


def _write(path: Path, lines: Sequence[str]) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Not through whatever is there: PostgreSQL's folder belongs to another user.
    path.unlink(missing_ok=True)
    private_file(path).write_text("\n".join(lines) + "\n")
