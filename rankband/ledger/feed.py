"""A process's copy of the leaderboards, boards and keys, kept current from the ledger's feed."""

import asyncio
from collections.abc import Callable

from rankband.ledger.catalog import CatalogStore, Changes, unknown_leaderboard
from rankband.model.access import ApiKey
from rankband.model.rules import Board, Leaderboard


class Catalog:
    def __init__(self, store: CatalogStore, on_change: Callable[[Changes], None]) -> None:
        self._store = store
        self._on_change = on_change
        self._refreshing = asyncio.Lock()
        self.tick = 0
        self.leaderboards: dict[int, Leaderboard] = {}
        self.by_name: dict[str, Leaderboard] = {}
        self.boards: dict[int, Board] = {}
        self.keys: dict[str, ApiKey] = {}

    def named(self, name: str) -> Leaderboard:
        if (leaderboard := self.by_name.get(name)) is None:
            raise unknown_leaderboard(name)
        return leaderboard

    async def refresh(self) -> None:
        """On return, everything committed before the call is known."""
        async with self._refreshing:
            changes = await self._store.changes_since(self.tick)
            for id in changes.leaderboards:
                if outdated := self.leaderboards.pop(id, None):
                    del self.by_name[outdated.name]
            for id, leaderboard in changes.leaderboards.items():
                if leaderboard:
                    self.leaderboards[id] = self.by_name[leaderboard.name] = leaderboard
            self.boards.update((board.id, board) for board in changes.boards)
            for key_id, key in changes.keys.items():
                if key:
                    self.keys[key_id] = key
                else:
                    self.keys.pop(key_id, None)
            self.tick = changes.tick
            self._on_change(changes)
