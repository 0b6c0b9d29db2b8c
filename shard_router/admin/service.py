"""AdminService, apart from any transport. Only admin keys reach it."""

import asyncio
import heapq
import secrets
from collections.abc import Awaitable, Callable
from functools import partial

from coordinator.topology import NO_BOARD
from rankband import limits
from rankband.errors import FailedPrecondition, InvalidArgument
from rankband.model.access import FIRST_KEY_ID, ApiKey, Role, covers, digest_of, new_secret
from rankband.model.completion import complete_rules, updated_rules
from rankband.model.rules import Leaderboard, check_name
from rankband.tasks import Tasks
from rankband.v1 import admin_pb2 as pb
from shard_router.admin.audit import list_audit
from shard_router.admin.boards import BoardAdmin
from shard_router.admin.jobs import JobAdmin
from shard_router.admin.ledger_check import LedgerCheck
from shard_router.admin.moderation import PlayerAdmin
from shard_router.admin.nodes import NodeAdmin
from shard_router.admin.player_export import export_player
from shard_router.admin.status import describe_service
from shard_router.admin.webhooks import WebhookAdmin
from shard_router.read.page_tokens import page_size
from shard_router.router import Router


class AdminService(BoardAdmin, JobAdmin, NodeAdmin, PlayerAdmin, WebhookAdmin):
    def __init__(self, router: Router, is_ready: Callable[[], bool], tasks: Tasks) -> None:
        super().__init__(router)
        self._is_ready, is_cluster = is_ready, self._backends.is_cluster
        self._ledger_checks = [
            LedgerCheck(database, f"ledger server {number}" if is_cluster else "the ledger", tasks)
            for number, database in enumerate(self._ledger.servers.all, 1)
        ]

    async def CreateLeaderboard(
        self, request: pb.CreateLeaderboardRequest
    ) -> pb.CreateLeaderboardResponse:
        rules = complete_rules(request.leaderboard)
        await self._ledger.catalog.create(rules, self._clock())
        await self._catalog.refresh()
        leaderboard = self._catalog.named(rules.id)
        for board in self._catalog.boards_of(leaderboard.id):
            if board.is_indexed:
                await self._router.live(leaderboard, board).wait_until_open()
        return pb.CreateLeaderboardResponse(leaderboard=rules)

    async def GetLeaderboard(self, request: pb.GetLeaderboardRequest) -> pb.GetLeaderboardResponse:
        return pb.GetLeaderboardResponse(leaderboard=self._catalog.named(request.leaderboard).rules)

    async def ListLeaderboards(
        self, request: pb.ListLeaderboardsRequest, only: frozenset[str]
    ) -> pb.ListLeaderboardsResponse:
        await self._router.following.refresh()
        page, token = self._page(request, limits.LIST_ENTRIES, only)
        return pb.ListLeaderboardsResponse(
            leaderboards=[leaderboard.rules for leaderboard in page],
            next_page_token=token,
            limited_to=sorted(only),
        )

    async def UpdateLeaderboard(
        self, request: pb.UpdateLeaderboardRequest
    ) -> pb.UpdateLeaderboardResponse:
        leaderboard, now = self._catalog.named(request.leaderboard.id), self._clock()
        change = partial(
            updated_rules, given=request.leaderboard, mask=request.update_mask, now=now
        )
        rules = await self._ledger.catalog.update(leaderboard, change, now)
        await self._router.following.let_others_hear()
        return pb.UpdateLeaderboardResponse(leaderboard=rules)

    async def DeleteLeaderboard(
        self, request: pb.DeleteLeaderboardRequest
    ) -> pb.DeleteLeaderboardResponse:
        await self._ledger.catalog.delete(self._catalog.named(request.leaderboard), request.force)
        self._backends.topology.report_trouble(NO_BOARD)
        await self._router.following.let_others_hear()
        return pb.DeleteLeaderboardResponse()

    async def GetStatus(
        self, request: pb.GetStatusRequest, only: frozenset[str]
    ) -> pb.GetStatusResponse:
        checks = asyncio.gather(*(check.problem() for check in self._ledger_checks))
        problems, _ = await asyncio.gather(checks, self._router.following.refresh())
        if request.leaderboard:
            page, token = [self._catalog.named(request.leaderboard)], ""
        else:
            page, token = self._page(request, limits.STATUS_LEADERBOARDS, only)
        status = await describe_service(self._router, page)
        status.warnings.extend(filter(None, problems))
        status.ready, status.next_page_token = self._is_ready() and not any(problems), token
        if only:
            # The leader's work names other leaderboards.
            del status.running_work[:], status.failing_work[:]
        return status

    async def CreateKey(self, request: pb.CreateKeyRequest) -> pb.CreateKeyResponse:
        if request.role not in (pb.ROLE_READ, pb.ROLE_WRITE, pb.ROLE_ADMIN):
            raise InvalidArgument("role is required: ROLE_READ, ROLE_WRITE or ROLE_ADMIN")
        if request.name:
            check_name("name", request.name)
        for name in request.leaderboards:
            check_name("leaderboards", name)
        secret, now, only = new_secret(), self._clock(), frozenset(request.leaderboards)
        expires_at = request.expires_at.ToMicroseconds() if request.HasField("expires_at") else None
        if expires_at is not None and expires_at <= now:
            raise InvalidArgument("expires_at has passed")
        id, role = secrets.token_hex(6), Role(request.role)
        key = ApiKey(id, request.name, role, digest_of(secret), now, only, expires_at)
        await self._ledger.catalog.save_key(key)
        await self._catalog.refresh()
        return pb.CreateKeyResponse(key=_describe_key(key), secret=secret)

    async def ListKeys(self, request: pb.ListKeysRequest) -> pb.ListKeysResponse:
        await self._router.following.refresh()
        keys = sorted(self._catalog.keys.values(), key=lambda key: key.created_at)
        return pb.ListKeysResponse(keys=map(_describe_key, keys))

    async def RevokeKey(self, request: pb.RevokeKeyRequest) -> pb.RevokeKeyResponse:
        if request.id == FIRST_KEY_ID:
            raise FailedPrecondition(
                "the service's own admin key cannot be revoked; to replace it, delete admin.key"
                " or set RANKBAND_ADMIN_KEY, and restart"
            )
        await self._ledger.catalog.revoke_key(request.id)
        await self._router.following.let_others_hear()
        return pb.RevokeKeyResponse()

    def ListAudit(self, request: pb.ListAuditRequest) -> Awaitable[pb.ListAuditResponse]:
        return list_audit(self._backends, request)

    def ExportPlayer(self, request: pb.ExportPlayerRequest) -> Awaitable[pb.ExportPlayerResponse]:
        return export_player(self._router, request)

    def _page(
        self,
        request: pb.ListLeaderboardsRequest | pb.GetStatusRequest,
        most: int,
        only: frozenset[str],
    ) -> tuple[list[Leaderboard], str]:
        limit, after = page_size(request.limit, most), request.page_token
        later = [name for name in self._catalog.by_name if name > after]
        names = heapq.nsmallest(limit + 1, filter(partial(covers, only), later) if only else later)
        token = names[limit - 1] if len(names) > limit else ""
        return [self._catalog.by_name[name] for name in names[:limit]], token


def _describe_key(key: ApiKey) -> pb.Key:
    described = pb.Key(id=key.id, name=key.name, role=pb.Role.ValueType(key.role))
    described.leaderboards.extend(sorted(key.leaderboards))
    described.created_at.FromMicroseconds(key.created_at)
    if key.expires_at:
        described.expires_at.FromMicroseconds(key.expires_at)
    return described
