"""Writes a data folder and a cluster's dumps, in the formats of the code that it imports.

Run it on a release, with a pg_dump as new as the tests' PostgreSQL:

    mkdir release && git archive COMMIT | tar -x -C release
    PYTHONPATH=release:release/tests python tests/data/write_fixtures.py VERSION
"""

import asyncio
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import apsw

from rankband.ledger.database import migrations_of
from rankband_cli.local.programs import find_postgres_programs

from support.clusters import cluster
from support.harness import StillClock, event, running
from support.servers import PASSWORD, Servers

DATA = Path(__file__).parent
MONDAY, TUESDAY = "2026-08-03T12:00Z", "2026-08-04T12:00Z"
DAILY_TOO = ["PERIOD_ALL_TIME", "PERIOD_DAILY"]


async def play_the_game(site):
    """What every fixture has. It takes the clock from Monday to Tuesday."""
    game = await site.api.create(id="game", periods=DAILY_TOO, partitions=2)
    await game.submit_all([event(f"p{n}", n, "monday") for n in range(6)])
    await site.move_clock(TUESDAY)
    await site.let_the_leader_work()
    await game.rebalance(3)
    await game.submit_all([event("p0", 10, "tuesday"), event("Zoé", -1, "tuesday")])


async def play_in_groups(api):
    clans = await api.create(
        id="with-clans", periods=DAILY_TOO, grouping="GROUPING_BESIDE_GLOBAL", group_totals=True
    )
    await clans.submit_all(
        [event("ada", 5, "raid", groups=["x", "y"]), event("bo", 2, groups=["x"])]
    )
    ladder = {"divisions": ["low", "high"], "cohort_size": 2, "promote": 1}
    league = await api.create(
        id="with-league", schedule={"cron": "0 12 * * *"}, league=ladder, max_attempts=2
    )
    await league.join("bo", pool="eu")
    await league.join("ada", pool="eu")
    await league.submit("ada", 1)
    await api.Rollover(leaderboard="with-league", period="round-2026-08-03T12:00")


async def play_as_a_guest(api):
    """By Tuesday these events are pruned."""
    rules = {"regions": ["eu"], "region_rule": "REGION_RULE_HOME", "keep_events": {"seconds": 60}}
    board = await api.create(id="with-years", periods=DAILY_TOO, partitions=2, **rules)
    await board.submit_all([event("ada", 5, "own"), event("guest", 2, "first"), event("bo", 1)])
    await api.MergePlayers(from_player_id="guest", into_player_id="ada")


async def play_everything(site):
    api = site.api
    laps = await api.create(
        id="laps",
        operator="OPERATOR_BEST",
        order="ORDER_LOW_FIRST",
        subscore_order="ORDER_HIGH_FIRST",
        ties="TIES_EARLIEST",
        periods=DAILY_TOO,
        time_zone="Europe/Paris",
        regions=["eu", "us"],
        decimals=3,
        public=True,
        tiers=[{"name": "gold", "rank": 1}, {"name": "silver", "score": 62_000}],
        partitions=2,
    )
    ladder = await api.create(id="ladder", operator="OPERATOR_LATEST", periods=["PERIOD_SEASON"])
    await (await api.create(id="deleted")).submit("ada", 1)
    await api.DeleteLeaderboard(leaderboard="deleted", force=True)
    await api.PutProfiles(
        profiles=[
            {
                "player_id": "ada",
                "display_name": "Ada ✓",
                "avatar_url": "https://example.com/ada.png",
                "region": "eu",
                "friend_ids": ["bo", "gone"],
            },
            {"player_id": "gone", "display_name": "Gone", "friend_ids": ["ada"]},
        ]
    )
    await laps.submit_all(
        [
            event("ada", 61_000, "heat", subscore=2, metadata='{"car": "red"}'),
            event("bo", 61_000, "heat", subscore=5),
            event("bo", 1_000, "shortcut"),
            event("cy", 63_000, "heat"),
            event("cy", 2_000, "suspect", flagged=True),
            event("gone", 60_000, "heat"),
            event("cheat", 3_000, "heat"),
        ]
    )
    await ladder.submit_all([event("ada", 2**63 - 1, "first"), event("bo", -(2**63), "first")])
    await play_in_groups(api)
    await play_as_a_guest(api)
    await site.move_clock("2026-08-03T13:00Z")
    await api.Rollover(leaderboard="ladder", period="season-1")
    await play_the_game(site)

    await api.VoidScore(leaderboard="laps", player_id="bo", match_id="shortcut")
    await api.BanPlayer(player_id="cheat", leaderboard="laps", reason="too fast")
    await api.BanPlayer(player_id="outcast")
    await api.ErasePlayer(player_id="gone")
    for name, only in (("track", ["laps"]), ("revoked", [])):
        with patch("shard_router.admin.service.new_secret", return_value=f"{name}-s3cret"):
            made = await api.CreateKey(name=name, role="ROLE_WRITE", leaderboards=only)
    await api.RevokeKey(id=made.key.id)
    # It is for a leaderboard that no test makes, so nothing is ever posted.
    await api.CreateWebhook(url="http://hooks.invalid/", leaderboards=["unplayed"])
    await site.let_the_leader_work()
    await site.move_clock("2026-08-04T12:00:50Z")
    await site.let_the_leader_work()

    # Last, so that in SQLite they are in the backlog and nowhere else.
    await laps.submit("di", 59_000, match="final", region="us", metadata="wet")
    await laps.submit("di", 4_000, match="suspect", flagged=True)
    await ladder.submit_all([event("ada", 1_500, "second"), event("ada", 1_400, "third")])


