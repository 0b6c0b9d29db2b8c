"""A router's following of the ledger's feed, and how sure it can be that it has missed nothing."""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from coordinator.parts import Parts
from rankband.batcher import Batcher, LetNextStart
from rankband.errors import Unavailable
from rankband.ledger.feed import Catalog, Head
from rankband.tasks import Tasks

FEED_SECONDS = 0.25
# Other routers keep the nodes current, so it takes a second fault before an answer can be old.
_SILENCE_SECONDS = 2.0
_REFRESH_PATIENCE_SECONDS = 1.0
_CALLERS_PER_REFRESH = 100_000


class Following:
    def __init__(
        self, parts: Parts, catalog: Catalog, on_heads: Callable[[list[Head]], None], tasks: Tasks
    ) -> None:
        self._parts = parts
        self._catalog = catalog
        self._on_heads = on_heads
        self._tasks = tasks
        self._refreshes = Batcher(self._refresh, tasks, _CALLERS_PER_REFRESH)
        servers = range(len(parts.ledger.servers.all))
        self._new_heads: dict[int, list[Head]] = {server: [] for server in servers}
        # When the last poll that succeeded began: by the monotonic clock, and by the service's.
        self._polled_at = dict.fromkeys(servers, (-_SILENCE_SECONDS, parts.clock()))

    async def start(self) -> None:
        await self._catalog.refresh()
        for server in self._new_heads:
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
        if self._parts.is_cluster and not await self.refresh() and must_know:
            raise Unavailable(
                "the ledger is out, and this router does not know that leaderboard or key"
            )
        return self._parts.is_cluster and self._catalog.tick != tick

    async def take_in_heads(self) -> None:
        """Reads from now on include every commit so far, also those that the leader made."""
        for server in self._new_heads:
            with suppress(Unavailable):
                heads, _ = await self._catalog.new_heads(server)
                self._on_heads([*self._new_heads[server], *heads])

    async def let_others_hear(self) -> None:
        """After this, every router that reaches the ledger knows what was committed before it."""
        await self._catalog.refresh()
        if self._parts.is_cluster:
            await asyncio.sleep(2 * FEED_SECONDS)

    def unheard_since(self, servers: Iterable[int]) -> int | None:
        """When the feed was last known to be current, if that is too long ago."""
        if not self._parts.is_cluster:
            return None
        polled_at, as_of = min(self._polled_at.get(server, (0.0, 0)) for server in servers)
        return as_of if time.monotonic() - polled_at > _SILENCE_SECONDS else None

    async def _poll(self, server: int) -> None:
        """A head gets one round for its own router to apply it. After that, this router does."""
        due, self._new_heads[server] = self._new_heads[server], []
        self._on_heads(due)
        began = time.monotonic(), self._parts.clock()
        heads, whole = await self._catalog.new_heads(server)
        if whole or self.unheard_since([server]):
            self._on_heads(heads)
        else:
            self._new_heads[server] = heads
        self._polled_at[server] = began

    async def _refresh(self, callers: list[None], _: LetNextStart) -> list[None]:
        await self._catalog.refresh()
        return callers
