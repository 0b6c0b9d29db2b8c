"""A cluster with a host for each process: three ZooKeepers, a synchronous standby, and TLS."""

import asyncio
import json
import os
import shutil
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager

import asyncpg
import grpc
import redis.asyncio as redis

from rankband.client.wire import credentials_for
from rankband.v1 import admin_pb2 as admin
from rankband_cli.local import programs
from rankband_cli.local.servers import LocalNode, LocalPostgres, LocalZooKeeper

from faults import clients
from faults.deployments import PASSWORD, ClusterNode, Deployment, Part, Role, cluster_config
from faults.network import Network
from faults.prizes import Payer
from support.certificates import issue_certificate, node_with, require_tls, zookeeper_with
from support.receiver import Receiver

_COUNTS = {"zookeeper": 3, "node": 3, "ledger": 2, "router": 2, "coordinator": 2}


class _OnAHost:
    def __init__(self, machine, pem, *arguments, **options):
        self.machine, self.host, self.pem = machine, machine.ip, pem
        super().__init__(*arguments, **options)

    def start(self):
        self.prepare()
        with self.machine.entered():
            super().start()

    def prepare(self):
        pass


class _Node(_OnAHost, LocalNode):
    pass


class _Role(_OnAHost, Role):
    pass


class _ZooKeeper(_OnAHost, LocalZooKeeper):
    def prepare(self):
        self.data.mkdir(exist_ok=True)
        (self.data / "myid").write_text(str(self.machine.number))


class _Postgres(_OnAHost, LocalPostgres):
    @property
    def data(self):
        return self.log_file.with_name("data")

    def prepare(self):
        if not (self.data / "server.crt").exists():
            require_tls(self.data, self.pem)

    def checked_url(self, hosts=None):
        url = self.url().replace(self.address, hosts or self.address)
        return f"{url}?sslmode=verify-full&sslrootcert={self.pem['ca']}"

    async def sql(self, *statements):
        connection = await asyncpg.connect(self.checked_url(), password=PASSWORD)
        try:
            return [await connection.fetchval(one) for one in statements][-1]
        finally:
            connection.terminate()

    async def wait_for_standbys(self, names):
        await self.sql(
            f"ALTER SYSTEM SET synchronous_standby_names = '{names}'", "SELECT pg_reload_conf()"
        )


class _NodeOverTls(ClusterNode):
    def client(self):
        where = {"host": self.child.host, "port": self.child.port}
        tls = {"ssl": True, "ssl_cert_reqs": "none", "ssl_check_hostname": False}
        return redis.Redis(**where, **tls, password=PASSWORD, socket_timeout=10)


class NetworkedDeployment(Deployment):
    """It does to PostgreSQL what a failover manager would."""

    async def promote(self):
        self.primary, self.standby = self.standby, self.primary
        await self.primary.child.wait_for_standbys("")
        assert await self.primary.child.sql("SELECT pg_promote()")

    async def renew_standby(self):
        primary, standby = self.primary.child, self.standby.child
        await self.standby.kill()
        shutil.rmtree(standby.data)
        copy = [self.postgres_programs / "pg_basebackup", f"-D{standby.data}"]
        copy += [f"-d{primary.checked_url()}", "--checkpoint=fast", "--no-sync", "-R"]
        await asyncio.to_thread(subprocess.check_call, copy, env={"PGPASSWORD": PASSWORD})
        # PostgreSQL runs as a user who cannot reach the original.
        settings = standby.data / "postgresql.auto.conf"
        shutil.copy(self.pem["ca"], standby.data / "ca.pem")
        settings.write_text(settings.read_text().replace(str(self.pem["ca"]), "ca.pem"))
        for path in (standby.data, *standby.data.rglob("*")):
            shutil.chown(path, "nobody")
        await self.standby.heal()
        await primary.wait_for_standbys("*")
        in_step = "SELECT true FROM pg_stat_replication WHERE sync_state = 'sync'"
        while not await primary.sql(in_step):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        # Once this is acknowledged, the standby has all that was acknowledged without it.
        await primary.sql("CREATE TABLE public.mark ()", "DROP TABLE public.mark")


