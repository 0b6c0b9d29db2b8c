"""notices, and the webhooks that take them."""

from datetime import UTC

import click

from rankband import limits
from rankband.client.blocking import Client
from rankband.clock import set_time
from rankband.v1 import admin_pb2 as pb
from rankband_cli.confirming import confirm, yes_option
from rankband_cli.connecting import client_command
from rankband_cli.output import count, exit_if_json, print_columns, printable
from rankband_cli.values import format_time, in_zone, parse_time

_id_argument = click.argument("webhook_id", metavar="ID")


@click.command()
@click.argument("leaderboard", default="")
@click.option("--cursor", default="", help="From an earlier run. Default: from the oldest.")
@client_command
def notices(client: Client, leaderboard: str, cursor: str) -> None:
    """List the boards that have been frozen or revised, oldest first."""
    whole = page = client.notices(leaderboard, cursor=cursor, limit=limits.LIST_ENTRIES)
    while len(page.notices) == limits.LIST_ENTRIES:
        page = client.notices(leaderboard, cursor=whole.cursor, limit=limits.LIST_ENTRIES)
        whole.MergeFrom(page)
    exit_if_json(whole)
    columns = {
        "Time (UTC)": [format_time(one.time, UTC) for one in whole.notices],
        "Leaderboard": [one.board.leaderboard for one in whole.notices],
        "Period": [one.board.period for one in whole.notices],
        "Region": [one.board.region for one in whole.notices],
        ">Revision": [str(one.revision) for one in whole.notices],
        "Id": [one.id for one in whole.notices],
    }
    if whole.notices:
        print_columns(columns, optional=["Region"])
    click.echo(f"{count(len(whole.notices), 'notice')}. For later ones: --cursor={whole.cursor}")


@click.group()
def webhooks() -> None:
    """Create, list, test and delete webhooks, and have notices posted again."""


@webhooks.command()
@click.argument("url")
@click.option(
    "--leaderboard",
    "leaderboards",
    multiple=True,
    help="Only this one, or with a last * a prefix. May be repeated.",
)
@client_command
def create(client: Client, url: str, leaderboards: tuple[str, ...]) -> None:
    """Have each later notice posted to URL. Prints the secret that signs them."""
    reply = client.create_webhook(url, leaderboards=leaderboards)
    exit_if_json(reply)
    click.echo(f"Made webhook {reply.webhook.id}. Its secret is shown only now:", err=True)
    click.echo(reply.secret)


@webhooks.command("list")
@client_command
def list_webhooks(client: Client) -> None:
    """List the webhooks, with the notices that each has yet to take."""
    reply = client.call(pb.ListWebhooksRequest())
    exit_if_json(reply)
    columns = {
        "Id": [one.id for one in reply.webhooks],
        "URL": [one.url for one in reply.webhooks],
        "Limited to": [", ".join(one.leaderboards) for one in reply.webhooks],
        ">Waiting": [f"{one.waiting:,}" for one in reply.webhooks],
        ">Given up": [f"{one.given_up:,}" for one in reply.webhooks],
        "Problem": [one.problem for one in reply.webhooks],
    }
    print_columns(columns, optional=["Limited to", "Problem"])


@webhooks.command("test")
@_id_argument
@client_command
def try_webhook(client: Client, webhook_id: str) -> None:
    """Post a test message now. The exit status says whether it was taken."""
    reply = client.call(pb.TestWebhookRequest(id=webhook_id))
    if reply.problem:
        raise click.ClickException(f"the test message failed: {printable(reply.problem)}")
    exit_if_json(reply)
    click.echo("The receiver took the test message.")


@webhooks.command()
@_id_argument
@click.option("--notice", default="", metavar="ID", help="This one, even if it was taken.")
@click.option("--since", metavar="TIME", help="All from this time on; UTC unless it has an offset.")
@client_command
def redeliver(client: Client, webhook_id: str, notice: str, since: str | None) -> None:
    """Post notices again now: by default, those that wait or have been given up."""
    request = pb.RedeliverNoticesRequest(id=webhook_id, notice_id=notice)
    if since is not None:
        set_time(request.since, in_zone(parse_time(since), UTC))
    reply = client.call(request)
    exit_if_json(reply)
    click.echo(f"{count(reply.notices, 'notice')} will be posted again.")


@webhooks.command()
@_id_argument
@yes_option
@client_command
def delete(client: Client, webhook_id: str, yes: bool) -> None:
    """Stop posting to a webhook."""
    confirm(f"Webhook {webhook_id} will get no more notices.", yes)
    exit_if_json(client.call(pb.DeleteWebhookRequest(id=webhook_id)))
    click.echo(f"Deleted webhook {webhook_id}.")
