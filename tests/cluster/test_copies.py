"""Two copies of every band: where they lie, and what happens when nodes come and go."""

import asyncio
import time
from contextlib import asynccontextmanager
from itertools import accumulate

import pytest

from band_rebalancer import load as loading
from coordinator import generations
from coordinator.leader.board_runner import BoardRunner
from rankband.index import replicas
from rankband.index.apply import send_batches
from shard_router import live_board

from support.clusters import cluster
from support.harness import event, eventually, paused, refused

PLAYERS = [f"p{n}" for n in range(200)]


@pytest.fixture
async def site(servers, tmp_path):
    async with cluster(servers, tmp_path, nodes=4, index={"replace_after_seconds": 1.5}) as site:
        yield site


async def banded(site, players=200, bands=8):
    board = await (await site.api.create(partitions=2)).fill(players)
    await board.rebalance(bands)
    return board


@asynccontextmanager
async def under_load(board):
    """No call may fail, be stale or be wrong."""
    done = asyncio.Event()

    async def play(player):
        score = (await board.rank(player)).entry.score
        while not done.is_set():
            step = 150 if score < 100 else -149
            score += step
            [result] = (await board.submit(player, step)).results
            assert (result.score, result.rank > 0) == (score, True)
            own, top = await board.rank(player, neighbors=2), await board.top()
            everyone = await board.ranks(PLAYERS)
            assert (own.entry.score, len(top.entries), len(everyone.entries)) == (score, 10, 200)
            assert not any(reply.board.stale for reply in (own, top, everyone))

    async with asyncio.TaskGroup() as group:
        for player in PLAYERS[:3]:
            group.create_task(play(player))
        await asyncio.sleep(0.2)
        yield
        await asyncio.sleep(0.2)
        done.set()


async def reads_by_node(site, read):
    async def lookups():
        stats = [await site.redis(node, "INFO", "commandstats") for node in site.nodes]
        return [one.get("cmdstat_zrank", {"calls": 0})["calls"] for one in stats]

    before = await lookups()
    for player in PLAYERS:
        await read(player)
    return dict(
        zip(site.nodes, (b - a for a, b in zip(before, await lookups(), strict=True)), strict=True)
    )


@pytest.mark.long
async def test_copies_are_in_different_zones_and_reads_spread_or_stay_near(servers, tmp_path):
    async with cluster(servers, tmp_path, nodes=4, zones="aabb") as site:
        board, small = await banded(site), await (await site.api.create()).fill(200)
        for band in (await site.api.GetStatus(leaderboard=board.name)).boards[0].bands:
            assert sorted(node in ("node-1", "node-2") for node in band.nodes) == [False, True]
        assert sorted((await reads_by_node(site, small.rank)).values()) == [0, 0, 100, 100]
        async with site.second_router(zone="b") as near_b:

            async def reads_stay_near():
                reads = await reads_by_node(site, board.through(near_b).rank)
                return (reads["node-1"] + reads["node-2"], sum(reads.values())) == (0, 200)

            # A new router reads from whichever copies it has reached so far.
            await eventually(reads_stay_near)


@pytest.mark.parametrize("fault", ["killed", "paused"])
@pytest.mark.long
async def test_a_dead_node_costs_no_call_and_is_replaced(site, fault):
    board, node = await banded(site), site.nodes["node-2"]
    async with under_load(board):
        node.kill() if fault == "killed" else node.pause()
        await eventually(lambda: "node-2" not in site.table(board).nodes)
        assert site.table(board).copies == 2
        assert await board.problems() == []
        node.resume() if fault == "paused" else await node.restart()
        await eventually(lambda: "node-2" in site.table(board).nodes)
    assert await board.problems() == []

    async def only_one_generation_is_left():
        return await site.generations() == {site.table(board).generation}

    await eventually(only_one_generation_is_left)


