import asyncio

import pytest

from support.harness import StillClock, event, eventually, micros, refused, running, timestamp
from support.marks import long_on_a_cluster

EVERY_KIND = [f"PERIOD_{kind}" for kind in ("DAILY", "WEEKLY", "MONTHLY", "SEASON", "ALL_TIME")]


@pytest.fixture
def site(shared_site):
    return shared_site


def results(reply):
    return [(r.board.period, "late" if r.too_late else (r.score, r.rank)) for r in reply.results]


async def test_one_event_counts_in_every_period_by_its_game_time(site):
    board = await site.api.create(periods=EVERY_KIND)
    names = ["2026-08-03", "2026-W32", "2026-08", "season-1", "all"]
    assert results(await board.submit("a", 5)) == [(name, (5, 1)) for name in names]
    await site.move_clock("2026-08-04T00:10Z")
    assert results(await board.submit("a", 1))[:2] == [("2026-08-04", (1, 1)), ("2026-W32", (6, 1))]
    in_grace = await board.submit("b", 2, at="2026-08-03T23:59:59.999999Z")
    assert results(in_grace)[0] == ("2026-08-03", (2, 2))

    today, yesterday = (await board.top()).board, (await board.of("2026-08-03").top()).board
    assert (today.ref.period, today.total_players) == ("2026-08-04", 1)
    assert today.ends_at.ToMicroseconds() == micros("2026-08-05T00:00Z")
    assert (yesterday.total_players, yesterday.frozen) == (2, False)
    for kind in ("all", "season"):
        assert not (await board.of(kind).top()).board.HasField("ends_at")


async def test_the_rush_that_opens_a_board_gets_right_ranks(site):
    board = await site.api.create(periods=["PERIOD_DAILY"])

    async def play(delay):
        await asyncio.sleep(delay)
        return results(await board.submit("only player", 1))[0][1]

    assert sorted(await asyncio.gather(*(play(n / 2000) for n in range(40)))) == [
        (score, 1) for score in range(1, 41)
    ]


async def test_a_new_york_day_of_23_hours(tmp_path):
    async with running(tmp_path, clock=StillClock("2022-03-14T04:00Z")) as site:
        rules = {"time_zone": "America/New_York", "grace": {"seconds": 86_400}}
        board = await site.api.create(periods=["PERIOD_DAILY"], **rules)
        times = ["13T04:59:59", "13T05:00:00", "14T03:59:59", "14T04:00:00"]
        await board.submit_all([event(at, 1, at=f"2022-03-{at}Z") for at in times])
        assert [row.player for row in await board.of("2022-03-13").rows()] == times[1:3]


async def test_after_the_grace_an_event_counts_only_where_it_still_can(site):
    board = await site.api.create(periods=["PERIOD_DAILY", "PERIOD_ALL_TIME"])
    await board.submit("a", 5, match="early")
    await site.move_clock("2026-08-04T00:15Z")
    late = {"match": "late", "at": "2026-08-03T20:00Z"}
    for duplicate in (False, True):
        reply = await board.submit("b", 9, **late)
        assert (reply.duplicate, results(reply)) == (
            duplicate,
            [("2026-08-03", "late"), ("all", (9, 1))],
        )
    events = [event("c", 1), event("c", 1, at="2020-01-01T00:00Z"), event("b", 9, **late)]
    assert (await board.submit_all(events)).too_late_indexes == [1]
    with refused("FAILED_PRECONDITION", "played_at", "2026-08-03"):
        await board.submit("d", 1, at="2026-08-03T20:00Z", only_periods=["daily"])

    await site.let_the_leader_work()
    retry = await board.submit("a", 5, match="early")
    assert (retry.duplicate, results(retry)) == (True, [("2026-08-03", (5, 1)), ("all", (5, 2))])
    assert await board.states() == {"2026-08-04": "LIVE", "2026-08-03": "FROZEN", "all": "LIVE"}
    assert await board.of("2026-08-03").listing() == [("a", 1, 5)]


async def test_only_periods(site):
    board = await site.api.create(periods=EVERY_KIND)
    reply = await board.submit("a", 900, match="m", only_periods=["all", "weekly", "all"])
    assert results(reply) == [("2026-W32", (900, 1)), ("all", (900, 1))]
    assert results(await board.submit("a", 900, match="m")) == results(reply)
    with refused("ALREADY_EXISTS", "only_periods"):
        await board.submit("a", 900, match="m", only_periods=["daily"])
    assert await board.listing() == []


