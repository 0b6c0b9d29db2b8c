"""Starts the ledger, the nodes, the leader and the router, and stops them in reverse."""

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from coordinator.backends import Backends
from coordinator.leader.cycle import Leader
from coordinator.placement import Placement
from coordinator.registry import LayoutRegistry
from coordinator.topology import Member
from coordinator.topology.local import LocalTopology
from rankband.archive.store import Store
from rankband.clock import Clock
from rankband.errors import FailedPrecondition
from rankband.index.node import Access, Nodes
from rankband.ledger import Ledger
from rankband.ledger.clock import SYNCHRONIZE_SECONDS, LocalClock
from rankband.ledger.sqlite.database import SqliteDatabase
from rankband.settings import HOST
from rankband.tasks import Tasks
from rankband_cli import data_folder
from rankband_cli.embedded.children import Children
from rankband_cli.local.programs import find_node_program
from rankband_cli.wiring import (
    Port,
    listen,
    listening,
    missing_from,
    save_first_key,
    serving,
    wait_until,
)
from shard_router.router import Router
from shard_router.transport.tls import KeyPair
from shard_router.write.forwarding import Peers

log = logging.getLogger(__name__)

_NODE_START_SECONDS = 20.0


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
    # Trusted as it is. Unless given, this machine's, guarded against jumps.
    clock: Clock | None = None
    host: str = HOST
    tls: KeyPair | None = None
    # Whether this user's commands find it without being given its address.
    is_announced: bool = True


@dataclass(frozen=True)
class EmbeddedService:
    grpc_port: int
    http_port: int
    admin_key: str
    router: Router
    leader: Leader
    children: Children

    async def wait_until_ready(self) -> None:
        await wait_until(self.leader.is_ready)


@asynccontextmanager
async def run_service(settings: Settings) -> AsyncIterator[EmbeddedService]:
    """Yields once calls are taken. Boards may still be loading."""
    folder = settings.data_dir.absolute()
    ports = (
        Port(settings.host, settings.grpc_port, "--grpc-port"),
        Port(settings.host, settings.http_port, "--http-port"),
    )
    async with AsyncExitStack() as stack:
        stack.enter_context(data_folder.exclusive_use(folder))
        if (moved := folder / data_folder.MOVED_FILE).exists():
            raise FailedPrecondition(
                f"this folder has moved into a cluster; to serve it all the same, delete {moved}"
            )
        # Before anything is changed.
        with listening(*ports):
            pass
        program = settings.node_program or await find_node_program()

        # SQLite gives its side files the mode of this one.
        ledger = Ledger(
            [SqliteDatabase(data_folder.private_file(folder / data_folder.LEDGER_FILE))]
        )
        stack.push_async_callback(ledger.close)
        archive = await _open_archive(folder, settings.archive, ledger)
        admin_key = data_folder.ensure_admin_key(folder, settings.admin_key)
        children = Children(program, settings.nodes, folder / "logs")
        stack.callback(children.stop)
        tasks = Tasks()
        stack.push_async_callback(tasks.stop)
        if (clock := settings.clock) is None:
            clock = LocalClock()
            await clock.start(ledger.servers.home)
            tasks.repeat("keeping time", clock.synchronize, SYNCHRONIZE_SECONDS)
        await save_first_key(ledger, admin_key, clock())

        nodes = Nodes(Access(), tasks)
        nodes.follow(children.roster)
        topology = LocalTopology(Member("rankband", routes=True, writes=True, coordinates=True))
        registry = LayoutRegistry(ledger.records, topology, nodes)
        # A second copy on the same machine would guard against nothing, and nodes are restarted.
        placement = Placement(nodes, copies=1, replace_after_seconds=None)
        backends = Backends(
            ledger, nodes, topology, registry, placement, archive, clock, is_cluster=False
        )
        leader = Leader(backends, tasks)
        router = Router(backends, Peers(topology, "", None, tasks), tasks)

        await _wait_for_nodes(nodes, children)
        tasks.repeat("restarting nodes", children.restart_dead, 0.25)
        await router.following.start()
        leader.start()
        # This machine's commands use loopback, which the certificate or the host may not cover.
        local = None
        if settings.tls or settings.host != HOST:
            local = stack.enter_context(listen(Port(HOST, 0, "")))
        listeners = stack.enter_context(listening(*ports))
        grpc_port, http_port = await stack.enter_async_context(
            serving(router, leader.is_ready, listeners, settings.tls, leader, local)
        )
        local_port = local.getsockname()[1] if local else grpc_port
        try:
            if settings.is_announced:
                running = data_folder.RunningService(local_port, folder)
                stack.enter_context(data_folder.announced(running))
        except OSError as error:
            log.warning("Commands will need RANKBAND_ADDRESS and RANKBAND_KEY: %s", error)
        yield EmbeddedService(grpc_port, http_port, admin_key, router, leader, children)


async def _open_archive(folder: Path, given: str | None, ledger: Ledger) -> Store:
    """The location is remembered, so that a start without it does not split the archive in two."""
    if given is None:
        return Store(data_folder.archive_location(folder))
    location = given if "://" in given else str(Path.cwd() / given)
    store = Store(location)
    if name := await missing_from(store, ledger):
        raise FailedPrecondition(
            f"{location} lacks frozen boards such as {name}; copy the archive there first,"
            " or leave out --archive to use the last one"
        )
    store.check_writable()
    (folder / data_folder.ARCHIVE_LOCATION_FILE).write_text(location)
    return store


async def _wait_for_nodes(nodes: Nodes, children: Children) -> None:
    def all_up() -> bool:
        for child in children.children:
            child.check_running()
        return nodes.all_up()

    if not await wait_until(all_up, _NODE_START_SECONDS):
        raise FailedPrecondition("the nodes do not answer: see logs/ in the data folder")
