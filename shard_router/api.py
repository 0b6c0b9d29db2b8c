"""Every call that a router offers, and who may make it. gRPC and HTTP are thin layers over this."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, nullcontext
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from rankband import metrics
from rankband.errors import InvalidArgument, RankbandError, Unauthenticated, UnknownLeaderboard
from rankband.model.access import NOBODY, ApiKey, Role
from rankband.model.groups import NO_GROUP, Group
from rankband.model.rules import Leaderboard
from rankband.tasks import Tasks
from rankband.v1 import admin_pb2
from rankband.v1 import leaderboard_pb2 as pb
from shard_router import profiles
from shard_router.admin.audit import audited, is_audited
from shard_router.admin.service import AdminService
from shard_router.admission import Room, entries_asked_by
from shard_router.auth import LISTINGS, require, require_within_limit
from shard_router.leaderboard_service import LeaderboardService
from shard_router.read.export import Exporting
from shard_router.read.groups import group_in, require_groups
from shard_router.read.page_tokens import entries_in_a_page
from shard_router.read.results import Results, list_notices
from shard_router.read.watching import Watching
from shard_router.router import Router
from shard_router.tokens import PlayerLimits, create_token
from shard_router.write.find_events import find_events

log = logging.getLogger(__name__)

LEADERBOARD_SERVICE = pb.DESCRIPTOR.services_by_name["LeaderboardService"]
ADMIN_SERVICE = admin_pb2.DESCRIPTOR.services_by_name["AdminService"]
# Each checks for itself who may make it. Any other call needs a write key.
_READS = {
    "GetRank",
    "GetRanks",
    "GetTop",
    "GetFriendsBoard",
    "FindPlayers",
    "GetFormat",
    "GetPlayerRanks",
    "GetDistribution",
    "WatchTop",
    "ExportBoard",
    "ListGroups",
    "GetPlayerGroups",
    "GetHistory",
}
_READER = replace(NOBODY, role=Role.READ)

# A message, or one that is already encoded.
Reply = Message | bytes


class Method(NamedTuple):
    descriptor: MethodDescriptor
    least_role: Role
    run: Callable[[Any, ApiKey], Awaitable[Any]]
    # The transport takes a place in it, before it decodes the request.
    room: Room
    decode: Callable[[bytes], Any]
    timings: metrics.Timings


class Api:
    def __init__(self, router: Router, is_ready: Callable[[], bool], tasks: Tasks) -> None:
        self.router = router
        self.is_ready = is_ready
        self.watching = Watching(tasks)
        self._exporting = Exporting(router, tasks)
        self._tasks, self._player_limits = tasks, PlayerLimits()
        self._boards = LeaderboardService(router)
        self._admin = AdminService(router, is_ready, tasks)
        self.methods: dict[str, Method] = {}

        def add(one: MethodDescriptor, role: Role, run: Any, room: Room) -> None:
            decode = GetMessageClass(one.input_type).FromString
            self.methods[one.name] = Method(one, role, run, room, decode, metrics.calls[one.name])

        results = Results(router)
        own = {
            "WatchTop": self._check_stream,
            "ExportBoard": self._check_stream,
            "FindEvents": lambda request, _: find_events(router, request),
            "PutProfiles": lambda request, _: profiles.put_profiles(router, request),
            "GetProfiles": lambda request, _: profiles.get_profiles(router, request),
            "GetHistory": partial(profiles.get_history, router),
            "ListNotices": lambda request, _: list_notices(router, request),
            "GetResults": lambda request, _: results.page(request),
            "CreatePlayerToken": self._create_token,
        }
        for one in LEADERBOARD_SERVICE.methods:
            serve = own.get(one.name) or getattr(self._boards, one.name)
            if one.name in _READS:
                add(one, Role.NONE, serve, router.rooms.reads)
            else:
                add(one, Role.WRITE, serve, router.rooms.writes)
        for one in ADMIN_SERVICE.methods:
            add(one, Role.ADMIN, partial(self._administer, one.name), router.rooms.admin)
        if not router.backends.topology.me.writes:
            self.methods = {name: one for name, one in self.methods.items() if name in _READS}

    async def call(self, method: Method, request: Any, authorization: str | None) -> Reply:
        """`request` may still be encoded."""
        router = self.router
        tick, started = router.catalog.tick, perf_counter()
        try:
            if type(request) is bytes:
                request = method.decode(request)
            try:
                reply: Reply = await self._start(method, request, authorization)
            except UnknownLeaderboard, Unauthenticated:
                if not await router.following.has_news_since(tick, bool(authorization)):
                    raise
                reply = await self._start(method, request, authorization)
        except Exception as error:
            name, failure = method.descriptor.name, error
            if type(request) is bytes:
                failure = InvalidArgument(f"the request is not a {name}Request: {error}")
            if not isinstance(failure, RankbandError):
                log.exception("%s failed", name)
                failure = RankbandError("internal error; the server's log says more")
            metrics.call_errors.labels(name, failure.status).inc()
            raise failure from None
        finally:
            method.timings.observe(perf_counter() - started)
        return reply

    def _start(
        self, method: Method, request: Any, authorization: str | None, is_new: bool = True
    ) -> Awaitable[Any]:
        key = self.router.keys.key_for(authorization)
        if key.role < method.least_role:
            require(key.role, method.least_role)
        if key.player and is_new:
            self._player_limits.charge(key.player, entries_asked_by(request))
        # A token has the limit of the key that makes it.
        if key.leaderboards and not isinstance(request, pb.CreatePlayerTokenRequest):
            known = self.router.catalog.by_name
            is_plain_read = not (
                method.least_role
                or isinstance(request, pb.GetHistoryRequest)
                or getattr(request, "use_profile_friends", False)
            )
            require_within_limit(
                key, request, lambda name: is_plain_read and name in known and known[name].public
            )
        return method.run(request, key)

    async def admit(self, method: Method, authorization: str | None) -> ApiKey:
        keys, tick = self.router.keys, self.router.catalog.tick
        try:
            key = keys.key_for(authorization)
        except Unauthenticated:
            await self.router.following.has_news_since(tick, must_know=True)
            key = keys.key_for(authorization)
        require(key.role, method.least_role)
        return key

    async def stream(
        self, method: Method, request: Any, authorization: str | None
    ) -> AsyncGenerator[bytes | None]:
        """Encoded replies, or None for no news. The right to read is checked again before each."""
        await self.call(method, request, authorization)
        replies: AsyncGenerator[bytes | None]
        key = self.router.keys.key_for(authorization)
        if isinstance(request, pb.ExportBoardRequest):
            board = self._boards.board(request.board, key.role)
            replies = self._exporting.export(board, _streamed_group(board[0], request), key.role)
        else:
            replies = self._watch(request, bool(authorization))
        with self._player_limits.streaming(key.player) if key.player else nullcontext():
            async with aclosing(replies):
                async for reply in replies:
                    await self._start(method, request, authorization, is_new=False)
                    yield reply

    async def _create_token(self, request: pb.CreatePlayerTokenRequest, key: ApiKey) -> Reply:
        return create_token(request, key, self.router.backends.clock())

    def _watch(self, request: pb.WatchTopRequest, has_key: bool) -> AsyncGenerator[bytes | None]:
        top = pb.GetTopRequest(board=request.board, limit=request.limit)
        # A leaderboard that is made anew is another one, and its watch must not be shared.
        leaderboard = self.router.catalog.named(top.board.leaderboard)
        name = leaderboard.id, top.SerializeToString()
        entries = entries_in_a_page(leaderboard, top.limit)
        read = partial(self._boards.GetTop, top, _READER)
        return self.watching.watch(name, read, entries, has_key)

    async def _check_stream(self, request: Any, key: ApiKey) -> bytes:
        _streamed_group(self._boards.board(request.board, key.role)[0], request)
        return b""

    async def _administer(self, name: str, request: Any, key: ApiKey) -> Reply:
        act: Callable[[Any], Awaitable[Reply]] = getattr(self._admin, name)
        if isinstance(request, LISTINGS):
            act = partial(getattr(self._admin, name), only=key.leaderboards)
        if not is_audited(name, request):
            return await act(request)
        # A caller who hangs up must not leave it half done.
        done: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()

        async def run() -> None:
            try:
                outcome = partial(
                    done.set_result, await audited(self.router.backends, key, name, request, act)
                )
            except Exception as error:
                outcome = partial(done.set_exception, error)
            if not done.done():
                outcome()

        self._tasks.start(name, run())
        return await done


def _streamed_group(leaderboard: Leaderboard, request: Any) -> Group:
    ref = request.board
    if isinstance(request, pb.ExportBoardRequest) and (
        request.all_groups or (leaderboard.needs_group and not (ref.group or ref.group_totals))
    ):
        require_groups(leaderboard, ref)
        return NO_GROUP
    return group_in(leaderboard, ref)
