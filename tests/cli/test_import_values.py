"""Times, long floats, thousands separators and totals rows."""

import csv
import io
import json
import random
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rankband_cli.values import parse_score

from support.harness import ROOT
from support.importing import read

LAPS = "name,pts\nann,1:23.456\nbo,0:59.9\ncy,DNF\ndi,1:02:03.004\ned,\n"
SHOWN = [("bo", "0:59.900"), ("ann", "1:23.456"), ("di", "1:02:03.004")]
COLUMNS = "--player", "name", "--points", "pts"


def table(*rows):
    return "name,pts\n" + "\n".join(rows)


@pytest.fixture(scope="module")
def laps(rankband, tmp_path_factory):
    """Makes a duration board. The first is `laps`, with LAPS on it."""

    def create(name):
        rules = "--operator best --order low-first --decimals 3 --score-format duration"
        rankband("create", name, *rules.split(), "--grouping", "beside-global")
        return name

    (file := tmp_path_factory.mktemp("laps") / "laps.csv").write_text(LAPS)
    create.imported = rankband("import", create("laps"), file, *COLUMNS)
    create.file = file
    return create


def test_times_are_imported_and_rows_without_one_are_listed(rankband, laps):
    assert laps.imported.stderr == "line 4: no score (DNF)\nline 6: no score (empty)\n"
    assert "3 added, 0 already recorded, 0 failed" in laps.imported.stdout
    assert "2 rows with no score" in laps.imported.stdout
    scores = [entry["score"] for entry in rankband.json("top", "laps")["entries"]]
    assert scores == ["59.900", "83.456", "3723.004"]
    report = rankband.json("import", "laps", laps.file, *COLUMNS)
    assert (report["rows"], report["duplicates"], report["unscored"]) == (5, 3, 2)
    assert [row["line"] for row in report["unscored_rows"]] == [4, 6]


@pytest.mark.parametrize(
    "command",
    [
        "top laps",
        "rank laps bo",
        "friends laps bo ann",
        "standings bo laps",
        "distribution laps --top-percent 1",
        "export laps --format tsv",
    ],
)
def test_each_read_shows_times(rankband, laps, command):
    shown = rankband(*command.split()).stdout
    assert "0:59.900" in shown
    assert " 59.900" not in shown


def test_a_time_is_typed(rankband, laps):
    name = laps("typed")
    assert "ann has 1:23.400" in rankband("submit", name, "ann", "1:23.4", "--group", "a").stdout
    assert "ann has 1:20.500" in rankband("submit", name, "ann", "80.5").stdout
    assert "1:23.400" in rankband("groups", name, "--player", "ann").stdout
    assert "not a time like" in rankband("submit", name, "ann", "1:60", status=1).stderr
    dry_run = "--player", "name", "--each", "2:00", "--dry-run"
    assert "2:00.000" in rankband("import", name, laps.file, *dry_run).stdout


@pytest.mark.parametrize("suffix", ["csv", "tsv", "json", "jsonl", "parquet"])
def test_an_export_of_times_imports_as_the_same_board(rankband, laps, tmp_path, suffix):
    rankband("export", "laps", file := tmp_path / f"out.{suffix}")
    columns = "--player", "player_id", "--points", "score", "--time", "achieved_at"
    rankband("import", copy := laps(f"copy-{suffix}"), file, *columns)
    exported = rankband("export", copy).stdout
    assert exported == rankband("export", "laps").stdout
    assert [(r["player_id"], r["score"]) for r in csv.DictReader(io.StringIO(exported))] == SHOWN
    if suffix == "jsonl":
        assert json.loads(file.read_text().splitlines()[1])["score"] == "83.456"


def test_whole_seconds_are_exported_with_their_hours(rankband):
    rankband("create", "whole", "--score-format", "duration")
    assert "has 1:23:" in rankband("submit", "whole", "ann", "83").stdout
    assert ",0:01:23," in rankband("export", "whole").stdout


def test_submit_says_that_a_banned_players_score_is_not_counted(rankband, laps):
    rankband("ban", "cheat", "--leaderboard", "laps")
    assert "not counted" in rankband("submit", "laps", "cheat", "0:01").stdout


def test_a_file_in_which_no_row_has_a_score_fails(rankband, laps, tmp_path):
    (file := tmp_path / "x.csv").write_text(table("ann,", "bo,"))
    assert "no row has a score" in rankband("import", "laps", file, *COLUMNS, status=1).stderr


