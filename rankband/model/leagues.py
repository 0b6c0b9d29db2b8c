"""A league's cohorts: their names and tags, and who moves between divisions."""

from collections.abc import Sequence
from zlib import crc32

from rankband.model.groups import TaggedGroups
from rankband.model.keys import TAG_BYTES, UNSCORED
from rankband.v1 import admin_pb2 as pb

UP, STAY, DOWN = 1, 0, -1
# A tag is a checksum, which spreads new cohorts over the bands; the division; and the number.
_DIVISION_AT = 4
_NUMBER_BYTES = TAG_BYTES - _DIVISION_AT - 1
_NO_COHORT = bytes(TAG_BYTES)


class League(TaggedGroups):
    """A cohort is named by its division and its number in the period, as in "gold-17"."""

    def __init__(self, rules: pb.League) -> None:
        self.divisions = list(rules.divisions)
        self.cohort_size = rules.cohort_size
        self._promote, self._demote = rules.promote, rules.demote
        self._names = [name.encode() for name in self.divisions]
        self._levels = {name: level for level, name in enumerate(self._names)}

    def cohort_name(self, level: int, number: int) -> bytes:
        """Level 0 is the lowest division."""
        return b"%b-%d" % (self._names[level], number)

    def tag_of(self, name: bytes) -> bytes:
        division, _, digits = name.rpartition(b"-")
        level = self._levels.get(division)
        if level is None or not digits.isdigit() or digits[0] == ord("0") or len(digits) > 18:
            return _NO_COHORT
        number = int(digits).to_bytes(_NUMBER_BYTES)
        return crc32(number).to_bytes(_DIVISION_AT) + level.to_bytes() + number

    def name_in(self, key: bytes) -> bytes:
        return self.cohort_name(key[_DIVISION_AT], number_in(key))

    def division_of(self, tag: bytes) -> str:
        return self.divisions[tag[_DIVISION_AT]] if number_in(tag) else ""

    def level_of(self, name: bytes) -> int:
        return self._levels[name.rpartition(b"-")[0]]

    def move(self, key: bytes, position: int, players: int) -> int:
        level, size = key[_DIVISION_AT], self.cohort_size
        # In proportion to how full the cohort is, with promotions rounded up and demotions down.
        if (position - 1) * size < self._promote * players:
            may_rise = level + 1 < len(self._names) and key[TAG_BYTES] != UNSCORED[0]
            return UP if may_rise else STAY
        return DOWN if level and players - position < self._demote * players // size else STAY

    def moves(self, keys: Sequence[bytes], prefix_bytes: int) -> dict[bytes, int]:
        """By player, given all the keys of one cohort in order."""
        return {
            key[prefix_bytes:]: self.move(key, position, len(keys))
            for position, key in enumerate(keys, 1)
        }


def number_in(key: bytes) -> int:
    return int.from_bytes(key[_DIVISION_AT + 1 : TAG_BYTES])
