"""A process's copy of the leaderboards, keys and unfrozen boards, kept current from the feed."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

from rankband.ledger.catalog import rows
from rankband.ledger.catalog.records import Record
from rankband.ledger.database import Transaction
from rankband.ledger.priority import urgently
from rankband.ledger.servers import Servers
from rankband.model.access import ApiKey, Role
from rankband.model.boards import Board, State
from rankband.model.rules import Leaderboard

# How long change batches, the results of jobs and news of deletions are kept, at least.
RETENTION_SECONDS = 30.0


class Head(NamedTuple):
    board_id: int
    partition: int
    cursor: bytes
    players: int


class FeedPosition(NamedTuple):
    """How far a server's feed has been read. All that has a tick up to these is known."""

    # Differs once the server has been restarted or replaced, and so perhaps set back.
    life: int
    catalog: int
    heads: int
    # The exceptions: ticks up to `heads` whose transactions were still open.
    unfinished: Sequence[int] = ()


class Changes(NamedTuple):
    """None stands for a deleted leaderboard or a revoked key."""

    # This is everything, and what was known before no longer counts.
    whole: bool
    leaderboards: dict[int, Leaderboard | None]
    # If whole, without the frozen ones, of which there is no end.
    boards: list[Board]
    keys: dict[str, ApiKey | None]
    records: dict[str, Record]
    # Players whose profile has changed, a batch at a time. None: forget all about all players.
    # Empty: an event has been voided or restored.
    notices: list[bytes | None]
    # Set only along with notices.
    has_profiles: bool = False


class Catalog:
    def __init__(self, servers: Servers, on_change: Callable[[Changes], None]) -> None:
        self._servers = servers
        self._on_change = on_change
        self._turn = asyncio.Lock()
        self._position: FeedPosition | None = None
        self.tick = 0
        self._read_at = 0.0
        self.head_positions: dict[int, FeedPosition] = {}
        self.leaderboards: dict[int, Leaderboard] = {}
        self.by_name: dict[str, Leaderboard] = {}
        self.boards: dict[int, Board] = {}
        self._by_leaderboard: dict[int, dict[int, Board]] = {}
        self.keys: dict[str, ApiKey] = {}

    @property
    @asynccontextmanager
    async def refreshing(self) -> AsyncIterator[None]:
        """Whoever reads the ledger in here learns nothing that a refresh will not renew."""
        async with self._turn:
            with urgently():
                yield

    def named(self, name: str) -> Leaderboard:
        if (leaderboard := self.by_name.get(name)) is None:
            raise rows.unknown_leaderboard(name)
        return leaderboard

    def boards_of(self, leaderboard_id: int) -> list[Board]:
        return list(self._by_leaderboard.get(leaderboard_id, {}).values())

    async def refresh(self) -> None:
        """On return, everything committed before the call is known."""
        asked_at = time.monotonic()
        async with self.refreshing:
            # Those who have queued share one read, or the feed would wait for them all.
            if self._read_at > asked_at:
                return
            began = time.monotonic()
            # After a long silence, news of deletions may have been pruned.
            since = self._position if began - self._read_at < RETENTION_SECONDS - 5 else None
            self._position, changes = await self._servers.home.read(lambda tx: _changes(tx, since))
            self._read_at, self.tick = began, self._position.catalog
            if changes.whole:
                self.leaderboards, self.by_name, self.boards, self.keys = {}, {}, {}, {}
                self._by_leaderboard, self.head_positions = {}, {}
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
            self._on_change(changes)

    async def new_heads(self, server: int) -> tuple[list[Head], bool]:
        """The heads that have moved on one server, or all of them; and whether it is all.

        The catalog is refreshed afterwards, so that it knows their boards.
        """
        positions, since = self.head_positions, self.head_positions.get(server)

        def read(tx: Transaction) -> tuple[FeedPosition, list[Head], bool]:
            position, whole = _position_after(tx, since)
            if since is None or whole:
                found = tx.rows("heads_since", 0)
            elif since.unfinished:
                found = tx.rows("heads_since_or_at", since.heads, since.unfinished)
            else:
                found = tx.rows("heads_since", since.heads)
            return position, [Head(*row) for row in found], whole

        with urgently():
            position, heads, whole = await self._servers[server].read(read)
        await self.refresh()
        positions[server] = position
        return heads, whole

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


def _position_after(tx: Transaction, since: FeedPosition | None) -> tuple[FeedPosition, bool]:
    """The present position, and whether the feed must be read from its start to reach it."""
    position = FeedPosition(*tx.rows("feed_state")[0])
    return (
        position,
        since is None or position.life != since.life or position.catalog < since.catalog,
    )


def _changes(tx: Transaction, since: FeedPosition | None) -> tuple[FeedPosition, Changes]:
    position, whole = _position_after(tx, since)
    tick = since.catalog if since and not whole else 0
    if not whole and position.catalog == tick:
        return position, Changes(False, {}, [], {}, {}, [])
    leaderboards = {
        row[1]: rows.leaderboard_from(row) if row[0] else None
        for row in tx.rows("leaderboards_since", tick)
    }
    boards = tx.rows("boards_in_use") if whole else tx.rows("boards_since", tick)
    keys = {
        id: ApiKey(id, name, Role(role), digest, created_at, frozenset(json.loads(only)))
        if digest
        else None
        for id, name, role, digest, created_at, only in tx.rows("keys_since", tick)
    }
    records = {name: Record(*record) for name, *record in tx.rows("records_since", tick)}
    notices = [None] if whole else [players for (players,) in tx.rows("notices_since", tick)]
    has_profiles = bool(notices and tx.value("any_profile"))
    found = leaderboards, list(map(rows.board_from, boards)), keys, records
    return position, Changes(whole, *found, notices, has_profiles)
