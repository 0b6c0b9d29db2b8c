"""Entries and boards as text."""

from collections.abc import Mapping, Sequence
from zoneinfo import ZoneInfo

import click

from rankband.v1 import leaderboard_pb2 as pb
from rankband_cli.output import count, print_columns, printable
from rankband_cli.values import format_time, score_in

metadata_option = click.option(
    "--metadata", is_flag=True, help="Show the match that set each score."
)


def print_entries(
    board: pb.BoardInfo,
    entries: Sequence[pb.Entry],
    form: pb.GetFormatResponse,
    marked: str | None = None,
    first_columns: Mapping[str, list[str]] = {},
) -> None:
    zone, has_subscores = ZoneInfo(form.time_zone), any(entry.subscore for entry in entries)
    since = f"Since ({zone})"
    columns = {
        **first_columns,
        ">Rank": [f"{'→ ' * (e.player_id == marked)}{e.rank:,}" for e in entries],
        "Group" if board.ref.group_totals else "Player": [
            entry.player_id or "(erased)" for entry in entries
        ],
        "Name": [entry.display_name for entry in entries],
        ">Score": [score_text(entry, form) for entry in entries],
        ">Subscore": [str(entry.subscore) * has_subscores for entry in entries],
        "Tier": [entry.tier for entry in entries],
        "Move": [move_text(entry) for entry in entries],
        since: [format_time(e.achieved_at, zone) * e.HasField("achieved_at") for e in entries],
        "Match": [entry.match_id for entry in entries],
        "Metadata": [entry.metadata for entry in entries],
    }
    if entries:
        print_columns(
            columns, optional=["Name", "Subscore", "Tier", "Move", since, "Match", "Metadata"]
        )
    print_board(board, zone)


def score_text(entry: pb.Entry, form: pb.GetFormatResponse) -> str:
    return "-" if entry.unscored else score_in(form, entry.score)


def move_text(entry: pb.Entry) -> str:
    return pb.Move.Name(entry.move).removeprefix("MOVE_").lower() if entry.move else ""


def print_board(board: pb.BoardInfo, zone: ZoneInfo) -> None:
    ref = board.ref
    named = ", ".join(
        filter(None, (ref.leaderboard, ref.period * (ref.period != "all"), ref.region, ref.group))
    )
    noun = "group" if ref.group_totals else "player"
    about = f"{count(board.total_players, noun)} on {printable(named)}"
    if board.frozen:
        about += " (frozen)"
    elif board.HasField("ends_at"):
        about += f" (until {format_time(board.ends_at, zone)})"
    click.echo(about)
    if board.stale:
        as_of = format_time(board.as_of, zone)
        click.echo(f"Stale: this is the board as of {as_of}.")
