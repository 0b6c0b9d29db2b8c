"""Runs a server in the foreground until it is told to stop."""

import asyncio
import gc
import logging
import os
import resource
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress

import uvloop

from rankband import limits
from rankband_cli.logs import set_up_logging

log = logging.getLogger(__name__)


def run_until_signalled[T](
    server: AbstractAsyncContextManager[T],
    once_started: Callable[[T], Awaitable[None]],
    log_level: int = logging.INFO,
) -> None:
    async def main() -> None:
        this_task = asyncio.current_task()
        assert this_task is not None

        def stop() -> None:
            if not this_task.cancelling():
                this_task.cancel()

        # Under nohup a hang-up is ignored, and stays so.
        hang_up = [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN)
        for number in (signal.SIGINT, signal.SIGTERM, *hang_up):
            asyncio.get_running_loop().add_signal_handler(number, stop)
        with suppress(asyncio.CancelledError):
            async with server as started:
                try:
                    await once_started(started)
                except OSError as error:
                    # Such as a full disk under its output. It can still serve.
                    log.warning("%s", error)
                await asyncio.Future()

    set_up_logging(log_level)
    # The archive holds private boards too.
    os.umask(0o077)
    _allow_more_files()
    _tune_interpreter()
    uvloop.run(main())


def _allow_more_files() -> None:
    """The usual soft limit of 1,024 would leave room for few connections."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = limits.OPEN_FILES if hard < 0 else min(hard, limits.OPEN_FILES)
    # macOS has a lower limit than it reports.
    while 0 <= soft < wanted:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return
        except OSError, ValueError:
            wanted //= 2


def _tune_interpreter() -> None:
    # SQLite's thread needs the GIL between statements, and by default waits 5 ms for it.
    sys.setswitchinterval(0.0002)
    # A batch makes thousands of short-lived tuples and no cycles.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
