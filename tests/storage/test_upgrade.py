"""What an earlier version stored opens whole. `data/write_fixtures.py` tells what was played."""

import hashlib
import shutil
from contextlib import AsyncExitStack, asynccontextmanager, closing

import apsw
import asyncpg
import pyarrow.parquet as pq
import pytest

from rankband.archive import columns
from rankband.errors import AlreadyExists, FailedPrecondition
from rankband.ledger.database import migrations_of
from rankband.ledger.postgres.setup import adopt
from rankband_cli.cluster.migrate import move_into_cluster

from support.clusters import cluster
from support.harness import ROOT, Board, StillClock, event, refused, rows_in, running
from support.marks import long_unless
from support.servers import PASSWORD, drop_database, new_database

DATA = ROOT / "tests/data"
FIXTURES = sorted(path.parent.name for path in DATA.glob("*/archive"))
# The others are older than profiles, regions and moderation.
WITH_EVERYTHING = [name for name in FIXTURES if name not in ("sqlite-1", "postgres-1")]
WITH_GROUPS = [name for name in FIXTURES if int(name.partition("-")[2]) >= 5]
WITH_YEARS = [name for name in FIXTURES if int(name.partition("-")[2]) >= 6]
RELEASED_MIGRATIONS = {
    "sqlite": [
        "a33f64f4af7b7f6d",
        "e614a9812bbaa893",
        "f7082a594cbfdf44",
        "208cb45a0d5a82c3",
        "e263deb2022ff9fd",
        "72e1a2e12751175f",
        "a55eca71de749bb5",
    ],
    "postgres": [
        "b8cb1988498b0bac",
        "01c256b41fc4b9a4",
        "2ebe6f5bc502b4e6",
        "57c0b6b62d5eccdb",
        "5eff362c51e8d885",
        "586b3e939cac6095",
        "7149500d9cbc186b",
    ],
}
# Ticks are transaction ids, so what is pruned at the start would depend on the server's past.
PASS_THE_DUMPED_TICKS = """DO $$ BEGIN
    WHILE pg_current_xact_id()::text::bigint <= (SELECT max(tick) FROM rankband.heads) LOOP
        COMMIT;
    END LOOP;
END $$"""
MONDAY = [(f"p{n}", 6 - n, n) for n in range(5, -1, -1)]


def unpack(name, folder):
    shutil.copytree(DATA / name, folder)
    if name.startswith("sqlite"):
        with closing(apsw.Connection(str(folder / "ledger.sqlite3"))) as database:
            database.execute((folder / "ledger.sql").read_text())
    return folder


@asynccontextmanager
async def restored_cluster(folder, servers, clock):
    async with AsyncExitStack() as stack:
        urls = []
        for number, dump in enumerate(sorted(folder.glob("server-*.sql"))):
            urls.append(url := await new_database(await servers.shared("postgres", number)))
            stack.push_async_callback(drop_database, url)
            connection = await asyncpg.connect(url, password=PASSWORD)
            await connection.execute(dump.read_text())
            await connection.execute(PASS_THE_DUMPED_TICKS)
            await connection.close()
        if "'origin'" in dump.read_text():
            await adopt(urls, PASSWORD)
        yield await stack.enter_async_context(
            cluster(servers, folder, clock, ledger={"servers": urls})
        )


@pytest.fixture
def folder(tmp_path):
    return unpack("sqlite-1", tmp_path / "old")


@pytest.fixture
def clock():
    return StillClock("2026-08-04T12:00:51Z")


async def check_the_game(site):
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


async def check_everything_else(site):
    api, laps, ladder = site.api, Board(site.api, "laps"), Board(site.api, "ladder")
    await check_the_catalog(api)
    await check_the_standings(laps, ladder)
    await check_the_players(api, laps)
    await check_retries_and_new_writes(api, laps, ladder)
    await check_what_is_new_on_old_data(api)
    for name in ("laps", "ladder"):
        for listed in (await api.ListBoards(leaderboard=name)).boards:
            assert await Board(api, name).of(listed.ref.period, listed.ref.region).problems() == []


