"""LeaderboardService, apart from any transport. Each method gets the caller's role."""

import grpc

from rankband import limits
from rankband.errors import InvalidArgument, RankbandError, Unimplemented
from rankband.index.spans import Wanted
from rankband.model.access import Role
from rankband.model.rules import Leaderboard, check_at_most, check_id
from rankband.model.settle import Recorded
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.auth import require
from shard_router.events import Reception
from shard_router.page_tokens import read_token
from shard_router.reads import Reader
from shard_router.router import Router
from shard_router.writes import Ranks


class LeaderboardService:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._reception = Reception(router.clock)

    async def SubmitScore(
        self, request: pb.SubmitScoreRequest, role: Role
    ) -> pb.SubmitScoreResponse:
        require(role, Role.WRITE)
        leaderboard = self._router.catalog.named(request.leaderboard)
        events, failures = self._reception.receive(leaderboard, (request.event,))
        if failures:
            raise failures[0]
        [outcome], ranks = await self._router.writer(leaderboard).submit(events, True)
        if isinstance(outcome, RankbandError):
            raise outcome
        reply = pb.SubmitScoreResponse()
        _fill_result(reply, leaderboard, events[0][0], outcome, ranks)
        return reply

    async def SubmitScores(
        self, request: pb.SubmitScoresRequest, role: Role
    ) -> pb.SubmitScoresResponse:
        require(role, Role.WRITE)
        count, wants_results = len(request.events), request.return_results
        check_at_most("events", count, limits.BATCH_EVENTS)
        leaderboard = self._router.catalog.named(request.leaderboard)
        events, failures = self._reception.receive(leaderboard, request.events)
        indexes = [index for index in range(count) if index not in failures]
        outcomes, ranks = await self._router.writer(leaderboard).submit(events, wants_results)

        reply = pb.SubmitScoresResponse()
        results = [reply.results.add() for _ in range(count if wants_results else 0)]
        duplicates = 0
        for index, event, outcome in zip(indexes, events, outcomes, strict=True):
            if isinstance(outcome, RankbandError):
                failures[index] = outcome
                continue
            duplicates += outcome[0]
            if wants_results:
                _fill_result(results[index], leaderboard, event[0], outcome, ranks)
        reply.duplicates = duplicates
        reply.accepted = count - duplicates - len(failures)
        for index, failure in sorted(failures.items()):
            code = grpc.StatusCode[failure.status].value[0]
            reply.failures.add(index=index, code=code, message=str(failure))
        return reply

    async def GetRank(self, request: pb.GetRankRequest, role: Role) -> pb.GetRankResponse:
        reader = self._reader(request.board, role)
        player = check_id("player_id", request.player_id.encode())
        check_at_most("neighbors", request.neighbors, limits.NEIGHBORS)
        if request.include_metadata:
            raise Unimplemented("include_metadata is not supported yet")
        return await reader.rank(player, request.neighbors)

    async def GetRanks(self, request: pb.GetRanksRequest, role: Role) -> pb.GetRanksResponse:
        reader = self._reader(request.board, role)
        check_at_most("player_ids", len(request.player_ids), limits.BATCH_PLAYERS)
        players = list(map(str.encode, request.player_ids))
        if players and not (all(players) and max(map(len, players)) <= limits.ID_BYTES):
            for index, player in enumerate(players):
                check_id(f"player_ids[{index}]", player)
        return await reader.ranks(list(dict.fromkeys(players)))

    async def GetTop(self, request: pb.GetTopRequest, role: Role) -> pb.GetTopResponse | bytes:
        reader = self._reader(request.board, role)
        limit = request.limit or limits.DEFAULT_PAGE_ENTRIES
        check_at_most("limit", limit, limits.PAGE_ENTRIES)
        if request.include_metadata:
            raise Unimplemented("include_metadata is not supported yet")
        if request.page_token:
            if request.offset:
                raise InvalidArgument("offset and page_token cannot be used together")
            leaderboard = self._router.catalog.named(request.board.leaderboard)
            _, forward, key = read_token(leaderboard, request.page_token)
            # No key lies between a key and itself with a zero byte added.
            wanted = Wanted(key + b"\0", 0, limit) if forward else Wanted(key, limit, 0)
            return await reader.page(wanted)
        if request.offset:
            return await reader.page(Wanted(request.offset, 0, limit))
        return await reader.top(limit)

    async def GetFormat(self, request: pb.GetFormatRequest, role: Role) -> pb.GetFormatResponse:
        rules = self._readable(request.leaderboard, role).rules
        return pb.GetFormatResponse(decimals=rules.decimals, time_zone=rules.time_zone)

    async def GetFriendsBoard(self, request: pb.GetFriendsBoardRequest, role: Role) -> None:
        self._readable(request.board.leaderboard, role)
        raise Unimplemented("GetFriendsBoard is not supported yet")

    def _reader(self, ref: pb.BoardRef, role: Role) -> Reader:
        leaderboard = self._readable(ref.leaderboard, role)
        return self._router.reader(leaderboard, self._router.board(leaderboard, ref))

    def _readable(self, name: str, role: Role) -> Leaderboard:
        catalog = self._router.catalog
        # Without a key, a private leaderboard and a missing one look the same.
        if not role and not (name in catalog.by_name and catalog.by_name[name].public):
            require(role, Role.READ)
        return catalog.named(name)


def _fill_result(
    reply: pb.SubmitScoreResponse,
    leaderboard: Leaderboard,
    player: bytes,
    recorded: Recorded,
    ranks: Ranks,
) -> None:
    reply.duplicate, route, prefixes = recorded
    for tally, prefix in zip(route.tallies, prefixes, strict=True):
        result = reply.results.add()
        ref = result.board
        ref.leaderboard, ref.period = leaderboard.name, tally.board.period
        result.score = leaderboard.key_format.decode(prefix)[0]
        result.rank = ranks[tally.board.id].get(prefix + player, 0)
