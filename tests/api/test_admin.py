import asyncio

import pytest

from rankband.ledger.jobs import JobKind

from support.harness import Board, event, eventually, refused, running
from support.marks import long_on_a_cluster


async def test_creating_fills_in_defaults_and_can_be_repeated(api):
    made = (await api.CreateLeaderboard(leaderboard={"id": "é / 1"})).leaderboard
    assert (made.operator, made.order, made.ties, made.periods) == (1, 1, 1, [1])
    assert (made.time_zone, made.partitions, made.public) == ("UTC", 1, False)
    assert (await api.CreateLeaderboard(leaderboard=made)).leaderboard == made
    assert (await api.GetLeaderboard(leaderboard="é / 1")).leaderboard == made
    with refused("ALREADY_EXISTS", "operator, public"):
        await api.create(id="é / 1", operator="OPERATOR_BEST", public=True)


@pytest.mark.parametrize(
    ("rules", "status", "phrases"),
    [
        ({"id": ""}, "INVALID_ARGUMENT", ["leaderboard.id", "128"]),
        ({"id": "x" * 129}, "INVALID_ARGUMENT", ["leaderboard.id", "128"]),
        ({"id": "two\nlines"}, "INVALID_ARGUMENT", ["control"]),
        ({"operator": 9}, "INVALID_ARGUMENT", ["operator"]),
        ({"subscore_order": 9}, "INVALID_ARGUMENT", ["subscore_order"]),
        ({"decimals": 19}, "INVALID_ARGUMENT", ["decimals", "18"]),
        ({"partitions": 257}, "INVALID_ARGUMENT", ["partitions", "256"]),
        ({"time_zone": "Mars/Olympus"}, "INVALID_ARGUMENT", ["Mars/Olympus"]),
        ({"time_zone": "../../etc/passwd"}, "INVALID_ARGUMENT", ["time_zone"]),
        ({"periods": ["PERIOD_DAILY"] * 2}, "INVALID_ARGUMENT", ["periods", "twice"]),
        ({"grace": {"seconds": -1}}, "INVALID_ARGUMENT", ["grace", "30 days"]),
        ({"periods": [5], "season_days": 3661}, "INVALID_ARGUMENT", ["season_days", "3,660"]),
        ({"periods": [5], "season_start": {"seconds": 2**60}}, "INVALID_ARGUMENT", ["start"]),
        ({"season_days": 42}, "INVALID_ARGUMENT", ["season_days"]),
        ({"regions": ["eu", "eu"]}, "INVALID_ARGUMENT", ["regions", "twice"]),
        ({"regions": [""]}, "INVALID_ARGUMENT", ["regions"]),
        ({"tiers": [{"name": "a", "top_percent": 101}]}, "INVALID_ARGUMENT", ["top_percent"]),
        (
            {"tiers": [{"name": "a"}, {"name": "b", "rank": 1}]},
            "INVALID_ARGUMENT",
            ["'b'", "never"],
        ),
        (
            {"tiers": [{"name": n, "score": int(n)} for n in "12"]},
            "INVALID_ARGUMENT",
            ["best first"],
        ),
    ],
)
@long_on_a_cluster
async def test_bad_rules(api, rules, status, phrases):
    with refused(status, *phrases):
        await api.create(**{"id": "bad", **rules})
    with refused("NOT_FOUND"):
        await api.GetLeaderboard(leaderboard="bad")


@long_on_a_cluster
async def test_listing_is_paged_by_id(shared_site):
    for name in "cabed":
        await shared_site.api.create(id=name)
    names, token = [], ""
    for _ in range(3):
        page = await shared_site.api.ListLeaderboards(limit=2, page_token=token)
        names.append([rules.id for rules in page.leaderboards])
        token = page.next_page_token
    assert (names, token) == ([["a", "b"], ["c", "d"], ["e"]], "")


async def test_a_new_tie_rule_shows_at_once(api):
    board = await api.create()
    await board.submit_all([event(player, 1) for player in "abc"])
    await board.rebalance(3)
    for ties, ranks in [("SHARED", [1, 1, 1]), ("EARLIEST", [1, 2, 3]), ("SHARED", [1, 1, 1])]:
        await api.UpdateLeaderboard(
            leaderboard={"id": board.name, "ties": f"TIES_{ties}", "public": True},
            update_mask={"paths": ["ties"]},
        )
        assert [rank for _, rank, _ in await board.listing()] == ranks
        assert (await board.submit("c", 0)).results[0].rank == ranks[-1]
    assert not (await api.GetLeaderboard(leaderboard=board.name)).leaderboard.public


