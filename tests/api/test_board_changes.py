"""What a router keeps of a board that freezes, reopens or is deleted while calls are under way."""

import asyncio
from dataclasses import replace

import pytest

from rankband.ledger.catalog.feed import Changes
from rankband.model.boards import State
from shard_router.write.commit_queue import Writer

from support.harness import StillClock, eventually, running

DAY = "2026-08-03"


@pytest.fixture
async def site(tmp_path):
    async with running(tmp_path, nodes=1, clock=StillClock(f"{DAY}T12:00Z")) as site:
        yield site


async def freeze(site):
    await site.move_clock("2026-08-04T00:15Z")
    await site.let_the_leader_work()


async def test_a_commit_that_ends_after_its_board_froze_leaves_nothing(site, monkeypatch):
    board = (await (await site.api.create(periods=["PERIOD_DAILY"])).fill(3)).of(DAY)
    _, inner = site.inside(board)
    index, committed, frozen = Writer._index, asyncio.Event(), asyncio.Event()

    async def index_late(*arguments):
        committed.set()
        await frozen.wait()
        return await index(*arguments)

    monkeypatch.setattr(Writer, "_index", index_late)
    call = asyncio.create_task(board.submit("late", 9))
    await committed.wait()
    await freeze(site)
    frozen.set()
    assert (await call).results[0].score == 9
    await eventually(lambda: inner.id not in [one.board.id for one in site.router.live_boards()], 5)
    top = await board.top()
    assert (top.board.frozen, top.entries[0].player_id) == (True, "late")


async def test_a_call_that_comes_after_its_leaderboard_was_deleted_leaves_nothing(site):
    board = await (await site.api.create()).fill(3)
    leaderboard, inner = site.inside(board)
    await site.api.DeleteLeaderboard(leaderboard=board.name, force=True)
    site.router.writer(leaderboard)
    site.router.live(leaderboard, inner)
    assert (site.router._writers, list(site.router.live_boards())) == ({}, [])


async def test_a_board_that_is_live_again_is_not_read_from_its_archive(site):
    board = (await (await site.api.create(periods=["PERIOD_DAILY"])).fill(3)).of(DAY)
    leaderboard, inner = site.inside(board)
    await freeze(site)
    asked = leaderboard, leaderboard.calendar.named(DAY), ""
    frozen = await site.router.reader(asked)
    assert await site.router.reader(asked) is frozen
    reopened = replace(inner, state=State.LIVE, revision=1)
    # As a commit from before the freeze leaves it.
    old = site.router.live(leaderboard, inner)
    site.router._note_changes(Changes(False, {}, [reopened], {}, {}, []))
    assert (frozen.source.is_outdated, old.is_gone) == (True, True)
    assert await site.router.reader(asked) is not frozen
