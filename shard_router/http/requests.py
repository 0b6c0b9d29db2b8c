"""From a path, a query and a JSON body to a request message."""

import json
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any
from urllib.parse import parse_qsl, unquote_to_bytes

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from rankband import limits
from rankband.errors import InvalidArgument, quoted
from rankband.model.rules import check_at_most
from shard_router.http.fields import FloatLiteral, message_of

PATH_FIELDS = {"leaderboard": "leaderboard", "player": "player_id"}
_TRUTH = {"true": True, "1": True, "false": False, "0": False}
_REMEMBERED_URLS, _REMEMBERED_URL_BYTES = 1_024, 512


@cache
def parameters_of(request_type: Descriptor) -> dict[str, FieldDescriptor]:
    """The fields that a URL can set. Those of `board` go by their own names."""
    fields = list(request_type.fields)
    if board := request_type.fields_by_name.get("board"):
        assert board.message_type is not None
        fields += board.message_type.fields
    return {field.name: field for field in fields if field.message_type is None}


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
    request_type: Descriptor,
    query: bytes,
    body: dict[str, Any],
    leaderboard: bytes = b"",
    player: bytes = b"",
) -> Any:
    """The last two are from the path, and still percent-encoded."""
    request: Any
    try:
        if body or len(query) + len(leaderboard) > _REMEMBERED_URL_BYTES:
            request = _message_of(request_type, query, leaderboard, body)
        else:
            request = remembered_url(request_type, query, leaderboard)()
        # An id left out of the path may be in the query, where `..` is no step upwards.
        if player:
            player_id = _unquoted(player)
            if request.player_id not in ("", player_id):
                raise InvalidArgument("player_id is given twice")
            request.player_id = player_id
    except UnicodeDecodeError:
        raise InvalidArgument("the URL is not UTF-8") from None
    return request


@lru_cache(_REMEMBERED_URLS)
def remembered_url(request_type: Descriptor, query: bytes, leaderboard: bytes) -> Callable[[], Any]:
    """Makes copies of its request. A game's URLs differ in little but the player."""
    encoded = _message_of(request_type, query, leaderboard, {}).SerializeToString()
    return partial(GetMessageClass(request_type).FromString, encoded)


def _unquoted(segment: bytes) -> str:
    return (unquote_to_bytes(segment) if b"%" in segment else segment).decode()


def _message_of(
    request_type: Descriptor, query: bytes, leaderboard: bytes, body: dict[str, Any]
) -> Message:
    pairs = parse_qsl(query.decode(), keep_blank_values=True, errors="strict") if query else []
    if leaderboard:
        pairs.append(("leaderboard", _unquoted(leaderboard)))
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
