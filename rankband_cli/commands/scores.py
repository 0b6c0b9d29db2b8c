"""submit, top and rank."""

import uuid
from collections.abc import Sequence
from zoneinfo import ZoneInfo

import click

from rankband import limits
from rankband.clock import set_time
from rankband.connection import Connection
from rankband.v1 import leaderboard_pb2 as pb
from rankband_cli.connecting import UINT32, client_command, only_period_option, period_option
from rankband_cli.output import count, print_json, print_table, printable
from rankband_cli.values import format_score, format_time, in_zone, parse_score, parse_time

_INT64 = click.IntRange(limits.INT64_MIN, limits.INT64_MAX)


# Unknown options pass as arguments, so that POINTS can be negative.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("leaderboard")
@click.argument("player")
@click.argument("points")
@click.option("--match", help="Makes a retry safe: a player's match counts once. Default: new.")
@click.option("--subscore", type=_INT64, default=0, metavar="INTEGER")
@click.option("--time", help="Game time, such as 2026-08-03T14:30. Default: now.")
@only_period_option
@client_command
def submit(
    connection: Connection,
    leaderboard: str,
    player: str,
    points: str,
    match: str | None,
    subscore: int,
    time: str | None,
    only_periods: tuple[str, ...],
    as_json: bool,
) -> None:
    """Record POINTS for PLAYER."""
    form = connection.format_of(leaderboard)
    event = pb.ScoreEvent(
        player_id=player,
        match_id=uuid.uuid4().hex if match is None else match,
        points=parse_score(points, form.decimals),
        subscore=subscore,
        only_periods=only_periods,
    )
    if time is not None:
        set_time(event.played_at, in_zone(parse_time(time), ZoneInfo(form.time_zone)))
    reply = connection.boards.SubmitScore(
        pb.SubmitScoreRequest(leaderboard=leaderboard, event=event)
    )
    if as_json:
        print_json(reply, form.decimals)
        return
    if reply.duplicate:
        click.echo("That match was already recorded; nothing changed.")
    for result in reply.results:
        place = f"rank {result.rank:,}" if result.rank else "rank not available yet"
        score, period = format_score(result.score, form.decimals), result.board.period
        where = (
            "" if form.periods == ["all"] else " all-time" if period == "all" else f" in {period}"
        )
        if result.too_late:
            click.echo(f"Too late for {period}, which is closed.")
        else:
            click.echo(f"{printable(player)} has {score}{where}: {place}")


@click.command()
@click.argument("leaderboard")
@click.option("-n", "--limit", type=UINT32, default=10, show_default=True, metavar="N")
@click.option("--offset", type=UINT32, default=0, metavar="N", help="Entries to skip.")
@click.option("--page-token", default="", help="Go on from an earlier --json reply.")
@period_option
@client_command
def top(
    connection: Connection,
    leaderboard: str,
    limit: int,
    offset: int,
    page_token: str,
    period: str,
    as_json: bool,
) -> None:
    """Show a page of a board, best first."""
    form = connection.format_of(leaderboard)
    board = pb.BoardRef(leaderboard=leaderboard, period=period)
    reply = connection.boards.GetTop(
        pb.GetTopRequest(board=board, limit=limit, offset=offset, page_token=page_token)
    )
    if as_json:
        print_json(reply, form.decimals)
    else:
        _print_entries(reply.board, reply.entries, form)


@click.command()
@click.argument("leaderboard")
@click.argument("players", nargs=-1, required=True, metavar="PLAYER...")
@click.option("-n", "--neighbors", type=UINT32, default=0, metavar="N", help="Players each side.")
@period_option
@client_command
def rank(
    connection: Connection,
    leaderboard: str,
    players: tuple[str, ...],
    neighbors: int,
    period: str,
    as_json: bool,
) -> None:
    """Show where one or more players stand."""
    if neighbors and len(players) > 1:
        raise click.UsageError("--neighbors goes with one player")
    form = connection.format_of(leaderboard)
    board = pb.BoardRef(leaderboard=leaderboard, period=period)
    reply: pb.GetRankResponse | pb.GetRanksResponse
    if len(players) == 1:
        request = pb.GetRankRequest(board=board, player_id=players[0], neighbors=neighbors)
        reply = one = connection.boards.GetRank(request)
        entries = list(one.window or [one.entry]) if one.HasField("entry") else []
    else:
        reply = many = connection.boards.GetRanks(
            pb.GetRanksRequest(board=board, player_ids=players)
        )
        entries = list(many.entries)
    if as_json:
        print_json(reply, form.decimals)
        return
    _print_entries(reply.board, entries, form, marked=players[0] if neighbors else None)
    ranked = {entry.player_id for entry in entries}
    for player in players:
        if player not in ranked:
            click.echo(f"{printable(player)} is not on this board.")


def _print_entries(
    board: pb.BoardInfo,
    entries: Sequence[pb.Entry],
    form: pb.GetFormatResponse,
    marked: str | None = None,
) -> None:
    zone = ZoneInfo(form.time_zone)
    columns = {
        ">Rank": [f"{'→ ' * (e.player_id == marked)}{e.rank:,}" for e in entries],
        "Player": [entry.player_id for entry in entries],
        ">Score": [format_score(entry.score, form.decimals) for entry in entries],
        ">Subscore": [str(entry.subscore) for entry in entries],
        f"Since ({zone})": [format_time(e.achieved_at.ToMicroseconds(), zone) for e in entries],
    }
    if not any(entry.subscore for entry in entries):
        del columns[">Subscore"]
    if entries:
        print_table(list(columns), zip(*columns.values(), strict=True))
    about = f"{count(board.total_players, 'player')} on {board.ref.leaderboard}"
    if board.ref.period != "all":
        about += f", {board.ref.period}"
    if board.frozen:
        about += " (frozen)"
    elif board.HasField("ends_at"):
        about += f" (until {format_time(board.ends_at.ToMicroseconds(), zone)})"
    click.echo(about)
    if board.stale:
        click.echo(
            f"Stale: this is the board as of {format_time(board.as_of.ToMicroseconds(), zone)}."
        )
