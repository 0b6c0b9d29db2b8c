"""Starts the ledger, the nodes, the leader and the router, and stops them in reverse."""

import asyncio
import logging
import socket
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from coordinator.leader import Leader
from coordinator.parts import Parts
from coordinator.topology import Topology
from rankband.archive.columns import RANKS
from rankband.archive.store import Store
from rankband.clock import Clock, system_clock
from rankband.errors import FailedPrecondition
from rankband.index.node import Nodes
from rankband.ledger import Ledger
from rankband.model.access import FIRST_KEY_ID, ApiKey, Role, digest_of
from rankband.settings import HOST
from rankband.tasks import Tasks
from rankband_cli import data_folder
from rankband_cli.embedded.children import Children
from rankband_cli.embedded.programs import find_node_program
from shard_router.grpc_server import GrpcServer
from shard_router.http_server import serving_http
from shard_router.router import Router

log = logging.getLogger(__name__)

_NODE_START_SECONDS = 20.0
_DRAIN_SECONDS = 5.0
_POLL_SECONDS = 0.01


@dataclass(frozen=True)
class Settings:
    data_dir: Path
    # 0 picks a free port.
    grpc_port: int
    http_port: int
    nodes: int
    admin_key: str | None = None
    # A folder or an S3 address. Unless given, the last one given, or a folder in `data_dir`.
    archive: str | None = None
    # Found on PATH or installed, unless given.
    node_program: Path | None = None
    native_grpc: bool = True
    clock: Clock = system_clock


@dataclass(frozen=True)
class Service:
    grpc_port: int
    http_port: int
    admin_key: str
    router: Router
    leader: Leader
    children: Children

    async def wait_until_ready(self) -> None:
        while not self.leader.is_ready():  # noqa: ASYNC110 (readiness is derived, not signalled)
            await asyncio.sleep(_POLL_SECONDS)


@asynccontextmanager
async def run_service(settings: Settings) -> AsyncIterator[Service]:
    """Yields once calls are taken. Boards may still be loading."""
    folder = settings.data_dir.absolute()
    async with AsyncExitStack() as stack:
        stack.enter_context(data_folder.exclusive_use(folder))
        listener = stack.enter_context(_listen(settings.http_port))
        program = settings.node_program or await find_node_program()

        # SQLite gives its side files the mode of this one.
        ledger = Ledger(data_folder.private_file(folder / "ledger.sqlite3"))
        stack.push_async_callback(ledger.close)
        archive = await _open_archive(folder, settings.archive, ledger)
        children = Children(program, settings.nodes, folder / "logs")
        stack.callback(children.stop)
        tasks = Tasks()
        stack.push_async_callback(tasks.stop)

        nodes = Nodes(children.sockets, tasks)
        parts = Parts(ledger, nodes, Topology(), archive, settings.clock)
        leader, router = Leader(parts, tasks), Router(parts, tasks)
        grpc_server = GrpcServer(router, leader.is_ready, settings.native_grpc)
        try:
            grpc_port = grpc_server.bind(f"{HOST}:{settings.grpc_port}")
        except RuntimeError as error:
            raise _port_error("--grpc-port", settings.grpc_port, error.__cause__) from error
        stack.push_async_callback(grpc_server.stop, _DRAIN_SECONDS)

        admin_key = data_folder.settle_admin_key(folder, settings.admin_key)
        await ledger.catalog.save_key(
            ApiKey(FIRST_KEY_ID, "admin.key", Role.ADMIN, digest_of(admin_key), settings.clock())
        )
        try:
            stack.enter_context(
                data_folder.announced(data_folder.RunningService(grpc_port, folder))
            )
        except OSError as error:
            log.warning("Commands will need RANKBAND_ADDRESS and RANKBAND_KEY: %s", error)

        await _wait_for_nodes(nodes, children)
        tasks.repeat("restarting nodes", children.restart_dead, 0.1)
        leader.start()
        await router.start()
        await grpc_server.start()
        tasks.repeat("reporting health", grpc_server.report_health, 0.05)
        await stack.enter_async_context(serving_http(listener, leader.is_ready))
        yield Service(grpc_port, listener.getsockname()[1], admin_key, router, leader, children)


async def _open_archive(folder: Path, given: str | None, ledger: Ledger) -> Store:
    """The location is remembered, so that a start without it does not split the archive in two."""
    remembered = folder / "archive.location"
    if given is None:
        return Store(remembered.read_text() if remembered.exists() else str(folder / "archive"))
    location = given if "://" in given else str(Path.cwd() / given)
    store = Store(location)
    last_frozen = await ledger.boards.last_archived()
    if last_frozen and last_frozen.archived:
        name = last_frozen.archived.stem + RANKS
        if name not in store.names_in(name.rpartition("/")[0]):
            raise FailedPrecondition(
                f"{location} lacks frozen boards such as {name}; copy the archive there first,"
                " or leave out --archive to use the last one"
            )
    store.check_writable()
    remembered.write_text(location)
    return store


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise _port_error("--http-port", port, error) from error


def _port_error(option: str, port: int, cause: BaseException | None) -> FailedPrecondition:
    why = "is not allowed" if isinstance(cause, PermissionError) else "is already in use"
    return FailedPrecondition(f"port {port} {why}; choose another with {option}")


async def _wait_for_nodes(nodes: Nodes, children: Children) -> None:
    deadline = time.monotonic() + _NODE_START_SECONDS
    while not nodes.all_up():
        children.check_started()
        if time.monotonic() > deadline:
            raise FailedPrecondition("the nodes do not answer: see logs/ in the data folder")
        await asyncio.sleep(_POLL_SECONDS)