async def check_the_groups(api):
    clans, league = Board(api, "with-clans"), Board(api, "with-league")
    assert await clans.of("2026-08-03").within("x").listing() == [("ada", 1, 5), ("bo", 2, 2)]
    assert (await clans.submit("ada", 5, match="raid", groups=["y", "x"])).duplicate
    await clans.submit("bo", 4, match="new", groups=["y"])
    assert await clans.within(group_totals=True).listing() == [("y", 1, 9), ("x", 2, 7)]
    monday = league.of("round-2026-08-03T12:00")
    assert await monday.within("low-1").listing() == [("ada", 1, 1), ("bo", 2, 0)]
    assert (await monday.rank("bo")).board.ends_at.ToJsonString().startswith("2026-08-03T12:00")
    assert (await league.submit("ada", 1, match="new")).results[0].board.group == "high-1"
    assert (await league.join("ada", pool="eu")).attempts_left == 1
    assert await monday.problems() == await clans.of("2026-08-03").problems() == []


async def check_the_prizes(api):
    listed = (await api.ListNotices(leaderboard="laps")).notices
    assert [one.revision for one in listed if not one.board.region] == [0, 1, 2, 3, 4, 5]
    assert [one.leaderboards for one in (await api.ListWebhooks()).webhooks] == [["unplayed"]]


async def check_the_years(api):
    board = Board(api, "with-years")
    assert not (await board.history("ada")).events
    await board.submit("guest", 10, match="new")
    await board.void("guest", "first")
    assert await board.of("all", "eu").listing() == [("ada", 1, 15)]
    assert await board.of("2026-08-03").listing() == [("ada", 1, 5), ("bo", 2, 1)]
    assert await board.of("2026-08-03").problems() == []


async def check_old_events_are_pruned_and_merged(site):
    api, laps = site.api, Board(site.api, "laps")
    assert [one.player_id for one in (await api.GetProfiles(display_name="ADA")).profiles] == [
        "ada"
    ]
    rules = {"id": "laps", "keep_events": {"seconds": 60}}
    await api.UpdateLeaderboard(leaderboard=rules, update_mask={"paths": ["keep_events"]})
    await site.move_clock("2026-08-04T13:00Z")
    await site.let_the_leader_work()
    assert not (await laps.history("bo")).events
    await api.MergePlayers(from_player_id="bo", into_player_id="newcomer")
    assert (await laps.of("2026-08-03").rank("newcomer")).entry.subscore == 5
    assert await laps.of("2026-08-03").problems() == []


async def check_what_is_new_on_old_data(api):
    monday = {"leaderboard": "laps", "period": "2026-08-03"}
    rows = (await api.GetResults(board=monday, revision=3)).rows
    assert [row.entry.player_id for row in rows] == ["", "bo", "ada", "cy"]
    with refused("ABORTED"):
        await api.GetResults(board=monday, revision=2)
    waiting = (await api.ListFlagged(leaderboard="laps")).events
    assert [(one.player_id, one.event.match_id) for one in waiting] == [("di", "suspect")]
    made = await api.with_key("track-s3cret").CreatePlayerToken(player_id="cy")
    assert (await Board(api.with_key(made.token), "laps").history("cy")).events


async def check_the_catalog(api):
    listed = (await api.ListLeaderboards()).leaderboards
    assert [one.id for one in listed][:3] == ["game", "ladder", "laps"]
    rules = await api.with_key(None).GetFormat(leaderboard="laps")
    assert (rules.decimals, rules.time_zone, rules.regions) == (3, "Europe/Paris", ["eu", "us"])
    track = api.with_key("track-s3cret")
    assert (await Board(track, "laps").history("cy")).events
    with refused("PERMISSION_DENIED", "limited"):
        await Board(track, "game").top()
    with refused("PERMISSION_DENIED", "write role"):
        await track.GetLeaderboard(leaderboard="laps")
    with refused("UNAUTHENTICATED"):
        await Board(api.with_key("revoked-s3cret"), "laps").top()
    entries = (await api.ListAudit(player_id="bo")).entries
    assert [(e.action, e.leaderboard, e.details, e.outcome) for e in entries] == [
        ("VoidScore", "laps", '{"match_id": "shortcut"}', "OK")
    ]


