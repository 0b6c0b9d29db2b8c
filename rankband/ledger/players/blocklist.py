"""Bans, merged ids and what is left of erased players: by keyed hash, so that no id need stay.

An entry is a row of the table `marks`.
Whoever adds one then fences the player's partition, so a commit either sees the entry or has ended
before the entry is acted on.
"""

import json
import os
from collections.abc import Collection, Iterable, Sequence
from hashlib import blake2b
from typing import NamedTuple

from rankband.ledger.database import Transaction
from rankband.model.events import Event
from rankband.model.rules import Leaderboard

BAN, MERGED, ERASED_PLAYER, ERASED_EVENT = "ban", "merged", "erased player", "erased event"
EVERYWHERE = b""


class Blocked(NamedTuple):
    banned: set[bytes]
    # The time of each erasure.
    erased: dict[bytes, int]
    merged: set[bytes]

    @property
    def hidden(self) -> set[bytes]:
        """A merged id is on no board, even while its events are still being moved."""
        return self.banned | self.merged


def read_keys(tx: Transaction) -> list[bytes]:
    """Empty before the first entry. A ledger that others were moved into has theirs too."""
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
    """Their player's entry is there already, and so is a key."""
    found = sorted(digests(read_keys(tx)[0], identities))
    tx.keyed("insert_marks", found, ERASED_EVENT, leaderboard.incarnation, now)


def blocked_among(
    tx: Transaction, keys: Sequence[bytes], incarnation: bytes, players: Collection[bytes]
) -> Blocked:
    blocked = Blocked(set(), {}, set())
    for player, kind, scope, made_at in _look_up(tx, keys, list(players)):
        if kind == ERASED_PLAYER:
            blocked.erased[player] = max(made_at, blocked.erased.get(player, made_at))
        elif kind == BAN and scope in (EVERYWHERE, incarnation):
            blocked.banned.add(player)
        elif kind == MERGED:
            blocked.merged.add(player)
    return blocked


def hidden_among(scope: bytes, players: Collection[bytes], tx: Transaction) -> set[bytes]:
    return blocked_among(tx, read_keys(tx), scope, players).hidden


def is_banned(scope: bytes, player: bytes, tx: Transaction) -> bool:
    return bool(blocked_among(tx, read_keys(tx), scope, [player]).banned)


def erased_among(
    tx: Transaction,
    keys: Sequence[bytes],
    leaderboard: Leaderboard,
    events: Iterable[tuple[Event, bytes]],
    blocked: Blocked,
) -> set[bytes]:
    """The identities of events that were erased, or were played before their player was."""
    theirs = [(event, identity) for event, identity in events if event.player in blocked.erased]
    found = _look_up(tx, keys, [identity for _, identity in theirs])
    return {identity for identity, _, scope, _ in found if scope == leaderboard.incarnation} | {
        identity
        for event, identity in theirs
        if event.played_at is not None and event.played_at < blocked.erased[event.player]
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
