"""Who is calling, and what they may do."""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any

from rankband.clock import Clock
from rankband.errors import PermissionDenied, Unauthenticated, quoted
from rankband.ledger.catalog.feed import Erasures
from rankband.model.access import NOBODY, ApiKey, Role, covers, digest_of
from rankband.v1 import admin_pb2
from shard_router.tokens import TokenChecker, is_token

# These may name no leaderboard even with a limited key, since they list only what it covers.
LISTINGS = admin_pb2.ListLeaderboardsRequest, admin_pb2.GetStatusRequest
_REMEMBERED_HEADERS = 1_000
_REMEMBERED_TOKENS = 20_000


class KeyRing:
    def __init__(self, clock: Clock) -> None:
        self._clock, self._tokens = clock, TokenChecker()
        self._by_digest: dict[bytes, ApiKey] = {}
        self._by_id: dict[str, ApiKey] = {}
        # Headers already found good, so that a call costs no hash.
        self._by_header: dict[str, ApiKey] = {}
        self._by_token_header = OrderedDict[str, ApiKey]()

    def replace(self, keys: Iterable[ApiKey]) -> None:
        self._by_id = {key.id: key for key in keys}
        self._by_digest = {key.digest: key for key in self._by_id.values()}
        self._by_header, self._by_token_header = {}, OrderedDict()

    def note_erasures(self, erasures: Erasures) -> None:
        self._tokens.note(erasures, self._clock())
        self._by_token_header.clear()

    def key_for(self, authorization: str | None) -> ApiKey:
        """A wrong key is refused even where none is needed, so that the mistake shows."""
        if authorization is None:
            return NOBODY
        key = (
            self._by_header.get(authorization)
            or self._by_token_header.get(authorization)
            or self._find(authorization)
        )
        if key.expires_at and key.expires_at <= self._clock():
            raise Unauthenticated(f"the {'token' if key.player else 'key'} has expired")
        return key

    def _find(self, authorization: str) -> ApiKey:
        scheme, _, secret = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthenticated("the authorization header must read `Bearer KEY`")
        if key := self._by_digest.get(digest_of(secret := secret.strip())):
            if len(self._by_header) < _REMEMBERED_HEADERS:
                self._by_header[authorization] = key
        elif is_token(secret):
            key = self._tokens.key_for(secret, self._by_id)
            # Padded with spaces, one token could fill the cache with large headers.
            if len(authorization) == len(f"Bearer {secret}"):
                self._by_token_header[authorization] = key
                if len(self._by_token_header) > _REMEMBERED_TOKENS:
                    self._by_token_header.popitem(last=False)
        else:
            raise Unauthenticated("the key is wrong or has been revoked")
        return key


def require(role: Role, needed: Role) -> None:
    if role >= needed:
        return
    wanted = f"this call needs a key with the {needed.name.lower()} role"
    if role is Role.NONE:
        raise Unauthenticated(f"{wanted}, sent as `authorization: Bearer KEY`")
    raise PermissionDenied(f"{wanted}; this key has the {role.name.lower()} role")


def require_right_to(player: bytes, key: ApiKey) -> None:
    """For a player's events and friends. A read key ships in frontends, so it has none."""
    if not key.player:
        require(key.role, Role.WRITE)
    elif key.player != player:
        raise PermissionDenied("this token is another player's")


def require_within_limit(key: ApiKey, request: Any, is_open: Callable[[str], bool]) -> None:
    """For a key that is limited to some leaderboards. `is_open` ones need no key for this call."""
    for name in leaderboards_in(request):
        if not name:
            if isinstance(request, LISTINGS):
                continue
            raise PermissionDenied(
                "this key is limited to some leaderboards, so a call must name one"
            )
        if not (covers(key.leaderboards, name) or is_open(name)):
            raise PermissionDenied(f"this key is limited to other leaderboards than {quoted(name)}")


def leaderboards_in(request: Any) -> list[str]:
    """An empty name stands for all of them."""
    fields = request.DESCRIPTOR.fields_by_name
    if "boards" in fields:
        return [board.leaderboard for board in request.boards]
    named = request.board.leaderboard if "board" in fields else getattr(request, "leaderboard", "")
    return [named if isinstance(named, str) else named.id]
