"""What a run breaks: `rankband serve`, or a cluster of local processes. All is on loopback."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import psutil
import redis.asyncio as redis

from rankband.errors import FailedPrecondition
from rankband_cli.local import programs
from rankband_cli.local.servers import (
    LocalNode,
    LocalPostgres,
    LocalZooKeeper,
    Server,
    free_port,
)

from faults.faketime import SkewablePostgres
from faults.proxy import NETWORK_SECONDS, Proxy

KEY = PASSWORD = "fault-run-s3cret"


class Role(Server):
    def __init__(self, folder, name, mutation, *command):
        self.grpc_port, self.port = free_port(), free_port()
        self.skew_file = folder / "traps" / f"{name}.skew"
        self.skew_file.write_bytes(bytes(8))
        env = {k: v for k, v in os.environ.items() if not k.startswith("RANKBAND_")}
        env |= {"RANKBAND_ADMIN_KEY": KEY, "XDG_STATE_HOME": str(folder / "state")}
        env |= {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": str(folder)}
        if command[0] == "serve":
            command += "--grpc-port", str(self.grpc_port), "--http-port", str(self.port)
        else:
            ports = {"GRPC_PORT": self.grpc_port, "HTTP_PORT": self.port}
            env |= {f"RANKBAND_LISTEN__{which}": str(port) for which, port in ports.items()}
            env |= {"RANKBAND_NAME": name, "RANKBAND_LISTEN__HOST": self.host}
        rigged = sys.executable, "-m", "faults.rigged", folder / "traps", name, mutation
        super().__init__(name, [*rigged, *command], folder / f"{name}.log", env=env)

    def skew_clock(self, seconds):
        with self.skew_file.open("r+b") as file:
            file.write(seconds.to_bytes(8, sys.byteorder, signed=True))


class Part:
    """A process, which one fault at a time may have."""

    def __init__(self, child):
        self.child, self.name, self.turn = child, child.name, asyncio.Lock()
        self.crashes = []

    def processes(self):
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(self.child.process.pid)
            return [parent, *(parent.children() if isinstance(self.child, LocalPostgres) else ())]
        return []

    def signal(self, number):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def ports(self):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                return {one.laddr.port for one in process.net_connections("tcp")}
        return set()

    def limit_files(self, size):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                # Only its own user may, and root's PostgreSQL runs as another.
                user, group = process.uids().real, process.gids().real
                become = ["setpriv", f"--reuid={user}", f"--regid={group}", "--keep-groups"]
                limit = ["prlimit", f"--pid={process.pid}", f"--fsize={size}:"]
                done = subprocess.run(become + limit, capture_output=True, text=True)
                assert not done.returncode or not process.is_running(), done.stderr

    async def kill(self):
        self.signal(signal.SIGKILL)
        await asyncio.to_thread(self.child.process.wait)

    def has_pid(self, pid):
        return self.child.process.pid == pid

    async def until_still(self):
        """One that has sprung a trap may not have had the time to stop."""
        for _ in range(200):
            with suppress(psutil.NoSuchProcess):
                if any(one.status() in ("running", "sleeping") for one in self.processes()):
                    await asyncio.sleep(0.01)
                    continue
            return

    async def heal(self):
        """It may meet a trap as it starts; and PostgreSQL gives up if its disk was full."""
        for _ in range(3):
            with suppress(FailedPrecondition):
                return await self._start_again()
        return await self._start_again()

    async def _start_again(self):
        self.signal(signal.SIGCONT)
        if (status := self.child.process.poll()) is not None:
            # `serve` rightly stops if a node is killed before it has ever answered.
            last_words = self.child.log_file.read_bytes().strip().rpartition(b"\n")[2]
            is_expected = status == -signal.SIGKILL or b"did not start" in last_words
            if isinstance(self.child, Role) and not is_expected:
                self.crashes.append(status)
            # Its watchdog then ends whatever it has left behind.
            self.child._watchdog.stdin.close()
            await asyncio.to_thread(self.child._watchdog.wait)
            self.child.start()
        await self.child.wait_until_up()


class ClusterNode(Part):
    def client(self):
        return redis.Redis(port=self.child.port, password=PASSWORD, socket_timeout=10)

    @property
    def snapshot(self):
        return self.child.log_file.with_name("dump.rdb")


class EmbeddedNode(Part):
    """`serve` starts it, and starts it again."""

    def __init__(self, service, name):
        self.service, self.name, self.turn = service, name, asyncio.Lock()
        self.crashes = []

    def processes(self):
        with suppress(psutil.NoSuchProcess):
            children = (child for one in self.service.processes() for child in one.children())
            return [one for one in children if f"{self.name}.sock" in " ".join(one.cmdline())]
        return []

    def _folder(self):
        folders = self.service.child.log_file.parent.glob(f"rankband-*/{self.name}.sock")
        return next(folders, Path(os.devnull)).parent

    def client(self):
        path = self._folder() / f"{self.name}.sock"
        return redis.Redis(unix_socket_path=str(path), socket_timeout=10)

    @property
    def snapshot(self):
        return self._folder() / "dump.rdb"

    async def kill(self):
        self.signal(signal.SIGKILL)

    async def heal(self):
        self.signal(signal.SIGCONT)


class Deployment:
    def __init__(self, folder):
        self.traps = folder / "traps"
        self.traps.mkdir(parents=True)
        self.routers, self.coordinators, self.nodes = [], [], []
        self.ledgers, self.zookeepers, self.proxies = [], [], {}

    @property
    def is_cluster(self):
        return bool(self.zookeepers)

    @property
    def roles(self):
        return list(dict.fromkeys(self.routers + self.coordinators))

    @property
    def addresses(self):
        return [f"{router.child.host}:{router.child.grpc_port}" for router in self.routers]

    def address_of(self, server):
        return self.proxies.get(server, server.child).address

    async def heal(self):
        for some in (self.ledgers + self.zookeepers + self.nodes, self.roles):
            await asyncio.gather(*(part.heal() for part in some))


@asynccontextmanager
async def serve(folder, mutation=""):
    site = Deployment(folder)
    service = Part(Role(folder, "serve", mutation, "serve", "--data-dir", folder / "data"))
    site.routers = site.coordinators = [service]
    site.nodes = [EmbeddedNode(service, f"node-{number}") for number in (1, 2, 3)]
    try:
        await site.heal()
        yield site
    finally:
        await service.kill()
        service.child._watchdog.stdin.close()


@asynccontextmanager
async def cluster(folder, mutation="", hurried=True):
    """A `hurried` one has short time-outs, so that more happens in a run, and it has proxies."""
    site = Deployment(folder)
    with ExitStack() as stack:

        def started(child, kind=Part):
            stack.callback(child.stop)
            return kind(child)

        zookeeper = LocalZooKeeper(await programs.find_zookeeper_command(), folder / "zookeeper")
        site.zookeepers = [started(zookeeper)]
        program = await programs.find_node_program()
        for number in range(1, 5):
            node = LocalNode(program, folder / f"node-{number}", PASSWORD)
            site.nodes.append(started(node, ClusterNode))
        program = await programs.find_postgres_programs()
        # Little to replay after a crash.
        small = {"shared_buffers": "128MB", "max_wal_size": "64MB", "min_wal_size": "32MB"}
        for number in (1, 2) if hurried else (1,):
            more = small if hurried else {}
            kind = SkewablePostgres if hurried and number == 1 else LocalPostgres
            server = kind(program, folder / f"ledger-{number}", PASSWORD, more)
            site.ledgers.append(started(server))
        await site.heal()
        for server in site.zookeepers + site.nodes + site.ledgers if hurried else ():
            delay = NETWORK_SECONDS if server in site.ledgers else 0
            site.proxies[server] = await Proxy(server.child, delay).start()
            stack.callback(site.proxies[server].close)

        urls = [f"postgresql://rankband@{site.address_of(one)}/postgres" for one in site.ledgers]
        lines = [cluster_config(site, urls)]
        if hurried:
            lines += "zookeeper.session_seconds = 1.5", "index.replace_after_seconds = 3"
        (config := folder / "cluster.toml").write_text("\n".join(lines))
        for role, parts in (("router", site.routers), ("coordinator", site.coordinators)):
            for number in (1, 2, 3) if role == "router" else (1, 2):
                child = Role(folder, f"{role}-{number}", mutation, role, "--config", config)
                parts.append(started(child))
        await site.heal()
        yield site


def cluster_config(site, urls):
    nodes = (f'{{name = "{one.name}", address = "{site.address_of(one)}"}}' for one in site.nodes)
    lines = [
        'archive = "archive"',
        f"ledger.servers = {json.dumps(urls)}",
        f"zookeeper.hosts = {json.dumps(list(map(site.address_of, site.zookeepers)))}",
        f"index.nodes = [{', '.join(nodes)}]",
        *(f'{section}.password = "{PASSWORD}"' for section in ("ledger", "zookeeper", "index")),
    ]
    return "\n".join(lines)
