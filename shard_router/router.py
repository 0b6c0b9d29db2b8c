"""What a router knows: the catalog, and a writer and readers for each leaderboard in use."""

import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial

from cachetools import LRUCache

from coordinator.backends import Backends
from coordinator.topology import NO_BOARD
from rankband import limits
from rankband.archive.read import Cache, FrozenBoard
from rankband.batcher import Batcher, LetNextStart
from rankband.errors import NotFound, Unavailable, UnknownLeaderboard, quoted
from rankband.index.recent_keys import RecentKeys
from rankband.index.versions import ChangeCache
from rankband.ledger.catalog.feed import Catalog, Changes, Head
from rankband.ledger.catalog.rows import unknown_leaderboard
from rankband.ledger.jobs import JobKind
from rankband.model.bands import node_of
from rankband.model.boards import Board, Slot
from rankband.model.periods import Period
from rankband.model.rules import Leaderboard
from rankband.tasks import Tasks
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.admission import Rooms
from shard_router.auth import KeyRing
from shard_router.feed_follower import FeedFollower
from shard_router.live_board import LiveBoard
from shard_router.read.metadata import Metadata
from shard_router.read.profile_cache import ProfileCache
from shard_router.read.reader import Reader, Shared, TopCache
from shard_router.read.replies import ReplyBuilder
from shard_router.read.sources import ArchiveSource, EmptySource, IndexSource, Source
from shard_router.read.stale_cache import StaleCache
from shard_router.write.commit_queue import Writer
from shard_router.write.forwarding import Peers, pack_written, unpack_parcel

_FROZEN_READERS = 1_000
_LOOKUPS_PER_BATCH = 500

# A board, which need not exist: its leaderboard, period and region.
Asked = tuple[Leaderboard, Period, str]


