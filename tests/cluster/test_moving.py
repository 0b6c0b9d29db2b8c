"""Shards that are copied from node to node: to move them, to repair them, and to rebalance."""

import asyncio
import itertools
import random

import msgpack
import pytest

from band_rebalancer import copying, load
from band_rebalancer.filling import Filling
from coordinator.generations import Generations
from rankband.errors import Unavailable
from rankband.index.apply import send_batches
from rankband.index.query import Query
from rankband.index.replicas import Retired, root_of
from rankband.model.changes import START, Batch, next_cursor
from rankband.model.layouts import layout_name

from support.clusters import cluster
from support.harness import event, eventually, paused
from support.reference import as_rows

PLAYERS = 600


@pytest.fixture(scope="module")
async def shared(servers, tmp_path_factory):
    async with cluster(servers, tmp_path_factory.mktemp("data"), nodes=4) as site:
        yield site


@pytest.fixture
async def site(shared):
    yield shared
    for leaderboard in list(shared.router.catalog.leaderboards.values()):
        await shared.ledger.catalog.delete(leaderboard, True)
    await shared.let_the_leader_work()
    for name, node in shared.nodes.items():
        await shared.api.AddNode(name=name, address=node.address)
    await eventually(lambda: len(shared.leader.backends.placement.candidates()) == 4)


