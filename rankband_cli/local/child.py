"""A child process that cannot outlive this one."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rankband.errors import FailedPrecondition

# Its standard input is a pipe from us, which closes however we end, even by SIGKILL.
_WATCHDOG = 'read _; rm -rf -- "$@"; kill -9 0'
_STOP_SECONDS = 15


class Child:
    """A program and its watchdog, in a process group of their own."""

    stop_signal = signal.SIGKILL

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        log_file: Path,
        scratch: Path | None = None,
        **options: Any,
    ) -> None:
        """`scratch` is removed if this process is killed. `options` are those of Popen."""
        self.name = name
        self.log_file = log_file
        self._command = command
        self._scratch = [scratch] if scratch else []
        self._options = options
        log_file.parent.mkdir(parents=True, exist_ok=True)
        log_file.write_bytes(b"")
        self.start()

    def start(self) -> None:
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "watchdog", *self._scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.defpath},
            process_group=0,
        )
        with self.log_file.open("ab") as output:
            self.process = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=self._watchdog.pid,
                **self._options,
            )

    def is_running(self) -> bool:
        return self.process.poll() is None and self._watchdog.poll() is None

    def check_running(self) -> None:
        if self.process.poll() is not None:
            last_words = self.log_file.read_text(errors="replace").strip().rpartition("\n")[2]
            raise FailedPrecondition(
                f"{self.name} did not start ({last_words}): see {self.log_file}"
            )

    def ask_to_stop(self) -> None:
        self.process.send_signal(self.stop_signal)
        self.process.send_signal(signal.SIGCONT)

    def stop(self) -> None:
        self.ask_to_stop()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_STOP_SECONDS)
        # The watchdog must not see its pipe close, or it would remove what others still use.
        for process in (self.process, self._watchdog):
            process.kill()
            process.wait()
        if self._watchdog.stdin:
            self._watchdog.stdin.close()
