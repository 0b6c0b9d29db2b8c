"""Importing JSON Lines, Parquet and standard input, and exporting."""

import csv
import io
import itertools
import json
import subprocess
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rankband.errors import InvalidArgument
from rankband_cli.importing.dates import parse_written_time
from rankband_cli.importing.repeats import Repeats

from support.harness import RANKBAND

CSV = """id,pts,at,sub,where,name
007,1.234,2026-08-03 14:30,2,EU,=1+1
NA,0.1,2026-08-03 14:30,1,,Zoé
NA,0.1,2026-08-03 14:30,1,,Zoé
"""
OPTIONS = "--player id --points pts --time at --subscore sub --region where --name name".split()  # noqa: SIM905
_numbers = itertools.count()


@pytest.fixture
def board(rankband):
    name = f"formats-{next(_numbers)}"
    rules = "--decimals 3 --subscore-order low-first --region eu --time-zone Europe/Paris"
    rankband("create", name, *rules.split())
    return name


def write(path):
    rows = list(csv.DictReader(io.StringIO(CSV)))
    if path.suffix == ".jsonl":
        lines = [
            {k.upper(): v for k, v in row.items() if v} | {"PTS": float(row["pts"])} for row in rows
        ]
        path.write_text("\ufeff" + "\r\n\r\n".join(map(json.dumps, lines)), newline="")
    elif path.suffix == ".parquet":
        columns = {name: [row[name] or None for row in rows] for name in rows[0]}
        columns["pts"] = pa.array(map(float, columns["pts"]), pa.float32())
        columns["at"] = pa.array(map(datetime.fromisoformat, columns["at"]), pa.timestamp("ns"))
        pq.write_table(pa.table(columns | {"sub": list(map(int, columns["sub"]))}), path)
    else:
        path.write_text(CSV)
    return path


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
def test_every_format_gives_the_same_events(rankband, board, tmp_path, format, piped):
    file = write(tmp_path / f"scores.{format}")
    assert rankband.json("import", board, file, *OPTIONS, "--dry-run")["rows"] == 3
    assert not rankband.json("top", board)["entries"]
    if piped:
        command = [
            RANKBAND,
            "import",
            board,
            "-",
            "--format",
            format,
            "--address",
            rankband.address,
        ]
        subprocess.run([*command, *OPTIONS], input=file.read_bytes(), check=True)
    else:
        rankband("import", board, file, *OPTIONS)
    fields = "player_id", "display_name", "score", "subscore", "achieved_at"
    assert [tuple(map(e.get, fields)) for e in rankband.json("top", board)["entries"]] == [
        ("007", "=1+1", "1.234", "2", "2026-08-03T12:30:00Z"),
        ("NA", "Zoé", "0.200", "2", "2026-08-03T12:30:00Z"),
    ]
    assert rankband.json("top", board, "--region", "eu")["board"]["total_players"] == 1
    assert (
        rankband.json("import", board, write(tmp_path / "again.csv"), *OPTIONS)["duplicates"] == 3
    )


@pytest.mark.parametrize("dry_run", [[], ["--dry-run"]])
def test_bad_lines_are_named_and_the_others_count(rankband, board, tmp_path, dry_run):
    lines = [
        '{"id": 7, "pts": 9007199254740.993}',
        "[1]",
        '{"id": "b"}',
        "{",
        '{"id": NaN, "pts": 1}',
        '{"id": "d", "pts": 1e999999999999999999999}',
        '{"id": "\\ud800", "pts": 1}',
    ]
    (file := tmp_path / "x.jsonl").write_text("\n".join([*lines, '{"id": "c", "pts": 1e-4}']))
    report = rankband.json("import", board, file, *OPTIONS[:4], *dry_run, status=1)
    assert [failure["line"] for failure in report["failures"]] == [2, 3, 4, 5, 6, 7, 8]
    scores = [entry["score"] for entry in rankband.json("top", board)["entries"]]
    assert scores == ([] if dry_run else ["9007199254740.993"])
    assert (
        "not a Parquet file"
        in rankband("import", board, file, "--format", "parquet", *OPTIONS, status=1).stderr
    )


def test_an_import_does_not_bring_back_an_erased_players_name(rankband, board, tmp_path):
    file = tmp_path / "x.csv"
    file.write_text("id,name\nleaver,Real Name\n")
    for step in (["erase", "leaver", "--yes"], ["top", board]):
        rankband("import", board, file, "--player", "id", "--each", 1, "--name", "name")
        rankband(*step)
    assert "has no profile" in rankband("profile", "leaver", status=1).stderr


@pytest.mark.parametrize(
    "text",
    [
        "13/08/2026 14:30",
        "8/13/2026 2:30 PM",
        "8/13/2026 2:30:00 pm",
        "13.8.2026 14:30",
        "13-Aug-2026 14:30",
        "13 August 2026, 14:30",
        "Aug 13, 2026 2:30 PM",
        "Thursday, August 13th, 2026 14:30",
        "2026-08-13 2:30 PM",
    ],
)
def test_dates_with_one_reading(text):
    assert parse_written_time(text).isoformat() == "2026-08-13T14:30:00"


