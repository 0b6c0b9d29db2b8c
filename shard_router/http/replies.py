"""A reply in protobuf's JSON mapping.

protobuf's own converter asks what kind each field is for every message anew, which takes far longer
than reading a page. This writes a function for each type, as `dataclasses` does.
"""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache
from typing import Any

import orjson
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

_Convert = Callable[[Any], Any]

_AS_THEY_ARE = {
    FieldDescriptor.TYPE_STRING,
    FieldDescriptor.TYPE_BOOL,
    FieldDescriptor.TYPE_INT32,
    FieldDescriptor.TYPE_UINT32,
    # None of ours is infinite or NaN.
    FieldDescriptor.TYPE_DOUBLE,
}
# Up to here, which is in 2106, a float holds a time to within half a microsecond.
_EXACT_SECONDS = 1 << 32
_from_seconds = datetime.fromtimestamp


def as_json(message: Message) -> bytes:
    return orjson.dumps(_converter(message.DESCRIPTOR)(message), option=orjson.OPT_UTC_Z)


def by_protobuf(message: Message) -> Any:
    return MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )


@cache
def _converter(kind: Descriptor) -> _Convert:
    """Its source holds nothing but the names of fields in our own protos."""
    if kind.full_name == "google.protobuf.Timestamp":
        return _moment
    # The rest are not worth it.
    if not kind.file.name.endswith("/leaderboard.proto"):
        return by_protobuf
    scope: dict[str, Any] = {}
    items, optional = [], []
    for field in kind.fields:
        name, value = field.name, f"message.{field.name}"
        if how := _value_converter(field):
            scope[f"_{name}"] = how
            value = (
                f"[_{name}(one) for one in {value}[:]]"
                if field.is_repeated
                else f"_{name}({value})"
            )
        elif field.is_repeated:
            value += "[:]"
        if field.has_presence:
            optional += [
                f"if message.HasField({name!r}): fields[{name!r}] = {value}",
                f"else: del fields[{name!r}]",
            ]
        # An optional field has a place here only to keep the order.
        items.append(f"{name!r}: {None if field.has_presence else value}")
    lines = "def convert(message):", f"fields = {{{', '.join(items)}}}", *optional, "return fields"
    exec("\n    ".join(lines), scope)
    convert: _Convert = scope["convert"]
    return convert


def _value_converter(field: FieldDescriptor) -> _Convert | None:
    if field.type in _AS_THEY_ARE:
        return None
    if field.enum_type:
        return {value.number: value.name for value in field.enum_type.values}.__getitem__
    assert field.message_type or field.type == field.TYPE_INT64, field.full_name
    return _converter(field.message_type) if field.message_type else str


def _moment(moment: Timestamp) -> datetime | str:
    seconds, nanos = moment.seconds, moment.nanos
    if not 0 <= seconds < _EXACT_SECONDS:
        return moment.ToJsonString()
    at = _from_seconds(seconds + nanos / 1e9, UTC)
    # orjson writes six decimals or none, where protobuf would write three if those do.
    if nanos % 1_000_000 or not nanos:
        return at
    return at.isoformat(timespec="milliseconds").replace("+00:00", "Z")
