"""Builds the API's replies from ranked keys."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from rankband import metrics
from rankband.clock import SECOND_US, set_time
from rankband.limits import ID_BYTES
from rankband.model.periods import NEVER, Period
from rankband.model.ranking import BoardSlice, RankedKey, Window
from rankband.model.rules import Leaderboard
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.read.page_tokens import seal_token, token_head
from shard_router.read.profile_cache import Profiles

type Reply = pb.GetRankResponse | pb.GetRanksResponse | pb.GetTopResponse


def marked_stale[R: Reply](reply: R, as_of: int) -> R:
    mark_stale(reply.board, as_of)
    return reply


def mark_stale(info: pb.BoardInfo, as_of: int) -> None:
    metrics.stale_replies.inc()
    info.stale = True
    set_time(info.as_of, as_of)


def key_of(leaderboard: Leaderboard, entry: pb.Entry) -> bytes:
    time = entry.achieved_at
    at = time.seconds * SECOND_US + time.nanos // 1000
    return leaderboard.key_format.encode(entry.score, entry.subscore, at) + entry.player_id.encode()


class ReplyBuilder:
    def __init__(
        self, leaderboard: Leaderboard, period: Period, region: str, frozen: bool, revision: int
    ) -> None:
        self.leaderboard = leaderboard
        self.revision = revision
        head = partial(token_head, leaderboard, (period.name, region), revision)
        self._backward, self._forward = head(False), head(True)
        ref = pb.BoardRef(leaderboard=leaderboard.name, period=period.name, region=region)
        self._info = pb.BoardInfo(ref=ref, frozen=frozen, revision=revision)
        if period.end != NEVER:
            set_time(self._info.ends_at, period.end)

    def rank(self, own: RankedKey | None, total: int, names: Profiles) -> pb.GetRankResponse:
        reply = pb.GetRankResponse()
        self.describe(reply.board, total)
        if own:
            self._fill(lambda: reply.entry, (own,), total, names)
        return reply

    def window(self, found: Window | None, total: int, names: Profiles) -> pb.GetRankResponse:
        if found is None:
            return self.rank(None, total, names)
        own, board_slice = found
        reply = self.rank(None, board_slice.total, names)
        self._fill(reply.window.add, board_slice.ranked_keys, board_slice.total, names)
        reply.entry.CopyFrom(reply.window[board_slice.ranked_keys.index(own)])
        self._add_tokens(reply, board_slice)
        return reply

    def ranks(
        self,
        ranked_keys: Sequence[RankedKey],
        unranked: Iterable[bytes],
        total: int,
        names: Profiles,
    ) -> pb.GetRanksResponse:
        reply = pb.GetRanksResponse(unranked_player_ids=map(bytes.decode, unranked))
        self.describe(reply.board, total)
        self._fill(reply.entries.add, ranked_keys, total, names)
        return reply

    def page(self, board_slice: BoardSlice, names: Profiles) -> pb.GetTopResponse:
        reply = pb.GetTopResponse()
        self.describe(reply.board, board_slice.total)
        self._fill(reply.entries.add, board_slice.ranked_keys, board_slice.total, names)
        self._add_tokens(reply, board_slice)
        return reply

    def describe(self, info: pb.BoardInfo, total: int) -> None:
        info.CopyFrom(self._info)
        info.total_players = total

    def _fill(
        self, new_entry: Any, ranked_keys: Iterable[RankedKey], total: int, names: Profiles
    ) -> None:
        key_format, tier_of = self.leaderboard.key_format, self.leaderboard.tier_of
        decode, width = key_format.decode, key_format.prefix_bytes
        for key, rank, position in ranked_keys:
            entry, player = new_entry(), key[width:]
            # A longer id is a stand-in's, and the row of an erased player has no name.
            if len(player) <= ID_BYTES:
                entry.player_id = player
            entry.rank = rank
            entry.position = position
            entry.top_percent = top_percent = 100 * rank / total
            score, subscore, at = decode(key)
            entry.score = score
            if subscore:
                entry.subscore = subscore
            set_time(entry.achieved_at, at)
            if names and (profile := names.get(player)):
                entry.display_name, entry.avatar_url, _ = profile
            if tier_of:
                entry.tier = tier_of(score, rank, top_percent)

    def _add_tokens(
        self, reply: pb.GetTopResponse | pb.GetRankResponse, board_slice: BoardSlice
    ) -> None:
        if board_slice.more_before:
            reply.previous_page_token = seal_token(self._backward + board_slice.ranked_keys[0][0])
        if board_slice.more_after:
            reply.next_page_token = seal_token(self._forward + board_slice.ranked_keys[-1][0])
