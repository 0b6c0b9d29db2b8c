"""REGION_RULE_HOME. test_years.py compares it with a model."""

import asyncio
from datetime import timedelta

from support.harness import event, eventually, refused
from support.marks import long_on_a_cluster

DAY = "2026-08-03"
HOME = {"region_rule": "REGION_RULE_HOME", "regions": ["ro", "de"]}


def move(api, player, region):
    return api.PutProfiles(profiles=[{"player_id": player, "region": region}])


async def scores(board, period="", regions=("ro", "de")):
    return [[row.score for row in await board.of(period, one).rows()] for one in regions]


@long_on_a_cluster
async def test_a_standing_follows_its_player_until_the_freeze(shared_site):
    site, api = shared_site, shared_site.api
    periods = ["PERIOD_ALL_TIME", "PERIOD_DAILY"]
    board = await api.create(operator="OPERATOR_BEST", periods=periods, **HOME)
    await move(api, "mover", "ro")
    await board.submit("mover", 100, match="m")
    await move(api, "mover", "de")
    assert await scores(board) == await scores(board, DAY) == [[], [100]]

    await site.move_clock("2026-08-04T01:00Z")
    await site.let_the_leader_work()
    await move(api, "mover", "ro")
    assert (await scores(board), await scores(board, DAY)) == ([[100], []], [[], [100]])
    retry = await board.submit("mover", 100, match="m")
    assert [(one.board.region, one.score) for one in retry.results[2:]] == [
        ("ro", 100),
        ("de", 100),
    ]
    await board.submit_all([event("mover", 150, at=f"{DAY}T09:00Z")], backfill=True)
    await api.PublishRevisions(leaderboard=board.name)
    assert (await scores(board), await scores(board, DAY)) == ([[150], []], [[], [150]])
    with refused("INVALID_ARGUMENT", "from the player's profile"):
        await board.submit("mover", 1, region="de")


@long_on_a_cluster
async def test_a_move_that_the_leader_is_late_for_is_whole_at_once_and_frozen(shared_site):
    site, api = shared_site, shared_site.api
    board = await api.create(periods=["PERIOD_DAILY"], **HOME)
    await move(api, "late", "ro")
    await board.submit("late", 100)

    async def has_moved():
        return (await api.GetProfiles(player_ids=["late"])).profiles[0].region == "de"

    async with site.occupied(site.leader.workers.rehoming):
        moving = asyncio.ensure_future(move(api, "late", "de"))
        await eventually(has_moved)
        assert [one.score for one in (await board.submit("late", 1)).results] == [101, 101]
        await site.move_clock("2026-08-04T01:00Z")
        await site.leader.upkeep.request_due()
        await eventually(lambda: not site.is_running("freezing"))
        assert await board.states() == {DAY: "LIVE"}
    await moving
    await site.let_the_leader_work()
    assert ((await board.states())[DAY], await scores(board, DAY)) == ("FROZEN", [[], [101]])
    assert await board.of(DAY, "de").problems() == []


async def test_a_region_that_is_added_gets_those_who_live_there(shared_site):
    site, api = shared_site, shared_site.api
    board = await api.create(**HOME)
    for player, points in ("new", 7), ("hidden", 5):
        await move(api, player, "fr")
        await board.submit(player, points)
    await api.BanPlayer(player_id="hidden", leaderboard=board.name)
    update = {"id": board.name, "regions": ["ro", "de", "fr"]}
    await api.UpdateLeaderboard(leaderboard=update, update_mask={"paths": ["regions"]})
    await site.let_the_leader_work()
    await api.UnbanPlayer(player_id="hidden")
    assert await scores(board, regions=["fr"]) == [[7, 5]]


async def backfill(board, at):
    await board.submit_all([event("mover", 1, at=at)], backfill=True)


@long_on_a_cluster
async def test_a_backfill_keeps_the_home_that_the_one_just_before_gave(shared_site):
    site, api = shared_site, shared_site.api
    board = await api.create(periods=["PERIOD_DAILY"], **HOME)
    await site.move_clock("2026-08-04T01:00Z")
    await move(api, "mover", "ro")
    await site.let_the_leader_work()

    async def has_moved():
        return (await api.GetProfiles(player_ids=["mover"])).profiles[0].region == "de"

    # Or the move would flush the first one's event into its table.
    async with site.occupied(site.leader.workers.rehoming):
        await backfill(board, f"{DAY}T09:00Z")
        moving = asyncio.ensure_future(move(api, "mover", "de"))
        await eventually(has_moved)
        await backfill(board, f"{DAY}T10:00Z")
    await moving
    await api.PublishRevisions(leaderboard=board.name)
    assert await scores(board, DAY) == [[2], []]


@long_on_a_cluster
async def test_a_backfill_keeps_the_home_of_events_beyond_the_horizon(shared_site):
    site, api = shared_site, shared_site.api
    board = await api.create(periods=["PERIOD_DAILY"], keep_events=timedelta(hours=6), **HOME)
    await move(api, "mover", "ro")
    await board.submit("mover", 1)
    for minute in "00", "30":
        await site.move_clock(f"2026-08-04T01:{minute}Z")
        await site.let_the_leader_work()
    await move(api, "mover", "de")
    await backfill(board, f"{DAY}T23:00Z")
    await api.PublishRevisions(leaderboard=board.name)
    assert await scores(board, DAY) == [[2], []]
    await site.move_clock("2026-08-04T07:00Z")
    await site.let_the_leader_work()
    assert not (await board.history("mover")).events
