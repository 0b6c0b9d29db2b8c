import itertools
import random
from collections import Counter

import pytest

from rankband_cli.importing.repeats import Repeats
from rankband_cli.importing.row_ids import RowDigests

CLEAN = """\
day,scorer,goals,team
1958-06-29,Pelé,2,Brazil
1958-06-29,NA,1,Sweden
1958-06-29,NA,1,Sweden
1970-06-21,007,10,Italy
1970-06-21,"Smith, J",-1,Italy
"""
EXPECTED = [("007", "10"), ("NA", "2"), ("Pelé", "2"), ("Smith, J", "-1")]
COLUMNS = "--player", "scorer", "--points", "goals", "--time", "day"
_names = (f"import-{n}" for n in itertools.count())


class Target:
    def __init__(self, rankband, folder, *rules):
        self.rankband, self.file, self.name = rankband, folder / "scores.csv", next(_names)
        rankband("create", self.name, *rules)

    def run(self, content, *options, status=0):
        self.file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return self.rankband("import", self.name, self.file, *options, status=status)

    def scores(self):
        entries = self.rankband.json("top", self.name, "-n", 1000)["entries"]
        return [(entry["player_id"], entry["score"]) for entry in entries]


@pytest.fixture
def target(rankband, tmp_path):
    return Target(rankband, tmp_path)


def test_a_file_counts_once_and_a_longer_version_adds_what_is_new(target):
    assert "5 added, 0 already recorded, 0 failed" in target.run(CLEAN, *COLUMNS).stdout
    assert "0 added, 5 already recorded" in target.run(CLEAN, *COLUMNS).stdout
    assert target.scores() == EXPECTED
    header, *rows = CLEAN.splitlines()
    longer = "\n".join([header, "1950-01-01,new,7,Peru", *reversed(rows), rows[1]])
    assert "2 added, 5 already recorded" in target.run(longer, *COLUMNS).stdout
    assert target.scores()[:3] == [("007", "10"), ("new", "7"), ("NA", "3")]


def test_other_options_do_not_count_a_file_twice(target):
    target.run(CLEAN, "--player", "scorer", "--points", "goals")
    assert "another value of played_at" in target.run(CLEAN, *COLUMNS, status=1).stderr
    assert sorted(target.scores()) == EXPECTED


def test_row_ids_do_not_change():
    digests, repeats = RowDigests(["day", "scorer", "goals"], 1), Repeats()
    row = ["1958-06-29", "Pelé", "2"]
    assert [repeats.number([digests.of("Pelé", row)])[0] for _ in range(2)] == [
        "c1e223cdbde7836e81847902-1",
        "c1e223cdbde7836e81847902-2",
    ]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace(" ", "\u00a0"),
        CLEAN.replace(",", ";").replace("Smith; J", "Smith, J"),
        CLEAN.replace(",", "\t").replace("Smith\t J", "Smith, J"),
        CLEAN.replace(",", ", ").replace(",  ", ", "),
        CLEAN.replace("day,scorer", " DAY ,Scorer"),
        CLEAN.replace("\n", ",\n\n,,,,\n"),
        CLEAN.replace("1958-06-29", "1958/6/29 00:00").replace(",2,", ",2.0,"),
        "Goals by scorer\n\n" + CLEAN,
        CLEAN + "day,scorer,goals,team\n",
    ],
)
def test_a_file_as_people_save_it_is_the_same_file(target, saved):
    target.run(saved, *COLUMNS)
    assert target.scores() == EXPECTED
    assert "0 added, 5 already recorded" in target.run(CLEAN, *COLUMNS).stdout


