"""API keys. A secret is shown once; only its hash is stored."""

import hashlib
import secrets
from dataclasses import dataclass
from enum import IntEnum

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
    # The names that it is limited to; empty for no limit.
    leaderboards: frozenset[str] = frozenset()


# Whoever calls without a key.
NOBODY = ApiKey("", "", Role.NONE, b"", 0)


def new_secret() -> str:
    return "rb_" + secrets.token_urlsafe(32)


def digest_of(secret: str) -> bytes:
    # Secrets are random, so a slow password hash would add nothing but time.
    return hashlib.sha256(secret.encode()).digest()
