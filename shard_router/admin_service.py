"""AdminService, apart from any transport. The transport lets only admin keys reach it."""

import asyncio
import heapq
import secrets
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version

from google.protobuf.message import Message

from coordinator.jobs import describe_bands
from rankband import limits
from rankband.errors import FailedPrecondition, InvalidArgument, Unavailable, Unimplemented, quoted
from rankband.index.query import Query
from rankband.model.access import FIRST_KEY_ID, ApiKey, Role, digest_of, new_secret
from rankband.model.rules import (
    CHANGEABLE_RULES,
    Board,
    Leaderboard,
    check_at_most,
    check_name,
    complete_rules,
)
from rankband.v1 import admin_pb2 as pb
from rankband.v1.leaderboard_pb2 import BoardRef
from shard_router.router import Router


class AdminService:
    def __init__(self, router: Router, is_ready: Callable[[], bool]) -> None:
        self._router = router
        self._ledger = router.ledger
        self._catalog = router.catalog
        self._is_ready = is_ready

    async def CreateLeaderboard(
        self, request: pb.CreateLeaderboardRequest
    ) -> pb.CreateLeaderboardResponse:
        rules = complete_rules(request.leaderboard)
        await self._ledger.catalog.create(rules, self._router.clock())
        await self._catalog.refresh()
        leaderboard = self._catalog.named(rules.id)
        for board in self._router.boards(leaderboard):
            # Wait for it to open, so that the first score gets a rank. It exists either way.
            with suppress(Unavailable):
                await self._router.live(leaderboard, board).read(Query.extents)
        return pb.CreateLeaderboardResponse(leaderboard=rules)

    async def GetLeaderboard(self, request: pb.GetLeaderboardRequest) -> pb.GetLeaderboardResponse:
        return pb.GetLeaderboardResponse(leaderboard=self._catalog.named(request.leaderboard).rules)

    async def ListLeaderboards(
        self, request: pb.ListLeaderboardsRequest
    ) -> pb.ListLeaderboardsResponse:
        page, token = self._page(request.page_token, request.limit, limits.LIST_LEADERBOARDS)
        return pb.ListLeaderboardsResponse(
            leaderboards=[leaderboard.rules for leaderboard in page], next_page_token=token
        )

    async def UpdateLeaderboard(
        self, request: pb.UpdateLeaderboardRequest
    ) -> pb.UpdateLeaderboardResponse:
        changeable = " and ".join(CHANGEABLE_RULES)
        if not request.update_mask.paths:
            raise InvalidArgument(f"update_mask is required; {changeable} can change")
        for path in request.update_mask.paths:
            if path not in CHANGEABLE_RULES:
                raise InvalidArgument(
                    f"update_mask: {quoted(path)} cannot change; {changeable} can"
                )

        def change(rules: pb.Leaderboard) -> pb.Leaderboard:
            request.update_mask.MergeMessage(request.leaderboard, rules)
            return complete_rules(rules)

        rules = await self._ledger.catalog.update(request.leaderboard.id, change)
        await self._catalog.refresh()
        return pb.UpdateLeaderboardResponse(leaderboard=rules)

    async def DeleteLeaderboard(
        self, request: pb.DeleteLeaderboardRequest
    ) -> pb.DeleteLeaderboardResponse:
        await self._ledger.catalog.delete(request.leaderboard, request.force)
        await self._catalog.refresh()
        self._router.topology.wake_leader()
        return pb.DeleteLeaderboardResponse()

    async def Rebalance(self, request: pb.RebalanceRequest) -> bytes:
        check_at_most("bands", request.bands, limits.BANDS)
        return await self._run_job("Rebalance", request.board, request)

    async def Rebuild(self, request: pb.RebuildRequest) -> bytes:
        return await self._run_job("Rebuild", request.board, request)

    async def Verify(self, request: pb.VerifyRequest) -> bytes:
        return await self._run_job("Verify", request.board, request)

    async def GetStatus(self, request: pb.GetStatusRequest) -> pb.GetStatusResponse:
        if request.leaderboard:
            page, token = [self._catalog.named(request.leaderboard)], ""
        else:
            page, token = self._page(request.page_token, request.limit, limits.STATUS_LEADERBOARDS)
        boards = await asyncio.gather(
            *(self._describe(one, board) for one in page for board in self._router.boards(one))
        )
        reply = pb.GetStatusResponse(
            version=version("rankband"),
            ready=self._is_ready(),
            boards=boards,
            next_page_token=token,
        )
        for name in self._router.nodes.by_name:
            memory = await self._router.nodes.memory_bytes(name)
            reply.nodes.add(name=name, up=memory is not None, memory_bytes=memory)
        return reply

    async def CreateKey(self, request: pb.CreateKeyRequest) -> pb.CreateKeyResponse:
        if request.role not in (pb.ROLE_READ, pb.ROLE_WRITE, pb.ROLE_ADMIN):
            raise InvalidArgument("role is required: ROLE_READ, ROLE_WRITE or ROLE_ADMIN")
        if request.name:
            check_name("name", request.name)
        secret, now = new_secret(), self._router.clock()
        key = ApiKey(secrets.token_hex(6), request.name, Role(request.role), digest_of(secret), now)
        await self._ledger.catalog.save_key(key)
        await self._catalog.refresh()
        return pb.CreateKeyResponse(key=_describe_key(key), secret=secret)

    async def ListKeys(self, request: pb.ListKeysRequest) -> pb.ListKeysResponse:
        keys = sorted(self._catalog.keys.values(), key=lambda key: key.created_at)
        return pb.ListKeysResponse(keys=map(_describe_key, keys))

    async def RevokeKey(self, request: pb.RevokeKeyRequest) -> pb.RevokeKeyResponse:
        if request.id == FIRST_KEY_ID:
            raise FailedPrecondition(
                "the service's own admin key cannot be revoked; to replace it, delete admin.key"
                " or set RANKBAND_ADMIN_KEY, and restart"
            )
        await self._ledger.catalog.revoke_key(request.id)
        await self._catalog.refresh()
        return pb.RevokeKeyResponse()

    async def Rollover(self, request: pb.RolloverRequest) -> None:
        raise Unimplemented("Rollover is not supported yet")

    async def VoidScore(self, request: pb.VoidScoreRequest) -> None:
        raise Unimplemented("VoidScore is not supported yet")

    async def ErasePlayer(self, request: pb.ErasePlayerRequest) -> None:
        raise Unimplemented("ErasePlayer is not supported yet")

    def _page(self, after: str, limit: int, most: int) -> tuple[list[Leaderboard], str]:
        check_at_most("limit", limit, most)
        limit = limit or most
        names = heapq.nsmallest(limit + 1, (name for name in self._catalog.by_name if name > after))
        token = names[limit - 1] if len(names) > limit else ""
        return [self._catalog.by_name[name] for name in names[:limit]], token

    async def _run_job(self, kind: str, ref: BoardRef, request: Message) -> bytes:
        board = self._router.board(self._catalog.named(ref.leaderboard), ref)
        job_id = await self._ledger.jobs.add(board.id, kind, request.SerializeToString())
        self._router.topology.wake_leader()
        return await self._ledger.jobs.result(job_id)

    async def _describe(self, leaderboard: Leaderboard, board: Board) -> pb.GetStatusResponse.Board:
        status = pb.GetStatusResponse.Board(
            ref=BoardRef(leaderboard=leaderboard.name, period=board.period)
        )

        async def ask(query: Query) -> None:
            status.bands.extend(describe_bands(leaderboard, query.table, await query.extents()))
            status.players, status.available = query.total, True

        with suppress(Unavailable):
            await self._router.live(leaderboard, board).read(ask, patience_seconds=0)
        return status


def _describe_key(key: ApiKey) -> pb.Key:
    described = pb.Key(id=key.id, name=key.name, role=pb.Role.ValueType(key.role))
    described.created_at.FromMicroseconds(key.created_at)
    return described
