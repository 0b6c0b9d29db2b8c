"""status."""

from collections import defaultdict
from collections.abc import Iterable

import click

from rankband.client.blocking import Client
from rankband.v1 import admin_pb2 as pb
from rankband_cli.connecting import client_command
from rankband_cli.output import (
    UNKNOWN,
    print_bands,
    print_json,
    print_nodes,
    print_table,
    printable,
    to_json,
    wants_json,
)

_Status = pb.GetStatusResponse


@click.command()
@click.argument("leaderboard", default="")
@client_command
def status(client: Client, leaderboard: str) -> None:
    """Show the processes, the nodes and the boards. Name a leaderboard to see its bands.

    Lag is the number of change batches that a node has yet to apply. A ? is a figure that
    cannot be known while a node is down or loading.
    """
    reply = client.call_all_pages(pb.GetStatusRequest(leaderboard=leaderboard))

    def decimals(board: _Status.Board) -> int:
        return client.format_of(board.ref.leaderboard).decimals

    if wants_json():
        boards = [to_json(board, decimals(board)) for board in reply.boards]
        print_json({**to_json(reply), "boards": boards})
        return
    state = "ready" if reply.ready else "not ready"
    click.echo(f"Rankband {reply.version} at {client.address}: {state}\n")
    for warning in reply.warnings:
        click.echo(f"Warning: {printable(warning)}\n")
    for failure in reply.failing_work:
        click.echo(f"Failing, and being retried: {printable(failure)}\n")
    for work in reply.running_work:
        share = f": {work.step}, {100 * work.done // work.total}%" if work.total else ""
        click.echo(f"Running: {printable(work.name)}{share}\n")
    if reply.HasField("cluster"):
        _print_cluster(reply.cluster)
    _print_nodes(reply)
    click.echo()
    print_table(
        ["Leaderboard", "Period", "Region", ">Players", ">Bands", ">Lag", "Not served by"],
        map(_board_row, reply.boards),
        optional=["Region", "Not served by"],
    )
    for board in reply.boards if leaderboard else ():
        named = f"{board.ref.period} {board.ref.region}".strip()
        click.echo(f"\nBands of {printable(named)}:")
        form = client.format_of(board.ref.leaderboard)
        if board.available:
            print_bands(board.bands, form.decimals, form.is_duration)
        else:
            click.echo("unavailable")


def _print_nodes(reply: _Status) -> None:
    shares = defaultdict(list)
    for board in reply.boards:
        for share in board.shares:
            shares[share.node].append(share)
    players, lag = {}, {}
    for node in reply.nodes:
        own = shares[node.name]
        players[node.name] = _sum(one.players if one.HasField("players") else None for one in own)
        lag[node.name] = _sum(one.lag_batches if one.serving else None for one in own)
    print_nodes(reply.nodes, {">Players": players, ">Lag": lag})


def _sum(figures: Iterable[int | None]) -> int | None:
    """Not known, if one of them is not."""
    listed = list(figures)
    return None if None in listed else sum(filter(None, listed))


def _print_cluster(cluster: _Status.Cluster) -> None:
    servers = ", ".join("up" if up else "down" for up in cluster.ledger_servers_up)
    others = ", ".join(name for name in cluster.coordinators if name != cluster.leader)
    standing_by = f" (standing by: {others})" if others and cluster.leader else ""
    click.echo(f"Ledger     {servers}")
    click.echo(
        f"ZooKeeper  {'up' if cluster.zookeeper_up else 'down; the routers are as last known'}"
    )
    click.echo(f"Leader     {printable((cluster.leader or 'none') + standing_by)}\n")
    print_table(
        ["Router", "Address", "Zone"],
        ([r.name, "read-only" if r.read_only else r.address, r.zone] for r in cluster.routers),
        optional=["Zone"],
    )
    click.echo()


def _board_row(board: _Status.Board) -> list[str]:
    size = [f"{board.players:,}", str(len(board.bands))] if board.available else ["unavailable", ""]
    lags = [share.lag_batches for share in board.shares if share.serving]
    lag = f"{max(lags):,}" if lags else UNKNOWN
    absent = ", ".join(share.node for share in board.shares if not share.serving)
    return [board.ref.leaderboard, board.ref.period, board.ref.region, *size, lag, absent]
