"""A process's copy of the leaderboards, keys and unfrozen boards, kept current from the feed."""

import asyncio
from collections.abc import Callable

from rankband.ledger.catalog import CatalogStore, Changes
from rankband.ledger.rows import unknown_leaderboard
from rankband.model.access import ApiKey
from rankband.model.boards import Board, State
from rankband.model.rules import Leaderboard


class Catalog:
    def __init__(self, store: CatalogStore, on_change: Callable[[Changes], None]) -> None:
        self._store = store
        self._on_change = on_change
        # Whoever reads the ledger while holding this learns nothing that a refresh will not renew.
        self.refreshing = asyncio.Lock()
        self.tick = 0
        self.leaderboards: dict[int, Leaderboard] = {}
        self.by_name: dict[str, Leaderboard] = {}
        self.boards: dict[int, Board] = {}
        self._by_leaderboard: dict[int, dict[int, Board]] = {}
        self.keys: dict[str, ApiKey] = {}

    def named(self, name: str) -> Leaderboard:
        if (leaderboard := self.by_name.get(name)) is None:
            raise unknown_leaderboard(name)
        return leaderboard

    def boards_of(self, leaderboard_id: int) -> list[Board]:
        return list(self._by_leaderboard.get(leaderboard_id, {}).values())

    async def refresh(self) -> None:
        """On return, everything committed before the call is known."""
        async with self.refreshing:
            changes = await self._store.changes_since(self.tick)
            self._note_leaderboards(changes.leaderboards)
            for board in changes.boards:
                if board.state is State.FROZEN or board.leaderboard_id not in self.leaderboards:
                    self.boards.pop(board.id, None)
                    self._by_leaderboard.get(board.leaderboard_id, {}).pop(board.id, None)
                else:
                    self.boards[board.id] = board
                    self._by_leaderboard.setdefault(board.leaderboard_id, {})[board.id] = board
            for key_id, key in changes.keys.items():
                if key:
                    self.keys[key_id] = key
                else:
                    self.keys.pop(key_id, None)
            self.tick = changes.tick
            self._on_change(changes)

    def _note_leaderboards(self, changed: dict[int, Leaderboard | None]) -> None:
        for id in changed:
            if outdated := self.leaderboards.pop(id, None):
                del self.by_name[outdated.name]
        for id, leaderboard in changed.items():
            if leaderboard:
                self.leaderboards[id] = self.by_name[leaderboard.name] = leaderboard
            else:
                for board_id in self._by_leaderboard.pop(id, {}):
                    del self.boards[board_id]
