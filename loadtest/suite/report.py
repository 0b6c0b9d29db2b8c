"""A result as JSON, and as one HTML file that needs nothing else."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from importlib.resources import files

import jinja2

from loadtest.suite.evening import Evening, Interval
from loadtest.suite.latency import PERCENTILES, Latencies
from loadtest.suite.run import Result
from loadtest.suite.scenarios import Plan
from loadtest.suite.tables import tables_of, title_of

Points = list[tuple[float, float]]


@dataclass(frozen=True)
class Axis:
    # Values and their labels. The first and last are its ends.
    ticks: dict[float, str]
    logarithmic: bool = False

    def place(self, value: float) -> float:
        """From 0 to 1."""
        low, *_, high = self.ticks
        value = min(max(value, low), high)
        if self.logarithmic:
            return math.log(value / low) / math.log(high / low)
        return (value - low) / (high - low)


@dataclass(frozen=True)
class Plot:
    title: str
    x: Axis
    y: Axis
    lines: dict[str, Points]
    # Dashed levels, by the name of their line.
    goals: dict[str, float]
    shaded: Sequence[Interval] = ()


def as_json(result: Result) -> str:
    return json.dumps(asdict(result), indent=2)


def as_html(result: Result) -> str:
    source = files(__package__).joinpath("report.html").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    *details, goals = tables_of(result)
    return environment.from_string(source).render(
        result=result,
        title=title_of(result),
        goals=goals,
        tables=details,
        plots=list(_plots(result.evening, result.plan)) if result.evening else [],
    )


def _plots(evening: Evening, plan: Plan) -> Iterator[Plot]:
    def over_time(value: Callable[[Latencies, float], float]) -> dict[str, Points]:
        return {
            side: [
                ((one.start + one.end) / 2, value(getattr(one, side), one.end - one.start))
                for one in evening.timeline
                if getattr(one, side).calls
            ]
            for side in ("reads", "writes")
        }

    seconds = Axis({plan.seconds * n / 5: f"{plan.seconds * n / 5:g} s" for n in range(6)})
    shaded = [phase for phase in evening.phases if phase.disturbed and phase.start < plan.seconds]
    goals = {"reads": plan.read_goal_ms, "writes": plan.write_goal_ms}
    whole = {"reads": evening.whole.reads, "writes": evening.whole.writes}
    longest = max(*goals.values(), *(summary.ms["100"] for summary in whole.values()), 1)
    powers = range(-1, math.floor(math.log10(longest)) + 2)
    ms = Axis({10.0**power: f"{10**power:,}" for power in powers}, logarithmic=True)

    p99 = over_time(lambda summary, _: summary.p99_ms)
    yield Plot("p99 latency in ms; the goals are dashed", seconds, ms, p99, goals, shaded)

    rates = over_time(lambda summary, length: (summary.calls - summary.failed) / length)
    if evening.whole.reads.failed or evening.whole.writes.failed:
        failed = over_time(lambda summary, length: summary.failed / length)
        rates |= {f"failed {side}": points for side, points in failed.items()}
    highest = max([4, *(rate for points in rates.values() for _, rate in points)])
    unit = 10 ** math.floor(math.log10(highest / 4))
    step = math.ceil(highest / 4 / unit) * unit
    per_second = Axis({step * n: f"{step * n:,}" for n in range(5)})
    yield Plot("Calls answered a second", seconds, per_second, rates, {}, shaded)

    # By one call in how many is slower, which gives the tail most of the room.
    rarity = Axis({1: "0", 10: "p90", 100: "p99", 1e3: "p99.9", 1e4: "p99.99"}, logarithmic=True)
    spread = {
        name: [(100 / (100 - at), summary.ms[str(at)]) for at in PERCENTILES[:-1]]
        for name, summary in (whole | {"the generator's lateness": evening.lateness}).items()
    }
    yield Plot("Latency in ms by percentile", rarity, ms, spread, goals)
