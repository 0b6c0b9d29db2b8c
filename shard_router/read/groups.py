"""Which group a call is about, and the calls that list groups."""

import asyncio

from rankband import limits
from rankband.errors import InvalidArgument, quoted
from rankband.model.groups import EVERYONE, NUL, TOTALS, Group
from rankband.model.keys import GROUP_END
from rankband.model.rules import Leaderboard, check_group
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.read.page_tokens import damaged_token, open_token, page_size, seal_token
from shard_router.read.reader import Reader
from shard_router.read.replies import mark_stale
from shard_router.router import Asked

_DEFAULT_GROUPS = 100
_TOKEN = b"groups"
# It sorts after the names that no caller can give, and before all others.
_BEFORE_ANY_NAME = b"\2"


def group_in(leaderboard: Leaderboard, ref: pb.BoardRef, of_one_player: bool = False) -> Group:
    if name := ref.group:
        if ref.group_totals:
            raise InvalidArgument("group and group_totals cannot be used together")
        if not leaderboard.has_groups:
            raise InvalidArgument(f"group: {quoted(leaderboard.name)} has no groups")
        return leaderboard.grouping.named(check_group("group", name))
    if ref.group_totals:
        if not leaderboard.has_totals:
            raise InvalidArgument(f"{quoted(leaderboard.name)} was created without group_totals")
        return leaderboard.grouping.named(TOTALS)
    if leaderboard.needs_group and not (of_one_player and leaderboard.league):
        what = "a cohort, as GetRank gives it" if leaderboard.league else "a group"
        raise InvalidArgument(f"{quoted(leaderboard.name)} ranks only within groups: name {what}")
    return leaderboard.everyone


def require_groups(leaderboard: Leaderboard, ref: pb.BoardRef) -> None:
    """For a call about all the groups of a board."""
    if not leaderboard.has_groups:
        raise InvalidArgument(f"{quoted(leaderboard.name)} has no groups")
    if ref.group or ref.group_totals:
        raise InvalidArgument("this call is about all groups, so board must name none")


def resume(board: Asked, page_token: str) -> tuple[Asked, bytes]:
    """A listing goes on in the period that it began in, after the tag or name in its token."""
    if not page_token:
        return board, b""
    period, _, after = open_token(page_token, _TOKEN).partition(b"/")
    leaderboard, _, region = board
    began_in = leaderboard.calendar.resolve(period.decode(errors="replace"), 0)
    return (leaderboard, began_in, region), after


def _token(reader: Reader, last: bytes) -> str:
    return seal_token(b"%b/%b" % (reader.replies.period.name.encode(), last), _TOKEN)


async def list_groups(reader: Reader, after: bytes, limit: int) -> pb.ListGroupsResponse:
    limit = page_size(limit, limits.LIST_ENTRIES, _DEFAULT_GROUPS)
    start = after and after + GROUP_END
    unlisted, stale_since = (EVERYONE, TOTALS), await reader.source.stale_since()
    most = limit + len(unlisted) + 1
    keys, sizes = await reader.ask_in_turn(lambda source: source.groups(start, most))
    groups = map(reader.replies.leaderboard.grouping.group_of, keys)
    listed, reply = [one for one in groups if one.name not in unlisted], pb.ListGroupsResponse()
    # One may have lost its last player between the two reads.
    for group in (one for one in listed[:limit] if sizes[one.tag]):
        reader.replies.describe(info := reply.groups.add(), group, sizes[group.tag])
        if stale_since:
            mark_stale(info, stale_since)
    if len(listed) > limit:
        reply.next_page_token = _token(reader, listed[limit - 1].tag)
    return reply


async def groups_of_player(
    reader: Reader, player: bytes, after: bytes, limit: int
) -> pb.GetPlayerGroupsResponse:
    leaderboard, reply = reader.replies.leaderboard, pb.GetPlayerGroupsResponse()
    limit = page_size(limit, limits.LIST_ENTRIES, _DEFAULT_GROUPS)
    grouping, groups = leaderboard.grouping, [leaderboard.everyone]
    if leaderboard.names_groups:
        if NUL in after:
            raise damaged_token()
        low = grouping.member(player, after + _BEFORE_ANY_NAME)
        _, high = grouping.member_range(player)
        members = await reader.ask_in_turn(lambda one: one.members_between(low, high, limit + 1))
        groups = [grouping.named(grouping.name_in(member)) for member in members]
    for found in await asyncio.gather(*(reader.rank(player, one) for one in groups[:limit])):
        if found.HasField("entry"):
            reply.results.add(board=found.board, entry=found.entry)
    if len(groups) > limit:
        reply.next_page_token = _token(reader, groups[limit - 1].name)
    return reply
