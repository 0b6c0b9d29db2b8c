"""The HTTP server, with liveness and readiness."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import NamedTuple

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.routing import BaseRoute, Route
from starlette.types import Receive, Scope, Send

from shard_router.http.app import routing_error

_NO_STORE = {"Cache-Control": "no-store"}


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
    tls: KeyPair | None = None,
    routes: Sequence[BaseRoute] = (),
) -> AsyncIterator[None]:
    async def healthz(_: Request) -> PlainTextResponse:
        return PlainTextResponse("ok\n", headers=_NO_STORE)

    async def readyz(_: Request) -> PlainTextResponse:
        if is_ready():
            return PlainTextResponse("ready\n", headers=_NO_STORE)
        return PlainTextResponse("not ready\n", 503, _NO_STORE)

    health = Route("/healthz", healthz), Route("/readyz", readyz)
    app = Starlette(routes=[*routes, *health], exception_handlers={HTTPException: routing_error})
    app.router.redirect_slashes = False

    async def by_raw_path(scope: Scope, receive: Receive, send: Send) -> None:
        """So that an escaped slash stays within its id."""
        scope["path"] = scope["raw_path"].decode("latin-1")
        await app(scope, receive, send)

    config = uvicorn.Config(
        by_raw_path,
        http="httptools",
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
