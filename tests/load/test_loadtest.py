"""`rankband loadtest`, on real services. Nothing here depends on how fast they are."""

import json
import re
import signal
import subprocess
from collections import Counter
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from loadtest.driver import Driver
from loadtest.generator import wire
from loadtest.players import as_names, season_so_far, spread_scores
from loadtest.service import Service
from loadtest.suite import baselines, traffic
from loadtest.suite.evening import resend_unacknowledged
from loadtest.suite.fit import Space, check_fit
from loadtest.suite.latency import LatencyHistogram, generator_limit
from loadtest.suite.leaderboards import own_leaderboard
from loadtest.suite.model import EVENT, Check, Sighting, check_sightings
from loadtest.suite.report import as_html
from loadtest.suite.run import run
from loadtest.suite.scenarios import SCENARIOS, Plan
from loadtest.suite.upkeep import Upkeep
from rankband import Client, event
from rankband.errors import FailedPrecondition
from rankband.v1 import admin_pb2 as admin
from rankband.v1 import leaderboard_pb2 as pb
from rankband_cli.local.programs import find_node_program

from support.harness import RANKBAND
from support.marks import long_unless

TINY = "5m-dau", "--scale", "0.0002", "--no-baselines"
ANY_LATENCY = "--read-goal-ms", "1e6", "--write-goal-ms", "1e6"
BUSY = replace(SCENARIOS["5m-dau"], players=1_000, writes_per_second=200, reads_per_second=200)
PLAN = Plan(BUSY, 1, 1, 0, 0, 1, 1e6, 1e6, 0)


@pytest.fixture(scope="module")
def service(rankband):
    key = rankband.json("keys", "create", "--role", "admin")["secret"]
    return Service([rankband.address], key)


def leftovers(rankband):
    return re.findall(r"loadtest-\w+", rankband("list").stdout)


@pytest.mark.long
def test_a_scenario_with_baselines_on_a_named_service(rankband, tmp_path):
    result = rankband.json(
        *("loadtest", "50m-dau", "--scale", "0.0002", "--duration", "2s", "--generators", 2),
        *("--players", 1_000, "--seconds-each", 0.05, *ANY_LATENCY),
        *("--address", rankband.address, "--out", tmp_path / "run"),
    )
    evening, saturation = result["evening"], result["saturation"]
    assert [phase["name"] for phase in evening["phases"]] == [
        *("before", "rebalance", "between", "rollover and freeze", "after")
    ]
    for side in ("reads", "writes"):
        calls = evening["whole"][side]["calls"]
        assert calls > 0
        assert sum(span[side]["calls"] for span in evening["phases"]) == calls
        assert sum(span[side]["calls"] for span in evening["timeline"]) == calls
    for check in (evening["under_load"], evening["at_rest"], saturation["check"]):
        assert check["compared"] > check["wrong"] == 0
    assert len(saturation["rates"]) == 7
    assert saturation["empty_per_second"] > 0
    assert all(one["per_second"] and one["textbook_per_second"] for one in saturation["rates"])
    assert json.loads((tmp_path / "run.json").read_text()) == result
    assert (tmp_path / "run.html").read_text().count("<svg") == 4
    assert not leftovers(rankband)


@pytest.mark.long
def test_it_starts_its_own_service_despite_the_environment_and_reports_a_missed_goal(
    rankband, tmp_path
):
    audited = rankband("audit").stdout
    arguments = "--duration", "1s", "--seed", 1, "--read-goal-ms", "0.0001", "--out", tmp_path / "r"
    shown = rankband(
        "loadtest", "50m-dau", "--scale", 0.0002, "--no-baselines", *arguments, status=3
    )
    assert re.search(r"reads: p99 under 0.0001 ms .* MISSED", shown.stdout)
    assert "started for this run" in shown.stdout
    assert rankband("audit").stdout == audited


def test_scores_that_the_model_never_sent_fail_the_checks(rankband, service):
    def meddle(step, done, remark):
        if step == "Cutting it into bands":
            with service.client() as client:
                client.submit(leftovers(rankband)[0], event("intruder", 10**6))

    result = run(service, PLAN, None, meddle)
    missed = [goal.name for goal in result.goals if not goal.held]
    assert missed == [
        "ranks under load agree with the model",
        "ranks afterwards agree with the model",
    ]
    assert not result.held
    assert "players on season-1: found 1001, expected 1000" in " ".join(result.warnings)

    hostile = '<img src=x onerror="alert(1)">'
    page = as_html(replace(result, service=hostile, warnings=[hostile]))
    assert "<img" not in page
    assert page.count("&lt;img") == 2
    assert not re.search(r"<script|<link|https?://", page)


