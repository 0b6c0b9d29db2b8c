"""profile, find, history and export-player."""

from typing import Any
from zoneinfo import ZoneInfo

import click

from rankband.client.blocking import Client
from rankband.errors import NotFound, quoted
from rankband.v1 import leaderboard_pb2 as pb
from rankband_cli.connecting import UINT32, client_command
from rankband_cli.output import exit_if_json, print_columns, print_json, printable, to_json
from rankband_cli.values import format_time, score_in


@click.command()
@click.argument("player")
@click.option("--name", "display_name", help="The display name.")
@click.option("--avatar", "avatar_url", metavar="URL")
@click.option("--region")
@click.option("--friend", "friend_ids", multiple=True, help="Replaces the list. May be repeated.")
@click.option("--no-friends", "clear_friends", is_flag=True, help="Empties the list.")
@client_command
def profile(client: Client, player: str, **fields: Any) -> None:
    """Show PLAYER's profile, after changing what the options give."""
    if pb.Profile(**fields).ListFields():
        client.put_profiles([pb.Profile(player_id=player, **fields)])
    if (found := client.profile(player)) is None:
        raise NotFound(f"{quoted(player)} has no profile")
    exit_if_json(found)
    for label, text in (
        ("Player", found.player_id),
        ("Name", found.display_name),
        ("Avatar", found.avatar_url),
        ("Region", found.region),
        ("Friends", ", ".join(found.friend_ids)),
    ):
        click.echo(f"{label:9}{printable(text)}".rstrip())


@click.command()
@click.argument("name")
@client_command
def find(client: Client, name: str) -> None:
    """List up to 100 players whose display names begin with NAME, exact matches first."""
    reply = client.call(pb.GetProfilesRequest(display_name=name))
    exit_if_json(reply)
    if not reply.profiles:
        raise NotFound(f"no display name begins with {quoted(name)}")
    columns = {
        "Player": [one.player_id for one in reply.profiles],
        "Name": [one.display_name for one in reply.profiles],
        "Region": [one.region for one in reply.profiles],
    }
    print_columns(columns, optional=["Region"])


@click.command()
@click.argument("leaderboard")
@click.argument("player")
@click.option("-n", "--limit", type=UINT32, default=20, show_default=True, metavar="N")
@click.option("--page-token", default="", help="Go on from an earlier reply.")
@client_command
def history(client: Client, leaderboard: str, player: str, **page: Any) -> None:
    """List PLAYER's events, latest first."""
    form = client.format_of(leaderboard)
    reply = client.call(pb.GetHistoryRequest(leaderboard=leaderboard, player_id=player, **page))
    exit_if_json(reply, form.decimals)
    zone, events = ZoneInfo(form.time_zone), reply.events
    columns = {
        f"Played ({zone})": [format_time(one.played_at, zone) for one in events],
        "Match": [one.match_id for one in events],
        ">Points": [score_in(form, one.points) for one in events],
        ">Subscore": [str(one.subscore or "") for one in events],
        "Region": [one.region for one in events],
        "Groups": [", ".join(one.groups) for one in events],
        "State": list(map(_state_of, events)),
        "Metadata": [one.metadata for one in events],
    }
    print_columns(columns, optional=["Subscore", "Region", "Groups", "State", "Metadata"])
    if reply.banned:
        click.echo(f"{printable(player)} is banned, so none of these is shown on a board.")
    if reply.next_page_token:
        click.echo(f"For more: --page-token={reply.next_page_token}")


@click.command("export-player")
@click.argument("player")
@client_command
def export_player(client: Client, player: str) -> None:
    """Print as JSON PLAYER's profile, bans, audit entries, events and seats on all leaderboards."""
    reply = client.export_player(player)
    played = [to_json(one, one.decimals) for one in reply.leaderboards]
    del reply.leaderboards[:]
    fields = to_json(reply) | {"leaderboards": played}
    del fields["next_page_token"]
    print_json({"player_id": player, **fields})


def _state_of(event: pb.GetHistoryResponse.Event) -> str:
    if event.reviewed:
        return "accepted" if event.counted else "rejected"
    return "" if event.counted else "flagged" if event.flagged else "voided"
