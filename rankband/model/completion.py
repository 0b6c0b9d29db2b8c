"""Checks the rules that an operator gives, and fills in their defaults."""

import zoneinfo
from datetime import UTC, datetime
from functools import cache
from typing import Any

from cronsim import CronSimError
from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.timestamp_pb2 import Timestamp

from rankband import limits
from rankband.clock import DAY_US, SECOND_US, to_micros
from rankband.errors import InvalidArgument, quoted
from rankband.model import periods
from rankband.model.rules import KIND_OF_PERIOD, check_at_most, check_name
from rankband.model.schedules import Schedule
from rankband.model.tiers import check_tiers
from rankband.v1 import admin_pb2 as pb

# No stored standing depends on these.
CHANGEABLE_RULES = (
    "ties",
    "public",
    "grace",
    "tiers",
    "regions",
    "periods",
    "score_format",
    "keep_events",
)
# These can be set only as their kind of period is added.
_RULES_OF_A_KIND = {
    "schedule": pb.PERIOD_ROUND,
    "season_start": pb.PERIOD_SEASON,
    "season_days": pb.PERIOD_SEASON,
}
_DEFAULT_GRACE_SECONDS = 15 * 60
_CRON_BYTES = 512


def complete_rules(given: pb.Leaderboard) -> pb.Leaderboard:
    """Checks rules and fills in their defaults, so that equal rules compare equal."""
    check_name("leaderboard.id", given.id)
    check_at_most("leaderboard.decimals", given.decimals, limits.DECIMALS)
    check_at_most("leaderboard.partitions", given.partitions, limits.PARTITIONS)
    check_time_zone(given.time_zone or "UTC")
    rules = pb.Leaderboard(
        id=given.id,
        operator=_enum("operator", pb.Operator, given.operator),
        order=_enum("order", pb.Order, given.order),
        ties=_enum("ties", pb.Ties, given.ties),
        time_zone=given.time_zone or "UTC",
        decimals=given.decimals,
        public=given.public,
        partitions=given.partitions or 1,
    )
    if given.HasField("subscore_order"):
        rules.subscore_order = _enum("subscore_order", pb.Order, given.subscore_order)
    # These are left unset for the default, as they are in the rules of earlier releases.
    if _enum("region_rule", pb.RegionRule, given.region_rule) == pb.REGION_RULE_HOME:
        rules.region_rule = pb.REGION_RULE_HOME
    if _enum("score_format", pb.ScoreFormat, given.score_format) == pb.SCORE_FORMAT_DURATION:
        rules.score_format = pb.SCORE_FORMAT_DURATION
    if given.HasField("keep_events"):
        least, most = limits.KEEP_EVENTS_SECONDS, limits.KEEP_EVENTS_DAYS
        if not least * SECOND_US <= (kept := given.keep_events.ToMicroseconds()) <= most * DAY_US:
            raise InvalidArgument(f"leaderboard.keep_events must be {least} seconds to {most} days")
        rules.keep_events.FromMicroseconds(kept)
    _complete_periods(given, rules)
    _complete_schedule(given, rules)
    _complete_groups(given, rules)
    _complete_seats(given, rules)
    check_at_most("leaderboard.regions", len(given.regions), limits.REGIONS)
    for region in given.regions:
        check_name("leaderboard.regions", region)
        check_at_most("bytes in a region's name", len(region.encode()), limits.REGION_BYTES)
    check_tiers(given.tiers, rules.order == pb.ORDER_HIGH_FIRST)
    for tier in given.tiers:
        check_name("a tier's name", tier.name)
    if len(set(given.regions)) < len(given.regions):
        raise InvalidArgument("leaderboard.regions names a region twice")
    rules.regions.extend(given.regions)
    rules.tiers.extend(given.tiers)
    return rules


