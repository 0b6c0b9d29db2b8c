"""Serves the API over gRPC, with health checks and reflection.

A connection goes through a relay to the native front, which answers the API's calls and passes the
rest to grpcio. Those two listen in a folder that only this user can enter.
"""

import asyncio
import socket
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from contextlib import ExitStack, aclosing, suppress
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from rankband import limits, metrics
from rankband.errors import RankbandError, Unauthenticated
from rankband.model.access import Role
from shard_router.api import Api, Method
from shard_router.grpc.native_front import Endpoint, NativeFront
from shard_router.grpc.relay import MOST_HEADER_BYTES, Relay, Relays
from shard_router.transport.connections import BACKLOG, Connection, Connections
from shard_router.transport.keyless import KeylessGate
from shard_router.transport.tls import KeyPair
from shard_router.write import forwarding

# More than the limits on memory let in. Only calls whose callers have gone can fill this queue.
_PENDING_CALLS = 4_096
_OPTIONS = [
    ("grpc.max_receive_message_length", limits.READ_BYTES),
    ("grpc.max_metadata_size", MOST_HEADER_BYTES),
    ("grpc.server.max_pending_requests", _PENDING_CALLS),
    ("grpc.server.max_pending_requests_hard_limit", _PENDING_CALLS),
]
_LAST_REPLIES_SECONDS = 1.0


class GrpcServer:
    def __init__(self, api: Api, gate: KeylessGate, connections: Connections) -> None:
        self._api, self._gate, self._connections = api, gate, connections
        self._listening: list[asyncio.Server] = []
        self._endpoints: dict[str, Endpoint] = {}
        self._names: list[str] = []
        for name, method in api.methods.items():
            service = method.descriptor.containing_service.full_name
            if service not in self._names:
                self._names.append(service)
            self._endpoints[f"/{service}/{name}"] = self._endpoint_for(method)
        if api.router.backends.topology.me.token_digest:
            self._endpoints[f"/{forwarding.SERVICE}/{forwarding.METHOD}"] = Endpoint(
                forwarding.METHOD, api.router.rooms.writes, self._forwarded, self._forwarded
            )
        self._health = health.aio.HealthServicer()
        self._reported_ready: bool | None = None
        self._clean_up = ExitStack()

    async def start(self) -> None:
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="rankband-"))
            self._relays = Relays(f"{folder}/front", self._endpoints)
            self._behind = grpc.aio.server(options=_OPTIONS, interceptors=[_CountingUnknown()])
            health_pb2_grpc.add_HealthServicer_to_server(self._health, self._behind)
            names = *self._names, health.SERVICE_NAME, reflection.SERVICE_NAME
            self._behind.add_generic_rpc_handlers(_Reflection(names, self._relays).handlers())
            self._behind.add_insecure_port(f"unix:{folder}/grpcio")
            self._front = NativeFront(self._endpoints, self._gate, self._relays, f"{folder}/grpcio")
            await self.report_health()
            await self._behind.start()
            self._front.start()
            self._clean_up = stack.pop_all()

    async def listen(self, listener: socket.socket, tls: KeyPair | None) -> None:
        context = tls.context("h2") if tls else None
        server = await asyncio.get_running_loop().create_server(
            lambda: Connection(self._connections, Relay(self._relays), context),
            sock=listener,
            backlog=BACKLOG,
        )
        self._listening.append(server)

    async def report_health(self) -> None:
        if (ready := self._api.is_ready()) != self._reported_ready:
            self._reported_ready = ready
            statuses = health_pb2.HealthCheckResponse
            for name in ("", *self._names):
                await self._health.set(name, statuses.SERVING if ready else statuses.NOT_SERVING)

    async def stop(self, grace_seconds: float) -> None:
        for server in self._listening:
            server.close()
        await self._health.enter_graceful_shutdown()
        with self._clean_up:
            stopping = asyncio.ensure_future(self._behind.stop(grace_seconds))
            await self._front.finish_calls(grace_seconds)
            await stopping
            await self._front.close()
            await self._relays.finish(_LAST_REPLIES_SECONDS)

    def _endpoint_for(self, method: Method) -> Endpoint:
        name, is_read = method.descriptor.name, method.least_role is Role.NONE
        if method.descriptor.server_streaming:
            stream = partial(self._stream, method)
            return Endpoint(name, None, stream, stream, is_read)
        keyed, keyless = partial(self._api.call, method), partial(self._gate.call, method)
        return Endpoint(name, method.room, keyed, keyless, is_read)

    async def _stream(
        self, method: Method, request: Any, authorization: str | None
    ) -> AsyncGenerator[bytes | None]:
        if self._gate.is_known(authorization):
            # The API will say what is wrong with it.
            with suppress(DecodeError):
                request = method.decode(request)
        else:
            request = await self._gate.screen(method, request, authorization)
        async with aclosing(self._api.stream(method, request, authorization)) as replies:
            async for reply in replies:
                yield reply

    def _forwarded(self, packed: bytes, token: str | None) -> Awaitable[bytes]:
        if not self._api.router.peers.knows_token(token):
            error = Unauthenticated("only the routers of this cluster may call this")
            metrics.count_error(forwarding.METHOD, error)
            raise error
        return self._api.router.take_forwarded(packed)


class _Reflection:
    """Small questions get large answers, which a caller could leave unread."""

    def __init__(self, names: tuple[str, ...], relays: Relays) -> None:
        self._servicer: Any = reflection.aio.ReflectionServicer(names)
        self._relays = relays

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        """v1 has the same messages as v1alpha, which is all that grpcio comes with."""
        handler = grpc.stream_stream_rpc_method_handler(
            self._answer,
            reflection_pb2.ServerReflectionRequest.FromString,
            reflection_pb2.ServerReflectionResponse.SerializeToString,
        )
        return [
            grpc.method_handlers_generic_handler(service, {"ServerReflectionInfo": handler})
            for service in ("grpc.reflection.v1.ServerReflection", reflection.SERVICE_NAME)
        ]

    async def _answer(self, requests: Any, context: Any) -> AsyncIterator[Any]:
        try:
            async for reply in self._servicer.ServerReflectionInfo(requests, context):
                self._relays.hold_reply(context.invocation_metadata(), reply.ByteSize())
                yield reply
        except RankbandError as error:
            context.set_code(grpc.StatusCode[error.status])
            context.set_details(str(error))


class _CountingUnknown(grpc.aio.ServerInterceptor):
    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        if (handler := await continuation(handler_call_details)) is None:
            metrics.refusals.labels(Relay.name, "unknown_method").inc()
        return handler
