"""A leaderboard's rules: checked, with defaults filled in, and in the form the code uses."""

import unicodedata
import zoneinfo
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any
from zlib import crc32

from rankband import limits
from rankband.clock import DAY_US, LEEWAY_US, SECOND_US
from rankband.errors import InvalidArgument, quoted
from rankband.model import periods
from rankband.model.keys import KeyFormat
from rankband.model.tiers import check_tiers, tier_finder
from rankband.v1 import admin_pb2 as pb

# No stored standing depends on these.
CHANGEABLE_RULES = ("ties", "public", "grace", "tiers", "regions")
_DEFAULT_GRACE_SECONDS = 15 * 60
_FURTHEST_PULL_US = 400 * DAY_US
KIND_OF_PERIOD = {
    pb.PERIOD_ALL_TIME: periods.ALL_TIME,
    pb.PERIOD_DAILY: periods.DAILY,
    pb.PERIOD_WEEKLY: periods.WEEKLY,
    pb.PERIOD_MONTHLY: periods.MONTHLY,
    pb.PERIOD_SEASON: periods.SEASON,
}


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
        self.key_format = KeyFormat(
            rules.order == pb.ORDER_HIGH_FIRST,
            rules.subscore_order == pb.ORDER_HIGH_FIRST if self.has_subscore else None,
        )
        self.high_first = rules.order == pb.ORDER_HIGH_FIRST
        self.regions = frozenset(rules.regions)
        self.tier_of = tier_finder(rules.tiers, self.high_first)
        self.grace_us = rules.grace.ToMicroseconds()
        self.rollovers = rollovers
        first = (
            rules.season_start.ToMicroseconds() if rules.HasField("season_start") else created_at
        )
        self.calendar = periods.Calendar(
            [KIND_OF_PERIOD[period] for period in rules.periods],
            zoneinfo.ZoneInfo(rules.time_zone),
            [(1, first), *rollovers],
            rules.season_days,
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

    def partition_of(self, player: bytes) -> int:
        # Stored rows depend on this function.
        return crc32(player) % self.partitions

    def server_of(self, player: bytes) -> int:
        return self.servers[self.partition_of(player)]

    def by_partition(self, players: Iterable[bytes]) -> dict[int, list[bytes]]:
        shares: dict[int, list[bytes]] = {}
        for player in players:
            shares.setdefault(self.partition_of(player), []).append(player)
        return shares


def complete_rules(given: pb.Leaderboard) -> pb.Leaderboard:
    """Checks rules and fills in their defaults, so that equal rules compare equal."""
    check_name("leaderboard.id", given.id)
    check_at_most("leaderboard.decimals", given.decimals, limits.DECIMALS)
    check_at_most("leaderboard.partitions", given.partitions, limits.PARTITIONS)
    check_time_zone(given.time_zone or "UTC")
    rules = pb.Leaderboard(
        id=given.id,
        operator=_enum("operator", pb.Operator, given.operator),
        order=_enum("order", pb.Order, given.order),
        ties=_enum("ties", pb.Ties, given.ties),
        time_zone=given.time_zone or "UTC",
        decimals=given.decimals,
        public=given.public,
        partitions=given.partitions or 1,
    )
    if given.HasField("subscore_order"):
        rules.subscore_order = _enum("subscore_order", pb.Order, given.subscore_order)
    _complete_periods(given, rules)
    check_at_most("leaderboard.regions", len(given.regions), limits.REGIONS)
    for region in given.regions:
        check_name("leaderboard.regions", region)
        check_at_most("bytes in a region's name", len(region.encode()), limits.REGION_BYTES)
    check_tiers(given.tiers, rules.order == pb.ORDER_HIGH_FIRST)
    for tier in given.tiers:
        check_name("a tier's name", tier.name)
    if len(set(given.regions)) < len(given.regions):
        raise InvalidArgument("leaderboard.regions names a region twice")
    rules.regions.extend(given.regions)
    rules.tiers.extend(given.tiers)
    return rules


def _complete_periods(given: pb.Leaderboard, rules: pb.Leaderboard) -> None:
    kinds = [_enum("periods", pb.Period, period) for period in given.periods]
    if len(set(kinds)) < len(kinds):
        raise InvalidArgument("leaderboard.periods names a kind twice")
    rules.periods.extend(kinds or [pb.PERIOD_ALL_TIME])

    if given.HasField("grace"):
        grace = given.grace.ToMicroseconds()
        if not 0 <= grace <= limits.GRACE_DAYS * DAY_US:
            raise InvalidArgument(f"leaderboard.grace must be 0 to {limits.GRACE_DAYS} days")
        rules.grace.FromMicroseconds(grace)
    elif rules.periods != [pb.PERIOD_ALL_TIME]:
        rules.grace.FromSeconds(_DEFAULT_GRACE_SECONDS)

    has_start = given.HasField("season_start")
    if (has_start or given.season_days) and pb.PERIOD_SEASON not in kinds:
        raise InvalidArgument("season_start and season_days need PERIOD_SEASON among the periods")
    check_at_most("leaderboard.season_days", given.season_days, limits.SEASON_DAYS)
    rules.season_days = given.season_days
    if has_start:
        start = given.season_start.seconds * SECOND_US + given.season_start.nanos // 1000
        if not periods.EARLIEST <= start < periods.LATEST - 100 * 366 * DAY_US:
            raise InvalidArgument("leaderboard.season_start must be in the years 2 to 9798")
        rules.season_start.FromMicroseconds(start)


def differing_rules(one: pb.Leaderboard, other: pb.Leaderboard) -> list[str]:
    ours, theirs = dict(one.ListFields()), dict(other.ListFields())
    return sorted(f.name for f in ours.keys() | theirs.keys() if ours.get(f) != theirs.get(f))


def check_time_zone(name: str) -> None:
    if name not in _time_zones():
        raise InvalidArgument(
            f"leaderboard.time_zone {quoted(name)} is not an IANA zone such as Europe/Paris"
        )


def check_name(field: str, name: str) -> None:
    """For names that operators choose, and that appear in logs."""
    check_id(field, name.encode())
    if any(unicodedata.category(character) == "Cc" for character in name):
        raise InvalidArgument(f"{field} {quoted(name)} must not hold control characters")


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


def _enum(field: str, enum: Any, value: int) -> Any:
    if value not in enum.values():
        raise InvalidArgument(f"leaderboard.{field} {value} is none of {', '.join(enum.keys())}")
    return value or 1


@cache
def _time_zones() -> frozenset[str]:
    # "localtime" is whatever this machine is set to, so routers could disagree on it.
    return frozenset(zoneinfo.available_timezones() - {"localtime"})
