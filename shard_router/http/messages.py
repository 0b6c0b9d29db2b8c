"""HTTP's requests and responses, and the response that tells of an error."""

import hashlib
import json
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass

from rankband.errors import RankbandError, ResourceExhausted

# Headers are kept as they are sent, so that those of most replies are put together only once.
JSON = b"content-type: application/json\r\n"
PRIVATE = b"cache-control: no-store\r\nx-content-type-options: nosniff\r\n"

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
_RETRY = b"retry-after: 1\r\n"
_ADVICE = {401: b"www-authenticate: Bearer\r\n", 429: _RETRY, 503: _RETRY}


class TooLarge(ResourceExhausted):
    pass


@dataclass(slots=True)
class Request:
    verb: bytes
    # Both still percent-encoded, so that an escaped slash stays within its id.
    path: bytes
    query: bytes
    # The first of each name, which is in lower case.
    headers: dict[bytes, bytes]
    authorization: str | None
    # As its connection was judged on the request's arrival.
    has_key: bool
    # Takes the most bytes that it may have, and raises TooLarge beyond that.
    read_body: Callable[[int], Awaitable[bytearray]]


@dataclass(slots=True)
class Response:
    code: int
    headers: bytes
    # A stream must have its first part ready, and no part may be empty.
    body: bytes | AsyncGenerator[bytes] = b""


def text_type(kind: str) -> bytes:
    return f"content-type: text/{kind}; charset=utf-8\r\n".encode()


def tag_of(content: bytes) -> bytes:
    return b'"%b"' % hashlib.blake2b(content, digest_size=12).hexdigest().encode()


def tagged_response(request: Request, headers: bytes, content: bytes, tag: bytes) -> Response:
    """Without the content, if the caller has it already."""
    headers = b"%betag: %b\r\n" % (headers, tag)
    if tag in request.headers.get(b"if-none-match", b""):
        return Response(304, headers)
    return Response(200, headers, content)


def error_response(error: RankbandError, headers: bytes = PRIVATE, code: int = 0) -> Response:
    code = code or _code_of(error)
    return Response(code, headers + _ADVICE.get(code, b"") + JSON, error_json(error, code))


def error_json(error: RankbandError, code: int = 0) -> bytes:
    fields = {"code": code or _code_of(error), "status": error.status, "message": str(error)}
    return json.dumps({"error": fields}).encode()


def _code_of(error: RankbandError) -> int:
    return 413 if isinstance(error, TooLarge) else _CODES.get(error.status, 500)
