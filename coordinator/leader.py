"""The leader's loop: it compares what should be with what is, and starts the work between.

A board has at most one worker at a time, which opens, repairs or removes it, or runs one job.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import islice

from coordinator.generations import Generations
from coordinator.jobs import run_job
from coordinator.topology import Topology
from rankband.errors import NotFound, RankbandError, Unavailable
from rankband.index import shares
from rankband.index.node import NodeError, Nodes
from rankband.ledger import Ledger
from rankband.ledger.catalog import Changes
from rankband.ledger.feed import Catalog
from rankband.ledger.jobs import Job
from rankband.model.rules import Board
from rankband.tasks import Tasks, complain

log = logging.getLogger(__name__)

_ROUND_SECONDS = 0.25
_WORKERS = 16
# Few, so that jobs never keep repairs waiting.
_JOB_WORKERS = 2
# How long a job is tried again while its nodes are down.
_JOB_PATIENCE_SECONDS = 10.0
# How long change batches and the results of jobs are kept, at least.
_RETENTION_SECONDS = 30.0


class Leader:
    def __init__(self, ledger: Ledger, nodes: Nodes, topology: Topology, tasks: Tasks) -> None:
        self._ledger = ledger
        self._nodes = nodes
        self._topology = topology
        self._tasks = tasks
        self._catalog = Catalog(ledger.catalog, self._note_changes)
        # Boards that need a look, oldest first.
        self._due: dict[int, None] = {}
        self._workers: dict[int, asyncio.Task[None]] = {}
        self._running_jobs: set[int] = set()
        self._failing_since: dict[int, float] = {}
        self._connections_seen = 0
        self._unchecked_since_connecting: set[int] = set()
        self._tick_to_prune = 0

    def start(self) -> None:
        self._alarm = self._tasks.repeat("leader", self._reconcile, _ROUND_SECONDS)
        self._dropper = self._tasks.repeat("dropping old bands", self._drop_retired, 1.0)
        self._tasks.repeat("pruning", self._prune, _RETENTION_SECONDS)
        self._topology.wake_leader = self._alarm.ring

    def is_ready(self) -> bool:
        """Whether every node is up and holds its shares."""
        return (
            self._nodes.all_up()
            and self._nodes.connections_made() == self._connections_seen
            and not self._unchecked_since_connecting
        )

    def _note_changes(self, changes: Changes) -> None:
        self._due.update(dict.fromkeys(board.id for board in changes.boards))
        if deleted := {id for id, exists in changes.leaderboards.items() if not exists}:
            for board in self._catalog.boards.values():
                if board.leaderboard_id in deleted:
                    self._due[board.id] = None
                    if worker := self._workers.get(board.id):
                        worker.cancel()

    async def _reconcile(self) -> None:
        # A job that ends during this read would look as if it were still to do.
        busy = set(self._workers)
        jobs = await self._ledger.jobs.next_of_each_board()
        await self._catalog.refresh()
        boards = self._catalog.boards

        troubled = self._topology.take_troubled() & boards.keys()
        if self._nodes.connections_made() != self._connections_seen:
            self._connections_seen = self._nodes.connections_made()
            self._unchecked_since_connecting = troubled = set(boards)
        self._due.update(dict.fromkeys(troubled))

        idle = (board_id for board_id in self._due if board_id not in self._workers)
        for board_id in list(islice(idle, max(_WORKERS - len(self._workers), 0))):
            del self._due[board_id]
            if board_id in boards:
                self._start_worker(board_id, partial(self._tend, boards[board_id]))
        for job in jobs:
            if job.board_id not in boards:
                await self._ledger.jobs.finish(job.id, NotFound("the leaderboard has been deleted"))
            elif len(self._running_jobs) < _JOB_WORKERS and not (
                job.board_id in busy or job.board_id in self._workers
            ):
                self._running_jobs.add(job.board_id)
                self._start_worker(job.board_id, partial(self._run_job, job))

    def _start_worker(self, board_id: int, work: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            try:
                await work()
            except Exception as error:
                if not isinstance(error, NodeError):
                    complain(f"board {board_id}", error)
                self._due[board_id] = None
                await asyncio.sleep(_ROUND_SECONDS)

        def finished(_: object) -> None:
            del self._workers[board_id]
            self._running_jobs.discard(board_id)
            self._alarm.ring()
            self._dropper.ring()

        self._workers[board_id] = self._tasks.start(f"board {board_id}", run())
        self._workers[board_id].add_done_callback(finished)

    def _generations(self, board: Board) -> Generations | None:
        leaderboard = self._catalog.leaderboards.get(board.leaderboard_id)
        if leaderboard is None:
            return None
        return Generations(self._ledger, self._nodes, self._topology, leaderboard, board)

    async def _tend(self, board: Board) -> None:
        # A node that reconnects meanwhile brings a new set, which this look does not settle.
        unchecked = self._unchecked_since_connecting
        if generations := self._generations(board):
            await generations.repair()
        else:
            unchecked.discard(board.id)
            self._topology.switch(board.id, self._topology.table(board.id), None)
            await self._ledger.catalog.purge(board)
            del self._catalog.boards[board.id]
            unchecked = self._unchecked_since_connecting
        unchecked.discard(board.id)

    async def _run_job(self, job: Job) -> None:
        generations = self._generations(self._catalog.boards[job.board_id])
        if generations is None:
            return
        started = time.monotonic()
        result: bytes | RankbandError
        try:
            result = await run_job(generations, job)
            log.info("%s: %s took %.2f s", generations, job.kind, time.monotonic() - started)
        except Unavailable as error:
            now = time.monotonic()
            if now - self._failing_since.setdefault(job.id, now) < _JOB_PATIENCE_SECONDS:
                raise
            result = error
        except Exception as error:
            complain(f"{generations}: {job.kind}", error)
            result = RankbandError(f"{job.kind} failed; the server's log says why")
        self._failing_since.pop(job.id, None)
        await self._ledger.jobs.finish(job.id, result)

    async def _drop_retired(self) -> None:
        for table in list(self._topology.retired):
            if all(self._nodes.by_name[name].up for name in table.nodes):
                await shares.drop(self._nodes, table)
                self._topology.retired.remove(table)

    async def _prune(self) -> None:
        through_tick, self._tick_to_prune = self._tick_to_prune, self._catalog.tick
        # A board that is being loaded or verified needs the batches since its snapshot.
        await self._ledger.standings.prune_batches(through_tick, pinned_boards=self._workers)
        await self._ledger.jobs.prune(through_tick)
