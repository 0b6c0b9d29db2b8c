"""boards and rollover."""

from zoneinfo import ZoneInfo

import click

from rankband.client.blocking import Client
from rankband.v1 import admin_pb2 as pb
from rankband_cli.confirming import confirm, yes_option
from rankband_cli.connecting import client_command
from rankband_cli.output import count, exit_if_json, print_bands, print_columns
from rankband_cli.values import format_time


@click.command()
@click.argument("leaderboard")
@click.option("--kind", default="", help="Only this kind of period, such as daily.")
@click.option("--files", is_flag=True, help="Show each frozen board's Parquet file.")
@client_command
def boards(client: Client, leaderboard: str, kind: str, files: bool) -> None:
    """List the boards that have been played on, latest first."""
    reply = client.call_all_pages(pb.ListBoardsRequest(leaderboard=leaderboard, kind=kind))
    exit_if_json(reply)
    zone, listed = ZoneInfo(client.format_of(leaderboard).time_zone), reply.boards
    columns = {
        "Period": [one.ref.period for one in listed],
        "Region": [one.ref.region for one in listed],
        "State": [pb.BoardState.Name(one.state).rpartition("_")[2].lower() for one in listed],
        ">Players": [f"{one.players:,}" for one in listed],
        f"Ends ({zone})": [
            format_time(one.ends_at, zone) if one.HasField("ends_at") else "-" for one in listed
        ],
        ">Revision": [str(one.revision) for one in listed],
    }
    if files:
        columns["File"] = [one.archive_file for one in listed]
    print_columns(columns, optional=["Region"])
    click.echo(count(len(listed), "board"))


@click.command()
@click.argument("leaderboard")
@click.option(
    "--period",
    help="Such as season-4, which makes a retry safe. Default: the current season, or round.",
)
@yes_option
@client_command
def rollover(client: Client, leaderboard: str, period: str | None, yes: bool) -> None:
    """End a season now and start the next, or end a round. It freezes after the grace."""
    form = client.format_of(leaderboard)
    if period is None:
        kind = "round" if {"season", "round"} & set(form.periods) == {"round"} else "season"
        # Where there is no such kind, the service says so.
        period = dict(zip(form.periods, form.current_periods, strict=True)).get(kind, kind)
    confirm(f"This ends {period} of {leaderboard} now, which cannot be undone.", yes)
    reply = client.rollover(leaderboard, period)
    exit_if_json(reply, form.decimals)
    follows = f" The season is now {reply.current_period}." * period.startswith("season")
    click.echo(f"{period} has ended.{follows}")
    if reply.bands:
        click.echo(f"It has {count(len(reply.bands), 'band')}:")
        print_bands(reply.bands, form.decimals, form.is_duration)
