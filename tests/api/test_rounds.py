"""Rounds, tournaments, and kinds of period that are added later."""

import asyncio
from datetime import timedelta

from support.harness import event, micros, refused, timestamp
from support.marks import long_on_a_cluster

WEEKEND = {"cron": "0 18 * * FRI", "duration": timedelta(hours=48)}
FIRST = "round-2026-08-07T18:00"


async def next_start(board):
    form = await board.api.GetFormat(leaderboard=board.name)
    return form.next_round_starts_at.ToJsonString() * form.HasField("next_round_starts_at")


async def test_a_weekend_tournament(shared_site):
    site = shared_site
    board = await site.api.create(
        schedule=WEEKEND, time_zone="America/New_York", join_required=True, max_attempts=2
    )
    for early in board.join("a"), board.submit("a", 1):
        with refused("FAILED_PRECONDITION", "the next starts at 2026-08-07T18:00:00-04:00"):
            await early
    await site.move_clock("2026-08-07T22:00Z")
    with refused("FAILED_PRECONDITION", f"has not joined {FIRST}"):
        await board.submit("a", 1)
    assert (await board.join("a")).attempts_left == 2
    assert await board.listing() == []
    for _ in range(3):
        await board.submit("a", 5, match="first")
    assert (await board.join("a")).attempts_left == 1
    await board.void("a", "first")
    racing = await asyncio.gather(*(board.submit("a", 1) for _ in range(5)), return_exceptions=True)
    assert sum(not isinstance(one, Exception) for one in racing) == 1
    with refused("FAILED_PRECONDITION", "has used all 2 attempts"):
        await board.submit("a", 1)
    assert (await board.submit("a", 5, match="first")).duplicate
    assert len((await board.history("a")).events) == 2

    await site.move_clock("2026-08-10T00:00Z")
    await site.let_the_leader_work()
    top = await board.top()
    assert (top.board.ref.period, top.board.frozen, top.entries[0].score) == (FIRST, True, 1)
    assert await next_start(board) == "2026-08-14T22:00:00Z"
    await site.move_clock("2026-08-15T00:00Z")
    assert (await board.join("a")).attempts_left == 2
    asked = {"player_id": "a", "boards": [board.ref], "earlier_periods": 5}
    assert [one.entry.rank for one in (await site.api.GetPlayerRanks(**asked)).results] == [0, 1]
    with refused("NOT_FOUND", "no round starts then"):
        await board.of("round-2026-08-08T18:00").top()


@long_on_a_cluster
async def test_between_rounds_an_event_counts_on_the_other_kinds(shared_site):
    site = shared_site
    board = await site.api.create(schedule=WEEKEND, periods=["PERIOD_ALL_TIME", "PERIOD_ROUND"])
    await site.move_clock("2026-08-09T18:05Z")
    times = ["2026-08-09T18:00Z", "2026-08-09T17:59Z", "2026-08-07T17:59Z", "2026-08-07T18:00Z"]
    reply = await board.submit_all([event("a", 1, at=at) for at in times], return_results=True)
    assert [len(one.results) for one in reply.results] == [1, 2, 1, 2]
    assert (await board.listing(), await board.of("round").listing()) == (
        [("a", 1, 4)],
        [("a", 1, 2)],
    )


@long_on_a_cluster
async def test_a_two_day_event_ends_freezes_and_no_second_one_starts(shared_site):
    site = shared_site
    start = timestamp(micros("2026-08-07T18:00Z"))
    board = await site.api.create(schedule={"starts_at": start, "duration": timedelta(days=2)})
    assert await next_start(board) == "2026-08-07T18:00:00Z"
    await site.move_clock("2026-08-08T00:00Z")
    await board.submit("a", 1)
    await site.move_clock("2026-08-20T00:00Z")
    await site.let_the_leader_work()
    with refused("FAILED_PRECONDITION", "none follows"):
        await board.submit("a", 1)
    assert (await board.states(), await next_start(board)) == ({FIRST: "FROZEN"}, "")
    assert await board.listing() == [("a", 1, 1)]


