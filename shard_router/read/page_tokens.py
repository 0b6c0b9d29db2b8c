"""Page tokens: where a page ended, and which way to go on. Any router can read them."""

import base64
import struct
from contextlib import suppress
from typing import NamedTuple
from zlib import crc32

from rankband import limits
from rankband.errors import InvalidArgument
from rankband.model.boards import Slot
from rankband.model.groups import Group
from rankband.model.rules import Leaderboard, check_at_most

_FORMAT = 1
# Format, forward, incarnation, revision, length of the board's name; then that name and the key.
_HEAD = struct.Struct(">B?8sIB")
_TIME = struct.Struct(">q")
_CHECKSUM_BYTES = 4
_MAX_CHARACTERS = 2_000


class PageToken(NamedTuple):
    period: str
    region: str
    revision: int
    forward: bool
    key: bytes


def page_size(limit: int, most: int, default: int = 0) -> int:
    """For a request's `limit`, which it may leave out."""
    check_at_most("limit", limit, most)
    return limit or default or most


def entries_in_a_page(leaderboard: Leaderboard, limit: int) -> int:
    default = leaderboard.league.cohort_size if leaderboard.league else limits.DEFAULT_PAGE_ENTRIES
    return page_size(limit, limits.PAGE_ENTRIES, default)


def seal_token(body: bytes, kind: bytes = b"") -> str:
    whole = body + crc32(body, crc32(kind)).to_bytes(_CHECKSUM_BYTES)
    return base64.urlsafe_b64encode(whole).rstrip(b"=").decode()


def open_token(text: str, kind: bytes = b"", least_bytes: int = 1) -> bytes:
    with suppress(ValueError):
        body = base64.urlsafe_b64decode(text[:_MAX_CHARACTERS] + "==")[:-_CHECKSUM_BYTES]
        if len(body) >= least_bytes and seal_token(body, kind) == text.rstrip("="):
            return body
    raise damaged_token()


def seal_moment(at: int, name: bytes, kind: bytes) -> str:
    """For a listing of events by their time, and then by a name."""
    return seal_token(_TIME.pack(at) + name, kind)


def open_moment(text: str, kind: bytes) -> tuple[int, bytes] | None:
    if not text:
        return None
    held = open_token(text, kind, _TIME.size)
    return _TIME.unpack_from(held)[0], held[_TIME.size :]


def token_head(leaderboard: Leaderboard, slot: Slot, revision: int, forward: bool) -> bytes:
    """Sealed with a key after it, this is a token."""
    name = "/".join(filter(None, slot)).encode()
    return _HEAD.pack(_FORMAT, forward, leaderboard.incarnation, revision, len(name)) + name


def read_token(leaderboard: Leaderboard, text: str, kind: bytes = b"") -> PageToken:
    body = open_token(text, kind, _HEAD.size)
    format, forward, incarnation, revision, name_bytes = _HEAD.unpack_from(body)
    if format != _FORMAT:
        raise damaged_token()
    if incarnation != leaderboard.incarnation:
        raise InvalidArgument("page_token belongs to another leaderboard, or to a deleted one")
    key_at = _HEAD.size + name_bytes
    period, _, region = body[_HEAD.size : key_at].decode(errors="replace").partition("/")
    return PageToken(period, region, revision, forward, body[key_at:])


def group_of_token(leaderboard: Leaderboard, key: bytes) -> Group:
    """Anyone can make up a token, so its key may be of no group."""
    grouping = leaderboard.grouping
    with suppress(IndexError, UnicodeError):
        group = grouping.group_of(key)
        if group == grouping.named(group.name.decode().encode()):
            return group
    raise damaged_token()


def damaged_token() -> InvalidArgument:
    return InvalidArgument("page_token is damaged; pass it on as a reply gave it")
