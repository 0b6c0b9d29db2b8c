"""What callers without a key can make a real process hold. It is killed if that is too much."""

import asyncio
import gzip
import json
import resource
import socket
import ssl
import threading
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

import grpc
import httpx
import psutil
import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest
from prometheus_client.parser import text_string_to_metric_families

from rankband import limits
from rankband.v1 import leaderboard_pb2 as pb
from rankband_cli.local.servers import free_port

from support.clusters import ADMIN_KEY, cluster
from support.frames import (
    SERVICE,
    call,
    greeting,
    header_block,
    message,
    outcomes,
    request,
    send_in_window,
)
from support.harness import (
    RANKBAND,
    TOOLS,
    Api,
    Board,
    connected,
    event,
    eventually,
    refused,
    serving,
)
from support.marks import long_unless

pytestmark = pytest.mark.timeout(90)

MIB = 1 << 20
# Twice the strangers' share, since an allocator does not hand back all that is freed.
MOST_GROWTH = 2 * limits.KEYLESS_BYTES
OPEN_FILES = 2_048
LIMITED = "sh", "-c", f'ulimit -n {OPEN_FILES} && exec "$@"', "sh", RANKBAND
PLAYERS = [f"{n:0128}" for n in range(1_000)]
TOP = pb.GetTopRequest(board={"leaderboard": "open"}, limit=1_000).SerializeToString()


class Target:
    def __init__(self, process, ca=None):
        self.process, self.ca = psutil.Process(process.pid), ca
        self.grpc_port, self.http_port = process.grpc_port, process.http_port
        self.tls = ca and ssl.create_default_context(cafile=ca)
        self.writers = []

    async def send(self, port, *parts):
        """Reads nothing, so that what comes back stays with the server."""
        plain = socket.socket()
        plain.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4_096)
        plain.connect(("127.0.0.1", port))
        name = self.tls and "127.0.0.1"
        reader, writer = await asyncio.open_connection(
            sock=plain, ssl=self.tls, server_hostname=name, limit=4_096
        )
        self.writers.append(writer)
        with suppress(OSError, TimeoutError):
            for part in parts:
                writer.write(part)
                await asyncio.wait_for(writer.drain(), 1)
        return reader

    async def send_calls(self, frames, window=65_535):
        reader = await self.send(self.grpc_port, greeting(window))
        # The server may hang up.
        with suppress(OSError, EOFError):
            await send_in_window(reader, self.writers[-1], frames)

    def http(self):
        url = f"http{'s' * bool(self.tls)}://127.0.0.1:{self.http_port}"
        return httpx.AsyncClient(base_url=url, verify=self.tls or True, trust_env=False, timeout=60)

    @asynccontextmanager
    async def grpc(self, key=None, **settings):
        address, own = f"127.0.0.1:{self.grpc_port}", [("grpc.use_local_subchannel_pool", 1)]
        if self.ca:
            trust = grpc.ssl_channel_credentials(self.ca.read_bytes())
            channel = grpc.aio.secure_channel(address, trust, own, **settings)
        else:
            channel = grpc.aio.insecure_channel(address, own, **settings)
        async with channel:
            yield Api(channel, key)

    async def count(self, metric, **labels):
        async with self.http() as http:
            lines = (await http.get("/metrics")).text.splitlines()
        # It is asked again and again, and the parser is slow.
        families = text_string_to_metric_families("\n".join(one for one in lines if metric in one))
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"rankband_{metric}_total" and labels.items() <= sample.labels.items()
        )

    @asynccontextmanager
    async def counting(self, metric, **labels):
        before = await self.count(metric, **labels)
        yield

        async def has_risen():
            return await self.count(metric, **labels) > before

        # Reflection takes seconds of a core to fill the share, and other workers want the cores.
        await eventually(has_risen, 60)

    async def serves_a_game_server(self):
        """On new connections, with large requests and replies."""
        async with self.grpc(ADMIN_KEY) as api, self.http() as http:
            assert len((await Board(api, "open").ranks(PLAYERS)).entries) == 1_000
            key = {"authorization": f"Bearer {ADMIN_KEY}"}
            asked = {"player_ids": PLAYERS}
            reply = await http.post("/v1/boards/open/ranks", json=asked, headers=key)
            assert len(reply.json()["entries"]) == 1_000

    @contextmanager
    def capped(self, most=MOST_GROWTH):
        before, done, grown = self.process.memory_info().rss, threading.Event(), [0]

        def watch():
            while not done.wait(0.005) and grown[0] <= most:
                grown[0] = max(grown[0], self.process.memory_info().rss - before)
            if grown[0] > most:
                self.process.kill()

        (watcher := threading.Thread(target=watch)).start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
            while self.writers:
                self.writers.pop().transport.abort()
            print(f"grew by {grown[0] / MIB:.0f} MiB")
            assert grown[0] <= most