async def check_the_standings(laps, ladder):
    entries = (await laps.top(include_metadata=True)).entries
    assert [(e.player_id, e.rank, e.score, e.subscore, e.tier, e.metadata) for e in entries] == [
        ("di", 1, 59_000, 0, "gold", "wet"),
        ("bo", 2, 61_000, 5, "silver", ""),
        ("ada", 3, 61_000, 2, "silver", '{"car": "red"}'),
        ("cy", 4, 63_000, 0, "", ""),
    ]
    assert entries[2].achieved_at.ToJsonString() == "2026-08-03T12:00:00.000001Z"
    # The erased player keeps a row, and the void, the ban and the erasure each made a revision.
    monday = laps.of("2026-08-03")
    assert await monday.listing() == [
        ("", 1, 60_000),
        ("bo", 2, 61_000),
        ("ada", 3, 61_000),
        ("cy", 4, 63_000),
    ]
    ada = await monday.rank("ada", include_metadata=True)
    assert (ada.board.frozen, ada.board.revision, ada.entry.rank) == (True, 3, 3)
    assert (ada.entry.display_name, ada.entry.metadata) == ("Ada ✓", '{"car": "red"}')
    assert await laps.of("2026-08-03", "eu").listing() == [("ada", 1, 61_000)]
    assert await laps.of("all", "eu").listing() == [("ada", 1, 61_000)]
    assert await laps.of("daily", "us").listing() == [("di", 1, 59_000)]
    assert await ladder.states() == {"season-1": "FROZEN", "season-2": "LIVE"}
    assert await ladder.of("season-1").listing() == [("ada", 1, 2**63 - 1), ("bo", 2, -(2**63))]
    assert await ladder.listing() == [("ada", 1, 1_400)]


async def check_the_players(api, laps):
    [ada] = (await api.GetProfiles(player_ids=["ada", "gone"], include_friends=True)).profiles
    assert (ada.avatar_url, ada.region) == ("https://example.com/ada.png", "eu")
    assert ada.friend_ids == ["bo"]
    for player, events in {
        "bo": [("shortcut", False, False), ("heat", False, True)],
        "cy": [("suspect", True, False), ("heat", False, True)],
        "di": [("suspect", True, False), ("final", False, True)],
        "gone": [],
    }.items():
        found = (await laps.history(player)).events
        assert [(one.match_id, one.flagged, one.counted) for one in found] == events
    assert [(b.player_id, b.leaderboard, b.reason) for b in (await api.ListBans()).bans] == [
        ("cheat", "laps", "too fast"),
        ("outcast", "", ""),
    ]


