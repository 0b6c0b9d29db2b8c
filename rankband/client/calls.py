"""What each of the client's methods sends, and makes of the replies. No I/O.

A method is a generator: it yields a request and is sent the reply. One that pages yields Items too.
"""

import uuid
from collections.abc import Generator, Iterable, Sequence
from datetime import datetime, timedelta
from itertools import batched
from typing import Any, Literal, NamedTuple, cast

from google.protobuf.message import Message

from rankband import limits
from rankband.clock import set_time, to_micros
from rankband.errors import InvalidArgument, Unavailable
from rankband.v1 import admin_pb2 as admin
from rankband.v1 import leaderboard_pb2 as pb

Order = Literal["high_first", "low_first"]

_EVENTS_PER_CALL = 1_000
_PROFILES_PER_CALL = 1_000


class Items[T](NamedTuple):
    some: Iterable[T]


class Stream[T]:
    """A call with many replies. This kind has no end, and can go on from wherever it broke."""

    can_resume = True

    def __init__(self, request: Message) -> None:
        self.request = request

    def items_of(self, reply: Any) -> Iterable[T]:
        return [reply]

    def has_ended(self) -> bool:
        """Asked when the server has ended it without an error."""
        return False


class _Export(Stream[pb.Entry]):
    """A short one is a failure, however it ended."""

    can_resume, _players, _total = False, 0, -1

    def items_of(self, reply: pb.ExportBoardResponse) -> Iterable[pb.Entry]:
        self._players, self._total = self._players + len(reply.entries), reply.board.total_players
        return reply.entries

    def has_ended(self) -> bool:
        if self._players != self._total:
            raise Unavailable(f"the export was cut off after {self._players:,} players; try again")
        return True


type Steps[T] = Generator[Message, Any, T]
type Pages[T] = Generator[Message | Items[T], Any]


def event(
    player: str,
    points: int,
    *,
    match: str | None = None,
    subscore: int = 0,
    played_at: datetime | None = None,
    region: str = "",
    metadata: str = "",
    flagged: bool = False,
    only_periods: Sequence[str] = (),
    groups: Sequence[str] = (),
) -> pb.ScoreEvent:
    """Without `match` it gets a new id: the client's retries are then safe, but yours are not."""
    made = pb.ScoreEvent(
        player_id=player,
        match_id=uuid.uuid4().hex if match is None else match,
        points=points,
        subscore=subscore,
        region=region,
        metadata=metadata,
        flagged=flagged,
        only_periods=_listed(only_periods),
        groups=_listed(groups),
    )
    if played_at:
        set_time(made.played_at, _micros(played_at))
    return made


def call(request: Message) -> Steps[Any]:
    """Sends any request of either service, with the usual retries."""
    return (yield request)


def call_all_pages(request: Any) -> Steps[Any]:
    """The same for a listing. The reply has the items of all its pages."""
    whole = yield request
    while whole.next_page_token:
        request.page_token, whole.next_page_token = whole.next_page_token, ""
        whole.MergeFrom((yield request))
    return whole


def format_of(leaderboard: str) -> Steps[pb.GetFormatResponse]:
    """What it takes to show a leaderboard: its decimals, time zone, periods, regions and tiers."""
    return call(pb.GetFormatRequest(leaderboard=leaderboard))


def submit(leaderboard: str, event: pb.ScoreEvent) -> Steps[pb.SubmitScoreResponse]:
    """Records one event."""
    return call(pb.SubmitScoreRequest(leaderboard=leaderboard, event=event))


