"""A leaderboard's rules in the form that the code uses, and the checks of names and sizes."""

import unicodedata
import zoneinfo
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple
from zlib import crc32

from rankband import limits
from rankband.clock import DAY_US, LEEWAY_US, SECOND_US
from rankband.errors import InvalidArgument, quoted
from rankband.model import periods
from rankband.model.groups import EVERYONE, NO_GROUP, Grouping, NamedGroups
from rankband.model.keys import KeyFormat
from rankband.model.leagues import League
from rankband.model.schedules import Schedule
from rankband.model.tiers import tier_finder
from rankband.v1 import admin_pb2 as pb

_FURTHEST_PULL_US = 400 * DAY_US
KIND_OF_PERIOD = {
    pb.PERIOD_ALL_TIME: periods.ALL_TIME,
    pb.PERIOD_DAILY: periods.DAILY,
    pb.PERIOD_WEEKLY: periods.WEEKLY,
    pb.PERIOD_MONTHLY: periods.MONTHLY,
    pb.PERIOD_SEASON: periods.SEASON,
    pb.PERIOD_ROUND: periods.ROUND,
}


class Amendments(NamedTuple):
    """What has been done to a leaderboard's times since its creation, besides seasons."""

    # When each kind of period was added.
    added: Mapping[str, int] = {}
    # The start and the end of each round that a rollover has ended.
    ended_rounds: Sequence[tuple[int, int]] = ()
    # The latest horizon of an earlier `keep_events`.
    pruned_before: int | None = None


class Leaderboard:
    """One incarnation of a leaderboard: a new one of the same name has another `id`."""

    def __init__(
        self,
        id: int,
        incarnation: bytes,
        rules: pb.Leaderboard,
        created_at: int = 0,
        rollovers: Sequence[tuple[int, int]] = (),
        servers: Sequence[int] = (),
        amendments: Amendments = Amendments(),  # noqa: B008 (it is immutable)
    ) -> None:
        self.id = id
        self.incarnation = incarnation
        self.rules = rules
        self.created_at = created_at
        self.name = rules.id
        self.public = rules.public
        self.partitions = rules.partitions
        # The number of the ledger server that holds each partition.
        self.servers = servers or [0] * rules.partitions
        self.partitions_by_server: dict[int, list[int]] = {}
        for partition, server in enumerate(self.servers):
            self.partitions_by_server.setdefault(server, []).append(partition)
        self.shares_ties = rules.ties == pb.TIES_SHARED
        self.has_subscore = rules.HasField("subscore_order")
        self.league = League(rules.league) if rules.HasField("league") else None
        self.names_groups = rules.grouping > pb.GROUPING_NONE
        self.grouping = self.league or (NamedGroups() if self.names_groups else Grouping())
        self.has_groups = self.names_groups or self.league is not None
        self.needs_group = self.has_groups and rules.grouping != pb.GROUPING_BESIDE_GLOBAL
        self.everyone = self.grouping.named(EVERYONE) if self.names_groups else NO_GROUP
        self.has_totals = rules.group_totals
        self.has_seats = bool(self.league or rules.join_required or rules.max_attempts)
        self.key_format = KeyFormat(
            rules.order == pb.ORDER_HIGH_FIRST,
            rules.subscore_order == pb.ORDER_HIGH_FIRST if self.has_subscore else None,
            self.has_groups,
        )
        self.high_first = rules.order == pb.ORDER_HIGH_FIRST
        self.regions = frozenset(rules.regions)
        self.has_homes = rules.region_rule == pb.REGION_RULE_HOME
        self.tier_of = tier_finder(rules.tiers, self.high_first)
        self.grace_us = rules.grace.ToMicroseconds()
        self.rollovers = rollovers
        first = (
            rules.season_start.ToMicroseconds() if rules.HasField("season_start") else created_at
        )
        self.amendments = amendments
        self.keep_us = rules.keep_events.ToMicroseconds()
        self.may_be_pruned = bool(self.keep_us) or amendments.pruned_before is not None
        zone, schedule = zoneinfo.ZoneInfo(rules.time_zone), None
        if rules.HasField("schedule"):
            schedule = Schedule(rules.schedule, zone, created_at, dict(amendments.ended_rounds))
        kinds = [KIND_OF_PERIOD[period] for period in rules.periods]
        self.calendar = periods.Calendar(
            kinds, zone, [(1, first), *rollovers], rules.season_days, schedule
        )

    def has_season_from_the_future(self, now: int) -> bool:
        """Whether the last season was begun by a clock that was ahead.

        Years ahead, it is likelier that the clock has lost its setting now, and nothing may move.
        """
        if periods.SEASON not in self.calendar.kinds:
            return False
        is_planned = self.rules.HasField("season_start")
        first = self.rules.season_start.ToMicroseconds() if is_planned else None
        if first is not None and (not self.rollovers or first >= now - len(self.rollovers)):
            return False
        begun_at = self.rollovers[-1][1] if self.rollovers else self.created_at
        return LEEWAY_US < begun_at - now < _FURTHEST_PULL_US

    def horizon(self, now: int) -> int:
        """An event that was played before this may have been pruned, so a repeat cannot be told."""
        horizon = now - self.keep_us if self.keep_us else limits.INT64_MIN
        if (earlier := self.amendments.pruned_before) is None:
            return horizon
        # A clock that was ahead must not shut out the present.
        return max(horizon, min(earlier, now - limits.KEEP_EVENTS_SECONDS * SECOND_US))

    def partition_of(self, player: bytes) -> int:
        # Stored rows depend on this function.
        return crc32(player) % self.partitions

    def server_of(self, player: bytes) -> int:
        return self.servers[self.partition_of(player)]

    def partition_of_member(self, member: bytes) -> int:
        return self.partition_of(self.grouping.player_of(member))

    def by_partition(self, members: Iterable[bytes]) -> dict[int, list[bytes]]:
        shares: dict[int, list[bytes]] = {}
        for member in members:
            shares.setdefault(self.partition_of_member(member), []).append(member)
        return shares


def check_name(field: str, name: str) -> None:
    """For names that operators choose, and that appear in logs."""
    check_id(field, name.encode())
    if any(unicodedata.category(character) == "Cc" for character in name):
        raise InvalidArgument(f"{field} {quoted(name)} must not hold control characters")


def check_group(field: str, name: str) -> bytes:
    # Only what is unusual needs the slow check.
    if not name.isprintable():
        check_name(field, name)
    return check_id(field, name.encode())


def check_id(field: str, value: bytes) -> bytes:
    if not 0 < len(value) <= limits.ID_BYTES:
        raise InvalidArgument(f"{field} must be 1 to {limits.ID_BYTES} bytes, not {len(value):,}")
    return value


def check_ids(field: str, given: Sequence[str]) -> list[bytes]:
    """Each once, in the order given."""
    check_at_most(field, len(given), limits.BATCH_PLAYERS)
    ids = list(map(str.encode, given))
    if ids and not (all(ids) and max(map(len, ids)) <= limits.ID_BYTES):
        for index, id in enumerate(ids):
            check_id(f"{field}[{index}]", id)
    return list(dict.fromkeys(ids))


def check_at_most(field: str, value: int, limit: int) -> None:
    if value > limit:
        raise InvalidArgument(f"{field}: {value:,} is over the limit of {limit:,}")
