"""One load test from start to end, and whether it met its goals."""

import platform
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import psutil

from loadtest.service import OwnService, Service
from loadtest.suite.evening import Evening, play_evening
from loadtest.suite.latency import Latencies
from loadtest.suite.leaderboards import Progress, own_leaderboard
from loadtest.suite.model import Check
from loadtest.suite.saturation import Saturation, find_highest_rates
from loadtest.suite.scenarios import Plan
from rankband.errors import Unavailable
from rankband.v1 import admin_pb2 as admin

_MOST_FAILED_SHARE = 0.001
_GREETING_SECONDS = 3


@dataclass(frozen=True)
class Goal:
    name: str
    found: str
    held: bool


@dataclass(frozen=True)
class Result:
    held: bool
    goals: list[Goal]
    warnings: list[str]
    started_at: str
    service: str
    # Where the generator and the baselines ran.
    machine: str
    plan: Plan
    evening: Evening | None
    saturation: Saturation | None


def run(service: Service, plan: Plan, node_program: Path | None, progress: Progress) -> Result:
    """The saturation part needs `node_program`, a Valkey or Redis server."""
    started_at, about = datetime.now(UTC).isoformat(timespec="seconds"), _describe(service)
    evening = saturation = None
    # Both leaderboards stay until the end, since deleting one is work for the service.
    with ExitStack() as stack:
        if plan.saturation_players:
            assert node_program
            name = stack.enter_context(own_leaderboard(service, "all", plan.partitions))
            saturation = find_highest_rates(service, name, plan, node_program, progress)
        if plan.scenario:
            name = stack.enter_context(own_leaderboard(service, "season", plan.partitions))
            evening = play_evening(service, name, plan.scenario, plan, progress)
        progress("Cleaning up", None, "")

    goals = list(_goals(plan, evening, saturation))
    warnings = list(_warnings(plan, evening, saturation))
    if saturation and not isinstance(service, OwnService):
        warnings.append("The baselines ran on the generator's machine, whatever the service has.")
    machine = (
        f"{psutil.cpu_count()} cores, {psutil.virtual_memory().total / 1e9:.0f} GB,"
        f" {platform.system()} {platform.machine()}, Python {platform.python_version()}"
    )
    held = all(goal.held for goal in goals)
    return Result(held, goals, warnings, started_at, about, machine, plan, evening, saturation)


def _describe(service: Service) -> str:
    """It also finds a wrong address or key, before any load is sent."""
    for address in service.addresses:
        with replace(service, addresses=[address]).client(_GREETING_SECONDS) as client:
            status = client.call(admin.GetStatusRequest(limit=1))
    if not any(node.up for node in status.nodes):
        raise Unavailable("the service has no node that is up; see `rankband status`")
    kind = f"{len(status.cluster.routers)} routers" if status.HasField("cluster") else "embedded"
    where = (
        "started for this run" if isinstance(service, OwnService) else ", ".join(service.addresses)
    )
    return f"Rankband {status.version}, {kind}, {len(status.nodes)} nodes; {where}"


def _goals(plan: Plan, evening: Evening | None, saturation: Saturation | None) -> Iterator[Goal]:
    def fast(what: str, summary: Latencies, is_write: bool) -> Goal:
        goal_ms = plan.goal_ms(is_write)
        found = f"{summary.p99_ms:,.1f} ms" if summary.calls else "no calls"
        held = summary.calls > 0 and summary.p99_ms < goal_ms
        return Goal(f"{what}: p99 under {goal_ms:g} ms", found, held)

    def answered(what: str, *summaries: Latencies) -> Goal:
        calls, failed = sum(one.calls for one in summaries), sum(one.failed for one in summaries)
        held = calls > 0 and failed <= _MOST_FAILED_SHARE * calls
        name = f"{what}: at most {_MOST_FAILED_SHARE:.1%} of calls fail"
        return Goal(name, f"{failed:,} of {calls:,}", held)

    def right(what: str, check: Check) -> Goal:
        found = f"{check.wrong:,} wrong of {check.compared:,}"
        return Goal(f"{what} agree with the model", found, check.compared > 0 and not check.wrong)

    if evening:
        yield fast("reads", evening.whole.reads, is_write=False)
        yield fast("writes", evening.whole.writes, is_write=True)
        yield answered("the scenario", evening.whole.reads, evening.whole.writes)
        yield right("ranks under load", evening.under_load)
        yield right("ranks afterwards", evening.at_rest)
        failure = evening.upkeep_failure
        yield Goal("the board is rebalanced and frozen", failure or "yes", not failure)
    if saturation:
        # A scenario is judged at its own rates; this part then only sets it in context.
        if not evening:
            for rate in saturation.rates:
                yield fast(f"{rate.name}, at half", rate.at_half, rate.is_write)
            yield answered("at half", *(rate.at_half for rate in saturation.rates))
        yield right("the saturation board's replies", saturation.check)


def _warnings(plan: Plan, evening: Evening | None, saturation: Saturation | None) -> Iterator[str]:
    checks = []
    if evening:
        checks += [evening.under_load, evening.at_rest]
        if evening.generator_limit:
            yield f"The generator was the limit: {evening.generator_limit}."
        if evening.stale_share:
            yield f"{evening.stale_share:.2%} of sampled ranks were marked stale, and not checked."
        for phase in evening.phases:
            if phase.disturbed and phase.end > plan.seconds:
                yield f"The {phase.name} outlasted the traffic; a longer --duration would cover it."
    if saturation:
        checks.append(saturation.check)
        for rate in saturation.rates:
            if rate.generator_limit:
                yield f"The generator was the limit for {rate.name}: {rate.generator_limit}."
            if rate.saturated.failed:
                yield f"Saturating {rate.name}, {rate.saturated.failed:,} calls failed."
    yield from (f"Wrong: {example}." for check in checks for example in check.examples)
