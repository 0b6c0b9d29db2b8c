"""Liveness and readiness over HTTP."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import NamedTuple

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.routing import Route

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
    listener: socket.socket, is_ready: Callable[[], bool], tls: KeyPair | None = None
) -> AsyncIterator[None]:
    async def healthz(_: Request) -> PlainTextResponse:
        return PlainTextResponse("ok\n", headers=_NO_STORE)

    async def readyz(_: Request) -> PlainTextResponse:
        if is_ready():
            return PlainTextResponse("ready\n", headers=_NO_STORE)
        return PlainTextResponse("not ready\n", 503, _NO_STORE)

    config = uvicorn.Config(
        Starlette(routes=[Route("/healthz", healthz), Route("/readyz", readyz)]),
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        timeout_graceful_shutdown=1,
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
