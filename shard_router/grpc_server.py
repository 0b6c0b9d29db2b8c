"""Serves the two services over gRPC, with health checks and reflection."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
import pygrpc_native.aio
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from rankband import limits
from rankband.errors import RankbandError
from rankband.model.access import Role
from rankband.v1 import admin_pb2, leaderboard_pb2
from shard_router.admin_service import AdminService
from shard_router.auth import KeyRing, require
from shard_router.leaderboard_service import LeaderboardService
from shard_router.router import Router

log = logging.getLogger(__name__)

_LEADERBOARD = leaderboard_pb2.DESCRIPTOR.services_by_name["LeaderboardService"]
_ADMIN = admin_pb2.DESCRIPTOR.services_by_name["AdminService"]
_OPTIONS = [
    ("grpc.max_receive_message_length", limits.MESSAGE_BYTES),
    # With grpcio's default, a second server would start on a taken port without a word.
    ("grpc.so_reuseport", 0),
]

# A reply is a message, or one that is already encoded.
Method = Callable[[Any, Role], Awaitable[Message | bytes]]


class GrpcServer:
    def __init__(self, router: Router, is_ready: Callable[[], bool], native: bool = True) -> None:
        """pygrpc-native does the HTTP/2 work outside the GIL, but only grpcio has TLS."""
        self._server: grpc.aio.Server = (
            pygrpc_native.aio.Server(options=_OPTIONS, io_threads=1)
            if native
            else grpc.aio.server(options=_OPTIONS)
        )
        self._is_ready = is_ready
        leaderboards, admin = LeaderboardService(router), AdminService(router, is_ready)
        self._register(_LEADERBOARD, router.keys, lambda name: getattr(leaderboards, name))
        self._register(_ADMIN, router.keys, lambda name: _admin_only(getattr(admin, name)))
        self._health = health.aio.HealthServicer()
        self._reported_ready: bool | None = None
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        names = _LEADERBOARD.full_name, _ADMIN.full_name, health.SERVICE_NAME
        reflection.enable_server_reflection((*names, reflection.SERVICE_NAME), self._server)

    def bind(self, address: str) -> int:
        return self._server.add_insecure_port(address)

    async def start(self) -> None:
        await self.report_health()
        await self._server.start()

    async def report_health(self) -> None:
        if (ready := self._is_ready()) != self._reported_ready:
            self._reported_ready = ready
            statuses = health_pb2.HealthCheckResponse
            for name in ("", _LEADERBOARD.full_name, _ADMIN.full_name):
                await self._health.set(name, statuses.SERVING if ready else statuses.NOT_SERVING)

    async def stop(self, grace_seconds: float) -> None:
        await self._health.enter_graceful_shutdown()
        await self._server.stop(grace_seconds)

    def _register(
        self, service: ServiceDescriptor, keys: KeyRing, method_named: Callable[[str], Method]
    ) -> None:
        handlers: dict[str, Any] = {
            method.name: grpc.unary_unary_rpc_method_handler(
                _handler(method_named(method.name), keys),
                request_deserializer=GetMessageClass(method.input_type).FromString,
            )
            for method in service.methods
        }
        self._server.add_registered_method_handlers(service.full_name, handlers)


def _admin_only(method: Callable[[Any], Awaitable[Message | bytes]]) -> Method:
    def call(request: Any, role: Role) -> Awaitable[Message | bytes]:
        require(role, Role.ADMIN)
        return method(request)

    return call


def _handler(method: Method, keys: KeyRing) -> Any:
    """The one place where a key is read and an error becomes a status."""

    async def handle(request: Message, context: Any) -> bytes:
        try:
            role = keys.role_of(dict(context.invocation_metadata()).get("authorization"))
            reply = await method(request, role)
            return reply if isinstance(reply, bytes) else reply.SerializeToString()
        except RankbandError as error:
            code, details = grpc.StatusCode[error.status], str(error)
        except Exception:
            log.exception("%s failed", request.DESCRIPTOR.name)
            code, details = grpc.StatusCode.INTERNAL, "internal error; the server's log says more"
        context.set_code(code)
        context.set_details(details)
        return b""

    return handle
