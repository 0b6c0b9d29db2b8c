"""Files without match ids that share rows with earlier ones."""

import itertools
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rankband import Client, event, limits
from rankband.errors import Unavailable
from rankband_cli.importing.fingerprints import FileTag, tags_in
from rankband_cli.importing.repeats import Repeats
from rankband_cli.importing.row_ids import RowDigests

WEEK_1, WEEK_2 = "ada,3,\nbo,1,\n", "ada,3,\nbo,3,\n"
_names = (f"overlap-{n}" for n in itertools.count())


class Sheet:
    def __init__(self, rankband, folder):
        self.rankband, self.file, self.name = rankband, folder / "scores.csv", next(_names)
        rankband("create", self.name)

    def run(self, rows, *options, status=0, header="name,points,note"):
        self.file.write_text(f"{header}\n{rows}")
        columns = "--player", "name", "--points", "points"
        return self.rankband("import", self.name, self.file, *columns, *options, status=status)

    def refusal(self, rows, *options, **how):
        before = self.scores()
        said = self.run(rows, *options, status=1, **how).stderr
        assert "Nothing was recorded" in said
        assert self.scores() == before
        return said

    def scores(self):
        entries = self.rankband.json("top", self.name, "-n", 1000)["entries"]
        return {entry["player_id"]: int(entry["score"]) for entry in entries}

    def client(self):
        key = self.rankband.json("keys", "create", "--role", "write")["secret"]
        return Client(self.rankband.address, key)


@pytest.fixture
def sheet(rankband, tmp_path):
    return Sheet(rankband, tmp_path)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(limits, "BATCH_EVENTS", 2)


def test_a_second_week_is_refused_until_it_has_a_name(sheet):
    sheet.run(WEEK_1)
    for options in ([], ["--dry-run"], ["--overlap", "edited"]):
        said = sheet.refusal(WEEK_2, *options)
        assert "--source NAME" in said
        assert "--overlap skip" in said
    for _ in range(2):
        sheet.run(WEEK_2, "--source", "week 2")
        sheet.run(WEEK_1)
    assert sheet.scores() == {"ada": 6, "bo": 4}
    assert "--source 'week 2'" in sheet.refusal(WEEK_2)
    sheet.run(WEEK_2 + "cy,1,\n", "--source", "week 2")
    sheet.run(WEEK_2, "--source", "week 3")
    assert sheet.scores() == {"ada": 9, "bo": 7, "cy": 1}


def test_an_overlap_that_was_skipped_stays_settled(sheet):
    sheet.run(WEEK_1)
    sheet.run(WEEK_2, "--overlap", "skip")
    for rows in (WEEK_2, WEEK_1, "cy,1,\n" + WEEK_2):
        sheet.run(rows)
    assert sheet.scores() == {"ada": 3, "bo": 4, "cy": 1}


@pytest.mark.parametrize("rows", ["ada,3,\n", "ada,3,\ncy,2,\n", "cy,2,\nbo,1,\n"])
def test_any_part_of_an_earlier_file_is_ambiguous(sheet, rows):
    sheet.run(WEEK_1)
    sheet.refusal(rows)


@pytest.mark.parametrize(
    ("rows", "header", "added"),
    [
        ("ada,3,\nbo,1,late\n", "name,points,note", {}),
        ("ada,3,x\nbo,1,late\n", "name,points,note", {}),
        ("ada,3,,red\nbo,1,,blue\n", "name,points,note,team", {}),
        ("ada,3,x\nbo,1,late\ncy,2,\n", "name,points,note", {"cy": 2}),
        ("cy,2,\ndi,1,\nada,3,x\nbo,1,y\n", "name,points,note", {"cy": 2, "di": 1}),
        ("cy,2,\nada,3,x\ndi,1,\nbo,1,\n", "name,points,note", {"cy": 2, "di": 1}),
    ],
)
def test_edited_rows_never_count_twice(sheet, small_batches, rows, header, added):
    sheet.run(WEEK_1)
    assert "--overlap edited" in sheet.refusal(rows, header=header)
    for options in (["--overlap", "edited"], ["--overlap", "edited"], []):
        sheet.run(rows, *options, header=header)
        assert sheet.scores() == {"ada": 3, "bo": 1} | added
    sheet.run(rows + "ed,5,,\n", header=header)
    assert sheet.scores() == {"ada": 3, "bo": 1, "ed": 5} | added


@pytest.mark.parametrize("last", ["cy,2,late\n", "cy,5,\n"])
def test_a_change_to_the_only_row_that_a_longer_version_added_is_noticed(sheet, last):
    sheet.run(WEEK_1)
    sheet.run(WEEK_1 + "cy,2,\n")
    sheet.refusal(WEEK_1 + last)


