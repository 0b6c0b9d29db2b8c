"""Which handler a request goes to."""

import re
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

from rankband.errors import NotFound, Unimplemented
from shard_router.http.messages import PRIVATE, Request, Response, error_response


class Route(NamedTuple):
    # GET stands for HEAD too.
    verb: str
    # `{leaderboard}` is one segment. Any other blank comes last, so its slashes need no escaping.
    path: str
    # Takes the request, and then what fills each blank, still percent-encoded.
    handle: Callable[..., Awaitable[Response]]


class RouteTable:
    def __init__(self, routes: Iterable[Route]) -> None:
        """They are tried in order."""
        self.by_path: dict[str, dict[bytes, Callable[..., Awaitable[Response]]]] = {}
        for verb, path, handle in routes:
            verbs = [b"GET", b"HEAD"] if verb == "GET" else [verb.encode()]
            self.by_path.setdefault(path, {}).update(dict.fromkeys(verbs, handle))
        self._matchers = [(_pattern(path).fullmatch, one) for path, one in self.by_path.items()]

    def answer(self, request: Request) -> Awaitable[Response]:
        path = request.path
        for match, handlers in self._matchers:
            if found := match(path):
                if handle := handlers.get(request.verb):
                    return handle(request, *found.groups())
                return _wrong_verb(request.verb, handlers)
        return not_found()


async def not_found() -> Response:
    return error_response(NotFound("there is no such path; /docs lists them"))


async def _wrong_verb(verb: bytes, allowed: Iterable[bytes]) -> Response:
    error = Unimplemented(f"this path does not take {verb.decode()}")
    return error_response(error, PRIVATE + b"allow: %b\r\n" % b", ".join(allowed), 405)


def _pattern(path: str) -> re.Pattern[bytes]:
    pattern = re.escape(path).replace(r"\{leaderboard\}", "([^/]+)")
    return re.compile(re.sub(r"\\{\w+\\}$", "(.*)", pattern).encode())
