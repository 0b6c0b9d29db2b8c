"""The soak tells growth from a sawtooth, and all of its traffic is accepted."""

import re
import subprocess
import sys

import pytest

from loadtest.soak import Gauge, peaks_by_part

TIMES = range(400)
SHAPES = {
    "a sawtooth": ([100 + t % 37 for t in TIMES], False),
    "a buffer that fills": ([100 + min(t, 250) for t in TIMES], False),
    "one spike at the end": ([200 if t == 390 else 100 for t in TIMES], False),
    "a leak under a sawtooth": ([100 + t % 37 + t / 10 for t in TIMES], True),
    "a leak after a fall": ([500 if t < 100 else 100 + t / 10 for t in TIMES], True),
}


@pytest.mark.parametrize(("samples", "grows"), SHAPES.values(), ids=SHAPES)
def test_only_a_leak_counts_as_growth(samples, grows):
    assert Gauge("memory", 2, 0.02).grows(peaks_by_part(samples)) is grows


def test_a_soak_too_short_for_any_pruning_fails_on_its_batches():
    command = [sys.executable, "-m", "loadtest.soak", "--minutes", "0.08", "--players", "500"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    problems = done.stderr.partition("Error: ")[2].splitlines()
    assert "ledger: change batches still grows" in problems, done.stderr
    assert all(problem.endswith("still grows") for problem in problems), done.stderr
    for gauge in ("router 1: memory, MiB", "router 1: open files", "nodes: keys"):
        assert re.search(rf"^\| {gauge} \|( [1-9][\d.]* \|){{4}}", done.stdout, re.M)
    assert re.search(r"operate [1-4]\b", done.stdout)
