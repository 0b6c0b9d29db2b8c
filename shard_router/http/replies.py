"""A reply in protobuf's JSON mapping.

protobuf's own converter asks what kind each field is for every message anew, which takes far longer
than reading a page. This asks once for each type.
"""

import json
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

_Convert = Callable[[Any], Any]

_AS_THEY_ARE = {
    FieldDescriptor.TYPE_STRING,
    FieldDescriptor.TYPE_BOOL,
    FieldDescriptor.TYPE_INT32,
    FieldDescriptor.TYPE_UINT32,
    # None of ours is infinite or NaN.
    FieldDescriptor.TYPE_DOUBLE,
}
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


def as_json(message: Message) -> bytes:
    return _encode(_converter(message.DESCRIPTOR)(message)).encode()


def by_protobuf(message: Message) -> Any:
    return MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )


@cache
def _converter(kind: Descriptor) -> _Convert:
    if kind.full_name == "google.protobuf.Timestamp":
        return lambda moment: moment.ToJsonString()
    # The rest are not worth it.
    if not kind.file.name.endswith("/leaderboard.proto") or len(kind.fields) < 2:
        return by_protobuf
    names = [field.name for field in kind.fields]
    values_of = attrgetter(*names)
    optional = [field.name for field in kind.fields if field.has_presence]
    converted = [(one.name, how) for one in kind.fields if (how := _field_converter(one))]

    def convert(message: Any) -> dict[str, Any]:
        fields = dict(zip(names, values_of(message), strict=True))
        for name in optional:
            if not message.HasField(name):
                del fields[name]
        for name, how in converted:
            if name in fields:
                fields[name] = how(fields[name])
        return fields

    return convert


def _field_converter(field: FieldDescriptor) -> _Convert | None:
    if field.type in _AS_THEY_ARE:
        return list if field.is_repeated else None
    assert field.message_type or field.type == field.TYPE_INT64, field.full_name
    how = _converter(field.message_type) if field.message_type else str
    return (lambda values: list(map(how, values))) if field.is_repeated else how