@pytest.fixture
async def board(site, monkeypatch):
    monkeypatch.setattr(copying, "_CHUNK_KEYS", 20)
    monkeypatch.setattr(copying, "_PLAYERS_PER_STREAM", 100)
    board = await site.api.create(partitions=2)
    await board.submit_all([event(f"p{n}", n // 7) for n in range(PLAYERS)])
    await board.rebalance(16)
    await site.let_the_leader_work()
    return board


@pytest.fixture
def ledger_loads(monkeypatch, board):
    loads, fill = [], load._fill_from_the_ledger
    monkeypatch.setattr(load, "_fill_from_the_ledger", lambda *how: loads.append(how) or fill(*how))
    return loads


def between_chunks(monkeypatch, act):
    """`act` gets the chunk's number, and runs after it has been read and before it is confirmed."""
    numbers, confirm = itertools.count(), copying.confirm

    async def acting(sent):
        await act(next(numbers))
        await confirm(sent)

    monkeypatch.setattr(copying, "confirm", acting)


def writing(board):
    rng = random.Random(1)

    async def write(number):
        if number % 3 == 0:
            players = rng.sample(range(PLAYERS + 50), 30)
            await board.submit_all([event(f"p{n}", rng.randint(-40, 40)) for n in players])

    return write


async def drain(site, board, node="node-1"):
    await site.api.DrainNode(name=node)
    await eventually(lambda: node not in site.table(board).nodes)
    await site.let_the_leader_work()


async def keys_held(site):
    """By replica and band or bucket."""
    return {key.decode() for key in await site.redis_keys() if not key.endswith(b"meta")}


async def test_few_shards_are_copied_when_a_node_leaves_and_when_it_returns(
    site, board, ledger_loads, monkeypatch
):
    old, before, sent = site.table(board), await keys_held(site), []
    send = Filling.send
    monkeypatch.setattr(Filling, "send", lambda own, steps: sent.extend(steps) or send(own, steps))
    await drain(site, board)
    table, after = site.table(board), await keys_held(site)
    assert (table.generation, len(after), ledger_loads) == (old.generation, len(before), [])
    assert len(after - before) < len(before) / 3
    assert set(sent) == set(table.replicas) - set(old.replicas)
    assert await board.problems() == []

    await site.api.AddNode(name="node-1", address=site.nodes["node-1"].address)
    await eventually(lambda: "node-1" in site.table(board).nodes)
    await site.let_the_leader_work()
    assert (len(await keys_held(site)), ledger_loads) == (len(before), [])
    assert site.table(board).generation == old.generation
    assert await board.problems() == []


@pytest.mark.parametrize("how", ["move", "repair", "rebalance"])
async def test_a_copy_made_under_writes_is_exact(site, board, ledger_loads, monkeypatch, how):
    between_chunks(monkeypatch, writing(board))
    if how == "move":
        await drain(site, board)
    elif how == "repair":
        await site.redis("node-2", "FLUSHALL")
        await board.submit("p0", 1)
        await site.settle(board)
    else:
        await board.submit_all([event(f"new{n}", n % 90) for n in range(2 * PLAYERS)])
        old = site.table(board)
        await board.rebalance(11)
        assert site.table(board).buckets > old.buckets
    assert (await board.problems(), ledger_loads) == ([], [])


@pytest.mark.parametrize("fault", ["emptied", "set back", "silent", "all emptied"])
async def test_a_source_fails_in_the_middle_of_a_copy(
    site, board, ledger_loads, monkeypatch, fault
):
    # The leaving node is a source and no target.
    keys, write = await site.redis("node-1", "KEYS", "*"), writing(board)
    saved = {key: await site.redis("node-1", "DUMP", key) for key in keys}
    await write(0)

    async def act(number):
        await write(number)
        if number != 4:
            return
        if fault == "silent":
            with paused(site.nodes["node-1"]):
                await asyncio.sleep(1.2)
        elif fault == "all emptied":
            for name in old.replicas:
                await site.redis(name, "DEL", root_of(old, name) + "meta")
        else:
            async with site.redis_client("node-1") as client, client.pipeline() as at_once:
                at_once.flushall()
                for key, value in saved.items() if fault == "set back" else ():
                    at_once.restore(key, 0, value)
                await at_once.execute()

    old = site.table(board)
    between_chunks(monkeypatch, act)
    await drain(site, board)
    await site.settle(board)
    assert (await board.problems(), bool(ledger_loads)) == ([], fault == "all emptied")


async def test_a_copy_of_batches_that_the_ledger_has_lost_is_not_used(site, board, monkeypatch):
    old, rows = site.table(board), await board.rows()
    leaderboard, inner = site.inside(board)
    head = (await site.ledger.standings.version(leaderboard, inner))[:16]
    ghosts = [leaderboard.key_format.encode(n, 0, 0) + b"ghost%d" % n for n in range(90)]

    async def act(number):
        if number == 0:
            lost = Batch(0, head, next_cursor(head), [], ghosts)
            await send_batches(site.backends.nodes, old, [lost]).each()

    between_chunks(monkeypatch, act)
    await drain(site, board)
    await site.settle(board)
    assert (await board.problems(), await board.rows()) == ([], rows)


async def test_a_replica_that_has_given_up_shards_refuses_a_router_that_has_not_heard(site, board):
    await drain(site, board)
    old = site.table(board)
    await site.api.AddNode(name="node-1", address=site.nodes["node-1"].address)
    await eventually(lambda: "node-1" in site.table(board).nodes)
    await board.submit("p0", 1)
    kept = set(old.replicas) & set(site.table(board).replicas)
    assert kept
    for name in kept:
        query = Query(site.backends.nodes, site.inside(board)[0], old, START * 2, {0: name})
        with pytest.raises(Retired):
            await query.count()
    replies = await send_batches(site.backends.nodes, old, [], kept).each()
    assert {reply[0] for reply in replies.values()} == {b"retired"}


async def test_a_leader_that_has_not_heard_of_a_move_empties_no_replica(site, board, monkeypatch):
    layout = site.backends.registry.layout(layout_name(*site.inside(board)))
    await drain(site, board)
    before, stale = await keys_held(site), Generations(site.backends, *site.inside(board))
    monkeypatch.setattr(stale, "layout", lambda: layout)
    with pytest.raises(Unavailable, match="changed by someone else"):
        await stale.repair()
    assert (await keys_held(site), await board.problems()) == (before, [])


@pytest.mark.parametrize("fault", ["none", "emptied", "restarted"])
async def test_a_large_bucket_is_copied_whole_whatever_becomes_of_its_source(
    site, monkeypatch, fault
):
    board = await (await site.api.create()).fill(5_000)
    old, ask, seen = site.table(board), Query.ask, []

    async def failing_after_a_step(query, question, given):
        answers = await ask(query, question, given)
        if question == "scan" and not seen:
            seen.extend(given)
            bucket = root_of(old, name := seen[0]) + "d0"
            if fault == "emptied":
                await site.redis(name, "FLUSHALL")
            elif fault == "restarted":
                # Only a new process orders a hash anew.
                saved = {k: await site.redis(name, "DUMP", k) for k in await keys_on(name)}
                site.nodes[name].kill()
                await site.nodes[name].restart()
                for key, value in saved.items():
                    await site.redis(name, "RESTORE", key, 0, value)
                await eventually(site.leader.backends.nodes.all_up)
                assert await site.redis(name, "HLEN", bucket) == 5_000
        return answers

    def keys_on(name):
        return site.redis(name, "KEYS", "*")

    monkeypatch.setattr(Query, "ask", failing_after_a_step)
    await board.rebalance(2)
    assert (old.buckets, len(seen), await board.problems()) == (1, 1, [])


async def test_nodes_of_0_4_are_converted_without_a_load(site, board, monkeypatch):
    table, page = site.table(board), await board.top(limit=1000)
    encode = site.inside(board)[0].key_format.encode
    counts = [0] * len(table.segment_bands)
    for entry in page.entries:
        counts[table.segment_of(encode(entry.score, 0, entry.achieved_at.ToMicroseconds()))] += 1
    monkeypatch.setattr("coordinator.generations.load", None)
    for name in table.replicas:
        meta = root_of(table, name) + "meta"
        await site.redis(name, "HSET", meta, "counts", msgpack.packb(counts))
        await site.redis(name, "HDEL", meta, "revision", "cells")
    assert await board.rows() == as_rows(page.entries)
    await site.settle(board)
    assert await board.problems() == []


@pytest.mark.long
async def test_a_visit_is_no_larger_on_a_board_of_many_bands(site):
    sizes, run = {}, site.backends.nodes.run

    def measuring(script, arguments, *more, **options):
        sent.extend(len(msgpack.packb(one)) for one in arguments.values())
        replies = run(script, arguments, *more, **options)
        answered.extend(replies._futures.values())
        return replies

    for bands in (16, 1024):
        board = await (await site.api.create()).fill(3000)
        await board.rebalance(bands)
        await site.let_the_leader_work()
        await board.top(offset=1)
        sent, answered = [], []
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(site.backends.nodes, "run", measuring)
            for number in range(0, 3000, 100):
                await board.submit(f"p{number}", 300)
                await board.rank(f"p{number + 1}")
        replies = [len(await one) for one in answered]
        sizes[bands] = sum(sent) / len(sent), max(replies)
    assert sizes[1024][0] < 1.25 * sizes[16][0]
    assert sizes[1024][1] < 1.25 * sizes[16][1]


async def test_status_says_when_a_leaderboard_needs_more_partitions(site, monkeypatch):
    monkeypatch.setattr("shard_router.admin.partitions.STANDINGS_PER_PARTITION", 5)
    monkeypatch.setattr("shard_router.admin.partitions.SMALL_BOARD", 10)
    board = await (await site.api.create()).fill(100)
    assert (await site.api.GetStatus()).warnings == []

    async def is_warned_under_writes():
        await board.fill(100)
        asking = asyncio.ensure_future(site.api.GetStatus())
        while not asking.done():
            await board.fill(100)
        return f"{board.name!r} has 1 partition," in "".join(asking.result().warnings)

    await eventually(is_warned_under_writes)
