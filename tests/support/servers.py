"""Real servers for the cluster's tests: containers where Docker answers, else local processes."""

import asyncio
import base64
import hashlib
import hmac
import itertools
import os
import shutil
import signal
import subprocess
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import asyncpg
import docker
import psutil
from testcontainers.core.container import DockerContainer
from testcontainers.core.wait_strategies import LogMessageWaitStrategy

from rankband_cli.local import programs
from rankband_cli.local.servers import LocalNode, LocalPostgres, LocalZooKeeper, free_port

PASSWORD = "servers-s3cret"
_numbers = itertools.count(1)
_EMPTYING = """DO $$ BEGIN
    PERFORM pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND pid != pg_backend_pid();
    DROP SCHEMA IF EXISTS rankband CASCADE;
    EXECUTE format('ALTER DATABASE %I RESET ALL', current_database());
END $$"""


def docker_answers():
    try:
        return docker.from_env(timeout=3).ping()
    except docker.errors.DockerException, OSError:
        return False


class Process:
    def __init__(self, server):
        self.server, self.address = server, server.address

    def _signal(self, number):
        if self.server.process.poll() is not None:
            return
        parent = psutil.Process(self.server.process.pid)
        for process in [parent, *parent.children()]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def pause(self):
        self._signal(signal.SIGSTOP)

    def resume(self):
        self._signal(signal.SIGCONT)

    def kill(self):
        self._signal(signal.SIGKILL)
        self.server.process.wait()

    async def restart(self, wiped=False):
        await self.stop()
        if wiped:
            shutil.rmtree(self.server.log_file.with_name("data"))
        self.server.start()
        await self.server.wait_until_up()

    async def stop(self):
        await asyncio.to_thread(self.server.stop)


class Container:
    """On a fixed port of loopback, so that it is at the same address after a restart."""

    def __init__(self, image, port, ready, command=None, **environment):
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.recipe = image, port, ready, command, environment

    async def start(self):
        image, port, ready, command, environment = self.recipe
        self.container = DockerContainer(image, command=command, env=environment)
        self.container.with_bind_ports(port, ("127.0.0.1", self.port))
        self.container.waiting_for(LogMessageWaitStrategy(ready))
        await asyncio.to_thread(self.container.start)
        self.inner = self.container.get_wrapped_container()
        return self

    def pause(self):
        self.inner.pause()

    def resume(self):
        self.inner.unpause()

    def kill(self):
        self.inner.kill()

    async def restart(self, wiped=False):
        if wiped:
            await self.stop()
            await self.start()
            return
        times_ready = self.inner.logs().count(self.recipe[2].encode())
        await asyncio.to_thread(self.inner.restart)
        for _ in range(600):
            if self.inner.logs().count(self.recipe[2].encode()) > times_ready:
                return
            await asyncio.sleep(0.1)
        raise TimeoutError(f"{self.recipe[0]} did not come back")

    async def stop(self):
        await asyncio.to_thread(self.container.stop)


