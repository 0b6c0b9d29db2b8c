"""boards and rollover."""

from zoneinfo import ZoneInfo

import click

from rankband.client.blocking import Client
from rankband.v1 import admin_pb2 as pb
from rankband.v1.leaderboard_pb2 import BoardRef, GetTopRequest
from rankband_cli.confirming import confirm, yes_option
from rankband_cli.connecting import client_command
from rankband_cli.output import count, print_bands, print_json, print_table
from rankband_cli.values import format_time


@click.command()
@click.argument("leaderboard")
@click.option("--kind", default="", help="Only this kind of period, such as daily.")
@click.option("--files", is_flag=True, help="Show each frozen board's Parquet file.")
@client_command
def boards(client: Client, leaderboard: str, kind: str, files: bool, as_json: bool) -> None:
    """List the boards that have been played on, latest first."""
    request = pb.ListBoardsRequest(leaderboard=leaderboard, kind=kind)
    reply = client.call_all_pages(request)
    if as_json:
        print_json(reply)
        return
    zone = ZoneInfo(client.format_of(leaderboard).time_zone)
    print_table(
        ["Period", "Region", "State", ">Players", f"Ends ({zone})", ">Revision", *["File"] * files],
        (
            [
                board.ref.period,
                board.ref.region,
                pb.BoardState.Name(board.state).removeprefix("BOARD_STATE_").lower(),
                f"{board.players:,}",
                format_time(board.ends_at, zone) if board.HasField("ends_at") else "-",
                str(board.revision),
                *[board.archive_file] * files,
            ]
            for board in reply.boards
        ),
        optional=["Region"],
    )
    click.echo(count(len(reply.boards), "board"))


@click.command()
@click.argument("leaderboard")
@click.option(
    "--period",
    help="The season to end, such as season-4, which makes a retry safe. Default: the current one.",
)
@yes_option
@client_command
def rollover(
    client: Client, leaderboard: str, period: str | None, yes: bool, as_json: bool
) -> None:
    """End a season now and start the next. The ended one freezes after the grace."""
    decimals = client.format_of(leaderboard).decimals
    if period is None:
        request = GetTopRequest(board=BoardRef(leaderboard=leaderboard, period="season"), limit=1)
        period = client.call(request).board.ref.period
    confirm(f"This ends {period} of {leaderboard} now, which cannot be undone.", yes)
    reply = client.call(pb.RolloverRequest(leaderboard=leaderboard, period=period))
    if as_json:
        print_json(reply, decimals)
        return
    click.echo(f"{period} has ended. The season is now {reply.current_period}.")
    if reply.bands:
        click.echo(f"It has {count(len(reply.bands), 'band')}:")
        print_bands(reply.bands, decimals)
