"""The nodes of the embedded service: child processes that are restarted when they die."""

import logging
import shutil
import tempfile
import time
from pathlib import Path

from rankband.model.roster import NodeEntry
from rankband_cli.local.child import Child
from rankband_cli.local.servers import NODE_SETTINGS

log = logging.getLogger(__name__)

_RESTART_PAUSE_SECONDS = 1.0


class Children:
    def __init__(self, program: Path, count: int, log_folder: Path) -> None:
        # Not in the data folder, whose path may be longer than a socket's can be.
        self._folder = Path(tempfile.mkdtemp(prefix="rankband-"))
        names = [f"node-{number}" for number in range(1, count + 1)]
        self.roster = {name: NodeEntry(name, f"{self._folder}/{name}.sock") for name in names}
        self.children = [self._start(program, name, log_folder) for name in names]
        self._next_restart: dict[str, float] = {}

    def _start(self, program: Path, name: str, log_folder: Path) -> Child:
        # No TCP: the socket's folder is the only way in, and only we can enter it.
        settings = {"port": "0", "unixsocket": f"{name}.sock", "unixsocketperm": "600"}
        pairs = (settings | NODE_SETTINGS).items()
        command = [str(program), *(part for key, value in pairs for part in (f"--{key}", value))]
        return Child(name, command, log_folder / f"{name}.log", self._folder, cwd=self._folder)

    async def restart_dead(self) -> None:
        for child in self.children:
            if child.is_running() or time.monotonic() < self._next_restart.get(child.name, 0):
                continue
            child.stop()
            status = child.process.returncode
            log.warning("%s ended with status %s; restarting it", child.name, status)
            child.start()
            self._next_restart[child.name] = time.monotonic() + _RESTART_PAUSE_SECONDS

    def stop(self) -> None:
        for child in self.children:
            child.stop()
        shutil.rmtree(self._folder, ignore_errors=True)
