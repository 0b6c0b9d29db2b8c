"""A request from its fields in protobuf's JSON mapping.

protobuf's own parser takes longer over an event than the ledger does. Fields that need no more
than a check of their type go to the message's constructor instead. Whatever is unusual or wrong is
left to the parser, so that it alone decides what that means, but for whole numbers.

Over HTTP, this gives 1.2 times the rate of single submits, and 1.6 times that of batches of 500.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import cache, partial
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.json_format import ParseDict, ParseError
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from rankband.errors import InvalidArgument, quoted

# The name and text of each score that was written with a point or an exponent.
type _Doubts = list[tuple[str, str]]

_MESSAGE_CHARACTERS = 300
_MOST_DIGITS = 20
_WHOLE = {
    FieldDescriptor.CPPTYPE_INT32,
    FieldDescriptor.CPPTYPE_INT64,
    FieldDescriptor.CPPTYPE_UINT32,
    FieldDescriptor.CPPTYPE_UINT64,
    FieldDescriptor.CPPTYPE_ENUM,
}
# The last is protobuf's answer to a name that holds half a surrogate pair.
_REFUSALS = ParseError, ValueError, TypeError, OverflowError, SystemError
# These count units of 10^-decimals.
_SCORES = {"points", "score", "bounds"}
# In much of the world that is a number of thousands.
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.000")
_class_of = cache(GetMessageClass)


class FloatLiteral(float):
    """A JSON number with a point or an exponent. A float has too few digits for an int64."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text


class ScoreWithPoint(InvalidArgument):
    """On a leaderboard with decimals, 100.00 could mean 100 units or 10,000.

    On any other it can only mean 100, and `request` stands.
    """

    def __init__(self, name: str, text: str, request: Message) -> None:
        super().__init__(
            f"{name} takes an integer without a point or an exponent, not {quoted(text)}, since"
            " the leaderboard has decimals: with 2 of them, write 12.50 as 1250"
        )
        self.request = request


def message_of(kind: Descriptor, fields: dict[str, Any]) -> Message:
    try:
        return _class_of(kind)(**_arguments(kind, fields))
    except (KeyError, *_REFUSALS):
        return parsed_by_protobuf(kind, fields)


def parsed_by_protobuf(kind: Descriptor, fields: Any) -> Message:
    doubts: _Doubts = []
    exact = _with_exact_numbers(doubts, kind, fields)
    try:
        request: Message = ParseDict(exact, _class_of(kind)())
    except _REFUSALS as error:
        why = str(error).split("\n")[0].encode(errors="replace").decode()
        raise InvalidArgument(why[:_MESSAGE_CHARACTERS]) from None
    if doubts:
        raise ScoreWithPoint(*doubts[0], request)
    return request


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


def _with_exact_numbers(doubts: _Doubts, kind: Descriptor, fields: Any) -> Any:
    """protobuf reads "9007199254740993.0" through a float, and `true` or 3.7 as an enum's value."""
    if not isinstance(fields, dict):
        return fields
    exact = dict(fields)
    for name, field in _fields_with_whole_numbers(kind).items():
        if (given := fields.get(name)) is not None:
            convert: Callable[[Any], Any] = partial(_exact, doubts, name, field)
            if field.message_type:
                convert = partial(_with_exact_numbers, doubts, field.message_type)
            exact[name] = list(map(convert, given)) if isinstance(given, list) else convert(given)
    return exact


def _exact(doubts: _Doubts, name: str, field: FieldDescriptor, value: Any) -> Any:
    is_enum = field.enum_type is not None
    if not (isinstance(value, float | bool) or (isinstance(value, str) and not is_enum)):
        return value
    text = value if isinstance(value, str) else getattr(value, "text", None) or json.dumps(value)
    if isinstance(value, str) and _THOUSANDS.fullmatch(text):
        raise InvalidArgument(f"{name} is ambiguous as {quoted(text)}; write it without a point")
    with suppress(InvalidOperation):
        number = Decimal(text)
        # The digits first, or an exponent could ask for a billion of them.
        is_small = number.is_finite() and (not number or number.adjusted() < _MOST_DIGITS)
        if is_small and " " not in text and number == number.to_integral_value():
            if number and field.name in _SCORES and not set(text).isdisjoint(".eE"):
                doubts.append((name, text))
            return int(number)
    wanted = "a name or its number" if is_enum else "a whole number within its range"
    raise InvalidArgument(f"{name} takes {wanted}, not {quoted(text)}")


@cache
def _fields_with_whole_numbers(kind: Descriptor) -> dict[str, FieldDescriptor]:
    return {
        name: field
        for field in kind.fields
        if field.cpp_type in _WHOLE
        or (field.message_type and _fields_with_whole_numbers(field.message_type))
        for name in (field.name, field.json_name)
    }
