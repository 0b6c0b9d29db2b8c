"""Player tokens: JWTs that a key signs, so that one player's device can read."""

import time
from collections import Counter, OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace

import jwt

from rankband import limits
from rankband.clock import DAY_US, SECOND_US, set_time
from rankband.errors import InvalidArgument, Overloaded, Unauthenticated
from rankband.ledger.catalog.feed import Erasures
from rankband.ledger.players.blocklist import digests
from rankband.model.access import ApiKey, Role
from rankband.model.rules import check_id
from rankband.v1 import leaderboard_pb2 as pb

_ALGORITHM = "HS256"
_DEFAULT_LIFETIME_SECONDS = 3_600
_LONGEST_LIFETIME_US = limits.TOKEN_DAYS * DAY_US
_LIMITED_PLAYERS = 100_000


def is_token(secret: str) -> bool:
    """By its shape alone. Every JWT begins with these letters, and no generated key does."""
    return secret.startswith("eyJ") and secret.count(".") == 2


def create_token(
    request: pb.CreatePlayerTokenRequest, key: ApiKey, now: int
) -> pb.CreatePlayerTokenResponse:
    check_id("player_id", request.player_id.encode())
    seconds = (
        request.lifetime.seconds if request.HasField("lifetime") else _DEFAULT_LIFETIME_SECONDS
    )
    if not 0 < seconds * SECOND_US <= _LONGEST_LIFETIME_US:
        raise InvalidArgument(f"lifetime must be from a second to {limits.TOKEN_DAYS} days")
    expires_at = min(now + seconds * SECOND_US, key.expires_at or limits.INT64_MAX) // SECOND_US
    # With its fraction, to tell it from an erasure in the same second.
    claims = {"sub": request.player_id, "iat": now / SECOND_US, "exp": expires_at}
    reply = pb.CreatePlayerTokenResponse(
        token=jwt.encode(claims, _signer(key), _ALGORITHM, {"kid": key.id})
    )
    set_time(reply.expires_at, expires_at * SECOND_US)
    return reply


def _signer(key: ApiKey) -> jwt.Key:
    return jwt.Key.from_secret(key.signing_key, _ALGORITHM)


class TokenChecker:
    def __init__(self) -> None:
        self._hash_keys: list[bytes] = []
        # By the digest of a player's id.
        self._erased_at: dict[bytes, int] = {}

    def note(self, erasures: Erasures, now: int) -> None:
        self._hash_keys, oldest = erasures.hash_keys, now - _LONGEST_LIFETIME_US
        known = self._erased_at | erasures.times
        # One that was made by a clock far ahead must not shut the player out until then.
        latest = now + limits.FUTURE_SECONDS * SECOND_US
        self._erased_at = {one: min(at, latest) for one, at in known.items() if at >= oldest}

    def key_for(self, token: str, keys_by_id: Mapping[str, ApiKey]) -> ApiKey:
        """What the token may do. The caller compares `expires_at` with the service's clock."""
        with suppress(jwt.InvalidTokenError):
            if key := keys_by_id.get(jwt.get_unverified_header(token).get("kid", "")):
                times: jwt.types.Options = {"verify_exp": False, "verify_iat": False}
                claims = jwt.decode(token, _signer(key), [_ALGORITHM], times)
                player = claims["sub"].encode()
                if round(claims["iat"] * SECOND_US) > self._last_erasure(player):
                    expires_at = claims["exp"] * SECOND_US
                    return replace(key, role=Role.READ, expires_at=expires_at, player=player)
        raise Unauthenticated("the token is wrong, or its key or its player is gone")

    def _last_erasure(self, player: bytes) -> int:
        found = (digests(key, [player])[0] for key in self._hash_keys)
        return max((self._erased_at.get(digest, 0) for digest in found), default=0)


class PlayerLimits:
    """What each player may ask of one router, however many tokens they have."""

    def __init__(self) -> None:
        # When each player's allowance is whole again, the latest caller's last.
        self._rested_at = OrderedDict[bytes, float]()
        self._streams = Counter[bytes]()

    def charge(self, player: bytes, entries: int) -> None:
        """No call costs more than a second's worth, so a caller who waits that long is let in."""
        calls = min(1 + entries // limits.PLAYER_CALL_ENTRIES, limits.PLAYER_CALLS_PER_SECOND)
        now = time.monotonic()
        rested_at = max(self._rested_at.get(player, now), now)
        rested_at += calls / limits.PLAYER_CALLS_PER_SECOND
        if rested_at - now > limits.PLAYER_BURST_SECONDS:
            raise Overloaded("this player is calling too often; retry in a second")
        self._rested_at[player] = rested_at
        self._rested_at.move_to_end(player)
        if len(self._rested_at) > _LIMITED_PLAYERS:
            self._rested_at.popitem(last=False)

    @contextmanager
    def streaming(self, player: bytes) -> Iterator[None]:
        if self._streams[player] >= limits.PLAYER_STREAMS:
            raise Overloaded(f"this player has {limits.PLAYER_STREAMS} watches or exports open")
        self._streams[player] += 1
        try:
            yield
        finally:
            self._streams[player] -= 1
            if not self._streams[player]:
                del self._streams[player]