def test_a_time_and_its_seconds_are_the_same_row():
    one, other = (
        read(table(f"a,{time}"), decimals=3, is_duration=True) for time in ("1:23.4", "83.400")
    )
    assert one.ids == other.ids


def test_a_gap_is_not_taken_for_a_time():
    found = read(table("a,1:31:44.742", "b,+22.457", "c,+1 Lap"), decimals=3, is_duration=True)
    assert found.scores == [("a", 5_504_742)]
    assert ["gap" in cause for _, cause in found.failed] == [True, True]


def test_among_numbers_a_result_code_is_no_score_and_an_empty_cell_is_a_fault():
    found = read(table("a,70", "b,WD", "c,"))
    assert (found.scores, found.unscored) == ([("a", 70)], [(3, "no score (WD)")])
    assert found.failed == [(4, "column 'pts': is empty")]


@pytest.mark.parametrize("kind", [pa.duration("ns"), pa.duration("ms"), pa.time32("ms")])
def test_parquet_has_durations(kind):
    count = 83_456 * (1_000_000 if kind.unit == "ns" else 1)
    file = io.BytesIO()
    pq.write_table(pa.table({"name": ["a", "b"], "pts": pa.array([count, None], kind)}), file)
    found = read(file.getvalue(), "parquet", decimals=3, is_duration=True)
    assert (found.scores, found.unscored) == ([("a", 83_456)], [(2, "no score (empty)")])


def test_long_floats_are_rounded_only_when_asked(rankband, tmp_path):
    rankband("create", "means", "--decimals", 2)
    (file := tmp_path / "x.csv").write_text(table("a,8.595238095238095"))
    assert "--round" in rankband("import", "means", file, *COLUMNS, status=1).stderr
    rankband("import", "means", file, *COLUMNS, "--round")
    assert rankband.json("top", "means")["entries"][0]["score"] == "8.60"


@pytest.mark.parametrize(
    ("cells", "thousandths"),
    [
        (["12,000", "1,250,000"], [12_000_000, 1_250_000_000]),
        (["12.000", "1.250.000"], [12_000_000, 1_250_000_000]),
        (["12,000", "0.5"], [12_000_000, 500]),
        (["12,000", "1,5"], [12_000, 1_500]),
        (["12,000", "0,125"], [12_000, 125]),
        (["1.234", "1.234,5"], [1_234_000, 1_234_500]),
        (["12,000", "500"], [500_000]),
        (["12,000", "1,2,3"], []),
        (["12,000", "1,250,000", "1,5"], [1_250_000_000, 1_500]),
    ],
)
@pytest.mark.parametrize("order", [list, reversed])
def test_a_column_settles_its_own_separators(cells, thousandths, order):
    found = read("name;pts\n" + "".join(f"a;{cell}\n" for cell in order(cells)), decimals=3)
    assert [units for _, units in found.scores] == list(order(thousandths))
    assert any("--decimal-mark" in cause for _, cause in found.failed) == (
        len(thousandths) < len(cells)
    )


def test_what_is_read_ahead_is_imported_in_order():
    chance = random.Random(1)
    rows = [(f"p{n}", chance.randrange(100_000)) for n in range(3_000)] + [("last", 1_250_000)]
    found = read(table(*(f'{player},"{points:,}"' for player, points in rows)))
    assert (found.scores, found.lines) == (rows, list(range(2, 3_003)))


@pytest.mark.parametrize(
    ("cells", "time_format", "first"),
    [
        (["03/04/2026", "25/03/2026"], None, "2026-04-03T00:00:00Z"),
        (["3/4/2026 2:30 PM", "3/25/2026"], None, "2026-03-04T14:30:00Z"),
        (["03/04/2026", "04/04/2026", "2026-03-25"], None, None),
        (["03/04/2026", "25/03/2026", "03/25/2026"], None, None),
        (["46115.604166667"], "serial", "2026-04-03T14:30:00Z"),
        (["46115"], None, None),
    ],
)
@pytest.mark.parametrize("order", [list, reversed])
def test_a_column_settles_its_own_dates(cells, time_format, first, order):
    content = "name,pts,day\n" + "\n".join(order([f"p{n},1,{c}" for n, c in enumerate(cells)]))
    found = read(content, time="day", time_format=time_format)
    assert {e.player_id: e.played_at.ToJsonString() for e in found.events}.get("p0") == first
    assert ["--time-format" in cause for _, cause in found.failed] == [True] * (first is None)


