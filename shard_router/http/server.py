"""The HTTP server, with liveness, readiness and metrics."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import NamedTuple

import uvicorn
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.registry import Collector
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Route, Router
from starlette.types import Receive, Scope, Send

from shard_router.http.app import routing_error
from shard_router.http.protocol import Protocol

_NO_STORE = {"Cache-Control": "no-store"}

Gauges = Callable[[], Iterable[Metric]]


class _Now(Collector):
    def __init__(self, gauges: Gauges) -> None:
        self._gauges = gauges

    def collect(self) -> Iterable[Metric]:
        return self._gauges()


class KeyPair(NamedTuple):
    certificate: Path
    key: Path


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals belong to whoever runs this server."""
        yield


@asynccontextmanager
async def serving_http(
    listener: socket.socket,
    is_ready: Callable[[], bool],
    gauges: Gauges,
    tls: KeyPair | None = None,
    routes: Sequence[BaseRoute] = (),
) -> AsyncIterator[None]:
    async def healthz(_: Request) -> PlainTextResponse:
        return PlainTextResponse("ok\n", headers=_NO_STORE)

    async def readyz(_: Request) -> PlainTextResponse:
        if is_ready():
            return PlainTextResponse("ready\n", headers=_NO_STORE)
        return PlainTextResponse("not ready\n", 503, _NO_STORE)

    async def metrics(_: Request) -> Response:
        text = generate_latest() + generate_latest(_Now(gauges))
        return Response(text, 200, _NO_STORE, CONTENT_TYPE_PLAIN_0_0_4)

    health = Route("/healthz", healthz), Route("/readyz", readyz), Route("/metrics", metrics)
    # Without Starlette's application around it, whose layers cost as much as a rank.
    router = Router([*routes, *health], redirect_slashes=False)

    async def by_raw_path(scope: Scope, receive: Receive, send: Send) -> None:
        """So that an escaped slash stays within its id."""
        scope["path"] = scope["raw_path"].decode("latin-1")
        # With this, the router raises its errors.
        scope["app"] = router
        try:
            await router.app(scope, receive, send)
        except HTTPException as problem:
            await routing_error(scope["method"], problem)(scope, receive, send)

    config = uvicorn.Config(
        by_raw_path,
        http=Protocol,
        proxy_headers=False,
        server_header=False,
        # Longer than load balancers keep an idle connection, so that they close it and we do not.
        timeout_keep_alive=620,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        timeout_graceful_shutdown=5,
        ssl_certfile=tls.certificate if tls else None,
        ssl_keyfile=tls.key if tls else None,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]), name="http")
    try:
        yield
    finally:
        server.should_exit = True
        await serving
