"""MergePlayers. test_years.py compares it with a model."""

import asyncio
from itertools import count
from zlib import crc32

import pytest

from rankband import limits
from rankband.errors import Unavailable
from rankband.ledger.players.merging import Merging

from support.harness import command, event, eventually, micros, refused, rows_in
from support.marks import long_on_a_cluster

DAY, NEXT_DAY = "2026-08-03", "2026-08-04T01:00Z"
LADDER = {"divisions": ["low", "high"], "cohort_size": 3, "promote": 1}
_numbers = count()


def new_ids():
    """They lie in different partitions of two. Merges outlast a test."""
    ids = (f"id-{n}-" for n in _numbers)
    return [next(one for one in ids if crc32(one.encode()) % 2 == side) for side in (0, 1)]


def merge(api, guest, account):
    return api.MergePlayers(from_player_id=guest, into_player_id=account)


async def next_day(site):
    await site.move_clock(NEXT_DAY)
    await site.let_the_leader_work()


async def test_a_guests_events_become_the_accounts_and_retries_follow(shared_site):
    api, (guest, main) = shared_site.api, new_ids()
    board = await api.create(periods=["PERIOD_ALL_TIME", "PERIOD_DAILY"], partitions=2)
    await board.submit_all([event(main, 300, "both"), event(guest, 300, "both")])
    await board.submit(guest, 20, match="own")
    await api.PutProfiles(
        profiles=[
            {
                "player_id": guest,
                "display_name": "Guest",
                "region": "eu",
                "friend_ids": ["a", main],
            },
            {"player_id": main, "display_name": "Main", "friend_ids": ["b"]},
            {"player_id": "fan", "friend_ids": [guest]},
        ]
    )
    await next_day(shared_site)
    assert [(await merge(api, guest, main)).revised_boards for _ in range(2)] == [1, 0]
    retry = await board.submit(guest, 20, match="own")
    assert (retry.duplicate, [one.score for one in retry.results]) == (True, [320, 320])
    assert [await one.listing() for one in (board, board.of(DAY))] == [[(main, 1, 320)]] * 2
    assert (await board.of(DAY).top()).board.revision == 1
    assert (await board.submit(guest, 1)).results[0].rank == 1
    found = await api.FindEvents(leaderboard=board.name, player_ids=[guest], match_ids=["own"])
    assert len(found.events) == 1
    await board.void(guest, "both")
    assert await board.listing() == [(main, 1, 21)]

    own, fan = (
        await api.GetProfiles(player_ids=[guest, main, "fan"], include_friends=True)
    ).profiles
    assert (own.display_name, own.region, own.friend_ids) == ("Main", "eu", ["a", "b"])
    assert fan.friend_ids == [main]
    assert (await api.ExportPlayer(player_id=main)).merged_player_ids == [guest]
    assert (await api.ExportPlayer(player_id=guest)).merged_into == main

    with refused("FAILED_PRECONDITION", "erase that player"):
        await api.ErasePlayer(player_id=guest)
    await api.ErasePlayer(player_id=main)
    assert (await board.submit(guest, 20, match="own")).duplicate
    assert await board.listing() == []
    for table in "merges", "marks", "audit", "events", "friendships", "profiles":
        left = repr(await rows_in(shared_site.ledger, table))
        assert (guest in left, main in left) == (False, False), table


@long_on_a_cluster
async def test_a_ban_on_either_holds_and_merges_chain(shared_site, monkeypatch):
    api, (first, second), (third, other) = shared_site.api, new_ids(), new_ids()
    board, elsewhere = await api.create(), await api.create()
    await board.submit(first, 1)
    await elsewhere.submit(second, 2)
    await api.BanPlayer(player_id=first, reason="aimbot")
    await merge(api, first, second)
    assert (await board.listing(), await elsewhere.listing()) == ([], [])
    assert [(b.player_id, b.reason) for b in (await api.ListBans()).bans] == [(second, "aimbot")]
    await merge(api, second, third)
    await api.UnbanPlayer(player_id=first)
    await board.submit(first, 10)
    assert await board.listing() == [(third, 1, 11)]
    with refused("INVALID_ARGUMENT", "one player"):
        await merge(api, third, first)
    with refused("FAILED_PRECONDITION", "already"):
        await merge(api, first, other)
    monkeypatch.setattr(limits, "MERGED_IDS", 2)
    with refused("FAILED_PRECONDITION", "at most 2"):
        await merge(api, other, first)


