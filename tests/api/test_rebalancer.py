"""What the leader does about bands by itself."""

import random
from collections import Counter

import pytest

from support.harness import event, micros
from support.marks import long_on_a_cluster, long_unless

MINUTE = 60 * 10**6


@pytest.fixture
def site(shared_site):
    return shared_site


async def bands_of(site, board):
    await site.let_the_leader_work()
    period = (await board.top()).board.ref.period
    boards = (await site.api.GetStatus(leaderboard=board.name)).boards
    return next(list(one.bands) for one in boards if one.ref.period == period)


def skew(bands):
    held = Counter()
    for band in bands:
        held[band.nodes[0]] += band.players
    return max(held.values()) * 3 / held.total()


async def submit(board, events):
    for start in range(0, len(events), 5000):
        assert not (await board.submit_all(events[start : start + 5000])).failures


async def play_a_day(board, day, players):
    """One point a win, so that only the times in the edges can part most players."""
    chance, midnight = random.Random(day), micros(f"{day}T00:00Z")
    times = (midnight + chance.randrange(23 * 60 * MINUTE) for _ in range(players))
    await submit(board, [event(f"p{n}", 1, at=at) for n, at in enumerate(times)])


@long_on_a_cluster
@pytest.mark.long
async def test_a_growing_board_splits_and_a_skewed_one_moves_after_a_pause(site):
    board = await (await site.api.create()).fill(10_000)
    assert len(await bands_of(site, board)) == 1
    await board.submit("one more", 5)
    split = await bands_of(site, board)
    assert (len(split), round(skew(split), 2)) == (3, 1)

    await submit(board, [event(f"star{n}", 10**6 + n) for n in range(9_000)])
    await site.move_clock(site.backends.clock() + MINUTE - 1)
    assert skew(await bands_of(site, board)) > 1.9
    await site.move_clock(site.backends.clock() + 1)
    assert skew(await bands_of(site, board)) < 1.01
    assert await board.problems() == []


@long_on_a_cluster
async def test_a_skew_that_cannot_be_mended_does_not_thrash(site):
    board = await site.api.create()
    await submit(board, [event(f"p{n}", 1, at=0) for n in range(10_100)] + [event("x", 5)])
    assert skew(await bands_of(site, board)) > 2.9
    table = site.table(board)
    for minutes in (2, 70, 70):
        await site.move_clock(site.backends.clock() + minutes * MINUTE)
        await board.submit("x", 1)
        await site.let_the_leader_work()
        assert site.table(board) is table


@long_on_a_cluster
async def test_the_daily_job_stages_bands_that_fit_the_next_day(site):
    board = await site.api.create(periods=["PERIOD_DAILY"])
    await site.move_clock("2026-08-03T23:10Z")
    await play_a_day(board, "2026-08-03", 12_000)
    await site.move_clock("2026-08-03T23:30Z")
    await site.let_the_leader_work()
    await site.move_clock("2026-08-04T23:10Z")
    # Too few to set off a rebalance, so these are the staged bands.
    await play_a_day(board, "2026-08-04", 3_000)
    bands = await bands_of(site, board)
    assert len(bands) == 3
    assert skew(bands) < 1.1


async def test_an_operators_plan_waits_for_the_next_period_and_outranks_the_daily_job(site):
    board = await (await site.api.create(periods=["PERIOD_DAILY"])).fill(700)
    await site.api.Rebalance(board=board.ref, bands=9, dry_run=True)
    staged = await site.api.Rebalance(board=board.ref, bands=7)
    assert (staged.staged, len(await bands_of(site, board))) == (True, 1)
    await site.move_clock("2026-08-03T23:45Z")
    await site.let_the_leader_work()

    await site.move_clock("2026-08-04T12:00Z")
    assert (await board.submit("first", 0)).results[0].rank == 1
    assert [band.nodes for band in await bands_of(site, board)] == [b.nodes for b in staged.after]

    await site.move_clock("2026-08-04T23:45Z")
    await site.let_the_leader_work()
    await site.move_clock("2026-08-05T12:00Z")
    await board.submit("first", 0)
    assert len(await bands_of(site, board)) == 1


@pytest.mark.parametrize(("players", "staged", "bands"), [(100, 0, 1), (100, 5, 5), (12_000, 0, 3)])
@long_unless(lambda kind, staged: kind == "embedded" or staged)
async def test_a_rollover_reports_the_bands_that_the_next_season_has(site, players, staged, bands):
    board = await (await site.api.create(periods=["PERIOD_SEASON"])).fill(players)
    if staged:
        await site.api.Rebalance(board=board.ref, bands=staged)
    reply = await site.api.Rollover(leaderboard=board.name, period="season-1")
    assert len(reply.bands) == bands
    assert list(reply.bands) == await bands_of(site, board)
    assert [band.worst_score for band in reply.bands[:-1]] == [
        b.best_score for b in reply.bands[1:]
    ]
