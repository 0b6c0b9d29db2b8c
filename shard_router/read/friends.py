"""GetFriendsBoard: some players' entries, ranked among themselves."""

from rankband.model.groups import Group
from rankband.model.rules import Leaderboard
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.read.replies import key_of


def rank_friends(
    leaderboard: Leaderboard, group: Group, found: pb.GetRanksResponse
) -> pb.GetFriendsBoardResponse:
    reply = pb.GetFriendsBoardResponse(
        board=found.board, unranked_player_ids=found.unranked_player_ids
    )
    tie_bytes = leaderboard.key_format.tie_bytes if leaderboard.shares_ties else None
    by_key = {key_of(leaderboard, group, entry): entry for entry in found.entries}
    tie, rank = None, 0
    for position, key in enumerate(sorted(by_key), 1):
        if key[:tie_bytes] != tie:
            tie, rank = key[:tie_bytes], position
        reply.friends.add(rank_among_friends=rank, entry=by_key[key])
    return reply