@pytest.mark.parametrize(
    "text", ["03/04/2026", "3-4-2026", "13/13/2026", "13/08/26", "1 Foo 2026", "8/13/2026 13:00 PM"]
)
def test_dates_without_one(text):
    with pytest.raises(InvalidArgument):
        parse_written_time(text)


def test_repeats_are_numbered_across_batches():
    repeats = Repeats()
    assert repeats.number(["aa", "bb", "aa"]) + repeats.number(["bb", "aa"]) == [
        "aa-1",
        "bb-1",
        "aa-2",
        "bb-2",
        "aa-3",
    ]


def test_an_export_is_exact_and_runs_no_formula(rankband, board, tmp_path):
    rankband("import", board, write(tmp_path / "x.csv"), *OPTIONS)
    rankband("submit", board, "--", " -2+3", "-9223372036854775.808")
    (many := tmp_path / "many.csv").write_text("id\n" + "\n".join(f"p{n}" for n in range(2_100)))
    rankband("import", board, many, "--player", "id", "--each", 0)
    rows = list(csv.DictReader(io.StringIO(rankband("export", board).stdout)))
    assert [int(row["position"]) for row in rows] == list(range(1, 2_104))
    assert (rows[0]["player_id"], rows[0]["display_name"]) == ("007", "'=1+1")
    assert (rows[-1]["player_id"], rows[-1]["score"]) == ("' -2+3", "-9223372036854775.808")

    lines = list(
        map(
            json.loads,
            rankband("export", board, "--format", "jsonl", "--region", "eu").stdout.splitlines(),
        )
    )
    assert [(line["display_name"], line["score"]) for line in lines] == [("=1+1", "1.234")]
    assert "2,103 players" in rankband("export", board, tmp_path / "out.parquet").stdout
    table = pq.read_table(tmp_path / "out.parquet").to_pylist()
    assert (table[0]["achieved_at"], table[-1]["score"]) == (
        datetime(2026, 8, 3, 12, 30, tzinfo=UTC),
        Decimal("-9223372036854775.808"),
    )
    rankband("export", board, tmp_path / "out.parquet", "--period", "daily", status=1)
    assert (len(pq.read_table(tmp_path / "out.parquet")), list(tmp_path.glob(".*"))) == (2_103, [])


def test_an_export_imports_as_the_same_players(rankband, board, tmp_path):
    players = ["@bo", "'@bo", "''-x", "'tis", "=1+1"]
    for points, player in enumerate(players):
        rankband("submit", board, "--", player, -points)
    rankband("export", board, file := tmp_path / "out.csv")
    rankband("create", copy := f"{board}-copy", "--decimals", 3)
    rankband("import", copy, file, "--player", "player_id", "--points", "score")
    assert [entry["player_id"] for entry in rankband.json("top", copy)["entries"]] == players
    file.write_text("id\n'-other\n")
    rankband("import", copy, file, "--player", "id", "--each", 1)
    assert rankband.json("top", copy)["entries"][0]["player_id"] == "'-other"
    assert "workbooks" in rankband("export", board, tmp_path / "out.xlsx", status=2).stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [("\n", "is empty"), ('[\n{"id": 1}\n]', "JSON array"), ('{"di": 1}', "field named 'id'")],
)
def test_what_is_not_json_lines_is_refused_whole(rankband, board, tmp_path, text, cause):
    (file := tmp_path / "x.jsonl").write_text(text)
    assert cause in rankband("import", board, file, "--player", "id", "--each", 1, status=1).stderr
    assert not rankband.json("top", board)["entries"]


def test_a_field_must_occur_but_may_come_late(rankband, board, tmp_path):
    (file := tmp_path / "x.jsonl").write_text('{"id": "a"}\n' * 6_000 + '{"id": "b", "in": "eu"}')
    command = "import", board, file, "--player", "id", "--each", 1, "--region"
    assert "'on'" in rankband(*command, "on", status=1).stderr
    assert rankband.json(*command, "in")["added"] == 6_001
    assert len(rankband.json("top", board, "--region", "eu")["entries"]) == 1


def test_an_unused_column_may_hold_any_bytes(rankband, board, tmp_path):
    pq.write_table(pa.table({"id": [b"a"], "blob": [b"\xff"]}), file := tmp_path / "x.parquet")
    assert rankband.json("import", board, file, "--player", "id", "--each", 1)["added"] == 1


def test_a_key_that_may_not_name_players_imports_nothing(rankband, board, tmp_path):
    key = rankband.json("keys", "create", "--role", "write", "--leaderboard", board)["secret"]
    file = write(tmp_path / "x.csv")
    assert "--name" in rankband("import", board, file, *OPTIONS, "--key", key, status=1).stderr
    assert not rankband.json("top", board)["entries"]
