"""What a router knows: the catalog, and a writer and readers for each leaderboard in use."""

from collections.abc import Iterable
from functools import partial

from coordinator.topology import Topology
from rankband.clock import Clock
from rankband.errors import InvalidArgument, NotFound, quoted
from rankband.index.node import Nodes
from rankband.ledger import Ledger
from rankband.ledger.catalog import Changes
from rankband.ledger.feed import Catalog
from rankband.model.rules import ALL_TIME, Board, Leaderboard
from rankband.tasks import Tasks
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.auth import KeyRing
from shard_router.live_board import LiveBoard
from shard_router.reads import Reader
from shard_router.writes import Writer

_FEED_SECONDS = 0.25


class Router:
    def __init__(
        self, ledger: Ledger, nodes: Nodes, topology: Topology, clock: Clock, tasks: Tasks
    ) -> None:
        self.ledger = ledger
        self.nodes = nodes
        self.topology = topology
        self.clock = clock
        self._tasks = tasks
        self.catalog = Catalog(ledger.catalog, self._note_changes)
        self.keys = KeyRing()
        # Boards by leaderboard id and period.
        self._boards: dict[int, dict[str, Board]] = {}
        self._live: dict[int, LiveBoard] = {}
        self._readers: dict[int, Reader] = {}
        self._writers: dict[int, Writer] = {}
        self._new_heads: list[tuple[int, int, bytes]] = []

    async def start(self) -> None:
        await self.catalog.refresh()
        self._raise_floors()
        self._tasks.repeat("following the ledger", self._follow_feed, _FEED_SECONDS)

    def board(self, leaderboard: Leaderboard, ref: pb.BoardRef) -> Board:
        if ref.region:
            raise NotFound(f"{quoted(leaderboard.name)} has no region {quoted(ref.region)}")
        if ref.period not in ("", ALL_TIME):
            raise InvalidArgument(
                f"board.period {quoted(ref.period)}: {quoted(leaderboard.name)} has only 'all'"
            )
        return self._boards[leaderboard.id][ALL_TIME]

    def boards(self, leaderboard: Leaderboard) -> Iterable[Board]:
        return list(self._boards[leaderboard.id].values())

    def live(self, leaderboard: Leaderboard, board: Board) -> LiveBoard:
        if (live := self._live.get(board.id)) is None:
            # A commit can end after its leaderboard was changed or deleted.
            current = self.catalog.leaderboards.get(leaderboard.id)
            services = self.ledger.standings, self.nodes, self.topology
            live = LiveBoard(*services, current or leaderboard, board)
            if current:
                self._live[board.id] = live
        return live

    def reader(self, leaderboard: Leaderboard, board: Board) -> Reader:
        if (reader := self._readers.get(board.id)) is None:
            live = self.live(leaderboard, board)
            reader = self._readers[board.id] = Reader(live, self.clock, self._tasks)
        return reader

    def writer(self, leaderboard: Leaderboard) -> Writer:
        if (writer := self._writers.get(leaderboard.id)) is None:
            live = partial(self.live, leaderboard)
            writer = Writer(self.ledger, leaderboard, live, self._tasks)
            self._writers[leaderboard.id] = writer
        return writer

    def _note_changes(self, changes: Changes) -> None:
        if changes.keys:
            self.keys.replace(self.catalog.keys.values())
        for board in changes.boards:
            self._boards.setdefault(board.leaderboard_id, {})[board.period] = board
        for id, leaderboard in changes.leaderboards.items():
            for board in self._boards.get(id, {}).values():
                # Its cached tops were numbered under the old rules.
                self._readers.pop(board.id, None)
                if leaderboard is None:
                    self._live.pop(board.id, None)
                    del self.catalog.boards[board.id]
                elif board.id in self._live:
                    self._live[board.id].leaderboard = leaderboard
            if leaderboard is None:
                self._boards.pop(id, None)
                self._writers.pop(id, None)
        self._new_heads += changes.heads

    async def _follow_feed(self) -> None:
        """A head gets one round for its own router to apply it. After that, this router does."""
        for live in self._raise_floors():
            self._tasks.start("sweep", live.sweep())
        await self.catalog.refresh()

    def _raise_floors(self) -> set[LiveBoard]:
        raised = set()
        for board_id, partition, cursor in self._new_heads:
            if board := self.catalog.boards.get(board_id):
                live = self.live(self.catalog.leaderboards[board.leaderboard_id], board)
                if live.raise_floor(partition, cursor):
                    raised.add(live)
        self._new_heads = []
        return raised
