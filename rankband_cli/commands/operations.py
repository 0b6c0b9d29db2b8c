"""rebalance, rebuild and verify."""

import click

from rankband.connection import Connection
from rankband.v1 import admin_pb2 as pb
from rankband.v1.leaderboard_pb2 import BoardRef
from rankband_cli.connecting import UINT32, client_command, period_option
from rankband_cli.output import count, players_by_node, print_bands, print_json, print_table


@click.command()
@click.argument("leaderboard")
@click.option("--bands", type=UINT32, default=0, metavar="N", help="Default: by the board's size.")
@click.option(
    "--now", is_flag=True, help="Move the live board. An all-time board always moves now."
)
@click.option("--dry-run", is_flag=True, help="Show the plan and change nothing.")
@period_option
@client_command
def rebalance(
    connection: Connection,
    leaderboard: str,
    bands: int,
    now: bool,
    dry_run: bool,
    period: str,
    as_json: bool,
) -> None:
    """Cut a board into bands that fill the nodes evenly. Reads and writes go on meanwhile.

    Without --now, the plan is staged for the next period.
    """
    decimals = connection.format_of(leaderboard).decimals
    board = BoardRef(leaderboard=leaderboard, period=period)
    reply = connection.admin.Rebalance(
        pb.RebalanceRequest(board=board, bands=bands, now=now, dry_run=dry_run)
    )
    if as_json:
        print_json(reply, decimals)
        return
    for title, shown in (("Before", reply.before), ("After", reply.after)):
        click.echo(f"{title}:")
        print_bands(shown, decimals)
        click.echo()
    before, after = players_by_node(reply.before), players_by_node(reply.after)
    print_table(
        ["Node", ">Players before", ">Players after"],
        ([node, f"{before[node]:,}", f"{after[node]:,}"] for node in sorted({*before, *after})),
    )
    was, now_has = count(len(reply.before), "band"), count(len(reply.after), "band")
    if reply.staged:
        verb = "would start" if dry_run else "will start"
        click.echo(
            f"\nThe period after {reply.period} {verb} with {now_has}; --now moves this one."
        )
    else:
        verb = "would go" if dry_run else "went"
        click.echo(
            f"\n{_named(leaderboard, reply.period)} {verb} from {was} to {len(reply.after)}."
        )
    if len(reply.after) < bands:
        click.echo(f"Too few players for {bands} bands.")


@click.command()
@click.argument("leaderboard")
@period_option
@client_command
def rebuild(connection: Connection, leaderboard: str, period: str, as_json: bool) -> None:
    """Load a board afresh from the ledger. Reads and writes go on meanwhile."""
    reply = connection.admin.Rebuild(
        pb.RebuildRequest(board=BoardRef(leaderboard=leaderboard, period=period))
    )
    print_json(reply) if as_json else click.echo(
        f"Rebuilt {_named(leaderboard, reply.period)}: {_size(reply)}."
    )


@click.command()
@click.argument("leaderboard")
@period_option
@client_command
def verify(connection: Connection, leaderboard: str, period: str, as_json: bool) -> None:
    """Compare every band, count and directory entry with the ledger. Exits 1 if any differs."""
    reply = connection.admin.Verify(
        pb.VerifyRequest(board=BoardRef(leaderboard=leaderboard, period=period))
    )
    if as_json:
        print_json(reply)
    elif reply.problem_count:
        click.echo("\n".join(reply.problems))
    else:
        click.echo(f"{_named(leaderboard, reply.period)} agrees with the ledger: {_size(reply)}.")
    if reply.problem_count:
        found = count(reply.problem_count, "problem")
        raise click.ClickException(f"{found}; `rankband rebuild` loads the board afresh")


def _named(leaderboard: str, period: str) -> str:
    return leaderboard if period == "all" else f"{leaderboard} ({period})"


def _size(reply: pb.RebuildResponse | pb.VerifyResponse) -> str:
    where = count(reply.bands, "band") if reply.bands else "the archive"
    return f"{count(reply.players, 'player')} in {where}"