async def test_an_overflow_on_one_board_counts_on_none(site):
    board = await site.api.create(periods=["PERIOD_DAILY", "PERIOD_ALL_TIME"])
    await board.submit("a", 2**63 - 1, only_periods=["all"])
    with refused("OUT_OF_RANGE"):
        await board.submit("a", 1)
    assert await board.listing() == []
    await site.move_clock("2026-08-05T00:00Z")
    await site.let_the_leader_work()
    assert await board.of("2026-08-03").listing() == []
    assert await board.of("2026-08-03").problems() == []


async def test_a_period_that_nobody_played_is_empty(site):
    board = await site.api.create(periods=EVERY_KIND)
    for period, frozen in [("1999-12-31", True), ("daily", False), ("season-7", False)]:
        top, rank = await board.of(period).top(), await board.of(period).rank("a", neighbors=1)
        assert (list(top.entries), top.board.frozen, rank.HasField("entry")) == ([], frozen, False)
    await board.submit("a", 1)
    assert await board.listing() == [("a", 1, 1)]
    with refused("FAILED_PRECONDITION", "1999-12-31"):
        await board.of("1999-12-31").rebuild()


async def test_a_token_stays_in_its_period_over_midnight_and_freezing(site):
    board = await (await site.api.create(periods=["PERIOD_DAILY"])).fill(9)
    first = await board.top(limit=3)
    for moment in ("2026-08-04T00:01Z", "2026-08-04T01:00Z"):
        await site.move_clock(moment)
        await site.let_the_leader_work()
        page = await board.of("daily").top(limit=3, page_token=first.next_page_token)
        assert (page.board.ref.period, page.entries[0].player_id) == ("2026-08-03", "p5")
    assert page.board.frozen
    with refused("INVALID_ARGUMENT", "2026-08-03"):
        await board.of("2026-08-04").top(page_token=first.next_page_token)


async def test_six_week_seasons(tmp_path):
    async with running(tmp_path, clock=StillClock("2026-01-04T12:00Z")) as site:
        start = timestamp(micros("2026-01-05T00:00Z"))
        board = await site.api.create(periods=["PERIOD_SEASON"], season_start=start, season_days=42)
        with refused("FAILED_PRECONDITION", "before"):
            await board.submit("eager", 1)
        with refused("FAILED_PRECONDITION", "not started"):
            await site.api.Rollover(leaderboard=board.name, period="season-1")
        await site.move_clock("2026-02-15T23:59:59Z")
        await board.fill(50)
        await board.rebalance(6)
        rows = await board.rows()
        await site.move_clock("2026-02-16T00:00Z")
        assert (await board.top()).board.ref.period == "season-2"
        await site.move_clock("2026-02-16T00:15Z")
        await site.let_the_leader_work()
        assert await board.of("season-1").rows() == rows
        assert await site.redis_keys() == []


async def test_a_rollover_is_one_boundary_for_every_partition_and_safe_to_retry(tmp_path):
    async with running(tmp_path) as site:
        board = await site.api.create(periods=["PERIOD_SEASON"], partitions=4, grace={"seconds": 0})
        seasons, done = {}, asyncio.Event()

        async def play(name):
            for number in range(100_000):
                was_done = done.is_set()
                [result] = (await board.submit(f"{name}-{number}", 1)).results
                seasons[f"{name}-{number}"] = result.board.period
                if was_done:
                    assert result.board.period == "season-2"
                    return

        async with asyncio.TaskGroup() as group:
            for name in range(8):
                group.create_task(play(name))
            await eventually(lambda: len(seasons) > 100)
            for _ in range(2):
                reply = await site.api.Rollover(leaderboard=board.name, period="season-1")
                assert reply.current_period == "season-2"
            done.set()
        await site.let_the_leader_work()
        assert await board.states() == {"season-2": "LIVE", "season-1": "FROZEN"}
        old, new = await board.of("season-1").rows(), await board.of("season-2").rows()
        boundary = (await board.of("season-1").top()).board.ends_at.ToMicroseconds()
        assert max(row.at for row in old) < boundary <= min(row.at for row in new)
        assert {row.player for row in old} == {p for p in seasons if seasons[p] == "season-1"}
        assert len(old) + len(new) == len(seasons)


