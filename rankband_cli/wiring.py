"""What the embedded service and a cluster's roles both do to start."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

import grpc
from prometheus_client import Metric

from coordinator.gauges import shared_gauges
from coordinator.leader import Leader
from rankband.archive.columns import RANKS
from rankband.archive.store import Store
from rankband.errors import FailedPrecondition
from rankband.ledger import Ledger
from rankband.model.access import FIRST_KEY_ID, ApiKey, Role, digest_of
from rankband.settings import join_address
from rankband.tasks import Tasks
from shard_router.api import Api
from shard_router.gauges import router_gauges
from shard_router.grpc_server import GrpcServer
from shard_router.http.app import api_routes
from shard_router.http.server import KeyPair, serving_http
from shard_router.router import Router

_CALLS_FINISH_SECONDS = 5.0
_POLL_SECONDS = 0.01


class Port(NamedTuple):
    host: str
    # 0 picks a free one.
    number: int
    # What to change if it cannot be used.
    setting: str


def listen(port: Port) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(port.host, port.number, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family)
    except OSError as error:
        why = {errno.EACCES: "is not allowed", errno.EADDRINUSE: "is already in use"}
        if error.errno not in why:
            raise FailedPrecondition(f"{port.host} is not an address of this machine") from error
        raise FailedPrecondition(
            f"port {port.number} {why[error.errno]}; choose another with {port.setting}"
        ) from error


@asynccontextmanager
async def serving(
    router: Router,
    is_ready: Callable[[], bool],
    ports: tuple[Port, Port],
    tls: KeyPair | None = None,
    native: bool = True,
    leader: Leader | None = None,
) -> AsyncIterator[tuple[int, int]]:
    """Takes calls on gRPC and HTTP, and gives their ports. Calls in progress may finish."""
    grpc_port, http_port = ports
    credentials = tls and grpc.ssl_server_credentials(
        [(tls.key.read_bytes(), tls.certificate.read_bytes())]
    )

    def gauges() -> list[Metric]:
        return [*shared_gauges(router.parts, leader), *router_gauges(router)]

    async with AsyncExitStack() as stack:
        listener = stack.enter_context(listen(http_port))
        tasks, health = Tasks(), Tasks()
        stack.push_async_callback(tasks.stop)
        api = Api(router, is_ready, tasks)
        server = GrpcServer(api, credentials, native)
        # For the reason, which gRPC's own error lacks.
        listen(grpc_port).close()
        bound = server.bind(join_address(grpc_port.host, grpc_port.number))
        await stack.enter_async_context(
            serving_http(listener, is_ready, gauges, tls, api_routes(api))
        )
        stack.push_async_callback(server.stop, _CALLS_FINISH_SECONDS)
        stack.push_async_callback(health.stop)
        stack.callback(api.watching.close)
        await server.start()
        health.repeat("reporting health", server.report_health, 0.05)
        yield bound, listener.getsockname()[1]


async def save_first_key(ledger: Ledger, secret: str, now: int) -> None:
    await ledger.catalog.save_key(
        ApiKey(FIRST_KEY_ID, "admin.key", Role.ADMIN, digest_of(secret), now)
    )


async def missing_from(archive: Store, ledger: Ledger) -> str | None:
    """The latest frozen board's file, if this archive lacks it."""
    board = await ledger.boards.last_archived()
    if not (board and board.archived):
        return None
    name = board.archived.stem + RANKS
    present = await asyncio.to_thread(archive.names_in, name.rpartition("/")[0])
    return None if name in present else name


async def wait_until(condition: Callable[[], object], seconds: float = float("inf")) -> bool:
    deadline = asyncio.get_running_loop().time() + seconds
    while not condition():
        if asyncio.get_running_loop().time() > deadline:
            return False
        await asyncio.sleep(_POLL_SECONDS)
    return True
