"""Several routers and coordinators, and what they do when ZooKeeper or the ledger is out."""

import asyncio
import time

import grpc
import pytest

from band_rebalancer import load as loading
from coordinator.generations import Generations
from rankband import limits
from rankband.errors import Unavailable
from rankband.index import replicas
from rankband.index.replicas import shared_by
from rankband.model.layouts import layout_name
from shard_router.write import forwarding

from support.clusters import cluster
from support.harness import Board, StillClock, event, eventually, paused, refused
from support.servers import sql, url_of

PLAYERS = [f"p{n}" for n in range(24)]


@pytest.fixture
def kind():
    return "cluster"


def note_commits(router):
    """The partitions that a router commits from now on."""
    partitions, commit = set(), router.backends.ledger.commit

    def noting(leaderboard, partition, *rest, **named):
        partitions.add(partition)
        return commit(leaderboard, partition, *rest, **named)

    router.backends.ledger.commit = noting
    return partitions


async def test_what_one_router_acknowledges_the_other_shows_at_once(site):
    async with site.second_router() as other:
        key = await site.api.CreateKey(role="ROLE_WRITE")
        board = await site.api.create(periods=["PERIOD_SEASON", "PERIOD_ALL_TIME"], partitions=4)
        boards = [board, board.through(other.with_key(key.secret))]
        for number, player in enumerate(PLAYERS, 1):
            writer, reader = boards[number % 2], boards[1 - number % 2]
            if number == 12:
                await site.api.Rollover(leaderboard=board.name, period="season-1")
            await reader.top()
            [result, _] = (await writer.submit(player, number)).results
            top = await reader.top()
            assert (top.entries[0].player_id, top.board.ref) == (player, result.board)
            assert (await reader.rank(player)).entry.rank == result.rank == 1
        await site.api.DeleteLeaderboard(leaderboard=board.name, force=True)
        with refused("NOT_FOUND"):
            await boards[1].top()
        await site.api.RevokeKey(id=key.key.id)
        with refused("UNAUTHENTICATED"):
            await boards[1].top()


@pytest.mark.parametrize("stale_role", ["writer", "reader"])
async def test_a_router_that_has_not_heard_of_a_switch_misses_no_write(
    site, monkeypatch, stale_role
):
    board = await (await site.api.create()).fill(20)
    deaf = await site.add_router()
    await board.through(deaf.api).rank("p0")
    deaf.router.backends.topology.on_record = lambda *_: None
    for router in (site.router, deaf.router):
        monkeypatch.setattr(router.peers, "preferred", lambda *_: None)
        monkeypatch.setattr(router.following, "_on_heads", lambda _: None)
    # The leader dies between the switch and stopping the old generation.
    monkeypatch.setattr("coordinator.generations.replicas", Unhelpful())
    monkeypatch.setattr("coordinator.generations.catch_up", nothing)
    boards = [board.through(deaf.api), board]
    writer, reader = boards if stale_role == "writer" else boards[::-1]
    for round in range(1, 6):
        await board.rebalance(round + 1)
        await writer.submit("p0", 100)
        assert (await reader.rank("p0")).entry.score == 100 * round


async def nothing(*_):
    pass


class Unhelpful:
    retire, shared_by = staticmethod(nothing), staticmethod(shared_by)


