"""The ranks that this router has read lately, to fall back on in an outage."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

_ENTRIES = 50_000


class Reading(NamedTuple):
    found: Mapping[Any, Any]
    total: int
    at: int


class Recent:
    """Holds at least the last 50,000 entries and at most twice that, at next to no cost a read."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._newer: dict[Hashable, dict[Hashable, Reading]] = defaultdict(dict)
        self._older: dict[Hashable, dict[Hashable, Reading]] = {}
        self._entries = 0

    def remember(self, board: Hashable, reading: Reading, entries: int) -> None:
        if self._entries >= _ENTRIES:
            self._older, self._newer, self._entries = self._newer, defaultdict(dict), 0
        if entries:
            self._newer[board].update(dict.fromkeys(reading.found, reading))
            self._entries += entries

    def recall(self, board: Hashable, asked: Hashable) -> Reading | None:
        return self._newer.get(board, {}).get(asked) or self._older.get(board, {}).get(asked)
