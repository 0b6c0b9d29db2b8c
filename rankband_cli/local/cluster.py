"""A whole cluster as local processes, for rehearsing failures. Nothing is restarted."""

import asyncio
import json
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rankband.errors import FailedPrecondition, InvalidArgument
from rankband.ledger.postgres.setup import adopt
from rankband.model.access import new_secret
from rankband.settings import HOST
from rankband.tasks import Tasks
from rankband_cli import data_folder
from rankband_cli.local import programs
from rankband_cli.local.child import Child
from rankband_cli.local.servers import LocalNode, LocalPostgres, LocalZooKeeper, free_port
from rankband_cli.wiring import Port, listen, wait_until

log = logging.getLogger(__name__)

CONFIG_FILE = "cluster.toml"
_EACH_ROLE = 2


class RoleProcess(Child):
    stop_signal = signal.SIGTERM

    def __init__(self, role: str, name: str, folder: Path, settings: dict[str, int]) -> None:
        inherited = {
            k: v
            for k, v in os.environ.items()
            if not k.startswith("RANKBAND_") or k == "RANKBAND_LOG_FORMAT"
        }
        own = {f"RANKBAND_{key}": str(value) for key, value in {"NAME": name, **settings}.items()}
        config = str(folder / CONFIG_FILE)
        command = [sys.executable, "-P", "-m", "rankband_cli", role, "--config", config]
        super().__init__(name, command, folder / name / "log", env=inherited | own)

    def has_started(self) -> bool:
        self.check_running()
        return f"{self.name} is ready" in self.log_file.read_text(errors="replace")


@dataclass(frozen=True)
class LocalCluster:
    # By role.
    children: dict[str, Sequence[Child]]
    grpc_ports: list[int]
    http_ports: list[int]


@asynccontextmanager
async def run_local_cluster(
    data_dir: Path, grpc_port: int, http_port: int, preset_key: str | None, node_count: int
) -> AsyncIterator[LocalCluster]:
    folder = data_dir.absolute()  # noqa: ASYNC240
    with ExitStack() as stack:
        stack.enter_context(data_folder.exclusive_use(folder))
        grpc_ports, http_ports = _check_ports(grpc_port, http_port)
        admin_key = data_folder.ensure_admin_key(folder, preset_key)
        children = await _start_servers(folder, admin_key, node_count, stack)

        coordinators, routers = list[RoleProcess](), list[RoleProcess]()
        stack.callback(_stop_together, coordinators)
        stack.callback(_stop_together, routers)
        for number, ports in enumerate(zip(grpc_ports, http_ports, strict=True), 1):
            settings = {"LISTEN__HTTP_PORT": 0}
            coordinators.append(
                RoleProcess("coordinator", f"coordinator-{number}", folder, settings)
            )
            settings = {"LISTEN__GRPC_PORT": ports[0], "LISTEN__HTTP_PORT": ports[1]}
            routers.append(RoleProcess("router", f"router-{number}", folder, settings))
        await wait_until(lambda: all([one.has_started() for one in (*routers, *coordinators)]))  # noqa: C419
        children |= {"router": routers, "coordinator": coordinators}

        listing = folder / "processes.json"
        pids = [{"role": r, "pid": one.process.pid} for r, some in children.items() for one in some]
        with data_folder.replacing(listing) as partial:
            partial.write_text(json.dumps(pids, indent=2) + "\n")
        stack.callback(listing.unlink, missing_ok=True)
        # Commands find a router only while it runs.
        entries: dict[Child, ExitStack] = {one: stack.enter_context(ExitStack()) for one in routers}
        for entry, port in zip(entries.values(), grpc_ports, strict=True):
            entry.enter_context(data_folder.announced(data_folder.RunningService(port, folder)))
        tasks = Tasks()
        tasks.start(
            "watching", _watch([one for some in children.values() for one in some], entries)
        )
        try:
            yield LocalCluster(children, grpc_ports, http_ports)
        finally:
            await tasks.stop()


def _check_ports(grpc_port: int, http_port: int) -> tuple[list[int], list[int]]:
    chosen = {
        option: [first + n if first else free_port() for n in range(_EACH_ROLE)]
        for option, first in (("--grpc-port", grpc_port), ("--http-port", http_port))
    }
    if shared := set(chosen["--grpc-port"]).intersection(chosen["--http-port"]):
        raise InvalidArgument(
            f"--grpc-port and --http-port each take two ports, and both have {min(shared)}"
        )
    for option, ports in chosen.items():
        for port in ports:
            listen(Port(HOST, port, f"{option}, which takes two in a row")).close()
    return chosen["--grpc-port"], chosen["--http-port"]


async def _start_servers(
    folder: Path, admin_key: str, node_count: int, stack: ExitStack
) -> dict[str, Sequence[Child]]:
    node_program = await programs.find_node_program()
    postgres_programs = await programs.find_postgres_programs()
    zookeeper_command = await programs.find_zookeeper_command()
    # PostgreSQL keeps its password from one run to the next.
    kept = data_folder.private_file(folder / "servers.password")
    if not (password := kept.read_text()):
        kept.write_text(password := new_secret())

    zookeeper = LocalZooKeeper(zookeeper_command, folder / "zookeeper")
    stack.callback(zookeeper.stop)
    nodes = []
    for number in range(1, node_count + 1):
        nodes.append(LocalNode(node_program, folder / f"node-{number}", password))
        stack.callback(nodes[-1].stop)
    postgres = LocalPostgres(postgres_programs, folder / "postgres", password)
    stack.callback(postgres.stop)
    for server in (zookeeper, postgres, *nodes):
        await server.wait_until_up()
    # An earlier run's ledger is at a new port now, like a copy. All that it can reach is ours.
    with suppress(FailedPrecondition):
        await adopt([postgres.url()], password)

    lines = [
        "# Written afresh at every start.",
        f'archive = "archive"\nadmin_key = {json.dumps(admin_key)}\n',
        f'[ledger]\nservers = ["{postgres.url()}"]\npassword = "{password}"\n',
        f'[zookeeper]\nhosts = ["{zookeeper.address}"]\npassword = "{password}"\n',
        f'[index]\npassword = "{password}"\nnodes = [',
        *(f'  {{ name = "{node.name}", address = "{node.address}" }},' for node in nodes),
        "]\n",
    ]
    data_folder.private_file(folder / CONFIG_FILE).write_text("\n".join(lines))
    return {"zookeeper": [zookeeper], "postgres": [postgres], "node": nodes}


def _stop_together(children: Sequence[Child]) -> None:
    for child in children:
        child.ask_to_stop()
    for child in children:
        child.stop()


async def _watch(running: list[Child], entries: dict[Child, ExitStack]) -> None:
    while running:
        await asyncio.sleep(0.05)
        for child in [one for one in running if one.process.poll() is not None]:
            entries.get(child, ExitStack()).close()
            log.warning("%s ended with status %s", child.name, child.process.returncode)
            running.remove(child)