@pytest.mark.long
async def test_a_node_that_is_soon_back_is_loaded_where_it_was(servers, tmp_path):
    async with cluster(servers, tmp_path) as site:
        board = await banded(site)
        table = site.table(board)
        async with under_load(board):
            site.nodes["node-1"].kill()
            newcomer = await site.api.create()
            assert (await newcomer.submit("a", 1)).results[0].rank == 1
            [status] = (await site.api.GetStatus(leaderboard=board.name)).boards
            assert [share.node for share in status.shares if not share.serving] == ["node-1"]
            await site.nodes["node-1"].restart()
            await site.settle(board)
        assert (site.table(board), await board.problems()) == (table, [])


@pytest.mark.long
async def test_nodes_are_added_drained_and_removed_under_load(site):
    board, api = await (await site.api.create()).fill(11_000), site.api
    await eventually(lambda: site.table(board).band_count > 1)
    small = [await (await api.create()).fill(3) for _ in range(4)]
    await board.submit_all([event(player, 0) for player in PLAYERS])

    async def is_empty(name):
        return not next(one for one in (await api.ListNodes()).nodes if one.name == name).boards

    async with under_load(board):
        await api.AddNode(name="new", address=(await site.add_node_server("new")).address)
        await eventually(lambda: "new" in site.table(board).nodes)
        with refused("FAILED_PRECONDITION", "drain it first"):
            await api.RemoveNode(name="node-1")
        await api.DrainNode(name="node-1")
        await eventually(lambda: is_empty("node-1"))
        await api.RemoveNode(name="node-1")
        assert await site.redis("node-1", "KEYS", "*") == []
        site.nodes["node-1"].kill()
    assert [await one.problems() for one in (board, *small)] == [[]] * 5
    # The configuration still lists the one, and has never heard of the other.
    async with site.second_router() as restarted:
        names = [node.name for node in (await restarted.ListNodes()).nodes]
    assert names == ["node-2", "node-3", "node-4", "new"]


async def test_changes_to_the_nodes_that_would_do_harm_are_refused(site):
    api, address = site.api, site.nodes["node-1"].address
    evicting = await site.add_node_server("x", more={"maxmemory-policy": "allkeys-lru"})
    locked = await site.add_node_server("y", more={"requirepass": "another"})
    unlocked = await site.add_node_server("w", more={"requirepass": ""})
    spare = await site.add_node_server("z")
    for name, where, status, complaint in [
        ("x", evicting.address, "FAILED_PRECONDITION", "must be noeviction"),
        ("y", locked.address, "FAILED_PRECONDITION", "index.password"),
        (
            "twin",
            address.replace("127.0.0.1", "localhost"),
            "ALREADY_EXISTS",
            "already the node node-1",
        ),
        ("node-1", spare.address, "ALREADY_EXISTS", f"is at {address}"),
        ("w", unlocked.address, "FAILED_PRECONDITION", "open to anyone"),
        ("a b", spare.address, "INVALID_ARGUMENT", "name"),
        ("z", f"redis://:secret@{spare.address}", "INVALID_ARGUMENT", "HOST:PORT"),
        ("z", "/tmp/socket", "INVALID_ARGUMENT", "HOST:PORT"),
    ]:
        with refused(status, complaint):
            await api.AddNode(name=name, address=where)
    with refused("NOT_FOUND"):
        await api.DrainNode(name="nobody")
    await asyncio.gather(api.DrainNode(name="node-1"), api.DrainNode(name="node-2"))
    with refused("FAILED_PRECONDITION", "too few nodes are up for 2 copies"):
        await api.DrainNode(name="node-3")
    await api.AddNode(name="node-1", address=address)
    assert [node.draining for node in (await api.ListNodes()).nodes] == [False, True, False, False]


