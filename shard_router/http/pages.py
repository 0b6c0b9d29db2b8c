"""The web pages: plain files that call the HTTP API."""

from collections.abc import Awaitable, Mapping
from functools import partial
from pathlib import Path
from urllib.parse import quote

from swagger_ui_bundle import swagger_ui_path

from shard_router.http.messages import Request, Response, tag_of, tagged_response, text_type
from shard_router.http.routing import Route, not_found

_FOLDER = Path(__file__).parents[1] / "web"
_SWAGGER_FILES = "swagger-ui.css", "swagger-ui-bundle.js"
_TYPES = {".html": "html", ".css": "css", ".js": "javascript"}
_HEADERS = (
    # Whatever a player's text holds, it can run nothing and load nothing.
    b"content-security-policy: default-src 'self'; img-src 'self' data:; base-uri 'none';"
    b" form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'\r\n"
    b"referrer-policy: no-referrer\r\n"
    b"x-content-type-options: nosniff\r\n"
    b"cache-control: no-cache\r\n"
)


class _File:
    def __init__(self, path: Path) -> None:
        self._headers, self._content = _HEADERS + text_type(_TYPES[path.suffix]), path.read_bytes()
        self._tag = tag_of(self._content)

    async def send(self, request: Request, *_: bytes) -> Response:
        return tagged_response(request, self._headers, self._content, self._tag)


def page_routes(with_console: bool) -> list[Route]:
    pages = {"/boards/{leaderboard}": "board.html"}
    if with_console:
        pages["/console"] = "console.html"
    assets = {
        file.relative_to(_FOLDER).as_posix().encode(): _File(file)
        for file in _FOLDER.rglob("*")
        if file.suffix in (".css", ".js")
    }
    swagger = {name.encode(): _File(Path(swagger_ui_path, name)) for name in _SWAGGER_FILES}

    async def home(_: Request) -> Response:
        return _redirect(b"console" if with_console else b"docs")

    return [
        Route("GET", "/", home),
        Route("GET", "/static/{name}", partial(_one_of, assets)),
        Route("GET", "/docs/assets/{path}", partial(_one_of, swagger)),
        *(Route("GET", path, _File(_FOLDER / name).send) for path, name in pages.items()),
        *(Route("GET", f"{path}/", _without_last_slash) for path in (*pages, "/docs")),
    ]


def _one_of(files: Mapping[bytes, _File], request: Request, name: bytes) -> Awaitable[Response]:
    return files[name].send(request) if name in files else not_found()


async def _without_last_slash(request: Request, *_: bytes) -> Response:
    name = request.path.split(b"/")[-2]
    return _redirect((b"../%b?%b" % (name, request.query)).removesuffix(b"?"))


def _redirect(url: bytes) -> Response:
    """`url` is relative, so that it holds behind a proxy that adds a prefix."""
    return Response(307, b"location: %b\r\n" % quote(url, ":/%?=@[]!$&'()*+,;").encode())
