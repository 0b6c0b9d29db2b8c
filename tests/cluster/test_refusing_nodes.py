"""Nodes that answer, and refuse writes."""

import asyncio
from contextlib import asynccontextmanager

import pytest
import redis.asyncio as redis

from rankband.index.node import Access, Nodes
from rankband.model.roster import NodeEntry
from rankband.tasks import Tasks

from faults.refusals import REFUSALS, refusing_writes
from support.clusters import cluster
from support.harness import OLDEST_REDIS, eventually
from support.marks import long_unless
from support.servers import PASSWORD


def client_of(server):
    return redis.Redis.from_url(f"redis://:{PASSWORD}@{server.address}")


@asynccontextmanager
async def linked_to(server):
    nodes = Nodes(Access(password=PASSWORD), tasks := Tasks())
    nodes.follow({"a": NodeEntry("a", server.address)})
    try:
        await eventually(nodes.all_up)
        yield nodes.by_name["a"]
    finally:
        await tasks.stop()


@pytest.mark.parametrize("program", [None, OLDEST_REDIS], ids=["valkey", "redis 7.0"])
async def test_each_refusal_is_named_until_it_is_mended(servers, program):
    async def check(reason):
        async with (
            servers.own("node", program, {"loglevel": "warning"}) as server,
            linked_to(server) as node,
            client_of(server) as client,
        ):
            # Nothing is written meanwhile, so only the routine check can notice.
            async with refusing_writes(client, reason):
                await eventually(lambda: REFUSALS[reason] in node.problem and not node.up, 8)
                made = node.connections_made
                await asyncio.sleep(0.5)
                assert (node.up, node.connections_made) == (False, made)
            await eventually(lambda: node.up and not node.problem)
            assert await client.dbsize() == 0

    await asyncio.gather(*map(check, REFUSALS))


@pytest.fixture(scope="module")
async def site(servers, tmp_path_factory):
    folder, how = tmp_path_factory.mktemp("data"), {"node": {"more": {"loglevel": "warning"}}}
    async with cluster(servers, folder, how=how, index={"replace_after_seconds": 1}) as site:
        yield site


async def status_of(site, name):
    return next(node for node in (await site.api.GetStatus()).nodes if node.name == name)


async def open_boards(site):
    """Enough that one would be placed on each node."""
    boards = [await site.api.create(periods=["PERIOD_DAILY"]) for _ in range(3)]
    replies = await asyncio.gather(*(board.submit("a", 1) for board in boards))
    assert [reply.results[0].rank for reply in replies] == [1] * 3
    assert [await board.listing() for board in boards] == [[("a", 1, 1)]] * 3


@pytest.mark.parametrize("reason", ["disk", "replica"])
@long_unless(lambda reason: reason == "disk")
async def test_a_refusing_node_is_replaced_and_comes_back(site, reason):
    board = await (await site.api.create()).fill(30)
    await board.rebalance(6)
    async with site.redis_client("node-2") as client, refusing_writes(client, reason):
        await open_boards(site)
        assert (await board.submit("p0", 100)).results[0].rank == 1
        await eventually(lambda: "node-2" not in site.table(board).nodes)
        status = await status_of(site, "node-2")
        assert (status.up, REFUSALS[reason] in status.problem) == (False, True)
    await eventually(lambda: "node-2" in site.table(board).nodes)
    assert (await board.problems(), (await status_of(site, "node-2")).problem) == ([], "")


@pytest.mark.long
async def test_a_full_node_is_replaced_and_emptied_and_comes_back(site):
    board = await (await site.api.create()).fill(30)
    await board.rebalance(6)
    await site.redis("node-2", "CONFIG", "SET", "maxmemory", 1)
    await open_boards(site)
    assert (await board.submit("p0", 100)).results[0].rank == 1

    async def is_empty():
        return not await site.redis("node-2", "DBSIZE")

    await eventually(is_empty)
    assert "raise its maxmemory" in (await status_of(site, "node-2")).problem
    await site.redis("node-2", "CONFIG", "SET", "maxmemory", 0)
    await eventually(lambda: "node-2" in site.table(board).nodes)
    assert (await board.problems(), (await status_of(site, "node-2")).problem) == ([], "")


async def test_with_every_node_full_boards_stay_where_they_are_and_are_read(site):
    board = await (await site.api.create()).fill(30)
    table = site.table(board)
    for name in site.nodes:
        await site.redis(name, "CONFIG", "SET", "maxmemory", 1)
    await eventually(lambda: all(node.problem for node in site.backends.nodes.by_name.values()))
    await asyncio.sleep(1.5)
    reply = await board.rank("p29")
    assert (reply.entry.rank, reply.board.stale, site.table(board)) == (1, False, table)
    for name in site.nodes:
        await site.redis(name, "CONFIG", "SET", "maxmemory", 0)
    assert (await board.submit("p0", 100)).results[0].score == 100
    assert (await board.rank("p0")).entry.rank == 1