def _complete_periods(given: pb.Leaderboard, rules: pb.Leaderboard) -> None:
    kinds = [_enum("periods", pb.Period, period) for period in given.periods]
    if len(set(kinds)) < len(kinds):
        raise InvalidArgument("leaderboard.periods names a kind twice")
    rules.periods.extend(
        kinds or [pb.PERIOD_ROUND if given.HasField("schedule") else pb.PERIOD_ALL_TIME]
    )

    if given.HasField("grace"):
        grace = given.grace.ToMicroseconds()
        if not 0 <= grace <= limits.GRACE_DAYS * DAY_US:
            raise InvalidArgument(f"leaderboard.grace must be 0 to {limits.GRACE_DAYS} days")
        rules.grace.FromMicroseconds(grace)
    elif rules.periods != [pb.PERIOD_ALL_TIME]:
        rules.grace.FromSeconds(_DEFAULT_GRACE_SECONDS)

    has_start = given.HasField("season_start")
    if (has_start or given.season_days) and pb.PERIOD_SEASON not in kinds:
        raise InvalidArgument("season_start and season_days need PERIOD_SEASON among the periods")
    check_at_most("leaderboard.season_days", given.season_days, limits.SEASON_DAYS)
    rules.season_days = given.season_days
    if has_start:
        rules.season_start.FromMicroseconds(_moment("season_start", given.season_start, 2))


def _complete_schedule(given: pb.Leaderboard, rules: pb.Leaderboard) -> None:
    if given.HasField("schedule") != (pb.PERIOD_ROUND in rules.periods):
        raise InvalidArgument("a schedule and PERIOD_ROUND among the periods need each other")
    if not given.HasField("schedule"):
        return
    asked, schedule = given.schedule, rules.schedule
    check_at_most("bytes in schedule.cron", len(asked.cron.encode()), _CRON_BYTES)
    schedule.cron = " ".join(fields := asked.cron.split())
    if len(fields) not in (0, 5):
        raise InvalidArgument(
            "schedule.cron must have five fields: minute, hour, day, month and day of the week"
        )
    if asked.HasField("duration"):
        if not SECOND_US <= asked.duration.ToMicroseconds() <= limits.SEASON_DAYS * DAY_US:
            raise InvalidArgument(
                f"schedule.duration must be a second to {limits.SEASON_DAYS} days"
            )
        schedule.duration.FromMicroseconds(asked.duration.ToMicroseconds())
    if asked.HasField("starts_at"):
        schedule.starts_at.FromMicroseconds(_moment("schedule.starts_at", asked.starts_at, 1970))
    if asked.HasField("ends_at"):
        schedule.ends_at.FromMicroseconds(_moment("schedule.ends_at", asked.ends_at, 1970))
    try:
        require_a_round(rules, created_at=0)
    except CronSimError as error:
        raise InvalidArgument(f"schedule.cron {quoted(asked.cron)}: {error}") from None


def require_a_round(rules: pb.Leaderboard, created_at: int) -> None:
    if rules.HasField("schedule"):
        schedule = Schedule(rules.schedule, zoneinfo.ZoneInfo(rules.time_zone), created_at, {})
        if schedule.first_start == periods.NEVER:
            raise InvalidArgument("the schedule has no round between its starts_at and its ends_at")


def _complete_groups(given: pb.Leaderboard, rules: pb.Leaderboard) -> None:
    # Left unset for none, as it is in the rules of earlier releases.
    if (grouping := _enum("grouping", pb.Grouping, given.grouping)) != pb.GROUPING_NONE:
        rules.grouping = grouping
    rules.group_totals = given.group_totals
    for is_met, what in (
        (rules.grouping, "a grouping"),
        (rules.operator == pb.OPERATOR_SUM, "OPERATOR_SUM"),
        (rules.ties == pb.TIES_SHARED, "TIES_SHARED, since a total has no time"),
        (rules.partitions == 1, "one partition, in which a total changes with its members"),
    ):
        if rules.group_totals and not is_met:
            raise InvalidArgument(f"group_totals needs {what}")


def _complete_seats(given: pb.Leaderboard, rules: pb.Leaderboard) -> None:
    rules.join_required, rules.max_attempts = given.join_required, given.max_attempts
    is_league = given.HasField("league")
    if (is_league or rules.join_required or rules.max_attempts) and len(rules.periods) > 1:
        raise InvalidArgument("league, join_required and max_attempts need one kind of period")
    if not is_league:
        return
    league = given.league
    if rules.periods == [pb.PERIOD_ALL_TIME]:
        raise InvalidArgument("a league needs a kind of period that ends, such as weekly")
    if rules.grouping or given.regions:
        raise InvalidArgument("a league makes its own groups, so it has no grouping or regions")
    if not 1 <= len(league.divisions) <= limits.DIVISIONS:
        raise InvalidArgument(f"league.divisions must name 1 to {limits.DIVISIONS}")
    for name in league.divisions:
        check_name("league.divisions", name)
        check_at_most("bytes in a division's name", len(name.encode()), limits.DIVISION_BYTES)
    if len(set(league.divisions)) < len(league.divisions):
        raise InvalidArgument("league.divisions names a division twice")
    if not 2 <= league.cohort_size <= limits.COHORT_PLAYERS:
        raise InvalidArgument(f"league.cohort_size must be 2 to {limits.COHORT_PLAYERS}")
    if league.promote + league.demote > league.cohort_size:
        raise InvalidArgument("league.promote and league.demote together exceed cohort_size")
    rules.league.CopyFrom(league)


