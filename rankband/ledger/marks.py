"""Bans, and what is left of erased players: looked up by keyed hash, so that no id need stay.

Whoever sets a mark then takes the lock of the player's partition. A commit reads marks while it
holds that lock, so it either sees the mark or has ended before the mark is acted on.
"""

import json
import os
from collections.abc import Collection, Iterable, Sequence
from hashlib import blake2b
from typing import NamedTuple

from rankband.ledger.database import Transaction
from rankband.model.rules import Leaderboard
from rankband.model.settle import PLAYER, Event

BAN, ERASED_PLAYER, ERASED_EVENT = "ban", "erased player", "erased event"
EVERYWHERE = b""


class Marks(NamedTuple):
    banned: set[bytes]
    # The time of each erasure.
    erased: dict[bytes, int]


def read_keys(tx: Transaction) -> list[bytes]:
    """Empty before the first mark. A ledger that others were moved into has theirs too."""
    return [key for (key,) in tx.rows("mark_keys")]


def writing_key(tx: Transaction) -> bytes:
    """The catalog must be locked."""
    if not (keys := read_keys(tx)):
        tx.change("insert_mark_key", key := os.urandom(32))
        return key
    return keys[0]


def digests(key: bytes, texts: Iterable[bytes]) -> list[bytes]:
    return [blake2b(text, digest_size=16, key=key).digest() for text in texts]


def save_erased_events(
    leaderboard: Leaderboard, identities: Iterable[bytes], now: int, tx: Transaction
) -> None:
    """Their player's mark is there already, and so is a key."""
    found = sorted(digests(read_keys(tx)[0], identities))
    tx.keyed("insert_marks", found, ERASED_EVENT, leaderboard.incarnation, now)


def marks_of(
    tx: Transaction, keys: Sequence[bytes], incarnation: bytes, players: Collection[bytes]
) -> Marks:
    marks = Marks(set(), {})
    for player, kind, scope, made_at in _look_up(tx, keys, list(players)):
        if kind == ERASED_PLAYER:
            marks.erased[player] = max(made_at, marks.erased.get(player, made_at))
        elif kind == BAN and scope in (EVERYWHERE, incarnation):
            marks.banned.add(player)
    return marks


def banned_among(scope: bytes, players: Collection[bytes], tx: Transaction) -> set[bytes]:
    return marks_of(tx, read_keys(tx), scope, players).banned


def is_banned(scope: bytes, player: bytes, tx: Transaction) -> bool:
    return bool(banned_among(scope, [player], tx))


def erased_among(
    tx: Transaction,
    keys: Sequence[bytes],
    leaderboard: Leaderboard,
    events: Iterable[tuple[Event, bytes]],
    marks: Marks,
) -> set[bytes]:
    """The identities of events that were erased, or were played before their player was."""
    theirs = [(event, identity) for event, identity in events if event[PLAYER] in marks.erased]
    found = _look_up(tx, keys, [identity for _, identity in theirs])
    return {identity for identity, _, scope, _ in found if scope == leaderboard.incarnation} | {
        identity
        for (player, _, _, _, played_at, *_), identity in theirs
        if played_at is not None and played_at < marks.erased[player]
    }


def _look_up(
    tx: Transaction, keys: Sequence[bytes], texts: list[bytes]
) -> list[tuple[bytes, str, bytes, int]]:
    return [
        (texts[number], kind, bytes.fromhex(scope), made_at)
        for key in keys
        for (found,) in tx.keyed("marks_of", digests(key, texts))
        for number, kind, scope, made_at in json.loads(found)
    ]
