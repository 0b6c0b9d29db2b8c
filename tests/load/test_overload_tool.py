"""`benchmarks.overload`: its arithmetic, and a whole trial at toy size."""

import subprocess
import sys

import numpy as np
import pytest

from benchmarks.overload import Trial
from loadtest.generator import wire

COLUMNS = [("due", "f8"), ("late", "f4"), ("latency", "f4"), ("status", "u1")]


def outcome(rows, cpu_seconds=0.1):
    return wire.Outcome(np.array(rows, COLUMNS), 1.0, cpu_seconds, 1, 0, 0)


def figures(rows):
    at_capacity = outcome([(0, 0, 0.01, wire.OK)] * 100)
    return Trial(at_capacity, outcome(rows), 1.0, 5, 0.9, []).figures()


def test_answers_after_the_load_has_stopped_are_not_throughput():
    shown = figures(
        [(0.5, 0, 0.02, wire.OK)] * 80
        + [(0.5, 0, 3.0, wire.OK)] * 20
        + [(0.5, 0.1, 0.102, wire.RESOURCE_EXHAUSTED)] * 400
    )
    assert shown["offered, over capacity"] == "5.0"
    assert shown["throughput kept"] == "80%"
    assert shown["failures"] == "400 RESOURCE_EXHAUSTED"
    assert shown["refused after, p50 / p99 ms"] == "2.0 / 2.0"
    assert shown["the generator was the limit"] == "no"
    assert shown["generator's share of all CPU used"] == "10%"


def test_late_calls_were_not_offered_and_unsent_ones_were_not_let_through():
    shown = figures(
        [(0.5, 0, 0.02, wire.OK)] * 200
        + [(0.9, 0.2, 0.3, wire.OK)] * 100
        + [(0.5, 0, 0, wire.NOT_SENT)] * 200
    )
    assert shown["offered, over capacity"] == "4.0"
    assert shown["let through by HTTP/2, over capacity"] == "2.0"
    assert shown["the generator was the limit"] == "yes"


@pytest.mark.long
def test_a_write_and_a_read_are_overloaded():
    command = [sys.executable, "-m", "benchmarks", "overload", "--players=1000", "--seconds=0.3"]
    command += ["--call", "SubmitScores", "--call", "GetRank"]
    printed = subprocess.check_output(command, text=True)
    lines = (line.strip("|").split("|") for line in printed.splitlines())
    rows = {name.strip(): [cell.strip() for cell in cells] for name, *cells in lines}
    assert rows["failures while measuring that"] == ["none", "none"]
    assert len(rows["offered, calls/s"]) == 2
    assert "0" not in rows["offered, calls/s"]
    assert int(rows["GetRank"][0]) > 20
