"""Builds the API's replies from places on a board."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from rankband.clock import set_time
from rankband.model.periods import NEVER, Period
from rankband.model.places import Place, Span, Window
from rankband.model.rules import Leaderboard
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.page_tokens import write_token

Reply = TypeVar("Reply", pb.GetRankResponse, pb.GetRanksResponse, pb.GetTopResponse)


def marked_stale(reply: Reply, as_of: int) -> Reply:
    reply.board.stale = True
    set_time(reply.board.as_of, as_of)
    return reply


class Replies:
    def __init__(
        self, leaderboard: Leaderboard, period: Period, frozen: bool, revision: int
    ) -> None:
        self._leaderboard = leaderboard
        self.revision = revision
        self._token = partial(write_token, leaderboard, period.name, revision)
        ref = pb.BoardRef(leaderboard=leaderboard.name, period=period.name)
        self._info = pb.BoardInfo(ref=ref, frozen=frozen, revision=revision)
        if period.end != NEVER:
            set_time(self._info.ends_at, period.end)

    def rank(self, own: Place | None, total: int) -> pb.GetRankResponse:
        reply = pb.GetRankResponse()
        self._describe(reply.board, total)
        if own:
            self._fill(lambda: reply.entry, (own,), total)
        return reply

    def window(self, found: Window | None, total: int) -> pb.GetRankResponse:
        if found is None:
            return self.rank(None, total)
        own, span = found
        reply = self.rank(own, span.total)
        self._fill(reply.window.add, span.places, span.total)
        self._add_tokens(reply, span)
        return reply

    def ranks(
        self, places: Sequence[Place], unranked: Iterable[bytes], total: int
    ) -> pb.GetRanksResponse:
        reply = pb.GetRanksResponse(unranked_player_ids=map(bytes.decode, unranked))
        self._describe(reply.board, total)
        self._fill(reply.entries.add, places, total)
        return reply

    def page(self, span: Span) -> pb.GetTopResponse:
        reply = pb.GetTopResponse()
        self._describe(reply.board, span.total)
        self._fill(reply.entries.add, span.places, span.total)
        self._add_tokens(reply, span)
        return reply

    def _describe(self, info: pb.BoardInfo, total: int) -> None:
        info.CopyFrom(self._info)
        info.total_players = total

    def _fill(self, new_entry: Any, places: Iterable[Place], total: int) -> None:
        key_format = self._leaderboard.key_format
        decode, width = key_format.decode, key_format.prefix_bytes
        for key, rank, position in places:
            entry = new_entry()
            entry.player_id = key[width:]
            entry.rank = rank
            entry.position = position
            entry.top_percent = 100 * rank / total
            entry.score, entry.subscore, at = decode(key)
            set_time(entry.achieved_at, at)

    def _add_tokens(self, reply: pb.GetTopResponse | pb.GetRankResponse, span: Span) -> None:
        if span.more_before:
            reply.previous_page_token = self._token(False, span.places[0][0])
        if span.more_after:
            reply.next_page_token = self._token(True, span.places[-1][0])
