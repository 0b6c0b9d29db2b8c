"""The HTTP endpoints: status codes, caching, CORS and server-sent events around the API's calls."""

import hashlib
import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

from cachetools import LRUCache, cached
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import BaseRoute, Route
from starlette.types import Receive, Scope, Send

from rankband import limits, metrics
from rankband.errors import NotFound, Overloaded, RankbandError, Unimplemented
from rankband.model.access import Role
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.admission import Room
from shard_router.api import Api, Method
from shard_router.http.openapi import documentation_routes
from shard_router.http.pages import page_routes
from shard_router.http.replies import as_json
from shard_router.http.requests import TooLarge, build_request, parse_body, read_body
from shard_router.http.routes import HttpRoute, routes_of
from shard_router.tokens import is_token
from shard_router.transport.keyless import KeylessGate

_JSON = "application/json"
_CACHED_JSON_BYTES = 16 << 20
_CODES = {
    "INVALID_ARGUMENT": 400,
    "OUT_OF_RANGE": 400,
    "FAILED_PRECONDITION": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ALREADY_EXISTS": 409,
    "ABORTED": 409,
    "RESOURCE_EXHAUSTED": 429,
    "UNIMPLEMENTED": 501,
    "UNAVAILABLE": 503,
}
_PRIVATE = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
_OPEN = _PRIVATE | {"access-control-allow-origin": "*"}
_SHARED = _OPEN | {
    # Not s-maxage, which forbids a shared cache to serve anything stale (RFC 9111, 5.2.2.10).
    "cache-control": "public, max-age=1, stale-if-error=600",
    "vary": "Authorization",
    "access-control-expose-headers": "ETag",
}
# A page on another origin may read what its player's token gets, but never what a key does.
_FOR_A_TOKEN = _OPEN | {"access-control-expose-headers": "Retry-After"}
_PREFLIGHT = _OPEN | {
    "access-control-allow-methods": "GET, POST",
    "access-control-allow-headers": (
        "authorization, content-type, if-none-match, last-event-id, cache-control"
    ),
    "access-control-max-age": "86400",
}


def api_routes(api: Api, gate: KeylessGate) -> list[BaseRoute]:
    api.router.on_forgetting.append(_encoded_as_json.cache_clear)
    routes: list[BaseRoute] = []
    for route in routes_of(api):
        endpoint = _Endpoint(api, gate, route)
        verbs = [route.verb, "OPTIONS"] if endpoint.is_read else [route.verb]
        # A player's id comes last, so its slashes need not be escaped.
        path = route.path.replace("{player}", "{player:path}")
        routes.append(Route(path, endpoint, methods=verbs))
    return routes + documentation_routes(api) + page_routes(api.router.backends.topology.me.writes)


