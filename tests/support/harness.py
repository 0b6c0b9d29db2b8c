"""Real services for tests, and a client that takes plain dictionaries."""

import asyncio
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import asynccontextmanager, contextmanager
from datetime import datetime
from pathlib import Path

import greenback
import grpc
import pytest
import redis.asyncio as redis
from click.testing import CliRunner
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.timestamp_pb2 import Timestamp

from coordinator.leader.workers import Subject
from rankband.clock import to_micros
from rankband.index.replicas import root_of
from rankband.ledger.sqlite.database import SqliteTransaction
from rankband.model.events import Event
from rankband.model.layouts import layout_name
from rankband.v1 import admin_pb2, leaderboard_pb2
from rankband_cli.embedded import throwaway
from rankband_cli.embedded.service import Settings, run_service
from rankband_cli.main import main

from support.reference import as_rows

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".venv" / "tools"
OLDEST_REDIS = TOOLS / "oldest-redis" / "bin" / "redis-server"
RANKBAND = Path(sys.executable).with_name("rankband")
METHODS = {
    method.name: method
    for module in (leaderboard_pb2, admin_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
ANY_PORTS = "--grpc-port", "0", "--http-port", "0"
_numbers = itertools.count()


def micros(text):
    return to_micros(datetime.fromisoformat(text))


class StillClock(throwaway.StillClock):
    """Stands still until `Site.move_clock`, or until a test sets `now` with the service down."""

    def __init__(self, text):
        super().__init__(micros(text))
        # A pulse that set out before a move and arrived after it would record an outage.
        self.holding_still = asyncio.Lock()


def timestamp(micros):
    return Timestamp(seconds=micros // 10**6, nanos=micros % 10**6 * 1000)


def event(player, points, match=None, at=None, **fields):
    match = f"m{next(_numbers)}" if match is None else match
    if at is not None:
        fields["played_at"] = timestamp(micros(at) if isinstance(at, str) else at)
    return {"player_id": player, "match_id": match, "points": points, **fields}


class Api:
    """`await api.GetTop(board={...})`, with an admin key unless `with_key` says otherwise."""

    def __init__(self, channel, key, patience=60):
        self.channel, self.key, self.patience = channel, key, patience

    def with_key(self, key):
        return Api(self.channel, key, self.patience)

    def __getattr__(self, name):
        method = METHODS[name]
        request_type = GetMessageClass(method.input_type)
        kind = self.channel.unary_stream if method.server_streaming else self.channel.unary_unary
        call = kind(
            f"/{method.containing_service.full_name}/{name}",
            request_type.SerializeToString,
            GetMessageClass(method.output_type).FromString,
        )
        metadata = [("authorization", f"Bearer {self.key}")] if self.key else []
        return lambda **fields: call(
            request_type(**fields), metadata=metadata, timeout=self.patience
        )

    async def create(self, **rules):
        rules.setdefault("id", f"board-{next(_numbers)}")
        await self.CreateLeaderboard(leaderboard=rules)
        return Board(self, rules["id"])


class Board:
    def __init__(self, api, name, **ref):
        self.api, self.name, self.ref = api, name, {"leaderboard": name, **ref}

    def through(self, api):
        return Board(api, self.name, **{k: v for k, v in self.ref.items() if k != "leaderboard"})

    def of(self, period="", region=""):
        return Board(self.api, self.name, period=period, region=region)

    def within(self, group="", **ref):
        """One group of this board, or with `group_totals=True` the groups themselves."""
        kept = {name: value for name, value in self.ref.items() if name in ("period", "region")}
        return Board(self.api, self.name, **kept, group=group, **ref)

    async def join(self, player, **fields):
        return await self.api.Join(leaderboard=self.name, player_id=player, **fields)

    async def groups(self, limit=1000):
        """Their sizes, by name."""
        found, token = [], ""
        while not found or token:
            page = await self.api.ListGroups(board=self.ref, limit=limit, page_token=token)
            found.append(page.groups)
            token = page.next_page_token
        sizes = {one.ref.group: one.total_players for page in found for one in page}
        assert len(sizes) == sum(map(len, found))
        return sizes

    async def exported(self, **fields):
        replies = self.api.ExportBoard(board=self.ref, **fields)
        return [entry async for reply in replies for entry in reply.entries]

    async def void(self, player, match, **fields):
        await self.api.VoidScore(leaderboard=self.name, player_id=player, match_id=match, **fields)

    async def states(self):
        listed = (await self.api.ListBoards(leaderboard=self.name)).boards
        return {b.ref.period: admin_pb2.BoardState.Name(b.state).split("_")[-1] for b in listed}

    async def file(self):
        listed = (await self.api.ListBoards(leaderboard=self.name)).boards
        return next(b.archive_file for b in listed if b.ref == leaderboard_pb2.BoardRef(**self.ref))

    async def submit(self, player, points, **fields):
        return await self.api.SubmitScore(
            leaderboard=self.name, event=event(player, points, **fields)
        )

    async def submit_all(self, events, **fields):
        return await self.api.SubmitScores(leaderboard=self.name, events=events, **fields)

    async def fill(self, players):
        """Player pN gets N points."""
        for start in range(0, players, 5000):
            await self.submit_all([event(f"p{n}", n) for n in range(players)[start : start + 5000]])
        return self

    async def top(self, **fields):
        return await self.api.GetTop(board=self.ref, **fields)

    async def rank(self, player, **fields):
        return await self.api.GetRank(board=self.ref, player_id=player, **fields)

    async def ranks(self, players):
        return await self.api.GetRanks(board=self.ref, player_ids=players)

    async def friends(self, player, friends, **fields):
        return await self.api.GetFriendsBoard(
            board=self.ref, player_id=player, friend_ids=friends, **fields
        )

    async def distribution(self, **fields):
        return await self.api.GetDistribution(board=self.ref, **fields)

    async def history(self, player, **fields):
        return await self.api.GetHistory(leaderboard=self.name, player_id=player, **fields)

    async def rows(self, limit=1000):
        page = await self.top(limit=limit)
        rows = as_rows(page.entries)
        while page.next_page_token:
            page = await self.top(limit=limit, page_token=page.next_page_token)
            rows += as_rows(page.entries)
        return rows

    async def listing(self):
        return [(row.player, row.rank, row.score) for row in await self.rows()]

    async def rebalance(self, bands, **fields):
        return await self.api.Rebalance(board=self.ref, bands=bands, now=True, **fields)

    async def rebuild(self):
        return await self.api.Rebuild(board=self.ref)

    async def problems(self):
        return list((await self.api.Verify(board=self.ref)).problems)


class Site:
    """A service in this process, with ways to reach behind its API."""

    def attach(self, router, api):
        self.router, self.api, self.backends, self.ledger = (
            router,
            api,
            router.backends,
            router.backends.ledger,
        )

    def inside(self, board):
        leaderboard = self.router.catalog.named(board.name)
        _, period, region = self.router.resolve(leaderboard, leaderboard_pb2.BoardRef(**board.ref))
        [inner] = (
            b
            for b in self.router.catalog.boards_of(leaderboard.id)
            if b.slot == (period.name, region)
        )
        return leaderboard, inner

    def is_running(self, name):
        return any(name in work for work in self.leader.workers.busy.values())

    async def move_clock(self, moment):
        """Time passes with the ledger up, so this is no outage."""
        now = micros(moment) if isinstance(moment, str) else moment

        def move(tx):
            self.backends.clock.now = now
            for server in range(len(self.ledger.servers.all)):
                tx.change("save_alive_at", server, now)

        async with self.backends.clock.holding_still:
            await self.ledger.servers.edit(move)

    async def let_the_leader_work(self):
        leader, layouts = self.leader, self.leader.backends.registry.layouts
        await throwaway.let_the_leader_work(leader, self.router)
        while any(layout.retired for layout in layouts.values()):
            await leader.housekeeping.drop_retired()
            await asyncio.sleep(0.01)
        await self.router.catalog.refresh()

    @asynccontextmanager
    async def occupied(self, lane):
        """Keeps every worker of one of the leader's lanes busy, so that its other work waits."""
        workers, released = self.leader.workers, asyncio.Event()
        await eventually(lambda: workers.is_idle)
        for number in range(lane.free_workers):
            workers.request(lane, Subject("player", b"%d" % number), "waiting", released.wait)
        try:
            yield
        finally:
            released.set()

    async def prune(self):
        await self.leader.catalog.refresh()
        await self.leader.housekeeping.prune_catalog()
        for server in range(len(self.ledger.servers.all)):
            await self.leader.follow_heads(server)
            await self.leader.housekeeping.prune_batches(server)

    def table(self, board):
        return self.backends.registry.layout(layout_name(*self.inside(board))).current

    def root(self, board, node):
        return root_of(self.table(board), node)

    async def redis(self, node, *command):
        async with self.redis_client(node) as client:
            return await client.execute_command(*command)

    async def redis_keys(self):
        return [key for node in self.nodes for key in await self.redis(node, "KEYS", "*")]

    async def generations(self):
        return {key.decode().split(":")[1] for key in await self.redis_keys()}

    async def commit_without_applying(self, board, player, points, match="unapplied"):
        """What a router leaves behind if it dies right after its commit."""
        leaderboard, _ = self.inside(board)
        one = Event(player.encode(), match.encode(), points, 0, None, self.backends.clock())
        return await self.ledger.commit(
            leaderboard, leaderboard.partition_of(one.player), [one], one.arrived_at
        )


class Embedded(Site):
    is_cluster = False

    def __init__(self, service, api):
        self.attach(service.router, api)
        self.service, self.leader = service, service.leader
        self.grpc_port, self.http_port = service.grpc_port, service.http_port
        self.nodes = {child.name: EmbeddedNode(child) for child in service.children.children}

    def redis_client(self, node):
        return redis.Redis(unix_socket_path=self.service.children.roster[node].address)


class EmbeddedNode:
    def __init__(self, child):
        self.kill = lambda: child.process.kill()
        self.pause = lambda: child.process.send_signal(signal.SIGSTOP)
        self.resume = lambda: child.process.send_signal(signal.SIGCONT)


class Command:
    def __init__(self, address):
        self.address = address

    def __call__(self, *arguments, status=0):
        env = {"RANKBAND_ADDRESS": self.address}
        result = CliRunner().invoke(
            main, list(map(str, arguments)), env=env, catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return result

    def json(self, *arguments, status=0):
        return json.loads(self(*arguments, "--json", status=status).stdout)


def command(site, *arguments, status=0):
    """The command line, against a service in this process."""
    run = Command(f"127.0.0.1:{site.grpc_port}")
    return asyncio.to_thread(run, *arguments, "--key", site.api.key, status=status)


@contextmanager
def paused(*servers):
    for server in servers:
        server.pause()
    try:
        yield
    finally:
        for server in servers:
            server.resume()


async def rows_in(ledger, table):
    """From every server, as they are on disk."""

    def read(tx):
        if isinstance(tx, SqliteTransaction):
            return tx._connection.execute(f"SELECT * FROM {table}").fetchall()
        return greenback.await_(tx.connection.fetch(f"SELECT * FROM {table}"))

    return [tuple(row) for database in ledger.servers.all for row in await database.read(read)]


@asynccontextmanager
async def connected(port, key, ca=None, patience=60):
    address = f"127.0.0.1:{port}"
    async with (
        grpc.aio.secure_channel(address, grpc.ssl_channel_credentials(ca.read_bytes()))
        if ca
        else grpc.aio.insecure_channel(address)
    ) as channel:
        yield Api(channel, key, patience)


@asynccontextmanager
async def running(folder, nodes=3, **settings):
    async with run_service(Settings(folder, 0, 0, nodes, **settings)) as service:
        await service.wait_until_ready()
        async with connected(service.grpc_port, service.admin_key) as api:
            yield Embedded(service, api)


async def eventually(check, seconds=20):
    began = time.monotonic()
    while True:
        result = check()
        is_a_call = asyncio.iscoroutine(result)
        if await result if is_a_call else result:
            return
        waited = time.monotonic() - began
        assert waited < seconds, "the condition never held"
        # Calls in a tight loop would take the machine from what they are waiting for.
        await asyncio.sleep(0.01 + is_a_call * min(waited / 5, 0.1))


@contextmanager
def refused(status, *phrases):
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        yield
    assert caught.value.code().name == status, caught.value.details()
    for phrase in phrases:
        assert phrase in caught.value.details()


@contextmanager
def serving(*arguments, command=(RANKBAND, "serve"), env=None, cwd=None, ports=ANY_PORTS):
    """The real command as a process, once it has said that it is ready."""
    process = subprocess.Popen(
        [*command, *ports, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={**os.environ, **(env or {})},
        cwd=cwd,
    )
    try:
        process.output = ""
        while not (
            ready := re.search(r"ready: gRPC on \S+:(\d+), HTTP on \S+:(\d+)", process.output)
        ):
            line = process.stdout.readline()
            assert line, f"it ended early:\n{process.output}"
            process.output += line
        process.grpc_port, process.http_port = map(int, ready.groups())
        yield process
    finally:
        process.terminate()
        process.wait()
        process.stdout.close()
