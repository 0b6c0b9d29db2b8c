"""Takes the jobs that wait in the ledger, runs them, and records how they ended."""

import asyncio
import time
from functools import partial

from coordinator.generations import Generations
from coordinator.leader.board_runner import BoardRunner
from coordinator.leader.corrections import Corrections
from coordinator.leader.jobs import run_job, tidy_up
from coordinator.leader.moderation import PlayerCase, Turn
from coordinator.leader.rehoming import fill_new_regions, rehome_those_who_moved
from coordinator.leader.repairs import Repairs
from coordinator.leader.retention import Retention
from coordinator.leader.timers import Timers
from coordinator.leader.workers import Lane, Subject, Work
from rankband.errors import DataLoss, NotFound, OutOfRange, RankbandError, Unavailable
from rankband.ledger.catalog.feed import Changes
from rankband.ledger.jobs import Job, JobKind, PlayerJob
from rankband.tasks import complain

# How long a job is tried again while something that it needs is down.
_PATIENCE_SECONDS = 10.0
_PLAYERS_AT_A_TIME = 16


class JobRunner:
    def __init__(
        self, runner: BoardRunner, repairs: Repairs, timers: Timers, retention: Retention
    ) -> None:
        self._runner, self._repairs, self._timers = runner, repairs, timers
        self._backends, self._catalog = runner.backends, runner.catalog
        self._ledger, self._workers = runner.backends.ledger, runner.workers
        self._retention, self._corrections = retention, Corrections(runner)
        self._ledger_turns = asyncio.Semaphore(_PLAYERS_AT_A_TIME)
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
                player = Subject("player", PlayerJob.decode(job.request).player)
                self._workers.request(self._workers.moderation, player, job.name, work)
            elif job.kind == JobKind.REHOME and job.board_id:
                work = partial(fill_new_regions, self._backends, self._catalog, job)
                self._workers.request(self._workers.jobs, Subject("homes", job.id), job.name, work)
            elif job.kind == JobKind.REHOME:
                work = partial(rehome_those_who_moved, self._backends, self._catalog)
                name = "moving players to their home regions"
                self._workers.request(self._workers.rehoming, Subject("homes", 0), name, work)
            else:
                is_backfill = job.kind in (JobKind.THAW, JobKind.PUBLISH)
                lane = self._workers.backfills if is_backfill else self._workers.jobs
                self._request(lane, job, job.board_id, work)

    def _request(self, lane: Lane, job: Job, board_id: int, work: Work) -> None:
        name = self._runner.label(f"{job.name} on", board_id)
        self._workers.request(lane, Subject("board", board_id), name, work)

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
                name = f"tidying after {job.name} on"
                self._runner.request(self._workers.jobs, job.board_id, name, tidy_up)

    async def _run_job(self, job: Job) -> None:
        result: bytes | RankbandError = NotFound("the leaderboard has been deleted")

        async def run(generations: Generations) -> None:
            nonlocal result
            started = self._backends.clock()
            result = (await run_job(generations, job)).SerializeToString()
            if job.kind == JobKind.REBALANCE:
                self._timers.rest(job.board_id, started, self._backends.clock())

        try:
            await self._runner.run(job.board_id, run)
        except Unavailable as error:
            now = time.monotonic()
            if now - self._failing_since.setdefault(job.id, now) < _PATIENCE_SECONDS:
                self._repairs.request(job.board_id)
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
        turn = Turn(self._ledger_turns)
        try:
            await turn.take()
            await self._follow_up(job, turn)
        finally:
            turn.give_back()

    async def _follow_up(self, job: Job, turn: Turn) -> None:
        """What it follows up is already recorded, so it gives up for no outage and no damage."""
        await self._catalog.refresh()
        asked = PlayerJob.decode(job.request)
        known = self._catalog.leaderboards.items()
        leaderboards = [one for id, one in known if asked.leaderboard_id in (0, id)]
        case = PlayerCase(self._backends, self._corrections, self._retention, turn, job)
        result: bytes | RankbandError = b""
        try:
            with self._retention.sparing(asked.player):
                match job.kind:
                    case JobKind.ERASE:
                        await case.erase(leaderboards)
                    case JobKind.UNPRUNE:
                        await case.unprune(leaderboards)
                    case JobKind.MERGE:
                        result = b"%d" % await case.merge(leaderboards, self._catalog.no_homes_at)
                    case _:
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