class Router:
    def __init__(self, backends: Backends, peers: Peers, tasks: Tasks) -> None:
        self.backends = backends
        self.peers = peers
        self._tasks = tasks
        self.catalog = Catalog(backends.ledger.servers, self._note_changes)
        self.following = FeedFollower(backends, self.catalog, self._note_heads, tasks)
        self.keys = KeyRing(backends.clock)
        self.rooms = Rooms()
        # Called when a player has been erased, to empty other caches.
        self.on_forgetting: list[Callable[[], None]] = []
        self._writers: dict[int, Writer] = {}
        self._live: dict[int, LiveBoard] = {}
        # Live boards that the catalog did not list, by id: the refreshes that they may yet wait.
        self._unlisted: dict[int, int] = {}
        # By leaderboard id and slot. Frozen boards are without number, so only some are kept.
        self._live_readers: dict[int, dict[Slot, Reader]] = {}
        self._frozen_readers: LRUCache[tuple[Leaderboard, Slot], Reader] = LRUCache(_FROZEN_READERS)
        self._archive_cache = Cache()
        self._change_cache, self._recent_keys = ChangeCache(), RecentKeys()
        self._lookups = Batcher(self._look_up, tasks, _LOOKUPS_PER_BATCH)
        self.names = ProfileCache(backends.ledger.profiles, tasks)
        self.metadata = Metadata(backends, tasks)
        self._shared = Shared(StaleCache(), TopCache(), self.names, backends.clock, tasks)

    def resolve(self, leaderboard: Leaderboard, ref: pb.BoardRef) -> Asked:
        if (region := ref.region) and region not in leaderboard.regions:
            raise NotFound(f"{quoted(leaderboard.name)} has no region {quoted(region)}")
        return leaderboard, leaderboard.calendar.resolve(ref.period, self.backends.clock()), region

    async def reader(self, asked: Asked) -> Reader:
        leaderboard, slot = asked[0], (asked[1].name, asked[2])
        live = self._live_readers.get(leaderboard.id)
        return (
            (live and live.get(slot))
            or self._frozen_readers.get((leaderboard, slot))
            or self._reader_from_catalog(asked)
            or await self.find_reader(asked)
        )

    def find_reader(self, asked: Asked) -> Awaitable[Reader]:
        """Asks the ledger, so that a board reads as empty only if nobody has played on it."""
        return self._lookups.submit(asked)

    def live(self, leaderboard: Leaderboard, board: Board) -> LiveBoard:
        if (live := self._live.get(board.id)) is None:
            # A commit can end after its leaderboard was changed or deleted.
            current = self.catalog.leaderboards.get(leaderboard.id)
            shared = self.following.refresh, self._change_cache, self._tasks
            live = LiveBoard(self.backends, current or leaderboard, board, *shared)
            if current:
                self._live[board.id] = live
                # It is newer than the catalog, or has frozen since the caller read it. A refresh
                # that is under way may not tell which, and the one after it will.
                if not self._is_listed(board.id):
                    self._unlisted[board.id] = 2
            live.is_gone = current is None
        return live

    def live_boards(self) -> Iterable[LiveBoard]:
        return self._live.values()

    def can_answer(self) -> bool:
        """Whether it reaches a copy of every band of most boards.

        Not of all: a board that no router can read must not take every router out of service.
        """
        nodes = self.backends.nodes
        if nodes.all_up():
            return bool(nodes.by_name)
        tables = [
            layout.current for layout in self.backends.registry.layouts.values() if layout.current
        ]
        readable = sum(
            all(any(nodes.is_up(node_of(name)) for name in shard) for shard in one.shards)
            for one in tables
        )
        return 2 * readable > len(tables) or (not tables and any(map(nodes.is_up, nodes.by_name)))

    def writer(self, leaderboard: Leaderboard) -> Writer:
        if (writer := self._writers.get(leaderboard.id)) is None:
            live = partial(self.live, leaderboard)
            writer = Writer(
                self.backends, self.catalog, leaderboard, live, self.peers, self._admit, self._tasks
            )
            # A call can get here after its leaderboard was deleted.
            if leaderboard.id in self.catalog.leaderboards:
                self._writers[leaderboard.id] = writer
        return writer

    async def take_forwarded(self, packed: bytes) -> bytes:
        parcel = unpack_parcel(packed)
        if parcel.leaderboard_id not in self.catalog.leaderboards:
            await self.following.refresh()
        leaderboard = self.catalog.leaderboards.get(parcel.leaderboard_id)
        if leaderboard is None or leaderboard.incarnation != parcel.incarnation:
            raise UnknownLeaderboard("this router does not know the leaderboard")
        return pack_written(await self.writer(leaderboard).take_forwarded(parcel))

    async def run_jobs(
        self, board_ids: Iterable[int], kind: JobKind, request: bytes = b""
    ) -> list[bytes]:
        """Has the leader do a job on each board. On return this router knows what came of them."""
        return await self.results_of(await self.backends.ledger.jobs.add(board_ids, kind, request))

    async def results_of(self, job_ids: Sequence[int]) -> list[bytes]:
        topology, last_led = self.backends.topology, time.monotonic()

        def require_a_leader() -> None:
            nonlocal last_led
            if topology.leader:
                last_led = time.monotonic()
            elif time.monotonic() - last_led > limits.LEADERLESS_SECONDS:
                raise Unavailable(
                    "no coordinator leads, or ZooKeeper is down;"
                    " the work is on record, and the next leader will do it"
                )

        topology.report_trouble(NO_BOARD)
        results = await self.backends.ledger.jobs.results(job_ids, require_a_leader)
        await self.catalog.refresh()
        return results

    def _admit(self, server: int) -> None:
        """Writes that wait for a silent server must not crowd out those to the others."""
        if 2 * self.rooms.writes.free < self.rooms.writes.size and self.following.is_silent(server):
            raise Unavailable(f"ledger server {server + 1} does not answer")

    def _reader_from_catalog(self, asked: Asked) -> Reader | None:
        """So that a live board can be read while the ledger is down."""
        leaderboard, period, region = asked
        for board in self.catalog.boards_of(leaderboard.id):
            if board.slot == (period.name, region) and board.is_indexed:
                reader = self._new_reader(asked, board)
                return reader if isinstance(reader, Reader) else None
        return None

    async def _look_up(self, wanted: list[Asked], _: LetNextStart) -> list[Reader | NotFound]:
        distinct = list(set(wanted))
        async with self.catalog.refreshing:
            found = await self.backends.ledger.boards.look_up(distinct, self.backends.clock())
            readers = dict(
                zip(distinct, map(self._new_reader, distinct, found, strict=True), strict=True)
            )
        return [readers[one] for one in wanted]

    def _new_reader(self, asked: Asked, board: Board | bool) -> Reader | NotFound:
        if (leaderboard := self.catalog.leaderboards.get(asked[0].id)) is None:
            return unknown_leaderboard(asked[0].name)
        period, region = leaderboard.calendar.named(asked[1].name), asked[2]

        def reader_of(source: Source, frozen: bool, id: int = 0, revision: int = 0) -> Reader:
            replies = ReplyBuilder(leaderboard, period, region, frozen, revision)
            successor = partial(self.find_reader, (leaderboard, period, region))
            return Reader(id, source, replies, successor, self._shared)

        if isinstance(board, bool):
            return reader_of(EmptySource(self.following), frozen=board)
        source: Source = EmptySource(self.following)
        if board.is_indexed:
            live = self.live(leaderboard, board)
            source = IndexSource(live, self.following, self._recent_keys, self.backends)
            readers = self._live_readers.setdefault(leaderboard.id, {})
            return readers.setdefault(board.slot, reader_of(source, False, board.id))
        if archived := board.archived:
            where = self.backends.archive, self._archive_cache, leaderboard, archived
            source = ArchiveSource(partial(FrozenBoard, *where), self.following)
        reader = reader_of(source, True, board.id, board.revision)
        self._frozen_readers[leaderboard, board.slot] = reader
        return reader

    def _note_changes(self, changes: Changes) -> None:
        self.backends.registry.note_changes(changes)
        if changes.whole:
            for board_id in list(self._live):
                self._close(board_id)
            self._writers = {}
        self.names.note(changes)
        if None in changes.invalidations:
            self._live_readers, self._archive_cache = {}, Cache()
            while self._frozen_readers:
                self._frozen_readers.popitem()[1].source.is_outdated = True
            self._shared.stale_cache.forget()
            self._shared.tops.clear()
            self._recent_keys.forget()
            for forget in self.on_forgetting:
                forget()
        if not all(changes.invalidations):
            self.metadata.forget()
        if changes.keys or changes.whole:
            self.keys.replace(self.catalog.keys.values())
        if changes.erasures:
            self.keys.note_erasures(changes.erasures)
        for id, leaderboard in changes.leaderboards.items():
            self._note_leaderboard(id, leaderboard)
        for board in changes.boards:
            self._note_board(board)
        for board_id, refreshes in self._unlisted.items():
            if refreshes == 1 and not self._is_listed(board_id):
                self._close(board_id)
        self._unlisted = {id: left - 1 for id, left in self._unlisted.items() if left > 1}

    def _note_board(self, board: Board) -> None:
        """It may have been frozen, corrected or reopened, or all three since the last refresh."""
        live = self._live.get(board.id)
        if live and not (board.is_indexed and board.revision == live.board.revision):
            self._close(board.id)
        leaderboard = self.catalog.leaderboards.get(board.leaderboard_id)
        if leaderboard and (old := self._frozen_readers.pop((leaderboard, board.slot), None)):
            old.source.is_outdated = True

    def _is_listed(self, board_id: int) -> bool:
        return (board := self.catalog.boards.get(board_id)) is not None and board.is_indexed

    def _note_leaderboard(self, id: int, leaderboard: Leaderboard | None) -> None:
        # Their cached tops were made under the old rules.
        self._live_readers.pop(id, None)
        if leaderboard is None:
            self._writers.pop(id, None)
            for live in list(self._live.values()):
                if live.leaderboard.id == id:
                    self._close(live.board.id)
        else:
            for board in self.catalog.boards_of(id):
                if board.id in self._live:
                    self._live[board.id].leaderboard = leaderboard

    def _close(self, board_id: int) -> None:
        if live := self._live.pop(board_id, None):
            live.is_gone = True
            self._live_readers.get(live.leaderboard.id, {}).pop(live.board.slot, None)

    def _note_heads(self, heads: list[Head]) -> None:
        for board_id, partition, cursor, _ in heads:
            if (board := self.catalog.boards.get(board_id)) and board.is_indexed:
                live = self.live(self.catalog.leaderboards[board.leaderboard_id], board)
                if live.raise_floor(partition, cursor):
                    live.sweep_soon()
