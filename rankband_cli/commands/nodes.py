"""nodes list, add, drain and remove."""

import time

import click

from rankband.client.blocking import Client
from rankband.errors import NotFound, quoted
from rankband.v1 import admin_pb2 as pb
from rankband_cli.confirming import confirm, yes_option
from rankband_cli.connecting import client_command
from rankband_cli.output import count, exit_if_json, print_nodes, printable

_POLL_SECONDS = 0.25


@click.group()
def nodes() -> None:
    """List, add, drain and remove a cluster's nodes. Reads and writes go on meanwhile."""


@nodes.command("list")
@client_command
def list_nodes(client: Client) -> None:
    """List the nodes."""
    reply = client.call(pb.ListNodesRequest())
    exit_if_json(reply)
    print_nodes(reply.nodes)


@nodes.command()
@click.argument("name")
@click.argument("node_address", metavar="HOST:PORT")
@click.option("--zone", default="", help="Copies are kept in different zones.")
@client_command
def add(client: Client, name: str, node_address: str, zone: str) -> None:
    """Add a node, or take a drained one back into use. It needs the cluster's password."""
    exit_if_json(client.call(pb.AddNodeRequest(name=name, address=node_address, zone=zone)))
    click.echo(f"Added {name}. Large boards will spread over it.")


@nodes.command()
@click.argument("name")
@yes_option
@client_command
def drain(client: Client, name: str, yes: bool) -> None:
    """Move every board off a node, and wait for that. It goes on if you interrupt this."""
    confirm(f"This moves {count(_find(client, name).boards, 'board')} off {name}.", yes)
    _drain(client, name)
    exit_if_json({})
    click.echo(f"{name} is drained.")


@nodes.command()
@click.argument("name")
@yes_option
@client_command
def remove(client: Client, name: str, yes: bool) -> None:
    """Drain a node if it is up, and forget it."""
    node = _find(client, name)
    confirm(f"This moves {count(node.boards, 'board')} off {name}, and forgets it.", yes)
    if node.up:
        _drain(client, name)
    exit_if_json(client.call(pb.RemoveNodeRequest(name=name)))
    click.echo(f"Removed {name}. Its server can be stopped.")


def _drain(client: Client, name: str) -> None:
    client.call(pb.DrainNodeRequest(name=name))
    said: set[str] = set()
    while boards := _find(client, name).boards:
        status = client.call(pb.GetStatusRequest(limit=1))
        news = [f"{count(boards, 'board')} left on {name}", *status.failing_work]
        if not status.cluster.leader:
            news.append("Waiting for a coordinator to lead")
        for line in news:
            if line not in said:
                click.echo(printable(line), err=True)
        said.update(news)
        time.sleep(_POLL_SECONDS)


def _find(client: Client, name: str) -> pb.GetStatusResponse.Node:
    reply: pb.ListNodesResponse = client.call(pb.ListNodesRequest())
    for node in reply.nodes:
        if node.name == name:
            return node
    raise NotFound(f"there is no node named {quoted(name)}")
