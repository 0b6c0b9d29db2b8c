"""A cluster whose routers and coordinators run in the test's process, on real servers."""

from contextlib import AsyncExitStack, asynccontextmanager

import redis.asyncio as redis

from rankband_cli.cluster.config import Config
from rankband_cli.cluster.roles import run_coordinator, run_router

from faults.proxy import NETWORK_SECONDS, Proxy
from support.harness import Site, connected, eventually
from support.servers import PASSWORD, new_database

ADMIN_KEY = "the-admin-s3cret"


class Member:
    """A role that a test can stop by itself."""

    def __init__(self):
        self.stack = AsyncExitStack()

    async def stop(self):
        await self.stack.aclose()


class Cluster(Site):
    is_cluster = True

    def __init__(self, stack, servers, clock):
        self.stack, self.servers, self.clock = stack, servers, clock
        self.nodes, self.coordinators = {}, []

    @property
    def leader(self):
        return next(filter(None, (one.candidate.leader for one in self.coordinators)), None)

    def config(self, **changes):
        settings = {
            name: value | changes.pop(name, {}) if isinstance(value, dict) else value
            for name, value in self.settings.items()
        }
        return Config.model_validate(settings | changes)

    async def add_node_server(self, name, **how):
        self.nodes[name] = await self.stack.enter_async_context(self.servers.own("node", **how))
        return self.nodes[name]

    async def _start(self, role):
        member = Member()
        self.stack.push_async_callback(member.stop)
        vars(member).update(vars(await member.stack.enter_async_context(role)))
        return member

    async def add_router(self, read_only=False, **changes):
        config = self.config(**changes)
        member = await self._start(run_router(config, read_only, self.clock))
        connection = connected(member.grpc_port, ADMIN_KEY, config.tls and config.tls.ca)
        member.api = await member.stack.enter_async_context(connection)
        return member

    async def add_coordinator(self, **changes):
        member = await self._start(run_coordinator(self.config(**changes), self.clock))
        self.coordinators.append(member)
        return member

    @asynccontextmanager
    async def second_router(self, **changes):
        member = await self.add_router(**changes)
        await eventually(
            lambda: member.router.backends.topology.me in self.backends.topology.members
        )
        try:
            yield member.api
        finally:
            await member.stop()

    def redis_client(self, node):
        host, port = self.nodes[node].address.split(":")
        return redis.Redis(host=host, port=int(port), password=PASSWORD)

    async def settle(self, board):
        """Waits until every copy serves, and the old generations have gone."""

        async def settled():
            status = await self.api.GetStatus(leaderboard=board.name)
            shares = [share for one in status.boards for share in one.shares]
            return (
                shares and all(share.serving for share in shares) and not self.leader.workers.busy
            )

        await eventually(settled)


@asynccontextmanager
async def cluster(
    servers, folder, clock=None, nodes=3, own=(), zones=(), how=None, far=False, **changes
):
    """Two ledger servers, nodes, a coordinator and a router. `own` names what a test will break.

    The ledger of a `far` one is a network's round trip away, where a query in a loop shows.
    """
    how = how or {}
    async with AsyncExitStack() as stack:
        site = Cluster(stack, servers, clock)

        async def server(kind, number=0):
            if kind in own or kind in how:
                return await stack.enter_async_context(servers.own(kind, **how.get(kind, {})))
            return await servers.shared(kind, number)

        site.zookeeper = await server("zookeeper")
        site.postgres = [await server("postgres", number) for number in range(2)]
        site.urls = [
            await new_database(one)
            if "postgres" in own
            else await stack.enter_async_context(servers.empty_database(one))
            for one in site.postgres
        ]
        urls = list(site.urls)
        for number, postgres in enumerate(site.postgres if far else ()):
            proxy = await Proxy(postgres, NETWORK_SECONDS).start()
            stack.callback(proxy.close)
            urls[number] = urls[number].replace(postgres.address, proxy.address)
        for number in range(1, nodes + 1):
            await site.add_node_server(f"node-{number}", **how.get("node", {}))
        listed = [{"name": name, "address": node.address} for name, node in site.nodes.items()]
        for entry, zone in zip(listed, zones, strict=False):
            entry["zone"] = zone
        site.settings = {
            "admin_key": ADMIN_KEY,
            "archive": str(folder / "archive"),
            "listen": {"grpc_port": 0, "http_port": 0, "drain_seconds": 0},
            "ledger": {"servers": urls, "password": PASSWORD},
            "zookeeper": {"hosts": [site.zookeeper.address], "password": PASSWORD},
            "index": {"nodes": listed, "password": PASSWORD},
        }
        for name, value in changes.items():
            value = value(site) if callable(value) else value
            site.settings[name] = site.settings.get(name, {}) | value
        await site.add_coordinator()
        site.first_router = await site.add_router()
        site.attach(site.first_router.router, site.first_router.api)
        site.grpc_port, site.http_port = site.first_router.grpc_port, site.first_router.http_port
        await eventually(lambda: site.leader and site.backends.topology.leader)
        yield site
