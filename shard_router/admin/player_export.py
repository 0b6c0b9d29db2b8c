"""ExportPlayer: all that is held about one player, a page at a time."""

import struct
from functools import partial

from rankband import limits
from rankband.clock import set_time
from rankband.model.events import SEAT, StoredEvent
from rankband.model.rules import Leaderboard, check_id
from rankband.v1 import admin_pb2 as pb
from rankband.v1.leaderboard_pb2 import GetProfilesRequest
from shard_router.admin.audit import list_audit
from shard_router.admin.moderation import describe_bans, with_all_events
from shard_router.profiles import describe_event, get_profiles
from shard_router.read.page_tokens import open_token, seal_token
from shard_router.router import Router

_TOKEN = b"player"
# A leaderboard's id, and then a match; or 0, and then a token of the audit log.
_PLACE = struct.Struct(">q")
_LEADERBOARDS_PER_PAGE = 100


async def export_player(router: Router, request: pb.ExportPlayerRequest) -> pb.ExportPlayerResponse:
    player = check_id("player_id", request.player_id.encode())
    reply, first_id, after = pb.ExportPlayerResponse(), 0, b""
    await router.catalog.refresh()
    if request.page_token:
        place = open_token(request.page_token, _TOKEN, _PLACE.size)
        [first_id], after = _PLACE.unpack_from(place), place[_PLACE.size :]
    else:
        asked = GetProfilesRequest(player_ids=[request.player_id], include_friends=True)
        for profile in (await get_profiles(router, asked)).profiles:
            reply.profile.CopyFrom(profile)
        bans = await router.backends.ledger.moderation.bans_of(player)
        reply.bans.extend(describe_bans(router.catalog, bans))
        merging = router.backends.ledger.merging
        reply.merged_player_ids.extend(map(bytes.decode, await merging.guests_of(player)))
        reply.merged_into = (await merging.accounts_of([player])).get(player, b"").decode()
    if not first_id:
        wanted = pb.ListAuditRequest(player_id=request.player_id, limit=limits.LIST_ENTRIES)
        wanted.page_token = after.decode(errors="replace")
        audit = await list_audit(router.backends, wanted)
        reply.audit.extend(audit.entries)
        if audit.next_page_token:
            reply.next_page_token = _token(0, audit.next_page_token.encode())
            return reply
    reply.next_page_token = await _add_events(router, reply, player, first_id, after)
    return reply


async def _add_events(
    router: Router, reply: pb.ExportPlayerResponse, player: bytes, first_id: int, after: bytes
) -> str:
    ledger, room = router.backends.ledger, limits.PAGE_ENTRIES
    later = [one for id, one in router.catalog.leaderboards.items() if id >= first_id]
    # This flushes the ledger too.
    played = sorted(await ledger.moderation.leaderboards_of(player, later), key=lambda one: one.id)
    for count, leaderboard in enumerate(played):
        if count == _LEADERBOARDS_PER_PAGE:
            return _token(leaderboard.id, b"")
        start = after if leaderboard.id == first_id else b""
        read = partial(ledger.history.by_match, leaderboard, player, start, room)
        if rows := await with_all_events(router, leaderboard, player, read):
            _describe(reply.leaderboards.add(), leaderboard, rows)
        if not (room := room - len(rows)):
            return _token(leaderboard.id, rows[-1][0])
    return ""


def _describe(
    played: pb.ExportPlayerResponse.Played,
    leaderboard: Leaderboard,
    rows: list[tuple[bytes, StoredEvent]],
) -> None:
    played.leaderboard, played.decimals = leaderboard.name, leaderboard.rules.decimals
    for match, stored in rows:
        if match.startswith(SEAT):
            seat = played.seats.add(
                period=match.removeprefix(SEAT).decode(),
                cohort=stored.groups.decode(),
                pool=stored.metadata.decode(),
                attempts_used=stored.points,
            )
            set_time(seat.seated_at, stored.played_at)
        else:
            describe_event(played.events.add(), match, stored)


def _token(leaderboard_id: int, after: bytes) -> str:
    return seal_token(_PLACE.pack(leaderboard_id) + after, _TOKEN)
