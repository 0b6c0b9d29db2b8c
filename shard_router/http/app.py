"""The HTTP endpoints: caching, CORS and server-sent events around the API's calls."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from cachetools import FIFOCache
from google.protobuf.descriptor import Descriptor
from google.protobuf.message_factory import GetMessageClass

from rankband import limits, metrics
from rankband.errors import Overloaded, RankbandError
from rankband.model.access import Role
from rankband.v1 import admin_pb2
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.admission import Room
from shard_router.api import Api
from shard_router.auth import leaderboards_in
from shard_router.http.fields import ScoreWithPoint
from shard_router.http.messages import (
    JSON,
    PRIVATE,
    Request,
    Response,
    error_json,
    error_response,
    tag_of,
    tagged_response,
    text_type,
)
from shard_router.http.openapi import documentation_routes
from shard_router.http.pages import page_routes
from shard_router.http.replies import as_json
from shard_router.http.requests import build_request, parse_body, remembered_url
from shard_router.http.routes import HttpRoute, routes_of
from shard_router.http.routing import Route
from shard_router.tokens import is_token
from shard_router.transport.keyless import KeylessGate

_CACHED_JSON_BYTES = 16 << 20
# What an entry takes beside its bytes.
_OVERHEAD_BYTES = 512
_ANY_ORIGIN = b"access-control-allow-origin: *\r\n"
_OPEN = PRIVATE + _ANY_ORIGIN
_SHARED = _ANY_ORIGIN + (
    # Not s-maxage, which forbids a shared cache to serve anything stale (RFC 9111, 5.2.2.10).
    b"cache-control: public, max-age=1, stale-if-error=600\r\n"
    b"x-content-type-options: nosniff\r\n"
    b"vary: Authorization\r\n"
    b"access-control-expose-headers: ETag\r\n"
)
# A page on another origin may read what its player's token gets, but never what a key does.
_FOR_A_TOKEN = _OPEN + b"access-control-expose-headers: Retry-After\r\n"
_PREFLIGHT = _OPEN + (
    b"access-control-allow-methods: GET, POST\r\n"
    b"access-control-allow-headers:"
    b" authorization, content-type, if-none-match, last-event-id, cache-control\r\n"
    b"access-control-max-age: 86400\r\n"
)
_EVENTS = text_type("event-stream") + b"x-accel-buffering: no\r\n"


def api_routes(api: Api, gate: KeylessGate) -> list[Route]:
    converted = _Converted(_CACHED_JSON_BYTES)
    api.router.on_forgetting += converted.clear, remembered_url.cache_clear
    routes = []
    for route in routes_of(api):
        endpoint = _Endpoint(api, gate, route, converted)
        routes.append(Route(route.verb, route.path, endpoint.answer))
        if endpoint.is_read:
            routes.append(Route("OPTIONS", route.path, _preflight))
    return routes + documentation_routes(api) + page_routes(api.router.backends.topology.me.writes)


class _Converted(FIFOCache[tuple[Descriptor, bytes], tuple[bytes, bytes]]):
    """From an encoded reply to its JSON and ETag, so that a top is converted once for all."""

    @staticmethod
    def getsizeof(value: tuple[bytes, bytes]) -> int:
        """Its key is no longer than its JSON."""
        return 2 * len(value[0]) + _OVERHEAD_BYTES

    def __missing__(self, key: tuple[Descriptor, bytes]) -> tuple[bytes, bytes]:
        # A copy, since orjson leaves its result in a buffer of 4 KiB or more.
        content = bytes(memoryview(as_json(GetMessageClass(key[0]).FromString(key[1]))))
        found = content, tag_of(content)
        if self.getsizeof(found) <= self.maxsize:
            self[key] = found
        return found


async def _preflight(*_: object) -> Response:
    return Response(204, _PREFLIGHT)


class _Endpoint:
    def __init__(
        self, api: Api, gate: KeylessGate, route: HttpRoute, converted: _Converted
    ) -> None:
        self._api, self._gate, self._converted = api, gate, converted
        self._call, self._has_body = route.call, route.verb == "POST"
        self._method = method = api.methods[route.call]
        self._reply_type = method.descriptor.output_type
        self._is_stream = method.descriptor.server_streaming
        self.is_read = method.least_role is Role.NONE
        self._most_values = limits.READ_JSON_VALUES if self.is_read else limits.JSON_VALUES

    async def answer(self, request: Request, *ids: bytes) -> Response:
        api, method, authorization = self._api, self._method, request.authorization
        headers, room, taken = PRIVATE, method.room, 0
        if not request.has_key:
            room = self._gate.room_for(authorization)
            if self.is_read and authorization is None:
                headers = _OPEN
            elif self.is_read and is_token((authorization or "").rpartition(" ")[2]):
                headers = _FOR_A_TOKEN
        try:
            try:
                body = await self._body_of(request, room) if self._has_body else b""
                if not (taken := room.enter(len(body) + len(request.query))):
                    raise Overloaded
                fields = parse_body(body, self._most_values) if body else {}
                if "events" in fields and self._call == "SubmitScore":
                    method = api.methods["SubmitScores"]
                try:
                    asked = build_request(method.descriptor.input_type, request.query, fields, *ids)
                except ScoreWithPoint as doubt:
                    if await self._has_decimals(asked := doubt.request, authorization):
                        raise
                # They take many times the message's memory.
                del fields
            except RankbandError as error:
                metrics.count_error(method.descriptor.name, error)
                raise
            if self._is_stream:
                updates = api.stream(method, asked, authorization)
                # The first is awaited here, so that a refusal is an ordinary error.
                return Response(200, headers + _EVENTS, self._events(await anext(updates), updates))
            reply = await (api if request.has_key else self._gate).call(
                method, asked, authorization
            )
        except RankbandError as error:
            is_hidden = headers is _OPEN and error.status == "UNAUTHENTICATED"
            return error_response(error, PRIVATE if is_hidden else headers)
        finally:
            room.free += taken
        if not isinstance(reply, bytes):
            content, tag = as_json(reply), b""
        elif self._call == "GetTop":
            content, tag = self._converted[self._reply_type, reply]
        else:
            content, tag = as_json(GetMessageClass(self._reply_type).FromString(reply)), b""
        if headers is _OPEN and self._call == "GetTop":
            return tagged_response(request, _SHARED + JSON, content, tag or tag_of(content))
        return Response(200, headers + JSON, content)

    async def _body_of(self, request: Request, room: Room) -> bytearray:
        # Before the body, so that a stranger cannot make the router take a large one in.
        await self._api.admit(self._method, request.authorization)
        room.check()
        return await request.read_body(limits.READ_BYTES if self.is_read else limits.MESSAGE_BYTES)

    async def _has_decimals(self, asked: Any, authorization: str | None) -> bool:
        if isinstance(asked, admin_pb2.CreateLeaderboardRequest):
            return bool(asked.leaderboard.decimals)
        api, [name] = self._api, leaderboards_in(asked)
        if (known := api.router.catalog.by_name.get(name)) and not known.rules.decimals:
            return False
        # As a call, which tells nothing to a stranger, and finds a leaderboard that is new.
        question = pb.GetFormatRequest(leaderboard=name)
        found: Any = await api.call(api.methods["GetFormat"], question, authorization)
        return bool(found.decimals)

    async def _events(
        self, first: bytes | None, updates: AsyncGenerator[bytes | None]
    ) -> AsyncGenerator[bytes]:
        def event(update: bytes | None) -> bytes:
            if update is None:
                return b": nothing new\n\n"
            return b"data: %b\n\n" % self._converted[self._reply_type, update][0]

        async with aclosing(updates):
            try:
                yield event(first)
                async for update in updates:
                    yield event(update)
            except RankbandError as error:
                yield b"event: error\ndata: %b\n\n" % error_json(error)