def test_bad_rows_are_listed_by_line_and_the_rest_count(target):
    rows = [
        '2020-01-01,"two\nlines",1,x',
        "2020-01-01,,1,x",
        "2020-01-01,a,,x",
        '2020-01-01,a,"1,234",x',
        "03/04/2020,a,1,x",
        "2999-01-01,a,1,x",
        "2020-01-01,Smith, J,1,x",
        "2020-01-01,a,1",
    ]
    result = target.run(CLEAN + "\n".join(rows), *COLUMNS, status=1)
    causes = ["player", "empty", "--decimal-mark", "--time-format", "future", "5 cells", "3 cells"]
    for line, (number, cause) in zip(
        result.stderr.splitlines(), enumerate(causes, 9), strict=False
    ):
        assert line.startswith(f"line {number}: ")
        assert cause in line
    assert "13 rows" in result.stdout
    assert "6 added, 0 already recorded, 7 failed" in result.stdout


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ("", "empty"),
        ("day,who,goals\n", "no column is named 'scorer'; the header seems to be 'day', 'who'"),
        ("day,scorer,goals,Scorer\n", "two columns"),
        (CLEAN.encode("cp1252"), "--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
        ('day,scorer,goals\n2020-01-01,"open,1\n2020-01-01,b,1\n', "line 2: check the quotes"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(target, content, phrase):
    assert phrase in target.run(content, *COLUMNS, status=1).stderr
    assert target.scores() == []


def test_what_precedes_an_undecodable_line_is_readable(rankband, tmp_path):
    target = Target(rankband, tmp_path, "--period", "monthly")
    content = "p,t\n" + "".join(f"p{n},2020-01-05\n" for n in range(7_000)) + "José,2020-01-05\n"
    options = "--player", "p", "--each", 1, "--time", "t"
    assert "line 7002 " in target.run(content.encode("cp1252"), *options, status=1).stderr
    assert "5,000 players" in rankband("top", target.name, "--period", "2020-01").stdout
    assert (
        "not a text encoding" in target.run(content, *options, "--encoding", "hex", status=2).stderr
    )


def test_options_settle_what_is_ambiguous(rankband, tmp_path):
    target = Target(rankband, tmp_path, "--decimals", 3, "--time-zone", "Europe/Paris")
    content = "day;scorer;goals\n03/04/2026;Zoé;1,234\n".encode("cp1252")
    options = "--encoding", "cp1252", "--decimal-mark", ",", "--time-format", "%d/%m/%Y"
    target.run(content, *COLUMNS, *options)
    [entry] = rankband.json("top", target.name)["entries"]
    assert (entry["player_id"], entry["score"]) == ("Zoé", "1.234")
    assert entry["achieved_at"] == "2026-04-02T22:00:00Z"


def test_a_match_column_is_the_identity_of_a_row(target):
    content = "who,game\na,1\na,1\nb,1\na,2\n"
    result = target.run(content, "--player", "who", "--match", "game", "--each", 3)
    assert "3 added, 1 already recorded" in result.stdout
    assert target.scores() == [("a", "6"), ("b", "3")]


def test_many_batches_equal_a_count_and_keep_their_order(rankband, tmp_path):
    chance = random.Random(3)
    rows = [(f"p{chance.randrange(900)}", number) for number in range(12_000)]
    content = "who,n\n" + "".join(f"{who},{number}\n" for who, number in rows)
    wins, latest = Target(rankband, tmp_path), Target(rankband, tmp_path, "--operator", "latest")
    wins.run(content, "--player", "who", "--each", 1)
    latest.run(content, "--player", "who", "--points", "n")
    assert dict(wins.scores()) == {p: str(n) for p, n in Counter(who for who, _ in rows).items()}
    assert dict(latest.scores()) == {who: str(number) for who, number in rows}


def test_an_admin_fills_past_periods_with_one_revision_a_run(rankband, tmp_path):
    target = Target(rankband, tmp_path, "--period", "monthly,all")
    writer = "--key", rankband.json("keys", "create", "--role", "write")["secret"]

    def revisions():
        listed = rankband.json("boards", target.name, "--kind", "monthly")["boards"]
        assert {board["state"] for board in listed} <= {"BOARD_STATE_FROZEN"}
        return {board["ref"]["period"]: (board["players"], board["revision"]) for board in listed}

    assert "5 rows came too late" in target.run(CLEAN, *COLUMNS, *writer).stdout
    assert "0 added" in target.run(CLEAN, *COLUMNS, "--no-history").stdout
    assert revisions() == {}
    assert "revision of 2 frozen boards" in target.run(CLEAN, *COLUMNS).stdout
    assert "revision" not in target.run(CLEAN, *COLUMNS).stdout
    assert revisions() == {"1958-06": (2, 1), "1970-06": (2, 1)}

    target.run(CLEAN + "1958-06-01,Pelé,1,Brazil\n" * 11_000, *COLUMNS)
    assert revisions() == {"1958-06": (2, 2), "1970-06": (2, 1)}
    for period in ("1958-06", "all"):
        assert (
            rankband.json("rank", target.name, "Pelé", "--period", period)["entry"]["score"]
            == "11002"
        )
    assert "(frozen)" in rankband("top", target.name, "--period", "1970-06").stdout
    assert "in the archive" in rankband("verify", target.name, "--period", "1958-06").stdout
