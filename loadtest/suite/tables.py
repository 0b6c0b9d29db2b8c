"""A result as tables of text, for the terminal and the report alike."""

from collections.abc import Iterator
from typing import NamedTuple

from loadtest.driver import BANDS, BATCH
from loadtest.suite.latency import Latencies
from loadtest.suite.run import Result


class ReportTable(NamedTuple):
    title: str
    # One that starts with `>` is of a column aligned right.
    headings: list[str]
    rows: list[list[str]]


def title_of(result: Result) -> str:
    if not (scenario := result.plan.scenario):
        return f"saturation: {result.plan.saturation_players:,} players"
    return (
        f"{scenario.name} at scale {scenario.scale:g}: {scenario.players:,} players, up to"
        f" {scenario.writes_per_second:,.0f} writes and {scenario.reads_per_second:,.0f} reads a"
        f" second, for {result.plan.seconds:,.0f} s"
    )


def tables_of(result: Result) -> Iterator[ReportTable]:
    if evening := result.evening:
        calls = evening.kinds | {
            "all reads": evening.whole.reads,
            "all writes": evening.whole.writes,
        }
        yield ReportTable(
            "Latency in ms, from when each call was due",
            ["Call", ">Calls", ">p50", ">p90", ">p99", ">p99.9", ">Longest", "Failed"],
            [
                *([name, *_latencies(one), _failures(one)] for name, one in calls.items()),
                ["the generator's lateness", *_latencies(evening.lateness), ""],
            ],
        )
        yield ReportTable(
            "Phases",
            ["Phase", ">From s", ">For s", ">Calls", ">Read p99", ">Write p99", ">Failed"],
            [
                [
                    *(one.name, f"{one.start:,.1f}", f"{one.end - one.start:,.1f}"),
                    f"{one.reads.calls + one.writes.calls:,}",
                    *(_ms(one.reads), _ms(one.writes), f"{one.reads.failed + one.writes.failed:,}"),
                ]
                for one in evening.phases
            ],
        )
    if saturation := result.saturation:
        empty = saturation.empty_per_second
        yield ReportTable(
            f"Saturation: {result.plan.saturation_players:,} players, {BANDS} bands, batches of"
            f" {BATCH}. The empty handler answers {empty:,.0f} calls a second",
            [
                *("Call", ">A second", ">x empty", ">Textbook", ">x textbook"),
                *(">p50 ms at half", ">p99 ms at half"),
            ],
            [
                [
                    *(one.name, f"{one.per_second:,.0f}", _ratio(one.per_second, empty)),
                    f"{one.textbook_per_second:,.0f}",
                    _ratio(one.per_second, one.textbook_per_second),
                    *(_ms(one.at_half, "50"), _ms(one.at_half)),
                ]
                for one in saturation.rates
            ],
        )
    yield ReportTable(
        "Goals",
        ["Goal", "Found", "Verdict"],
        [[goal.name, goal.found, "held" if goal.held else "MISSED"] for goal in result.goals],
    )


def _latencies(summary: Latencies) -> list[str]:
    return [f"{summary.calls:,}", *(_ms(summary, at) for at in ("50", "90", "99", "99.9", "100"))]


def _ms(summary: Latencies, percentile: str = "99") -> str:
    return f"{summary.ms[percentile]:,.1f}" if summary.calls else "-"


def _failures(summary: Latencies) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in summary.failures.items()) or "0"


def _ratio(rate: float, baseline: float) -> str:
    return f"{rate / baseline:,.1f}" if baseline else "-"
