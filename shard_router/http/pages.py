"""The web pages: plain files that call the HTTP API."""

from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Route

_FOLDER = Path(__file__).parents[1] / "web"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    # Whatever a player's text holds, it can run nothing and load nothing.
    "content-security-policy": "default-src 'self'; img-src 'self' data:; base-uri 'none';"
    " form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


def page_routes(with_console: bool) -> list[BaseRoute]:
    pages = {"/boards/{leaderboard}": "board.html"}
    if with_console:
        pages["/console"] = "console.html"
    assets = {
        file.relative_to(_FOLDER).as_posix(): _response(file)
        for file in _FOLDER.rglob("*")
        if file.suffix in (".css", ".js")
    }

    async def home(_: Request) -> Response:
        return RedirectResponse("console" if with_console else "docs")

    async def asset(request: Request) -> Response:
        if response := assets.get(request.path_params["name"]):
            return response
        raise HTTPException(404)

    return [
        Route("/", home),
        Route("/static/{name:path}", asset),
        *(Route(path, _response(_FOLDER / name), methods=["GET"]) for path, name in pages.items()),
        *(Route(f"{path}/", _without_last_slash) for path in (*pages, "/docs")),
    ]


def _response(file: Path) -> Response:
    return Response(file.read_bytes(), 200, _HEADERS, _TYPES[file.suffix])


async def _without_last_slash(request: Request) -> Response:
    """Relative, so that it holds behind a proxy that adds a prefix."""
    name, query = request.scope["path"].split("/")[-2], request.scope["query_string"]
    return RedirectResponse(f"../{name}?{query.decode('latin-1')}".removesuffix("?"))
