"""Page tokens: the key at the edge of a page, and which way to go on. Any router can read them."""

import base64
import struct
from typing import NamedTuple
from zlib import crc32

from rankband.errors import InvalidArgument
from rankband.model.rules import Leaderboard

_FORMAT = 1
# Format, forward, incarnation, revision, length of the period; then the period, key and checksum.
_HEAD = struct.Struct(">B?8sIB")
_CHECKSUM_BYTES = 4
_MAX_CHARACTERS = 400


class PageToken(NamedTuple):
    period: str
    revision: int
    forward: bool
    key: bytes


def write_token(
    leaderboard: Leaderboard, period: str, revision: int, forward: bool, key: bytes
) -> str:
    body = _HEAD.pack(_FORMAT, forward, leaderboard.incarnation, revision, len(period))
    body += period.encode() + key
    whole = body + crc32(body).to_bytes(_CHECKSUM_BYTES)
    return base64.urlsafe_b64encode(whole).rstrip(b"=").decode()


def read_token(leaderboard: Leaderboard, text: str) -> PageToken:
    try:
        whole = base64.urlsafe_b64decode(text[:_MAX_CHARACTERS] + "==")
        body = whole[:-_CHECKSUM_BYTES]
        format, forward, incarnation, revision, period_bytes = _HEAD.unpack_from(body)
        if format != _FORMAT or crc32(body) != int.from_bytes(whole[-_CHECKSUM_BYTES:]):
            raise ValueError
        key_at = _HEAD.size + period_bytes
        period = body[_HEAD.size : key_at].decode()
    except (ValueError, struct.error):
        raise InvalidArgument("page_token is damaged; pass it on as a reply gave it") from None
    if incarnation != leaderboard.incarnation:
        raise InvalidArgument("page_token belongs to another leaderboard, or to a deleted one")
    return PageToken(period, revision, forward, body[key_at:])
