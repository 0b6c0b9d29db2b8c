import json
import re
import subprocess
import sys
import time

import pytest

from rankband_cli.local.servers import free_port

from support.harness import RANKBAND


def test_from_create_to_delete(rankband):
    rankband("create", "laps", "--operator", "best", "--order", "low-first", "--decimals", 3)
    assert rankband("submit", "laps", "ada", "61.25").stdout == "ada has 61.250: rank 1\n"
    rankband("submit", "laps", "bo", "-0.5", "--match", "m", "--time", "1969-07-20 20:17")
    assert "already recorded" in rankband("submit", "laps", "bo", "-0.5", "--match", "m").stdout

    assert rankband("top", "laps", "-n", 1).stdout == (
        "Rank  Player   Score  Since (UTC)\n"
        "   1  bo      -0.500  1969-07-20 20:17:00\n"
        "2 players on laps\n"
    )
    page = rankband.json("top", "laps", "-n", 1)
    [entry] = rankband.json("top", "laps", "--page-token", page["next_page_token"])["entries"]
    assert (entry["player_id"], entry["rank"], entry["score"]) == ("ada", 2, "61.250")
    assert "→ 2  ada" in rankband("rank", "laps", "ada", "--neighbors", 1).stdout
    assert "cy is not on this board" in rankband("rank", "laps", "ada", "cy").stdout
    assert "entry" not in rankband.json("rank", "laps", "cy")

    assert (
        "would go from 1 band to 2"
        in rankband("rebalance", "laps", "--bands", 2, "--dry-run").stdout
    )
    assert "Too few players" in rankband("rebalance", "laps", "--bands", 5, "--now").stdout
    assert "2 players in 2 bands" in rankband("rebuild", "laps").stdout
    assert "agrees with the ledger" in rankband("verify", "laps").stdout
    assert "61.250" in rankband("status", "laps").stdout
    assert rankband.json("status", "laps")["boards"][0]["bands"][0]["best_score"] == "-0.500"

    assert "public" in rankband("update", "laps", "--public").stdout
    assert rankband.json("list", "laps")["leaderboards"][0]["public"]
    assert "--force" in rankband("delete", "laps", status=1).stderr
    rankband("delete", "laps", "--force")
    assert "laps" not in rankband("list").stdout


def test_a_tiers_score_in_json_is_in_the_apis_units(rankband):
    rankband("create", "whole", "--tier", "gold=805")
    made = rankband.json("create", "tenths", "--decimals", 1, "--tier", "gold=80.5")
    assert made["leaderboard"]["tiers"] == [{"name": "gold", "score": "805"}]
    assert rankband.json("update", "tenths", "--private") == made
    listed = {one["id"]: one["tiers"] for one in rankband.json("list")["leaderboards"]}
    assert (listed["whole"][0]["score"], listed["tenths"][0]["score"]) == ("805", "805")


def test_a_write_key_can_submit_and_import_until_it_is_revoked(rankband, tmp_path):
    rankband("create", "keyed")
    (tmp_path / "f.csv").write_text("who\nada\n")
    made = rankband.json("keys", "create", "game servers", "--role", "write")
    as_writer = "--key", made["secret"]
    rankband("submit", "keyed", "ada", 1, *as_writer)
    rankband("import", "keyed", tmp_path / "f.csv", "--player", "who", "--each", 1, *as_writer)
    assert "admin role" in rankband("rebuild", "keyed", *as_writer, status=1).stderr
    assert "game servers" in rankband("keys", "list").stdout
    rankband("keys", "revoke", made["key"]["id"])
    assert "revoked" in rankband("top", "keyed", *as_writer, status=1).stderr


def test_a_players_text_stays_text(rankband):
    rankband("create", "odd")
    name = "[red]\x1b[2J\nfake row\u202e"
    outputs = (
        rankband("submit", "odd", name, 1),
        rankband("top", "odd"),
        rankband("rank", "odd", name),
    )
    for result in outputs:
        assert r"[red]\x1b[2J\nfake row\u202e" in result.stdout
    assert rankband.json("top", "odd")["entries"][0]["player_id"] == name


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["top", "nope"], "leaderboard 'nope' does not exist"),
        (["top", "plain", "-n", 1001], "limit of 1,000"),
        (["submit", "plain", "ada", "1.5"], "0 decimals"),
        (["submit", "plain", "ada", "ten"], "not a number"),
        (["submit", "plain", "ada", 2**63], "outside"),
        (["submit", "plain", "ada", 1, "--time", "soon"], "not a time"),
        (["submit", "plain", "\udcff", 1], "not valid text"),
        (["top", "plain", "--period", "2026-8"], "'2026-8'"),
        (["create", "x", "--time-zone", "Mars", "--season-start", "2026-01-05"], "'Mars'"),
        (["create", "x", "--grace", "15"], "15m"),
        (["top", "plain", "--key", "é"], "ASCII"),
    ],
)
def test_errors_are_one_line(rankband, arguments, phrase):
    rankband("create", "plain")
    [line] = rankband(*arguments, status=1).stderr.splitlines()
    assert phrase in line