async def test_a_rollover_ends_a_round_early(shared_site):
    site = shared_site
    board = await site.api.create(schedule={"cron": "0 * * * *"})
    await site.move_clock("2026-08-03T13:10Z")
    await board.submit("a", 1)
    with refused("FAILED_PRECONDITION", "has not started"):
        await site.api.Rollover(leaderboard=board.name, period="round-2026-08-03T14:00")
    for _ in range(2):
        await site.api.Rollover(leaderboard=board.name, period="round-2026-08-03T13:00")
    with refused("FAILED_PRECONDITION", "the next starts at 2026-08-03T14:00"):
        await board.submit("a", 1)
    await board.submit("a", 1, at="2026-08-03T13:09Z")
    await site.move_clock("2026-08-03T13:30Z")
    await site.let_the_leader_work()
    assert await board.states() == {"round-2026-08-03T13:00": "FROZEN"}
    assert await board.listing() == [("a", 1, 2)]


async def test_a_kind_of_period_can_be_added_and_counts_from_then_on(shared_site):
    site = shared_site
    board = await site.api.create()
    await board.submit("a", 10, match="old")
    await site.move_clock("2026-08-03T13:30Z")

    def update(*kinds, **rules):
        rules["periods"] = [f"PERIOD_{kind}" for kind in kinds]
        mask = {"paths": list(rules)}
        return site.api.UpdateLeaderboard(leaderboard={"id": board.name, **rules}, update_mask=mask)

    kinds, hourly = ("ALL_TIME", "DAILY", "SEASON", "ROUND"), {"cron": "0 * * * *"}
    for _ in range(2):
        rules = (await update(*kinds, schedule=hourly, season_days=7)).leaderboard
        await site.move_clock("2026-08-03T14:30Z")
    assert (rules.grace.seconds, rules.season_start.ToJsonString()) == (900, "2026-08-03T13:30:00Z")
    await board.submit_all([event("a", 1), event("a", 100, at="2026-08-03T13:00Z")])
    assert (await board.submit("a", 10, match="old")).duplicate
    scores = [
        (await board.of(kind).rank("a")).entry.score for kind in ("", "daily", "season", "round")
    ]
    assert scores == [111, 1, 1, 1]
    for call, phrase in (
        (update("DAILY", *kinds[:1]), "must begin with all, daily"),
        (update(*kinds, schedule={"cron": "5 * * * *"}), "schedule cannot change"),
        (update(*kinds, season_days=1), "season_days cannot change"),
    ):
        with refused("INVALID_ARGUMENT", phrase):
            await call


@long_on_a_cluster
async def test_a_schedule_that_cannot_be_meant_is_refused(shared_site):
    for rules, phrase in (
        ({"periods": ["PERIOD_ROUND"]}, "need each other"),
        ({"schedule": WEEKEND, "periods": ["PERIOD_DAILY"]}, "need each other"),
        ({"schedule": {"cron": "* * * * * *"}}, "five fields"),
        ({"schedule": {"cron": "0 25 * * *"}}, "Bad hour"),
        ({"schedule": {"cron": "0 0 30 2 *"}}, "Bad day-of-month"),
        ({"schedule": {"duration": timedelta(0)}}, "a second to"),
        ({"schedule": WEEKEND | {"ends_at": timestamp(micros("2026-08-05T00:00Z"))}}, "no round"),
        ({"max_attempts": 1, "periods": ["PERIOD_DAILY", "PERIOD_WEEKLY"]}, "one kind"),
    ):
        with refused("INVALID_ARGUMENT", phrase):
            await shared_site.api.create(**rules)
    with refused("FAILED_PRECONDITION", "to join"):
        await (await shared_site.api.create()).join("a")