async def test_each_partition_is_committed_by_its_preferred_router(site, monkeypatch):
    # Or on a busy machine the sender gives up, and commits a partition itself.
    monkeypatch.setattr("shard_router.write.forwarding._DEADLINE_SECONDS", 30)
    second = await site.add_router()
    await eventually(lambda: len(site.backends.topology.members) == 3)
    ours, theirs = note_commits(site.router), note_commits(second.router)
    board = await site.api.create(partitions=32, periods=["PERIOD_DAILY", "PERIOD_ALL_TIME"])
    events = [event(f"p{n}", 2**63 - 1 - n, "m") for n in range(500)]
    assert (await board.submit_all(events)).accepted == 500
    assert (ours | theirs, ours & theirs, bool(ours and theirs)) == (set(range(32)), set(), True)

    events = [event(f"p{n}", 2**63 - 1 - n, "m") for n in range(20)]
    events += [event(f"p{n}", 1_000) for n in range(20)] + [
        event(f"p{n}", 0, "m") for n in range(20)
    ]
    events += [event(f"q{n}", 1, at="2020-01-01T00:00Z") for n in range(20)]
    reply = await board.through(second.api).submit_all(events, return_results=True)
    assert [(r.duplicate, r.results[1].rank) for r in reply.results[:20]] == [
        (True, n + 1) for n in range(20)
    ]
    codes = [grpc.StatusCode[name].value[0] for name in ("OUT_OF_RANGE", "ALREADY_EXISTS")]
    assert [failure.code for failure in reply.failures] == [codes[0]] * 20 + [codes[1]] * 20
    assert list(reply.too_late_indexes) == list(range(60, 80))
    assert not ours & theirs

    await second.stop()
    assert (await board.submit_all([event(f"q{n}", 1) for n in range(500)])).accepted == 500
    assert len(ours) == 32


async def test_only_routers_may_forward(site):
    call = site.api.channel.unary_unary(f"/{forwarding.SERVICE}/{forwarding.METHOD}")
    digest = site.backends.topology.me.token_digest
    for metadata in (
        [],
        [(forwarding.TOKEN_HEADER, digest)],
        [("authorization", f"Bearer {site.api.key}")],
    ):
        with refused("UNAUTHENTICATED"):
            await call(b"", metadata=metadata)


async def test_a_read_only_router_has_no_way_to_write(site):
    board = await (await site.api.create()).fill(3)
    for url in site.urls:
        await sql(
            url, f"ALTER DATABASE {url.split('/')[-1]} SET default_transaction_read_only = on"
        )
    public = await site.add_router(read_only=True, admin_key=None)
    assert await board.through(public.api).listing() == await board.listing()
    forward = public.api.channel.unary_unary(f"/{forwarding.SERVICE}/{forwarding.METHOD}")
    for call in (
        public.api.SubmitScore,
        public.api.SubmitScores,
        public.api.GetStatus,
        public.api.CreateKey,
    ):
        with refused("UNIMPLEMENTED"):
            await call()
    with refused("UNIMPLEMENTED"):
        await forward(b"")
    await eventually(lambda: len(site.backends.topology.members) == 3)
    routers = (await site.api.GetStatus()).cluster.routers
    assert sorted((one.read_only, bool(one.address)) for one in routers) == [
        (False, True),
        (True, False),
    ]


async def test_the_next_leader_finishes_a_job_and_drops_what_the_last_left(site, monkeypatch):
    board, claim, began = await (await site.api.create()).fill(100), replicas.claim, asyncio.Event()
    await site.add_coordinator(name="second")

    async def claim_and_hang(*arguments):
        monkeypatch.setattr(loading.replicas, "claim", claim)
        await claim(*arguments)
        began.set()
        await asyncio.Future()

    monkeypatch.setattr(loading.replicas, "claim", claim_and_hang)
    job = asyncio.create_task(board.rebalance(5))
    await began.wait()
    await site.redis("node-1", "SET", "rb:unlisted:node-1:meta", "not ours to drop")
    await site.coordinators[0].stop()
    assert len((await job).after) == 5
    assert (await site.api.GetStatus()).cluster.leader == "second"
    await site.let_the_leader_work()
    assert await site.generations() == {site.table(board).generation, "unlisted"}


async def test_a_load_that_was_overtaken_is_never_switched_to(site, monkeypatch):
    board, claim = await (await site.api.create()).fill(100), replicas.claim
    deposed = Generations(site.backends, *site.inside(board))

    async def claim_and_be_overtaken(*arguments):
        monkeypatch.setattr(loading.replicas, "claim", claim)
        await board.rebalance(5)
        return await claim(*arguments)

    monkeypatch.setattr(loading.replicas, "claim", claim_and_be_overtaken)
    with pytest.raises(Unavailable):
        await deposed.rebuild()
    assert (site.table(board).band_count, await board.problems()) == (5, [])


async def test_a_leader_takes_its_term_back_from_a_coordinator_that_was_paused(site):
    board = await (await site.api.create()).fill(10)
    await (await site.add_coordinator()).backends.ledger.begin_term()
    assert len((await board.rebalance(3)).after) == 3


