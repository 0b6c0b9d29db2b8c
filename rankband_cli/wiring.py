"""What the embedded service and a cluster's roles both do to start."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any, NamedTuple

from prometheus_client import REGISTRY, Metric

from coordinator.gauges import shared_gauges
from coordinator.leader.cycle import Leader
from rankband import metrics
from rankband.archive.columns import RANKS
from rankband.archive.store import Store
from rankband.errors import FailedPrecondition
from rankband.ledger import Ledger
from rankband.model.access import FIRST_KEY_ID, ApiKey, Role, digest_of
from rankband.tasks import Tasks
from shard_router.api import Api
from shard_router.gauges import router_gauges
from shard_router.grpc.server import GrpcServer
from shard_router.http.app import api_routes
from shard_router.http.server import serving_http
from shard_router.router import Router
from shard_router.transport.connections import Connections
from shard_router.transport.keyless import KeylessGate
from shard_router.transport.siblings import SharedMetrics, Worker
from shard_router.transport.tls import KeyPair

_CALLS_FINISH_SECONDS = 5.0
_HEALTH_SECONDS, _UNREADY_HEALTH_SECONDS = 0.25, 0.05
_POLL_SECONDS = 0.01
_UNSENT_BYTES = 64 << 10


class Port(NamedTuple):
    host: str
    # 0 picks a free one.
    number: int
    # What to change if it cannot be used.
    setting: str


class Listeners(NamedTuple):
    grpc: socket.socket
    http: socket.socket

    def ports(self) -> tuple[int, int]:
        return self.grpc.getsockname()[1], self.http.getsockname()[1]

    def close(self) -> None:
        for listener in self:
            listener.close()


@contextmanager
def listening(grpc_port: Port, http_port: Port) -> Iterator[Listeners]:
    with listen(http_port) as http, listen(grpc_port) as grpc:
        yield Listeners(grpc, http)


def listen(port: Port) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(port.host, port.number, type=socket.SOCK_STREAM)[0]
        return _listener(address, family)
    except OSError as error:
        why = {errno.EACCES: "is not allowed", errno.EADDRINUSE: "is already in use"}
        if error.errno not in why:
            raise FailedPrecondition(f"{port.host} is not an address of this machine") from error
        raise FailedPrecondition(
            f"port {port.number} {why[error.errno]}; choose another with {port.setting}"
        ) from error


def _listener(address: Any, family: socket.AddressFamily) -> socket.socket:
    # As in gRPC's servers, `::` takes IPv4 as well.
    is_both = address[0] == "::" and socket.has_dualstack_ipv6()
    listener = socket.create_server(address, family=family, dualstack_ipv6=is_both)
    # Or the kernel would keep megabytes for each caller who does not read, and nobody count them.
    with suppress(AttributeError, OSError):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
    return listener


@asynccontextmanager
async def serving(
    router: Router,
    is_ready: Callable[[], bool],
    listeners: Listeners,
    tls: KeyPair | None = None,
    leader: Leader | None = None,
    also_plain: socket.socket | None = None,
    worker: Worker | None = None,
) -> AsyncIterator[tuple[int, int]]:
    """Takes calls on gRPC and HTTP, and gives their ports. Calls in progress may finish.

    `also_plain` is one more listener for gRPC, without TLS.
    """
    bound = listeners.ports()

    def families() -> list[Metric]:
        gauges = *shared_gauges(router.backends, leader), *router_gauges(router)
        return [*REGISTRY.collect(), *gauges]

    shared = SharedMetrics(worker, families) if worker else None

    async def metrics_text() -> bytes:
        return await shared.of_all() if shared else metrics.as_text(families())

    async with AsyncExitStack() as stack:
        if shared:
            stack.callback((await shared.serve()).close)
        tasks, health = Tasks(), Tasks()
        stack.push_async_callback(tasks.stop)
        api = Api(router, is_ready, tasks)
        gate = KeylessGate(api)
        connections = stack.enter_context(Connections(gate.is_known))
        server = GrpcServer(api, gate, connections)
        routes = api_routes(api, gate)
        await stack.enter_async_context(
            serving_http(listeners.http, is_ready, metrics_text, tls, routes, connections)
        )
        await server.start()
        stack.push_async_callback(server.stop, _CALLS_FINISH_SECONDS)
        await server.listen(listeners.grpc, tls)
        if also_plain:
            await server.listen(also_plain, None)
        stack.push_async_callback(health.stop)
        stack.callback(api.watching.close)
        health.start("reporting health", _report_health(server, is_ready))
        yield bound


async def _report_health(server: GrpcServer, is_ready: Callable[[], bool]) -> None:
    """Often only while callers wait for it, since each look wakes an idle process."""
    while True:
        pause = _HEALTH_SECONDS if is_ready() else _UNREADY_HEALTH_SECONDS
        await server.report_health()
        await asyncio.sleep(pause)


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
