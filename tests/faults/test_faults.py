"""Things that go wrong between the ledger and the nodes."""

import asyncio

import pytest

from band_rebalancer import load as loading
from rankband.index import replicas
from rankband.index.apply import send_batches
from rankband.ledger.jobs import Job, JobKind, JobStore
from rankband.model.changes import next_cursor

from support.harness import eventually, paused, refused

EVERYONE = [(f"p{n}", 60 - n, n) for n in range(59, -1, -1)]


@pytest.fixture
def site(shared_site):
    return shared_site


@pytest.fixture
async def board(site):
    board = await (await site.api.create()).fill(60)
    await board.rebalance(6)
    return board


async def versions(site, board):
    return [
        await site.redis(n, "HGET", site.root(board, n) + "meta", "version") for n in site.nodes
    ]


async def prune_everything(site):
    for server in range(len(site.ledger.servers.all)):
        await site.ledger.standings.prune_batches(server, 2**62, pinned_boards=[])


async def is_sound(board):
    return await board.problems() == []


def during_load(monkeypatch, interfere):
    """Runs `interfere` once, after a load has taken its snapshot and claimed its shares."""
    claim = replicas.claim

    async def claim_and_interfere(*arguments):
        monkeypatch.setattr(loading.replicas, "claim", claim)
        state = await claim(*arguments)
        await interfere(*arguments)
        return state

    monkeypatch.setattr(loading.replicas, "claim", claim_and_interfere)


async def test_the_next_write_closes_a_gap(site, board):
    await site.commit_without_applying(board, "p0", 100)
    assert (await board.submit("p1", 200)).results[0].rank == 1
    assert (await board.listing())[:3] == [("p1", 1, 201), ("p0", 2, 100), ("p59", 3, 59)]
    assert await board.problems() == []


async def test_a_retry_applies_what_its_dead_router_did_not(site, board):
    await site.commit_without_applying(board, "p0", 100, match="m")
    retry = await board.submit("p0", 100, match="m")
    assert (retry.duplicate, retry.results[0].rank) == (True, 1)


async def test_the_sweeper_applies_a_batch_that_nobody_asks_about(site, board):
    await board.top()
    [change] = (await site.commit_without_applying(board, "p0", 100)).changes

    async def applied():
        return await versions(site, board) == [change.head] * 3

    await eventually(applied)
    assert (await board.top()).entries[0].player_id == "p0"


async def test_batches_repeated_reordered_or_half_applied_do_no_harm(site, board):
    commits = [await site.commit_without_applying(board, "p0", 20, f"m{n}") for n in range(3)]
    first, second, third = (commit.changes[0].batch for commit in commits)
    table, nodes = site.table(board), site.backends.nodes
    await send_batches(nodes, table, [second, first, first, third]).each()
    await send_batches(nodes, table, [second, first], table.nodes[:1]).each()
    await board.submit("p0", 1)
    assert await board.listing() == [("p0", 1, 61)] + [(p, r + 1, s) for p, r, s in EVERYONE[:-1]]
    assert await board.problems() == []


@pytest.mark.parametrize("damage", ["flushed", "killed", "scripts flushed", "dirty"])
async def test_a_damaged_node_never_reads_as_empty(site, board, damage):
    if damage == "killed":
        site.nodes["node-2"].kill()
    else:
        commands = {
            "flushed": ["FLUSHALL"],
            "scripts flushed": ["SCRIPT", "FLUSH"],
            "dirty": ["HSET", site.root(board, "node-2") + "meta", "state", "dirty"],
        }
        await site.redis("node-2", *commands[damage])
    assert len((await board.ranks([player for player, _, _ in EVERYONE])).entries) == 60
    assert await board.listing() == EVERYONE
    if site.is_cluster and damage == "killed":
        await site.nodes["node-2"].restart()
    await eventually(lambda: is_sound(board))