def test_a_backup_says_which_folder_is_missing(rankband, tmp_path):
    (tmp_path / "ledger.sqlite3").touch()
    refused = rankband("backup", tmp_path / "nope/x.zip", "--data-dir", tmp_path, status=1)
    assert f"there is no folder {tmp_path / 'nope'}" in refused.stderr


def test_a_data_dir_is_never_passed_over_for_the_address(rankband, tmp_path):
    refused = rankband("list", "--data-dir", tmp_path, "--tls", status=1)
    assert f"no service runs on {tmp_path}" in refused.stderr


def test_a_client_command_does_not_load_the_server():
    code = "import sys, rankband_cli.commands.scores; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "redis", "apsw", "httptools"} & set(loaded)


def test_seasons(rankband):
    rankband("create", "ladder", "--period", "season", "--period", "all-time", "--grace", "2h")
    assert "ada has 3 in season-1: rank 1" in rankband("submit", "ladder", "ada", 3).stdout
    assert (
        rankband("submit", "ladder", "bo", 9, "--only-period", "all").stdout
        == "bo has 9 all-time: rank 1\n"
    )
    rankband("submit", "ladder", "cy", 1)
    assert "will start with 2 bands" in rankband("rebalance", "ladder", "--bands", 2).stdout
    assert "now season-2.\nIt has 2 bands" in rankband("rollover", "ladder").stdout
    assert (
        rankband.json("rollover", "ladder", "--period", "season-1")["current_period"] == "season-2"
    )
    assert "0 players on ladder, season-2" in rankband("top", "ladder").stdout
    assert "ladder (season-2) agrees" in rankband("verify", "ladder").stdout
    assert " 2h " in rankband("list", "ladder").stdout
    assert "season-1  live" in rankband("boards", "ladder").stdout
    assert rankband.json("update", "ladder", "--grace", "0")["leaderboard"]["grace"] == "0s"
    deadline = time.monotonic() + 20
    while "season-1  frozen" not in (listed := rankband("boards", "ladder", "--files").stdout):
        assert time.monotonic() < deadline
    assert ".parquet" in listed


def test_a_games_screens_and_moderation(rankband):
    tiers = "--tier", "champion=#1", "--tier", "fast=80.5", "--tier", "rest"
    shown = rankband(
        "create",
        "laps",
        "--operator",
        "best",
        "--order",
        "low-first",
        "--decimals",
        1,
        "--region",
        "eu",
        *tiers,
    )
    assert "Tiers of laps: champion=#1, fast=80.5, rest" in shown.stdout
    assert "Regions of laps: eu, na" in rankband("update", "laps", "--region", "na").stdout
    rankband(
        "profile",
        "ada",
        "--name",
        "Ada\x1b[2J",
        "--region",
        "eu",
        "--friend",
        "bo",
        "--friend",
        "idle",
    )
    assert (
        "(eu): rank 1"
        in rankband("submit", "laps", "ada", 80.1, "--match", "l1", "--metadata", "replay-1").stdout
    )
    rankband("submit", "laps", "bo", 80.4)
    assert (
        "not counted" in rankband("submit", "laps", "bo", 1, "--match", "odd", "--flagged").stdout
    )

    top = rankband("top", "laps", "--region", "eu", "--metadata").stdout
    assert re.search(
        r"1 +ada +Ada\\x1b\[2J +80.1 +champion .* l1 +replay-1\n1 player on laps, eu", top
    )
    for command in ("rank", "friends"):
        assert "replay-1" in rankband(command, "laps", "ada", "bo", "--metadata").stdout
    assert "Not on this board: idle" in rankband("friends", "laps", "ada").stdout
    assert re.search(
        r"laps +all +2 +2 +80.4 +fast", rankband("standings", "bo", "laps", "nope", status=1).stdout
    )
    assert "Top 50%: 80.1" in rankband("distribution", "laps").stdout
    assert re.search(r"odd +1.0 +flagged", rankband("history", "laps", "bo").stdout)

    rankband("void", "laps", "bo", "odd", "--restore")
    assert rankband.json("top", "laps")["entries"][0]["score"] == "1.0"
    rankband("ban", "bo", "--reason", "shortcut")
    assert re.search(r"bo +\(all\) .* shortcut", rankband("bans").stdout)
    rankband("unban", "bo")
    assert re.findall(r"\w+Player|VoidScore", rankband("audit", "--player", "bo").stdout) == [
        "UnbanPlayer",
        "BanPlayer",
        "VoidScore",
    ]
    rankband("erase", "bo", status=1)
    rankband("erase", "bo", "--yes")
    assert rankband.json("profile", "ada")["friend_ids"] == ["idle"]
    command = [RANKBAND, "watch", "laps", "--json", "--address", rankband.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as watch:
        assert [e["player_id"] for e in json.loads(watch.stdout.readline())["entries"]] == ["ada"]
        watch.terminate()


def test_a_command_goes_on_to_the_next_router(rankband):
    key = rankband.json("keys", "create", "--role", "admin")["secret"]
    dead = f"127.0.0.1:{free_port()}"
    # The order is random.
    for _ in range(6):
        rankband("list", "--address", f"{dead},{rankband.address}", "--key", key)
    assert "nothing answers" in rankband("list", "--address", dead, status=1).stderr
