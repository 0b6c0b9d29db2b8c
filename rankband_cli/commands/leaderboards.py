"""create, list, update and delete."""

from collections.abc import Sequence
from typing import Any
from zoneinfo import ZoneInfo

import click

from rankband.client.blocking import Client
from rankband.clock import set_time
from rankband.errors import FailedPrecondition
from rankband.model.rules import KIND_OF_PERIOD, check_time_zone
from rankband.v1 import admin_pb2 as pb
from rankband_cli.confirming import confirm, will_ask, yes_option
from rankband_cli.connecting import UINT32, client_command
from rankband_cli.output import count, exit_if_json, print_columns, printable, to_json
from rankband_cli.values import (
    format_duration,
    format_score,
    format_time,
    in_zone,
    parse_duration,
    parse_score,
    parse_time,
)

_ORDER = click.Choice(["high-first", "low-first"])
_TIES = click.Choice(["shared", "earliest"])
_TIES_HELP = "Number equal scores 1, 2, 2, 4 (shared) or 1, 2, 3, 4 (earliest)."
_GRACE_HELP = "How long an ended period takes late events, such as 90s, 15m or 2h."
_PUBLIC_HELP = "Whether ranks can be read without a key."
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
@click.option(
    "--period",
    "--periods",
    "periods",
    multiple=True,
    metavar="KIND",
    help="all (the default), daily, weekly, monthly or season. Repeat it, or use commas.",
)
@click.option("--grace", metavar="DURATION", help=f"{_GRACE_HELP} Default: 15m.")
@click.option("--season-start", metavar="TIME", help="When season 1 starts. Default: now.")
@click.option("--season-days", type=UINT32, default=0, metavar="N", help="Default: until rollover.")
@click.option("--decimals", type=UINT32, default=0, help="Decimal places of a score.")
@click.option("--time-zone", default="UTC", show_default=True, help="An IANA name.")
@click.option("--public", is_flag=True, help=_PUBLIC_HELP)
@click.option("--partitions", type=UINT32, default=1, show_default=True, help="Write partitions.")
@_region_option
@_tier_option
@client_command
def create(
    client: Client,
    leaderboard: str,
    operator: str,
    order: str,
    subscore_order: str | None,
    ties: str,
    periods: tuple[str, ...],
    grace: str | None,
    season_start: str | None,
    tiers: tuple[str, ...],
    **as_given: Any,
) -> None:
    """Create a leaderboard. Repeating it with the same rules changes nothing."""
    rules = pb.Leaderboard(
        id=leaderboard,
        operator=_enum("OPERATOR", operator),
        order=_enum("ORDER", order),
        subscore_order=_enum("ORDER", subscore_order),
        ties=_enum("TIES", ties),
        periods=[_period(kind.strip()) for kinds in periods for kind in kinds.split(",")],
        **as_given,
    )
    rules.tiers.extend(_tier(text, rules.decimals) for text in tiers)
    if grace is not None:
        rules.grace.FromSeconds(parse_duration(grace))
    if season_start is not None:
        check_time_zone(rules.time_zone)
        set_time(rules.season_start, in_zone(parse_time(season_start), ZoneInfo(rules.time_zone)))
    reply = client.call(pb.CreateLeaderboardRequest(leaderboard=rules))
    exit_if_json(reply, reply.leaderboard.decimals)
    _print_rules([reply.leaderboard])


@click.command("list")
@click.argument("leaderboard", required=False)
@client_command
def list_leaderboards(client: Client, leaderboard: str | None) -> None:
    """List the rules of every leaderboard, or of one."""
    if leaderboard is None:
        listed = client.call_all_pages(pb.ListLeaderboardsRequest())
    else:
        reply = client.call(pb.GetLeaderboardRequest(leaderboard=leaderboard))
        listed = pb.ListLeaderboardsResponse(leaderboards=[reply.leaderboard])
    each = [to_json(rules, rules.decimals) for rules in listed.leaderboards]
    exit_if_json({**to_json(listed), "leaderboards": each})
    _print_rules(listed.leaderboards)


@click.command()
@click.argument("leaderboard")
@click.option("--ties", type=_TIES, help=_TIES_HELP)
@click.option("--public/--private", default=None, help=_PUBLIC_HELP)
@click.option("--grace", metavar="DURATION", help=_GRACE_HELP)
@_region_option
@_tier_option
@click.option("--no-tiers", is_flag=True, help="Remove the tiers.")
@client_command
def update(
    client: Client,
    leaderboard: str,
    ties: str | None,
    public: bool | None,
    grace: str | None,
    regions: tuple[str, ...],
    tiers: tuple[str, ...],
    no_tiers: bool,
) -> None:
    """Change the rules that no stored score depends on. --tier replaces all the tiers."""
    given = {"ties": ties, "public": public, "grace": grace}
    paths = [name for name, value in given.items() if value is not None]
    paths += ["regions"] * bool(regions) + ["tiers"] * bool(tiers or no_tiers)
    if not paths:
        raise click.UsageError(
            "give --ties, --public, --private, --grace, --region, --tier or --no-tiers"
        )
    request = pb.UpdateLeaderboardRequest(
        leaderboard=pb.Leaderboard(id=leaderboard, ties=_enum("TIES", ties), public=bool(public))
    )
    if grace is not None:
        request.leaderboard.grace.FromSeconds(parse_duration(grace))
    if regions or tiers:
        form = client.format_of(leaderboard)
        request.leaderboard.regions.extend(dict.fromkeys([*form.regions, *regions]))
        request.leaderboard.tiers.extend(_tier(text, form.decimals) for text in tiers)
    request.update_mask.paths.extend(paths)
    reply = client.call(request)
    exit_if_json(reply, reply.leaderboard.decimals)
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


def _tier(text: str, decimals: int) -> pb.Tier:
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
    return pb.Tier(name=name, score=parse_score(bound, decimals))


def _tier_text(tier: pb.Tier, decimals: int) -> str:
    bounds = {
        "score": f"={format_score(tier.score, decimals)}",
        "rank": f"=#{tier.rank}",
        "top_percent": f"={tier.top_percent:g}%",
    }
    return tier.name + bounds.get(tier.WhichOneof("bound") or "", "")


def _choice(enum: Any, value: int) -> str:
    return enum.Name(value).partition("_")[2].lower().replace("_", "-") if value else "-"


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
        tiers = [_tier_text(tier, rules.decimals) for tier in rules.tiers]
        for label, names in (("Regions", rules.regions), ("Tiers", tiers)):
            if names:
                click.echo(printable(f"{label} of {rules.id}: {', '.join(names)}"))
        if pb.PERIOD_SEASON in rules.periods:
            length = count(rules.season_days, "day") if rules.season_days else "until a rollover"
            start = format_time(rules.season_start, ZoneInfo(rules.time_zone))
            since = f", from {start}" if rules.HasField("season_start") else ""
            click.echo(f"Seasons of {rules.id} last {length}{since}.")
