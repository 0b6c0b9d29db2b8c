"""JSON that is an array, or holds one."""

import io
import json
import tracemalloc

import ijson
import pytest

from rankband.errors import InvalidArgument
from rankband_cli.importing.json_arrays import parser_for
from rankband_cli.importing.sources import InputFile, open_table

from support.importing import read

ROWS = [{"name": "a", "pts": 1}, {"name": "b", "pts": 2}]
SCORES = [("a", 1), ("b", 2)]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "values",
    [
        [ROWS],
        [{"ok": True, "rows": ROWS}],
        [{"name": "Season 1", "pts": 3, "tags": [{"name": "x"}], "data": {"a.b": ROWS}}],
        [{"races": [{"results": ROWS[:1]}, {"results": ROWS[1:]}]}],
        # Pages, and objects, one after another.
        [ROWS[:1], ROWS[1:]],
        [{"rows": ROWS[:1]}, {"rows": ROWS[1:]}],
        ROWS,
    ],
)
def test_the_rows_are_found(values, indent):
    found = read("\ufeff" + "\r\n".join(json.dumps(one, indent=indent) for one in values), "json")
    assert (found.scores, found.failed) == (SCORES, [])
    assert found.ids == read("name,pts\na,1\nb,2").ids


def test_one_object_is_one_row():
    assert read(json.dumps(ROWS[0]), "json").scores == SCORES[:1]


def test_lines_in_a_json_file_are_judged_one_by_one():
    found = read('{"name": "a", "pts": 1}\n{\n{"name": "b", "pts": 2, "x": NaN}', "json")
    assert (found.scores, [line for line, _ in found.failed]) == (SCORES, [2])


def test_two_objects_on_a_line_are_a_bad_line():
    one = json.dumps(ROWS[0])
    found = read(f" {one}\t\n{one}{one}", "jsonl")
    assert (found.scores, [line for line, _ in found.failed]) == (SCORES[:1], [2])


def test_one_of_several_arrays_is_chosen(rankband, tmp_path):
    (file := tmp_path / "x.json").write_text(json.dumps({"blitz": ROWS, "all": {"time": ROWS[:1]}}))
    rankband("create", "arrays")
    command = "import", "arrays", file, "--player", "name", "--points", "pts"
    assert "'blitz', 'all.time'; choose one with --array" in rankband(*command, status=1).stderr
    assert "named 'daily'" in rankband(*command, "--array", "daily", status=1).stderr
    assert rankband.json(*command, "--array", "all.time")["added"] == 1
    assert "--format" in rankband("import", "arrays", "-", *command[3:], status=1).stderr
    nested = json.dumps([ROWS[0] | {"friends": ROWS}])
    assert read(nested, "json", part=".").scores == SCORES[:1]


@pytest.mark.parametrize("format", ["json", "jsonl"])
def test_ids_and_values_by_their_type(format):
    ids = ["7", "7.0", "7e0", '"7.0"', "76561197960287930", "true", '{"id": 7}', "[7]", "null"]
    items = [f'{{"name": {one}, "pts": 9007199254740993}}' for one in ids]
    items += ['{"name": 7.6561197960287936e16, "pts": 1}', '{"name": "a", "pts": false}', "7"]
    found = read(f"[{','.join(items)}]" if format == "json" else "\n".join(items), format)
    assert found.scores == [(one, 2**53 + 1) for one in ("7", "7", "7", "7.0", ids[4])]
    assert [line for line, _ in found.failed] == [6, 7, 8, 9, 10, 11, 12]


@pytest.mark.parametrize("format", ["json", "jsonl"])
def test_half_of_a_character_makes_a_bad_row(format):
    halves = [r"a\ud800", r"\uD800b", r"\udc00", r"\ud83d\u0041", r"\ud83d\ud83d\ude00"]
    whole = r'{"name": "\ud83d\ude00\\ud800", "pts": 1}'
    items = [f'{{"name": "{half}", "pts": 1}}' for half in halves]
    for item in (*items, r'{"name": "a", "pts": 1, "\ud800": 1}'):
        found = read(f"[{whole},{item}]" if format == "json" else f"{whole}\n{item}", format)
        assert found.scores == [("\U0001f600\\ud800", 1)]
        assert found.failed == [
            (2, "it is not one JSON object: a \\u escape is half of a character")
        ]


def test_only_half_of_a_character_needs_the_slow_parser_wherever_it_lies():
    for start in range(2**16 - 24, 2**16 + 2):
        for escapes, is_whole in (
            (rb"\ud83d\ude00", True),
            (rb"\ud83d", False),
            (rb"\ude00", False),
        ):
            file = io.BytesIO(b" " * start + b'"%b"' % escapes)
            assert (parser_for(file) is ijson) == is_whole


def test_a_nested_field_is_named_by_its_path():
    rows = [{"User": {"id": 7, "tags": [1, 2.50]}, "perf": {"blitz": {"rating": 1500.0}}}] * 2
    columns = {"player": "user.id", "points": "perf.blitz.rating"}
    array = read(json.dumps({"users": rows}), "json", **columns)
    lines = "\n".join(map(json.dumps, rows))
    assert array.scores == [("7", 1500)] * 2
    assert array.ids == read(lines, "jsonl", **columns).ids
    assert array.ids == read(lines, "jsonl", player="user.id", points=None).ids
    assert read('[{"user.id": "a", "pts": 1}]', "json", player="user.id").scores == SCORES[:1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (" \n", "is empty"),
        ("[]", "no array of objects"),
        ('[["name", "pts"], ["a", 1]]', "no array of objects"),
        ('{"rows": [{"name": "a", "score": 1}]}', "'pts'; the objects in 'rows' have 'name', 'sc"),
        ('[{"name": "a", "pts": 1}, {"name"', "not valid JSON: premature"),
        ('[{"name": "a", "pts": NaN}]', "near .*NaN"),
        ('[{"name": "\\udc00", "pts": 1}, {"name": a}]', "not valid JSON: Unexpected symbol 'a'"),
        ('[{"name": "\\ud800"}, {"name": "\\x"}]', "not valid JSON: Invalid .escape"),
        ('[{"name": "a", "pts": 1e99999999999999999999}]', "exponent"),
        ('[{"name": "a", "pts": ' + "9" * 4_301 + "}]", "thousands of digits"),
        ("[" * 1_000_000, "nested"),
        ('[\n{"name": "é", "pts": 1}]'.encode("cp1252"), "line 2 cannot be decoded"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_what_is_refused_whole(content, cause):
    with pytest.raises(InvalidArgument, match=cause):
        read(content, "json")


@pytest.mark.long
def test_memory_does_not_grow_with_the_array(tmp_path):
    def peak(rows):
        file = tmp_path / "x.json"
        file.write_text(json.dumps({"rows": [{"name": "x" * 200, "pts": 1}] * rows}))
        tracemalloc.start()
        try:
            with open_table(InputFile(file, "json", "utf-8"), ["name"], None) as table:
                assert sum(1 for _ in table.rows()) == rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(20_000) < 1.5 * peak(5_000)
