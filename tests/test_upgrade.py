"""A data folder of the first format opens whole: by itself, and moved into a cluster."""

import shutil
from contextlib import closing

import apsw
import pytest

from rankband.errors import AlreadyExists, FailedPrecondition
from rankband_cli.cluster.moving import move_into_cluster

from clusters import cluster
from harness import ROOT, Board, StillClock, event, refused, rows_in, running

MONDAY = [(f"p{n}", 6 - n, n) for n in range(5, -1, -1)]


@pytest.fixture
def folder(tmp_path):
    folder = shutil.copytree(ROOT / "tests/data/format-1", tmp_path / "old")
    with closing(apsw.Connection(str(folder / "ledger.sqlite3"))) as database:
        database.execute((folder / "ledger.sql").read_text())
    return folder


@pytest.fixture
def clock():
    return StillClock("2026-08-04T12:00:01Z")


async def check_whole(site):
    board = Board(site.api, "game")
    assert await board.listing() == [
        ("p0", 1, 10),
        *((player, rank + 1, score) for player, rank, score in MONDAY[:-1]),
        ("Zoé", 7, -1),
    ]
    assert await board.of("daily").listing() == [("p0", 1, 10), ("Zoé", 2, -1)]
    assert await board.of("2026-08-03").listing() == MONDAY
    assert site.table(board).band_count == 3
    for match, points in (("monday", 0), ("tuesday", 10)):
        assert (await board.submit("p0", points, match=match)).duplicate
    assert [r.score for r in (await board.submit("p0", 1)).results] == [11, 11]
    await board.submit_all([event("late", 9, at="2026-08-03T01:00Z")], backfill=True)
    await site.api.PublishRevisions(leaderboard="game")
    assert (await board.of("2026-08-03").listing())[:2] == [("late", 1, 9), ("p5", 2, 5)]
    for period in ("all", "daily", "2026-08-03"):
        assert await board.of(period).problems() == []


async def test_it_is_served(folder, clock):
    async with running(folder, clock=clock) as site:
        await check_whole(site)


async def test_it_moves_into_a_cluster_that_is_in_use(folder, clock, servers, tmp_path):
    async with running(folder, clock=clock) as old:
        profile = {"player_id": "p5", "display_name": "Five", "friend_ids": ["p4"]}
        await old.api.PutProfiles(profiles=[profile])
        await old.api.BanPlayer(player_id="cheat", leaderboard="game")
        secret = (await old.api.CreateKey(role="ROLE_READ")).secret
        old_admin_key, token = (
            old.api.key,
            (await Board(old.api, "game").top(limit=1)).next_page_token,
        )
    async with cluster(servers, tmp_path, clock) as site:
        other = await (await site.api.create(periods=["PERIOD_DAILY"], partitions=2)).fill(3)
        assert await move_into_cluster(folder, site.config()) == (["game"], [], 8, 1)
        assert await move_into_cluster(folder, site.config()) == ([], ["game"], 0, 0)
        page = await Board(site.api.with_key(secret), "game").top(page_token=token)
        assert page.entries[0].display_name == "Five"
        assert (
            len((await Board(site.api, "game").friends("p5", [], use_profile_friends=True)).friends)
            == 2
        )
        assert [
            entry.action for entry in (await site.api.ListAudit(player_id="cheat")).entries
        ] == ["BanPlayer"]
        assert (await Board(site.api, "game").submit("cheat", 99)).results[0].rank == 0
        with pytest.raises(FailedPrecondition, match="moved into a cluster"):
            await running(folder).__aenter__()
        with refused("UNAUTHENTICATED"):
            await site.api.with_key(old_admin_key).ListKeys()
        await check_whole(site)
        assert await other.listing() == [("p2", 1, 2), ("p1", 2, 1), ("p0", 3, 0)]


async def test_a_move_that_cannot_be_whole_changes_nothing(folder, clock, servers, tmp_path):
    async with cluster(servers, tmp_path, clock) as site:
        async with running(folder, clock=clock):
            with pytest.raises(FailedPrecondition, match="in use"):
                await move_into_cluster(folder, site.config())
        with pytest.raises(FailedPrecondition, match="not a data folder"):
            await move_into_cluster(tmp_path, site.config())
        await site.api.create(id="game")
        with pytest.raises(AlreadyExists, match="another leaderboard named 'game'"):
            await move_into_cluster(folder, site.config())
        assert await rows_in(site.ledger, "events") == []