def test_a_goal_that_nothing_was_measured_for_is_missed(service):
    no_reads = replace(PLAN, scenario=replace(BUSY, reads_per_second=1e-9))
    result = run(service, no_reads, None, lambda *_: None)
    assert {goal.name: goal.found for goal in result.goals if not goal.held} == {
        "reads: p99 under 1e+06 ms": "no calls",
        "ranks under load agree with the model": "0 wrong of 0",
    }


@pytest.mark.parametrize(
    ("score", "rank", "right"),
    [(15, 1, True), (15, 2, True), (10, 3, False), (16, 1, False), (15, 3, False), (0, 0, False)],
)
def test_a_read_under_load_must_show_old_writes_and_may_show_those_in_flight(score, rank, right):
    acknowledged, in_flight, later = (0, 0, 5, 1, 2, 1), (1, 1, 9, 9, 11, 1), (2, 2, 50, 20, 21, 1)
    events, check = np.array([acknowledged, in_flight, later], EVENT), Check()
    check_sightings(
        np.array([10, 12, 11], np.int32), events, [Sighting(1, 0, score, rank, 10, 10.1)], check
    )
    assert (check.compared, check.wrong) == (1, not right)


def test_unanswered_writes_are_placed_in_the_season_that_they_counted_in(service):
    events = np.zeros(2, EVENT)
    events["match"], events["points"] = [1, 2], 5
    with own_leaderboard(service, "season", 1) as name, service.client() as client:
        resend_unacknowledged(client, name, events[:1].copy())
        client.call(admin.RolloverRequest(leaderboard=name, period="season-1"))
        resend_unacknowledged(client, name, events)
    assert events["season"].tolist() == [1, 2]


def test_upkeep_that_breaks_in_any_way_has_failed():
    upkeep = Upkeep(Driver(Mock(rollover=Mock(side_effect=OSError("no files"))), "arena"), 0, 0)
    upkeep.start()
    assert upkeep.wait_for_failure(60) == "the rollover and freeze failed: no files"


def test_a_failure_removes_the_leaderboard(rankband, service):
    def fail(*_):
        assert leftovers(rankband)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        run(service, PLAN, None, fail)
    assert not leftovers(rankband)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@long_unless(lambda number: number == signal.SIGINT)
def test_an_interrupt_removes_the_leaderboard(rankband, tmp_path, number):
    command = [RANKBAND, "loadtest", *TINY, "--duration", "30s", "--address", rankband.address]

    def as_at_a_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=as_at_a_terminal,
    ) as process:
        assert any(line.startswith("Playing") for line in process.stderr)
        assert leftovers(rankband)
        process.send_signal(number)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 1
    assert not leftovers(rankband)


def test_the_reports_are_written_though_nobody_reads_the_tables(rankband, tmp_path):
    command = [RANKBAND, "loadtest", *TINY, "--duration", "1s", "--address", rankband.address]
    with subprocess.Popen(
        [*command, "--out", "run"], cwd=tmp_path, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as process:
        process.stdout.close()
    assert sorted(file.name for file in tmp_path.iterdir()) == ["run.html", "run.json"]


def test_a_weak_key_sends_no_load(rankband, tmp_path):
    key = rankband.json("keys", "create", "--role", "write")["secret"]
    arguments = "--address", rankband.address, "--key", key, "--out", tmp_path / "run"
    assert "admin" in rankband("loadtest", *TINY, *arguments, status=1).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ("5m-dau --scale nan", 2, "not a number"),
        ("5m-dau --scale 0.00001", 1, "--scale 0.0002 or more"),
        ("5m-dau --duration 7h", 2, "from 1s to 6h"),
        ("5m-dau --duration soon", 1, "not a duration"),
        ("5m-dau --key k", 2, "--key needs --address"),
        ("5m-dau --out /no/such/folder/run", 2, "cannot write"),
        ("saturation --scale 0.5", 2, "--scale is for scenarios"),
        ("saturation --address 127.0.0.1", 2, "not HOST:PORT"),
        ("saturation --cluster --data-dir none", 2, "--cluster is for"),
        ("500m-dau --scale 4 --duration 6h --cluster", 1, "would fit"),
    ],
)
def test_bad_input_is_refused(rankband, arguments, status, said):
    assert said in rankband("loadtest", *arguments.split(), status=status).stderr


