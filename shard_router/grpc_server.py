"""Serves the API over gRPC, with health checks and reflection."""

import asyncio
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable
from contextlib import ExitStack, aclosing
from functools import partial
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from rankband import limits, metrics
from rankband.errors import Overloaded, RankbandError
from shard_router import peers
from shard_router.api import ADMIN_SERVICE, Api, Method
from shard_router.native_front import Endpoint, NativeFront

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
        """grpcio serves every call. A native front takes the busy ones first, but has no TLS."""
        self._server = grpc.aio.server(options=_OPTIONS)
        self._api = api
        self._tls = tls
        self._is_native = native and not tls
        self._front: NativeFront | None = None
        self._clean_up = ExitStack()
        # By path.
        self._busy: dict[str, Endpoint] = {}
        handlers: dict[str, dict[str, Any]] = defaultdict(dict)

        def add(service: str, endpoint: Endpoint) -> None:
            handlers[service][endpoint.name] = _unary(endpoint)
            if service != ADMIN_SERVICE.full_name:
                self._busy[f"/{service}/{endpoint.name}"] = endpoint

        for name, method in api.methods.items():
            service = method.descriptor.containing_service.full_name
            if method.descriptor.server_streaming:
                handlers[service][name] = grpc.unary_stream_rpc_method_handler(
                    partial(self._stream, method), method.decode
                )
            else:
                add(service, Endpoint(name, method.room, partial(api.call, method)))
        self._names = list(handlers)
        if api.router.parts.topology.me.token_digest:
            add(peers.SERVICE, Endpoint(peers.METHOD, api.router.rooms.writes, self._forwarded))
        for service, by_name in handlers.items():
            self._server.add_registered_method_handlers(service, by_name)
        self._health = health.aio.HealthServicer()
        self._reported_ready: bool | None = None
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        names = *self._names, health.SERVICE_NAME, reflection.SERVICE_NAME
        reflection.enable_server_reflection(names, self._server)

    def bind(self, address: str) -> int:
        if self._tls:
            return self._server.add_secure_port(address, self._tls)
        if not self._is_native:
            return self._server.add_insecure_port(address)
        folder = self._clean_up.enter_context(tempfile.TemporaryDirectory(prefix="rankband-"))
        self._server.add_insecure_port(f"unix:{folder}/grpc")
        self._front = NativeFront(address, self._busy, f"{folder}/grpc")
        return self._front.port

    async def start(self) -> None:
        await self.report_health()
        await self._server.start()
        if self._front:
            self._front.start()

    async def report_health(self) -> None:
        if (ready := self._api.is_ready()) != self._reported_ready:
            self._reported_ready = ready
            statuses = health_pb2.HealthCheckResponse
            for name in ("", *self._names):
                await self._health.set(name, statuses.SERVING if ready else statuses.NOT_SERVING)

    async def stop(self, grace_seconds: float) -> None:
        await self._health.enter_graceful_shutdown()
        with self._clean_up:
            stopping = asyncio.ensure_future(self._server.stop(grace_seconds))
            if self._front:
                await self._front.finish_calls(grace_seconds)
            await stopping
            if self._front:
                await self._front.close()

    async def _stream(self, method: Method, request: Any, context: Any) -> AsyncIterator[bytes]:
        authorization = dict(context.invocation_metadata()).get("authorization")
        try:
            async with aclosing(self._api.stream(method, request, authorization)) as updates:
                async for update in updates:
                    if update is not None:
                        yield update
        except RankbandError as error:
            _fail(context, error)

    def _forwarded(self, packed: bytes, token: str | None) -> Awaitable[bytes]:
        self._api.router.peers.check_token(token)
        return self._api.router.take_forwarded(packed)


def _unary(endpoint: Endpoint) -> Any:
    name, room, answer = endpoint

    async def handle(request: bytes, context: Any) -> bytes:
        try:
            if not (taken := room.enter(len(request))):
                metrics.call_errors.labels(name, Overloaded.status).inc()
                raise Overloaded
            reply = await answer(request, dict(context.invocation_metadata()).get("authorization"))
        except RankbandError as error:
            _fail(context, error)
            return b""
        finally:
            room.free += taken
        return reply if isinstance(reply, bytes) else reply.SerializeToString()

    return grpc.unary_unary_rpc_method_handler(handle)


def _fail(context: Any, error: RankbandError) -> None:
    context.set_code(grpc.StatusCode[error.status])
    context.set_details(str(error))
