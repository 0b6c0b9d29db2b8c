"""The load generators: for gRPC against both of its servers, and for HTTP."""

import asyncio
import itertools
import ssl
import time
from contextlib import asynccontextmanager, closing, suppress

import grpc
import pygrpc_native.aio
import pytest
import trustme

from benchmarks import http1
from loadtest.generator.wire import OK, Call, Generator, Target
from rankband.errors import InvalidArgument, Unavailable

ECHO = Call("/Test/Echo", b"hello")
STALL = Call("/Test/Stall", b"")


async def echo(request, context):
    return request


async def fail(request, context):
    code, _, details = request.decode().partition(" ")
    context.set_code(grpc.StatusCode[code])
    context.set_details(details)
    return b""


async def stall(request, context):
    await asyncio.sleep(float(request or 30))
    return b""


@asynccontextmanager
async def server(native=False, tls=None, options=()):
    one = pygrpc_native.aio.Server() if native else grpc.aio.server(options=options)
    methods = {"Echo": echo, "Fail": fail, "Stall": stall}
    handlers = {name: grpc.unary_unary_rpc_method_handler(call) for name, call in methods.items()}
    one.add_registered_method_handlers("Test", handlers)
    port = one.add_secure_port("127.0.0.1:0", tls) if tls else one.add_insecure_port("127.0.0.1:0")
    await one.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        await one.stop(0)


async def run(addresses, calls, callers=8, tls=None, **settings):
    replies = {}

    def keep(call, status, reply):
        replies[call.tag] = status, reply

    generator = Generator(Target(addresses, "key", tls), on_reply=keep, **settings)
    outcome = await asyncio.to_thread(generator.closed_loop, calls, callers=callers, seconds=60)
    return outcome, replies


@pytest.mark.parametrize("native", [False, True])
async def test_mixed_calls_end_with_their_own_status(native):
    failures = [b"RESOURCE_EXHAUSTED full", b"NOT_FOUND %d", b"UNAVAILABLE " + b"long" * 999]
    calls = []
    for number in range(100):
        calls.append(Call(ECHO.path, b"%d" % number, tag=number))
        for kind, body in enumerate(failures, 1):
            calls.append(Call("/Test/Fail", body.replace(b"%d", b"%d" % number), kind))
    async with server(native) as first, server(native) as second:
        outcome, replies = await run([first, second], calls, connections=2)
    assert replies == {number: (OK, b"%d" % number) for number in range(100)}
    assert outcome.statuses == dict.fromkeys(
        ["OK", "RESOURCE_EXHAUSTED", "NOT_FOUND", "UNAVAILABLE"], 100
    )
    assert set(outcome.timings[["kind", "status"]].tolist()) == {(0, 0), (1, 8), (2, 5), (3, 14)}
    assert outcome.connections == 4


@pytest.mark.parametrize("native", [False, True])
async def test_messages_larger_than_the_windows_arrive_whole(native):
    bodies = [bytes([number]) * (3_000_000 if number % 2 else 10) for number in range(8)]
    async with server(native) as address:
        _, replies = await run([address], [Call(ECHO.path, body, tag=body[0]) for body in bodies])
    assert replies == {body[0]: (OK, body) for body in bodies}


async def test_a_limit_on_streams_opens_more_connections_and_then_says_so():
    calls = [Call(STALL.path, b"0.1")] * 20
    async with server(options=[("grpc.max_concurrent_streams", 4)]) as address:
        enough, _ = await run([address], calls, callers=20)
        too_few, _ = await run([address], calls, callers=20, most_connections=2)
    assert (enough.statuses, enough.connections) == ({"OK": 20}, 5)
    assert too_few.statuses == {"OK": 8, "NOT_SENT": 12}


async def test_a_run_that_is_over_before_its_first_reply_has_a_rate():
    async with server() as address:
        loop = Generator(Target([address], None)).closed_loop
        outcome = await asyncio.to_thread(loop, itertools.repeat(ECHO), callers=3, seconds=1e-9)
    assert outcome.statuses == {"OK": 3}
    assert outcome.per_second > 0


async def test_an_open_loop_counts_its_own_lateness_in_latency_and_stops():
    def endless():
        for number in itertools.count():
            if number == 1:
                time.sleep(0.2)
            yield number / 100, ECHO

    async with server() as address:
        generator = Generator(Target([address], None))
        outcome = await asyncio.to_thread(generator.open_loop, endless(), seconds=0.1)
    assert outcome.statuses == {"OK": 10}
    assert (outcome.timings["late"] > 0.1).all()
    assert (outcome.timings["latency"] >= outcome.timings["late"]).all()


async def test_calls_end_when_the_server_is_silent_or_gone():
    async with server() as address:
        silent, _ = await run([address], [STALL] * 3, timeout_seconds=0.1)
        begun = asyncio.Event()
        loop = asyncio.get_running_loop()

        def calls():
            loop.call_soon_threadsafe(begun.set)
            yield from [STALL] * 3

        cut_off = asyncio.create_task(run([address], calls()))
        await begun.wait()
    assert silent.statuses == {"DEADLINE_EXCEEDED": 3}
    assert (await cut_off)[0].statuses.keys() <= {"UNAVAILABLE", "CANCELLED"}
    with pytest.raises(InvalidArgument, match="HOST:PORT"):
        await run(["127.0.0.1"], [])


async def test_tls_checks_the_certificate():
    authority, trusting = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trusting)
    issued = authority.issue_cert("127.0.0.1")
    pair = issued.private_key_pem.bytes(), issued.cert_chain_pems[0].bytes()
    body = b"x" * 500_000
    calls = [Call(ECHO.path, body, tag=number) for number in range(4)]
    async with server(tls=grpc.ssl_server_credentials([pair])) as address:
        _, replies = await run([address], calls, tls=trusting, connections=2)
        with pytest.raises(Unavailable, match="certificate"):
            await run([address], [ECHO], tls=ssl.create_default_context())
    assert replies == dict.fromkeys(range(4), (OK, body))


@pytest.mark.parametrize(
    ("reply", "patience", "status"),
    [
        (b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}", 60, "200"),
        (b"HTTP/1.1 429 Too Many\r\ncontent-length: 0\r\n\r\n", 60, "429"),
        (b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{", 0.1, "no reply"),
        (None, 600, "no reply"),
    ],
)
async def test_http_calls_that_outlast_the_run_are_counted(reply, patience, status):
    async def answer(reader, writer):
        with closing(writer), suppress(ConnectionError):
            await reader.readline()
            if reply:
                writer.write(reply)
                await reader.read()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as listener:
        address = "{}:{}".format(*listener.sockets[0].getsockname())
        outcome = await http1.closed_loop(
            address, itertools.repeat(b"GET\n"), callers=3, seconds=1e-9, timeout_seconds=patience
        )
    assert outcome.statuses == {status: 3}
    assert (outcome.per_second > 0) == (status == "200")
