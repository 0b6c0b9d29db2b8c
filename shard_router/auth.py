"""Who is calling, and what they may do."""

from collections.abc import Callable, Iterable
from typing import Any

from rankband.errors import PermissionDenied, Unauthenticated, quoted
from rankband.model.access import NOBODY, ApiKey, Role, digest_of

_REMEMBERED_HEADERS = 1_000


class KeyRing:
    def __init__(self) -> None:
        self._by_digest: dict[bytes, ApiKey] = {}
        # Headers already found good, so that a call costs no hash.
        self._by_header: dict[str, ApiKey] = {}

    def replace(self, keys: Iterable[ApiKey]) -> None:
        self._by_digest = {key.digest: key for key in keys}
        self._by_header = {}

    def key_for(self, authorization: str | None) -> ApiKey:
        """A wrong key is refused even where none is needed, so that the mistake shows."""
        if authorization is None:
            return NOBODY
        if (key := self._by_header.get(authorization)) is not None:
            return key
        scheme, _, secret = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthenticated("the authorization header must read `Bearer KEY`")
        if (key := self._by_digest.get(digest_of(secret.strip()))) is None:
            raise Unauthenticated("the key is wrong or has been revoked")
        if len(self._by_header) < _REMEMBERED_HEADERS:
            self._by_header[authorization] = key
        return key


def require(role: Role, needed: Role) -> None:
    if role >= needed:
        return
    wanted = f"this call needs a key with the {needed.name.lower()} role"
    if role is Role.NONE:
        raise Unauthenticated(f"{wanted}, sent as `authorization: Bearer KEY`")
    raise PermissionDenied(f"{wanted}; this key has the {role.name.lower()} role")


def require_within_limit(key: ApiKey, request: Any, is_open: Callable[[str], bool]) -> None:
    """For a key that is limited to some leaderboards. `is_open` ones need no key for this call."""
    for name in leaderboards_in(request):
        if not name:
            raise PermissionDenied(
                "this key is limited to some leaderboards, so a call must name one"
            )
        if name not in key.leaderboards and not is_open(name):
            raise PermissionDenied(f"this key is limited to other leaderboards than {quoted(name)}")


def leaderboards_in(request: Any) -> list[str]:
    """An empty name stands for all of them."""
    fields = request.DESCRIPTOR.fields_by_name
    if "boards" in fields:
        return [board.leaderboard for board in request.boards]
    named = request.board.leaderboard if "board" in fields else getattr(request, "leaderboard", "")
    return [named if isinstance(named, str) else named.id]
