"""A clock that jumps: it is doubted, and what it did where it was believed is undone."""

import time
from unittest.mock import AsyncMock

import httpx
import pytest

from rankband import clock as clocks
from rankband.clock import DAY_US, DOUBT_SECONDS, SECOND_US, GuardedClock, to_datetime
from rankband.ledger import Ledger
from rankband.ledger.clock import LocalClock
from rankband.ledger.sqlite.database import SqliteDatabase
from rankband_cli.local import programs

from faults.faketime import SkewablePostgres
from support.clusters import cluster
from support.harness import StillClock, event, eventually, micros, refused, running
from support.marks import long_on_a_cluster
from support.servers import PASSWORD, Process, sql, url_of

DAY, HOUR = 86_400, 3_600
TODAY, NOON = "2026-08-03", micros("2026-08-03T12:00Z")


@pytest.fixture
def steady(monkeypatch):
    """A steady clock that the test moves, in seconds."""
    seconds = [0]
    monkeypatch.setattr(clocks, "steady_clock", lambda: seconds[0] * SECOND_US)
    return seconds


# Each step is the time, how far off the source and the witness are, and how far off the result is.
LATER = 1 + DOUBT_SECONDS
STORIES = {
    "drift": [(1, 1, None, 1), (2, -1, None, -1)],
    "ahead for a moment": [(1, DAY, None, 0), (19, DAY, None, 0), (20, 0, None, 0)],
    "behind for a moment": [(1, -DAY, None, 0), (20, 0, None, 0)],
    "corrected for good, or a paused machine": [(1, HOUR, None, 0), (LATER, HOUR, None, HOUR)],
    "each jump must last": [(1, DAY, None, 0), (99, HOUR, None, 0), (LATER, HOUR, None, 0)],
    "believed, undone at once, and doubted again": [
        (1, DAY, None, 0),
        (LATER, DAY, None, DAY),
        (LATER + 1, 0, None, 0),
        (LATER + 2, DAY, None, 0),
    ],
    "another machine denies it": [(1, 0, 0, 0), (2, DAY, 0, 0), (HOUR, DAY, 0, 0)],
    "another machine knew it all along": [(1, 0, HOUR, 0), (2, HOUR, HOUR, HOUR)],
    "a witness on the same machine": [
        (1, 0, 0, 0),
        (2, DAY, DAY, 0),
        (LATER + 1, DAY, DAY, DAY),
    ],
    "only the witness is wrong": [(1, 0, DAY, 0), (2, 0, -DAY, 0), (3, DAY, -DAY, 0)],
}


@pytest.mark.parametrize("story", STORIES)
def test_which_jumps_are_believed(story, steady):
    clock = GuardedClock()
    clock.offset = NOON
    for steady[0], source, witness, expected in STORIES[story]:
        clock.follow(NOON + source * SECOND_US, None if witness is None else NOON + witness * 10**6)
        assert clock() == NOON + (steady[0] + expected) * SECOND_US
        assert clock.doubt == (source - expected) * SECOND_US


@pytest.fixture
def skew(monkeypatch):
    """How many seconds this process's own clock is off."""
    seconds, true_time_ns = [0], time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: true_time_ns() + seconds[0] * 10**9)
    return seconds


def off_by(clock):
    return round(clock() / SECOND_US - time.time())


@pytest.mark.parametrize(
    ("pulses", "at_start", "believed", "then"),
    [
        ([-9 * DAY], 0, 0, 0),
        ([-9], DAY, DAY, 0),
        ([-HOUR], -DAY, -HOUR, 0),
        ([-60, DAY], 0, 0, 0),
    ],
    ids=["down for days", "while it is ahead", "while it is behind", "after it was believed"],
)
async def test_a_start(pulses, at_start, believed, then, skew, tmp_path):
    ledger, clock = Ledger([SqliteDatabase(tmp_path / "ledger")]), LocalClock()
    try:
        for seconds in pulses:
            await ledger.boards.keep_pulse(0, clock() + seconds * SECOND_US)
        skew[0] = at_start
        await clock.start(ledger.servers.home)
    finally:
        await ledger.close()
    for skew[0], expected in ((at_start, believed), (0, then)):
        await clock.synchronize()
        assert abs(off_by(clock) - expected) <= 1


async def warnings_of(api):
    return " ".join((await api.GetStatus()).warnings)


