"""Takes the jobs that wait in the ledger, runs them, and records how they ended."""

import asyncio
import time
from functools import partial
from typing import Protocol
from zlib import crc32

from coordinator.agenda import Agenda
from coordinator.generations import Generations
from coordinator.jobs import run_job, tidy_up
from coordinator.parts import Parts
from coordinator.players import Duty, PlayerCase
from coordinator.workers import Workers
from rankband.errors import DataLoss, NotFound, OutOfRange, RankbandError, Unavailable
from rankband.ledger.feed import Catalog, Changes
from rankband.ledger.jobs import Job, JobKind, PlayerJob
from rankband.tasks import complain

# How long a job is tried again while something that it needs is down.
_PATIENCE_SECONDS = 10.0


class Boards(Protocol):
    """What the leader does for its jobs."""

    def label(self, board_id: int) -> str: ...

    def ask_for_repair(self, board_id: int) -> None: ...

    async def on_board(self, board_id: int, duty: Duty) -> None: ...


class JobRunner:
    def __init__(
        self, parts: Parts, catalog: Catalog, agenda: Agenda, workers: Workers, boards: Boards
    ) -> None:
        self._parts = parts
        self._ledger = parts.ledger
        self._catalog = catalog
        self._agenda = agenda
        self._workers = workers
        self._boards = boards
        self.lane, self._backfills, self._players = map(workers.add_lane, (4, 4, 16))
        self._last_id, self._ids_may_repeat = 0, False
        self._failing_since: dict[int, float] = {}
        self._running: dict[int, asyncio.Future[None]] = {}

    def note(self, changes: Changes) -> None:
        # The ledger may have been set back.
        self._ids_may_repeat |= changes.whole

    async def read_new(self) -> list[Job]:
        """Also stops those that have been cancelled."""
        for id in await self._ledger.jobs.cancelled_among(list(self._running)):
            if running := self._running.pop(id, None):
                running.cancel()
        if self._ids_may_repeat:
            self._last_id, self._ids_may_repeat = 0, False
        return await self._ledger.jobs.waiting_after(self._last_id)

    def start(self, jobs: list[Job]) -> None:
        for job in jobs:
            self._last_id, work = job.id, partial(self._run, job.id)
            if job.is_about_a_player:
                # One at a time for each player, under an id that no board or leaderboard has.
                turn = -(2**62) - crc32(PlayerJob.decode(job.request).player)
                self._workers.request(self._players, turn, job.name, work)
                continue
            # An import can bring thousands, which must not keep an operator waiting.
            lane = self._backfills if job.kind in (JobKind.THAW, JobKind.PUBLISH) else self.lane
            self._workers.request(lane, job.board_id, self._name_on(job, job.board_id), work)

    def _name_on(self, job: Job, board_id: int) -> str:
        return f"{job.name} on {self._boards.label(board_id)}"

    async def _run(self, id: int) -> None:
        # It is asked for again after a restart of the ledger, or a failure to record its end.
        if (job := await self._ledger.jobs.get(id)) is None:
            self._failing_since.pop(id, None)
            return
        run = self._run_player_job if job.is_about_a_player else self._run_job
        self._running[id] = running = asyncio.ensure_future(run(job))
        try:
            await running
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
        finally:
            if self._running.pop(id, None) is None and not job.is_about_a_player:
                tidy = partial(self._boards.on_board, job.board_id, tidy_up)
                self._workers.request(self.lane, job.board_id, f"tidying after {job.name}", tidy)

    async def _run_job(self, job: Job) -> None:
        result: bytes | RankbandError = NotFound("the leaderboard has been deleted")

        async def run(generations: Generations) -> None:
            nonlocal result
            started = self._parts.clock()
            result = (await run_job(generations, job)).SerializeToString()
            if job.kind == JobKind.REBALANCE:
                self._agenda.rest(job.board_id, started, self._parts.clock())

        try:
            await self._boards.on_board(job.board_id, run)
        except Unavailable as error:
            now = time.monotonic()
            if now - self._failing_since.setdefault(job.id, now) < _PATIENCE_SECONDS:
                self._boards.ask_for_repair(job.board_id)
                raise
            result = error
        except RankbandError as error:
            result = error
        except Exception as error:
            complain(job.name, error)
            result = RankbandError(f"{job.kind} failed; the server's log says why")
        self._failing_since.pop(job.id, None)
        await self._ledger.jobs.finish(job.id, result)

    async def _run_player_job(self, job: Job) -> None:
        """What it follows up is already recorded, so it gives up for no outage and no damage."""
        await self._catalog.refresh()
        asked = PlayerJob.decode(job.request)
        known = self._catalog.leaderboards.items()
        leaderboards = [one for id, one in known if asked.leaderboard_id in (0, id)]
        case = PlayerCase(self._parts, partial(self._in_turn, job), job)
        result: bytes | RankbandError = b""
        try:
            if job.kind == JobKind.ERASE:
                await case.erase(leaderboards)
            else:
                result = b"%d" % await case.refold(leaderboards)
        except OutOfRange as error:
            result = error
        except DataLoss as damage:
            if job.problem is None:
                told = DataLoss(f"{damage}; {job.name} then goes on by itself")
                await self._ledger.jobs.report_damage(job.id, told)
            raise
        await self._ledger.jobs.finish(job.id, result)
        if job.kind == JobKind.ERASE:
            # Only now has the job's own row lost the id. Its caller may be gone.
            await self._ledger.moderation.scrub()

    async def _in_turn(self, job: Job, board_id: int, duty: Duty) -> None:
        done = asyncio.get_running_loop().create_future()

        async def work() -> None:
            try:
                await self._boards.on_board(board_id, duty)
                done.set_result(None)
            except Exception as error:
                done.set_exception(error)

        self._workers.request(self._backfills, board_id, self._name_on(job, board_id), work)
        # A board that has been thawed is frozen again, even if the job is cancelled meanwhile.
        await asyncio.shield(done)
