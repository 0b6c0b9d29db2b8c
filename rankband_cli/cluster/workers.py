"""Runs several routers on the same ports, and starts again any that dies."""

import asyncio
import logging
import multiprocessing
import os
import signal
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from multiprocessing.connection import Connection

from rankband.errors import FailedPrecondition, RankbandError, error_for
from rankband_cli.cluster.config import Config
from rankband_cli.cluster.roles import RunningRouter, listeners_for, run_router
from rankband_cli.running import run_until_signalled
from rankband_cli.wiring import Listeners
from shard_router.transport.siblings import Worker

log = logging.getLogger(__name__)

# gRPC's threads do not survive a fork.
_CONTEXT = multiprocessing.get_context("spawn")
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 10
# Beyond draining: for calls in progress, and for closing connections.
_STOPPING_SECONDS = 20


@asynccontextmanager
async def run_workers(config: Config, read_only: bool, count: int) -> AsyncIterator[Listeners]:
    """Enters once all are ready. If one cannot start, none stays."""
    async with AsyncExitStack() as stack:
        listeners = stack.enter_context(listeners_for(config))
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="rankband-"))
        children = [
            _Child(config, read_only, listeners, Worker(folder, number, count))
            for number in range(1, count + 1)
        ]
        try:
            await asyncio.gather(*(child.start() for child in children))
            for child in children:
                stack.callback(asyncio.create_task(child.keep_running()).cancel)
            yield listeners
        finally:
            # The ports close with the last worker that has them.
            listeners.close()
            seconds = config.listen.drain_seconds + _STOPPING_SECONDS
            await asyncio.gather(*(child.stop(seconds) for child in children))


class _Child:
    def __init__(
        self, config: Config, read_only: bool, listeners: Listeners, worker: Worker
    ) -> None:
        self._work = partial(_work, config, read_only, listeners, worker)
        self._name = f"worker {worker.number}"
        self._is_stopping = False
        self._ended: asyncio.Future[None] | None = None

    async def start(self) -> None:
        ours, theirs = _CONTEXT.Pipe(duplex=False)
        with ours:
            with theirs:
                self._process = _CONTEXT.Process(target=self._work, args=(theirs,))
                self._process.start()
            self._ended = _once_readable(self._process.sentinel)
            await _once_readable(ours.fileno())
            try:
                problem = ours.recv()
            except EOFError:
                raise FailedPrecondition(f"{self._name} ended before it was ready") from None
        if problem:
            raise error_for(*problem)

    async def keep_running(self) -> None:
        while True:
            await self._wait()
            pause = _FIRST_PAUSE_SECONDS
            while True:
                await asyncio.sleep(pause)
                pause = min(4 * pause, _LONGEST_PAUSE_SECONDS)
                if self._is_stopping:
                    return
                code = self._process.exitcode
                log.warning("%s has ended with status %s; starting it again", self._name, code)
                try:
                    await self.start()
                    break
                except (RankbandError, OSError) as problem:
                    log.error("%s", problem)
                    await self._wait()

    async def stop(self, seconds: float) -> None:
        self._is_stopping = True
        if self._ended:
            self._process.terminate()
            await asyncio.wait([self._ended], timeout=seconds)
            self._process.kill()
            await self._wait()

    async def _wait(self) -> None:
        assert self._ended
        await asyncio.shield(self._ended)
        await asyncio.to_thread(self._process.join)


def _once_readable(descriptor: int) -> asyncio.Future[None]:
    loop = asyncio.get_running_loop()
    future = loop.create_future()
    _call_once_readable(descriptor, lambda: None if future.done() else future.set_result(None))
    return future


def _call_once_readable(descriptor: int, act: Callable[[], object]) -> None:
    # On a copy, which nobody else can close under the event loop.
    loop, own = asyncio.get_running_loop(), os.dup(descriptor)

    def notice() -> None:
        loop.remove_reader(own)
        os.close(own)
        act()

    loop.add_reader(own, notice)


def _work(
    config: Config, read_only: bool, listeners: Listeners, worker: Worker, parent: Connection
) -> None:
    """A worker's whole life. It tells its parent None once it is ready, or why it cannot be."""

    @asynccontextmanager
    async def until_orphaned() -> AsyncIterator[RunningRouter]:
        supervisor = multiprocessing.parent_process()
        assert supervisor
        _call_once_readable(supervisor.sentinel, partial(os.kill, os.getpid(), signal.SIGTERM))
        async with run_router(config, read_only, listeners=listeners, worker=worker) as running:
            yield running

    async def report(_: RunningRouter) -> None:
        parent.send(None)

    try:
        run_until_signalled(until_orphaned(), report)
    except RankbandError as problem:
        parent.send((problem.status, str(problem)))
        raise SystemExit(1) from None
