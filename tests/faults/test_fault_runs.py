"""Short fault runs. A failure shows the seed, and where the history has been kept."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from faults.checker import check
from faults.history import NEVER, History, Sighting
from support.harness import ROOT

pytestmark = pytest.mark.timeout(420)


def run(module, *arguments):
    env = {**os.environ, "PYTHONPATH": str(ROOT / "tests")}
    command = [sys.executable, "-m", module, *arguments]
    return subprocess.run(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


@pytest.mark.parametrize(
    "where", [[], pytest.param(["--serve"], marks=pytest.mark.long)], ids=["cluster", "serve"]
)
def test_the_promises_hold_under_every_kind_of_fault(where):
    done = run("faults", "--seed=1", "--minutes=6", "--heavy=0", "--rate=1000", *where)
    assert (done.returncode, "every promise held" in done.stdout) == (0, True), done.stdout


@pytest.mark.long
@pytest.mark.parametrize("where", [[], ["--serve"]], ids=["cluster", "serve"])
def test_no_call_holds_up_another_leaderboard(where):
    done = run("faults", "--seed=1", "--only=node flushed", "--heavy=50000", *where)
    assert (done.returncode, "during their erasure" in done.stdout) == (0, True), done.stdout


@pytest.mark.long
@pytest.mark.parametrize(
    ("safeguard", "fault"),
    [
        ("position check", "SIGSTOP node"),
        ("duplicate check", "SIGKILL router"),
        ("count update", "node flushed"),
        ("stale mark", "nobody else reaches"),
    ],
)
def test_a_run_fails_without_a_safeguard(safeguard, fault):
    options = "--seed=1", "--faults=3", "--heavy=0"
    done = run("faults", *options, "--without", safeguard, "--only", fault)
    found = re.search(r"[1-9]\d* replies do not fit .* seed is 1; .* are in (\S+)", done.stdout)
    assert found, done.stdout
    kept = {file.name for file in Path(found[1]).iterdir()}
    assert {"history.pickle", "faults.txt", "router-1.log"} <= kept
    shutil.rmtree(found[1])


@pytest.mark.long
def test_the_client_sees_no_failure_when_one_part_dies():
    done = run("faults.recovery", "--players=5000", "--each=1")
    assert (done.returncode, done.stdout.count("killed: 0 of")) == (0, 2), done.stdout


def problem_with(began=20.0, entries=(), call="GetRanks", fault=False, **more):
    """p0 has 10, and p1 20. p2 has 5; then 30 more, sent at 10 and acknowledged at 12."""
    history = History(0, {"game": 4})
    events = history.events["game"]
    for player, points, sent, acked in (0, 10, 0, 1), (1, 20, 0, 1), (2, 5, 0, 1), (2, 30, 10, 12):
        [number] = events.add([player], [points], sent)
        events.acked[number] = acked
    events.voids[1] = [30, NEVER]
    history.faults += [["kill", "", 11, 12]] * fault
    history.sightings = [Sighting(call, "router", "game", 0, began, began + 0.1, entries, **more)]
    return " ".join(problem.partition("game/all: ")[2] for problem in check(history))


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        ({"entries": [(2, 35, 1), (1, 20, 2), (0, 10, 3)], "total": 3, "unranked": [3]}, ""),
        ({"entries": [(0, 10, 2)]}, "p0 has the rank 2, not 3 to 3"),
        ({"entries": [(0, 10, 2)], "stale_since": 12.5}, ""),
        ({"entries": [(0, 10, 2)], "stale_since": 14}, "p0 has the rank 2, not 3 to 3"),
        ({"entries": [(0, 10, 0)]}, "p0 has the rank 0, not 3 to 3"),
        ({"entries": [(0, 10, 0)], "call": "Submit"}, ""),
        ({"entries": [(1, 20, 2)], "page": (False, True)}, "the page lacks p2, who stood still"),
        ({"entries": [(1, 20, 2)], "page": (True, False)}, "the page lacks p0, who stood still"),
        ({"entries": [(0, 10, 2)], "began": 12.5}, ""),
        ({"entries": [(0, 10, 3)], "began": 11}, ""),
        ({"entries": [(0, 10, 3)], "began": 9}, "p0 has the rank 3, not 2 to 2"),
        ({"entries": [(0, 10, 2)], "began": 31}, ""),
        ({"entries": [(2, 65, 1)], "stale_since": 3}, "p2 has the score 65, not 5 to 35"),
        ({"unranked": [0], "stale_since": 3}, "p0 is unranked, but has at least 10"),
        ({"total": 0}, "the total is 0, not 3 to 3"),
        ({"entries": [(0, 10, 3), (0, 10, 3)]}, "a player is listed twice"),
        ({"entries": [(0, 10, 3), (1, 20, 2)], "page": (True, True)}, "the page is out of order"),
        (
            {"entries": [(2, 35, 1), (0, 10, 3)], "page": (True, True)},
            "the page lacks p1, who stood still",
        ),
        (
            {"entries": [(2, 5, 3)], "began": 12.5, "call": "GetRank"},
            "p2 has the score 5, after 35 was acknowledged",
        ),
        ({"entries": [(2, 5, 3)], "began": 12.5, "call": "GetRank", "fault": True}, ""),
    ],
)
def test_what_the_model_allows(reply, problem):
    assert problem_with(**reply) == problem


# At 11, p2 may have 5 or 35, so the history allows each rank below. Only some go together.
@pytest.mark.parametrize(
    ("entries", "positions", "more", "problem"),
    [
        ([(1, 20, 2), (0, 10, 3)], [2, 3], {"page": (True, False)}, ""),
        ([(0, 10, 2), (1, 20, 1)], [2, 1], {}, ""),
        ([(1, 20, 2), (0, 10, 2)], [2, 2], {}, "p1 at position 2 cannot follow p0 at 2"),
        ([(1, 20, 2), (0, 10, 2)], [2, 2], {"stale_since": 11}, ""),
        ([(1, 20, 2), (0, 10, 2)], [2, 3], {}, "p0 at rank 2 cannot follow p1 at 2"),
        ([(1, 20, 1), (0, 10, 3)], [1, 3], {"page": (False, False)}, "p0 at position 3 cannot"),
        ([(1, 20, 2), (0, 10, 2)], [3, 2], {"page": (True, True)}, "p0 at position 2 cannot"),
        ([(1, 20, 1), (2, 20, 2)], [1, 2], {}, "p2 at rank 2 cannot follow p1 at 1"),
        ([(0, 10, 3)], [4], {}, "p0 has the rank 3 and the position 4 of 3"),
        ([(1, 20, 1), (0, 10, 2)], [1, 2], {"page": (False, False)}, "the tokens do not suit"),
        ([(1, 20, 2), (0, 10, 3)], [2, 3], {"page": (False, False)}, "the tokens do not suit"),
    ],
)
def test_a_reply_must_agree_with_itself(entries, positions, more, problem):
    found = problem_with(11, entries, positions=positions, total=3, **more)
    assert found.startswith(problem) if problem else not found


@pytest.mark.parametrize(
    ("buckets", "cutoffs", "problem"),
    [
        ([(5, 19, 2), (20, 35, 1)], [(50, 20), (100, 5)], ""),
        ([(5, 19, 1), (20, 35, 2)], [(50, 35), (100, 10)], ""),
        ([(11, 19, 0), (20, 35, 2)], [], "the buckets hold 2 players of 3"),
        ([(5, 18, 2), (20, 35, 1)], [], "the buckets do not join up"),
        ([(5, 19, 0), (20, 35, 3)], [], "3 players have 20 or more, not 1 to 2"),
        ([(5, 35, 3)], [(50, 10)], "the top 50% did not end at 10"),
        ([(5, 35, 3)], [(50, 20), (60, 35)], "the cutoffs are out of order"),
        ([(5, 19, 2), (20, 35, 1)], [(70, 20)], "the top 70% cannot end at 20, by the buckets"),
    ],
)
def test_what_a_distribution_may_say(buckets, cutoffs, problem):
    said = {"buckets": buckets, "cutoffs": cutoffs, "total": 3}
    assert problem_with(11, call="GetDistribution", **said) == problem