@long_on_a_cluster
async def test_bad_rollovers(site):
    seasons, plain = await site.api.create(periods=["PERIOD_SEASON"]), await site.api.create()
    for board, period, status, phrase in [
        (plain, "season-1", "FAILED_PRECONDITION", "no seasons"),
        (seasons, "", "INVALID_ARGUMENT", "period"),
        (seasons, "season", "INVALID_ARGUMENT", "period"),
        (seasons, "season-x", "INVALID_ARGUMENT", "season-x"),
        (seasons, "season-2", "FAILED_PRECONDITION", "not started"),
    ]:
        with refused(status, phrase):
            await site.api.Rollover(leaderboard=board.name, period=period)
    for number in (1, 2):
        reply = await site.api.Rollover(leaderboard=seasons.name, period=f"season-{number}")
        assert reply.current_period == f"season-{number + 1}"


async def test_two_periods_end_while_the_service_is_down(tmp_path):
    clock = StillClock("2026-08-02T23:00Z")
    async with running(tmp_path, clock=clock) as site:
        board = await site.api.create(periods=["PERIOD_DAILY", "PERIOD_WEEKLY"])
        await board.submit("a", 1)
    clock.now = micros("2026-08-04T09:00Z")
    async with running(tmp_path, clock=clock) as site:
        board = board.through(site.api)
        await site.move_clock("2026-08-04T09:14Z")
        await site.let_the_leader_work()
        for day in ("02", "03"):
            queued = await board.submit("b", 2, at=f"2026-08-{day}T23:30Z")
            assert not any(result.too_late for result in queued.results)
        await site.move_clock("2026-08-04T09:15Z")
        await site.let_the_leader_work()
        assert await board.of("2026-W31").listing() == [("b", 1, 2), ("a", 2, 1)]
        listed = (await site.api.ListBoards(leaderboard=board.name)).boards
        frozen = {b.ref.period: (b.players, b.revision) for b in listed if b.archive_file}
        assert frozen == {"2026-08-02": (2, 0), "2026-08-03": (1, 0), "2026-W31": (2, 0)}
        assert len(list(tmp_path.glob("archive/*/*/*.parquet"))) == 3


async def test_boards_are_listed_latest_first_in_pages(site):
    board = await site.api.create(periods=["PERIOD_DAILY", "PERIOD_ALL_TIME"])
    for day in (3, 4, 5):
        await site.move_clock(f"2026-08-0{day}T12:00Z")
        await board.fill(day)
    await site.let_the_leader_work()
    first = await site.api.ListBoards(leaderboard=board.name, limit=3)
    rest = await site.api.ListBoards(leaderboard=board.name, page_token=first.next_page_token)
    assert [(b.ref.period, b.players) for b in [*first.boards, *rest.boards]] == [
        ("2026-08-05", 5),
        ("2026-08-04", 4),
        ("2026-08-03", 3),
        ("all", 5),
    ]
    assert first.boards[0].starts_at == first.boards[1].ends_at
    assert len((await site.api.ListBoards(leaderboard=board.name, kind="daily")).boards) == 3
    with refused("INVALID_ARGUMENT", "weekly"):
        await site.api.ListBoards(leaderboard=board.name, kind="weekly")


async def test_a_clock_that_was_far_ahead_leaves_no_lasting_harm(timed_site):
    board = await timed_site.api.create(periods=["PERIOD_DAILY"])
    await board.submit("before", 1)
    for moment in ("2027-08-03T12:00Z", "2026-08-03T12:01Z"):
        timed_site.backends.clock.now = micros(moment)
        assert results(await board.submit(moment, 2))[0][0] == moment[:10]
        for server in range(len(timed_site.ledger.servers.all)):
            await timed_site.leader.keep_pulse(server)
        await timed_site.let_the_leader_work()
    await timed_site.move_clock("2026-08-04T00:15Z")
    await timed_site.let_the_leader_work()
    assert await board.states() == {"2026-08-03": "FROZEN", "2027-08-03": "LIVE"}
    assert len(await board.of("2026-08-03").rows()) == 2


@long_on_a_cluster
async def test_a_rollover_does_not_wait_for_a_busy_leader(site):
    board = await (await site.api.create(periods=["PERIOD_SEASON"])).fill(3)
    async with site.occupied(site.leader.workers.jobs):
        reply = await site.api.Rollover(leaderboard=board.name, period="season-1")
    assert (reply.current_period, len(reply.bands)) == ("season-2", 1)