@pytest.mark.parametrize("free", [Space(8e9, 1e12), Space(1e12, 2e9), Space(1.4e9, 1e12)])
def test_the_scale_that_is_advised_fits(free):
    def plan(scale):
        scenario = SCENARIOS["500m-dau"].scaled(scale)
        players = min(scenario.players, 10**6)
        return Plan(scenario, 300, scenario.generators_needed, players, 5, 1, 50, 100, 0)

    with pytest.raises(FailedPrecondition) as refusal:
        check_fit(plan(1), 1, free)
    advised = float(re.search(r"--scale (\S+) would fit", str(refusal.value))[1])
    check_fit(plan(advised), 1, free)
    with pytest.raises(FailedPrecondition):
        check_fit(plan(2 * advised), 1, free)


def test_the_traffic_has_skew_ties_crossings_retries_and_a_peak():
    scenario = replace(SCENARIOS["5m-dau"], players=100_000)
    evening = traffic.Traffic(traffic.Assignment(scenario, "arena", 20, 0, 0, 1))
    times, calls = zip(*(one for part in evening.slices() for one in part), strict=True)
    assert list(times) == sorted(times)
    per_second = np.bincount(np.array(times, int))
    assert per_second[10] == pytest.approx(5_000, rel=0.05)
    assert per_second[0] < 0.65 * per_second[10]

    writes = Counter(call.body for call in calls if call.kind <= traffic.RETRY)
    assert len(writes) == len(evening.events)
    assert writes.total() / len(writes) == pytest.approx(1.02, abs=0.005)
    sent = (pb.SubmitScoreRequest.FromString(body).event for body in writes)
    players, points = evening.events["player"], evening.events["points"]
    logged = zip(as_names(players), points.tolist(), strict=True)
    assert Counter((one.player_id, one.points) for one in sent) == Counter(logged)

    scores = season_so_far(scenario.players, 0)
    edges = np.quantile(scores, np.arange(1, 24) / 24)
    crossed = edges.searchsorted(scores[players]) != edges.searchsorted(scores[players] + points)
    assert crossed.mean() > 0.3
    assert np.bincount(scores).max() > 0.05 * scenario.players
    assert np.mean(players < scenario.players / 100) > 0.1
    assert len(set(as_names(np.arange(scenario.players)))) == scenario.players


def test_a_stale_rank_is_counted_and_not_checked():
    evening = traffic.Traffic(traffic.Assignment(SCENARIOS["5m-dau"], "arena", 1, 0, 0, 1))
    call = next(one for part in evening.slices() for _, one in part if one.kind == traffic.RANK)
    for stale in (True, False, True):
        reply = pb.GetRankResponse(board={"ref": {"period": "season-1"}, "stale": stale})
        evening.note_reply(call._replace(tag=(0, 0.0)), 0, reply.SerializeToString())
    assert (evening.stale_sightings, len(evening.sightings)) == (2, 1)


def test_percentiles_are_within_a_percent_and_a_late_generator_is_named():
    fields = [("late", "f4"), ("latency", "f4"), ("status", "u1")]
    timings = np.zeros(20_000, fields)
    timings["latency"] = np.random.default_rng(0).lognormal(-5, 1.5, len(timings))
    timings["status"][:3] = wire.RESOURCE_EXHAUSTED
    summary = LatencyHistogram().add(timings[:7]).add(timings[7:]).summary()
    for at in (50, 99, 100):
        assert summary.ms[str(at)] == pytest.approx(
            1e3 * np.percentile(timings["latency"], at), rel=0.01
        )
    assert (summary.calls, summary.failures) == (20_000, {"RESOURCE_EXHAUSTED": 3})

    assert not generator_limit(0.2, LatencyHistogram("late").add(timings).summary())
    timings["late"][:400] = 0.05
    assert "late" in generator_limit(0.2, LatencyHistogram("late").add(timings).summary())
    assert "99% of a core" in generator_limit(0.99)


async def test_the_textbook_baseline_is_a_working_leaderboard():
    scores, [player] = spread_scores(1_000, 0), as_names(np.array([7]))
    with (
        baselines.textbook(await find_node_program(), 1_000, 0) as target,
        Client(target.addresses) as client,
    ):
        request = pb.SubmitScoreRequest(event=event(player, 10**6, match="m"))
        assert [client.call(request).duplicate for _ in range(2)] == [False, True]
        top = client.call(pb.GetTopRequest(limit=3)).entries
        assert [one.score for one in top] == [scores[7] + 10**6, *np.sort(scores)[:-3:-1]]
        assert client.call(pb.GetRankRequest(player_id=player, neighbors=1)).window == top
