"""Listing jobs, and cancelling them."""

import asyncio
import re

import pytest

from coordinator import generations
from coordinator.leader.freezing import Freezer
from rankband.errors import Unavailable
from rankband.ledger.players.moderation import Moderation

from support.harness import command, event, eventually, refused, rows_in

DAY = "2026-08-03"


@pytest.fixture
def site(shared_site):
    return shared_site


async def listed(site, condition):
    async def holds():
        jobs[:] = (await site.api.ListJobs()).jobs
        return condition(jobs)

    jobs = []
    await eventually(holds)
    return jobs


def never_ending(monkeypatch, owner, name, and_then=True):
    """The step does its work, if `and_then`, and hangs."""
    original, reached = getattr(owner, name), asyncio.Event()

    async def hang(*arguments, **more):
        monkeypatch.setattr(owner, name, original)
        if and_then:
            await original(*arguments, **more)
        reached.set()
        await asyncio.Future()

    monkeypatch.setattr(owner, name, hang)
    return reached


async def test_a_running_job_and_a_waiting_one_are_listed_and_cancelled(site, monkeypatch):
    board = await (await site.api.create(id="game")).fill(50)
    loaded = never_ending(monkeypatch, generations, "load")
    rebuilding = site.api.Rebuild(board=board.ref)
    await loaded.wait()
    verifying = site.api.Verify(board=board.ref)
    jobs = await listed(site, lambda jobs: len(jobs) == 2 and jobs[0].HasField("running"))
    assert [(j.kind, j.board.leaderboard, j.board.period, j.HasField("running")) for j in jobs] == [
        ("rebuild", "game", "all", True),
        ("verify", "game", "all", False),
    ]
    first = await site.api.ListJobs(limit=1)
    second = await site.api.ListJobs(limit=1, page_token=first.next_page_token)
    assert ([j.id for j in (*first.jobs, *second.jobs)], second.next_page_token) == (
        [job.id for job in jobs],
        "",
    )
    for job, call in ((jobs[1], verifying), (jobs[0], rebuilding)):
        await site.api.CancelJob(id=job.id)
        with refused("ABORTED", f"job {job.id} has been cancelled"):
            await call
    for id in (jobs[0].id, 0, 2**63 - 1):
        with refused("NOT_FOUND", "or it has ended"):
            await site.api.CancelJob(id=id)
    await site.let_the_leader_work()
    assert (len(await site.generations()), await board.problems()) == (1, [])
    assert not (await site.api.ListJobs()).jobs


async def test_a_cancelled_rebuild_leaves_a_frozen_board_as_it_was(site, monkeypatch):
    board = await (await site.api.create(periods=["PERIOD_DAILY"])).fill(3)
    await site.move_clock("2026-08-04T12:00Z")
    await site.let_the_leader_work()
    put_back = never_ending(monkeypatch, Freezer, "_publish", and_then=False)
    rebuilding = site.api.Rebuild(board=board.of(DAY).ref)
    await put_back.wait()
    await site.api.CancelJob(id=(await site.api.ListJobs()).jobs[0].id)
    with refused("ABORTED"):
        await rebuilding
    await site.let_the_leader_work()
    assert (await rows_in(site.ledger, "standings"), len(await board.of(DAY).rows())) == ([], 3)


async def test_a_failing_erasure_says_why_and_can_be_cancelled_and_made_again(site, monkeypatch):
    board = await site.api.create()
    await board.submit_all([event("going", 2), event("staying", 1)])

    async def fail(*_):
        raise Unavailable("it does not work")

    with monkeypatch.context() as patch:
        patch.setattr(Moderation, "erase_events", fail)
        erasing = site.api.ErasePlayer(player_id="going")
        [job] = await listed(site, lambda jobs: jobs and jobs[0].problem)
        assert (job.kind, job.player_id, job.problem) == ("erase", "going", "it does not work")
        table = (await command(site, "jobs", "list")).stdout
        assert re.search(rf"{job.id} +erase +going +failing +it does not work", table)
        await command(site, "jobs", "cancel", job.id)
        with refused("ABORTED"):
            await erasing
        await site.let_the_leader_work()
    assert not site.leader.workers.failures
    assert len(await board.listing()) == 2
    await site.api.ErasePlayer(player_id="going")
    assert await board.listing() == [("staying", 1, 1)]
