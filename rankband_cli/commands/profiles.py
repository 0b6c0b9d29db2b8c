"""profile and history."""

from zoneinfo import ZoneInfo

import click

from rankband.client.blocking import Client
from rankband.errors import NotFound, quoted
from rankband.v1 import leaderboard_pb2 as pb
from rankband_cli.connecting import UINT32, client_command
from rankband_cli.output import print_json, print_table, printable
from rankband_cli.values import format_score, format_time


@click.command()
@click.argument("player")
@click.option("--name", help="The display name.")
@click.option("--avatar", metavar="URL")
@click.option("--region")
@click.option("--friend", "friends", multiple=True, help="Replaces the list. May be repeated.")
@click.option("--no-friends", is_flag=True, help="Empties the list.")
@client_command
def profile(
    client: Client,
    player: str,
    name: str | None,
    avatar: str | None,
    region: str | None,
    friends: tuple[str, ...],
    no_friends: bool,
    as_json: bool,
) -> None:
    """Show PLAYER's profile, after changing what the options give."""
    change = pb.Profile(
        display_name=name,
        avatar_url=avatar,
        region=region,
        friend_ids=friends,
        clear_friends=no_friends,
    )
    if change.ListFields():
        change.player_id = player
        client.call(pb.PutProfilesRequest(profiles=[change]))
    request = pb.GetProfilesRequest(player_ids=[player], include_friends=True)
    if not (found := client.call(request).profiles):
        raise NotFound(f"{quoted(player)} has no profile")
    if as_json:
        print_json(found[0])
        return
    for label, text in (
        ("Player", found[0].player_id),
        ("Name", found[0].display_name),
        ("Avatar", found[0].avatar_url),
        ("Region", found[0].region),
        ("Friends", ", ".join(found[0].friend_ids)),
    ):
        click.echo(f"{label:9}{printable(text)}".rstrip())


@click.command()
@click.argument("leaderboard")
@click.argument("player")
@click.option("-n", "--limit", type=UINT32, default=20, show_default=True, metavar="N")
@click.option("--page-token", default="", help="Go on from an earlier reply.")
@client_command
def history(
    client: Client,
    leaderboard: str,
    player: str,
    limit: int,
    page_token: str,
    as_json: bool,
) -> None:
    """List PLAYER's events, latest first."""
    form = client.format_of(leaderboard)
    reply = client.call(
        pb.GetHistoryRequest(
            leaderboard=leaderboard, player_id=player, limit=limit, page_token=page_token
        )
    )
    if as_json:
        print_json(reply, form.decimals)
        return
    zone = ZoneInfo(form.time_zone)
    print_table(
        [f"Played ({zone})", "Match", ">Points", ">Subscore", "Region", "State", "Metadata"],
        (
            [
                format_time(event.played_at, zone),
                event.match_id,
                format_score(event.points, form.decimals),
                str(event.subscore or ""),
                event.region,
                "" if event.counted else "flagged" if event.flagged else "voided",
                event.metadata,
            ]
            for event in reply.events
        ),
        optional=["Subscore", "Region", "State", "Metadata"],
    )
    if reply.banned:
        click.echo(f"{printable(player)} is banned, so none of these is shown on a board.")
    if reply.next_page_token:
        click.echo(f"For more: --page-token={reply.next_page_token}")
