"""Groups, leagues and rounds on the command line."""

import csv
import re

import pyarrow.parquet as pq

LAPS = "driver,track,car,points\nada,harbor,kart,5\nbo,harbor,,7\nada,=canyon,kart,1\ncy,,,9\n"


def test_groups_from_a_file_and_back(rankband, tmp_path):
    (file := tmp_path / "laps.csv").write_text(LAPS)
    created = rankband("create", "laps", "--grouping", "only", "--group-totals").stdout
    assert "Grouping of laps: only, with totals" in created
    columns = "--player", "driver", "--points", "points"
    assert "give --group COL" in rankband("import", "laps", file, *columns, status=2).output
    columns += "--group", "track", "--group", "car"
    for added in (3, 0):
        done = rankband("import", "laps", file, *columns, status=1).output
        assert f"{added} added" in done
        assert "line 5: it names no group" in done
    assert (
        "bo has 8 (harbor): rank 1"
        in rankband("submit", "laps", "bo", 1, "--group", "harbor").stdout
    )
    assert re.search(r"=canyon +1\nharbor +2\nkart +1\n3 groups", rankband("groups", "laps").stdout)
    assert re.search(r"harbor +2 +2 +5\n", rankband("groups", "laps", "--player", "ada").stdout)
    assert re.search(
        r"1 +harbor +13\n.*3 groups on laps", rankband("top", "laps", "--totals").stdout, re.S
    )
    assert rankband.json("rank", "laps", "ada", "--group", "kart")["entry"]["score"] == "6"
    assert "harbor, kart" in rankband("history", "laps", "ada").stdout

    rows = csv.DictReader(rankband("export", "laps").stdout.splitlines())
    assert sorted((row["group"], row["rank"], row["player_id"]) for row in rows) == [
        ("'=canyon", "1", "ada"),
        ("harbor", "1", "bo"),
        ("harbor", "2", "ada"),
        ("kart", "1", "ada"),
    ]
    rankband("export", "laps", totals := tmp_path / "totals.parquet", "--totals")
    first = pq.read_table(totals).to_pylist()[0]
    assert (first["player_id"], first["score"], first["achieved_at"]) == ("harbor", 13, None)


def test_a_league_in_one_round(rankband, tmp_path):
    rules = "--division", "low", "--division", "high", "--promote", 15, "--max-attempts", 2
    created = rankband("create", "cup", *rules, "--schedule", "once", "--round-length", "2d").stdout
    assert "Rounds of cup start once, for 2d.\nDivisions of cup: low, high" in created
    assert "in the cohort low-1, with 2 attempts left." in rankband("join", "cup", "idle").stdout
    rankband("submit", "cup", "ada", 0)
    assert re.search(
        r"ada +0 +up .*\n.*idle +- +stay", rankband("top", "cup", "--group", "low-1").stdout
    )
    assert re.search(r"low-1 +1 +2", rankband("standings", "ada", "cup").stdout)
    rankband("export", "cup", file := tmp_path / "cup.parquet")
    rows = pq.read_table(file).select(["group", "score", "move"]).to_pylist()
    assert [tuple(row.values()) for row in rows] == [("low-1", 0, "up"), ("low-1", None, "stay")]
    assert re.match(r"round-\S+ has ended.\n", rankband("rollover", "cup", "--yes").stdout)
    assert "none follows" in rankband("submit", "cup", "ada", 1, status=1).output


def test_a_kind_of_period_is_added(rankband):
    rankband("create", "wins", "--time-zone", "Europe/Paris")
    rankband("update", "wins", "--period", "daily")
    added = "--schedule", "0 18 * * FRI", "--rounds-from", "2027-01-01"
    updated = rankband("update", "wins", *added).stdout
    assert "all,daily,round" in updated
    assert "start at `0 18 * * FRI`, from 2027-01-01 00:00:00." in updated
    assert "need --schedule" in rankband("create", "x", "--round-length", "1h", status=2).output