async def fill(api):
    board = await api.create(id="open", public=True)
    await api.PutProfiles(profiles=[{"player_id": p, "avatar_url": "u" * 2_000} for p in PLAYERS])
    await board.submit_all([event(player, 1) for player in PLAYERS])


@pytest.fixture(scope="module")
async def secure(servers, tmp_path_factory):
    """A cluster, the settings of one more member that has TLS, and its authority's file."""
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(ca := folder / "ca.pem")
    issued = authority.issue_cert("127.0.0.1")
    issued.private_key_and_cert_chain_pem.write_to_path(both := folder / "both.pem")
    async with cluster(servers, folder) as site:
        await fill(site.api)
        settings = site.settings | {"tls": {"certificate": str(both), "key": str(both)}}
        (folder / "rankband.toml").write_text(as_toml(settings))
        yield folder / "rankband.toml", ca


def as_toml(settings):
    def value(one):
        if isinstance(one, dict):
            return "{" + ", ".join(f"{name} = {value(v)}" for name, v in one.items()) + "}"
        return f"[{', '.join(map(value, one))}]" if isinstance(one, list) else json.dumps(one)

    return "".join(f"{name} = {value(one)}\n" for name, one in settings.items())


@pytest.fixture(scope="module", params=["serve", "read-only router with TLS"])
async def running(request, secure, tmp_path_factory):
    async with AsyncExitStack() as stack:
        if request.param == "serve":
            folder, key = tmp_path_factory.mktemp("data"), {"RANKBAND_ADMIN_KEY": ADMIN_KEY}
            starting = serving("--data-dir", folder, command=(*LIMITED, "serve"), env=key)
        else:
            command = *LIMITED, "router", "--read-only"
            starting = serving("--config", secure[0], command=command, ports=())
        process = await asyncio.to_thread(stack.enter_context, starting)
        target = Target(process, None if request.param == "serve" else secure[1])
        if request.param == "serve":
            async with connected(target.grpc_port, ADMIN_KEY) as api:
                await fill(api)
        await target.serves_a_game_server()
        yield target


@pytest.fixture
def target(running):
    with running.capped():
        yield running


