"""Starts a router or a coordinator on a cluster's servers, and stops it in reverse."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from prometheus_client import REGISTRY

from coordinator.backends import Backends
from coordinator.gauges import shared_gauges
from coordinator.leader.election import Candidate
from coordinator.placement import Placement
from coordinator.registry import LayoutRegistry, roster_from
from coordinator.topology import Member
from coordinator.topology.kazoo_session import Ensemble
from coordinator.topology.zookeeper import ZooKeeperTopology
from rankband import metrics
from rankband.archive.store import RehearsalStore, Store
from rankband.client.wire import credentials_for
from rankband.clock import Clock
from rankband.errors import FailedPrecondition, InvalidArgument, Unavailable
from rankband.index.node import Access, Node, Nodes
from rankband.ledger.clock import SYNCHRONIZE_SECONDS, LedgerClock
from rankband.ledger.postgres.setup import PostgresLedger, open_postgres
from rankband.ledger.priority import urgently
from rankband.model.access import Role, digest_of, new_secret
from rankband.model.roster import NodeEntry, NodeState, Roster
from rankband.settings import join_address, reachable_name
from rankband.tasks import Tasks
from rankband.tls import client_context
from rankband_cli.cluster.config import Config
from rankband_cli.wiring import (
    Listeners,
    Port,
    listen,
    listening,
    missing_from,
    save_first_key,
    serving,
    wait_until,
)
from shard_router.http.server import serving_http
from shard_router.router import Router
from shard_router.transport.siblings import Worker, socket_path
from shard_router.transport.tls import KeyPair
from shard_router.write.forwarding import Peers

log = logging.getLogger(__name__)


# A role starts without ZooKeeper, but is more use if it has joined first.
_JOINING_SECONDS = 3.0
_RETRY_SECONDS = 0.5


@dataclass(frozen=True)
class RunningRouter:
    router: Router
    grpc_port: int
    http_port: int


@dataclass(frozen=True)
class RunningCoordinator:
    candidate: Candidate
    backends: Backends
    http_port: int


@asynccontextmanager
async def run_router(
    config: Config,
    read_only: bool = False,
    clock: Clock | None = None,
    listeners: Listeners | None = None,
    worker: Worker | None = None,
) -> AsyncIterator[RunningRouter]:
    """A `worker` shares its `listeners` with others."""
    config.require_safe_listening()
    token = new_secret()
    digest = "" if read_only else digest_of(token).hex()
    me = replace(_member(config, "router"), routes=True, writes=not read_only, token_digest=digest)
    if worker:
        name = f"{me.name}-{worker.number}" if config.name else me.name
        me = replace(me, name=name, worker=worker.number, worker_folder=worker.folder)
    async with (
        _open_backends(config, me, clock) as (backends, topology, tasks),
        AsyncExitStack() as stack,
    ):
        if config.admin_key and not read_only:
            first_key = config.admin_key.get_secret_value(), backends.clock()
            await _once_the_ledger_answers(partial(save_first_key, backends.ledger, *first_key))
        tls = credentials_for(tls=True, ca_file=config.tls.ca) if config.tls else None
        router = Router(backends, Peers(topology, token, tls, tasks), tasks)
        stack.push_async_callback(router.peers.close)
        topology.on_record = backends.registry.note_announcement
        await _once_the_ledger_answers(router.following.start)
        if not (read_only or any(key.role is Role.ADMIN for key in router.catalog.keys.values())):
            raise InvalidArgument("the cluster has no admin key yet; set RANKBAND_ADMIN_KEY")
        await wait_until(backends.nodes.all_tried)
        ledger, draining = backends.ledger, False
        assert isinstance(ledger, PostgresLedger)

        def is_ready() -> bool:
            return not (draining or ledger.is_refused) and router.can_answer()

        listeners = listeners or stack.enter_context(listeners_for(config))
        for_siblings = stack.enter_context(_listen_as(worker)) if worker else None
        bound = await stack.enter_async_context(
            serving(router, is_ready, listeners, _key_pair(config), None, for_siblings, worker)
        )
        if not read_only:
            topology.me = replace(me, address=_advertised_address(config, bound[0]))
        topology.join()
        await wait_until(lambda: topology.connected, _JOINING_SECONDS)
        try:
            yield RunningRouter(router, *bound)
        finally:
            # Load balancers and the other routers get a moment to turn away.
            draining = True
            await topology.leave()
            await asyncio.sleep(config.listen.drain_seconds)


@asynccontextmanager
async def run_coordinator(
    config: Config, clock: Clock | None = None
) -> AsyncIterator[RunningCoordinator]:
    config.require_safe_listening()
    me = replace(_member(config, "coordinator"), coordinates=True)
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(listen(_http_port(config)))
        backends, topology, _ = await stack.enter_async_context(_open_backends(config, me, clock))
        try:
            await asyncio.to_thread(backends.archive.check_writable)
        except Unavailable as problem:
            log.error("archive cannot be written, so no board can freeze: %s", problem)
        await wait_until(backends.nodes.all_tried)
        assert isinstance(backends.ledger, PostgresLedger)
        candidate = Candidate(backends, backends.ledger)
        stack.push_async_callback(candidate.stop)
        candidate.start()
        topology.join()

        async def metrics_text() -> bytes:
            gauges = shared_gauges(backends, candidate.leader)
            return metrics.as_text([*REGISTRY.collect(), *gauges])

        await stack.enter_async_context(
            serving_http(listener, lambda: topology.connected, metrics_text, _key_pair(config))
        )
        await wait_until(lambda: topology.connected, _JOINING_SECONDS)
        yield RunningCoordinator(candidate, backends, listener.getsockname()[1])


async def open_ledger(config: Config, migrate: bool = True) -> PostgresLedger:
    return await open_postgres(*config.ledger.revealed(), migrate, partial(_nodes_in_use, config))


async def _nodes_in_use(
    config: Config, ledger_id: str, roster: bytes | None, may_be_unnamed: bool
) -> bool:
    access = _access(config, "starting")
    entries = [one for one in roster_from(roster).values() if one.state is not NodeState.REMOVED]
    found = await asyncio.gather(*(Node(entry, access).active_clients() for entry in entries))
    names = {name for some in found for name in some}
    return _access(config, ledger_id).client_name in names or (may_be_unnamed and "" in names)


def archive_of(config: Config, ledger: PostgresLedger) -> Store:
    if ledger.is_rehearsal:
        return RehearsalStore(config.archive, ledger.id)
    return Store(config.archive)


@asynccontextmanager
async def _open_backends(
    config: Config, me: Member, clock: Clock | None
) -> AsyncIterator[tuple[Backends, ZooKeeperTopology, Tasks]]:
    may_write = me.writes or me.coordinates
    # A wrong address is refused before the wait for the ledger.
    Store(config.archive)
    async with AsyncExitStack() as stack:
        ledger = await _once_the_ledger_answers(partial(open_ledger, config, migrate=may_write))
        stack.push_async_callback(ledger.close)
        archive = archive_of(config, ledger)
        # An archive that is down must not keep the live boards from being served.
        with suppress(Unavailable):
            if name := await missing_from(archive, ledger):
                log.error(
                    "archive lacks frozen boards such as %s: all processes must share it", name
                )
        tasks = Tasks()
        stack.push_async_callback(tasks.stop)
        if clock is None:
            clock = LedgerClock(ledger.servers.home, may_write)
            await _once_the_ledger_answers(clock.synchronize)
            tasks.repeat("keeping time", partial(_keep_time, clock), SYNCHRONIZE_SECONDS)
        topology = ZooKeeperTopology(me, _ensemble(config), ledger.id)
        stack.push_async_callback(topology.leave)
        nodes = Nodes(_access(config, ledger.id), tasks)
        registry = LayoutRegistry(ledger.records, topology, nodes)
        if may_write:
            add_nodes = partial(_with_configured_nodes, config=config)
            await _once_the_ledger_answers(partial(registry.change_roster, add_nodes))
        placement = Placement(nodes, config.index.copies, config.index.replace_after_seconds)
        backends = Backends(
            ledger, nodes, topology, registry, placement, archive, clock, is_cluster=True
        )
        yield backends, topology, tasks


async def _keep_time(clock: LedgerClock) -> None:
    with urgently():
        await clock.synchronize()


async def _once_the_ledger_answers[T](step: Callable[[], Awaitable[T]]) -> T:
    last_problem = ""
    while True:
        try:
            return await step()
        except Unavailable as problem:
            if str(problem) != last_problem:
                log.warning("Waiting for the ledger: %s", problem)
            last_problem = str(problem)
        await asyncio.sleep(_RETRY_SECONDS)


def _with_configured_nodes(roster: Roster, config: Config) -> Roster:
    """What `rankband nodes` has said of a node wins over the file."""
    merged = dict(roster)
    for node in config.index.nodes:
        known = roster.get(node.name, NodeEntry(node.name, node.address))
        if not known.added_by_command:
            merged[node.name] = known._replace(address=node.address, zone=node.zone or "")
    names_at: dict[str, str] = {}
    for name, address, _, state, _ in merged.values():
        if state is not NodeState.REMOVED and names_at.setdefault(address, name) != name:
            raise FailedPrecondition(
                f"index.nodes puts {name} and {names_at[address]} both at {address};"
                " to rename a node, first run `rankband nodes remove`"
            )
    return merged


def _member(config: Config, role: str) -> Member:
    name = config.name or f"{role}-{socket.gethostname()}-{os.getpid()}"
    return Member(name, zone=config.zone or "")


def listeners_for(config: Config) -> AbstractContextManager[Listeners]:
    config.require_safe_listening()
    grpc_port = Port(config.listen.host, config.listen.grpc_port, "listen.grpc_port")
    return listening(grpc_port, _http_port(config))


def _listen_as(worker: Worker) -> socket.socket:
    path = socket_path(worker.folder, worker.number, "grpc")
    # A worker that was killed has left its own.
    Path(path).unlink(missing_ok=True)
    return socket.create_server(path, family=socket.AF_UNIX)


def _http_port(config: Config) -> Port:
    return Port(config.listen.host, config.listen.http_port, "listen.http_port")


def _advertised_address(config: Config, grpc_port: int) -> str:
    return config.listen.advertise or join_address(reachable_name(config.listen.host), grpc_port)


def _key_pair(config: Config) -> KeyPair | None:
    return KeyPair(config.tls.certificate, config.tls.key) if config.tls else None


def _ensemble(config: Config) -> Ensemble:
    given = config.zookeeper
    return Ensemble(
        tuple(given.hosts),
        given.user,
        given.password.get_secret_value(),
        given.root,
        given.session_seconds,
        given.tls,
        str(given.ca) if given.ca else None,
    )


def _access(config: Config, ledger_id: str) -> Access:
    given = config.index
    tls = client_context(given.ca) if given.tls else None
    password = given.password.get_secret_value()
    return Access(given.user, password, tls, config.zone or "", f"rankband-{ledger_id}")