async def write_data_folder(scratch, play, writer):
    number = len(migrations_of("sqlite"))
    async with running(scratch / "embedded", clock=StillClock(MONDAY)) as site:
        await play(site)
        # While it runs, because stopping empties the backlog.
        with closing(apsw.Connection(str(scratch / "embedded/ledger.sqlite3"))) as ledger:
            ledger.execute("VACUUM INTO ?", [str(scratch / "copy")])
    with closing(sqlite3.connect(scratch / "copy")) as copy:
        lines = [
            f"-- A ledger of format {number}, written by {writer}, as a crash leaves it: with rows"
            " still in its backlog.",
            *copy.iterdump(),
            f"PRAGMA user_version = {number};\n",
        ]
    save(f"sqlite-{number}", scratch / "embedded", {"ledger.sql": "\n".join(lines)})


async def write_cluster(scratch, play, writer):
    number, servers, dumps = len(migrations_of("postgres")), Servers(scratch / "servers"), {}
    try:
        async with cluster(servers, scratch / "cluster", StillClock(MONDAY)) as site:
            await play(site)
            for member in (site.first_router, *site.coordinators):
                await member.stop()
            for server, url in enumerate(site.urls, 1):
                dumps[f"server-{server}.sql"] = (
                    f"-- pg_dump of server {server} of a ledger of format {number},"
                    f" written by {writer}.\n{dump(await find_postgres_programs(), url)}"
                )
    finally:
        await servers.close()
    save(f"postgres-{number}", scratch / "cluster", dumps)


def dump(programs, url):
    text = subprocess.check_output(
        [programs / "pg_dump", "--rows-per-insert=100", "--no-owner", "--no-privileges", url],
        env=os.environ | {"PGPASSWORD": PASSWORD},
        text=True,
    )
    # Comments, psql's own commands, and a setting that PostgreSQL has only since 17.
    return re.sub(r"(?m)^(--.*|\\.*|SET transaction_timeout.*)?\n", "", text)


def save(name, source, files):
    # This fails on a fixture that exists: a released one must stay as it is.
    (DATA / name).mkdir()
    shutil.copytree(source / "archive", DATA / name / "archive", copy_function=shutil.copyfile)
    for file, text in files.items():
        (DATA / name / file).write_text(text)


async def main(writers, play, writer):
    for write in writers:
        with TemporaryDirectory() as scratch:
            # As root, PostgreSQL runs as another user.
            Path(scratch).chmod(0o755)  # noqa: ASYNC240
            with patch.dict(os.environ, XDG_STATE_HOME=scratch):
                await write(Path(scratch), play, writer)


if __name__ == "__main__":
    unwritten = [
        write
        for dialect, write in (("sqlite", write_data_folder), ("postgres", write_cluster))
        if not (DATA / f"{dialect}-{len(migrations_of(dialect))}").exists()
    ]
    asyncio.run(main(unwritten, play_everything, f"version {sys.argv[1]}"))
