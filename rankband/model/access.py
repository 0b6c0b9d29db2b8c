"""API keys. A secret is shown once; only its hash is stored."""

import hashlib
import secrets
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial

# The id of the admin key that the service is started with.
FIRST_KEY_ID = "admin"


class Role(IntEnum):
    """The numbers are those of the API."""

    NONE = 0
    READ = 1
    WRITE = 2
    ADMIN = 3


@dataclass(frozen=True)
class ApiKey:
    id: str
    name: str
    role: Role
    digest: bytes
    created_at: int
    # The names and prefixes that it is limited to; empty for no limit.
    leaderboards: frozenset[str] = frozenset()
    expires_at: int | None = None
    # Of its player tokens. One made from the secret would let any player guess at that offline.
    signing_key: bytes = field(default_factory=partial(secrets.token_bytes, 32), repr=False)
    # Set where this stands for a player's token.
    player: bytes = b""


# Whoever calls without a key.
NOBODY = ApiKey("", "", Role.NONE, b"", 0)


def covers(limit: frozenset[str], leaderboard: str) -> bool:
    """A name in the limit that ends in `*` is a prefix."""
    prefixes = (name[:-1] for name in limit if name.endswith("*"))
    return not limit or leaderboard in limit or leaderboard.startswith(tuple(prefixes))


def new_secret() -> str:
    return "rb_" + secrets.token_urlsafe(32)


def digest_of(secret: str) -> bytes:
    # Secrets are random, so a slow password hash would add nothing but time.
    return hashlib.sha256(secret.encode()).digest()