async def check_retries_and_new_writes(api, laps, ladder):
    before = await laps.listing()
    retried = await laps.submit_all(
        [
            event("ada", 61_000, "heat", subscore=2, metadata='{"car": "red"}'),
            event("bo", 1_000, "shortcut"),
            event("gone", 60_000, "heat"),
            event("di", 59_000, "final", region="us", metadata="wet"),
            event("di", 4_000, "suspect", flagged=True),
        ]
    )
    assert (retried.accepted, retried.duplicates) == (0, 5)
    assert (await ladder.submit("ada", 1_500, match="second")).duplicate
    assert (await laps.submit_all([event("cheat", 5_000), event("outcast", 5_000)])).accepted == 2
    assert await laps.listing() == before

    await laps.submit("ada", 58_000)
    assert await laps.of("all", "eu").listing() == [("ada", 1, 58_000)]
    await api.VoidScore(leaderboard="laps", player_id="cy", match_id="suspect", restore=True)
    await api.UnbanPlayer(player_id="cheat", leaderboard="laps")
    await laps.rebuild()
    assert (await laps.listing())[:3] == [("cy", 1, 2_000), ("cheat", 2, 3_000), ("ada", 3, 58_000)]
    assert (await laps.of("2026-08-03").listing())[:3] == [
        ("cy", 1, 2_000),
        ("cheat", 2, 3_000),
        ("", 3, 60_000),
    ]
    await ladder.submit("ada", 1_300)
    assert await ladder.listing() == [("ada", 1, 1_300)]
    assert await (await (await api.create(id="deleted")).fill(1)).listing() == [("p0", 1, 0)]


@pytest.mark.parametrize("name", FIXTURES)
@long_unless(lambda name: name in ("sqlite-1", "sqlite-4", "sqlite-6", "postgres-3"))
async def test_it_is_served(name, clock, servers, tmp_path):
    folder = unpack(name, tmp_path / "old")
    async with (
        running(folder, clock=clock)
        if name.startswith("sqlite")
        else restored_cluster(folder, servers, clock)
    ) as site:
        await check_the_game(site)
        if name in WITH_EVERYTHING:
            await check_everything_else(site)
        if name in WITH_GROUPS:
            await check_the_groups(site.api)
            await check_the_prizes(site.api)
        if name in WITH_YEARS:
            await check_the_years(site.api)
        if name in WITH_EVERYTHING:
            await check_old_events_are_pruned_and_merged(site)


@pytest.mark.parametrize("name", [name for name in WITH_EVERYTHING if name.startswith("sqlite")])
@long_unless(lambda name: name != "sqlite-5")
async def test_it_moves_into_a_cluster_straight_after_a_crash(name, clock, servers, tmp_path):
    folder = unpack(name, tmp_path / "old")
    with closing(apsw.Connection(str(folder / "ledger.sqlite3"))) as database:
        assert database.execute("SELECT count(*) FROM backlog").get > 0
    async with cluster(servers, tmp_path, clock) as site:
        await move_into_cluster(folder, site.config())
        await check_everything_else(site)
        if name in WITH_GROUPS:
            await check_the_groups(site.api)
            await check_the_prizes(site.api)
        if name in WITH_YEARS:
            await check_the_years(site.api)


async def test_a_restore_that_keeps_only_first_batches_is_served(clock, servers, tmp_path):
    """Batches with ticks that the new server has yet to reach are pruned before earlier ones."""
    folder = unpack("postgres-1", tmp_path / "old")
    with (folder / "server-1.sql").open("a") as dump:
        dump.write("DELETE FROM rankband.batches WHERE tick > 742;")
    async with restored_cluster(folder, servers, clock) as site:
        await check_the_game(site)


@pytest.mark.parametrize(("dialect", "digests"), RELEASED_MIGRATIONS.items())
def test_a_released_migration_is_never_edited(dialect, digests):
    newest = max(int(name.partition("-")[2]) for name in FIXTURES if name.startswith(dialect))
    released = migrations_of(dialect)[:newest]
    assert [hashlib.sha256(text.encode()).hexdigest()[:16] for text in released] == digests


def test_every_format_that_is_written_has_a_fixture():
    """A new format gets one from `data/write_fixtures.py`."""
    for dialect in RELEASED_MIGRATIONS:
        assert f"{dialect}-{len(migrations_of(dialect))}" in FIXTURES
    manifests = [
        columns.Manifest.decode(pq.read_metadata(file).metadata[columns.MANIFEST_KEY])
        for file in DATA.rglob(f"revision-*{columns.RANKS}")
    ]
    assert {one.format for one in manifests} == set(range(1, columns.FORMAT + 1))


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
        await check_the_game(site)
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
