"""Who is calling, and what they may do."""

from collections.abc import Iterable

from rankband.errors import PermissionDenied, Unauthenticated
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