def submit_many(
    leaderboard: str,
    events: Iterable[pb.ScoreEvent],
    *,
    results: bool = False,
    backfill: bool = False,
) -> Steps[pb.SubmitScoresResponse]:
    """Records any number of events. A bad one fails alone: look at `failures` in the reply."""
    whole, sent = pb.SubmitScoresResponse(), 0
    for some in batched(events, _EVENTS_PER_CALL, strict=False):
        reply = yield pb.SubmitScoresRequest(
            leaderboard=leaderboard, events=some, return_results=results, backfill=backfill
        )
        whole.accepted += reply.accepted
        whole.duplicates += reply.duplicates
        for failure in reply.failures:
            failure.index += sent
        whole.failures.extend(reply.failures)
        whole.too_late_indexes.extend(sent + index for index in reply.too_late_indexes)
        whole.uncounted_indexes.extend(sent + index for index in reply.uncounted_indexes)
        whole.results.extend(reply.results)
        sent += len(some)
    return whole


def top(
    leaderboard: str,
    limit: int = 0,
    *,
    period: str = "",
    region: str = "",
    group: str = "",
    totals: bool = False,
    offset: int = 0,
    page_token: str = "",
    metadata: bool = False,
) -> Steps[pb.GetTopResponse]:
    """One page of a board. Without a limit it has 10 entries, or in a league the whole cohort."""
    request = pb.GetTopRequest(
        limit=limit, offset=offset, page_token=page_token, include_metadata=metadata
    )
    return call(_on(request, leaderboard, period, region, group, totals))


def entries(
    leaderboard: str,
    *,
    period: str = "",
    region: str = "",
    group: str = "",
    totals: bool = False,
    metadata: bool = False,
) -> Pages[pb.Entry]:
    """A whole board, best first. On a live one, a player who moves may be missed or met again."""
    request = pb.GetTopRequest(limit=limits.PAGE_ENTRIES, include_metadata=metadata)
    return _pages(_on(request, leaderboard, period, region, group, totals), "entries")


def rank(
    leaderboard: str,
    player: str,
    *,
    neighbors: int = 0,
    period: str = "",
    region: str = "",
    group: str = "",
    totals: bool = False,
    metadata: bool = False,
) -> Steps[pb.GetRankResponse]:
    """A player's standing. `reply.HasField("entry")` says whether they are on the board."""
    request = pb.GetRankRequest(player_id=player, neighbors=neighbors, include_metadata=metadata)
    return call(_on(request, leaderboard, period, region, group, totals))


def ranks(
    leaderboard: str,
    players: Iterable[str],
    *,
    period: str = "",
    region: str = "",
    group: str = "",
    totals: bool = False,
    metadata: bool = False,
) -> Steps[pb.GetRanksResponse]:
    """Any number of players' standings."""
    whole = pb.GetRanksResponse()
    distinct = dict.fromkeys(_listed(players))
    for some in list(batched(distinct, limits.BATCH_PLAYERS, strict=False)) or [()]:
        request = pb.GetRanksRequest(player_ids=some, include_metadata=metadata)
        whole.MergeFrom((yield _on(request, leaderboard, period, region, group, totals)))
        # The rest must be of the same board, even past midnight.
        period = whole.board.ref.period
    return whole


def friends(
    leaderboard: str,
    player: str,
    friends: Iterable[str] | None = None,
    *,
    period: str = "",
    region: str = "",
    group: str = "",
    totals: bool = False,
    metadata: bool = False,
) -> Steps[pb.GetFriendsBoardResponse]:
    """A player among `friends`; or without them, among those of their profile."""
    request = pb.GetFriendsBoardRequest(
        player_id=player,
        friend_ids=_listed(friends or ()),
        use_profile_friends=friends is None,
        include_metadata=metadata,
    )
    return call(_on(request, leaderboard, period, region, group, totals))


def find(
    leaderboard: str, name: str, *, period: str = "", region: str = "", group: str = ""
) -> Pages[pb.FindPlayersResponse.Result]:
    """The players on a board whose display names begin with `name`, exact matches first."""
    request = pb.FindPlayersRequest(name=name, limit=limits.FOUND_PLAYERS)
    return _pages(_on(request, leaderboard, period, region, group), "results")