async def test_a_script_that_fails_halfway_leaves_nothing_to_read(site, board):
    for node in site.table(board).nodes_of(0):
        await site.redis(node, "SET", site.root(board, node) + "b0", "not a sorted set")
    await board.submit("p1", 100)
    assert await board.listing() == [("p1", 1, 101)] + [
        (p, r + (s > 1), s) for p, r, s in EVERYONE if p != "p1"
    ]


async def test_a_node_behind_the_pruned_batches_is_loaded_afresh(site, board):
    await site.commit_without_applying(board, "p0", 100)
    await prune_everything(site)
    await board.submit("p1", 200)
    assert (await board.listing())[:2] == [("p1", 1, 201), ("p0", 2, 100)]


@pytest.mark.parametrize("batches_ahead", [1, 5])
async def test_a_node_with_batches_that_the_ledger_lost_is_loaded_afresh(
    site, board, batches_ahead
):
    cursor, table = (await versions(site, board))[0], site.table(board)
    for _ in range(batches_ahead):
        cursor = next_cursor(cursor)
    for node in table.nodes_of(0):
        await site.redis(node, "HSET", site.root(board, node) + "meta", "version", cursor)
    assert (await board.submit("p0", 58)).results[0].rank in (0, 2)
    assert (await board.listing())[2] == ("p0", 2, 58)
    assert await board.problems() == []


@pytest.mark.parametrize("kind", ["embedded"])
async def test_a_stalled_node_costs_no_score_and_gives_no_wrong_answer(site, board):
    await board.top()
    with paused(site.nodes[site.table(board).nodes_of(0)[0]]):
        [result] = (await board.submit("p0", 100)).results
        assert (result.score, result.rank) == (100, 0)
        top, rank = board.top(), asyncio.create_task(board.rank("p0"))
        old = await top
        assert (old.board.stale, old.entries[0].player_id) == (True, "p59")
        assert old.board.as_of.seconds > 0
        with refused("UNAVAILABLE"):
            await rank
        assert not site.service.leader.is_ready()
    await site.service.wait_until_ready()
    top = await board.top()
    assert (top.board.stale, top.entries[0].player_id) == (False, "p0")


@pytest.mark.parametrize("job", ["rebuild", "rebalance"])
async def test_a_score_that_changes_during_a_load(site, monkeypatch, job):
    board = await site.api.create()
    await board.submit("A", 10)
    await board.submit("B", 20)

    loaded = []

    async def write_and_prune(nodes, table, *_):
        loaded.append(table)
        await board.submit("A", 20)
        for _ in range(2):
            await site.prune()

    during_load(monkeypatch, write_and_prune)
    await (board.rebuild() if job == "rebuild" else board.rebalance(2))
    assert site.table(board) is loaded[0]
    assert await board.listing() == [("A", 1, 30), ("B", 2, 20)]


@pytest.mark.parametrize("trouble", ["node flushed", "another loader"])
async def test_a_spoiled_load_is_never_switched_to(site, board, monkeypatch, trouble):
    spoiled = []

    async def spoil(nodes, table, names, version, *_):
        spoiled.append(table)
        if trouble == "node flushed":
            await site.redis("node-1", "FLUSHALL")
        else:
            await replicas.claim(nodes, table, ["node-1"], version)

    during_load(monkeypatch, spoil)
    await board.rebalance(4)
    assert site.table(board) is not spoiled[0]
    assert await board.listing() == EVERYONE
    assert await board.problems() == []


async def test_jobs_are_found_though_the_ledger_is_set_back_between_two_of_the_leaders_reads(
    site, board, monkeypatch
):
    waiting_after, was_read = JobStore.waiting_after, asyncio.Event()

    async def from_a_lost_future(*_):
        monkeypatch.setattr(JobStore, "waiting_after", waiting_after)
        async with site.leader.catalog.refreshing:
            site.leader.catalog._position = None
        was_read.set()
        return [Job(10**9, 0, JobKind.VERIFY, b"")]

    monkeypatch.setattr(JobStore, "waiting_after", from_a_lost_future)
    await was_read.wait()
    assert await asyncio.wait_for(board.problems(), 20) == []
