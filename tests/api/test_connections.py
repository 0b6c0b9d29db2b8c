"""Connections that are slow, or speak HTTP and HTTP/2 in unusual ways."""

import asyncio
import json
import re
import shutil
import ssl
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path

import pytest
import trustme
from prometheus_client import REGISTRY

from rankband import limits
from rankband.v1 import leaderboard_pb2 as pb
from rankband_cli import wiring
from rankband_cli.local import programs
from shard_router.http.messages import Response
from shard_router.http.routing import Route
from shard_router.http.server import KeyPair, serving_http
from shard_router.transport import connections

from support import frames
from support.frames import SERVICE, call, frame, greeting, header_block, message, outcomes, request
from support.harness import event, eventually, refused, running


@pytest.fixture(scope="module")
async def site(tmp_path_factory):
    pools = []

    def noting(*arguments):
        pools.append(connections.Connections(*arguments))
        return pools[0]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(connections, "_CHECK_SECONDS", 0.02)
        patch.setattr(wiring, "Connections", noting)
        async with running(tmp_path_factory.mktemp("data")) as site:
            await (await site.api.create(id="open", public=True)).fill(1_000)
            site.pool = pools[0]
            yield site


@pytest.fixture
async def send(site):
    """Afterwards nothing may be left on the count."""
    writers = []

    async def send(port, data, bytewise=False, **settings):
        reader, writer = await asyncio.open_connection("127.0.0.1", port, **settings)
        writers.append(writer)
        for part in (data[at : at + 1] for at in range(len(data))) if bytewise else [data]:
            writer.write(part)
            await asyncio.sleep(0)
        return reader

    yield send
    for writer in writers:
        writer.transport.abort()
    keyless, keyed = site.pool.keyless, site.pool.keyed
    await eventually(lambda: (keyless.bytes, keyless.files, keyed.bytes) == (0, 0, 0))


async def all_of(reader):
    with suppress(ConnectionError):
        return await asyncio.wait_for(reader.read(), 20)
    return b""


def refusals(protocol, reason):
    labels = {"protocol": protocol, "reason": reason}
    return REGISTRY.get_sample_value("rankband_refusals_total", labels) or 0


async def find_jdk():
    """ZooKeeper may run on a Java that cannot compile. conda-forge's can."""
    if compiler := shutil.which("javac"):
        return Path(compiler).with_name("java")
    install = partial(programs.install_from_conda_forge, ["openjdk 17.*"])
    return await programs._cached("java", "bin/java", install, "put a JDK on PATH")


async def test_javas_client_asks_for_an_upgrade_and_its_body_still_counts(site):
    java = await find_jdk()
    bodies = [{"profiles": [{"player_id": p, "display_name": p.title()}]} for p in ("ada", "bo")]
    process = await asyncio.create_subprocess_exec(
        *(java, "-XX:TieredStopAtLevel=1", Path(__file__).with_name("Post.java")),
        *(f"http://127.0.0.1:{site.http_port}/v1/profiles", site.api.key, *map(json.dumps, bodies)),
        stdout=asyncio.subprocess.PIPE,
    )
    assert (await process.communicate())[0].split() == [b"200", b"200"]
    stored = (await site.api.GetProfiles(player_ids=["ada", "bo"])).profiles
    assert [one.display_name for one in stored] == ["Ada", "Bo"]


@pytest.mark.parametrize("bytewise", [False, True])
async def test_pipelined_requests_are_answered_in_order(site, send, bytewise):
    post = partial(request, "POST", "/v1/boards/open/ranks")
    bodies = [b'{"player_ids":\r\n\r\n["p%d"]}' % n for n in range(3)]
    chunks = b"%x\r\n%b\r\n0\r\n" % (len(bodies[1]), bodies[1])
    data = [
        post(f"content-length: {len(bodies[0])}", "Upgrade: h2c", "Connection: upgrade"),
        bodies[0] + b"\r\n",
        post("transfer-encoding: chunked", body=chunks + b"\r\n"),
        post("transfer-encoding: chunked", body=chunks + b"a: b\r\n\r\n"),
        request("POST", "/v1/scores", "content-length: 2", body=b"{}"),
        request("GET", "/v1/boards/open/rank/p2", "connection: close"),
    ]
    replies = await all_of(await send(site.http_port, b"".join(data), bytewise))
    assert re.findall(rb"HTTP/1.1 (\d+)", replies) == [b"200", b"200", b"200", b"401", b"200"]
    assert re.findall(rb'"player_id":"(\w+)"', replies) == [b"p0", b"p1", b"p1", b"p2"]


async def test_a_body_is_asked_for_only_if_it_will_be_read(site):
    body, expect = b'{"player_ids": ["p1"]}', "Expect: 100-Continue"
    reader, writer = await asyncio.open_connection("127.0.0.1", site.http_port)
    with closing(writer):
        writer.write(
            request("POST", "/v1/boards/open/ranks", expect, f"content-length: {len(body)}")
        )
        assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
        writer.write(body + request("POST", "/v1/ranks", expect, f"content-length: {1 << 30}"))
        assert re.findall(rb"HTTP/1.1 (\d+)", await all_of(reader)) == [b"200", b"413"]


