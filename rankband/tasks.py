"""Background tasks that are named, never dropped, and stopped together."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterable

from rankband.errors import RankbandError

log = logging.getLogger(__name__)


class Tasks:
    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()
        self.stopping = False

    def start(self, name: str, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work, name=name)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    def repeat(self, name: str, step: Callable[[], Awaitable[None]], seconds: float) -> Alarm:
        """Runs `step` every so often, and sooner when the alarm rings. A failed step is retried."""
        alarm = Alarm()

        async def loop() -> None:
            last_complaint = ""
            while True:
                try:
                    await step()
                    if last_complaint:
                        log.info("%s works again", name)
                    last_complaint = ""
                except Exception as error:
                    if repr(error) != last_complaint:
                        complain(name, error)
                    last_complaint = repr(error)
                await alarm.wait(seconds)

        self.start(name, loop())
        return alarm

    async def stop(self) -> None:
        self.stopping = True
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            complain(task.get_name(), error)


class Alarm:
    """Cuts one waiter's sleep short. A ring with nobody waiting is kept for the next wait."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def wait(self, seconds: float) -> None:
        # Half the cost of a time-out, and an idle service does little else.
        timer = asyncio.get_running_loop().call_later(seconds, self._rung.set)
        try:
            await self._rung.wait()
        finally:
            timer.cancel()
        self._rung.clear()


async def together[T](work: Iterable[Awaitable[T]]) -> list[T]:
    """Like gather, but the first error also cancels the rest."""
    tasks = list(map(asyncio.ensure_future, work))
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def complain(name: str, error: BaseException) -> None:
    if isinstance(error, RankbandError):
        log.warning("%s: %s", name, error, extra={"work": name, "status": error.status})
    else:
        log.error("%s failed", name, exc_info=error, extra={"work": name})