async def test_with_every_copy_gone_scores_count_and_known_answers_are_stale(site, monkeypatch):
    monkeypatch.setattr(live_board, "READ_PATIENCE_SECONDS", 0.2)
    board = await banded(site)
    before = [await board.top(), await board.rank("p198"), await board.rank("p197", neighbors=1)]
    before.append(await board.ranks(["p196", "nobody", "p198"]))
    before[-1].ClearField("unranked_player_ids")
    await site.coordinators[0].stop()
    for name in site.table(board).nodes_of(0):
        site.nodes[name].kill()

    [result] = (await board.submit("p195", 100)).results
    assert (result.score, result.rank) == (295, 0)
    after = [await board.top(), await board.rank("p198"), await board.rank("p197", neighbors=1)]
    after.append(await board.ranks(["p196", "p198"]))
    for old, stale in zip(before, after, strict=True):
        assert (stale.board.stale, stale.board.as_of.seconds > 0) == (True, True)
        for field in ("stale", "as_of"):
            stale.board.ClearField(field)
        assert stale == old
    for read in (board.rank("p199"), board.ranks(["p199", "p198"]), board.top(offset=1)):
        with refused("UNAVAILABLE"):
            await read

    await site.add_coordinator()
    await eventually(lambda: all(map(site.backends.nodes.is_up, site.table(board).nodes)))
    top = await board.top()
    assert (top.board.stale, top.entries[0].player_id) == (False, "p195")


@pytest.mark.parametrize("fault", ["rolled back", "stuck"])
async def test_a_copy_that_is_behind_is_not_taken_for_an_idle_board(site, fault):
    board = await (await site.api.create()).fill(10)
    await site.coordinators[0].stop()
    node = site.table(board).nodes[0]
    saved = {
        key: await site.redis(node, "DUMP", key) for key in await site.redis(node, "KEYS", "*")
    }
    if fault == "stuck":
        await site.redis(node, "CONFIG", "SET", "maxmemory", 1)
    async with site.second_router() as other:
        # Written past the reading router, which hears of it only from the feed.
        [change] = (await site.commit_without_applying(board, "p0", 100)).changes
        await eventually(lambda: site.router.live(*site.inside(board)).floor == change.head)
        await asyncio.sleep(0.5)
        for key, value in saved.items() if fault == "rolled back" else ():
            await site.redis(node, "RESTORE", key, 0, value, "REPLACE")
        for _ in range(6):
            reply = await board.through(other).rank("p0")
            assert (reply.entry.rank, reply.entry.score, reply.board.stale) == (1, 100, False)


@pytest.mark.parametrize("duplicate", [False, True])
async def test_an_acknowledgement_waits_for_a_slow_copy(site, duplicate):
    board = await (await site.api.create()).fill(10)
    if duplicate:
        await site.commit_without_applying(board, "p0", 100, match="m")
    slow = site.table(board).nodes[0]
    with paused(site.nodes[slow]):
        call = asyncio.create_task(board.submit("p0", 100, match="m"))
        await asyncio.sleep(0.2)
        assert not call.done()
    assert (await call).duplicate == duplicate
    [best] = await site.redis(slow, "ZRANGE", site.root(board, slow) + "b0", 0, 0)
    assert best.endswith(b"p0")


async def test_a_node_that_may_evict_is_not_used(site):
    board = await banded(site)
    await site.redis("node-3", "CONFIG", "SET", "maxmemory-policy", "allkeys-random")
    await eventually(lambda: "node-3" not in site.table(board).nodes)
    assert "must be noeviction" in (await site.api.ListNodes()).nodes[2].problem


@pytest.mark.long
async def test_a_load_that_would_fill_a_node_is_refused(site):
    board = await banded(site, players=9_000)
    await site.let_the_leader_work()
    used = (await site.redis("node-1", "INFO", "memory"))["used_memory"]
    await site.redis("node-1", "CONFIG", "SET", "maxmemory", used + 100_000)
    with refused("FAILED_PRECONDITION", "node-1 has", "raise its maxmemory"):
        await board.rebuild()
    assert (await board.submit("p0", 10_000)).results[0].rank == 1


async def test_a_silent_node_does_not_keep_a_new_board_closed(site, monkeypatch):
    # However slow the machine, the node is never given up as down, and the writes wait.
    monkeypatch.setattr("rankband.index.node._CHECKS_UNTIL_DOWN", 1_000)
    monkeypatch.setattr("shard_router.live_board.READ_PATIENCE_SECONDS", 20)
    monkeypatch.setattr("shard_router.write.commit_queue._APPLY_PATIENCE_SECONDS", 20)
    boards = [await site.api.create(periods=["PERIOD_DAILY"]) for _ in range(4)]
    with paused(site.nodes["node-1"]):
        replies = await asyncio.gather(*(board.submit("a", 1) for board in boards))
        assert [reply.results[0].rank for reply in replies] == [1] * 4