@pytest.mark.parametrize("paths", [[], ["operator"], ["public", "decimals"], ["*"]])
@long_on_a_cluster
async def test_rules_that_standings_depend_on_cannot_change(api, paths):
    board = await api.create()
    with refused("INVALID_ARGUMENT", "update_mask"):
        await api.UpdateLeaderboard(leaderboard={"id": board.name}, update_mask={"paths": paths})


async def test_a_recreated_leaderboard_starts_afresh(api):
    board = await api.create()
    await board.submit_all([event(f"p{n}", n, match="m") for n in range(20)])
    token = (await board.top()).next_page_token
    with refused("FAILED_PRECONDITION", "force"):
        await api.DeleteLeaderboard(leaderboard=board.name)
    await api.DeleteLeaderboard(leaderboard=board.name, force=True)
    with refused("NOT_FOUND"):
        await board.top()
    await api.create(id=board.name)
    assert not (await board.top()).entries
    assert not (await board.submit("p1", 1, match="m")).duplicate
    with refused("INVALID_ARGUMENT", "deleted"):
        await board.top(page_token=token)


async def test_deleting_frees_the_nodes_and_the_ledger_even_during_a_job(shared_site):
    board = await (await shared_site.api.create()).fill(10_000)
    await board.rebalance(6)
    inside = shared_site.inside(board)
    job = asyncio.create_task(board.problems())
    await eventually(lambda: shared_site.is_running("verify"))
    await shared_site.api.DeleteLeaderboard(leaderboard=board.name, force=True)
    with refused("NOT_FOUND", "deleted"):
        await job

    async def nothing_is_left():
        return not await shared_site.redis_keys() and not await shared_site.ledger.standings.count(
            *inside
        )

    await eventually(nothing_is_left)


async def test_a_rebalance_reports_even_bands_and_drops_the_old_ones(shared_site):
    board = await (await shared_site.api.create()).fill(600)
    old = shared_site.table(board).generation
    planned = await board.rebalance(6, dry_run=True)
    assert len((await shared_site.api.GetStatus()).boards[0].bands) == 1
    done = await board.rebalance(6)
    planned.ClearField("plan")
    assert done == planned
    assert [(b.best_score, b.worst_score, b.players) for b in done.before] == [(599, 0, 600)]
    assert [(b.best_score, b.worst_score, b.players) for b in done.after] == [
        (599 - 100 * n, 500 - 100 * n, 100) for n in range(6)
    ]
    assert len({band.nodes[0] for band in done.after[:3]}) == 3
    status = await shared_site.api.GetStatus(leaderboard=board.name)
    assert (status.ready, status.boards[0].players, status.boards[0].bands) == (
        True,
        600,
        done.after,
    )

    async def old_keys_are_gone():
        return old not in await shared_site.generations()

    await eventually(old_keys_are_gone)


async def test_bad_jobs(api):
    board = await api.create()
    assert len((await board.rebalance(12)).after) == 1
    with refused("INVALID_ARGUMENT", "bands", "4,096"):
        await board.rebalance(4097)
    with refused("NOT_FOUND"):
        await Board(api, "nope").rebuild()


async def test_a_job_outlives_its_caller(shared_site):
    board = await (await shared_site.api.create()).fill(10_000)
    call = shared_site.api.Rebalance(board=board.ref, bands=5, now=True)
    await eventually(lambda: shared_site.is_running("rebalance"))
    call.cancel()
    await eventually(lambda: shared_site.table(board).band_count == 5)


async def test_bands_and_waiting_jobs_outlive_a_restart_on_other_nodes(tmp_path):
    async with running(tmp_path) as site:
        board = await (await site.api.create()).fill(100)
        await board.rebalance(7)
        edges, rows = site.table(board).edges, await board.rows()
        site.leader.workers.jobs.free_workers = 0
        [job] = await site.ledger.jobs.add([site.inside(board)[1].id], JobKind.REBUILD, b"")
    async with running(tmp_path, nodes=2) as site:
        assert await site.ledger.jobs.results([job], lambda: None) != [b""]
        assert (site.table(board).edges, site.table(board).nodes) == (edges, ("node-1", "node-2"))
        assert await board.through(site.api).rows() == rows
