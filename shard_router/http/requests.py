"""From a path, a query and a JSON body to a request message."""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any
from urllib.parse import parse_qsl, unquote_to_bytes

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message
from starlette.requests import Request

from rankband import limits
from rankband.errors import InvalidArgument, ResourceExhausted, quoted
from rankband.model.rules import check_at_most
from shard_router.http.fields import FloatLiteral, message_of

PATH_FIELDS = {"leaderboard": "leaderboard", "player": "player_id"}
_TRUTH = {"true": True, "1": True, "false": False, "0": False}


class TooLarge(ResourceExhausted):
    pass


@cache
def parameters_of(request_type: Descriptor) -> dict[str, FieldDescriptor]:
    """The fields that a URL can set. Those of `board` go by their own names."""
    fields = list(request_type.fields)
    if board := request_type.fields_by_name.get("board"):
        assert board.message_type is not None
        fields += board.message_type.fields
    return {field.name: field for field in fields if field.message_type is None}


async def read_body(request: Request, most_bytes: int) -> bytearray:
    too_large = TooLarge(f"the body is over the limit of {most_bytes:,} bytes")
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most_bytes:
            raise too_large
    return body


def parse_body(body: bytes | bytearray, most_values: int) -> dict[str, Any]:
    try:
        text = body.decode(json.detect_encoding(body), "surrogatepass")
        if len(text) > most_values and _has_more_values(text, most_values):
            raise InvalidArgument(f"the body has more than {most_values:,} JSON values")
        fields = _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f"the body is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise InvalidArgument("the body must be a JSON object")
    return fields


def build_request(
    request_type: Descriptor, path: Mapping[str, str], query: bytes, body: dict[str, Any]
) -> Message:
    """`path` is still percent-encoded."""
    try:
        pairs = parse_qsl(query.decode(), keep_blank_values=True, errors="strict") if query else []
        for name, raw in path.items():
            # An id left out of the path may be in the query, where `..` is no step upwards.
            if raw:
                pairs.append((PATH_FIELDS[name], unquote_to_bytes(raw.encode("latin-1")).decode()))
    except UnicodeDecodeError:
        raise InvalidArgument("the URL is not UTF-8") from None
    known = parameters_of(request_type)
    for name, text in pairs:
        if (field := known.get(name)) is None:
            raise InvalidArgument(f"parameter {quoted(name)} is none of {', '.join(known)}")
        fields = body if field.containing_type is request_type else body.setdefault("board", {})
        value = _TRUTH.get(text.lower(), text) if field.type == field.TYPE_BOOL else text
        if field.is_repeated and isinstance(fields.setdefault(name, []), list):
            fields[name].append(value)
        elif not isinstance(fields, dict) or fields.setdefault(name, value) != value:
            raise InvalidArgument(f"{name} is given twice")
    return message_of(request_type, body)


def _has_more_values(text: str, most: int) -> bool:
    """Without parsing, which can take thirty times the text's size and seconds."""

    def values_in(part: str) -> int:
        return part.count(",") + part.count("[") + part.count("{")

    if values_in(text) <= most:
        return False
    # Those inside strings do not count. A value and its name have four quotation marks at most.
    parts = text.replace("\\\\", "").replace('\\"', "").split('"', 4 * most)
    return values_in("".join(parts[::2])) > most


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Also stops an endless list before protobuf's slow parser meets it."""
    for name, value in pairs:
        if type(value) is list:
            check_at_most(quoted(name), len(value), limits.BATCH_EVENTS)
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("an object has a field twice")
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_float=FloatLiteral)
