"""A leaderboard's rules: checked, with defaults filled in, and in the form the code uses."""

import unicodedata
import zoneinfo
from dataclasses import dataclass
from functools import cache
from typing import Any
from zlib import crc32

from rankband import limits
from rankband.errors import InvalidArgument, Unimplemented, quoted
from rankband.model.keys import KeyFormat
from rankband.v1 import admin_pb2 as pb

ALL_TIME = "all"
# No stored standing depends on these.
CHANGEABLE_RULES = ("ties", "public")
_UNSUPPORTED_RULES = ("grace", "season_start", "season_days", "regions", "tiers")


class Leaderboard:
    """One incarnation of a leaderboard: a new one of the same name has another `id`."""

    def __init__(self, id: int, incarnation: bytes, rules: pb.Leaderboard) -> None:
        self.id = id
        self.incarnation = incarnation
        self.rules = rules
        self.name = rules.id
        self.public = rules.public
        self.partitions = rules.partitions
        self.shares_ties = rules.ties == pb.TIES_SHARED
        self.has_subscore = rules.HasField("subscore_order")
        self.key_format = KeyFormat(
            rules.order == pb.ORDER_HIGH_FIRST,
            rules.subscore_order == pb.ORDER_HIGH_FIRST if self.has_subscore else None,
        )

    def partition_of(self, player: bytes) -> int:
        # Stored rows depend on this function.
        return crc32(player) % self.partitions


@dataclass(frozen=True, slots=True)
class Board:
    """One ranking of a leaderboard."""

    id: int
    leaderboard_id: int
    period: str


def complete_rules(given: pb.Leaderboard) -> pb.Leaderboard:
    """Checks rules and fills in their defaults, so that equal rules compare equal."""
    check_name("leaderboard.id", given.id)
    for field, _ in given.ListFields():
        if field.name in _UNSUPPORTED_RULES:
            raise Unimplemented(f"leaderboard.{field.name} is not supported yet")
    for period in given.periods:
        if _enum("periods", pb.Period, period) != pb.PERIOD_ALL_TIME:
            raise Unimplemented("leaderboard.periods: only all-time boards are supported yet")
    check_at_most("leaderboard.decimals", given.decimals, limits.DECIMALS)
    check_at_most("leaderboard.partitions", given.partitions, limits.PARTITIONS)
    if given.time_zone and given.time_zone not in _time_zones():
        raise InvalidArgument(
            f"leaderboard.time_zone {quoted(given.time_zone)} is not an IANA zone"
            " such as Europe/Paris"
        )
    has_subscore = given.HasField("subscore_order")
    return pb.Leaderboard(
        id=given.id,
        operator=_enum("operator", pb.Operator, given.operator),
        order=_enum("order", pb.Order, given.order),
        subscore_order=(
            _enum("subscore_order", pb.Order, given.subscore_order) if has_subscore else None
        ),
        ties=_enum("ties", pb.Ties, given.ties),
        periods=[pb.PERIOD_ALL_TIME],
        time_zone=given.time_zone or "UTC",
        decimals=given.decimals,
        public=given.public,
        partitions=given.partitions or 1,
    )


def differing_rules(one: pb.Leaderboard, other: pb.Leaderboard) -> list[str]:
    ours, theirs = dict(one.ListFields()), dict(other.ListFields())
    return sorted(f.name for f in ours.keys() | theirs.keys() if ours.get(f) != theirs.get(f))


def check_name(field: str, name: str) -> None:
    """For names that operators choose, and that appear in logs."""
    check_id(field, name.encode())
    if any(unicodedata.category(character) == "Cc" for character in name):
        raise InvalidArgument(f"{field} {quoted(name)} must not hold control characters")


def check_id(field: str, value: bytes) -> bytes:
    if not 0 < len(value) <= limits.ID_BYTES:
        raise InvalidArgument(f"{field} must be 1 to {limits.ID_BYTES} bytes, not {len(value):,}")
    return value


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
