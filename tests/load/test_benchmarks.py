"""The benchmarks at toy size, and their service. Nothing here depends on how fast they are."""

import subprocess
import sys

import pytest

from loadtest.own_service import own_service


def run(name, *arguments):
    command = [sys.executable, "-m", f"loadtest.benchmarks.{name}", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def rows_of(done):
    assert done.returncode == 0, done.stderr
    assert " INFO " not in done.stderr
    return [line.strip("| ").split(" | ") for line in done.stdout.strip().splitlines()[2:]]


def test_every_variation_is_measured():
    rows = rows_of(run("variations", "--players", 1_000, "--seconds", 0.05))
    assert [len(row) for row in rows] == [4] * 15
    assert rows[-1][0] == "window on a frozen board"


def test_many_boards_are_made_restarted_and_frozen():
    # A slow machine gets longer to start the service twice.
    for seconds in (4, 16, 64):
        done = run("many_boards", "--count", 3, "--rollover-after", seconds)
        if "the rollover came too soon" not in done.stderr:
            break
    rows = rows_of(done)
    assert [len(row) for row in rows] == [2] * 7
    assert rows[-1][0] == "all frozen and read, from the rollover"


def test_a_service_that_cannot_start_says_why():
    with pytest.raises(ChildProcessError, match=r"(?s)status 2.*--nodes"), own_service(False, 65):
        pass