async def test_a_body_that_nobody_reads_is_skipped(site, send):
    large, last = b"x" * 300_000, request("GET", "/healthz", "connection: close")
    chunked = b"%x\r\n%b\r\n0\r\n" % (len(large), large)
    key = b"authorization: Bearer %b\r\n\r\n" % site.api.key.encode()
    data = [
        request("GET", "/healthz", f"content-length: {len(large)}", body=large),
        request("POST", "/v1/scores", "transfer-encoding: chunked", body=chunked + b"\r\n"),
        # A trailer is no header.
        request("POST", "/v1/scores", "transfer-encoding: chunked", body=b"0\r\n" + key),
    ]
    replies = await all_of(await send(site.http_port, b"".join(data) + last))
    assert re.findall(rb"HTTP/1.1 (\d+)", replies) == [b"200", b"401", b"401", b"200"]


async def test_head_gives_the_headers_of_get_and_nothing_else(site, send):
    top = "/v1/boards/open/top"
    data = request("HEAD", top) + request("GET", f"http://x{top}", "connection: close")
    replies = re.sub(rb"date: .* GMT\r\n", b"", await all_of(await send(site.http_port, data)))
    by_head, by_get, body = replies.split(b"\r\n\r\n")
    assert by_get == by_head + b"\r\nconnection: close"
    assert b"content-length: %d" % len(body) in by_head


async def test_a_stream_to_an_old_proxy_has_no_chunks(site, send):
    reply = await all_of(await send(site.http_port, b"GET /v1/boards/open/export HTTP/1.0\r\n\r\n"))
    head, _, body = reply.partition(b"\r\n\r\n")
    assert b"chunked" not in head
    assert re.fullmatch(rb"(data: .*\n\n)+", body)


@asynccontextmanager
async def serving_only(handle, verb="GET"):
    with wiring.listen(wiring.Port("127.0.0.1", 0, "")) as listener:
        port = listener.getsockname()[1]
        async with serving_http(listener, bool, list, routes=[Route(verb, "/", handle)]):
            yield port


async def test_a_server_that_stops_sends_the_replies_under_way(send):
    begun, large = asyncio.Event(), bytes(8 << 20)

    async def slow(_):
        begun.set()
        await asyncio.sleep(0.05)
        return Response(200, b"", large)

    async with serving_only(slow) as port:
        idle = await send(port, b"")
        reading = asyncio.ensure_future(all_of(await send(port, request("GET", "/") * 2)))
        await begun.wait()
    assert (await reading).partition(b"connection: close\r\n\r\n")[2] == large
    assert await all_of(idle) == b""


@pytest.mark.parametrize("verb", ["GET", "POST"])
async def test_only_a_post_outlives_its_caller(verb):
    tasks, go_on = [], asyncio.Event()

    async def waiting(_):
        tasks.append(asyncio.current_task())
        await go_on.wait()
        return Response(204, b"")

    async with serving_only(waiting, verb) as port:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with closing(writer):
            writer.write(request(verb, "/"))
            await eventually(lambda: tasks)
            writer.write_eof()
            assert await all_of(reader) == b""
        go_on.set()
    assert tasks[0].cancelled() == (verb == "GET")


async def test_a_handler_that_fails_gives_an_error_without_its_details(send, caplog):
    async def failing(_):
        raise KeyError("a detail")

    async with serving_only(failing) as port:
        head, _, body = (await all_of(await send(port, request("GET", "/")))).partition(b"\r\n\r\n")
    assert (head[:12], json.loads(body)["error"]["status"]) == (b"HTTP/1.1 500", "INTERNAL")
    assert (b"a detail" in body, "a detail" in caplog.text) == (False, True)
    caplog.clear()


async def test_a_watch_with_a_request_behind_it_ends_with_its_connection(site):
    reader, writer = await asyncio.open_connection("127.0.0.1", site.http_port)
    with closing(writer):
        writer.write(request("GET", "/v1/boards/open/watch") + request("GET", "/healthz"))
        await reader.readuntil(b"data: ")
    await eventually(lambda: all(one.get_name() != "watching a top" for one in asyncio.all_tasks()))


@pytest.mark.parametrize(
    "data",
    [
        b"\x16\x03\x01",
        b"GET / HTTP/1.1\n\n",
        b"GET / HTTP/1.1\r\n\r\n",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        request("GET", "/", "no colon"),
        request("GET", "/", "host: another"),
        request("POST", "/v1/ranks", "content-length: 5", "transfer-encoding: chunked"),
        request("CONNECT", "127.0.0.1:1"),
        request("POST", "/v1/ranks", "transfer-encoding: chunked", body=b"zz\r\n"),
    ],
)
async def test_what_is_not_http_is_told_so(site, send, data):
    before = refusals("http", "malformed")
    assert (await all_of(await send(site.http_port, data))).startswith(b"HTTP/1.1 400")
    assert refusals("http", "malformed") == before + 1


