"""The methods of AdminService that list and cancel jobs."""

from coordinator.topology import NO_BOARD
from rankband import limits
from rankband.ledger.jobs import PlayerJob
from rankband.model.rules import check_at_most
from rankband.v1 import admin_pb2 as pb
from shard_router.admin import AdminCalls
from shard_router.read.page_tokens import open_token, page_size, seal_token

_ID_BYTES = 7


class JobAdmin(AdminCalls):
    async def ListJobs(self, request: pb.ListJobsRequest) -> pb.ListJobsResponse:
        backends, limit = self._backends, page_size(request.limit, limits.LIST_ENTRIES)
        after = open_token(request.page_token, b"jobs") if request.page_token else b""
        jobs = await self._ledger.jobs.waiting_after(int.from_bytes(after[:_ID_BYTES]), limit + 1)
        found = await backends.ledger.moderation.boards_among({job.board_id for job in jobs})
        await self._router.following.refresh()
        boards, leaderboards = {one.id: one for one in found}, self._catalog.leaderboards
        leader = backends.topology.leader
        # Of a job and the piece of it that is at work on a board, the job comes first.
        running = {_job_name_in(one[0]): one for one in reversed(leader.running if leader else ())}
        failures = {_job_name_in(one): one for one in (leader.failures if leader else ())}
        reply = pb.ListJobsResponse()
        for job in jobs[:limit]:
            listed, leaderboard_id = reply.jobs.add(id=job.id, kind=job.kind), 0
            if job.is_about_a_player:
                asked = PlayerJob.decode(job.request)
                listed.player_id, leaderboard_id = asked.player.decode(), asked.leaderboard_id
            elif board := boards.get(job.board_id):
                leaderboard_id = board.leaderboard_id
                listed.board.period, listed.board.region = board.slot
            if leaderboard := leaderboards.get(leaderboard_id):
                listed.board.leaderboard = leaderboard.name
            if job.name in running:
                work = listed.running
                work.name, work.step, work.done, work.total = running[job.name]
            why = failures.get(job.name, "").partition(": ")[2]
            listed.problem = why or (job.problem or b"").decode()
        if len(jobs) > limit:
            reply.next_page_token = seal_token(jobs[limit - 1].id.to_bytes(_ID_BYTES), b"jobs")
        return reply

    async def CancelJob(self, request: pb.CancelJobRequest) -> pb.CancelJobResponse:
        check_at_most("id", request.id, limits.INT64_MAX)
        await self._ledger.jobs.cancel(request.id)
        self._backends.topology.report_trouble(NO_BOARD)
        return pb.CancelJobResponse()


def _job_name_in(work: str) -> str:
    """The leader's name for work on a job starts with the job's: "rebuild job 12 on wins/all"."""
    return " ".join(work.split(" ")[:3]).removesuffix(":")
