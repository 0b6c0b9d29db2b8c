"""rebalance, rebuild and verify."""

from typing import Any

import click

from rankband.client.blocking import Client
from rankband.v1 import admin_pb2 as pb
from rankband.v1.leaderboard_pb2 import BoardRef, GetFormatResponse
from rankband_cli.confirming import confirm, will_ask, yes_option
from rankband_cli.connecting import UINT32, board_options, client_command
from rankband_cli.output import (
    count,
    exit_if_json,
    players_by_node,
    print_bands,
    print_json,
    print_table,
    wants_json,
)


@click.command()
@click.argument("leaderboard")
@click.option("--bands", type=UINT32, default=0, metavar="N", help="Default: by the board's size.")
@click.option(
    "--now", is_flag=True, help="Move the live board. An all-time board always moves now."
)
@click.option("--dry-run", is_flag=True, help="Show the plan and change nothing.")
@yes_option
@client_command
@board_options
def rebalance(client: Client, bands: int, now: bool, dry_run: bool, yes: bool, **ref: Any) -> None:
    """Cut a board into bands that fill the nodes evenly. Reads and writes go on meanwhile.

    Without --now, the plan is staged for the next period.
    """
    board, as_json = BoardRef(**ref), wants_json()
    form = client.format_of(board.leaderboard)
    if as_json and not dry_run:
        confirm(f"This rebalances {board.leaderboard}.", yes)
    asks = will_ask(yes) and not (dry_run or as_json)
    request = pb.RebalanceRequest(board=board, bands=bands, now=now, dry_run=dry_run or asks)
    reply = client.call(request)
    exit_if_json(reply, form.decimals)
    _print_plan(reply, form)
    if asks:
        _print_outcome(request, reply)
        confirm("Reads and writes go on meanwhile.", yes)
        request.dry_run, request.plan = False, reply.plan
        reply = client.call(request)
    _print_outcome(request, reply)


def _print_plan(reply: pb.RebalanceResponse, form: GetFormatResponse) -> None:
    for title, shown in (("Before", reply.before), ("After", reply.after)):
        click.echo(f"{title}:")
        print_bands(shown, form.decimals, form.is_duration)
        click.echo()
    before, after = players_by_node(reply.before), players_by_node(reply.after)
    print_table(
        ["Node", ">Players before", ">Players after"],
        ([node, f"{before[node]:,}", f"{after[node]:,}"] for node in sorted({*before, *after})),
    )


def _print_outcome(request: pb.RebalanceRequest, reply: pb.RebalanceResponse) -> None:
    board, bands, dry_run = request.board, request.bands, request.dry_run
    was, now_has = count(len(reply.before), "band"), count(len(reply.after), "band")
    if reply.staged:
        verb = "would start" if dry_run else "will start"
        click.echo(
            f"\nThe period after {reply.period} {verb} with {now_has}; --now moves this one."
        )
    else:
        verb = "would go" if dry_run else "went"
        click.echo(f"\n{_named(board, reply.period)} {verb} from {was} to {len(reply.after)}.")
    if len(reply.after) < bands:
        click.echo(f"Too few players for {bands} bands.")


@click.command()
@click.argument("leaderboard")
@client_command
@board_options
def rebuild(client: Client, **ref: Any) -> None:
    """Load a board afresh from the ledger. Reads and writes go on meanwhile."""
    board = BoardRef(**ref)
    reply = client.call(pb.RebuildRequest(board=board))
    exit_if_json(reply)
    click.echo(f"Rebuilt {_named(board, reply.period)}: {_size(reply)}.")


@click.command()
@click.argument("leaderboard")
@client_command
@board_options
def verify(client: Client, **ref: Any) -> None:
    """Compare every band, count and directory entry with the ledger. Exits 1 if any differs."""
    board = BoardRef(**ref)
    reply = client.call(pb.VerifyRequest(board=board))
    if wants_json():
        print_json(reply)
    elif reply.problem_count:
        click.echo("\n".join(reply.problems))
    else:
        click.echo(f"{_named(board, reply.period)} agrees with the ledger: {_size(reply)}.")
    if reply.problem_count:
        found = count(reply.problem_count, "problem")
        raise click.ClickException(f"{found}; `rankband rebuild` loads the board afresh")


def _named(board: BoardRef, period: str) -> str:
    which = ", ".join(filter(None, (period * (period != "all"), board.region)))
    return f"{board.leaderboard} ({which})" if which else board.leaderboard


def _size(reply: pb.RebuildResponse | pb.VerifyResponse) -> str:
    where = count(reply.bands, "band") if reply.bands else "the archive"
    return f"{count(reply.players, 'player')} in {where}"
