"""`apply` and `list --toml`. What needs no service is tested on the plan alone."""

import io
import json
import tomllib

import httpx
import pytest

from rankband.errors import InvalidArgument
from rankband.model.completion import complete_rules
from rankband.v1 import admin_pb2 as pb
from rankband_cli.definitions.fields import rules_from, table_of
from rankband_cli.definitions.file import read_tables, to_toml, without_defaults
from rankband_cli.definitions.plan import plan_for

from support.harness import ROOT, command, micros, running

NOW = micros("2026-08-03T12:00Z")
EXAMPLE = (ROOT / "docs/definitions.md").read_text().split("```toml\n")[1].partition("```")[0]
EVERY_RULE = [
    {
        "id": 'a "b".ç',
        "operator": "OPERATOR_BEST",
        "order": "ORDER_LOW_FIRST",
        "subscore_order": "ORDER_HIGH_FIRST",
        "ties": "TIES_EARLIEST",
        "periods": ["PERIOD_SEASON", "PERIOD_ALL_TIME", "PERIOD_ROUND"],
        "time_zone": "Europe/Amsterdam",
        "grace": {"seconds": 1, "nanos": 500_001_000},
        "season_start": {"seconds": -3 * 10**9, "nanos": 1000},
        "season_days": 42,
        "regions": ["na", "eu"],
        "region_rule": "REGION_RULE_HOME",
        "keep_events": {"seconds": 90 * 86_400},
        "decimals": 3,
        "public": True,
        "partitions": 2,
        "score_format": "SCORE_FORMAT_DURATION",
        "tiers": [
            {"name": "zero", "score": 0},
            {"name": "slowest", "score": 2**63 - 1},
            {"name": "ten", "rank": 10},
            {"name": "few", "top_percent": 0.1},
            {"name": "rest"},
        ],
        "schedule": {
            "cron": "0 18 * * FRI",
            "duration": {"seconds": 1_000_001},
            "starts_at": {"seconds": 0},
            "ends_at": {"seconds": 4 * 10**9},
        },
    },
    {"id": "clans", "grouping": "GROUPING_ONLY", "group_totals": True, "grace": {}},
    {
        "id": "league",
        "schedule": {},
        "league": {"divisions": ["b", "a"], "cohort_size": 5, "promote": 1, "demote": 2},
        "join_required": True,
        "max_attempts": 3,
        "tiers": [{"name": "exact", "score": -(2**53) - 1}],
    },
]


def plan(text, *existing):
    stored = [complete_rules(pb.Leaderboard(id="a", **rules)) for rules in existing]
    return plan_for(read_tables(io.BytesIO(f"[leaderboards.a]\n{text}".encode())), stored, 0, NOW)


def test_every_rule_comes_back_from_the_file_as_it_was():
    stored = [complete_rules(pb.Leaderboard(**rules)) for rules in EVERY_RULE]
    used = {name for rules in stored for name in table_of(rules)}
    assert used == set(pb.Leaderboard.DESCRIPTOR.fields_by_name) - {"id"}
    text = to_toml((rules.id, without_defaults(rules)) for rules in stored)
    for saved in text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig"):
        tables = read_tables(io.BytesIO(saved))
        assert [complete_rules(rules_from(*one)) for one in tables.items()] == stored
        assert plan_for(tables, stored, True, NOW).changes == []


@pytest.mark.parametrize("score", ["92233720368547758.07", '"92,233,720,368,547,758.07"'])
def test_a_score_keeps_its_digits(score):
    [change] = plan(f"decimals = 2\ntiers = [{{name = 't', score = {score}}}]").changes
    assert change.request.leaderboard.tiers[0].score == 2**63 - 1


