"""A router's following of the ledger's feed, and how sure it can be that it has missed nothing."""

import asyncio
import math
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial

from coordinator.backends import Backends
from rankband.batcher import Batcher, LetNextStart
from rankband.errors import Unavailable
from rankband.ledger.catalog.feed import Catalog, Head
from rankband.tasks import Tasks

FEED_SECONDS = 0.25
# The oldest that an unmarked answer may be.
_SILENCE_SECONDS = 1.0
# A router that was only busy or paused hears from the ledger within this.
_OVERDUE_SECONDS = 0.5
_REFRESH_PATIENCE_SECONDS = 1.0
_CALLERS_PER_REFRESH = 100_000

# A moment, by the monotonic clock and by the service's.
_NEVER = -math.inf, 1


class FeedFollower:
    def __init__(
        self,
        backends: Backends,
        catalog: Catalog,
        on_heads: Callable[[list[Head]], None],
        tasks: Tasks,
    ) -> None:
        self._backends = backends
        self._catalog = catalog
        self._on_heads = on_heads
        self._tasks = tasks
        self._refreshes = Batcher(self._refresh, tasks, _CALLERS_PER_REFRESH)
        servers = range(len(backends.ledger.servers.all))
        # The heads that the last poll brought and that are held back, and when it began.
        self._held_back = {server: (list[Head](), _NEVER) for server in servers}
        # Reads include all that was committed by then.
        self._current_at = dict.fromkeys(servers, _NEVER)
        self._given_up: set[int] = set()
        self._heard = asyncio.Event()

    async def start(self) -> None:
        await self._catalog.refresh()
        for server in self._held_back:
            with suppress(Unavailable):
                await self._poll(server)
            self._tasks.repeat("following the ledger", partial(self._poll, server), FEED_SECONDS)

    async def refresh(self) -> bool:
        """Callers share one look at the catalog. False if the ledger is out."""
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(_REFRESH_PATIENCE_SECONDS):
                await self._refreshes.submit(None)
                return True
        return False

    async def has_news_since(self, tick: int, must_know: bool) -> bool:
        """Another router may have made a leaderboard or a key a moment ago."""
        if self._backends.is_cluster and not await self.refresh() and must_know:
            raise Unavailable(
                "the ledger is out, and this router does not know that leaderboard or key"
            )
        return self._backends.is_cluster and self._catalog.tick != tick

    async def take_in_heads(self) -> None:
        """Reads from now on include every commit so far, also those that the leader made."""
        for server in self._held_back:
            with suppress(Unavailable):
                heads, _ = await self._catalog.new_heads(server)
                self._on_heads([*self._held_back[server][0], *heads])

    async def let_others_hear(self) -> None:
        """After this, every router that reaches the ledger knows what was committed before it."""
        await self._catalog.refresh()
        if self._backends.is_cluster:
            await asyncio.sleep(2 * FEED_SECONDS)

    def unheard_since(self, servers: Iterable[int]) -> int | None:
        """When the feed was last known to be current, if that is too long ago."""
        if not self._backends.is_cluster:
            return None
        current_at, as_of = min(self._current_at.get(server, _NEVER) for server in servers)
        return as_of if time.monotonic() - current_at > _SILENCE_SECONDS else None

    def is_silent(self, server: int) -> bool:
        """For longer than this router's own load would explain."""
        heard_at, _ = self._current_at.get(server, _NEVER)
        return self._backends.is_cluster and time.monotonic() - heard_at > 2 * _SILENCE_SECONDS

    async def wait_to_hear(self, servers: Collection[int]) -> int | None:
        """`unheard_since`, after a short wait for a poll that is overdue; once in an outage."""
        if self.unheard_since(servers) is None:
            return None
        try:
            async with asyncio.timeout(_OVERDUE_SECONDS):
                while self._given_up.isdisjoint(servers) and self.unheard_since(servers):
                    await self._heard.wait()
        except TimeoutError:
            self._given_up.update(one for one in servers if self.unheard_since([one]))
        return self.unheard_since(servers)

    async def _poll(self, server: int) -> None:
        """A head gets one round for its own router to apply it. After that, this router does."""
        self._take_in(server)
        began = time.monotonic(), self._backends.clock()
        heads, whole = await self._catalog.new_heads(server)
        self._held_back[server] = heads, began
        if whole or time.monotonic() - self._current_at[server][0] > _SILENCE_SECONDS / 2:
            self._take_in(server)
        self._given_up.discard(server)

    def _take_in(self, server: int) -> None:
        heads, began = self._held_back[server]
        self._held_back[server], self._current_at[server] = ([], began), began
        self._on_heads(heads)
        self._heard.set()
        self._heard.clear()

    async def _refresh(self, callers: list[None], _: LetNextStart) -> list[None]:
        await self._catalog.refresh()
        return callers
