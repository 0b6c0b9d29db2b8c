"""keys create, list and revoke; and token."""

from datetime import UTC, datetime, timedelta

import click

from rankband.client.blocking import Client
from rankband.v1 import admin_pb2 as pb
from rankband_cli.confirming import confirm, yes_option
from rankband_cli.connecting import client_command
from rankband_cli.output import exit_if_json, print_columns
from rankband_cli.values import format_time, parse_duration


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
    help="Limit the key to this one, or with a last * to a prefix. May be repeated.",
)
@click.option("--expires-in", metavar="DURATION", help="Such as 12h or 90d. Default: never.")
@client_command
def create(
    client: Client, name: str, role: str, leaderboards: tuple[str, ...], expires_in: str | None
) -> None:
    """Make a key and print its secret, which cannot be shown again. NAME says what it is for."""
    request = pb.CreateKeyRequest(
        name=name, role=pb.Role.Value(f"ROLE_{role.upper()}"), leaderboards=leaderboards
    )
    if expires_in is not None:
        lifetime = timedelta(seconds=parse_duration(expires_in))
        request.expires_at.FromDatetime(datetime.now(UTC) + lifetime)
    reply = client.call(request)
    exit_if_json(reply)
    click.echo(f"Made {role} key {reply.key.id}. Its secret is shown only now:", err=True)
    click.echo(reply.secret)


@keys.command("list")
@client_command
def list_keys(client: Client) -> None:
    """List the keys that have not been revoked."""
    reply = client.call(pb.ListKeysRequest())
    exit_if_json(reply)
    columns = {
        "Id": [key.id for key in reply.keys],
        "Role": [pb.Role.Name(key.role).removeprefix("ROLE_").lower() for key in reply.keys],
        "Name": [key.name for key in reply.keys],
        "Created (UTC)": [f"{key.created_at.ToDatetime():%Y-%m-%d %H:%M}" for key in reply.keys],
        "Expires (UTC)": [
            format_time(key.expires_at, UTC) * key.HasField("expires_at") for key in reply.keys
        ],
        "Limited to": [", ".join(key.leaderboards) for key in reply.keys],
    }
    print_columns(columns, optional=["Expires (UTC)", "Limited to"])


@keys.command()
@click.argument("key_id", metavar="ID")
@yes_option
@client_command
def revoke(client: Client, key_id: str, yes: bool) -> None:
    """Stop a key from working."""
    confirm(f"Whatever uses key {key_id} will stop working.", yes)
    exit_if_json(client.call(pb.RevokeKeyRequest(id=key_id)))
    click.echo(f"Revoked key {key_id}.")


@click.command()
@click.argument("player")
@click.option("--lifetime", default="1h", show_default=True, metavar="DURATION", help="Up to 7d.")
@client_command
def token(client: Client, player: str, lifetime: str) -> None:
    """Print a token with which PLAYER's device can read. It ends if this key is revoked."""
    reply = client.player_token(player, lifetime=timedelta(seconds=parse_duration(lifetime)))
    exit_if_json(reply)
    click.echo(reply.token)
