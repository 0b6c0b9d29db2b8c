"""GetFriendsBoard: some players' entries, ranked among themselves."""

from rankband.model.rules import Leaderboard
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.read.replies import key_of


def rank_friends(
    leaderboard: Leaderboard, found: pb.GetRanksResponse
) -> pb.GetFriendsBoardResponse:
    reply = pb.GetFriendsBoardResponse(
        board=found.board, unranked_player_ids=found.unranked_player_ids
    )
    group_bytes = leaderboard.key_format.group_bytes if leaderboard.shares_ties else None
    by_key, group, rank = {key_of(leaderboard, entry): entry for entry in found.entries}, None, 0
    for position, key in enumerate(sorted(by_key), 1):
        if key[:group_bytes] != group:
            group, rank = key[:group_bytes], position
        reply.friends.add(rank_among_friends=rank, entry=by_key[key])
    return reply