@pytest.mark.long
async def test_without_zookeeper_all_goes_on_and_a_wiped_one_is_filled_again(servers, tmp_path):
    clock = StillClock("2026-08-03T12:00Z")
    async with cluster(servers, tmp_path, clock, own=["zookeeper"]) as site:
        board = await (await site.api.create(periods=["PERIOD_ALL_TIME", "PERIOD_DAILY"])).fill(50)
        await board.rebalance(6)
        table, name = site.table(board), layout_name(*site.inside(board))
        await site.api.AddNode(name="new", address=(await site.add_node_server("new")).address)
        await eventually(lambda: site.table(board) is not table)
        table = site.table(board)
        site.zookeeper.kill()
        await eventually(lambda: not site.leader)

        latecomer = await site.add_router()
        await site.move_clock("2026-08-04T00:01Z")
        assert [result.rank for result in (await board.submit("p0", 99)).results] == [1, 1]
        assert await board.through(latecomer.api).of("daily").listing() == [("p0", 1, 99)]
        assert (await (await latecomer.api.create()).submit("a", 1)).results[0].rank == 1
        status = (await site.api.GetStatus()).cluster
        assert (status.zookeeper_up, status.leader) == (False, "")

        await site.zookeeper.restart(wiped=True)
        records = site.backends.topology.records
        await eventually(lambda: len(site.backends.topology.members) == 3 and len(records) == 5)
        assert table.generation.encode() in records[name].value
        assert b'"new"' in records["nodes"].value
        assert site.table(board) is table
        assert len((await board.rebalance(4)).after) == 4


@pytest.mark.long
async def test_without_the_ledger_reads_go_on_and_writes_are_unavailable(servers, tmp_path):
    async with cluster(servers, tmp_path, own=["postgres"]) as site:
        board = await (await site.api.create(partitions=2)).fill(20)
        await board.rebalance(4)
        rows, unused = await board.rows(), board.through((await site.add_router()).api)
        for server in site.postgres:
            server.kill()
        with refused("UNAVAILABLE", "ledger server"):
            await board.submit("p0", 100, match="m")
        for unknown in (Board(site.api, "perhaps new"), board.through(site.api.with_key("new"))):
            with refused("UNAVAILABLE", "does not know"):
                await unknown.submit("p0", 1)
        site.nodes["node-1"].kill()
        assert await board.rows() == await unused.rows() == rows

        async def says_it_cannot_be_sure():
            replies = await board.top(), await board.rank("p3"), await board.ranks(["p3"])
            return all(reply.board.stale for reply in replies)

        await eventually(says_it_cannot_be_sure)
        assert await board.rows() == rows
        assert False in (await site.api.GetStatus()).cluster.ledger_servers_up

        for server in site.postgres:
            await server.restart()
        assert (await board.submit("p0", 100, match="m")).results[0].rank == 1

        async def is_sure_again():
            return not (await unused.top()).board.stale

        await eventually(is_sure_again)
        assert (await unused.top()).entries[0].player_id == "p0"


@pytest.mark.long
async def test_a_ledger_that_is_set_back_takes_the_nodes_and_routers_with_it(servers, tmp_path):
    async with cluster(servers, tmp_path, own=["postgres"]) as site:

        async def offline(statements):
            for server, url in zip(site.postgres, site.urls, strict=True):
                name = url.split("/")[-1]
                await sql(url_of(server), f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
                await server.restart()
                for statement in statements:
                    await sql(url_of(server), statement.format(name))

        board = await (await site.api.create(partitions=2)).fill(20)
        rows = await board.rows()
        await offline(
            ["CREATE DATABASE backup TEMPLATE {}", "ALTER DATABASE {} ALLOW_CONNECTIONS true"]
        )
        for player in PLAYERS:
            await board.submit(player, 100)
        await board.rebalance(5)
        lost = await (await site.api.create(id="lost")).fill(5)
        await offline(["DROP DATABASE {}", "ALTER DATABASE backup RENAME TO {}"])

        async def is_set_back():
            try:
                return await board.rows() == rows
            except grpc.aio.AioRpcError:
                return False

        await eventually(is_set_back)
        with refused("NOT_FOUND"):
            await lost.top()
        # It gets the ids that the lost one had.
        heir = await site.api.create(id="heir", order="ORDER_LOW_FIRST")
        assert (await heir.submit("a", 1)).results[0].rank == 1
        assert await Board(site.api, "heir").listing() == [("a", 1, 1)]
        assert (await board.submit("p0", 50)).results[0].rank == 1
        assert await board.problems() == []


async def test_a_cluster_keeps_the_time_of_its_ledger(servers, tmp_path, monkeypatch):
    true_time_ns = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: true_time_ns() + 3600 * 10**9)
    async with cluster(servers, tmp_path) as site:
        board = await site.api.create()
        await board.submit("p", 1)
        [row] = await board.rows()
        assert abs(row.at * 1000 - true_time_ns()) < 60 * 10**9