async def check_endless_heads(target):
    for start, more in [
        (b"GET /healthz HTTP/1.1\r\n", b"a:b\r\n"),
        (b"GET /healthz HTTP/1.1\r\na: ", b"b"),
        (b"GET /", b"a"),
        (request("GET", "/healthz", *["a: b"] * 100), b""),
    ]:
        async with target.counting("http_errors", code="431"):
            reader = await target.send(target.http_port, start, more * 100_000)
            head, _, body = (await asyncio.wait_for(reader.read(), 20)).partition(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 431")
        assert json.loads(body)["error"]["status"] == "RESOURCE_EXHAUSTED"
    await target.send(target.http_port, b"GET / HTTP/1.1\r\n", *[b"a:b\r\n" * 200_000] * 20)
    chunked = request("POST", "/v1/ranks", "transfer-encoding: chunked", body=b"0\r\n")
    await target.send(target.http_port, chunked, *[b"a:b\r\n" * 200_000] * 20)


async def test_endless_headers_and_urls_are_refused(target):
    await check_endless_heads(target)
    async with target.http() as http:
        longest = await http.get("/v1/boards/open/ranks", params={"player_ids": PLAYERS[:440]})
    assert len(longest.json()["entries"]) == 440


async def test_so_they_are_by_a_coordinator(secure):
    port = free_port()
    process = await asyncio.create_subprocess_exec(
        *("env", f"RANKBAND_LISTEN__HTTP_PORT={port}", RANKBAND, "coordinator"),
        *("--config", secure[0]),
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        assert b"is ready" in await process.stdout.readline()
        process.grpc_port, process.http_port = None, port
        with (target := Target(process, secure[1])).capped(32 * MIB):
            await check_endless_heads(target)
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.communicate()


@long_unless(lambda running: running == "serve")
async def test_unfinished_bodies_have_a_share(target):
    start = request("POST", "/v1/ranks", f"content-length: {MIB}", body=b" " * (MIB - 1))
    async with target.counting("http_errors", code="429"):
        for _ in range(400):
            await target.send(target.http_port, start)
    await target.serves_a_game_server()


@long_unless(lambda running: running != "serve")
async def test_unfinished_messages_have_a_share(target):
    block, part = header_block(f"{SERVICE}/GetTop"), message(bytes(MIB - 1), MIB)
    calls = [call(stream, block, part, ends=False) for stream in range(1, 81, 2)]
    async with target.counting("refusals", protocol="grpc", reason="memory"):
        for _ in range(10):
            await target.send_calls(b"".join(calls))
    await target.serves_a_game_server()


@pytest.mark.parametrize(
    ("path", "count", "connections", "reason"),
    [
        (f"{SERVICE}/GetTop", 1_000, 35, "memory"),
        ("/grpc.health.v1.Health/Watch", 1_000, 25, "calls"),
        ("/grpc.health.v1.Health/Watch", 64, 300, "memory"),
    ],
)
@long_unless(lambda running, connections: running == "serve" and connections == 1_000)
async def test_calls_that_never_begin_have_a_share(target, path, count, connections, reason):
    block = header_block(path)
    calls = b"".join(call(2 * n + 1, block, b"") for n in range(count))
    async with target.counting("refusals", protocol="grpc", reason=reason):
        for _ in range(connections):
            await target.send(target.grpc_port, greeting(), calls)
    await target.serves_a_game_server()


async def test_silent_connections_keep_nobody_out(target):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 10_000), hard))
    ports = [target.http_port, target.http_port, target.grpc_port] * (OPEN_FILES // 3 + 50)
    async with target.grpc(ADMIN_KEY) as api, AsyncExitStack() as stack:
        watch = api.WatchTop(board={"leaderboard": "open"})
        await watch.read()
        async with target.counting("refusals", reason="connections"):
            for port in ports:
                stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        await target.serves_a_game_server()
        assert target.process.num_fds() < OPEN_FILES / 2
        assert not watch.done()
        watch.cancel()


async def test_an_oversize_message_is_refused_by_its_length(running):
    async with running.grpc(ADMIN_KEY) as api, running.counting("refusals", reason="size"):
        with running.capped(32 * MIB):
            block, start = header_block(f"{SERVICE}/GetTop"), message(b"", 500_000_000)
            reader = await running.send(running.grpc_port, greeting(), call(1, block, start, False))
            assert (await outcomes(reader, 1))[1]["grpc-status"] == "8"
            watch = api.WatchTop(board={"leaderboard": "open"})
            await watch.read()
            calls = [api.GetTop(page_token="x" * 17 * MIB) for _ in range(4)]
            for one in calls:
                with refused("RESOURCE_EXHAUSTED", "16,777,216 bytes"):
                    await one
            async with running.grpc() as stranger:
                with refused("RESOURCE_EXHAUSTED", "1,048,576 bytes", "without a key"):
                    await stranger.GetTop(page_token="x" * MIB)
            with refused("UNAUTHENTICATED"):
                await api.with_key("wrong").GetTop(page_token="x" * MIB)
            # The connection's other calls go on.
            assert len((await Board(api, "open").top()).entries) == 10
            assert watch.cancel()


async def test_a_compressed_message_is_measured_as_it_inflates(target):
    bomb = message(gzip.compress(bytes(20 * MIB)), compressed=True)
    for key, limit in (("wrong", "32-fold"), (ADMIN_KEY, "16,777,216 bytes")):
        more = ("grpc-encoding", "gzip"), ("authorization", f"Bearer {key}")
        block = header_block(f"{SERVICE}/GetTop", *more)
        reader = await target.send(target.grpc_port, greeting(), call(1, block, bomb))
        assert limit in (await outcomes(reader, 1))[1]["grpc-message"]
    for key, players in ((ADMIN_KEY, PLAYERS), (None, PLAYERS[:3])):
        async with target.grpc(key, compression=grpc.Compression.Gzip) as api:
            assert len((await Board(api, "open").ranks(players)).entries) == len(players)
    async with target.grpc(ADMIN_KEY, compression=grpc.Compression.Deflate) as api:
        with refused("UNIMPLEMENTED", "deflate"):
            await Board(api, "open").ranks(PLAYERS)


async def test_grpcurl_is_answered_and_told_why_not(target):
    async def grpcurl(asked, *options):
        process = await asyncio.create_subprocess_exec(
            TOOLS / "bin" / "grpcurl",
            *(("-cacert", target.ca) if target.ca else ("-plaintext",)),
            *(*options, "-d", "@", f"127.0.0.1:{target.grpc_port}", f"{SERVICE[1:]}/GetTop"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        return (await process.communicate(json.dumps(asked).encode()))[0].decode()

    assert len(json.loads(await grpcurl({"board": {"leaderboard": "open"}}))["entries"]) == 10
    assert "the limit of 1,048,576 bytes" in await grpcurl({"page_token": "x" * 8 * MIB})
    assert "metadata is larger" in await grpcurl({}, "-rpc-header", "a: " + "b" * 20_000)


@pytest.mark.parametrize("name", ["GetTop", "WatchTop", "reflection"])
@long_unless(lambda running, name: name == ("WatchTop" if running == "serve" else "GetTop"))
async def test_grpc_replies_that_are_never_read_have_a_share(target, name):
    block, data, count = header_block(f"{SERVICE}/{name}"), message(TOP), 100
    if name == "reflection":
        block = header_block("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo")
        asked = ServerReflectionRequest(file_containing_symbol="rankband.v1.AdminService")
        data, count = message(asked.SerializeToString()) * 300, 10
    calls = b"".join(call(2 * n + 1, block, data) for n in range(count))
    async with target.counting("refusals", protocol="grpc", reason="memory"):
        for _ in range(3):
            await target.send_calls(calls, window=0)
    await target.serves_a_game_server()


@long_unless(lambda running: running == "serve")
async def test_http_replies_that_are_never_read_have_a_share(target):
    pipelined = request("GET", "/v1/boards/open/top?limit=1000") * 2_000
    async with target.counting("refusals", protocol="http", reason="memory"):
        for _ in range(150):
            await target.send(target.http_port, pipelined)
    await target.serves_a_game_server()


@long_unless(lambda running: running == "serve")
async def test_small_requests_for_large_pages_have_a_room(target):
    async with target.grpc() as api, target.counting("call_errors", status="RESOURCE_EXHAUSTED"):
        calls = [Board(api, "open").top(limit=1_000, offset=n) for n in range(1, 300)]
        found = await asyncio.gather(target.serves_a_game_server(), *calls, return_exceptions=True)
    assert found[0] is None
    statuses = {one.code().name if isinstance(one, Exception) else "OK" for one in found[1:]}
    assert statuses == {"OK", "RESOURCE_EXHAUSTED"}


@pytest.mark.long
async def test_3500_calls_at_once_are_all_answered(target):
    async with AsyncExitStack() as stack:
        apis = [await stack.enter_async_context(target.grpc()) for _ in range(4)] * 875
        watches = [api.WatchTop(board={"leaderboard": "open"}, limit=1) for api in apis]
        assert all(await asyncio.gather(*(watch.read() for watch in watches)))
        for watch in watches:
            watch.cancel()
        assert all(await asyncio.gather(*(Board(api, "open").ranks(PLAYERS[:1]) for api in apis)))
        check = health_pb2_grpc.HealthStub(apis[0].channel).Check
        assert await check(health_pb2.HealthCheckRequest())


async def test_refusals_over_http_are_counted(target):
    nested = b'{"boards": [' + b"[]," * 300_000 + b"[]]}"
    async with target.http() as http:
        for code, status, path, body, key in [
            (400, "INVALID_ARGUMENT", "/v1/ranks", nested, ADMIN_KEY),
            (401, "UNAUTHENTICATED", "/v1/ranks", b"{}", "wrong"),
            (413, "RESOURCE_EXHAUSTED", "/v1/ranks", bytes(MIB + 1), ADMIN_KEY),
            (404, None, "/nothing", b"", ADMIN_KEY),
        ]:
            labels = {"call": "GetPlayerRanks", "status": status}
            calls = await target.count("call_errors", **labels)
            async with target.counting("http_errors", code=str(code)):
                headers = {"authorization": f"Bearer {key}"}
                assert (await http.post(path, content=body, headers=headers)).status_code == code
            assert await target.count("call_errors", **labels) == calls + bool(status)


def test_only_its_own_user_can_go_round_the_relay(running):
    inner = [one for one in running.process.net_connections("all") if one.laddr]
    ports = {one.laddr.port for one in inner if one.status == psutil.CONN_LISTEN}
    assert ports == {running.grpc_port, running.http_port}
    paths = {one.laddr for one in inner if one.family == socket.AF_UNIX}
    assert {Path(path).parent.stat().st_mode & 0o777 for path in paths} == {0o700}
