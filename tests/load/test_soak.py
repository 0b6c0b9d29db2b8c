"""The soak tells growth from a sawtooth, and all of its traffic is accepted."""

import re
import subprocess
import sys

import pytest

from benchmarks.soak.command import Gauge, peaks_by_part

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


@pytest.mark.long
def test_a_short_soak_does_everything_and_fails_only_on_what_grows():
    command = [sys.executable, "-m", "benchmarks", "soak", "--minutes", "0.08", "--players", "500"]
    done = subprocess.run(command, capture_output=True, text=True)
    rows = re.findall(r"^\| (.*?) \| ([\d., |]+) \| (grows|steady) \|$", done.stdout, re.M)
    peaks = {name: list(map(float, cells.replace(",", "").split("|"))) for name, cells, _ in rows}
    assert len(peaks) == 5, done.stderr
    assert all(min(some) > 0 for some in peaks.values())
    # It ends before the first pruning.
    assert peaks["ledger: change batches"][-1] > peaks["ledger: change batches"][0]
    growing = [f"{name} still grows" for name, _, verdict in rows if verdict == "grows"]
    assert done.stderr.partition("Error: ")[2].splitlines() == growing
    assert done.returncode == bool(growing)
    assert re.search(r"operate [1-4]\b", done.stdout)
