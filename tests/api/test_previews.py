"""A rebalance that is confirmed does what its dry run showed, or nothing."""

import asyncio
import json

import pytest

from support.harness import command, event, eventually, refused
from support.marks import long_on_a_cluster

pytestmark = long_on_a_cluster


@pytest.fixture
async def board(shared_site):
    return await (await shared_site.api.create(periods=["PERIOD_SEASON"])).fill(600)


async def test_the_previewed_edges_are_used_though_scores_have_moved(shared_site, board):
    preview = await board.rebalance(6, dry_run=True)
    await board.submit_all([event(f"new{n}", 1000 + n) for n in range(300)])
    for _ in "once", "and as a retry":
        done = await board.rebalance(6, plan=preview.plan)
        assert done.after[1:] == preview.after[1:]
        assert done.after[0].players == preview.after[0].players + 300
    assert shared_site.table(board).band_count == 6
    assert await board.problems() == []
    [entry] = (await shared_site.api.ListAudit(limit=1)).entries
    assert "plan" not in json.loads(entry.details)


async def test_a_preview_that_no_longer_holds_is_refused(shared_site, board):
    api = shared_site.api

    async def refuses(why, change=None, bands=6):
        plan = (await board.rebalance(6, dry_run=True)).plan
        if change:
            await change()
        before = (await board.rebalance(1, dry_run=True)).before
        with refused("FAILED_PRECONDITION", why):
            await board.rebalance(bands, plan=plan)
        assert (await board.rebalance(1, dry_run=True)).before == before

    async def create_again():
        await api.DeleteLeaderboard(leaderboard=board.name, force=True)
        await (await api.create(id=board.name, periods=["PERIOD_SEASON"])).fill(600)

    await refuses("is not the preview's", bands=1)
    await refuses("has been rebalanced", lambda: board.rebalance(3))
    await refuses("another leaderboard", create_again)
    await refuses("a new period", lambda: api.Rollover(leaderboard=board.name, period="season-1"))
    await refuses("grown from 0 players to 1,001", lambda: board.fill(1001))


async def test_the_command_does_what_it_asked_about_or_nothing(shared_site, board, monkeypatch):
    loop = asyncio.get_running_loop()

    async def roll_over():
        await shared_site.api.Rollover(leaderboard=board.name, period="season-1")

    def hesitate(*_):
        asyncio.run_coroutine_threadsafe(roll_over(), loop).result()

    monkeypatch.setattr("rankband_cli.commands.operations.will_ask", lambda yes: True)
    monkeypatch.setattr("rankband_cli.commands.operations.confirm", hesitate)
    result = await command(shared_site, "rebalance", board.name, "--bands", 6, "--now", status=1)
    assert "a new period has begun" in result.output


async def test_a_damaged_plan_is_refused(board):
    plan = (await board.rebalance(6, dry_run=True)).plan
    for damaged in plan[:-8], plan[:20] + plan[24:], "é", "AAAA":
        with refused("INVALID_ARGUMENT", "plan is damaged"):
            await board.rebalance(6, plan=damaged)


@pytest.mark.long
async def test_a_plan_for_the_most_bands_fits_in_a_call(shared_site):
    board = await shared_site.api.create(grouping="GROUPING_ONLY")
    await board.submit_all([event(f"p{n}", n, groups=[f"g{n}"]) for n in range(5000)])
    preview = await board.rebalance(4096, dry_run=True)
    assert (await board.rebalance(4096, plan=preview.plan)).after == preview.after


@pytest.mark.parametrize("kind", ["cluster"])
async def test_a_preview_is_refused_once_a_node_has_been_added(site):
    board = await (await site.api.create()).fill(600)
    plan = (await board.rebalance(6, dry_run=True)).plan
    await site.api.AddNode(name="node-4", address=(await site.add_node_server("node-4")).address)
    await eventually(lambda: len(site.leader.backends.placement.candidates()) == 4)
    with refused("FAILED_PRECONDITION", "the nodes have changed"):
        await board.rebalance(6, plan=plan)
