"""The HTTP server, with liveness, readiness and metrics."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from shard_router.http.messages import PRIVATE, Request, Response, text_type
from shard_router.http.protocol import Protocol
from shard_router.http.routing import Route, RouteTable
from shard_router.transport.connections import BACKLOG, Connection, Connections
from shard_router.transport.tls import KeyPair

log = logging.getLogger(__name__)

_TEXT = PRIVATE + text_type("plain")
_METRICS = PRIVATE + f"content-type: {CONTENT_TYPE_PLAIN_0_0_4}\r\n".encode()
_FINISH_SECONDS = 5.0


@asynccontextmanager
async def serving_http(
    listener: socket.socket,
    is_ready: Callable[[], bool],
    metrics_text: Callable[[], Awaitable[bytes]],
    tls: KeyPair | None = None,
    routes: Sequence[Route] = (),
    connections: Connections | None = None,
) -> AsyncIterator[None]:
    """`connections` is for sharing their limits with another server."""

    async def healthz(_: Request) -> Response:
        return Response(200, _TEXT, b"ok\n")

    async def readyz(_: Request) -> Response:
        code, text = (200, b"ready\n") if is_ready() else (503, b"not ready\n")
        return Response(code, _TEXT, text)

    async def metrics(_: Request) -> Response:
        return Response(200, _METRICS, await metrics_text())

    health = [Route("GET", f"/{one.__name__}", one) for one in (healthz, readyz, metrics)]
    table, everyone = RouteTable([*routes, *health]), set[Protocol]()
    context = tls.context("http/1.1") if tls else None
    with nullcontext(connections) if connections else Connections() as pool:
        server = await asyncio.get_running_loop().create_server(
            lambda: Connection(pool, Protocol(table, everyone), context),
            sock=listener,
            backlog=BACKLOG,
        )
        try:
            yield
        finally:
            server.close()
            await _finish(everyone)


async def _finish(everyone: set[Protocol]) -> None:
    # Those accepted in this turn of the event loop join in the next.
    await asyncio.sleep(0)
    for protocol in list(everyone):
        protocol.shut_down()
    if tasks := [one.task for one in everyone if one.task]:
        _, late = await asyncio.wait(tasks, timeout=_FINISH_SECONDS)
        if late:
            log.warning("%d HTTP requests did not finish in time", len(late))
        for task in late:
            task.cancel()
