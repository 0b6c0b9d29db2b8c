"""LeaderboardService, apart from any transport. Each method gets the caller's key."""

import asyncio
from collections.abc import Awaitable

from rankband import limits
from rankband.clock import set_time
from rankband.errors import Aborted, InvalidArgument, RankbandError, code_of, quoted
from rankband.model.access import ApiKey, Role
from rankband.model.groups import Group
from rankband.model.periods import KINDS, NEVER
from rankband.model.ranking import Wanted
from rankband.model.rules import Leaderboard, check_at_most, check_id, check_ids
from rankband.v1 import leaderboard_pb2 as pb
from rankband.v1.admin_pb2 import SCORE_FORMAT_DURATION
from shard_router.auth import require, require_right_to
from shard_router.read.calendar import add_calendar, and_earlier
from shard_router.read.distribution import read_distribution
from shard_router.read.finding import find_players
from shard_router.read.friends import rank_friends
from shard_router.read.groups import group_in, groups_of_player, list_groups, require_groups, resume
from shard_router.read.page_tokens import entries_in_a_page, group_of_token, read_token
from shard_router.read.reader import Reader
from shard_router.read.replies import name_group
from shard_router.router import Asked, Router
from shard_router.write.joining import join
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

    def Join(self, request: pb.JoinRequest, key: ApiKey) -> Awaitable[pb.JoinResponse]:
        return join(self._router, request)

    async def GetRank(self, request: pb.GetRankRequest, key: ApiKey) -> pb.GetRankResponse | bytes:
        board = self.board(ref := request.board, key.role)
        group = group_in(board[0], ref, True)
        player = check_id("player_id", request.player_id.encode())
        if neighbors := request.neighbors:
            check_at_most("neighbors", neighbors, limits.NEIGHBORS)
        reader = await self._router.reader(board)
        reply = await (
            reader.window(player, group, neighbors) if neighbors else reader.rank(player, group)
        )
        if request.include_metadata:
            reply = pb.GetRankResponse.FromString(reply) if isinstance(reply, bytes) else reply
            await self._router.metadata.add_to([reply.entry, *reply.window], reader, reply.board)
        return reply

    async def GetRanks(self, request: pb.GetRanksRequest, key: ApiKey) -> pb.GetRanksResponse:
        board = self.board(request.board, key.role)
        group = group_in(board[0], request.board)
        players = check_ids("player_ids", request.player_ids)
        return await self._ranks(board, group, players, request.include_metadata)

    async def GetTop(self, request: pb.GetTopRequest, key: ApiKey) -> pb.GetTopResponse | bytes:
        board = self.board(ref := request.board, key.role)
        limit = entries_in_a_page(board[0], request.limit)
        reply: pb.GetTopResponse | bytes
        if request.page_token:
            reader, group, wanted = await self._after_token(request, board[0], limit)
            reply = await reader.page(group, wanted)
        else:
            group, offset = group_in(board[0], ref), request.offset
            reader = await self._router.reader(board)
            reply = await (
                reader.page(group, Wanted(offset, 0, limit)) if offset else reader.top(group, limit)
            )
        if request.include_metadata:
            if isinstance(reply, bytes):
                return await self._router.metadata.add_to_top(reply, reader)
            await self._router.metadata.add_to(reply.entries, reader, reply.board)
        return reply

    async def GetFormat(self, request: pb.GetFormatRequest, key: ApiKey) -> pb.GetFormatResponse:
        leaderboard = self._readable(request.leaderboard, key.role)
        rules, calendar = leaderboard.rules, leaderboard.calendar
        reply = pb.GetFormatResponse(
            decimals=rules.decimals,
            time_zone=rules.time_zone,
            periods=calendar.kinds,
            regions=rules.regions,
            tiers=[tier.name for tier in rules.tiers],
            has_groups=leaderboard.has_groups,
            needs_group=leaderboard.needs_group,
            group_totals=rules.group_totals,
            divisions=rules.league.divisions,
            join_required=rules.join_required,
            max_attempts=rules.max_attempts,
            is_duration=rules.score_format == SCORE_FORMAT_DURATION,
            has_subscore=leaderboard.has_subscore,
        )
        now = self._router.backends.clock()
        reply.current_periods.extend(calendar.current(kind, now).name for kind in calendar.kinds)
        if (start := calendar.next_round_start(now)) != NEVER:
            set_time(reply.next_round_starts_at, start)
        if request.earlier_periods or request.from_period:
            add_calendar(reply, leaderboard, request, now)
        return reply

    async def GetFriendsBoard(
        self, request: pb.GetFriendsBoardRequest, key: ApiKey
    ) -> pb.GetFriendsBoardResponse:
        leaderboard, _, _ = board = self.board(request.board, key.role)
        group = group_in(leaderboard, request.board, of_one_player=True)
        player = check_id("player_id", request.player_id.encode())
        players = [player, *check_ids("friend_ids", request.friend_ids)]
        if request.use_profile_friends:
            require_right_to(player, key)
            players += (await self._router.backends.ledger.profiles.friends_of([player]))[0]
        if leaderboard.league and not group.tag:
            own = await (await self._router.reader(board)).rank(player, group)
            group = leaderboard.grouping.named(own.board.ref.group.encode())
        distinct = list(dict.fromkeys(players))
        found = await self._ranks(board, group, distinct, request.include_metadata)
        return rank_friends(leaderboard, group, found)

    async def FindPlayers(
        self, request: pb.FindPlayersRequest, key: ApiKey
    ) -> pb.FindPlayersResponse:
        board = self.board(request.board, key.role)
        if request.board.group_totals:
            raise InvalidArgument("groups have no display names, so group_totals cannot be used")
        group = group_in(board[0], request.board, of_one_player=True)
        profiles = self._router.backends.ledger.profiles
        return await find_players(profiles, await self._router.reader(board), group, request)

    async def GetDistribution(
        self, request: pb.GetDistributionRequest, key: ApiKey
    ) -> pb.GetDistributionResponse:
        board = self.board(request.board, key.role)
        group = group_in(board[0], request.board)
        return await read_distribution(await self._router.reader(board), group, request)

    async def ListGroups(self, request: pb.ListGroupsRequest, key: ApiKey) -> pb.ListGroupsResponse:
        board, after = resume(self.board(request.board, key.role), request.page_token)
        require_groups(board[0], request.board)
        return await list_groups(await self._router.reader(board), after, request.limit)

    async def GetPlayerGroups(
        self, request: pb.GetPlayerGroupsRequest, key: ApiKey
    ) -> pb.GetPlayerGroupsResponse:
        board, after = resume(self.board(request.board, key.role), request.page_token)
        require_groups(board[0], request.board)
        player = check_id("player_id", request.player_id.encode())
        return await groups_of_player(
            await self._router.reader(board), player, after, request.limit
        )

    async def GetPlayerRanks(
        self, request: pb.GetPlayerRanksRequest, key: ApiKey
    ) -> pb.GetPlayerRanksResponse:
        player = check_id("player_id", request.player_id.encode())
        count = len(request.boards) * (1 + request.earlier_periods)
        check_at_most("boards, with their earlier periods", count, limits.BATCH_BOARDS)
        reply, reads = pb.GetPlayerRanksResponse(), []

        async def read(
            board: Asked, group: Group, result: pb.GetPlayerRanksResponse.Result
        ) -> None:
            try:
                reader = await self._router.reader(board)
                found = await reader.rank(player, group)
                if request.include_metadata:
                    await self._router.metadata.add_to([found.entry], reader, found.board)
            except RankbandError as error:
                ref = result.board.ref
                ref.leaderboard, ref.period, ref.region = board[0].name, board[1].name, board[2]
                name_group(ref, group.name)
                result.code, result.message = code_of(error), str(error)
            else:
                result.board.CopyFrom(found.board)
                if found.HasField("entry"):
                    result.entry.CopyFrom(found.entry)

        if any(ref.leaderboard not in self._router.catalog.by_name for ref in request.boards):
            await self._router.following.refresh()
        for ref in request.boards:
            try:
                leaderboard, latest, region = self.board(ref, key.role)
                group = group_in(leaderboard, ref, of_one_player=True)
                periods = and_earlier(leaderboard.calendar, latest, request.earlier_periods)
                boards = ((leaderboard, period, region) for period in periods)
                reads += [(board, group, reply.results.add()) for board in boards]
            except RankbandError as error:
                reply.results.add(board={"ref": ref}, code=code_of(error), message=str(error))
        rooms = self._router.rooms
        room = rooms.devices if key.player else rooms.reads if key.role else rooms.keyless
        with room.holding(len(reads) * limits.CALL_BYTES):
            await asyncio.gather(*(read(*one) for one in reads))
        return reply

    def board(self, ref: pb.BoardRef, role: Role) -> Asked:
        return self._router.resolve(self._readable(ref.leaderboard, role), ref)

    async def _ranks(
        self, board: Asked, group: Group, players: list[bytes], include_metadata: bool
    ) -> pb.GetRanksResponse:
        reader = await self._router.reader(board)
        reply = await reader.ranks(players, group)
        if include_metadata:
            await self._router.metadata.add_to(reply.entries, reader, reply.board)
        return reply

    async def _after_token(
        self, request: pb.GetTopRequest, leaderboard: Leaderboard, limit: int
    ) -> tuple[Reader, Group, Wanted]:
        if request.offset:
            raise InvalidArgument("offset and page_token cannot be used together")
        period, region, revision, forward, key = read_token(leaderboard, request.page_token)
        if request.board.period not in ("", period, *KINDS):
            raise InvalidArgument(f"page_token is of {quoted(period)}, not of board.period")
        if request.board.region not in ("", region):
            raise InvalidArgument("page_token is of another region than board.region")
        group, ref = group_of_token(leaderboard, key), request.board
        if (ref.group or ref.group_totals) and group_in(leaderboard, ref) != group:
            raise InvalidArgument("page_token is of another group than board names")
        board = self._router.resolve(leaderboard, pb.BoardRef(period=period, region=region))
        reader = await self._router.reader(board)
        if revision != reader.replies.revision:
            raise Aborted(f"{period} has been corrected since that page; start from the top again")
        # No key lies between a key and itself with a zero byte added.
        return reader, group, Wanted(key + b"\0", 0, limit) if forward else Wanted(key, limit, 0)

    def _readable(self, name: str, role: Role) -> Leaderboard:
        catalog = self._router.catalog
        # Without a key, a private leaderboard and a missing one look the same.
        if not role and not (name in catalog.by_name and catalog.by_name[name].public):
            require(role, Role.READ)
        return catalog.named(name)
