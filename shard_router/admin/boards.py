"""The methods of AdminService that work on boards: jobs, rollover and listing."""

import asyncio
from contextlib import suppress

from google.protobuf.message import Message

from rankband import limits
from rankband.archive.columns import RANKS
from rankband.clock import set_time
from rankband.errors import FailedPrecondition, InvalidArgument, Unavailable, quoted
from rankband.ledger.jobs import JobKind
from rankband.model.boards import State
from rankband.model.periods import ALL_TIME, NEVER, ROUND, SEASON, Period, season_number
from rankband.model.rules import check_at_most
from rankband.v1 import admin_pb2 as pb
from rankband.v1.leaderboard_pb2 import BoardRef
from shard_router.admin import AdminCalls
from shard_router.admin.status import describe_board
from shard_router.read.page_tokens import damaged_token, page_size

_PLANNING_SECONDS = 1.5
_STATES = {
    State.LIVE: pb.BOARD_STATE_LIVE,
    State.SEALED: pb.BOARD_STATE_FREEZING,
    State.PURGING: pb.BOARD_STATE_FREEZING,
    State.FROZEN: pb.BOARD_STATE_FROZEN,
    State.REVISING: pb.BOARD_STATE_REVISING,
}


class BoardAdmin(AdminCalls):
    async def Rebalance(self, request: pb.RebalanceRequest) -> bytes:
        check_at_most("bands", request.bands, limits.BANDS)
        return await self._run_job(JobKind.REBALANCE, request.board, request)

    async def Rebuild(self, request: pb.RebuildRequest) -> bytes:
        return await self._run_job(JobKind.REBUILD, request.board, request)

    async def Verify(self, request: pb.VerifyRequest) -> bytes:
        return await self._run_job(JobKind.VERIFY, request.board, request)

    async def Rollover(self, request: pb.RolloverRequest) -> pb.RolloverResponse:
        # The last one may have gone through another router.
        await self._catalog.refresh()
        leaderboard = self._catalog.named(request.leaderboard)
        calendar, now = leaderboard.calendar, self._clock()
        if not (kinds := {SEASON, ROUND}.intersection(calendar.kinds)):
            raise FailedPrecondition(f"{quoted(leaderboard.name)} has no seasons or rounds to end")
        if request.period.partition("-")[0] not in kinds or request.period in kinds:
            raise InvalidArgument("period must name the season or round to end, such as season-4")
        ending = calendar.named(request.period)
        current = calendar.current(ending.kind, now)
        if _is_later(ending, current) or (
            ending == current
            and now < current.start
            and not (ending.kind == SEASON and leaderboard.rollovers)
        ):
            raise FailedPrecondition(f"{ending.name} has not started")
        if ending == current and now < current.end:
            board = await self._ledger.boards.open_current(leaderboard, ending.kind, now)
            regional = self._catalog.boards_of(leaderboard.id)
            ids = {board.id, *(one.id for one in regional if one.period == board.period)}
            # It ends on time whatever the leader is busy with; the last plan then stands.
            with suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(_PLANNING_SECONDS):
                    await self._router.run_jobs(ids, JobKind.STAGE)
        await self._ledger.catalog.end_period(leaderboard, ending, self._clock())
        if ending.kind == ROUND:
            # The next one starts by the schedule.
            await self._router.following.let_others_hear()
            return pb.RolloverResponse(current_period=current.name)
        board = await self._ledger.boards.open_current(leaderboard, SEASON, self._clock())
        await self._router.following.let_others_hear()
        bands = (await describe_board(self._router, leaderboard, board, patient=True)).bands
        return pb.RolloverResponse(current_period=board.period, bands=bands)

    async def PublishRevisions(
        self, request: pb.PublishRevisionsRequest
    ) -> pb.PublishRevisionsResponse:
        await self._catalog.refresh()
        boards = self._catalog.boards_of(self._catalog.named(request.leaderboard).id)
        changed = [board.id for board in boards if board.state is State.REVISING]
        results = await self._router.run_jobs(changed, JobKind.PUBLISH)
        published = sum(pb.PublishRevisionsResponse.FromString(one).boards for one in results)
        if published:
            await self._router.following.let_others_hear()
        return pb.PublishRevisionsResponse(boards=published)

    async def ListBoards(self, request: pb.ListBoardsRequest) -> pb.ListBoardsResponse:
        leaderboard = self._catalog.named(request.leaderboard)
        calendar, token = leaderboard.calendar, request.page_token or "0"
        limit = page_size(request.limit, limits.LIST_ENTRIES)
        if request.kind and request.kind not in calendar.kinds:
            kinds = ", ".join(calendar.kinds)
            raise InvalidArgument(f"kind {quoted(request.kind)} is none of {kinds}")
        if not (token.isdecimal() and len(token) < 18):
            raise damaged_token()
        page = await self._ledger.boards.page(leaderboard, request.kind, int(token), limit + 1)
        reply = pb.ListBoardsResponse()
        if len(page) > limit:
            reply.next_page_token = str(page[limit - 1][0].id)
        for board, players in page[:limit]:
            listed = reply.boards.add(
                ref=BoardRef(
                    leaderboard=leaderboard.name, period=board.period, region=board.region
                ),
                state=_STATES[board.state],
                players=players,
                revision=board.revision,
                archive_file=board.archived.stem + RANKS if board.archived else "",
            )
            period = calendar.named(board.period)
            for field, moment in ((listed.starts_at, period.start), (listed.ends_at, period.end)):
                if board.kind != ALL_TIME and moment != NEVER:
                    set_time(field, moment)
        return reply

    async def _run_job(self, kind: JobKind, ref: BoardRef, request: Message) -> bytes:
        await self._catalog.refresh()
        leaderboard, now = self._catalog.named(ref.leaderboard), self._clock()
        _, period, region = asked = self._router.resolve(leaderboard, ref)
        [board] = await self._ledger.boards.look_up([asked], now)
        if isinstance(board, bool):
            if period != leaderboard.calendar.current(period.kind, now):
                raise FailedPrecondition(f"nobody has played in {period.name}, so it has no board")
            board = await self._ledger.boards.open_current(leaderboard, period.kind, now, region)
        [result] = await self._router.run_jobs([board.id], kind, request.SerializeToString())
        return result


def _is_later(one: Period, other: Period) -> bool:
    return (
        season_number(one) > season_number(other) if one.kind == SEASON else one.start > other.start
    )
