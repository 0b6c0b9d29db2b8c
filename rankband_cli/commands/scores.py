"""submit, top and rank."""

from typing import Any
from zoneinfo import ZoneInfo

import click

from rankband import limits
from rankband.client import calls
from rankband.client.blocking import Client
from rankband.clock import set_time
from rankband.v1 import leaderboard_pb2 as pb
from rankband_cli.connecting import UINT32, client_command, only_period_option, ranking_options
from rankband_cli.entries import metadata_option, print_entries
from rankband_cli.output import exit_if_json, printable
from rankband_cli.values import in_zone, parse_score, parse_time, score_in

_INT64 = click.IntRange(limits.INT64_MIN, limits.INT64_MAX)


# Unknown options pass as arguments, so that POINTS can be negative.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("leaderboard")
@click.argument("player")
@click.argument("points")
@click.option("--match", help="Makes a retry safe: a player's match counts once. Default: new.")
@click.option("--subscore", type=_INT64, default=0, metavar="INTEGER")
@click.option("--time", help="Game time, such as 2026-08-03T14:30. Default: now.")
@click.option("--region", default="", help="Default: that of the player's profile.")
@click.option("--group", "groups", multiple=True, help="A group to count in. May be repeated.")
@click.option("--metadata", default="", metavar="TEXT", help="Such as a replay link.")
@click.option("--flagged", is_flag=True, help="Keep it, but do not count it.")
@only_period_option
@client_command
def submit(
    client: Client, leaderboard: str, player: str, points: str, time: str | None, **fields: Any
) -> None:
    """Record POINTS for PLAYER: a number, or on a duration board a time such as 1:23.456."""
    form = client.format_of(leaderboard)
    units = parse_score(points, form.decimals, is_duration=form.is_duration)
    event = calls.event(player, units, **fields)
    if time is not None:
        set_time(event.played_at, in_zone(parse_time(time), ZoneInfo(form.time_zone)))
    reply = client.submit(leaderboard, event)
    exit_if_json(reply, form.decimals)
    if reply.duplicate:
        click.echo("That match was already recorded; nothing changed.")
    elif event.flagged or reply.uncounted:
        click.echo("Kept, and not counted.")
    for result in reply.results:
        place = f"rank {result.rank:,}" if result.rank else "no rank just now"
        score, period = score_in(form, result.score), result.board.period
        where = (
            "" if form.periods == ["all"] else " all-time" if period == "all" else f" in {period}"
        )
        if within := ", ".join(filter(None, (result.board.region, result.board.group))):
            where += f" ({printable(within)})"
        if result.too_late:
            click.echo(f"Too late for {period}, which is closed.")
        else:
            click.echo(f"{printable(player)} has {score}{where}: {place}")


@click.command()
@click.argument("leaderboard")
@click.option(
    "-n", "--limit", type=UINT32, default=0, metavar="N", help="Default: 10, or a cohort."
)
@click.option("--offset", type=UINT32, default=0, metavar="N", help="Entries to skip.")
@click.option("--page-token", default="", help="Go on from an earlier --json reply.")
@metadata_option
@client_command
@ranking_options
def top(client: Client, leaderboard: str, **options: Any) -> None:
    """Show a page of a board, best first."""
    form, reply = client.format_of(leaderboard), client.top(leaderboard, **options)
    exit_if_json(reply, form.decimals)
    print_entries(reply.board, reply.entries, form)


@click.command()
@click.argument("leaderboard")
@click.argument("players", nargs=-1, required=True, metavar="PLAYER...")
@click.option("-n", "--neighbors", type=UINT32, default=0, metavar="N", help="Players each side.")
@metadata_option
@client_command
@ranking_options
def rank(
    client: Client, leaderboard: str, players: tuple[str, ...], neighbors: int, **options: Any
) -> None:
    """Show where one or more players stand."""
    if neighbors and len(players) > 1:
        raise click.UsageError("--neighbors goes with one player")
    form = client.format_of(leaderboard)
    reply: pb.GetRankResponse | pb.GetRanksResponse
    if len(players) == 1:
        reply = one = client.rank(leaderboard, players[0], neighbors=neighbors, **options)
        entries = list(one.window or [one.entry]) if one.HasField("entry") else []
    else:
        reply = client.ranks(leaderboard, players, **options)
        entries = list(reply.entries)
    exit_if_json(reply, form.decimals)
    print_entries(reply.board, entries, form, marked=players[0] if neighbors else None)
    ranked = {entry.player_id for entry in entries}
    for player in players:
        if player not in ranked:
            click.echo(f"{printable(player)} is not on this board.")
