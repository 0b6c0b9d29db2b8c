"""A request from its fields in protobuf's JSON mapping.

protobuf's own parser takes longer over an event than the ledger does. Fields that need no more
than a check of their type go to the message's constructor instead. Whatever is unusual or wrong is
left to the parser, so that it alone decides what that means.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.json_format import ParseDict, ParseError
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from rankband.errors import InvalidArgument

_MESSAGE_CHARACTERS = 300
# The last is protobuf's answer to a name that holds half a surrogate pair.
_REFUSALS = ParseError, ValueError, TypeError, OverflowError, SystemError


def message_of(kind: Descriptor, fields: dict[str, Any]) -> Message:
    with suppress(KeyError, *_REFUSALS):
        return GetMessageClass(kind)(**_arguments(kind, fields))
    return parsed_by_protobuf(kind, fields)


def parsed_by_protobuf(kind: Descriptor, fields: Any) -> Message:
    _check_enums(kind, fields)
    try:
        return ParseDict(fields, GetMessageClass(kind)())
    except _REFUSALS as error:
        why = str(error).split("\n")[0].encode(errors="replace").decode()
        raise InvalidArgument(why[:_MESSAGE_CHARACTERS]) from None


def _arguments(kind: Descriptor, fields: dict[str, Any]) -> dict[str, Any]:
    """Raises KeyError for what is unusual."""
    usual, arguments = _usual_fields(kind), {}
    for given, value in fields.items():
        name, convert = usual[given, type(value)]
        arguments[name] = convert(value) if convert else value
    if len(arguments) < len(fields):
        raise KeyError("a field is there under both its names")
    return arguments


@cache
def _usual_fields(kind: Descriptor) -> dict[tuple[str, type], tuple[str, Any]]:
    """By either name and the JSON value's type: the field's own name, and its conversion."""
    usual: dict[tuple[str, type], tuple[str, Any]] = {}
    for field in kind.fields:
        if field.containing_oneof and len(field.containing_oneof.fields) > 1:
            continue
        conversions = _conversions(field)
        if field.is_repeated:
            conversions = {list: partial(_each, conversions)}
        for given, convert in conversions.items():
            usual[field.name, given] = usual[field.json_name, given] = field.name, convert
    return usual


def _conversions(field: FieldDescriptor) -> dict[type, Callable[[Any], Any] | None]:
    if field.type == field.TYPE_STRING:
        return {str: None}
    if field.type == field.TYPE_BOOL:
        return {bool: None}
    if field.type in (field.TYPE_INT64, field.TYPE_UINT32):
        return {int: None, str: _whole_number}
    if not (inner := field.message_type):
        return {}
    if inner.full_name == "google.protobuf.Timestamp":
        return {str: lambda text: ParseDict(text, GetMessageClass(inner)())}
    return {dict: partial(_arguments, inner)} if inner.file.package == "rankband.v1" else {}


def _whole_number(text: str) -> int:
    if str(number := int(text)) != text:
        raise KeyError(text)
    return number


def _each(conversions: dict[type, Any], values: list[Any]) -> list[Any]:
    return [convert(one) if (convert := conversions[type(one)]) else one for one in values]


def _check_enums(kind: Descriptor, fields: Any) -> None:
    """protobuf would read `true` as an enum's first value, and 3.7 as its third."""
    for name, field in _fields_with_enums(kind).items() if isinstance(fields, dict) else ():
        given = fields.get(name)
        for value in given if isinstance(given, list) else [given]:
            if field.message_type:
                _check_enums(field.message_type, value)
            elif isinstance(value, bool) or (isinstance(value, float) and not value.is_integer()):
                raise InvalidArgument(f"{name} takes a name or its number, not {json.dumps(value)}")


@cache
def _fields_with_enums(kind: Descriptor) -> dict[str, FieldDescriptor]:
    return {
        name: field
        for field in kind.fields
        if field.enum_type or (field.message_type and _fields_with_enums(field.message_type))
        for name in (field.name, field.json_name)
    }
