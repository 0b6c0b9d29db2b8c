"""void, ban, unban, bans, erase and audit."""

from datetime import UTC

import click

from rankband.client.blocking import Client
from rankband.v1 import admin_pb2 as pb
from rankband_cli.confirming import confirm, yes_option
from rankband_cli.connecting import UINT32, client_command
from rankband_cli.output import count, print_json, print_table, printable
from rankband_cli.values import format_time

_scope_option = click.option("--leaderboard", default="", help="Default: every leaderboard.")


@click.command()
@click.argument("leaderboard")
@click.argument("player")
@click.argument("match")
@click.option("--restore", is_flag=True, help="Count a voided or flagged event after all.")
@client_command
def void(
    client: Client, leaderboard: str, player: str, match: str, restore: bool, as_json: bool
) -> None:
    """Take one of PLAYER's events out of the count. `rankband history` lists them."""
    request = pb.VoidScoreRequest(
        leaderboard=leaderboard, player_id=player, match_id=match, restore=restore
    )
    done = f"{'Restored' if restore else 'Voided'} {match}"
    _report(client.call(request), done, as_json)


@click.command()
@click.argument("player")
@_scope_option
@click.option("--reason", default="")
@client_command
def ban(client: Client, player: str, leaderboard: str, reason: str, as_json: bool) -> None:
    """Take PLAYER off the boards, frozen ones too. Their later events are kept, and not shown."""
    request = pb.BanPlayerRequest(player_id=player, leaderboard=leaderboard, reason=reason)
    done = f"Banned {player} on {leaderboard or 'every leaderboard'}"
    _report(client.call(request), done, as_json)


@click.command()
@click.argument("player")
@_scope_option
@client_command
def unban(client: Client, player: str, leaderboard: str, as_json: bool) -> None:
    """End PLAYER's ban. Their events count again, those made meanwhile too."""
    request = pb.UnbanPlayerRequest(player_id=player, leaderboard=leaderboard)
    _report(client.call(request), f"Unbanned {player}", as_json)


@click.command()
@client_command
def bans(client: Client, as_json: bool) -> None:
    """List the bans in force."""
    reply = client.call_all_pages(pb.ListBansRequest())
    if as_json:
        print_json(reply)
        return
    print_table(
        ["Player", "Leaderboard", "Since (UTC)", "Reason"],
        (
            [
                one.player_id,
                one.leaderboard or "(all)",
                format_time(one.banned_at, UTC),
                one.reason,
            ]
            for one in reply.bans
        ),
    )


@click.command()
@click.argument("player")
@yes_option
@client_command
def erase(client: Client, player: str, yes: bool, as_json: bool) -> None:
    """Remove PLAYER's events and profile for good. On a frozen board their row stays, nameless."""
    confirm(f"This erases {player} from every leaderboard, for good.", yes, always=True)
    reply = client.call(pb.ErasePlayerRequest(player_id=player))
    print_json(reply) if as_json else click.echo(f"Erased {printable(player)}.")


@click.command()
@click.option("--player", default="", help="Only what concerns this player.")
@click.option("-n", "--limit", type=UINT32, default=50, show_default=True, metavar="N")
@click.option("--page-token", default="", help="Go on from an earlier reply.")
@client_command
def audit(client: Client, player: str, limit: int, page_token: str, as_json: bool) -> None:
    """List the admin calls that changed something, latest first."""
    request = pb.ListAuditRequest(player_id=player, limit=limit, page_token=page_token)
    reply = client.call(request)
    if as_json:
        print_json(reply)
        return
    print_table(
        ["Time (UTC)", "Key", "Action", "Leaderboard", "Player", "Outcome", "Details"],
        (
            [
                format_time(one.time, UTC),
                f"{one.key_id} {one.key_name}".strip(),
                *(one.action, one.leaderboard, one.player_id, one.outcome or "unknown"),
                one.details.removeprefix("{}"),
            ]
            for one in reply.entries
        ),
        optional=["Leaderboard", "Player", "Details"],
    )
    if reply.next_page_token:
        click.echo(f"For more: --page-token={reply.next_page_token}")


def _report(
    reply: pb.VoidScoreResponse | pb.BanPlayerResponse | pb.UnbanPlayerResponse,
    done: str,
    as_json: bool,
) -> None:
    if reply.revised_boards:
        done += f", and revised {count(reply.revised_boards, 'frozen board')}"
    print_json(reply) if as_json else click.echo(f"{printable(done)}.")