def updated_rules(
    old: pb.Leaderboard, given: pb.Leaderboard, mask: FieldMask, now: int
) -> pb.Leaderboard:
    changeable = ", ".join(CHANGEABLE_RULES)
    if not mask.paths:
        raise InvalidArgument(f"update_mask is required; {changeable} can change")
    for path in mask.paths:
        if path not in CHANGEABLE_RULES and not (
            "periods" in mask.paths and path in _RULES_OF_A_KIND
        ):
            raise InvalidArgument(f"update_mask: {quoted(path)} cannot change; {changeable} can")
    new = pb.Leaderboard()
    new.CopyFrom(old)
    mask.MergeMessage(given, new, replace_message_field=True, replace_repeated_field=True)
    for region in sorted(set(old.regions).difference(new.regions)):
        raise InvalidArgument(f"regions can only gain more, and {quoted(region)} is missing")
    if new.periods[: len(old.periods)] != old.periods[:]:
        kinds = ", ".join(KIND_OF_PERIOD[period] for period in old.periods)
        raise InvalidArgument(f"periods can only gain more, so they must begin with {kinds}")
    _keep_starts(old, new, now)
    new = complete_rules(new)
    for name in differing_rules(old, new):
        if _RULES_OF_A_KIND.get(name) in old.periods:
            raise InvalidArgument(f"{name} cannot change once its kind of period is in use")
    return new


def _keep_starts(old: pb.Leaderboard, new: pb.Leaderboard, now: int) -> None:
    """A kind that is added starts now, not at the creation. A retry finds the same start."""
    if pb.PERIOD_SEASON in new.periods and not new.HasField("season_start"):
        if old.HasField("season_start"):
            new.season_start.CopyFrom(old.season_start)
        elif pb.PERIOD_SEASON not in old.periods:
            new.season_start.FromMicroseconds(now)
    if new.HasField("schedule") and not new.schedule.HasField("starts_at"):
        if old.schedule.HasField("starts_at"):
            new.schedule.starts_at.CopyFrom(old.schedule.starts_at)
        elif not old.HasField("schedule"):
            new.schedule.starts_at.FromMicroseconds(now)


def _moment(field: str, given: Timestamp, first_year: int) -> int:
    at = given.seconds * SECOND_US + given.nanos // 1000
    earliest = to_micros(datetime(first_year, 1, 1, tzinfo=UTC))
    if not earliest <= at < periods.LATEST - 100 * 366 * DAY_US:
        raise InvalidArgument(f"leaderboard.{field} must be in the years {first_year} to 9798")
    return at


def differing_rules(one: pb.Leaderboard, other: pb.Leaderboard) -> list[str]:
    """The order of the regions means nothing."""
    ours, theirs = (
        {field.name: value for field, value in rules.ListFields()} | {"regions": {*rules.regions}}
        for rules in (one, other)
    )
    return sorted(name for name in {*ours, *theirs} if ours.get(name) != theirs.get(name))


def check_time_zone(name: str) -> None:
    if name not in _time_zones():
        raise InvalidArgument(
            f"leaderboard.time_zone {quoted(name)} is not an IANA zone such as Europe/Paris"
        )


def _enum(field: str, enum: Any, value: int) -> Any:
    if value not in enum.values():
        raise InvalidArgument(f"leaderboard.{field} {value} is none of {', '.join(enum.keys())}")
    return value or 1


@cache
def _time_zones() -> frozenset[str]:
    # "localtime" is whatever this machine is set to, so routers could disagree on it.
    return frozenset(zoneinfo.available_timezones() - {"localtime"})
