"""Builds the API's replies from ranked keys."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from rankband import metrics
from rankband.clock import SECOND_US, set_time
from rankband.limits import ID_BYTES
from rankband.model.groups import TOTALS, Group
from rankband.model.keys import SCORED, TAG_BYTES, UNSCORED
from rankband.model.leagues import DOWN, STAY, UP
from rankband.model.periods import NEVER, Period
from rankband.model.ranking import BoardSlice, RankedKey, Run, Sizes, Window
from rankband.model.rules import Leaderboard
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.read.page_tokens import seal_token, token_head
from shard_router.read.profile_cache import Profiles

type Reply = pb.GetRankResponse | pb.GetRanksResponse | pb.GetTopResponse

_MOVES = {UP: pb.MOVE_UP, STAY: pb.MOVE_STAY, DOWN: pb.MOVE_DOWN}


def marked_stale[R: Reply](reply: R, as_of: int) -> R:
    mark_stale(reply.board, as_of)
    return reply


def mark_stale(info: pb.BoardInfo, as_of: int) -> None:
    metrics.stale_replies.inc()
    info.stale = True
    set_time(info.as_of, as_of)


def key_of(leaderboard: Leaderboard, group: Group, entry: pb.Entry) -> bytes:
    time = entry.achieved_at
    at = time.seconds * SECOND_US + time.nanos // 1000
    head = group.tag and group.tag + (UNSCORED if entry.unscored else SCORED)
    member = leaderboard.grouping.member(entry.player_id.encode(), group.name)
    return head + leaderboard.key_format.encode(entry.score, entry.subscore, at) + member


def name_group(ref: pb.BoardRef, name: bytes) -> None:
    if name == TOTALS:
        ref.group_totals = True
    else:
        ref.group = name.decode()


class ReplyBuilder:
    def __init__(
        self, leaderboard: Leaderboard, period: Period, region: str, frozen: bool, revision: int
    ) -> None:
        self.leaderboard = leaderboard
        self.period, self.revision = period, revision
        head = partial(token_head, leaderboard, (period.name, region), revision)
        self._backward, self._forward = head(False), head(True)
        ref = pb.BoardRef(leaderboard=leaderboard.name, period=period.name, region=region)
        self._info = pb.BoardInfo(ref=ref, frozen=frozen, revision=revision)
        if period.end != NEVER:
            set_time(self._info.ends_at, period.end)

    def rank(
        self, group: Group, own: RankedKey | None, sizes: Sizes, names: Profiles
    ) -> pb.GetRankResponse:
        """In a league, `own` may be of another cohort than `group`, and `group` may be none."""
        reply = pb.GetRankResponse()
        if own and self.leaderboard.league:
            group, own = self._cohort_of(group, own)
        self.describe(reply.board, group, total := sizes.get(group.tag, 0))
        if own:
            self._fill(lambda: reply.entry, group, (own,), total, names)
        return reply

    def window(
        self, group: Group, found: Window | None, sizes: Sizes, names: Profiles
    ) -> pb.GetRankResponse:
        own = found.own if found else None
        if own and self.leaderboard.league:
            group, own = self._cohort_of(group, own)
        if not (found and own):
            return self.rank(group, None, sizes, names)
        reply, (ranked_keys, total, _, _) = pb.GetRankResponse(), found.board_slice
        self.describe(reply.board, group, total)
        self._fill(reply.window.add, group, ranked_keys, total, names)
        reply.entry.CopyFrom(reply.window[ranked_keys.index(own)])
        self._add_tokens(reply, found.board_slice)
        return reply

    def ranks(
        self,
        group: Group,
        ranked_keys: Sequence[RankedKey],
        unranked: Iterable[bytes],
        total: int,
        names: Profiles,
    ) -> pb.GetRanksResponse:
        reply = pb.GetRanksResponse(unranked_player_ids=map(bytes.decode, unranked))
        self.describe(reply.board, group, total)
        self._fill(reply.entries.add, group, ranked_keys, total, names)
        return reply

    def page(self, group: Group, board_slice: BoardSlice, names: Profiles) -> pb.GetTopResponse:
        reply = pb.GetTopResponse()
        self.describe(reply.board, group, board_slice.total)
        self._fill(reply.entries.add, group, board_slice.ranked_keys, board_slice.total, names)
        self._add_tokens(reply, board_slice)
        return reply

    def exported(
        self, group: Group, total: int, runs: Iterable[Run], names: Profiles
    ) -> pb.ExportBoardResponse:
        """Each run is of one group, and comes with its size. NO_GROUP asks for them all."""
        reply = pb.ExportBoardResponse()
        self.describe(reply.board, group, total)
        for ranked_keys, size in runs:
            own = self.leaderboard.grouping.group_of(ranked_keys[0][0])
            self._fill(reply.entries.add, own, ranked_keys, size, names)
            for entry in reply.entries[-len(ranked_keys) :] if own != group else ():
                entry.group = own.name.decode()
        return reply

    def add_results(
        self, reply: pb.GetResultsResponse, run: Sequence[RankedKey], size: int, names: Profiles
    ) -> None:
        group, league = self.leaderboard.grouping.group_of(run[0][0]), self.leaderboard.league
        shared: dict[str, Any] = {"division": league.division_of(group.tag)} if league else {}
        if group.name and group.name != TOTALS:
            shared["group"] = group.name.decode()
        add = reply.rows.add
        self._fill(lambda: add(**shared).entry, group, run, size, names)

    def describe(self, info: pb.BoardInfo, group: Group, total: int) -> None:
        info.CopyFrom(self._info)
        info.total_players = total
        if group.name:
            name_group(info.ref, group.name)
            if league := self.leaderboard.league:
                info.division = league.division_of(group.tag)

    def _cohort_of(self, asked: Group, own: RankedKey) -> tuple[Group, RankedKey | None]:
        if asked.tag:
            return asked, own if own[0].startswith(asked.tag) else None
        return self.leaderboard.grouping.group_of(own[0]), own

    def _fill(
        self,
        new_entry: Any,
        group: Group,
        ranked_keys: Iterable[RankedKey],
        total: int,
        names: Profiles,
    ) -> None:
        leaderboard, is_of_players = self.leaderboard, group.name != TOTALS
        key_format, league = leaderboard.key_format, leaderboard.league
        decode, width = key_format.decode, key_format.prefix_bytes
        player_of = leaderboard.grouping.player_of if leaderboard.names_groups else None
        tier_of = leaderboard.tier_of if is_of_players else None
        for key, rank, position in ranked_keys:
            entry, player = new_entry(), player_of(key[width:]) if player_of else key[width:]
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
            if is_of_players:
                set_time(entry.achieved_at, at)
                if names and (profile := names.get(player)):
                    entry.display_name, entry.avatar_url, _ = profile
            if league:
                entry.move = _MOVES[league.move(key, position, total)]
                if key[TAG_BYTES]:
                    entry.unscored = True
                    continue
            if tier_of:
                entry.tier = tier_of(score, rank, top_percent)

    def _add_tokens(
        self, reply: pb.GetTopResponse | pb.GetRankResponse, board_slice: BoardSlice
    ) -> None:
        if board_slice.more_before:
            reply.previous_page_token = seal_token(self._backward + board_slice.ranked_keys[0][0])
        if board_slice.more_after:
            reply.next_page_token = seal_token(self._forward + board_slice.ranked_keys[-1][0])