def test_a_number_of_json_has_a_decimal_point_whatever_its_texts_have():
    lines = '{"name": "a", "pts": 1.234}\n{"name": "b", "pts": "1.234"}'
    found = read(lines, "jsonl", decimals=3, decimal_mark=",")
    assert found.scores == [("a", 1_234), ("b", 1_234_000)]


def test_a_totals_row_is_left_out_and_named(rankband, tmp_path):
    rankband("create", "totalled")
    (file := tmp_path / "x.csv").write_text(table("ann,10", "bo,5", "Total,15"))
    result = rankband("import", "totalled", file, *COLUMNS)
    assert result.stderr == "line 4: left out as a totals row ('Total')\n"
    assert "Left out 1 totals row" in result.stdout
    assert [e["player_id"] for e in rankband.json("top", "totalled")["entries"]] == ["ann", "bo"]
    file.write_text(table("ann,10", "bo,5", "cy,1", "Total,16"))
    assert rankband.json("import", "totalled", file, *COLUMNS)["added"] == 1
    rankband("import", "totalled", file, *COLUMNS, "--totals-rows", "keep")
    assert rankband.json("top", "totalled")["entries"][0]["player_id"] == "Total"


@pytest.mark.parametrize(
    ("rows", "left_out", "doubtful"),
    [
        ("a,10|b,5|GRAND TOTAL:,15", [4], []),
        ("a,10|b,5|,15", [4], []),
        ("a,10|b,5|Total (2 players),15", [4], []),
        ("Total,15|a,10|b,5", [2], []),
        ("a,10|b,5|Red Total,15|c,2|Blue Total,2|Grand Total,17", [4, 6, 7], []),
        ("a,10|b,5|Total,15|Average,8", [4], [5]),
        # Players.
        ("a,10|Total,7|b,5", [], []),
        ("Total,12|a,10|b,5", [], []),
        ("a,10|b,5|Total Recall,20", [], []),
        ("a,10|Total,7|b,5|Total,3", [], []),
        ("a,0|b,0|Total Zero,0", [], []),
        ("a,10|Total,7|b,5|Total,22", [5], []),
        # The total of a longer list, or a player.
        ("a,10|b,5|Total,90", [], [4]),
        ("a,10|b,5|Total,3", [], [4]),
        ("Total,90|a,10|b,5", [], [2]),
        ("a,10|b,5|Total,90|c,1", [], [4]),
    ],
)
def test_a_totals_row_or_a_player(rows, left_out, doubtful):
    content, every = table(*rows.split("|")), range(2, rows.count("|") + 3)
    found = read(content)
    assert [line for line, _ in found.totals] == left_out
    assert [line for line, cause in found.failed if "--totals-rows" in cause] == doubtful
    assert found.lines == [line for line in every if line not in left_out + doubtful]
    assert [line for line, _ in read(content, totals_rows="skip").totals] == left_out + doubtful
    assert not read(content, totals_rows="keep").totals


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("rank,name,pts\n1,a,10\n2,b,5\nTotal,,99", {}),
        ("rank,name,pts\n1,a,10\n2,b,5\nTotal,2 players,15", {}),
        ("name,pts,day\na,10,2026-01-01\nb,5,2026-01-01\nTotal,99", {"time": "day"}),
        ("name,pts\na,1.4\nb,1.4\nTotal,2.8", {"rounding": True}),
    ],
)
def test_other_signs_of_a_totals_row(content, options):
    found = read(content, **options)
    assert (found.lines, [line for line, _ in found.totals], found.failed) == ([2, 3], [4], [])


def test_a_column_that_says_overall_has_no_totals():
    assert read("class,name,pts\nOverall,a,1\nOverall,b,1\nOverall,c,2").lines == [2, 3, 4]


def test_the_docs_spellings_of_a_time():
    page = (ROOT / "docs/command-line.md").read_text().partition("| written | seconds |")[2]
    rows = re.findall(r"^\| (`.*`) \| ([0-9.]+) \|$", page, re.M)
    assert len(rows) > 3
    for written, seconds in rows:
        for text in re.findall("`(.*?)`", written):
            assert parse_score(text, 3, is_duration=True) == parse_score(seconds, 3)