def test_whole_files_can_be_joined_and_older_versions_repeated(sheet):
    versions = [WEEK_1, WEEK_1 + "cy,2,\n", "di,1,\nada,4,\n"]
    versions.append(versions[2] + "ada,3,\n" + versions[1])
    for rows in versions * 2:
        sheet.run(rows)
    assert sheet.scores() == {"ada": 10, "bo": 1, "cy": 2, "di": 1}


@pytest.mark.parametrize("arrived", [{0}, {1}, {2, 0}])
@pytest.mark.parametrize("more", ["", "new,1,\n"])
def test_an_interrupted_import_is_completed(sheet, small_batches, monkeypatch, arrived, more):
    rows, calls = "".join(f"p{n},1,\n" for n in range(8)), itertools.count()

    def lossy(client, request, call=Client.call):
        if not getattr(request, "events", None):
            return call(client, request)
        if (number := next(calls)) > max(arrived):
            raise Unavailable("gone")
        return call(client, request if number in arrived else type(request)(leaderboard=sheet.name))

    with monkeypatch.context() as patch:
        patch.setattr(Client, "call", lossy)
        sheet.run(rows, status=1)
    assert len(sheet.scores()) == 2 * len(arrived)
    sheet.run(rows + more)
    assert list(sheet.scores().values()) == [1] * (8 + bool(more))


def test_a_corrected_bad_row_is_no_overlap(sheet):
    rows = "ada,3,2020-01-01\nbo,x,2020-01-01\ncy,1,2920-01-01\n"
    sheet.run(rows, "--time", "note", status=1)
    sheet.run(rows.replace("x", "2").replace("2920", "2020"), "--time", "note")
    assert sheet.scores() == {"ada": 3, "bo": 2, "cy": 1}


def test_rows_from_before_there_were_tags_count_once(sheet):
    digests, rows = RowDigests(["name", "points", "note"], 0), [["ada", "3", ""], ["bo", "1", ""]]
    ids = Repeats().number([digests.of(row[0], row) for row in rows])
    with sheet.client() as client:
        for (player, points, _), match in zip(rows, ids, strict=True):
            client.submit(sheet.name, event(player, int(points), match=match))
    assert "0 added, 2 already recorded" in sheet.run(WEEK_1).stdout
    sheet.refusal(WEEK_2)
    sheet.run(WEEK_1 + "cy,2,\n", "--overlap", "skip")
    sheet.run(WEEK_1 + "cy,2,\ndi,1,\n")
    sheet.run(WEEK_1)
    assert sheet.scores() == {"ada": 3, "bo": 1, "cy": 2, "di": 1}


def test_tags_and_the_ids_of_a_source_do_not_change(sheet):
    sheet.run(WEEK_1, "--source", "a b")
    with sheet.client() as client:
        [stored] = client.history(sheet.name, "ada")
    assert stored.match_id == "256833a68ec006a4ec328b32-1"
    assert stored.metadata == "import:y4WG7tRgK345mMN6AAAAAAAA a b"
    assert tags_in([FileTag(1, 2, 3, "a b").encode(), "import:a game's text"]) == {(1, 2, 3, "a b")}


def test_a_dry_run_needs_no_write_key(sheet):
    key = sheet.rankband.json("keys", "create", "--role", "read")["secret"]
    assert "Not compared" in sheet.run(WEEK_1, "--dry-run", "--key", key).stderr


def test_large_numbers_are_exact_or_refused(sheet, tmp_path):
    def run(file, status=0):
        columns = "--player", "name", "--points", "points"
        return sheet.rankband("import", sheet.name, file, *columns, status=status)

    spellings = ["9007199254740993.0", '"9007199254740993.0"', "9.007199254740993e15"]
    lines = [f'{{"name": {json.dumps(text)}, "points": {text}}}' for text in spellings]
    (file := tmp_path / "x.jsonl").write_text("\n".join(lines))
    run(file)
    for kind, large in ((pa.float64(), 2**53), (pa.float32(), 2**24)):
        points = pa.array([large - 1.0, large + 1.0, None], kind)
        table = pa.table({"name": [str(kind), "rounded", None], "points": points})
        pq.write_table(table, file := tmp_path / "x.parquet")
        assert "row 2: column 'points'" in run(file, status=1).stderr
    exact = {"double": 2**53 - 1, "float": 2**24 - 1}
    assert sheet.scores() == dict.fromkeys(spellings, 2**53 + 1) | exact
