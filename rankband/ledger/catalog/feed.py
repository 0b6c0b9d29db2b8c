"""A process's copy of the leaderboards, keys and unfrozen boards, kept current from the feed."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

from rankband.errors import Unavailable
from rankband.ledger.catalog import rows
from rankband.ledger.catalog.records import Record
from rankband.ledger.database import Transaction
from rankband.ledger.players.blocklist import read_keys
from rankband.ledger.priority import urgently
from rankband.ledger.servers import Servers
from rankband.model.access import ApiKey, Role
from rankband.model.boards import Board, Slot, State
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
    # Whether its commits wait for a standby, which could be promoted.
    has_standby: bool = False


class HomeState(NamedTuple):
    """What commits without a lock need of the first server, besides the catalog."""

    life: int
    hash_keys: list[bytes]
    # The number of the blocklist's latest entry about a player.
    last_suspect: int
    # By server.
    pulses: dict[int, int]


class Erasures(NamedTuple):
    # When each player was erased, by their digest in the blocklist.
    times: dict[bytes, int]
    hash_keys: list[bytes]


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
    invalidations: list[bytes | None]
    # Set only along with invalidations.
    has_profiles: bool = False
    erasures: Erasures | None = None


class Catalog:
    def __init__(self, servers: Servers, on_change: Callable[[Changes], None]) -> None:
        self._servers = servers
        self._on_change = on_change
        self._turn = asyncio.Lock()
        self._position: FeedPosition | None = None
        self.tick = 0
        # All that was committed before this is known.
        self.read_at = 0.0
        self.home = HomeState(0, [], 0, {})
        self.head_positions: dict[int, FeedPosition] = {}
        self.leaderboards: dict[int, Leaderboard] = {}
        self.by_name: dict[str, Leaderboard] = {}
        # The ids of those that have home regions, and of those that have `keep_events`.
        self.with_homes, self.with_retention = set[int](), set[int]()
        self.boards: dict[int, Board] = {}
        self._by_leaderboard: dict[int, dict[int, Board]] = {}
        self._live_boards: dict[int, dict[Slot | int, Board]] = {}
        self.keys: dict[str, ApiKey] = {}

    @property
    @asynccontextmanager
    async def refreshing(self) -> AsyncIterator[None]:
        """Whoever reads the ledger in here learns nothing that a refresh will not renew."""
        async with self._turn:
            with urgently():
                yield

    @property
    def no_homes_at(self) -> int | None:
        """A tick at which no leaderboard had home regions."""
        return None if self.with_homes else self.tick

    def named(self, name: str) -> Leaderboard:
        if (leaderboard := self.by_name.get(name)) is None:
            raise rows.unknown_leaderboard(name)
        return leaderboard

    def boards_of(self, leaderboard_id: int) -> list[Board]:
        return list(self._by_leaderboard.get(leaderboard_id, {}).values())

    def live_boards_of(self, leaderboard_id: int) -> dict[Slot | int, Board]:
        """By slot and by id. The leaderboard must be known."""
        if (found := self._live_boards.get(leaderboard_id)) is None:
            live = (one for one in self.boards_of(leaderboard_id) if one.state is State.LIVE)
            found = {key: board for board in live for key in (board.slot, board.id)}
            self._live_boards[leaderboard_id] = found
        return found

    async def refresh(self) -> None:
        """On return, everything committed before the call is known."""
        asked_at = time.monotonic()
        async with self.refreshing:
            # Those who have queued share one read, or the feed would wait for them all.
            if self.read_at > asked_at:
                return
            began = time.monotonic()
            # After a long silence, news of deletions may have been pruned.
            since = self._position if began - self.read_at < RETENTION_SECONDS - 5 else None

            def read(tx: Transaction) -> tuple[FeedPosition, HomeState, Changes]:
                position, home = _feed_state(tx)
                return position, home, _changes(tx, since, position)

            self._position, self.home, changes = await self._servers.home.read(read)
            self.read_at, self.tick = began, self._position.catalog
            if changes.whole:
                self.leaderboards, self.by_name, self.boards, self.keys = {}, {}, {}, {}
                self._by_leaderboard, self._live_boards, self.head_positions = {}, {}, {}
                self.with_homes, self.with_retention = set(), set()
            self._note_leaderboards(changes.leaderboards)
            for board in changes.boards:
                self._live_boards.pop(board.leaderboard_id, None)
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
            position, _ = _feed_state(tx)
            if position.has_standby:
                tx.confirm_primary()
            whole = _must_start_over(since, position)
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
        if server == 0 and position.life != self.home.life:
            raise Unavailable("the ledger's first server has just been restarted or replaced")
        positions[server] = position
        return heads, whole

    def _note_leaderboards(self, changed: dict[int, Leaderboard | None]) -> None:
        self.with_homes -= changed.keys()
        self.with_homes |= {id for id, one in changed.items() if one and one.has_homes}
        self.with_retention -= changed.keys()
        self.with_retention |= {id for id, one in changed.items() if one and one.keep_us}
        for id in changed:
            if outdated := self.leaderboards.pop(id, None):
                del self.by_name[outdated.name]
        for id, leaderboard in changed.items():
            if leaderboard:
                self.leaderboards[id] = self.by_name[leaderboard.name] = leaderboard
            else:
                self._live_boards.pop(id, None)
                for board_id in self._by_leaderboard.pop(id, {}):
                    del self.boards[board_id]


def _feed_state(tx: Transaction) -> tuple[FeedPosition, HomeState]:
    [(life, catalog, heads, *more)] = tx.rows("feed_state")
    # SQLite has one writer, so it has none of these.
    unfinished, hash_keys, last_suspect, pulses, has_standby = more or ((), [], 0, (), False)
    home = HomeState(life, hash_keys, last_suspect, dict(pulses))
    return FeedPosition(life, catalog, heads, unfinished, has_standby), home


def _must_start_over(since: FeedPosition | None, position: FeedPosition) -> bool:
    return since is None or position.life != since.life or position.catalog < since.catalog


def _changes(tx: Transaction, since: FeedPosition | None, position: FeedPosition) -> Changes:
    whole = _must_start_over(since, position)
    tick = since.catalog if since and not whole else 0
    if not whole and position.catalog == tick:
        return Changes(False, {}, [], {}, {}, [])
    leaderboards = {
        row[1]: rows.leaderboard_from(row) if row[0] else None
        for row in tx.rows("leaderboards_since", tick)
    }
    boards = tx.rows("boards_in_use") if whole else tx.rows("boards_since", tick)
    keys = {
        id: ApiKey(id, name, Role(role), digest, created_at, frozenset(json.loads(only)), *more)
        if digest
        else None
        for id, name, role, digest, created_at, only, *more in tx.rows("keys_since", tick)
    }
    records = {name: Record(*record) for name, *record in tx.rows("records_since", tick)}
    invalidations = (
        [None] if whole else [players for (players,) in tx.rows("invalidations_since", tick)]
    )
    has_profiles = bool(invalidations and tx.value("any_profile"))
    found = leaderboards, list(map(rows.board_from, boards)), keys, records
    erased = dict[bytes, int](tx.rows("erasures_since", tick))
    erasures = Erasures(erased, read_keys(tx)) if erased else None
    return Changes(whole, *found, invalidations, has_profiles, erasures)
