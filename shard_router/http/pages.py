"""The web pages: plain files that call the HTTP API."""

from importlib.resources import files

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Route

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    # Whatever a player's text holds, it can run nothing and load nothing.
    "content-security-policy": "default-src 'self'; img-src 'self' data:; base-uri 'none';"
    " form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


def page_routes(with_console: bool) -> list[BaseRoute]:
    paths = {"/boards/{leaderboard}": "board.html"}
    scripts = ["style.css", "common.js", "board.js"]
    if with_console:
        paths["/console"] = "console.html"
        scripts += "console.js", "chart.js", "player.js"
    paths |= {f"/static/{name}": name for name in scripts}

    async def home(_: Request) -> Response:
        return RedirectResponse("console" if with_console else "docs")

    return [Route("/", home), *(_file_route(path, name) for path, name in paths.items())]


def _file_route(path: str, name: str) -> Route:
    content = (files("shard_router") / "web" / name).read_bytes()

    async def respond(_: Request) -> Response:
        return Response(content, 200, _HEADERS, _TYPES[name.rpartition(".")[2]])

    return Route(path, respond)
