"""Checks submitted events, and turns them into the form that the ledger takes."""

from collections.abc import Iterable, Mapping

from rankband import limits
from rankband.clock import SECOND_US, Clock, doubt_of
from rankband.errors import InvalidArgument, RankbandError, Unavailable, quoted
from rankband.ledger.players.profiles import Profile
from rankband.model.events import ID_SEPARATOR, Event, Scope, resume_stamps
from rankband.model.groups import EVERYONE
from rankband.model.rules import Leaderboard, check_at_most, check_group, check_id
from rankband.v1 import leaderboard_pb2 as pb

# 0001-01-01, the first second that a Timestamp can hold.
_EARLIEST_SECONDS = -62_135_596_800
_EVERYWHERE, _BACKFILL = Scope(), Scope(backfill=True)
# A third of the time of calling the class.
_new = tuple.__new__


class Validator:
    """Gives each event a time of arrival, in rising order even across partitions."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._last_arrival = 0

    def receive(
        self, leaderboard: Leaderboard, given: Iterable[pb.ScoreEvent], backfill: bool = False
    ) -> tuple[list[Event], dict[int, RankbandError]]:
        """The good events, and what is wrong with the others by their index."""
        now = self._clock()
        arrival = max(now - 1, resume_stamps(self._last_arrival, now))
        everywhere = _BACKFILL if backfill else _EVERYWHERE
        names_groups = leaderboard.names_groups
        events: list[Event] = []
        failures: dict[int, RankbandError] = {}
        for index, event in enumerate(given):
            try:
                player = check_id("player_id", event.player_id.encode())
                match = check_id("match_id", event.match_id.encode())
                points, subscore = event.points, event.subscore
                if not points and not event.HasField("points"):
                    raise InvalidArgument("points is required, even where it is 0")
                if subscore and not leaderboard.has_subscore:
                    raise InvalidArgument(
                        f"subscore must be 0: {quoted(leaderboard.name)} has no subscore_order"
                    )
                is_plain = not (event.region or event.flagged or event.only_periods)
                scope = everywhere if is_plain else _scope(leaderboard, event, backfill)
                if metadata := event.metadata.encode():
                    check_at_most("bytes in metadata", len(metadata), limits.METADATA_BYTES)
                groups = _groups(leaderboard, event) if names_groups or event.groups else b""
                is_timed = event.HasField("played_at")
                played_at = _game_time(event, now, self._clock) if is_timed else None
            except RankbandError as failure:
                failures[index] = failure
                continue
            arrival += 1
            fields = player, match, points, subscore, played_at, arrival, scope, metadata, groups
            events.append(_new(Event, fields))
        self._last_arrival = arrival
        return events, failures


def _game_time(event: pb.ScoreEvent, now: int, clock: Clock) -> int:
    seconds, nanos = event.played_at.seconds, event.played_at.nanos
    if seconds < _EARLIEST_SECONDS or not 0 <= nanos < 1_000_000_000:
        raise InvalidArgument("played_at must be from year 1 on, with nanos of 0 to 999,999,999")
    at = seconds * SECOND_US + nanos // 1000
    if at > now + limits.FUTURE_SECONDS * SECOND_US:
        if at <= now + doubt_of(clock) + limits.FUTURE_SECONDS * SECOND_US:
            raise Unavailable(
                "played_at fits only a clock that has jumped ahead and is not trusted yet; retry"
            )
        raise InvalidArgument(
            f"played_at is {(at - now) // SECOND_US:,} seconds in the future;"
            f" the limit is {limits.FUTURE_SECONDS} seconds"
        )
    return at


def _groups(leaderboard: Leaderboard, event: pb.ScoreEvent) -> bytes:
    if not leaderboard.names_groups:
        why = "is a league, which makes its own" if leaderboard.league else "has no grouping"
        raise InvalidArgument(f"groups: {quoted(leaderboard.name)} {why}")
    check_at_most("groups", len(given := event.groups), limits.GROUPS_PER_EVENT)
    names = {check_group("groups", name) for name in given}
    if not leaderboard.needs_group:
        names.add(EVERYONE)
    elif not names:
        raise InvalidArgument(
            f"groups is required: {quoted(leaderboard.name)} ranks only in groups"
        )
    return ID_SEPARATOR.join(sorted(names))


def _scope(leaderboard: Leaderboard, event: pb.ScoreEvent, backfill: bool) -> Scope:
    kinds, wanted, region = leaderboard.calendar.kinds, set(event.only_periods), event.region
    for kind in wanted.difference(kinds):
        raise InvalidArgument(f"only_periods: {quoted(kind)} is none of {', '.join(kinds)}")
    if region and leaderboard.has_homes:
        raise InvalidArgument(
            f"region must be empty: {quoted(leaderboard.name)} takes it from the player's profile"
        )
    if region and region not in leaderboard.regions:
        raise InvalidArgument(f"region: {quoted(leaderboard.name)} has no region {quoted(region)}")
    only = ",".join(kind for kind in kinds if kind in wanted)
    return Scope(only, backfill, region, bool(region), event.flagged)


def with_profile_regions(
    leaderboard: Leaderboard, events: list[Event], profiles: Mapping[bytes, Profile | None]
) -> list[Event]:
    scopes: dict[tuple[Scope, bytes], Scope] = {}
    placed = []
    for event in events:
        scope = event.scope
        if not scope.region and (profile := profiles.get(event.player)):
            _, _, region = profile
            if (scope, region) not in scopes:
                known = region.decode() if region.decode() in leaderboard.regions else ""
                scopes[scope, region] = scope._replace(region=known)
            event = event._replace(scope=scopes[scope, region])
        placed.append(event)
    return placed
