"""keys create, keys list and keys revoke."""

import click

from rankband.client.blocking import Client
from rankband.v1 import admin_pb2 as pb
from rankband_cli.confirming import confirm, yes_option
from rankband_cli.connecting import client_command
from rankband_cli.output import exit_if_json, print_columns


@click.group()
def keys() -> None:
    """Create, list and revoke API keys."""


@keys.command()
@click.argument("name", default="")
@click.option("--role", type=click.Choice(["read", "write", "admin"]), required=True)
@click.option(
    "--leaderboard",
    "leaderboards",
    multiple=True,
    help="Limit the key to this one. May be repeated.",
)
@client_command
def create(client: Client, name: str, role: str, leaderboards: tuple[str, ...]) -> None:
    """Make a key and print its secret, which cannot be shown again. NAME says what it is for."""
    reply = client.call(
        pb.CreateKeyRequest(
            name=name, role=pb.Role.Value(f"ROLE_{role.upper()}"), leaderboards=leaderboards
        )
    )
    exit_if_json(reply)
    click.echo(f"Made {role} key {reply.key.id}. Its secret is shown only now:", err=True)
    click.echo(reply.secret)


@keys.command("list")
@client_command
def list_keys(client: Client) -> None:
    """List the keys in force."""
    reply = client.call(pb.ListKeysRequest())
    exit_if_json(reply)
    columns = {
        "Id": [key.id for key in reply.keys],
        "Role": [pb.Role.Name(key.role).removeprefix("ROLE_").lower() for key in reply.keys],
        "Name": [key.name for key in reply.keys],
        "Created (UTC)": [f"{key.created_at.ToDatetime():%Y-%m-%d %H:%M}" for key in reply.keys],
        "Limited to": [", ".join(key.leaderboards) for key in reply.keys],
    }
    print_columns(columns, optional=["Limited to"])


@keys.command()
@click.argument("key_id", metavar="ID")
@yes_option
@client_command
def revoke(client: Client, key_id: str, yes: bool) -> None:
    """Stop a key from working."""
    confirm(f"Whatever uses key {key_id} will stop working.", yes)
    exit_if_json(client.call(pb.RevokeKeyRequest(id=key_id)))
    click.echo(f"Revoked key {key_id}.")
