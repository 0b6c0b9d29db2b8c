"""LeaderboardService, apart from any transport. Each method gets the caller's key."""

import asyncio
from collections.abc import Awaitable, Iterator

from rankband import limits
from rankband.errors import Aborted, InvalidArgument, RankbandError, code_of, quoted
from rankband.model.access import ApiKey, Role
from rankband.model.periods import ALL_TIME, KINDS
from rankband.model.ranking import Wanted
from rankband.model.rules import Leaderboard, check_at_most, check_id, check_ids
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.auth import require
from shard_router.read.distribution import read_distribution
from shard_router.read.friends import rank_friends
from shard_router.read.page_tokens import page_size, read_token
from shard_router.read.reader import Reader
from shard_router.router import Asked, Router
from shard_router.write.submit import Submitting


class LeaderboardService:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._submitting = Submitting(router)

    def SubmitScore(
        self, request: pb.SubmitScoreRequest, key: ApiKey
    ) -> Awaitable[pb.SubmitScoreResponse]:
        return self._submitting.one(request)

    def SubmitScores(
        self, request: pb.SubmitScoresRequest, key: ApiKey
    ) -> Awaitable[pb.SubmitScoresResponse]:
        if request.backfill:
            require(key.role, Role.ADMIN)
        return self._submitting.many(request)

    async def GetRank(self, request: pb.GetRankRequest, key: ApiKey) -> pb.GetRankResponse | bytes:
        board = self.board(request.board, key.role)
        player = check_id("player_id", request.player_id.encode())
        if neighbors := request.neighbors:
            check_at_most("neighbors", neighbors, limits.NEIGHBORS)
        reader = await self._router.reader(board)
        reply = await (reader.window(player, neighbors) if neighbors else reader.rank(player))
        if request.include_metadata:
            reply = pb.GetRankResponse.FromString(reply) if isinstance(reply, bytes) else reply
            await self._router.metadata.add_to([reply.entry, *reply.window], reader, reply.board)
        return reply

    async def GetRanks(self, request: pb.GetRanksRequest, key: ApiKey) -> pb.GetRanksResponse:
        board = self.board(request.board, key.role)
        players = check_ids("player_ids", request.player_ids)
        return await self._ranks(board, players, request.include_metadata)

    async def GetTop(self, request: pb.GetTopRequest, key: ApiKey) -> pb.GetTopResponse | bytes:
        board = self.board(request.board, key.role)
        limit = page_size(request.limit, limits.PAGE_ENTRIES, limits.DEFAULT_PAGE_ENTRIES)
        reply: pb.GetTopResponse | bytes
        if request.page_token:
            reader, wanted = await self._after_token(request, board[0], limit)
            reply = await reader.page(wanted)
        else:
            reader, offset = await self._router.reader(board), request.offset
            reply = await (reader.page(Wanted(offset, 0, limit)) if offset else reader.top(limit))
        if request.include_metadata:
            if isinstance(reply, bytes):
                return await self._router.metadata.add_to_top(reply, reader)
            await self._router.metadata.add_to(reply.entries, reader, reply.board)
        return reply

    async def GetFormat(self, request: pb.GetFormatRequest, key: ApiKey) -> pb.GetFormatResponse:
        leaderboard = self._readable(request.leaderboard, key.role)
        rules = leaderboard.rules
        return pb.GetFormatResponse(
            decimals=rules.decimals,
            time_zone=rules.time_zone,
            periods=leaderboard.calendar.kinds,
            regions=rules.regions,
            tiers=[tier.name for tier in rules.tiers],
        )

    async def GetFriendsBoard(
        self, request: pb.GetFriendsBoardRequest, key: ApiKey
    ) -> pb.GetFriendsBoardResponse:
        board = self.board(request.board, key.role)
        player = check_id("player_id", request.player_id.encode())
        players = [player, *check_ids("friend_ids", request.friend_ids)]
        if request.use_profile_friends:
            require(key.role, Role.WRITE)
            players += (await self._router.backends.ledger.profiles.friends_of([player]))[0]
        found = await self._ranks(board, list(dict.fromkeys(players)), request.include_metadata)
        return rank_friends(board[0], found)

    async def GetDistribution(
        self, request: pb.GetDistributionRequest, key: ApiKey
    ) -> pb.GetDistributionResponse:
        reader = await self._router.reader(self.board(request.board, key.role))
        return await read_distribution(reader, request)

    async def GetPlayerRanks(
        self, request: pb.GetPlayerRanksRequest, key: ApiKey
    ) -> pb.GetPlayerRanksResponse:
        player = check_id("player_id", request.player_id.encode())
        count = len(request.boards) * (1 + request.earlier_periods)
        check_at_most("boards, with their earlier periods", count, limits.BATCH_BOARDS)
        reply, reads = pb.GetPlayerRanksResponse(), []

        async def read(board: Asked, result: pb.GetPlayerRanksResponse.Result) -> None:
            try:
                reader = await self._router.reader(board)
                found = await reader.rank(player)
                if request.include_metadata:
                    await self._router.metadata.add_to([found.entry], reader, found.board)
            except RankbandError as error:
                ref = result.board.ref
                ref.leaderboard, ref.period, ref.region = board[0].name, board[1].name, board[2]
                result.code, result.message = code_of(error), str(error)
            else:
                result.board.CopyFrom(found.board)
                if found.HasField("entry"):
                    result.entry.CopyFrom(found.entry)

        if any(ref.leaderboard not in self._router.catalog.by_name for ref in request.boards):
            await self._router.following.refresh()
        for ref in request.boards:
            try:
                boards = _and_earlier(self.board(ref, key.role), request.earlier_periods)
                reads += [(board, reply.results.add()) for board in boards]
            except RankbandError as error:
                reply.results.add(board={"ref": ref}, code=code_of(error), message=str(error))
        rooms = self._router.rooms
        with (rooms.reads if key.role else rooms.keyless).holding(len(reads) * limits.CALL_BYTES):
            await asyncio.gather(*(read(*one) for one in reads))
        return reply

    def board(self, ref: pb.BoardRef, role: Role) -> Asked:
        return self._router.resolve(self._readable(ref.leaderboard, role), ref)

    async def _ranks(
        self, board: Asked, players: list[bytes], include_metadata: bool
    ) -> pb.GetRanksResponse:
        reader = await self._router.reader(board)
        reply = await reader.ranks(players)
        if include_metadata:
            await self._router.metadata.add_to(reply.entries, reader, reply.board)
        return reply

    async def _after_token(
        self, request: pb.GetTopRequest, leaderboard: Leaderboard, limit: int
    ) -> tuple[Reader, Wanted]:
        if request.offset:
            raise InvalidArgument("offset and page_token cannot be used together")
        period, region, revision, forward, key = read_token(leaderboard, request.page_token)
        if request.board.period not in ("", period, *KINDS):
            raise InvalidArgument(f"page_token is of {quoted(period)}, not of board.period")
        if request.board.region not in ("", region):
            raise InvalidArgument("page_token is of another region than board.region")
        board = self._router.resolve(leaderboard, pb.BoardRef(period=period, region=region))
        reader = await self._router.reader(board)
        if revision != reader.replies.revision:
            raise Aborted(f"{period} has been corrected since that page; start from the top again")
        # No key lies between a key and itself with a zero byte added.
        return reader, Wanted(key + b"\0", 0, limit) if forward else Wanted(key, limit, 0)

    def _readable(self, name: str, role: Role) -> Leaderboard:
        catalog = self._router.catalog
        # Without a key, a private leaderboard and a missing one look the same.
        if not role and not (name in catalog.by_name and catalog.by_name[name].public):
            require(role, Role.READ)
        return catalog.named(name)


def _and_earlier(board: Asked, count: int) -> Iterator[Asked]:
    """As many as there have been."""
    leaderboard, period, region = board
    yield board
    for _ in range(0 if period.kind == ALL_TIME else count):
        if (earlier := leaderboard.calendar.before(period)) is None:
            return
        yield leaderboard, (period := earlier), region
