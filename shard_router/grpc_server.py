"""Serves the two services over gRPC, with health checks and reflection."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import grpc
import pygrpc_native.aio
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from rankband import limits
from rankband.errors import RankbandError, Unauthenticated, UnknownLeaderboard
from rankband.model.access import Role
from rankband.v1 import admin_pb2, leaderboard_pb2
from shard_router import peers
from shard_router.admin_service import AdminService
from shard_router.auth import KeyRing, require
from shard_router.leaderboard_service import LeaderboardService
from shard_router.router import Router

log = logging.getLogger(__name__)

_LEADERBOARD = leaderboard_pb2.DESCRIPTOR.services_by_name["LeaderboardService"]
_ADMIN = admin_pb2.DESCRIPTOR.services_by_name["AdminService"]
# All that a read-only router offers.
_READS = "GetRank", "GetRanks", "GetTop", "GetFriendsBoard", "GetFormat"
_OPTIONS = [
    ("grpc.max_receive_message_length", limits.MESSAGE_BYTES),
    # With grpcio's default, a second server would start on a taken port without a word.
    ("grpc.so_reuseport", 0),
]

# A reply is a message, or one that is already encoded.
Method = Callable[[Any, Role], Awaitable[Message | bytes]]
_Headers = dict[str, str]


class GrpcServer:
    def __init__(
        self,
        router: Router,
        is_ready: Callable[[], bool],
        tls: grpc.ServerCredentials | None = None,
        native: bool = True,
    ) -> None:
        """pygrpc-native does the HTTP/2 work outside the GIL, but only grpcio has TLS."""
        self._server: grpc.aio.Server = (
            pygrpc_native.aio.Server(options=_OPTIONS, io_threads=1)
            if native and not tls
            else grpc.aio.server(options=_OPTIONS)
        )
        self._router = router
        self._tls = tls
        self._is_ready = is_ready
        me, leaderboards = router.parts.topology.me, LeaderboardService(router)
        self._names = [_LEADERBOARD.full_name]
        offered = [one for one in _LEADERBOARD.methods if me.writes or one.name in _READS]
        self._register(offered, lambda name: getattr(leaderboards, name))
        if me.writes:
            admin = AdminService(router, is_ready)
            self._register(_ADMIN.methods, lambda name: _admin_only(getattr(admin, name)))
            self._names.append(_ADMIN.full_name)
        if me.token_digest:
            handler: Any = grpc.unary_unary_rpc_method_handler(self._handler(self._take_forwarded))
            self._server.add_registered_method_handlers(peers.SERVICE, {peers.METHOD: handler})
        self._health = health.aio.HealthServicer()
        self._reported_ready: bool | None = None
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        names = *self._names, health.SERVICE_NAME, reflection.SERVICE_NAME
        reflection.enable_server_reflection(names, self._server)

    def bind(self, address: str) -> int:
        if self._tls:
            return self._server.add_secure_port(address, self._tls)
        return self._server.add_insecure_port(address)

    async def start(self) -> None:
        await self.report_health()
        await self._server.start()

    async def report_health(self) -> None:
        if (ready := self._is_ready()) != self._reported_ready:
            self._reported_ready = ready
            statuses = health_pb2.HealthCheckResponse
            for name in ("", *self._names):
                await self._health.set(name, statuses.SERVING if ready else statuses.NOT_SERVING)

    async def stop(self, grace_seconds: float) -> None:
        await self._health.enter_graceful_shutdown()
        await self._server.stop(grace_seconds)

    def _register(
        self, methods: Sequence[MethodDescriptor], method_named: Callable[[str], Method]
    ) -> None:
        handlers: dict[str, Any] = {
            method.name: grpc.unary_unary_rpc_method_handler(
                self._handler(partial(_with_role, method_named(method.name), self._router.keys)),
                request_deserializer=GetMessageClass(method.input_type).FromString,
            )
            for method in methods
        }
        self._server.add_registered_method_handlers(
            methods[0].containing_service.full_name, handlers
        )

    def _take_forwarded(self, packed: bytes, headers: _Headers) -> Awaitable[bytes]:
        self._router.peers.check_token(headers.get(peers.TOKEN_HEADER))
        return self._router.take_forwarded(packed)

    def _handler(self, call: Callable[[Any, _Headers], Awaitable[Message | bytes]]) -> Any:
        """The one place where an error becomes a status."""
        router = self._router

        async def handle(request: Any, context: Any) -> bytes:
            try:
                headers, tick = dict(context.invocation_metadata()), router.catalog.tick
                try:
                    reply = await call(request, headers)
                except (UnknownLeaderboard, Unauthenticated):
                    # Another router may have made the leaderboard or the key a moment ago.
                    if router.parts.is_cluster:
                        await router.following.refresh()
                    if not router.parts.is_cluster or router.catalog.tick == tick:
                        raise
                    reply = await call(request, headers)
                return reply if isinstance(reply, bytes) else reply.SerializeToString()
            except RankbandError as error:
                code, details = grpc.StatusCode[error.status], str(error)
            except Exception:
                log.exception("%s failed", type(request).__name__)
                code, details = (
                    grpc.StatusCode.INTERNAL,
                    "internal error; the server's log says more",
                )
            context.set_code(code)
            context.set_details(details)
            return b""

        return handle


def _with_role(
    method: Method, keys: KeyRing, request: Any, headers: _Headers
) -> Awaitable[Message | bytes]:
    return method(request, keys.role_of(headers.get("authorization")))


def _admin_only(method: Callable[[Any], Awaitable[Message | bytes]]) -> Method:
    def call(request: Any, role: Role) -> Awaitable[Message | bytes]:
        require(role, Role.ADMIN)
        return method(request)

    return call
