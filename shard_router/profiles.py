"""PutProfiles, GetProfiles and GetHistory: what a read key does not show of a player."""

from rankband import limits
from rankband.clock import set_time
from rankband.errors import InvalidArgument, quoted
from rankband.ledger.players.profiles import ProfileChange
from rankband.model.access import ApiKey
from rankband.model.events import FLAGGED, ID_SEPARATOR, StoredEvent
from rankband.model.rules import check_at_most, check_id, check_ids
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.auth import require_right_to
from shard_router.read.finding import check_search
from shard_router.read.page_tokens import open_moment, page_size, seal_moment
from shard_router.router import Router

_DEFAULT_EVENTS = 100
_TEXT_LIMITS = {
    "display_name": limits.NAME_BYTES,
    "avatar_url": limits.URL_BYTES,
    "region": limits.REGION_BYTES,
}


async def put_profiles(router: Router, request: pb.PutProfilesRequest) -> pb.PutProfilesResponse:
    check_at_most("profiles", len(request.profiles), limits.BATCH_PLAYERS)
    friendships = sum(len(profile.friend_ids) for profile in request.profiles)
    check_at_most("friend_ids in all", friendships, limits.BATCH_FRIENDSHIPS)
    changes: dict[bytes, ProfileChange] = {}
    for index, profile in enumerate(request.profiles):
        try:
            player = check_id("player_id", profile.player_id.encode())
            if player in changes:
                raise InvalidArgument(f"player_id {quoted(player)} is in this batch twice")
            changes[player] = _change_from(profile)
        except InvalidArgument as error:
            raise InvalidArgument(f"profiles[{index}]: {error}") from None
    if changes:
        backends, no_homes_at = router.backends, router.catalog.no_homes_at
        if jobs := await backends.ledger.profiles.put(changes, backends.clock(), no_homes_at):
            await router.results_of(jobs)
            await router.following.take_in_heads()
        await router.following.refresh()
    return pb.PutProfilesResponse()


def _change_from(profile: pb.Profile) -> ProfileChange:
    texts = {field.name: value for field, value in profile.ListFields()}
    name, url, region = (texts[key].encode() if key in texts else None for key in _TEXT_LIMITS)
    for (key, limit), text in zip(_TEXT_LIMITS.items(), (name, url, region), strict=True):
        if text and len(text) > limit:
            check_at_most(f"bytes in {key}", len(text), limit)
    friends = None
    if profile.friend_ids or profile.clear_friends:
        if profile.friend_ids and profile.clear_friends:
            raise InvalidArgument("friend_ids and clear_friends cannot be used together")
        friends = check_ids("friend_ids", profile.friend_ids)
    return ProfileChange(name, url, region, friends)


async def get_profiles(router: Router, request: pb.GetProfilesRequest) -> pb.GetProfilesResponse:
    store, players = router.backends.ledger.profiles, check_ids("player_ids", request.player_ids)
    if request.display_name:
        if players:
            raise InvalidArgument("player_ids and display_name cannot be used together")
        start = check_search("display_name", request.display_name)
        players = await store.named(start, 0, limits.FOUND_PLAYERS)
    if request.include_friends:
        most = limits.BATCH_FRIENDSHIPS // limits.BATCH_PLAYERS
        check_at_most("player_ids with include_friends", len(players), most)
    found, reply = await store.get(list(players)), pb.GetProfilesResponse()
    known = [player for player in players if player in found]
    for player in known:
        name, url, region = map(bytes.decode, found[player])
        reply.profiles.add(
            player_id=player.decode(), display_name=name, avatar_url=url, region=region
        )
    if request.include_friends:
        for profile, friends in zip(reply.profiles, await store.friends_of(known), strict=True):
            profile.friend_ids.extend(map(bytes.decode, friends))
    return reply


async def get_history(
    router: Router, request: pb.GetHistoryRequest, key: ApiKey
) -> pb.GetHistoryResponse:
    require_right_to(request.player_id.encode(), key)
    leaderboard, history = router.catalog.named(request.leaderboard), router.backends.ledger.history
    player = check_id("player_id", request.player_id.encode())
    limit = page_size(request.limit, limits.PAGE_ENTRIES, _DEFAULT_EVENTS)
    before = open_moment(request.page_token, b"history")
    page = await history.page(leaderboard, player, before, limit + 1)
    banned = await router.backends.ledger.moderation.is_banned(leaderboard, player)
    reply = pb.GetHistoryResponse(banned=banned)
    for match, stored in page[:limit]:
        describe_event(reply.events.add(), match, stored)
    if len(page) > limit:
        match, last = page[limit - 1]
        reply.next_page_token = seal_moment(last.played_at, match, b"history")
    return reply


def describe_event(event: pb.GetHistoryResponse.Event, match: bytes, stored: StoredEvent) -> None:
    event.match_id, event.points, event.subscore = match.decode(), stored.points, stored.subscore
    event.region, event.metadata = stored.region, stored.metadata.decode()
    event.flagged, event.reviewed = bool(stored.state & FLAGGED), stored.is_reviewed
    event.counted = stored.counts
    event.groups.extend(name.decode() for name in stored.groups.split(ID_SEPARATOR) if name)
    set_time(event.played_at, stored.played_at)