async def check_that_a_jump_is_doubted(site, move_clock, meanwhile=None):
    # A zone in which it is about noon, so that no day really ends.
    zone = f"Etc/GMT{time.gmtime().tm_hour - 12:+}"
    rules = {"operator": "OPERATOR_LATEST", "grace": {"seconds": 0}, "time_zone": zone}
    board = await site.api.create(periods=["PERIOD_DAILY", "PERIOD_SEASON"], season_days=1, **rules)
    today = (await board.submit("a", 1)).results[0].board.period
    for seconds, way in ((DAY, "ahead"), (-DAY, "back")):
        await move_clock(seconds)

        async def is_noticed(way=way):
            return f"jumped 86,400 seconds {way}" in await warnings_of(site.api)

        await eventually(is_noticed)
        await site.let_the_leader_work()
        assert await board.states() == {today: "LIVE", "season-1": "LIVE"}
        assert (await board.submit("a", 2)).results[0].board.period == today
        assert abs(off_by(site.backends.clock)) <= 1
        async with httpx.AsyncClient(trust_env=False) as client:
            metrics = (await client.get(f"http://127.0.0.1:{site.http_port}/metrics")).text
        assert (
            round(float(metrics.split("\nrankband_clock_jump_seconds ")[1].split()[0])) == seconds
        )
        if seconds > 0:
            with refused("UNAVAILABLE", "not trusted yet"):
                await board.submit("a", 9, at=site.backends.clock() + DAY_US)
            await site.api.ErasePlayer(player_id="gone")
            if meanwhile:
                await meanwhile()
    await move_clock(0)

    async def is_over():
        return not await warnings_of(site.api)

    await eventually(is_over)
    await board.submit("a", 3)
    assert not (await board.submit("gone", 1, at=site.backends.clock())).duplicate
    assert await board.listing() == [("a", 1, 3), ("gone", 2, 1)]


async def test_serve_doubts_a_jump(tmp_path, skew):
    async def move_clock(seconds):
        skew[0] = seconds
        await site.backends.clock.synchronize()

    async with running(tmp_path, nodes=1) as site:
        await check_that_a_jump_is_doubted(site, move_clock)


@pytest.mark.long
async def test_a_cluster_doubts_a_jump_of_postgres_and_agrees_on_the_time(
    servers, tmp_path, skew, monkeypatch
):
    program, small = await programs.find_postgres_programs(), {"shared_buffers": "16MB"}
    home = Process(SkewablePostgres(program, tmp_path / "postgres", PASSWORD, small))
    shared = servers.shared

    async def with_that_home(kind, number=0):
        return home if (kind, number) == ("postgres", 0) else await shared(kind, number)

    async def move_clock(seconds):
        home.server.skew_clock(seconds)

    async def meanwhile():
        [(its_time,)] = await sql(url_of(home), "SELECT now()")
        assert (its_time - to_datetime(site.backends.clock())).total_seconds() > DAY - 60
        # A router starts on PostgreSQL's own machine, and another wakes from a long pause.
        skew[0] = DAY
        newcomer = await site.add_router()
        skew[0] = 0
        paused = site.backends.clock
        paused.offset -= HOUR * SECOND_US
        await paused.synchronize()
        for one in (newcomer.router.backends.clock, paused, site.leader.backends.clock):
            assert abs(one() - paused()) < SECOND_US / 2
            assert abs(off_by(one)) <= 1
        assert "ledger server 1" in await warnings_of(newcomer.api)

    monkeypatch.setattr(servers, "shared", with_that_home)
    try:
        await home.server.wait_until_up()
        async with cluster(servers, tmp_path, nodes=2) as site:
            await check_that_a_jump_is_doubted(site, move_clock, meanwhile)
    finally:
        await home.stop()


@pytest.fixture
def site(shared_site):
    """It believes its clock, as 0.4.0 did."""
    return shared_site


async def move(site, seconds):
    await site.move_clock(NOON + seconds * SECOND_US)
    await site.let_the_leader_work()


@long_on_a_cluster
async def test_a_period_that_has_not_ended_is_reopened(site):
    rules = {"season_days": 1, "regions": ["eu", "na"], "partitions": 2}
    board = await site.api.create(periods=["PERIOD_DAILY", "PERIOD_SEASON"], **rules)
    await board.submit_all([event("a", 5, "first", region="eu"), event("d", 3)])
    await move(site, 2 * DAY)
    assert await board.states() == {TODAY: "FROZEN", "season-1": "FROZEN"}
    assert (await board.of(TODAY).top()).board.frozen

    async with site.occupied(site.leader.workers.reopenings):
        await site.move_clock(NOON + 20 * SECOND_US)
        with refused("UNAVAILABLE", "being reopened"):
            await board.submit("a", 1)
    await site.let_the_leader_work()
    reply = await board.submit("a", 1, region="eu")
    assert [(one.score, one.rank) for one in reply.results] == [(6, 1)] * 4
    assert (await board.submit("a", 5, match="first")).duplicate
    await board.submit("d", 4, region="na")
    for period in ("daily", "season"):
        assert await board.of(period).listing() == [("d", 1, 7), ("a", 2, 6)]
        assert await board.of(period, "eu").listing() == [("a", 1, 6)]
        assert not (await board.of(period).top()).board.frozen
        assert await board.of(period).problems() == []

    await move(site, 13 * HOUR)
    assert (await board.states())[TODAY] == "FROZEN"
    assert await board.of(TODAY).listing() == [("d", 1, 7), ("a", 2, 6)]
    assert await board.of(TODAY).problems() == []
    await site.api.DeleteLeaderboard(leaderboard=board.name, force=True)