@pytest.mark.parametrize("step", ["copy_events", "delete_events"])
@long_on_a_cluster
async def test_a_retry_during_an_interrupted_merge_counts_once(shared_site, monkeypatch, step):
    api, (guest, main) = shared_site.api, new_ids()
    board, original = await api.create(partitions=2), getattr(Merging, step)
    await board.submit(guest, 5, match="old")

    async def interrupt(*arguments):
        monkeypatch.setattr(Merging, step, original)
        reply = await board.submit_all([event(guest, 5, "old"), event(guest, 1, "new")])
        replies.append((reply.duplicates, reply.accepted))
        raise Unavailable("interrupted")

    replies = []
    monkeypatch.setattr(Merging, step, interrupt)
    await merge(api, guest, main)
    assert (replies, await board.listing()) == ([(1, 1)], [(main, 1, 6)])


@pytest.mark.parametrize("partitions", [1, 2])
@long_on_a_cluster
async def test_a_new_account_takes_a_guests_place_in_a_league(shared_site, partitions):
    site, (guest, main), (rival, _) = shared_site, new_ids(), new_ids()
    rules = {"league": LADDER, "partitions": partitions, "max_attempts": 3}
    board = await site.api.create(periods=["PERIOD_DAILY"], **rules)
    await board.submit_all([event(guest, 5), event(rival, 1)])
    await next_day(site)
    await merge(site.api, guest, main)
    day = board.of(DAY)
    assert [one.player_id for one in (await day.rank(main, neighbors=9)).window] == [main, rival]
    assert await day.problems() == []
    assert (await board.join(guest)).board.division == "high"

    # The account keeps the division that it has earned, and the attempts add up.
    later, _ = new_ids()
    await board.submit_all([event(later, 2), event(later, 3)])
    await merge(site.api, later, main)
    own = await board.rank(main)
    assert (own.board.division, own.entry.score, (await board.join(main)).attempts_left) == (
        "high",
        5,
        1,
    )
    newest, fresh = new_ids()
    await board.submit(newest, 7)
    await merge(site.api, newest, fresh)
    assert (await board.rank(fresh)).entry.score == 7
    assert sum((await board.groups()).values()) == 2


@pytest.mark.long
async def test_a_seat_in_another_partition_is_taken_once_its_period_has_frozen(shared_site):
    site, (guest, main) = shared_site, new_ids()
    board = await site.api.create(periods=["PERIOD_DAILY"], league=LADDER, partitions=2)
    await board.submit(guest, 5)
    await site.move_clock(micros("2026-08-04T00:01Z"))
    merging = asyncio.ensure_future(merge(site.api, guest, main))
    await eventually(lambda: "waits for" in str(site.leader.workers.failures))
    await next_day(site)
    await merging
    assert (await board.of(DAY).rank(main)).entry.score == 5


@pytest.mark.parametrize("kind", ["embedded"])
async def test_through_the_command_line(shared_site):
    board, (guest, main) = await shared_site.api.create(), new_ids()
    await board.submit(guest, 1)
    assert "Merged" in (await command(shared_site, "merge", guest, main, "--yes")).stdout
    assert await board.listing() == [(main, 1, 1)]


@long_on_a_cluster
async def test_a_merge_that_would_lose_friends_is_refused(shared_site, monkeypatch):
    api, (guest, main) = shared_site.api, new_ids()
    monkeypatch.setattr(limits, "BATCH_PLAYERS", 3)

    async def lists():
        found = await api.GetProfiles(player_ids=[guest, main], include_friends=True)
        return [one.friend_ids for one in found.profiles]

    def befriend(player, *friends):
        return api.PutProfiles(profiles=[{"player_id": player, "friend_ids": friends}])

    await befriend(guest, "a", "b", main)
    await befriend(main, "b", "c", "d")
    with refused("FAILED_PRECONDITION", "4 friends"):
        await merge(api, guest, main)
    assert await lists() == [sorted(["a", "b", main]), ["b", "c", "d"]]
    await befriend(main, "b", "c", guest)
    await merge(api, guest, main)
    assert await lists() == [["a", "b", "c"]]
