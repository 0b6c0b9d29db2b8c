"""Which rankings of a board a player stands in, and how their keys say so.

A player's standing in one group is kept under a *member* id, which is all that the ledger, the
directory and the archive know of it. Without groups, and in a league, that is the player's own id.
"""

from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

from rankband.model.events import ID_SEPARATOR
from rankband.model.keys import SCORED, TAG_BYTES

# The rankings of everyone and of the groups themselves are groups too. No caller can name them.
EVERYONE, TOTALS = b"", b"\1"
NUL, ESCAPED_NUL = b"\0", b"\0\xfd"


class Group(NamedTuple):
    name: bytes
    tag: bytes


# The whole of a board without groups. In a league: whichever cohort a player is in.
NO_GROUP = Group(EVERYONE, b"")


class Grouping:
    """That of a leaderboard without groups."""

    def tag_of(self, name: bytes) -> bytes:
        return b""

    def name_in(self, key: bytes) -> bytes:
        """That of the group that a key is in."""
        return EVERYONE

    def member(self, player: bytes, name: bytes) -> bytes:
        return player

    def player_of(self, member: bytes) -> bytes:
        return member

    def member_range(self, player: bytes) -> tuple[bytes, bytes]:
        """All of a player's members lie from the first up to the second."""
        return player, player + NUL

    def members_and_heads(self, player: bytes, names: bytes) -> Sequence[tuple[bytes, bytes]]:
        """One for each of an event's groups."""
        return ((player, b""),)

    def named(self, name: bytes) -> Group:
        return Group(name, self.tag_of(name))

    def group_of(self, key: bytes) -> Group:
        return NO_GROUP


class TaggedGroups(Grouping):
    def members_and_heads(self, player: bytes, names: bytes) -> Sequence[tuple[bytes, bytes]]:
        return [
            (self.member(player, name), self.tag_of(name) + SCORED)
            for name in names.split(ID_SEPARATOR)
        ]

    def group_of(self, key: bytes) -> Group:
        return Group(self.name_in(key), key[:TAG_BYTES])


class NamedGroups(TaggedGroups):
    """Those that events name. Members sort as their players do, and a player's lie together."""

    def tag_of(self, name: bytes) -> bytes:
        # Nothing is declared or looked up. Two of 10^9 names share a tag once in 10^18 boards.
        return blake2b(name, digest_size=TAG_BYTES).digest()

    def name_in(self, key: bytes) -> bytes:
        return key.rpartition(NUL)[2]

    def member(self, player: bytes, name: bytes) -> bytes:
        return player.replace(NUL, ESCAPED_NUL) + NUL + name

    def player_of(self, member: bytes) -> bytes:
        return member.rpartition(NUL)[0].replace(ESCAPED_NUL, NUL)

    def member_range(self, player: bytes) -> tuple[bytes, bytes]:
        return self.member(player, b""), self.member(player, ESCAPED_NUL[1:])
