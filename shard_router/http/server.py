"""The HTTP server, with liveness, readiness and metrics."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import Any, cast

import uvicorn
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Route, Router
from starlette.types import Message, Receive, Scope, Send

from rankband.metrics import http_errors
from shard_router.http.app import routing_error
from shard_router.http.protocol import Protocol
from shard_router.transport.connections import BACKLOG, Connection, Connections
from shard_router.transport.tls import KeyPair

_NO_STORE = {"Cache-Control": "no-store"}


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals belong to whoever runs this server."""
        yield


@asynccontextmanager
async def serving_http(
    listener: socket.socket,
    is_ready: Callable[[], bool],
    metrics_text: Callable[[], Awaitable[bytes]],
    tls: KeyPair | None = None,
    routes: Sequence[BaseRoute] = (),
    connections: Connections | None = None,
) -> AsyncIterator[None]:
    """`connections` is for sharing their limits with another server."""

    async def healthz(_: Request) -> PlainTextResponse:
        return PlainTextResponse("ok\n", headers=_NO_STORE)

    async def readyz(_: Request) -> PlainTextResponse:
        if is_ready():
            return PlainTextResponse("ready\n", headers=_NO_STORE)
        return PlainTextResponse("not ready\n", 503, _NO_STORE)

    async def metrics(_: Request) -> Response:
        return Response(await metrics_text(), 200, _NO_STORE, CONTENT_TYPE_PLAIN_0_0_4)

    health = Route("/healthz", healthz), Route("/readyz", readyz), Route("/metrics", metrics)
    # Without Starlette's application around it, whose layers cost as much as a rank.
    router = Router([*routes, *health], redirect_slashes=False)

    async def by_raw_path(scope: Scope, receive: Receive, send: Send) -> None:
        """So that an escaped slash stays within its id."""
        scope["path"] = scope["raw_path"].decode("latin-1")
        # With this, the router raises its errors.
        scope["app"] = router

        def counting(message: Message) -> Awaitable[None]:
            if message.get("status", 0) >= 400:
                http_errors.labels(message["status"]).inc()
            return send(message)

        try:
            await router.app(scope, receive, counting)
        except HTTPException as problem:
            await routing_error(scope["method"], problem)(scope, receive, counting)

    def connect(**settings: Any) -> Connection:
        return Connection(pool, Protocol(**settings), context)

    stack, context = ExitStack(), tls.context("http/1.1") if tls else None
    pool = connections or stack.enter_context(Connections())
    config = uvicorn.Config(
        by_raw_path,
        http=cast(Any, connect),
        backlog=BACKLOG,
        proxy_headers=False,
        server_header=False,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        timeout_graceful_shutdown=5,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]), name="http")
    try:
        yield
    finally:
        server.should_exit = True
        with stack:
            await serving
