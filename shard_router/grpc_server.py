"""Serves the API over gRPC, with health checks and reflection."""

from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Any

import grpc
import pygrpc_native.aio
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from rankband import limits
from rankband.errors import RankbandError
from rankband.v1.leaderboard_pb2 import WatchTopRequest
from shard_router import peers
from shard_router.api import Api, Method, Reply

_OPTIONS = [
    ("grpc.max_receive_message_length", limits.MESSAGE_BYTES),
    # With grpcio's default, a second server would start on a taken port without a word.
    ("grpc.so_reuseport", 0),
    # Clients ping during a quiet watch.
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
]


class GrpcServer:
    def __init__(
        self, api: Api, tls: grpc.ServerCredentials | None = None, native: bool = True
    ) -> None:
        """pygrpc-native does the HTTP/2 work outside the GIL, but only grpcio has TLS."""
        self._server: grpc.aio.Server = (
            pygrpc_native.aio.Server(options=_OPTIONS, io_threads=1)
            if native and not tls
            else grpc.aio.server(options=_OPTIONS)
        )
        self._api = api
        self._tls = tls
        services: dict[str, dict[str, Any]] = defaultdict(dict)
        for name, method in api.methods.items():
            services[method.descriptor.containing_service.full_name][name] = self._handler(method)
        self._names = list(services)
        if api.router.parts.topology.me.token_digest:
            forwarded = _unary(self._take_forwarded, peers.TOKEN_HEADER)
            services[peers.SERVICE][peers.METHOD] = grpc.unary_unary_rpc_method_handler(forwarded)
        for service, handlers in services.items():
            self._server.add_registered_method_handlers(service, handlers)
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
        if (ready := self._api.is_ready()) != self._reported_ready:
            self._reported_ready = ready
            statuses = health_pb2.HealthCheckResponse
            for name in ("", *self._names):
                await self._health.set(name, statuses.SERVING if ready else statuses.NOT_SERVING)

    async def stop(self, grace_seconds: float) -> None:
        await self._health.enter_graceful_shutdown()
        await self._server.stop(grace_seconds)

    def _handler(self, method: Method) -> Any:
        decode = GetMessageClass(method.descriptor.input_type).FromString
        if method.descriptor.server_streaming:
            # The same on the wire. pygrpc-native hands this kind to grpcio; for its own streams,
            # each slow reader would hold one of the event loop's few worker threads.
            return grpc.stream_stream_rpc_method_handler(self._watch, decode)
        call = _unary(partial(self._api.call, method), "authorization")
        return grpc.unary_unary_rpc_method_handler(call, decode)

    async def _watch(
        self, requests: AsyncIterator[WatchTopRequest], context: Any
    ) -> AsyncIterator[bytes]:
        request = await anext(aiter(requests), WatchTopRequest())
        authorization = dict(context.invocation_metadata()).get("authorization")
        try:
            async with aclosing(self._api.watch(request, authorization)) as updates:
                async for update in updates:
                    if update is not None:
                        yield update
        except RankbandError as error:
            _fail(context, error)

    def _take_forwarded(self, packed: bytes, token: str | None) -> Awaitable[bytes]:
        self._api.router.peers.check_token(token)
        return self._api.router.take_forwarded(packed)


def _unary(call: Callable[[Any, str | None], Awaitable[Reply]], header: str) -> Any:
    async def handle(request: Any, context: Any) -> bytes:
        try:
            reply = await call(request, dict(context.invocation_metadata()).get(header))
        except RankbandError as error:
            _fail(context, error)
            return b""
        return reply if isinstance(reply, bytes) else reply.SerializeToString()

    return handle


def _fail(context: Any, error: RankbandError) -> None:
    context.set_code(grpc.StatusCode[error.status])
    context.set_details(str(error))
