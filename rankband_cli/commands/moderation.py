"""void, flagged, ban, unban, bans, merge, erase and audit."""

from collections.abc import Callable
from datetime import UTC
from typing import Any

import click

from rankband.client.blocking import Client
from rankband.v1 import admin_pb2 as pb
from rankband_cli.confirming import confirm, yes_option
from rankband_cli.connecting import UINT32, client_command
from rankband_cli.output import count, exit_if_json, print_columns, printable
from rankband_cli.values import format_time, score_in

_scope_option = click.option("--leaderboard", default="", help="Default: every leaderboard.")


def _event_arguments(command: Callable[..., None]) -> Callable[..., None]:
    return click.argument("leaderboard")(click.argument("player")(click.argument("match")(command)))


@click.command()
@_event_arguments
@click.option("--restore", is_flag=True, help="Count a voided or flagged event after all.")
@client_command
def void(client: Client, leaderboard: str, player: str, match: str, restore: bool) -> None:
    """Take one of PLAYER's events out of the count. `rankband history` lists them."""
    done = f"{'Restored' if restore else 'Voided'} {match}"
    _report(client.void(leaderboard, player, match, restore=restore), done)


@click.group()
def flagged() -> None:
    """Review the events that were submitted as flagged."""


@flagged.command("list")
@click.argument("leaderboard")
@click.option("-n", "--limit", type=UINT32, default=50, show_default=True, metavar="N")
@click.option("--page-token", default="", help="Go on from an earlier reply.")
@client_command
def list_flagged(client: Client, leaderboard: str, **page: Any) -> None:
    """List those that wait for a review, oldest first."""
    form = client.format_of(leaderboard)
    reply = client.call(pb.ListFlaggedRequest(leaderboard=leaderboard, **page))
    exit_if_json(reply, form.decimals)
    columns = {
        "Played (UTC)": [format_time(one.event.played_at, UTC) for one in reply.events],
        "Player": [one.player_id for one in reply.events],
        "Match": [one.event.match_id for one in reply.events],
        ">Points": [score_in(form, one.event.points) for one in reply.events],
        "Metadata": [one.event.metadata for one in reply.events],
    }
    print_columns(columns, optional=["Metadata"])
    if reply.next_page_token:
        click.echo(f"For more: --page-token={reply.next_page_token}")


@flagged.command()
@_event_arguments
@client_command
def accept(client: Client, leaderboard: str, player: str, match: str) -> None:
    """Count the event, and take it off the list."""
    _report(client.void(leaderboard, player, match, restore=True), f"Accepted {match}")


@flagged.command()
@_event_arguments
@client_command
def reject(client: Client, leaderboard: str, player: str, match: str) -> None:
    """Leave the event out of the count, and take it off the list."""
    _report(client.void(leaderboard, player, match), f"Rejected {match}")


@click.command()
@click.argument("player")
@_scope_option
@click.option("--reason", default="")
@client_command
def ban(client: Client, player: str, leaderboard: str, reason: str) -> None:
    """Take PLAYER off the boards, frozen ones too. Their later events are kept, and not shown."""
    done = f"Banned {player} on {leaderboard or 'every leaderboard'}"
    _report(client.ban(player, leaderboard=leaderboard, reason=reason), done)


@click.command()
@click.argument("player")
@_scope_option
@client_command
def unban(client: Client, player: str, leaderboard: str) -> None:
    """End PLAYER's ban. Their events count again, those made meanwhile too."""
    _report(client.unban(player, leaderboard=leaderboard), f"Unbanned {player}")


@click.command()
@client_command
def bans(client: Client) -> None:
    """List the bans in force."""
    reply = client.call_all_pages(pb.ListBansRequest())
    exit_if_json(reply)
    columns = {
        "Player": [one.player_id for one in reply.bans],
        "Leaderboard": [one.leaderboard or "(all)" for one in reply.bans],
        "Since (UTC)": [format_time(one.banned_at, UTC) for one in reply.bans],
        "Reason": [one.reason for one in reply.bans],
    }
    print_columns(columns)


@click.command()
@click.argument("guest")
@click.argument("account")
@yes_option
@client_command
def merge(client: Client, guest: str, account: str, yes: bool) -> None:
    """Give GUEST's events to ACCOUNT on every leaderboard, later ones too."""
    confirm(f"This merges {guest} into {account}, for good.", yes, always=True)
    _report(client.merge(guest, account), f"Merged {guest} into {account}")


@click.command()
@click.argument("player")
@yes_option
@client_command
def erase(client: Client, player: str, yes: bool) -> None:
    """Remove PLAYER's events and profile for good. On a frozen board their row stays, nameless."""
    confirm(f"This erases {player} from every leaderboard, for good.", yes, always=True)
    exit_if_json(client.erase(player))
    click.echo(f"Erased {printable(player)}.")


@click.command()
@click.option("--player", default="", help="Only what concerns this player.")
@click.option("-n", "--limit", type=UINT32, default=50, show_default=True, metavar="N")
@click.option("--page-token", default="", help="Go on from an earlier reply.")
@client_command
def audit(client: Client, player: str, limit: int, page_token: str) -> None:
    """List the admin calls that changed something, latest first."""
    request = pb.ListAuditRequest(player_id=player, limit=limit, page_token=page_token)
    reply = client.call(request)
    exit_if_json(reply)
    columns = {
        "Time (UTC)": [format_time(one.time, UTC) for one in reply.entries],
        "Key": [f"{one.key_id} {one.key_name}".strip() for one in reply.entries],
        "Action": [one.action for one in reply.entries],
        "Leaderboard": [one.leaderboard for one in reply.entries],
        "Player": [one.player_id for one in reply.entries],
        "Outcome": [one.outcome or "unknown" for one in reply.entries],
        "Details": [one.details.removeprefix("{}") for one in reply.entries],
    }
    print_columns(columns, optional=["Leaderboard", "Player", "Details"])
    if reply.next_page_token:
        click.echo(f"For more: --page-token={reply.next_page_token}")


def _report(
    reply: pb.VoidScoreResponse
    | pb.BanPlayerResponse
    | pb.UnbanPlayerResponse
    | pb.MergePlayersResponse,
    done: str,
) -> None:
    if reply.revised_boards:
        done += f", and revised {count(reply.revised_boards, 'frozen board')}"
    exit_if_json(reply)
    click.echo(f"{printable(done)}.")