@pytest.mark.parametrize(
    "start", ["2026-01-05", "2026-01-05T00:00:00", "2026-01-05T05:00:00Z", '"2026-01-05 00:00"']
)
def test_a_time_without_an_offset_is_in_the_leaderboards_zone(start):
    text = f"season_start = {start}\nperiods = ['season']\ntime_zone = 'America/New_York'"
    [change] = plan(text).changes
    assert change.request.leaderboard.season_start.ToJsonString() == "2026-01-05T05:00:00Z"


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("time-zone = 'UTC'", "no rule 'time-zone'; did you mean time_zone?"),
        ("league.size = 3", "no rule 'league.size'"),
        ("id = 'b'", "the table's name is the id"),
        ("operator = 'max'", "operator: 'max' is none of sum, best, latest"),
        ("public = 'false'", "public: 'false' is not true or false"),
        ("partitions = true", "is not a whole number"),
        ("partitions = -1", "is outside 0 to"),
        ("decimals = 4000000000\ntiers = [{name = 't', score = 1}]", "decimals"),
        ("regions = 'eu'", "regions must be a list"),
        ("league = 3", "league takes a table"),
        ("grace = 15", "grace: '15' is not a duration"),
        ("time_zone = '../x'\nseason_start = 2026-01-05", "not an IANA zone"),
        ("season_start = 12:00:00", "is not a time"),
        ("periods = ['season']\nseason_start = 0001-01-01T00:00:00+14:00", "in the years"),
        ("tiers = [{name = 't', score = 1.5}]", "more than the leaderboard's 0 decimals"),
        ("tiers = [{name = 't', score = 1, rank = 1}]", "only one of score and rank"),
        ("tiers = [{name = 't', top_percent = nan}]", "above 0 and at most 100"),
        ("schedule = {cron = '0 0 * * *', ends_at = 2026-01-01}", "has no round"),
    ],
)
def test_a_bad_rule_is_named(text, why):
    [refusal] = plan(text).refusals
    assert refusal.startswith("'a': ")
    assert why in refusal


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (b"[leaderboards.a]\n[leaderboards.a]", "line 2"),
        (b"[wins]", "'wins': each leaderboard is a table"),
        (b"[[leaderboards]]\nid = 'a'", "each leaderboard is a table"),
        ("[leaderboards.a]".encode("utf-16"), "save the file as UTF-8"),
        (b"a = " + b"[" * 5000, "not TOML"),
        (b"a = 1e" + b"9" * 30, "not TOML"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_refused(content, why):
    with pytest.raises(InvalidArgument, match=why):
        read_tables(io.BytesIO(content))


@pytest.mark.parametrize(
    ("old", "text", "why"),
    [
        ({}, "operator = 'best'", "'operator' cannot change"),
        ({}, "region_rule = 'home'", "'region_rule' cannot change"),
        ({"decimals": 2}, "", "'decimals' cannot change"),
        ({"regions": ["eu"]}, "regions = ['na']", "'eu' is missing"),
        ({}, "periods = ['daily', 'all']", "must begin with all"),
        ({"periods": [5]}, "periods = ['season']\nseason_days = 7", "season_days cannot change"),
        ({"schedule": {}}, "schedule.cron = '0 0 * * *'", "schedule cannot change"),
    ],
)
def test_a_rule_that_cannot_change_is_refused(old, text, why):
    made = plan(text, old)
    assert (made.changes, [why in one for one in made.refusals]) == ([], [True])


async def test_a_file_is_applied_whole_or_not_at_all(tmp_path):
    file = tmp_path / "leaderboards.toml"

    async def apply(text, *options, status=0):
        file.write_text(text)
        return (await command(site, "apply", file, *options, status=status)).output

    async def listed():
        return (await command(site, "list", "--toml")).stdout

    async with running(tmp_path / "data", nodes=1) as site:
        old = await site.api.create(id="old")
        await old.submit("ada", 1)
        assert (await apply(EXAMPLE, "--dry-run")).endswith("alone: old\nThis would create 3.\n")
        assert await listed() == "[leaderboards.old]\n"
        assert (await apply(EXAMPLE)).endswith("Created 3.\n")
        for same in EXAMPLE.replace('"eu", "na"', '"na", "eu"'), await listed():
            assert (await apply(same)).endswith("Nothing to change.\n")

        before = await listed()
        changed = EXAMPLE.replace('"weekly"]\nregions', '"weekly", "season"]\nregions')
        changed = changed.replace("public = true\n", "")
        refused = changed.replace('"best"', '"latest"') + "[leaderboards.new]"
        assert "'laps': 'operator' cannot change" in await apply(refused, status=1)
        assert "deletes old for good" in await apply(changed, "--delete", status=1)
        assert await listed() == before

        shown = await apply(changed, "--delete", "--yes")
        assert '  [leaderboards.wins]\n  periods = [\n      "all",\n' in shown
        assert '+     "season",\n  ]\n- public = true\n\n- [leaderboards.old]\n' in shown
        assert shown.endswith("Updated 1, deleted 1.\n")
        # The season's start is now stored, and the file leaves it out.
        after = tomllib.loads(await listed())["leaderboards"]
        assert (list(after), "season_start" in after["wins"]) == (["laps", "league", "wins"], True)
        assert json.loads(await apply(changed, "--json")) == {"changes": [], "left_alone": []}

        # What --json prints is what the API takes, with the regions in any order.
        for rules in json.loads((await command(site, "list", "--json")).stdout)["leaderboards"]:
            rules["regions"].reverse()
            async with httpx.AsyncClient(trust_env=False, verify=False) as http:
                reply = await http.post(
                    f"http://127.0.0.1:{site.http_port}/v1/admin/CreateLeaderboard",
                    json={"leaderboard": rules},
                    headers={"authorization": f"Bearer {site.api.key}"},
                )
            assert reply.status_code == 200, reply.text

        assert "gold=1:20.500" in (await command(site, "list", "laps")).stdout
        as_seconds = "update", "laps", "--score-format", "number"
        assert "gold=80.500" in (await command(site, *as_seconds)).stdout
        timed = "--score-format", "duration", "--tier", "gold=1:01"
        for verb, name in ("update", "laps"), ("create", "sprint"):
            assert "gold=1:01" in (await command(site, verb, name, *timed)).stdout

        homely = "--region", "eu", "--region-rule", "home", "--keep-events", "90d"
        shown = (await command(site, "create", "kept", *homely)).stdout
        assert "in their home region.\nEvents of kept are kept for 90d." in shown
        unset = (await listed()).replace('keep_events = "90d"', "")
        assert '- keep_events = "90d"\n\nUpdated 1.' in await apply(unset)
        for kept, is_set in ("2h", True), ("forever", False):
            await command(site, "update", "kept", "--keep-events", kept)
            assert (
                "keep_events" in tomllib.loads(await listed())["leaderboards"]["kept"]
            ) == is_set