class Servers:
    """`shared` servers last for the whole run. A test starts its own of those that it breaks."""

    def __init__(self, folder):
        self.folder, self.in_docker = folder, docker_answers()
        self._shared, self._stack = {}, AsyncExitStack()
        self._emptied = defaultdict(list)

    async def shared(self, kind, number=0):
        if (kind, number) not in self._shared:
            self._shared[kind, number] = await self._stack.enter_async_context(self.own(kind))
            if kind == "postgres":
                await _cheapen_logging_in(self._shared[kind, number])
        return self._shared[kind, number]

    @asynccontextmanager
    async def own(self, kind, program=None, more=None):
        """A server with a `program` or `more` settings is always a local process."""
        if self.in_docker and not (program or more):
            server = await _CONTAINERS[kind]().start()
        else:
            folder = self.folder / f"{kind}-{next(_numbers)}"
            server = Process(await _start_process(kind, folder, program, more or {}))
        try:
            if isinstance(server, Process):
                await server.server.wait_until_up()
            yield server
        finally:
            await server.stop()

    @asynccontextmanager
    async def empty_database(self, server):
        """Gives its URL. Emptying one for the next test is cheaper than making and dropping it."""
        emptied = self._emptied[server]
        url = emptied.pop() if emptied else await new_database(server)
        try:
            yield url
        finally:
            await sql(url, _EMPTYING)
            emptied.append(url)

    @asynccontextmanager
    async def with_a_synchronous_standby(self):
        """Gives a primary that acknowledges only what its standby has, and that standby."""
        async with (
            self.own("postgres", more={"jit": "off"}) as primary,
            self.physical_copy(primary, standby=True) as standby,
        ):
            await sql(url_of(primary), "ALTER SYSTEM SET synchronous_standby_names = '*'")
            await sql(url_of(primary), "SELECT pg_reload_conf()")
            in_step = "SELECT FROM pg_stat_replication WHERE sync_state = 'sync'"
            async with asyncio.timeout(30):
                while not await sql(url_of(primary), in_step):  # noqa: ASYNC110
                    await asyncio.sleep(0.02)
            try:
                yield primary, standby
            finally:
                primary.kill()

    @asynccontextmanager
    async def physical_copy(self, primary, standby=False):
        """A base backup of a local PostgreSQL, started on another port."""
        folder = self.folder / f"postgres-{next(_numbers)}"
        options = ["--checkpoint=fast", "--no-sync", *["--write-recovery-conf"] * standby]
        await run_tool("pg_basebackup", f"-D{folder}/data", f"-d{url_of(primary)}", *options)
        for path in folder.rglob("*") if os.geteuid() == 0 else ():
            shutil.chown(path, "nobody")
        server = Process(await _start_process("postgres", folder, None, {}))
        try:
            await server.server.wait_until_up()
            yield server
        finally:
            await server.stop()

    async def close(self):
        await self._stack.aclose()


_CONTAINERS = {
    "node": lambda: Container(
        "valkey/valkey:9",
        6379,
        "Ready to accept connections",
        ["valkey-server", "--save", "", "--requirepass", PASSWORD],
    ),
    "zookeeper": lambda: Container("zookeeper:3.9", 2181, "binding to port", ZOO_TICK_TIME="500"),
    "postgres": lambda: Container(
        "postgres:18",
        5432,
        # The first start also runs a server that has no TCP port.
        "listening on IPv4 address",
        POSTGRES_USER="rankband",
        POSTGRES_PASSWORD=PASSWORD,
    ),
}


async def _start_process(kind, folder, program, more):
    if kind == "node":
        return LocalNode(program or await programs.find_node_program(), folder, PASSWORD, more)
    if kind == "zookeeper":
        return LocalZooKeeper(await programs.find_zookeeper_command(), folder, more)
    more = {"shared_buffers": "64MB", **more}
    return LocalPostgres(await programs.find_postgres_programs(), folder, PASSWORD, more)


async def _cheapen_logging_in(server):
    """The same password, hashed once and not 4,096 times for every connection."""
    salted = hashlib.pbkdf2_hmac("sha256", PASSWORD.encode(), b"salt", 1)
    client, own = (hmac.digest(salted, name, "sha256") for name in (b"Client Key", b"Server Key"))
    parts = (
        base64.b64encode(one).decode() for one in (b"salt", hashlib.sha256(client).digest(), own)
    )
    secret = "SCRAM-SHA-256$1:{}${}:{}".format(*parts)
    await sql(url_of(server), f"ALTER ROLE rankband PASSWORD '{secret}'")


async def run_tool(name, *arguments):
    command = [await programs.find_postgres_programs() / name, *arguments]
    await asyncio.to_thread(subprocess.check_call, command, env={"PGPASSWORD": PASSWORD})


async def sql(url, statement, *values):
    for attempt in itertools.count():
        try:
            settings = {"search_path": "rankband", "default_transaction_read_only": "off"}
            connection = await asyncpg.connect(url, password=PASSWORD, server_settings=settings)
            break
        except asyncpg.CannotConnectNowError:
            assert attempt < 100
            await asyncio.sleep(0.1)
    try:
        return [tuple(row) for row in await connection.fetch(statement, *values)]
    finally:
        await connection.close()


def url_of(server, database="postgres"):
    return f"postgresql://rankband@{server.address}/{database}"


async def new_database(server, template="template0"):
    name = f"ledger_{next(_numbers)}"
    await sql(url_of(server), f"CREATE DATABASE {name} TEMPLATE {template}")
    return url_of(server, name)


async def drop_database(url):
    server, _, name = url.rpartition("/")
    await sql(f"{server}/postgres", f"DROP DATABASE {name} WITH (FORCE)")
