"""groups and join."""

from typing import Any

import click

from rankband.client.blocking import Client
from rankband.v1 import leaderboard_pb2 as pb
from rankband_cli.connecting import board_options, client_command
from rankband_cli.entries import move_text, score_text
from rankband_cli.output import count, exit_if_json, print_columns, printable


@click.command()
@click.argument("leaderboard")
@click.option("--player", help="Only this player's, with their rank in each.")
@client_command
@board_options
def groups(client: Client, leaderboard: str, player: str | None, **board: Any) -> None:
    """List a board's groups, or a league's cohorts, by name."""
    if player is None:
        listed = sorted(client.groups(leaderboard, **board), key=lambda one: one.ref.group)
        exit_if_json(pb.ListGroupsResponse(groups=listed))
        standings = {}
    else:
        form, results = (
            client.format_of(leaderboard),
            list(client.groups_of(leaderboard, player, **board)),
        )
        exit_if_json(pb.GetPlayerGroupsResponse(results=results), form.decimals)
        listed = [result.board for result in results]
        standings = {
            ">Rank": [f"{result.entry.rank:,}" for result in results],
            ">Score": [score_text(result.entry, form) for result in results],
            "Move": [move_text(result.entry) for result in results],
        }
    columns = {
        "Group": [one.ref.group for one in listed],
        "Division": [one.division for one in listed],
        ">Players": [f"{one.total_players:,}" for one in listed],
    }
    if listed:
        print_columns(columns | standings, optional=["Division", "Move"])
    click.echo(count(len(listed), "group"))


@click.command()
@click.argument("leaderboard")
@click.argument("player")
@click.option("--division", default="", help="Default: the one that they have earned.")
@click.option("--pool", default="", help="They share a cohort only with others of this pool.")
@client_command
def join(client: Client, leaderboard: str, player: str, **seat: str) -> None:
    """Enter PLAYER for the current period, and in a league seat them. Safe to repeat."""
    reply = client.join(leaderboard, player, **seat)
    exit_if_json(reply)
    said = f"{player} is in {reply.board.ref.period}"
    if reply.board.division:
        said += f", in the cohort {reply.board.ref.group}"
    if reply.HasField("attempts_left"):
        said += f", with {count(reply.attempts_left, 'attempt')} left"
    click.echo(printable(f"{said}."))