class _Endpoint:
    def __init__(self, api: Api, gate: KeylessGate, route: HttpRoute) -> None:
        self._api, self._gate = api, gate
        self._route = route
        self._method = api.methods[route.call]
        self.is_read = self._method.least_role is Role.NONE

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (await self._respond(Request(scope, receive)))(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        if request.method == "OPTIONS":
            return Response(status_code=204, headers=_PREFLIGHT)
        authorization = request.headers.get("authorization")
        headers = _PRIVATE
        if self.is_read and authorization is None:
            headers = _OPEN
        elif self.is_read and is_token((authorization or "").rpartition(" ")[2]):
            headers = _FOR_A_TOKEN
        try:
            return await self._answer(request, authorization, headers)
        except RankbandError as error:
            is_hidden = headers is _OPEN and error.status == "UNAUTHENTICATED"
            return error_response(error, _PRIVATE if is_hidden else headers)
        except ClientDisconnect:
            # Nobody is there to read it, and it is no refusal.
            return Response(status_code=204)

    async def _answer(
        self, request: Request, authorization: str | None, headers: dict[str, str]
    ) -> Response:
        api, is_known = self._api, self._gate.is_known(authorization)
        room = self._method.room if is_known else self._gate.room_for(authorization)
        try:
            body = await self._body_of(request, authorization, room)
            if not (taken := room.enter(len(body) + len(request.scope["query_string"]))):
                raise Overloaded
        except RankbandError as error:
            metrics.count_error(self._route.call, error)
            raise
        try:
            method, asked = self._decode(request, body)
            descriptor = method.descriptor
            if descriptor.server_streaming:
                replies = api.stream(method, asked, authorization)
                return await _stream(descriptor.output_type, replies, request.method, headers)
            reply = await (api if is_known else self._gate).call(method, asked, authorization)
        finally:
            room.free += taken
        if isinstance(reply, bytes) and isinstance(asked, pb.GetTopRequest):
            content, tag = _encoded_as_json(descriptor.output_type, reply)
        else:
            if isinstance(reply, bytes):
                reply = GetMessageClass(descriptor.output_type).FromString(reply)
            content, tag = as_json(reply), ""
        if headers is _OPEN and isinstance(asked, pb.GetTopRequest):
            headers = _SHARED | {"etag": tag or _tag_of(content)}
            if headers["etag"] in request.headers.get("if-none-match", ""):
                return Response(status_code=304, headers=headers)
        return Response(content, 200, headers, _JSON)

    async def _body_of(self, request: Request, authorization: str | None, room: Room) -> bytearray:
        if self._route.verb != "POST":
            return bytearray()
        # Before the body, so that a stranger cannot make the router take a large one in.
        await self._api.admit(self._method, authorization)
        room.check()
        return await read_body(request, limits.READ_BYTES if self.is_read else limits.MESSAGE_BYTES)

    def _decode(self, request: Request, body: bytearray) -> tuple[Method, Message]:
        method, query = self._method, request.scope["query_string"]
        most_values = limits.READ_JSON_VALUES if self.is_read else limits.JSON_VALUES
        try:
            fields = parse_body(body, most_values) if body else {}
            if self._route.call == "SubmitScore" and "events" in fields:
                method = self._api.methods["SubmitScores"]
            kind = method.descriptor.input_type
            return method, build_request(kind, request.path_params, query, fields)
        except RankbandError as error:
            metrics.count_error(method.descriptor.name, error)
            raise


def error_response(
    error: RankbandError, headers: dict[str, str] = _PRIVATE, code: int = 0
) -> Response:
    code = code or (413 if isinstance(error, TooLarge) else _CODES.get(error.status, 500))
    headers = dict(headers)
    if code == 401:
        headers["www-authenticate"] = "Bearer"
    elif code in (429, 503):
        headers["retry-after"] = "1"
    return Response(_error_json(error, code), code, headers, _JSON)


def routing_error(verb: str, problem: HTTPException) -> Response:
    if problem.status_code != 405:
        return error_response(NotFound("there is no such path; /docs lists them"))
    response = error_response(Unimplemented(f"this path does not take {verb}"), code=405)
    response.headers.update(problem.headers or {})
    return response


async def _stream(
    reply_type: Descriptor,
    updates: AsyncGenerator[bytes | None],
    verb: str,
    headers: dict[str, str],
) -> Response:
    # The first is awaited here, so that a refusal is an ordinary error.
    events, kind = _as_events(reply_type, await anext(updates), updates), "text/event-stream"
    if verb == "HEAD":
        await updates.aclose()
        return Response(None, 200, headers, kind)
    return StreamingResponse(events, 200, headers | {"x-accel-buffering": "no"}, kind)


async def _as_events(
    reply_type: Descriptor, first: bytes | None, updates: AsyncGenerator[bytes | None]
) -> AsyncIterator[bytes]:
    def event(update: bytes | None) -> bytes:
        if update is None:
            return b": nothing new\n\n"
        return b"data: %b\n\n" % _encoded_as_json(reply_type, update)[0]

    async with aclosing(updates):
        try:
            yield event(first)
            async for update in updates:
                yield event(update)
        except RankbandError as error:
            yield b"event: error\ndata: %b\n\n" % _error_json(error, _CODES.get(error.status, 500))


@cached(LRUCache(_CACHED_JSON_BYTES, lambda found: 2 * len(found[0])))
def _encoded_as_json(kind: Descriptor, encoded: bytes) -> tuple[bytes, str]:
    """A top is converted once for all who ask. With its ETag."""
    content = as_json(GetMessageClass(kind).FromString(encoded))
    return content, _tag_of(content)


def _tag_of(content: bytes) -> str:
    return f'"{hashlib.blake2b(content, digest_size=12).hexdigest()}"'


def _error_json(error: RankbandError, code: int) -> bytes:
    return json.dumps(
        {"error": {"code": code, "status": error.status, "message": str(error)}}
    ).encode()
