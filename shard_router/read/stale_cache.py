"""The ranks that this router has read lately, to fall back on in an outage."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import msgpack

from rankband.model.ranking import Sizes

_ENTRIES = 50_000


class Reading(NamedTuple):
    found: Mapping[Any, Any]
    sizes: Sizes
    at: int


class _Generation:
    """Packed until it is needed: so many small objects, kept alive, slow down every allocation."""

    def __init__(self) -> None:
        self.entries = 0
        self.packed: dict[Hashable, list[bytes]] = defaultdict(list)
        self._unpacked: dict[Hashable, dict[Hashable, Reading]] = defaultdict(dict)

    def recall(self, board: Hashable, asked: Hashable) -> Reading | None:
        for packed in self.packed.pop(board, ()):
            reading = Reading(*msgpack.unpackb(packed, use_list=False, strict_map_key=False))
            self._unpacked[board].update(dict.fromkeys(reading.found, reading))
        return self._unpacked.get(board, {}).get(asked)


class StaleCache:
    """Holds at least the last 50,000 entries and at most twice that, at next to no cost a read."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._newer, self._older = _Generation(), _Generation()

    def remember(self, board: Hashable, reading: Reading, entries: int) -> None:
        if self._newer.entries >= _ENTRIES:
            self._newer, self._older = _Generation(), self._newer
        if entries:
            self._newer.packed[board].append(msgpack.packb(reading))
            self._newer.entries += entries

    def recall(self, board: Hashable, asked: Hashable) -> Reading | None:
        return self._newer.recall(board, asked) or self._older.recall(board, asked)
