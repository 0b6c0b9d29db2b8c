"""Rules as TOML's values. The keys and their types are those of the `Leaderboard` message."""

import difflib
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor
from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from rankband import limits
from rankband.clock import set_time, to_datetime
from rankband.errors import InvalidArgument, quoted
from rankband.model.completion import check_time_zone
from rankband.model.rules import check_at_most
from rankband.v1 import admin_pb2 as pb
from rankband_cli.values import (
    format_duration,
    format_score,
    in_zone,
    parse_duration,
    parse_score,
    parse_time,
)

type Table = dict[str, Any]

_SCORE = pb.Tier.DESCRIPTOR.fields_by_name["score"]
# Scores and times are read by these.
_UNITS = "decimals", "score_format", "time_zone"
# As everywhere else on the command line.
_SHORT_WORDS = {"all-time": "all"}
_SECONDS = re.compile(r"[0-9]{1,11}(\.[0-9]{1,6})?s")
_PLAIN: dict[int, tuple[Any, str]] = {
    FieldDescriptor.TYPE_BOOL: ((bool,), "true or false"),
    FieldDescriptor.TYPE_STRING: ((str,), "text in quotes"),
    FieldDescriptor.TYPE_UINT32: ((int,), "a whole number"),
    FieldDescriptor.TYPE_DOUBLE: ((int, Decimal), "a number"),
}


def is_timed(rules: pb.Leaderboard) -> bool:
    return rules.score_format == pb.SCORE_FORMAT_DURATION


def words_of(enum: EnumDescriptor) -> dict[int, str]:
    """ORDER_HIGH_FIRST is high-first."""
    unset, *values = enum.values
    prefix = unset.name.removesuffix("UNSPECIFIED")
    words = {one.number: one.name.removeprefix(prefix).lower().replace("_", "-") for one in values}
    return {number: _SHORT_WORDS.get(word, word) for number, word in words.items()}


def table_of(rules: pb.Leaderboard) -> Table:
    """The fields that are set, without the id."""

    def value_of(field: FieldDescriptor, value: Any) -> Any:
        if field is _SCORE and (rules.decimals or is_timed(rules)):
            return format_score(value, rules.decimals, is_timed(rules))
        if field.enum_type:
            return words_of(field.enum_type)[value]
        if isinstance(value, Timestamp):
            return to_datetime(value.ToMicroseconds())
        if isinstance(value, Duration):
            return _duration_text(value)
        return fields_of(value) if isinstance(value, Message) else value

    def fields_of(message: Message) -> Table:
        return {
            field.name: (
                [value_of(field, one) for one in value]
                if field.is_repeated
                else value_of(field, value)
            )
            for field, value in message.ListFields()
        }

    return {name: value for name, value in fields_of(rules).items() if name != "id"}


def _duration_text(duration: Duration) -> str:
    """The API takes some that are finer or longer than the command line's."""
    with suppress(InvalidArgument):
        if not duration.nanos and parse_duration(text := format_duration(duration.seconds)):
            return text
    return duration.ToJsonString()


def rules_from(id: str, table: object) -> pb.Leaderboard:
    """As they are given. `complete_rules` checks what they mean."""
    if not isinstance(table, dict):
        raise InvalidArgument("must be a table of rules")
    if "id" in table:
        raise InvalidArgument("has no key `id`: the table's name is the id")
    given = {name: table[name] for name in _UNITS if name in table}
    units = pb.Leaderboard(**_fields(pb.Leaderboard.DESCRIPTOR, given, pb.Leaderboard()))
    check_at_most("decimals", units.decimals, limits.DECIMALS)
    units.time_zone = units.time_zone or "UTC"
    check_time_zone(units.time_zone)
    return pb.Leaderboard(id=id, **_fields(pb.Leaderboard.DESCRIPTOR, table, units))


def _fields(
    kind: Descriptor, table: Mapping[str, Any], units: pb.Leaderboard, within: str = ""
) -> Table:
    fields: Table = {}
    for name, value in table.items():
        if (field := kind.fields_by_name.get(name)) is None:
            alike = difflib.get_close_matches(name[:64], list(kind.fields_by_name), 1)
            hint = f"; did you mean {within}{alike[0]}?" if alike else ""
            raise InvalidArgument(f"there is no rule {quoted(within + name)}{hint}")
        path = within + name
        if not field.is_repeated:
            fields[name] = _value(field, value, units, path)
        elif isinstance(value, list):
            fields[name] = [_value(field, one, units, path) for one in value]
        else:
            raise InvalidArgument(f"{path} must be a list, in [ ]")
    for choice in kind.oneofs:
        if len(given := [one.name for one in choice.fields if one.name in fields]) > 1:
            raise InvalidArgument(f"{within[:-1]} takes only one of {' and '.join(given)}")
    return fields


def _value(field: FieldDescriptor, value: Any, units: pb.Leaderboard, path: str) -> Any:
    if field.message_type and field.message_type.file is pb.DESCRIPTOR:
        if not isinstance(value, dict):
            raise InvalidArgument(f"{path} takes a table")
        return _fields(field.message_type, value, units, f"{path}.")
    try:
        if field is _SCORE:
            return parse_score(str(value), units.decimals, is_duration=is_timed(units))
        if field.enum_type:
            return _choice(field.enum_type, value)
        if field.message_type is Timestamp.DESCRIPTOR:
            return _moment(value, ZoneInfo(units.time_zone))
        if field.message_type is Duration.DESCRIPTOR:
            return _duration(str(value))
        return _plain(field, value)
    except InvalidArgument as error:
        raise InvalidArgument(f"{path}: {error}") from None


def _choice(enum: EnumDescriptor, value: object) -> int:
    words, given = words_of(enum), str(value).replace("_", "-")
    for number, word in words.items():
        if word == _SHORT_WORDS.get(given, given):
            return number
    raise InvalidArgument(f"{quoted(str(value))} is none of {', '.join(words.values())}")


def _moment(value: object, zone: ZoneInfo) -> Timestamp:
    if not isinstance(value, date):
        value = parse_time(str(value))
    moment = value if isinstance(value, datetime) else datetime.combine(value, time.min)
    set_time(stamp := Timestamp(), in_zone(moment, zone))
    return stamp


def _duration(text: str) -> Duration:
    duration = Duration()
    if _SECONDS.fullmatch(text):
        duration.FromMicroseconds(int(Decimal(text[:-1]).scaleb(6)))
    else:
        duration.FromSeconds(parse_duration(text))
    return duration


def _plain(field: FieldDescriptor, value: Any) -> Any:
    types, wanted = _PLAIN[field.type]
    if type(value) not in types:
        raise InvalidArgument(f"{quoted(str(value))} is not {wanted}")
    if field.type == field.TYPE_UINT32 and not 0 <= value < 2**32:
        raise InvalidArgument(f"{quoted(str(value))} is outside 0 to {2**32 - 1}")
    return float(Decimal(value)) if field.type == field.TYPE_DOUBLE else value
