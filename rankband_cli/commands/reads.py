"""friends, standings, distribution and watch."""

import json
from collections import defaultdict
from typing import Any
from zoneinfo import ZoneInfo

import click

from rankband.client.blocking import Client
from rankband.v1 import leaderboard_pb2 as pb
from rankband_cli.connecting import UINT32, client_command, ranking_options
from rankband_cli.entries import metadata_option, print_board, print_entries
from rankband_cli.output import (
    exit_if_json,
    print_columns,
    print_json,
    print_table,
    printable,
    to_json,
    wants_json,
)
from rankband_cli.values import score_in

_BAR_CELLS = 40


@click.command()
@click.argument("leaderboard")
@click.argument("player")
@click.argument("friend_ids", nargs=-1, metavar="[FRIEND]...")
@metadata_option
@client_command
@ranking_options
def friends(
    client: Client, leaderboard: str, player: str, friend_ids: tuple[str, ...], **options: Any
) -> None:
    """Rank PLAYER among the given friends, or among those of their profile."""
    form = client.format_of(leaderboard)
    reply = client.friends(leaderboard, player, friend_ids or None, **options)
    exit_if_json(reply, form.decimals)
    among = {">Among friends": [f"{friend.rank_among_friends:,}" for friend in reply.friends]}
    print_entries(reply.board, [friend.entry for friend in reply.friends], form, player, among)
    if reply.unranked_player_ids:
        click.echo(f"Not on this board: {printable(', '.join(reply.unranked_player_ids))}")


@click.command()
@click.argument("player")
@click.argument("leaderboards", nargs=-1, required=True, metavar="LEADERBOARD...")
@click.option("--period", default="", help="A kind such as weekly, or one period.")
@click.option("--region", default="")
@click.option("--group", default="", help="Default: everyone, or in a league their cohort.")
@click.option("--earlier", type=UINT32, default=0, metavar="N", help="Also the N periods before.")
@client_command
def standings(
    client: Client, player: str, leaderboards: tuple[str, ...], earlier: int, **ref: Any
) -> None:
    """Show where PLAYER stands on several boards. Exits 1 if any cannot be read."""
    boards = [pb.BoardRef(leaderboard=one, **ref) for one in leaderboards]
    request = pb.GetPlayerRanksRequest(player_id=player, boards=boards, earlier_periods=earlier)
    results = client.call(request).results
    readable = {one.board.ref.leaderboard for one in results if not one.code}
    forms = defaultdict(pb.GetFormatResponse, {name: client.format_of(name) for name in readable})
    if wants_json():
        listed = [to_json(one, forms[one.board.ref.leaderboard].decimals) for one in results]
        print_json({"results": listed})
    else:
        print_table(
            ["Leaderboard", "Period", "Group", ">Rank", ">Of", ">Score", "Tier", "Problem"],
            (_standing_row(one, forms[one.board.ref.leaderboard]) for one in results),
            optional=["Group", "Tier", "Problem"],
        )
    if any(one.code for one in results):
        raise click.exceptions.Exit(1)


def _standing_row(
    result: pb.GetPlayerRanksResponse.Result, form: pb.GetFormatResponse
) -> list[str]:
    board, entry, is_ranked = result.board, result.entry, result.HasField("entry")
    rank = f"{entry.rank:,}" if is_ranked else "-"
    score = score_in(form, entry.score) if is_ranked else ""
    total = "" if result.code else f"{board.total_players:,}"
    problem = result.message or "stale" * board.stale
    ref = board.ref
    return [ref.leaderboard, ref.period, ref.group, rank, total, score, entry.tier, problem]


@click.command()
@click.argument("leaderboard")
@click.option("--buckets", type=UINT32, default=20, show_default=True, metavar="N")
@click.option("--top-percent", "top_percents", type=float, multiple=True, help="May be repeated.")
@client_command
@ranking_options
def distribution(client: Client, leaderboard: str, **options: Any) -> None:
    """Show how the scores are spread, and what it takes to be near the top."""
    form, reply = client.format_of(leaderboard), client.distribution(leaderboard, **options)
    exit_if_json(reply, form.decimals)
    if fullest := max((bucket.players for bucket in reply.buckets), default=0):
        columns = {
            ">From": [score_in(form, one.lowest_score) for one in reply.buckets],
            ">To": [score_in(form, one.highest_score) for one in reply.buckets],
            ">Players": [f"{one.players:,}" for one in reply.buckets],
            "": ["█" * -(-_BAR_CELLS * one.players // fullest) for one in reply.buckets],
        }
        print_columns(columns)
    for cutoff in reply.cutoffs:
        click.echo(f"Top {cutoff.top_percent:g}%: {score_in(form, cutoff.score)}")
    print_board(reply.board, ZoneInfo(form.time_zone))


@click.command()
@click.argument("leaderboard")
@click.option(
    "-n", "--limit", type=UINT32, default=0, metavar="N", help="Default: 10, or a cohort."
)
@client_command
@ranking_options
def watch(client: Client, leaderboard: str, **options: Any) -> None:
    """Show the top whenever it changes, until interrupted. With --json, a line each time."""
    form = client.format_of(leaderboard)
    for update in client.watch(leaderboard, **options):
        if wants_json():
            click.echo(json.dumps(to_json(update, form.decimals)))
        else:
            click.clear()
            print_entries(update.board, update.entries, form)