def standings(
    player: str,
    leaderboards: Iterable[str],
    *,
    period: str = "",
    region: str = "",
    group: str = "",
    totals: bool = False,
    earlier_periods: int = 0,
    metadata: bool = False,
) -> Steps[pb.GetPlayerRanksResponse]:
    """One player's standing on any number of leaderboards, and in periods before this one."""
    whole, size = pb.GetPlayerRanksResponse(), max(limits.BATCH_BOARDS // (1 + earlier_periods), 1)
    for some in batched(_listed(leaderboards), size, strict=False):
        boards = [
            pb.BoardRef(
                leaderboard=one, period=period, region=region, group=group, group_totals=totals
            )
            for one in some
        ]
        request = pb.GetPlayerRanksRequest(
            player_id=player,
            boards=boards,
            earlier_periods=earlier_periods,
            include_metadata=metadata,
        )
        whole.MergeFrom((yield request))
    return whole


def distribution(
    leaderboard: str,
    *,
    buckets: int = 0,
    bounds: Sequence[int] = (),
    top_percents: Sequence[float] = (),
    period: str = "",
    region: str = "",
    group: str = "",
    totals: bool = False,
) -> Steps[pb.GetDistributionResponse]:
    """A histogram of the scores, and what it takes to be in the top so many percent."""
    request = pb.GetDistributionRequest(buckets=buckets, bounds=bounds, top_percents=top_percents)
    return call(_on(request, leaderboard, period, region, group, totals))


def watch(
    leaderboard: str,
    limit: int = 0,
    *,
    period: str = "",
    region: str = "",
    group: str = "",
    totals: bool = False,
) -> Stream[pb.WatchTopResponse]:
    """The top now and whenever it changes. It goes on through another router if one is lost."""
    return Stream(_on(pb.WatchTopRequest(limit=limit), leaderboard, period, region, group, totals))


def export(
    leaderboard: str,
    *,
    period: str = "",
    region: str = "",
    group: str = "",
    totals: bool = False,
    all_groups: bool = False,
) -> Stream[pb.Entry]:
    """A whole board at one moment, best first. If it is cut off, it raises."""
    return _Export(
        _on(
            pb.ExportBoardRequest(all_groups=all_groups), leaderboard, period, region, group, totals
        )
    )


def groups(leaderboard: str, *, period: str = "", region: str = "") -> Pages[pb.BoardInfo]:
    """A board's groups or cohorts, each with its `ref.group` and `total_players`."""
    request = pb.ListGroupsRequest(limit=limits.LIST_ENTRIES)
    return _pages(_on(request, leaderboard, period, region), "groups")


def groups_of(
    leaderboard: str, player: str, *, period: str = "", region: str = ""
) -> Pages[pb.GetPlayerGroupsResponse.Result]:
    """The groups that a player is in, with their standing in each."""
    request = pb.GetPlayerGroupsRequest(player_id=player, limit=limits.LIST_ENTRIES)
    return _pages(_on(request, leaderboard, period, region), "results")


def join(
    leaderboard: str, player: str, *, division: str = "", pool: str = ""
) -> Steps[pb.JoinResponse]:
    """Enters a player for the current period, and in a league seats them."""
    request = pb.JoinRequest(
        leaderboard=leaderboard, player_id=player, division=division, pool=pool
    )
    return call(request)


def notices(
    leaderboard: str = "", *, cursor: str = "", limit: int = 0
) -> Steps[pb.ListNoticesResponse]:
    """The next boards to have been frozen or revised. Keep `cursor` for the next call."""
    return call(pb.ListNoticesRequest(leaderboard=leaderboard, cursor=cursor, limit=limit))


def results(
    leaderboard: str,
    *,
    period: str,
    region: str = "",
    group: str = "",
    totals: bool = False,
    revision: int | None = None,
) -> Pages[pb.GetResultsResponse.Row]:
    """Every row of one revision of a frozen board: by default its latest, and all its groups."""
    request = pb.GetResultsRequest(revision=revision, limit=limits.RESULT_ROWS)
    return _pages(_on(request, leaderboard, period, region, group, totals), "rows")


def player_token(
    player: str, *, lifetime: timedelta | None = None
) -> Steps[pb.CreatePlayerTokenResponse]:
    """A token with which the player's device can read, by default for an hour."""
    return call(pb.CreatePlayerTokenRequest(player_id=player, lifetime=cast(Any, lifetime)))


def history(leaderboard: str, player: str) -> Pages[pb.GetHistoryResponse.Event]:
    """A player's events, latest first."""
    return _pages(pb.GetHistoryRequest(leaderboard=leaderboard, player_id=player), "events")


def put_profiles(profiles: Iterable[pb.Profile]) -> Steps[None]:
    """Changes any number of profiles. A field that is unset stays as it was."""
    batch, friendships = list[pb.Profile](), 0
    for profile in profiles:
        friendships += len(profile.friend_ids)
        if len(batch) == _PROFILES_PER_CALL or (batch and friendships > limits.BATCH_FRIENDSHIPS):
            yield pb.PutProfilesRequest(profiles=batch)
            batch, friendships = [], len(profile.friend_ids)
        batch.append(profile)
    yield pb.PutProfilesRequest(profiles=batch)


def profile(player: str) -> Steps[pb.Profile | None]:
    """A player's profile, with their friends."""
    reply = yield pb.GetProfilesRequest(player_ids=[player], include_friends=True)
    return next(iter(reply.profiles), None)


def create(
    leaderboard: str,
    *,
    operator: Literal["sum", "best", "latest"] = "sum",
    order: Order = "high_first",
    subscore_order: Order | None = None,
    ties: Literal["shared", "earliest"] = "shared",
    periods: Sequence[Literal["all", "daily", "weekly", "monthly", "season", "round"]] = (),
    time_zone: str = "UTC",
    grace: timedelta | None = None,
    season_start: datetime | None = None,
    season_days: int = 0,
    regions: Sequence[str] = (),
    tiers: Sequence[admin.Tier] = (),
    decimals: int = 0,
    public: bool = False,
    partitions: int = 1,
    grouping: Literal["none", "beside_global", "only"] = "none",
    group_totals: bool = False,
    league: admin.League | None = None,
    schedule: admin.Schedule | None = None,
    join_required: bool = False,
    max_attempts: int = 0,
    score_format: Literal["number", "duration"] = "number",
    region_rule: Literal["event", "home"] = "event",
    keep_events: timedelta | None = None,
) -> Steps[admin.Leaderboard]:
    """Creates a leaderboard. Repeating it with the same rules changes nothing.

    Without `periods` it is all-time, or with a `schedule`, in rounds.
    """
    # Protobuf takes names for enums and a timedelta for a Duration, which its stubs do not say.
    rules: admin.Leaderboard = cast(Any, admin.Leaderboard)(
        id=leaderboard,
        operator=f"OPERATOR_{operator.upper()}",
        order=f"ORDER_{order.upper()}",
        subscore_order=subscore_order and f"ORDER_{subscore_order.upper()}",
        ties=f"TIES_{ties.upper()}",
        periods=[
            f"PERIOD_{'ALL_TIME' if kind == 'all' else kind.upper()}" for kind in _listed(periods)
        ],
        time_zone=time_zone,
        grace=grace,
        season_days=season_days,
        regions=_listed(regions),
        tiers=tiers,
        decimals=decimals,
        public=public,
        partitions=partitions,
        grouping=f"GROUPING_{grouping.upper()}",
        group_totals=group_totals,
        league=league,
        schedule=schedule,
        join_required=join_required,
        max_attempts=max_attempts,
        score_format=f"SCORE_FORMAT_{score_format.upper()}",
        region_rule=f"REGION_RULE_{region_rule.upper()}",
        keep_events=keep_events,
    )
    if season_start:
        set_time(rules.season_start, _micros(season_start))
    reply: admin.CreateLeaderboardResponse = yield admin.CreateLeaderboardRequest(leaderboard=rules)
    return reply.leaderboard


def boards(leaderboard: str, *, kind: str = "") -> Pages[admin.ListBoardsResponse.Board]:
    """A leaderboard's boards, live and frozen, latest first."""
    return _pages(admin.ListBoardsRequest(leaderboard=leaderboard, kind=kind), "boards")


def rollover(leaderboard: str, season: str) -> Steps[admin.RolloverResponse]:
    """Ends a season, such as "season-4", or a round, now."""
    return call(admin.RolloverRequest(leaderboard=leaderboard, period=season))


def void(
    leaderboard: str, player: str, match: str, *, restore: bool = False
) -> Steps[admin.VoidScoreResponse]:
    """Takes an event out of the count, or with `restore` counts a voided or flagged one."""
    request = admin.VoidScoreRequest(
        leaderboard=leaderboard, player_id=player, match_id=match, restore=restore
    )
    return call(request)


def ban(player: str, *, leaderboard: str = "", reason: str = "") -> Steps[admin.BanPlayerResponse]:
    """Hides a player on one leaderboard, or on all."""
    return call(admin.BanPlayerRequest(player_id=player, leaderboard=leaderboard, reason=reason))


def unban(player: str, *, leaderboard: str = "") -> Steps[admin.UnbanPlayerResponse]:
    """Shows a player again, with the events that they had meanwhile."""
    return call(admin.UnbanPlayerRequest(player_id=player, leaderboard=leaderboard))


def erase(player: str) -> Steps[admin.ErasePlayerResponse]:
    """Removes all trace of a player, for good."""
    return call(admin.ErasePlayerRequest(player_id=player))


def merge(guest: str, account: str) -> Steps[admin.MergePlayersResponse]:
    """Makes a guest's events an account's, now and from now on. Safe to repeat."""
    return call(admin.MergePlayersRequest(from_player_id=guest, into_player_id=account))


def flagged(leaderboard: str) -> Pages[admin.ListFlaggedResponse.Flagged]:
    """The flagged events that wait for a review, oldest first. `void` rejects or accepts one."""
    return _pages(admin.ListFlaggedRequest(leaderboard=leaderboard), "events")


def export_player(player: str) -> Steps[admin.ExportPlayerResponse]:
    """All that is held about a player."""
    return call_all_pages(admin.ExportPlayerRequest(player_id=player))


def create_webhook(
    url: str, *, leaderboards: Iterable[str] = ()
) -> Steps[admin.CreateWebhookResponse]:
    """Has each later notice posted to `url`. The reply's `secret` cannot be read again."""
    return call(admin.CreateWebhookRequest(url=url, leaderboards=_listed(leaderboards)))


def audit(*, player: str = "") -> Pages[admin.ListAuditResponse.Entry]:
    """The audit log, latest first."""
    return _pages(admin.ListAuditRequest(player_id=player), "entries")


def items_of[T](pages: Pages[T], reply: Message) -> Iterable[T]:
    """Hands a page to the method that asked for it."""
    items = pages.send(reply)
    assert isinstance(items, Items)
    return items.some


def _pages(request: Any, field: str) -> Pages[Any]:
    while True:
        reply = yield request
        yield Items(getattr(reply, field))
        if not reply.next_page_token:
            return
        request.page_token = reply.next_page_token


def _on(
    request: Any, leaderboard: str, period: str, region: str, group: str = "", totals: bool = False
) -> Any:
    board = request.board
    board.leaderboard, board.period, board.region = leaderboard, period, region
    board.group, board.group_totals = group, totals
    return request


def _listed(names: Iterable[str]) -> Iterable[str]:
    """A lone name is not a list of its letters."""
    return [names] if isinstance(names, str) else names


def _micros(moment: datetime) -> int:
    if moment.utcoffset() is None:
        raise InvalidArgument("a time needs a time zone, as in datetime.now(UTC)")
    return to_micros(moment)
