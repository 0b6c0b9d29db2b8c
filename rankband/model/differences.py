"""What to correct in an answer of one version of a board, so that it is true of another."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence

from rankband.model.changes import Batch
from rankband.model.keys import GROUP_END


class Difference:
    def __init__(
        self, to_apply: Iterable[Batch], to_undo: Iterable[Batch], prefix_bytes: int
    ) -> None:
        """The batches of each partition come in their order, and are all applied or all undone."""
        added, removed = _net_change(to_apply)
        taken_back, put_back = _net_change(to_undo)
        self._gone = removed | taken_back
        self._gone_in_order, self._new = sorted(self._gone), sorted(added | put_back)
        self._new_by_player = {key[prefix_bytes:]: key for key in self._new}
        self._prefix_bytes = prefix_bytes
        # How many more players the board has.
        self.growth = len(self._new) - len(self._gone)

    def __len__(self) -> int:
        return len(self._new) + len(self._gone)

    def shift(self, key: bytes) -> int:
        """How many more keys sort before this one."""
        return bisect_left(self._new, key) - bisect_left(self._gone_in_order, key)

    def shifted_span(self, tag: bytes, low: int, high: int) -> tuple[int, int]:
        """Given the keys before a group and before its end. An empty tag is the whole board's."""
        return low + self.shift(tag), high + (self.shift(tag + GROUP_END) if tag else self.growth)

    def holds(self, key: bytes, was_held: bool) -> bool:
        return self.key_of(key[self._prefix_bytes :], key if was_held else None) == key

    def key_of(self, player: bytes, was: bytes | None) -> bytes | None:
        return self._new_by_player.get(player, None if was in self._gone else was)

    def keys_between(self, low: bytes, high: bytes | None, were: Sequence[bytes]) -> list[bytes]:
        """From `low` up to `high` or to the end, given all that were there."""
        stop = None if high is None else bisect_left(self._new, high)
        new = self._new[bisect_left(self._new, low) : stop]
        return sorted([key for key in were if key not in self._gone] + new)


def _net_change(batches: Iterable[Batch]) -> tuple[set[bytes], set[bytes]]:
    added, removed = set[bytes](), set[bytes]()
    for batch in batches:
        for keys, same, opposite in (batch.removed, removed, added), (batch.added, added, removed):
            cancelled = opposite.intersection(keys)
            opposite -= cancelled
            same.update(keys)
            same -= cancelled
    return added, removed
