"""LeaderboardService, apart from any transport. Each method gets the caller's role."""

from collections.abc import Awaitable

from rankband import limits
from rankband.errors import Aborted, InvalidArgument, Unimplemented, quoted
from rankband.model.access import Role
from rankband.model.periods import KINDS, Period
from rankband.model.places import Wanted
from rankband.model.rules import Leaderboard, check_at_most, check_id
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.auth import require
from shard_router.page_tokens import read_token
from shard_router.router import Router
from shard_router.submitting import Submitting


class LeaderboardService:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._submitting = Submitting(router)

    def SubmitScore(
        self, request: pb.SubmitScoreRequest, role: Role
    ) -> Awaitable[pb.SubmitScoreResponse]:
        require(role, Role.WRITE)
        return self._submitting.one(request)

    def SubmitScores(
        self, request: pb.SubmitScoresRequest, role: Role
    ) -> Awaitable[pb.SubmitScoresResponse]:
        require(role, Role.ADMIN if request.backfill else Role.WRITE)
        return self._submitting.many(request)

    async def GetRank(self, request: pb.GetRankRequest, role: Role) -> pb.GetRankResponse:
        board = self._board(request.board, role)
        player = check_id("player_id", request.player_id.encode())
        check_at_most("neighbors", request.neighbors, limits.NEIGHBORS)
        if request.include_metadata:
            raise Unimplemented("include_metadata is not supported yet")
        reader = await self._router.reader(*board)
        return await reader.rank(player, request.neighbors)

    async def GetRanks(self, request: pb.GetRanksRequest, role: Role) -> pb.GetRanksResponse:
        board = self._board(request.board, role)
        check_at_most("player_ids", len(request.player_ids), limits.BATCH_PLAYERS)
        players = list(map(str.encode, request.player_ids))
        if players and not (all(players) and max(map(len, players)) <= limits.ID_BYTES):
            for index, player in enumerate(players):
                check_id(f"player_ids[{index}]", player)
        reader = await self._router.reader(*board)
        return await reader.ranks(list(dict.fromkeys(players)))

    async def GetTop(self, request: pb.GetTopRequest, role: Role) -> pb.GetTopResponse | bytes:
        board = self._board(request.board, role)
        limit = request.limit or limits.DEFAULT_PAGE_ENTRIES
        check_at_most("limit", limit, limits.PAGE_ENTRIES)
        if request.include_metadata:
            raise Unimplemented("include_metadata is not supported yet")
        if request.page_token:
            return await self._page_after_token(request, board[0], limit)
        reader = await self._router.reader(*board)
        if request.offset:
            return await reader.page(Wanted(request.offset, 0, limit))
        return await reader.top(limit)

    async def GetFormat(self, request: pb.GetFormatRequest, role: Role) -> pb.GetFormatResponse:
        leaderboard = self._readable(request.leaderboard, role)
        rules, kinds = leaderboard.rules, leaderboard.calendar.kinds
        return pb.GetFormatResponse(
            decimals=rules.decimals, time_zone=rules.time_zone, periods=kinds
        )

    async def GetFriendsBoard(self, request: pb.GetFriendsBoardRequest, role: Role) -> None:
        self._readable(request.board.leaderboard, role)
        raise Unimplemented("GetFriendsBoard is not supported yet")

    async def _page_after_token(
        self, request: pb.GetTopRequest, leaderboard: Leaderboard, limit: int
    ) -> pb.GetTopResponse:
        if request.offset:
            raise InvalidArgument("offset and page_token cannot be used together")
        period, revision, forward, key = read_token(leaderboard, request.page_token)
        if request.board.period not in ("", period, *KINDS):
            raise InvalidArgument(f"page_token is of {quoted(period)}, not of board.period")
        board = leaderboard, leaderboard.calendar.resolve(period, 0)
        reader = await self._router.reader(*board)
        if revision != reader.replies.revision:
            raise Aborted(f"{period} has been corrected since that page; start from the top again")
        # No key lies between a key and itself with a zero byte added.
        return await reader.page(
            Wanted(key + b"\0", 0, limit) if forward else Wanted(key, limit, 0)
        )

    def _board(self, ref: pb.BoardRef, role: Role) -> tuple[Leaderboard, Period]:
        leaderboard = self._readable(ref.leaderboard, role)
        return leaderboard, self._router.period(leaderboard, ref)

    def _readable(self, name: str, role: Role) -> Leaderboard:
        catalog = self._router.catalog
        # Without a key, a private leaderboard and a missing one look the same.
        if not role and not (name in catalog.by_name and catalog.by_name[name].public):
            require(role, Role.READ)
        return catalog.named(name)
