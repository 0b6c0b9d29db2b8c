"""The benchmarks at toy size. Nothing here depends on how fast they are."""

import itertools
import re
import shlex
from dataclasses import replace

import click
import pytest
from click.testing import CliRunner

from benchmarks.__main__ import main
from benchmarks.boards import stock_board
from benchmarks.life import Life
from benchmarks.over_http import http_rate_of
from benchmarks.rates import Turns, lone_router
from loadtest.driver import BATCH, Driver
from loadtest.generator.wire import Generator
from loadtest.players import spread_scores
from loadtest.service import RANKBAND, own_service
from rankband import event
from rankband.errors import Unavailable

BRIEFLY = "--players", 1_000, "--turns", 1, "--seconds", 0.02
TURNS = Turns(1, 0.02)


@pytest.fixture(scope="module")
def service():
    with own_service() as service:
        yield service


@pytest.fixture
def client(service):
    with service.client() as client:
        yield client


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def figures_of(done):
    """The numbers in each row of the table, by the row's label."""
    assert done.exit_code == 0, done.output
    assert " INFO " not in done.stderr
    rows = (line[2:].split(" | ", 1) for line in done.stdout.strip().splitlines()[2:])
    return {
        label: [float(one) for one in re.findall(r"\b\d[\d.]*", cells.replace(",", ""))]
        for label, cells in rows
    }


def assert_ratios_follow_from_the_rates(figures, count):
    assert len(figures) == count
    for first, second, ratio, lowest, highest in figures.values():
        assert first > 0 < second
        assert lowest == ratio == highest == pytest.approx(second / first, rel=0.02, abs=0.01)


def test_turns_cancel_a_steady_drift():
    speeds = itertools.count(1_000, 10)
    row = Turns(4, 0).compare("call", lambda: next(speeds), lambda: 2 * next(speeds))
    assert row == ["call", 1_035, 2_070, "2.00", "1.98 to 2.02"]


def test_a_rate_counts_the_events_that_were_recorded(service, client, monkeypatch):
    client.create("counted")
    driver = Driver(client, "counted", points=lambda random, count: random.integers(1, 2, count))
    driver.fill(0 * spread_scores(BATCH, 0))
    case, outcomes, closed_loop = driver.cases["batched submit"], [], Generator.closed_loop

    def noted(*arguments, **options):
        outcomes.append(closed_loop(*arguments, **options))
        return outcomes[-1]

    monkeypatch.setattr(Generator, "closed_loop", noted)
    rate = TURNS.rate_of(service, case, driver.calls(case))()
    warming, measured = outcomes
    recorded = sum(entry.score for entry in client.entries("counted"))
    assert rate * measured.seconds == pytest.approx(recorded - BATCH * len(warming.timings))


def test_wrong_replies_and_failed_calls_give_no_rate(service, client):
    driver = stock_board(Driver(client, "checked"), BATCH)
    case, stranger = driver.cases["rank"], replace(service, key="not-the-key-of-this-service")
    assert http_rate_of(service, driver, case, 0.02)() > 0
    with pytest.raises(click.ClickException, match="UNAUTHENTICATED"):
        TURNS.rate_of(stranger, case, driver.calls(case))()
    with pytest.raises(click.ClickException, match="calls failed"):
        http_rate_of(stranger, driver, case, 0.02)()
    # Hardly any of these have a score.
    driver.players *= 1_000
    with pytest.raises(click.ClickException, match="a wrong reply to rank"):
        TURNS.rate_of(service, case, driver.calls(case))()


def test_a_wrong_rank_ends_a_boards_life(service, client):
    board = Life(service, client, BATCH)
    list(board.fill())
    client.submit("life", event("intruder", 10**9))
    for step in (board.lone_ranks("live"), board.rebalance(0.01)):
        with pytest.raises(click.ClickException, match="a wrong rank"):
            list(step)


def test_a_service_that_cannot_start_says_why():
    with pytest.raises(ChildProcessError, match=r"(?s)status 2.*--nodes"), own_service(False, 65):
        pass


@pytest.mark.long
def test_a_lone_call_sends_no_more_on_many_bands():
    figures = figures_of(run("bands", "--players", 5_000, "--calls", 50))
    for call in ("rank", "submit"):
        few, _, ratio = figures[f"{call}, bytes"]
        assert (few > 2 * 24, ratio < 1.25) == (True, True)


