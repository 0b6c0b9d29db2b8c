"""Gathers the calls that arrive while the previous batch is at work. A lone call never waits."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence

from rankband import limits
from rankband.errors import Overloaded
from rankband.tasks import Tasks

LetNextStart = Callable[[], None]
# The event loop times nothing shorter.
_SHORTEST_WAIT_SECONDS = 0.001


class Batcher[Item, Result]:
    """Runs `work(items, let_next_start)` on one batch at a time, in order of arrival.

    `work` gives a result or an exception for each item. It may let the next batch start before it
    ends, so that their stages overlap. A caller that gives up is left out, or if its batch has
    begun, does not disturb it.
    """

    def __init__(
        self,
        work: Callable[[list[Item], LetNextStart], Awaitable[Sequence[Result | Exception]]],
        tasks: Tasks,
        max_weight: int,
        turns: int = 1,
    ) -> None:
        """With more `turns`, a full batch does not wait: it would gain nothing by that."""
        self._work = work
        self._tasks = tasks
        self._max_weight = max_weight
        self._queue: deque[tuple[Item, int, asyncio.Future[Result]]] = deque()
        self._queued_weight = 0
        self._turns, self._turns_taken = turns, 0
        self._is_starting = False
        # While calls overlap, small batches start at least this far apart.
        self.pace_seconds = 0.0
        # How long the last batch took to get its turn in the event loop.
        self.loop_lag_seconds = 0.0
        self._started_at, self._running, self._calls_overlap = 0.0, 0, False
        self._new_future = asyncio.get_running_loop().create_future

    def submit(self, item: Item, weight: int = 1) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = self._new_future()
        if self._queued_weight >= limits.QUEUED_ITEMS:
            future.set_exception(Overloaded())
            return future
        self._queue.append((item, weight, future))
        self._queued_weight += weight
        if self._running:
            self._calls_overlap = True
        if not self._is_starting:
            self._start_next()
        return future

    def _start_next(self) -> None:
        turns = self._turns if self._queued_weight >= self._max_weight else 1
        if self._turns_taken < turns and self._queue and not self._is_starting:
            self._turns_taken += 1
            self._is_starting = True
            self._tasks.start("batch", self._run_batch(time.monotonic()))

    async def _run_batch(self, due_at: float) -> None:
        self.loop_lag_seconds = time.monotonic() - due_at
        self._running += 1
        if self.pace_seconds:
            await self._keep_pace()
        items, futures, total = [], [], 0
        while self._queue and total < self._max_weight:
            item, weight, future = self._queue.popleft()
            self._queued_weight -= weight
            if not future.cancelled():
                items.append(item)
                futures.append(future)
                total += weight
        has_turn, self._is_starting = True, False
        self._start_next()

        def let_next_start() -> None:
            nonlocal has_turn
            if has_turn:
                has_turn = False
                self._turns_taken -= 1
                self._start_next()

        try:
            results = await self._work(items, let_next_start) if items else []
        except Exception as error:
            results = [error] * len(items)
        let_next_start()
        self._running -= 1
        for future, result in zip(futures, results, strict=True):
            if future.done():
                continue
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)

    async def _keep_pace(self) -> None:
        wait = self._started_at + self.pace_seconds - time.monotonic()
        is_small = 4 * self._queued_weight < self._max_weight
        if self._calls_overlap and wait >= _SHORTEST_WAIT_SECONDS and is_small:
            await asyncio.sleep(wait)
        self._started_at, self._calls_overlap = time.monotonic(), len(self._queue) > 1