async def test_keys_that_no_layout_has_go_unless_they_are_another_ledgers(servers, tmp_path):
    async with cluster(servers, tmp_path) as site:
        board = await (await site.api.create()).fill(5)
        await site.settle(board)
        own = set(await site.redis_keys())
        strays = [f"rb:{site.backends.owner}00ff:node-1:{name}" for name in ("meta", "b0", "d7")]
        for key in (*strays, "rb:12345678-00ff:node-1:meta"):
            await site.redis("node-1", "SET", key, "x")
        await site.redis("node-1", "CLIENT", "KILL", "TYPE", "normal")

        async def swept():
            return set(await site.redis_keys()) == own | {b"rb:12345678-00ff:node-1:meta"}

        await eventually(swept)
        assert await board.problems() == []


async def test_what_a_deposed_leader_writes_after_a_sweep_is_soon_removed(
    servers, tmp_path, monkeypatch
):
    monkeypatch.setattr("coordinator.leader.housekeeping._FIRST_SWEEP_PAUSE_SECONDS", 0.1)
    async with cluster(servers, tmp_path) as site:
        await site.leader.housekeeping.sweep_nodes()
        await site.redis("node-1", "SET", f"rb:{site.backends.owner}00ff:node-1:meta", "x")

        async def swept():
            return not await site.redis_keys()

        await eventually(swept, seconds=120)


async def test_a_job_says_that_nobody_leads_and_is_done_later(servers, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LEADERLESS_SECONDS", 0.5)
    async with cluster(servers, tmp_path) as site:
        board = await (await site.api.create()).fill(50)
        await site.coordinators[0].stop()
        with refused("UNAVAILABLE", "no coordinator leads"):
            await board.rebalance(3)
        await site.add_coordinator()
        await eventually(lambda: site.table(board).band_count == 3)


@pytest.mark.long
async def test_a_frozen_board_is_stale_too_while_the_ledger_is_silent(servers, tmp_path):
    """It may have been corrected meanwhile."""
    async with cluster(servers, tmp_path, own=["postgres"]) as site:
        board = await (await site.api.create(periods=["PERIOD_SEASON"], grace={})).fill(3)
        await site.api.Rollover(leaderboard=board.name, period="season-1")
        first = board.of("season-1")

        async def is_frozen():
            return (await board.states())["season-1"] == "FROZEN"

        await eventually(is_frozen)
        await site.router.catalog.refresh()
        await first.top()
        with paused(site.postgres[0]):
            await asyncio.sleep(1.05)
            replies = await first.top(), await first.rank("p0"), await first.rank("p0", neighbors=1)
            assert [(one.board.frozen, one.board.stale) for one in replies] == [(True, True)] * 3
            with refused("UNAVAILABLE", "does not answer"):
                await board.submit("p", 1)


async def test_a_rollover_knows_of_the_last_one_whatever_the_feed_has_brought(servers, tmp_path):
    async with cluster(servers, tmp_path) as site, site.second_router() as other:
        board = await site.api.create(periods=["PERIOD_SEASON"])
        site.router.catalog.new_heads = lambda _: asyncio.Future()
        await asyncio.sleep(0.3)
        await other.Rollover(leaderboard=board.name, period="season-1")
        reply = await site.api.Rollover(leaderboard=board.name, period="season-2")
        assert reply.current_period == "season-3"
