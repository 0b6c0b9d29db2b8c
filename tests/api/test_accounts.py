"""The queue of flagged events, and the export of one player."""

import json

import pytest

from rankband import limits
from rankband.v1 import admin_pb2 as pb

from support.harness import command, event, micros, refused
from support.marks import long_on_a_cluster

NOON = micros("2026-08-03T12:00Z")


async def queue_of(board, limit=2):
    found, token = [], None
    while token != "":
        page = await board.api.ListFlagged(leaderboard=board.name, limit=limit, page_token=token)
        found += [(one.player_id, one.event.match_id) for one in page.events]
        token = page.next_page_token
    return found


async def exported(api, player):
    whole = await api.ExportPlayer(player_id=player)
    while token := whole.next_page_token:
        whole.next_page_token = ""
        whole.MergeFrom(await api.ExportPlayer(player_id=player, page_token=token))
    return whole


@long_on_a_cluster
async def test_flagged_events_wait_until_they_are_accepted_or_rejected(shared_site):
    api = shared_site.api
    board, other = await api.create(partitions=4), await api.create()
    suspects = [event(f"p{n}", n + 1, "odd", at=NOON - n // 2, flagged=True) for n in range(7)]
    await board.submit_all([*suspects, event("p0", 1, "plain"), event("p1", 1, "voided")])
    await other.submit("p0", 1, flagged=True)
    await board.void("p1", "voided")
    assert await queue_of(board) == [(f"p{n}", "odd") for n in (6, 4, 5, 2, 3, 0, 1)]

    await board.void("p0", "odd", restore=True)
    await board.void("p1", "odd")
    await board.void("p2", "odd", restore=True)
    await board.void("p2", "odd")
    await api.ErasePlayer(player_id="p3")
    assert (await board.submit_all(suspects)).duplicates == 7
    assert await queue_of(board) == [(f"p{n}", "odd") for n in (6, 4, 5)]
    assert await board.listing() == [("p0", 1, 2)]
    assert [
        (one.flagged, one.reviewed, one.counted)
        for player in ("p0", "p1", "p4")
        for one in sorted((await board.history(player)).events, key=lambda one: one.match_id)
    ] == [
        *((True, True, True), (False, False, True)),
        *((True, True, False), (False, False, False)),
        (True, False, False),
    ]
    with refused("INVALID_ARGUMENT", "page_token"):
        await api.ListFlagged(leaderboard=board.name, page_token="x")


@long_on_a_cluster
async def test_a_players_export_has_all_that_is_theirs_and_nothing_else(shared_site, monkeypatch):
    api, player = shared_site.api, "asking"
    ladder = {"divisions": ["low", "high"], "cohort_size": 3}
    laps = await api.create(decimals=3, partitions=2, grouping="GROUPING_ONLY")
    league = await api.create(periods=["PERIOD_DAILY"], league=ladder, max_attempts=3)
    unplayed = await (await api.create()).fill(2)
    matches = [f"m{n}" for n in range(7)]
    for who in (player, player + "\0", player[:-1]):
        await laps.submit_all([event(who, 5, m, groups=["track"], metadata=who) for m in matches])
    await league.join(player, pool="eu")
    await league.submit(player, 9, match="last", flagged=True)
    await laps.void(player, "m0")
    await api.BanPlayer(player_id=player, leaderboard=unplayed.name, reason="rude")
    await api.BanPlayer(player_id=player + "\0")
    await api.PutProfiles(profiles=[{"player_id": player, "friend_ids": ["p0"], "region": "eu"}])

    whole = await api.ExportPlayer(player_id=player)
    assert (whole.profile.friend_ids, whole.profile.region, whole.next_page_token) == (
        ["p0"],
        "eu",
        "",
    )
    assert [(one.leaderboard, one.reason) for one in whole.bans] == [(unplayed.name, "rude")]
    assert [one.action for one in whole.audit] == ["ExportPlayer", "BanPlayer", "VoidScore"]
    on_laps, in_league = whole.leaderboards
    assert (on_laps.leaderboard, on_laps.decimals) == (laps.name, 3)
    assert list(reversed(on_laps.events)) == list((await laps.history(player)).events)
    assert list(in_league.events) == list((await league.history(player)).events)
    [seat] = in_league.seats
    assert (seat.period, seat.cohort, seat.pool, seat.attempts_used) == (
        "2026-08-03",
        "low-1",
        "eu",
        1,
    )

    for size in (1, 2, 7):
        monkeypatch.setattr(limits, "PAGE_ENTRIES", size)
        monkeypatch.setattr(limits, "LIST_ENTRIES", size + 1)
        monkeypatch.setattr("shard_router.admin.player_export._LEADERBOARDS_PER_PAGE", 1)
        paged = await exported(api, player)
        assert (paged.profile, paged.bans, paged.audit[-2:]) == (
            whole.profile,
            whole.bans,
            whole.audit[1:],
        )
        assert [one.match_id for some in paged.leaderboards for one in some.events] == [
            *matches,
            "last",
        ]
        assert [one for some in paged.leaderboards for one in some.seats] == [seat]

    await api.ErasePlayer(player_id=player)
    left = await exported(api, player)
    assert [one.action for one in left.audit] == ["ExportPlayer"]
    assert left == pb.ExportPlayerResponse(audit=left.audit)


@pytest.mark.parametrize("kind", ["embedded"])
async def test_through_the_command_line(shared_site):
    site, board = shared_site, await shared_site.api.create(decimals=1)
    await board.submit_all([event("cli", 15, match, flagged=True) for match in ("a", "b", "c")])
    await command(site, "flagged", "accept", board.name, "cli", "a")
    await command(site, "flagged", "reject", board.name, "cli", "b")
    [row] = (await command(site, "flagged", "list", board.name)).stdout.splitlines()[1:]
    assert row.split()[2:] == ["cli", "c", "1.5"]
    rows = (await command(site, "history", board.name, "cli")).stdout.splitlines()[1:]
    assert [row.split()[-1] for row in rows] == ["flagged", "rejected", "accepted"]
    [played] = json.loads((await command(site, "export-player", "cli")).stdout)["leaderboards"]
    assert [one["points"] for one in played["events"]] == ["1.5"] * 3