@pytest.mark.long
def test_groups_are_measured_beside_a_board_without():
    done = run("groups", "--players", 3_000, "--turns", 1, "--seconds", 0.05)
    assert done.exit_code == 0, done.output
    assert "| files | 2 | 2 |" in done.stdout
    assert "1,000 ranks equal a sort" in done.stdout


@pytest.mark.long
def test_a_board_lives_its_life():
    figures = figures_of(run("life", "--players", 5_000, "--seconds", 0.2))
    assert 1 <= figures["fullest node"][0] < 1.2
    assert figures["index memory"][0] > 2 * 24
    for kind in ("live", "frozen"):
        median, p99 = figures[f"one rank, {kind}"]
        assert 0 < median <= p99


@pytest.mark.long
def test_each_call_is_answered_rightly_through_every_interface():
    figures = figures_of(run("calls", "--players", 1_000, "--seconds", 0.01))
    assert {"500 ranks, with metadata", "finding 500 events", "void"} < figures.keys()
    assert all(len(times) == 3 and min(times) > 0 for times in figures.values())


@pytest.mark.long
def test_every_format_is_compared_with_csv():
    figures = figures_of(run("import", "--formats", "--thousands", 1))
    assert list(figures) == ["csv", "parquet", "jsonl", "json", "xlsx"]
    for seconds, multiple, _ in figures.values():
        assert multiple == pytest.approx(seconds / figures["csv"][0], rel=0.05)


@pytest.mark.long
def test_every_import_arrives_whole():
    figures = figures_of(run("import", "--thousands", 1))
    batched, _ = figures.pop("SubmitScores, four callers")
    assert {"import", "import --match", "export, csv", "export, parquet"} < figures.keys()
    for rate, multiple, mib in figures.values():
        assert multiple == pytest.approx(rate / batched, abs=0.01)
        assert mib > 10


@pytest.mark.long
def test_every_variation_is_measured():
    figures = figures_of(run("variations", *BRIEFLY))
    assert_ratios_follow_from_the_rates(figures, 12)
    assert "rank, 4 neighbors a side, on a frozen board" in figures


@pytest.mark.long
@pytest.mark.parametrize(("options", "count"), [([], 4), (["--tls", "--tokens"], 3)])
def test_http_is_measured_against_grpc(options, count):
    assert_ratios_follow_from_the_rates(figures_of(run("http", *BRIEFLY, *options)), count)


@pytest.mark.long
def test_another_version_is_run_through_its_own_executable(tmp_path):
    other, asked = tmp_path / "rankband", tmp_path / "asked"
    other.write_text(f'#!/bin/sh\necho "$1" >> {asked}\nexec {shlex.join(RANKBAND)} "$@"\n')
    other.chmod(0o700)
    assert_ratios_follow_from_the_rates(figures_of(run("versions", other, *BRIEFLY)), 11)
    assert asked.read_text() == "serve\n"


@pytest.mark.long
def test_the_tls_side_takes_writes_and_no_plain_text():
    with lone_router(secure=True) as router, router.client() as client:
        driver = stock_board(Driver(client, "secure"), BATCH, partitions=4)
        case = driver.cases["submit"]
        assert TURNS.rate_of(router, case, driver.calls(case))() > 0
        with pytest.raises(Unavailable):
            TURNS.rate_of(replace(router, ca_file=None), case, driver.calls(case))()


@pytest.mark.long
def test_many_boards_are_made_restarted_and_frozen():
    # A slow machine gets longer to start the service twice.
    for seconds in (4, 16, 64):
        done = run("many", "--count", 3, "--rollover-after", seconds)
        if "the rollover came too soon" not in done.stderr:
            break
    figures = figures_of(done)
    assert len(figures) == 7
    assert figures["the largest process's memory, without them"][0] > 20
    median, p99 = figures["each of those, p50 / p99"]
    assert median <= p99
    assert "all frozen and read, from the rollover" in figures


@pytest.mark.long
def test_the_retention_benchmark_compares_its_last_stage_with_its_first():
    printed = CliRunner().invoke(main, ["retention", "--events", "8000", "--players", "1000"])
    assert printed.exit_code == 0, printed.output
    assert re.search(r"(?m)^\| 8,000 \|(.|\n)*of the first one's rate", printed.output)