async def test_slow_callers_are_given_up_on(site, send, monkeypatch, tmp_path):
    watch = await send(site.http_port, request("GET", "/v1/boards/open/watch"))
    await watch.readuntil(b"data: ")
    for name in ("HEAD_SECONDS", "BODY_SECONDS", "IDLE_SECONDS"):
        monkeypatch.setattr(limits, name, 0.3)
    before = refusals("http", "slow"), refusals("grpc", "slow")
    trustme.CA().issue_cert("x").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "p")
    with suppress(ssl.SSLWantReadError):
        hello = ssl.MemoryBIO()
        ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), hello, False, "x").do_handshake()
    with wiring.listen(wiring.Port("127.0.0.1", 0, "")) as listener:
        async with serving_http(listener, bool, list, KeyPair(pem, pem)):
            secure = listener.getsockname()[1]
            cases = [
                (site.http_port, b"", b""),
                (site.http_port, b"GET /healthz HTTP/1.1\r\n", b"HTTP/1.1 408"),
                (
                    site.http_port,
                    request("POST", "/v1/ranks", "content-length: 9"),
                    b"HTTP/1.1 408",
                ),
                (
                    site.http_port,
                    request("POST", "/v1/scores", "content-length: 9"),
                    b"HTTP/1.1 401",
                ),
                (site.http_port, request("GET", "/healthz"), b"HTTP/1.1 200"),
                (secure, b"", b""),
                (secure, hello.read(), b"\x16"),
                (site.grpc_port, b"PRI", b""),
            ]
            readers = [await send(port, data) for port, data, _ in cases]
            for reader, (_, _, start) in zip(readers, cases, strict=True):
                assert (reply := await all_of(reader)).startswith(start)
                assert reply.count(b"HTTP/1.1") <= 1
    assert (refusals("http", "slow"), refusals("grpc", "slow")) == (before[0] + 6, before[1] + 1)

    half = call(1, header_block(f"{SERVICE}/GetTop"), message(b"", 9), ends=False)
    found = await outcomes(await send(site.grpc_port, greeting() + half), 2)
    assert found[1]["grpc-message"] == "the message did not arrive in time"
    assert found[0] == "the connection is idle"
    await site.api.SubmitScore(leaderboard="open", event=event("still watched", 10**6))
    await watch.readuntil(b"still watched")


async def test_one_who_never_reads_is_given_up_on(site, send, monkeypatch):
    monkeypatch.setattr(limits, "UNREAD_SECONDS", 0.1)
    before = refusals("http", "slow")
    await send(site.http_port, request("GET", "/v1/boards/open/top?limit=1000") * 500)
    await eventually(lambda: refusals("http", "slow") > before)


@pytest.mark.parametrize("bytewise", [False, True])
async def test_frames_may_be_padded_and_split_anywhere(site, send, bytewise):
    asked = message(pb.GetFormatRequest(leaderboard="open").SerializeToString())
    block, ends = header_block(f"{SERVICE}/GetFormat"), frames.END_STREAM
    data = [
        greeting(),
        frame(
            frames.HEADERS,
            frames.PADDED | frames.PRIORITY,
            1,
            b"\2\0\0\0\0\1" + block[:9] + b"\0\0",
        ),
        frame(frames.CONTINUATION, frames.END_HEADERS, 1, block[9:]),
        frame(frames.DATA, frames.PADDED, 1, b"\3" + asked[:2] + b"\0\0\0"),
        frame(frames.DATA, 0, 1, asked[2:]),
        frame(frames.DATA, ends, 1),
        # A length that comes in two frames, and one that follows a good message.
        call(3, block, b"\0\x7f", ends=False),
        frame(frames.DATA, ends, 3, bytes(3)),
        call(5, block, asked + message(b"", 1 << 30)),
        call(7, header_block(f"{SERVICE}/GetFormat", ("via", "0" * 24)), asked),
        call(9, block, message(b"not gzip", compressed=True)),
    ]
    found = await outcomes(await send(site.grpc_port, b"".join(data), bytewise), 5)
    statuses = {stream: one["grpc-status"] for stream, one in found.items()}
    assert statuses == {1: "0", 3: "8", 5: "8", 7: "0", 9: "3"}


async def test_an_endless_header_block_ends_its_connection(site, send):
    before, more = refusals("grpc", "headers"), frame(frames.CONTINUATION, 0, 1, bytes(16_000))
    await all_of(await send(site.grpc_port, greeting() + frame(frames.HEADERS, 0, 1) + more * 5))
    assert refusals("grpc", "headers") == before + 1


async def test_strangers_have_a_room_of_their_own(site):
    room, asked = site.router.rooms.keyless, {"board": {"leaderboard": "open"}}
    room.free -= room.size
    try:
        for key in (None, "wrong"):
            with refused("RESOURCE_EXHAUSTED"):
                await site.api.with_key(key).GetTop(**asked)
        assert (await site.api.GetTop(**asked)).entries
    finally:
        room.free += room.size


async def test_an_unknown_method_is_counted(site):
    before = refusals("grpc", "unknown_method")
    with refused("UNIMPLEMENTED"):
        await site.api.channel.unary_unary("/no.Such/Call")(b"")
    assert refusals("grpc", "unknown_method") == before + 1
