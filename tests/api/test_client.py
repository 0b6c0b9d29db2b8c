"""The Python client, blocking and asynchronous, against a service in this process."""

import asyncio
import inspect
import socket
import subprocess
import sys
from datetime import datetime

import pytest

from rankband import AsyncClient, Client, event
from rankband.errors import InvalidArgument, NotFound, ResourceExhausted, Unavailable
from rankband.v1.admin_pb2 import CreateKeyRequest
from rankband.v1.leaderboard_pb2 import Profile
from rankband_cli.local.servers import free_port
from shard_router.admin.service import AdminService
from shard_router.write.submit import Submitting

from support.harness import ROOT


class Either:
    """Awaits the blocking client's methods in a thread, and gathers iterators into lists."""

    def __init__(self, client):
        self.client = client

    def __getattr__(self, name):
        async def call(*arguments, **options):
            result = await asyncio.to_thread(getattr(self.client, name), *arguments, **options)
            if inspect.isgenerator(result):
                return await asyncio.to_thread(list, result)
            if inspect.isasyncgen(result):
                return [item async for item in result]
            return await result if inspect.isawaitable(result) else result

        return call


@pytest.fixture
def kind():
    return "embedded"


@pytest.fixture(params=[Client, AsyncClient])
async def connect(request, site):
    made = []

    def connect(*ports, **options):
        addresses = [f"127.0.0.1:{port}" for port in ports or [site.grpc_port]]
        made.append(Either(request.param(addresses, site.api.key, **options)))
        return made[-1]

    yield connect
    for client in made:
        await client.close()


def test_importing_it_loads_nothing_of_the_server():
    code = "import sys; from rankband import AsyncClient, Client; print(*sys.modules)"
    loaded = {
        name.split(".")[0]
        for name in subprocess.check_output([sys.executable, "-c", code], text=True).split()
    }
    assert not loaded & {
        "numpy",
        "pyarrow",
        "apsw",
        "asyncpg",
        "kazoo",
        "hiredis",
        "httptools",
        "click",
    }


def test_the_two_clients_have_the_same_typed_methods(tmp_path):
    blocking, other = (
        {name for name in vars(one) if name[0] != "_"} for one in (Client, AsyncClient)
    )
    assert blocking == other
    (tmp_path / "use.py").write_text(
        "from rankband import AsyncClient, Client\n"
        "rank: str = Client().rank('a', 'b').entry.rank\n"
        "AsyncClient().top('a', limit='ten').close()\n"
    )
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", tmp_path / "use.py"],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert 'expression has type "int"' in checked.stdout
    assert "Found 2 errors" in checked.stdout


async def test_it_batches_and_pages(connect):
    client, players = connect(), [f"p{n}" for n in range(5_100)]
    await client.create("game", periods="all")
    reply = await client.submit_many(
        "game", (event(p * (n != 2_345), n) for n, p in enumerate(players))
    )
    assert (reply.accepted, [failure.index for failure in reply.failures]) == (5_099, [2_345])
    await client.put_profiles(
        Profile(player_id=p, display_name=p.upper(), friend_ids=players[:110])
        for p in players[:1_100]
    )
    entries = await client.entries("game")
    assert [entry.rank for entry in entries] == list(range(1, 5_100))
    found = await client.ranks("game", [*players, "p0"])
    assert (len(found.entries), found.unranked_player_ids) == (5_099, ["p2345"])
    assert found.entries[1_099].display_name == "P1099"
    assert len((await client.friends("game", "p1099")).friends) == 111
    assert len((await client.standings("p1", ["game"] * 1_001)).results) == 1_001
    await client.submit_many("game", [event("p1", 1) for _ in range(150)])
    assert len(await client.history("game", "p1")) == 151
    assert await client.profile("nobody") is None
    with pytest.raises(NotFound, match="nope"):
        await client.top("nope")
    with pytest.raises(InvalidArgument, match="time zone"):
        event("a", 1, played_at=datetime.fromisoformat("2026-01-01"))


async def test_a_retry_counts_once_and_what_cannot_be_repeated_is_not(connect, monkeypatch):
    client, one, failures = (
        connect(),
        Submitting.one,
        [Unavailable("lost"), ResourceExhausted("busy")],
    )
    await client.create("game")

    async def commit_and_fail(*arguments):
        reply = await one(*arguments)
        if failures:
            raise failures.pop()
        return reply

    monkeypatch.setattr(Submitting, "one", commit_and_fail)
    reply = await client.submit("game", event("a", 10))
    assert (reply.duplicate, reply.results[0].score, failures) == (True, 10, [])

    async def fail(*_):
        failures.append(None)
        raise Unavailable("lost")

    monkeypatch.setattr(AdminService, "CreateKey", fail)
    with pytest.raises(Unavailable):
        await client.call(CreateKeyRequest(role="ROLE_READ"))
    assert len(failures) == 1


async def test_it_passes_over_dead_and_silent_routers_within_its_deadline(connect, site):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        ports = free_port(), silent.getsockname()[1]
        for first in range(3):
            client = connect(*ports, site.grpc_port, timeout=1.5)
            client.client._routers.current = first
            assert (await client.create("game")).id == "game"
        with pytest.raises(Unavailable):
            await connect(*ports, timeout=0.3).top("game")


@pytest.mark.parametrize("kind", ["cluster"])
async def test_calls_and_watches_outlive_their_router(connect, site):
    board, doomed = await (await site.api.create()).fill(1), await site.add_router()
    client = connect(doomed.grpc_port, site.grpc_port)
    routers = client.client._routers
    routers.current = routers.addresses.index(f"127.0.0.1:{doomed.grpc_port}")
    watch = client.client.watch(board.name)

    async def next_leader():
        update = await (
            anext(watch) if inspect.isasyncgen(watch) else asyncio.to_thread(next, watch)
        )
        return update.entries[0].player_id

    assert await next_leader() == "p0"
    await doomed.stop()
    assert (await client.submit(board.name, event("new", 5))).results[0].rank == 1
    assert await next_leader() == "new"
    await watch.aclose() if inspect.isasyncgen(watch) else watch.close()