async def test_a_ledger_that_was_harmed_earlier_mends_as_each_period_comes(tmp_path):
    clock = StillClock(f"{TODAY}T12:00Z")
    async with running(tmp_path, nodes=1, clock=clock) as site:
        board = await site.api.create(periods=["PERIOD_DAILY"])
        for days in (1, 2):
            await board.submit("a", days)
            await move(site, days * DAY)
    clock.now = NOON + 60 * SECOND_US
    async with running(tmp_path, nodes=1, clock=clock) as site:
        board = board.through(site.api)
        for days, score in ((0, 11), (1, 12)):
            await move(site, days * DAY + 60)
            assert (await board.submit("a", 10)).results[0].score == score
        assert await board.states() == {TODAY: "FROZEN", "2026-08-04": "LIVE"}
        assert len(list(tmp_path.glob("archive/*/*/*.parquet"))) == 1


async def test_latest_does_not_keep_a_score_from_the_future(site):
    board = await site.api.create(operator="OPERATOR_LATEST")
    await site.move_clock(NOON + DAY_US)
    await board.submit_all([event("a", 1), event("b", 1)])
    await site.move_clock(NOON + 20 * SECOND_US)
    timed = {"match": "timed", "at": NOON + 19 * SECOND_US}
    await board.submit("a", 2)
    await board.submit("b", 3, **timed)
    assert (await board.submit("b", 3, **timed)).duplicate
    await board.submit_all([event("b", 9, at="2020-01-01T00:00Z")], backfill=True)
    assert await board.listing() == [("b", 1, 3), ("a", 2, 2)]
    # Just before the wrong time comes round.
    await site.move_clock(NOON + DAY_US - 60 * SECOND_US)
    await board.submit("a", 4, match="last")
    assert await board.listing() == [("a", 1, 4), ("b", 2, 3)]
    # This folds the player's events again.
    await site.api.VoidScore(leaderboard=board.name, player_id="a", match_id="last")
    assert await board.listing() == [("b", 1, 3), ("a", 2, 2)]


@long_on_a_cluster
async def test_a_player_who_was_erased_in_the_future_can_play_again(site):
    board, old = await site.api.create(), {"match": "old", "at": NOON}
    await board.submit("erased", 5, **old)
    await site.move_clock(NOON + DAY_US)
    await site.api.ErasePlayer(player_id="erased")
    for seconds in (20, DAY - 1):
        await site.move_clock(now := NOON + seconds * SECOND_US)
        assert not (await board.submit("erased", 1, at=now)).duplicate
        assert (await board.submit("erased", 5, **old)).duplicate
    assert await board.listing() == [("erased", 1, 2)]


@long_on_a_cluster
async def test_seasons_that_began_in_the_future_begin_now(site, monkeypatch):
    rules = {"periods": ["PERIOD_SEASON", "PERIOD_DAILY"], "grace": {"seconds": 1}}
    rolled = await site.api.create(**rules)
    skipped = await site.api.create(season_days=1, **rules)
    await rolled.submit("a", 1, only_periods=["season"])
    await site.move_clock(NOON + 2 * DAY_US)
    created = await site.api.create(**rules)
    await site.api.Rollover(leaderboard=rolled.name, period="season-1")
    await site.api.Rollover(leaderboard=skipped.name, period="season-3")
    await site.leader.upkeep.request_due()
    await move(site, 20)
    for board, season in ((rolled, "season-2"), (skipped, "season-4"), (created, "season-1")):
        reply = await board.submit("b", 1)
        assert [(r.board.period, r.score) for r in reply.results] == [(season, 1), (TODAY, 1)]
    await move(site, 22)
    assert (await rolled.states())["season-1"] == "FROZEN"
    assert (await skipped.of("season-1").top()).board.frozen

    # Tomorrow's bands are planned tonight, and not when the wrong time comes round.
    monkeypatch.setattr("coordinator.balancing.stage_next_period", stage := AsyncMock())
    await move(site, 12 * HOUR - 60)
    planned = {call.args[0].leaderboard.name for call in stage.await_args_list}
    assert planned == {rolled.name, skipped.name, created.name}


@long_on_a_cluster
async def test_a_clock_that_has_lost_its_setting_moves_no_season(site):
    board = await site.api.create(periods=["PERIOD_SEASON"], season_days=7)
    await board.submit("a", 1)
    await move(site, -NOON // SECOND_US + DAY)
    await move(site, 20)
    assert (await board.top()).board.ends_at.ToMicroseconds() == NOON + 7 * DAY_US
