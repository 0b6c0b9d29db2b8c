"""create, list, update and delete."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any
from zoneinfo import ZoneInfo

import click
from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.timestamp_pb2 import Timestamp

from rankband.client.blocking import Client
from rankband.clock import set_time
from rankband.errors import FailedPrecondition
from rankband.model.completion import check_time_zone
from rankband.model.rules import KIND_OF_PERIOD
from rankband.v1 import admin_pb2 as pb
from rankband_cli.confirming import confirm, will_ask, yes_option
from rankband_cli.connecting import UINT32, client_command
from rankband_cli.definitions.fields import is_timed, words_of
from rankband_cli.definitions.file import to_toml, without_defaults
from rankband_cli.output import count, exit_if_json, print_columns, printable, wants_json
from rankband_cli.values import (
    format_duration,
    format_score,
    format_time,
    in_zone,
    parse_duration,
    parse_score,
    parse_time,
)

_RULES_AS_GIVEN = (
    "decimals",
    "time_zone",
    "public",
    "partitions",
    "regions",
    "group_totals",
    "join_required",
    "max_attempts",
)
_LEAGUE_RULES = "divisions", "cohort_size", "promote", "demote"
_COHORT_SIZE = 30
_ORDER = click.Choice(["high-first", "low-first"])
_TIES = click.Choice(["shared", "earliest"])
_TIES_HELP = "Number equal scores 1, 2, 2, 4 (shared) or 1, 2, 3, 4 (earliest)."
_GRACE_HELP = "How long an ended period takes late events, such as 90s, 15m or 2h."
_PUBLIC_HELP = "Whether ranks can be read without a key."
_score_format_option = click.option(
    "--score-format",
    type=click.Choice(["number", "duration"]),
    help="A duration is in seconds, and is typed and shown as 1:23.456. Default: number.",
)
_keep_events_option = click.option(
    "--keep-events",
    metavar="DURATION|forever",
    help="How long events stay in the ledger, such as 90d. Default: forever.",
)
_region_option = click.option(
    "--region", "regions", multiple=True, help="Keep boards for this region too. May be repeated."
)
_tier_option = click.option(
    "--tier",
    "tiers",
    multiple=True,
    metavar="NAME[=BOUND]",
    help="Best first, each down to a score, rank or share: gold=2400, champion=#10, elite=5%."
    " A last one may have no bound.",
)
_CALENDAR_OPTIONS = {
    "--season-start": ("TIME", "When season 1 starts. Default: now."),
    "--schedule": ("CRON", "When rounds start, such as '0 18 * * FRI'. `once` for one round."),
    "--round-length": ("DURATION", "Such as 48h. Default: until the next starts."),
    "--rounds-from": ("TIME", "No round starts before this. Default: now."),
    "--rounds-until": ("TIME", "Nor at or after this."),
}


def _calendar_options(command: Callable[..., None]) -> Callable[..., None]:
    """`_set_calendar` takes these."""
    for name, (metavar, help) in reversed(_CALENDAR_OPTIONS.items()):
        command = click.option(name, metavar=metavar, help=help)(command)
    days = click.option("--season-days", type=UINT32, metavar="N", help="Default: until rollover.")
    kinds = "all, daily, weekly, monthly, season or round. Repeat it, or use commas."
    periods = click.option(
        "--period", "--periods", "periods", multiple=True, metavar="KIND", help=kinds
    )
    return periods(days(command))


def _set_durations(rules: pb.Leaderboard, grace: str | None, keep_events: str | None) -> None:
    if grace is not None:
        rules.grace.FromSeconds(parse_duration(grace))
    if keep_events not in (None, "forever"):
        rules.keep_events.FromSeconds(parse_duration(keep_events))


def _set_calendar(rules: pb.Leaderboard, options: dict[str, Any]) -> None:
    def set_moment(field: Timestamp, option: str) -> None:
        if options[option] is not None:
            check_time_zone(rules.time_zone)
            set_time(field, in_zone(parse_time(options[option]), ZoneInfo(rules.time_zone)))

    kinds = [_period(kind.strip()) for some in options["periods"] for kind in some.split(",")]
    if (cron := options["schedule"]) is not None:
        rules.schedule.cron = "" if cron == "once" else cron
        kinds += [pb.PERIOD_ROUND] * (pb.PERIOD_ROUND not in kinds)
    elif options["round_length"] or options["rounds_from"] or options["rounds_until"]:
        raise click.UsageError("--round-length, --rounds-from and --rounds-until need --schedule")
    rules.periods.extend([kind for kind in kinds if kind not in rules.periods])
    if options["round_length"] is not None:
        rules.schedule.duration.FromSeconds(parse_duration(options["round_length"]))
    rules.season_days = options["season_days"] or 0
    set_moment(rules.season_start, "season_start")
    set_moment(rules.schedule.starts_at, "rounds_from")
    set_moment(rules.schedule.ends_at, "rounds_until")


@click.command()
@click.argument("leaderboard")
@click.option(
    "--operator",
    type=click.Choice(["sum", "best", "latest"]),
    default="sum",
    show_default=True,
    help="How a player's events make their score.",
)
@click.option("--order", type=_ORDER, default="high-first", show_default=True)
@click.option("--subscore-order", type=_ORDER, help="Rank equal scores by a subscore.")
@click.option("--ties", type=_TIES, default="shared", show_default=True, help=_TIES_HELP)
@_calendar_options
@click.option("--grace", metavar="DURATION", help=f"{_GRACE_HELP} Default: 15m.")
@click.option("--decimals", type=UINT32, default=0, help="Decimal places of a score.")
@_score_format_option
@click.option("--time-zone", default="UTC", show_default=True, help="An IANA name.")
@click.option("--public", is_flag=True, help=_PUBLIC_HELP)
@click.option("--partitions", type=UINT32, default=1, show_default=True, help="Write partitions.")
@_keep_events_option
@_region_option
@click.option(
    "--region-rule",
    type=click.Choice(["event", "home"]),
    help="Whether each event counts where it was played (the default), or a player's whole"
    " standing in their profile's region.",
)
@_tier_option
@click.option(
    "--grouping",
    type=click.Choice(["beside-global", "only"]),
    help="Events may name groups, and count among everyone too or only there.",
)
@click.option(
    "--group-totals", is_flag=True, help="Also rank the groups, by their members' points."
)
@click.option(
    "--division", "divisions", multiple=True, help="Makes a league. Repeat it, lowest first."
)
@click.option("--cohort-size", type=UINT32, metavar="N", help="Default: 30.")
@click.option("--promote", type=UINT32, metavar="N", help="How many of a full cohort go up.")
@click.option("--demote", type=UINT32, metavar="N", help="How many go down.")
@click.option(
    "--join-required", is_flag=True, help="Refuse the events of a player who has not joined."
)
@click.option("--max-attempts", type=UINT32, metavar="N", help="A player's events in one period.")
@client_command
def create(
    client: Client,
    leaderboard: str,
    operator: str,
    order: str,
    subscore_order: str | None,
    ties: str,
    grace: str | None,
    tiers: tuple[str, ...],
    grouping: str | None,
    score_format: str | None,
    region_rule: str | None,
    keep_events: str | None,
    **options: Any,
) -> None:
    """Create a leaderboard. Repeating it with the same rules changes nothing."""
    rules = pb.Leaderboard(
        id=leaderboard,
        operator=_enum("OPERATOR", operator),
        order=_enum("ORDER", order),
        subscore_order=_enum("ORDER", subscore_order),
        ties=_enum("TIES", ties),
        grouping=_enum("GROUPING", grouping),
        region_rule=_enum("REGION_RULE", region_rule),
        score_format=_enum("SCORE_FORMAT", score_format),
        **{name: options[name] for name in _RULES_AS_GIVEN},
    )
    _set_calendar(rules, options)
    if league := {name: options[name] for name in _LEAGUE_RULES if options[name] not in (None, ())}:
        league.setdefault("cohort_size", _COHORT_SIZE)
        rules.league.CopyFrom(pb.League(**league))
    rules.tiers.extend(_tier(text, rules.decimals, is_timed(rules)) for text in tiers)
    _set_durations(rules, grace, keep_events)
    reply = client.call(pb.CreateLeaderboardRequest(leaderboard=rules))
    exit_if_json(reply)
    _print_rules([reply.leaderboard])


@click.command("list")
@click.argument("leaderboard", required=False)
@click.option("--toml", is_flag=True, help="Print the file that `rankband apply` takes.")
@client_command
def list_leaderboards(client: Client, leaderboard: str | None, toml: bool) -> None:
    """List the rules of every leaderboard, or of one."""
    if toml and wants_json():
        raise click.UsageError("give either --toml or --json")
    if leaderboard is None:
        listed = client.call_all_pages(pb.ListLeaderboardsRequest())
    else:
        reply = client.call(pb.GetLeaderboardRequest(leaderboard=leaderboard))
        listed = pb.ListLeaderboardsResponse(leaderboards=[reply.leaderboard])
    # Tiers' scores stay in the API's units, so that the rules can be posted back as they are.
    exit_if_json(listed)
    if toml:
        tables = ((rules.id, without_defaults(rules)) for rules in listed.leaderboards)
        # As bytes, since TOML is UTF-8 whatever the terminal is.
        click.echo(to_toml(tables).encode(), nl=False)
    else:
        _print_rules(listed.leaderboards)


@click.command()
@click.argument("leaderboard")
@click.option("--ties", type=_TIES, help=_TIES_HELP)
@click.option("--public/--private", default=None, help=_PUBLIC_HELP)
@click.option("--grace", metavar="DURATION", help=_GRACE_HELP)
@_score_format_option
@_keep_events_option
@_region_option
@_tier_option
@click.option("--no-tiers", is_flag=True, help="Remove the tiers.")
@_calendar_options
@client_command
def update(
    client: Client,
    leaderboard: str,
    ties: str | None,
    public: bool | None,
    grace: str | None,
    score_format: str | None,
    keep_events: str | None,
    regions: tuple[str, ...],
    tiers: tuple[str, ...],
    no_tiers: bool,
    **calendar: Any,
) -> None:
    """Change the rules that no stored score depends on. --tier replaces all the tiers.

    --period or --schedule adds a kind of period, which counts from now on.
    """
    given = {
        "ties": ties,
        "public": public,
        "grace": grace,
        "score_format": score_format,
        "keep_events": keep_events,
    }
    paths = [name for name, value in given.items() if value is not None]
    paths += ["regions"] * bool(regions) + ["tiers"] * bool(tiers or no_tiers)
    if not (paths or any(calendar.values())):
        raise click.UsageError(
            "give --ties, --public, --private, --grace, --score-format, --keep-events, --region,"
            " --period, --schedule, --tier or --no-tiers"
        )
    rules = pb.Leaderboard(
        id=leaderboard,
        ties=_enum("TIES", ties),
        public=bool(public),
        score_format=_enum("SCORE_FORMAT", score_format),
    )
    _set_durations(rules, grace, keep_events)
    if regions or tiers:
        form = client.format_of(leaderboard)
        is_duration = is_timed(rules) if score_format else form.is_duration
        rules.regions.extend(dict.fromkeys([*form.regions, *regions]))
        rules.tiers.extend(_tier(text, form.decimals, is_duration) for text in tiers)
    if any(calendar.values()):
        form = client.format_of(leaderboard)
        rules.time_zone = form.time_zone
        rules.periods.extend(map(_period, form.periods))
        _set_calendar(rules, calendar)
        own_rules = "schedule", "season_start", "season_days"
        paths += ["periods", *(name for name in own_rules if calendar[name] is not None)]
    reply = client.call(
        pb.UpdateLeaderboardRequest(leaderboard=rules, update_mask=FieldMask(paths=paths))
    )
    exit_if_json(reply)
    _print_rules([reply.leaderboard])


@click.command()
@click.argument("leaderboard")
@click.option("--force", is_flag=True, help="Delete it even though it holds scores.")
@yes_option
@client_command
def delete(client: Client, leaderboard: str, force: bool, yes: bool) -> None:
    """Delete a leaderboard and its scores, for good."""
    if will_ask(yes):
        boards = list(client.boards(leaderboard))
        held = (
            f"{count(len(boards), 'board')} and {count(sum(b.players for b in boards), 'standing')}"
        )
        confirm(f"This deletes {leaderboard} for good, with its events, {held}.", yes)
        force = True
    request = pb.DeleteLeaderboardRequest(leaderboard=leaderboard, force=force or yes)
    try:
        reply = client.call(request)
    except FailedPrecondition as error:
        raise FailedPrecondition(f"{error} (--force)") from None
    exit_if_json(reply)
    click.echo(f"Deleted {leaderboard}.")


def _enum(kind: str, choice: str | None) -> Any:
    return choice and f"{kind}_{choice.upper().replace('-', '_')}"


def _period(kind: str) -> pb.Period.ValueType:
    for period, name in KIND_OF_PERIOD.items():
        if name == kind.removesuffix("-time"):
            return period
    raise click.BadParameter(f"{kind!r} is none of {', '.join(KIND_OF_PERIOD.values())}")


def _tier(text: str, decimals: int, is_duration: bool) -> pb.Tier:
    name, _, bound = text.rpartition("=")
    try:
        if not name:
            return pb.Tier(name=bound)
        if bound.startswith("#"):
            return pb.Tier(name=name, rank=int(bound[1:]))
        if bound.endswith("%"):
            return pb.Tier(name=name, top_percent=float(bound[:-1]))
    except ValueError:
        raise click.BadParameter(f"{text!r} has no bound such as 2400, #10 or 5%") from None
    return pb.Tier(name=name, score=parse_score(bound, decimals, is_duration=is_duration))


def _tier_text(tier: pb.Tier, rules: pb.Leaderboard) -> str:
    bounds = {
        "score": f"={format_score(tier.score, rules.decimals, is_timed(rules))}",
        "rank": f"=#{tier.rank}",
        "top_percent": f"={tier.top_percent:g}%",
    }
    return tier.name + bounds.get(tier.WhichOneof("bound") or "", "")


def _choice(enum: Any, value: int) -> str:
    return words_of(enum.DESCRIPTOR).get(value, "-")


def _print_rules(leaderboards: Sequence[pb.Leaderboard]) -> None:
    columns = {
        "Leaderboard": [one.id for one in leaderboards],
        "Periods": [",".join(KIND_OF_PERIOD[kind] for kind in one.periods) for one in leaderboards],
        "Grace": [
            format_duration(one.grace.seconds) if one.HasField("grace") else "-"
            for one in leaderboards
        ],
        "Operator": [_choice(pb.Operator, one.operator) for one in leaderboards],
        "Order": [_choice(pb.Order, one.order) for one in leaderboards],
        "Subscore": [_choice(pb.Order, one.subscore_order) for one in leaderboards],
        "Ties": [_choice(pb.Ties, one.ties) for one in leaderboards],
        ">Decimals": [str(one.decimals) for one in leaderboards],
        "Zone": [one.time_zone for one in leaderboards],
        "Reads": ["public" if one.public else "by key" for one in leaderboards],
    }
    print_columns(columns)
    for rules in leaderboards:
        tiers = [_tier_text(tier, rules) for tier in rules.tiers]
        for label, names in (("Regions", rules.regions), ("Tiers", tiers)):
            if names:
                click.echo(printable(f"{label} of {rules.id}: {', '.join(names)}"))
        if pb.PERIOD_SEASON in rules.periods:
            length = count(rules.season_days, "day") if rules.season_days else "until a rollover"
            start = format_time(rules.season_start, ZoneInfo(rules.time_zone))
            since = f", from {start}" if rules.HasField("season_start") else ""
            click.echo(f"Seasons of {rules.id} last {length}{since}.")
        for line in _notes_on(rules):
            click.echo(printable(line))


def _notes_on(rules: pb.Leaderboard) -> Iterator[str]:
    schedule, league, zone = rules.schedule, rules.league, ZoneInfo(rules.time_zone)
    if rules.HasField("schedule"):
        parts = [f"at `{schedule.cron}`" if schedule.cron else "once"]
        if schedule.HasField("duration"):
            parts.append(f"for {format_duration(schedule.duration.seconds)}")
        for word, moment in ("from", schedule.starts_at), ("until", schedule.ends_at):
            parts += [f"{word} {format_time(moment, zone)}"] * bool(moment.ListFields())
        yield f"Rounds of {rules.id} start {', '.join(parts)}."
    if is_timed(rules):
        yield f"Scores of {rules.id} are durations."
    if rules.region_rule == pb.REGION_RULE_HOME:
        yield f"A player's standing on {rules.id} shows in their home region."
    if rules.HasField("keep_events"):
        yield f"Events of {rules.id} are kept for {format_duration(rules.keep_events.seconds)}."
    if rules.grouping:
        totals = ", with totals" * rules.group_totals
        yield f"Grouping of {rules.id}: {_choice(pb.Grouping, rules.grouping)}{totals}"
    if league.divisions:
        yield f"Divisions of {rules.id}: {', '.join(league.divisions)}"
        moves = f"{league.promote} go up and {league.demote} down"
        yield f"In a cohort of {league.cohort_size}, {moves}."
    if rules.join_required:
        yield f"Players must join {rules.id} first."
    if rules.max_attempts:
        yield f"A player has {count(rules.max_attempts, 'attempt')} in each period of {rules.id}."