@asynccontextmanager
async def cluster(folder, mutation=""):
    site = NetworkedDeployment(folder)
    # Any download comes first, while there is a network to do it on.
    *java, _ = await programs.find_zookeeper_command()
    node_program = await programs.find_node_program()
    site.postgres_programs = await programs.find_postgres_programs()
    with Network() as site.network, ExitStack() as stack:
        site.own_host = site.network.add_host()
        stack.enter_context(site.own_host.entered())
        # Threads that were started before are on the machine's own network.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor())
        hosts = {kind: [site.network.add_host() for _ in range(n)] for kind, n in _COUNTS.items()}
        ips = (host.ip for some in ([site.own_host], *hosts.values()) for host in some)
        site.pem = pem = issue_certificate(folder / "tls", *ips)

        def start(kind, make, arguments, part=Part, **options):
            parts = []
            for number, host in enumerate(hosts[kind], 1):
                child = make(host, pem, *arguments(f"{kind}-{number}"), **options)
                stack.callback(child.stop)
                parts.append(part(child))
            return parts

        java.append("org.apache.zookeeper.server.quorum.QuorumPeerMain")
        ensemble = _ensemble(hosts["zookeeper"], pem)
        site.zookeepers = start("zookeeper", _ZooKeeper, lambda n: (java, folder / n, ensemble))
        site.nodes = start(
            "node",
            _Node,
            lambda n: (node_program, folder / n, PASSWORD, node_with(pem)),
            _NodeOverTls,
        )
        small = {"shared_buffers": "64MB", "max_wal_size": "64MB", "wal_keep_size": "256MB"}
        site.ledgers = start(
            "ledger", _Postgres, lambda n: (site.postgres_programs, folder / n, PASSWORD, small)
        )
        site.standby, site.primary = site.ledgers
        await site.heal()
        await site.renew_standby()

        url = site.primary.child.checked_url(",".join(map(site.address_of, site.ledgers)))
        lines = [cluster_config(site, [url]), "index.replace_after_seconds = 3"]
        lines += (f"{section}.tls = true" for section in ("index", "zookeeper"))
        files = {f"tls.{name}": pem[name] for name in ("certificate", "key", "ca")}
        files |= dict.fromkeys(("index.ca", "zookeeper.ca"), pem["ca"])
        lines += (f"{name} = {json.dumps(str(path))}" for name, path in files.items())
        (config := folder / "cluster.toml").write_text("\n".join(lines))
        # For the webhook's receiver.
        os.environ["SSL_CERT_FILE"] = str(pem["ca"])
        site.routers, site.coordinators = (
            start(role, _Role, lambda n, role=role: (folder, n, mutation, role, "--config", config))
            for role in ("router", "coordinator")
        )
        await site.heal()
        yield site


def _ensemble(hosts, pem):
    return {
        **zookeeper_with(pem),
        **{f"server.{host.number}": f"{host.ip}:2888:3888" for host in hosts},
        "initLimit": 40,
        "syncLimit": 6,
        "sslQuorum": "true",
        "ssl.quorum.keyStore.location": pem["both"],
        "ssl.quorum.trustStore.location": pem["ca"],
    }


class Clients(clients.Clients):
    def __init__(self, site, history):
        super().__init__(site, history)
        tls = credentials_for(True, site.pem["ca"])
        self.channels = {
            name: grpc.aio.secure_channel(address, tls, clients._OPTIONS)
            for name, address in zip(self.channels, site.addresses, strict=True)
        }
        self.payer = _PayerOverTls(self)


class _PayerOverTls(Payer):
    async def set_up(self):
        site, self._receiver = self._clients.site, Receiver()
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(site.pem["both"])
        server = await asyncio.start_server(self._receiver.answer, site.own_host.ip, 443, ssl=tls)
        self._stack.callback(server.close)
        url = f"https://{site.own_host.ip}/prizes"
        made = await self._clients.ask(admin.CreateWebhookRequest(url=url))
        self._webhook, self._receiver.secret = made.webhook.id, made.secret