async def test_small_commands_to_a_busy_node_share_writes_and_keep_their_order(site):
    async def reads():
        return (await site.redis("node-1", "INFO", "stats"))["total_reads_processed"]

    node, before, asked = site.backends.nodes.by_name["node-1"], await reads(), []
    for number in range(200):
        asked.append(node.send("INCRBY", "counter", number))
        # Time enough for the node to read each by itself.
        time.sleep(0.001)  # noqa: ASYNC251
    assert await asyncio.gather(*asked) == list(accumulate(range(200)))
    assert await reads() - before < 50


async def test_the_leader_and_a_router_do_not_undo_each_others_first_load(site, monkeypatch):
    loads, load, run = [], generations.load, BoardRunner.run

    async def slowly(*arguments):
        loads.append(arguments)
        await asyncio.sleep(0.5)
        await load(*arguments)

    async def after_the_router(*arguments):
        await eventually(lambda: loads)
        await run(*arguments)

    monkeypatch.setattr(generations, "_FIRST_LOAD_SECONDS", 20)
    monkeypatch.setattr(generations, "load", slowly)
    monkeypatch.setattr(BoardRunner, "run", after_the_router)
    board = await site.api.create()
    await board.submit("a", 1)
    await site.settle(board)
    assert (len(loads), (await board.rank("a")).entry.rank) == (1, 1)


async def test_a_reloaded_copy_is_not_read_before_it_has_every_acknowledged_score(
    site, monkeypatch
):
    board, change_state, seen = await (await site.api.create()).fill(10), loading._change_state, []
    table, nodes = site.table(board), site.backends.nodes

    async def write_around(*arguments):
        await board.submit(f"p{len(seen)}", 100)
        await change_state(*arguments)
        copies, _ = await replicas.sort_out(send_batches(nodes, table, []), replicas.READY)
        seen.append((arguments[-1], len({version for _, version in copies.values()})))

    monkeypatch.setattr(loading, "_change_state", write_around)
    monkeypatch.setattr(site.router.following, "_on_heads", lambda _: None)
    await site.redis(table.nodes[0], "FLUSHALL")
    await board.submit("p9", 1)
    await eventually(lambda: len(seen) == 2)
    # The copy is behind when it joins, and level with the other when it is first read.
    assert seen == [(replicas.JOINING, 2), (replicas.READY, 1)]


async def test_a_drain_ends_although_another_node_is_dead(site):
    board = await banded(site)
    site.nodes["node-3"].kill()
    await eventually(lambda: "node-3" not in site.table(board).nodes)
    await site.api.DrainNode(name="node-2")

    async def is_drained():
        return not (await site.api.ListNodes()).nodes[1].boards

    await eventually(is_drained)


async def test_a_node_that_was_replaced_by_command_stays_replaced(site):
    site.nodes["node-1"].kill()
    await eventually(lambda: not site.backends.nodes.is_up("node-1"))
    await site.api.RemoveNode(name="node-1")
    await site.api.AddNode(name="node-1", address=(await site.add_node_server("new")).address)
    async with site.second_router() as restarted:
        assert (await restarted.ListNodes()).nodes[0].address == site.nodes["new"].address


async def test_a_repair_that_does_not_fit_says_so(site):
    board = await (await site.api.create()).fill(9_000)
    node = site.table(board).nodes[0]
    await site.redis(node, "FLUSHALL", "SYNC")
    used = (await site.redis(node, "INFO", "memory"))["used_memory"]
    await site.redis(node, "CONFIG", "SET", "maxmemory", used + 500_000)
    await board.submit("p0", 1)
    await eventually(
        lambda: "raise its maxmemory" in "".join(site.backends.topology.leader.failures)
    )
