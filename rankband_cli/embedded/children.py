"""The nodes of the embedded service: child processes that cannot outlive it."""

import logging
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from rankband.errors import FailedPrecondition

log = logging.getLogger(__name__)

# Its standard input is a pipe from us, which closes however we end, even by SIGKILL.
_WATCHDOG = 'read _; rm -rf -- "$0"; kill -9 0'
_RESTART_PAUSE_SECONDS = 1.0


class Child:
    """A node and its watchdog, in a process group of their own."""

    def __init__(self, name: str, program: Path, socket: Path, log_file: Path) -> None:
        self.name = name
        self.socket = socket
        self.log_file = log_file
        self._program = program
        self._started_at = 0.0
        self._restarts = 0
        self._start()

    def _start(self) -> None:
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, self.socket.parent],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.defpath},
            process_group=0,
        )
        settings = {
            # No TCP: the socket's folder is the only way in, and only we can enter it.
            "port": "0",
            "unixsocket": self.socket.name,
            "unixsocketperm": "600",
            # The ledger is the truth; a node starts empty and is loaded from it.
            "save": "",
            "appendonly": "no",
            "maxmemory-policy": "noeviction",
            "loglevel": "warning",
        }
        arguments = [part for name, value in settings.items() for part in (f"--{name}", value)]
        with self.log_file.open("ab" if self._restarts else "wb") as output:
            self.process = subprocess.Popen(
                [self._program, *arguments],
                cwd=self.socket.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=self._watchdog.pid,
            )
        self._started_at = time.monotonic()

    def restart_if_dead(self) -> None:
        if self.process.poll() is None and self._watchdog.poll() is None:
            return
        if self._restarts and time.monotonic() - self._started_at < _RESTART_PAUSE_SECONDS:
            return
        self.stop()
        log.warning("%s ended with status %s; restarting it", self.name, self.process.returncode)
        self._restarts += 1
        self._start()

    def stop(self) -> None:
        # The watchdog first: if it saw its pipe close, it would remove the others' sockets.
        for process in (self._watchdog, self.process):
            process.kill()
            process.wait()
        if self._watchdog.stdin:
            self._watchdog.stdin.close()


class Children:
    def __init__(self, program: Path, count: int, log_folder: Path) -> None:
        # Not in the data folder, whose path may be longer than a socket's can be.
        self._folder = Path(tempfile.mkdtemp(prefix="rankband-"))
        log_folder.mkdir(exist_ok=True)
        self.children = [
            Child(name, program, self._folder / f"{name}.sock", log_folder / f"{name}.log")
            for name in (f"node-{number}" for number in range(1, count + 1))
        ]
        self.sockets = {child.name: child.socket for child in self.children}

    def check_started(self) -> None:
        for child in self.children:
            if child.process.poll() is not None:
                raise FailedPrecondition(f"{child.name} did not start: see {child.log_file}")

    async def restart_dead(self) -> None:
        for child in self.children:
            child.restart_if_dead()

    def stop(self) -> None:
        for child in self.children:
            child.stop()
        shutil.rmtree(self._folder, ignore_errors=True)
