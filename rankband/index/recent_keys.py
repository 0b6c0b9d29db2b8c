"""The keys that players had lately. They are guesses, which save asking the directory."""

import time
from collections.abc import Mapping, Sequence

from rankband import metrics

# Soon after a player's next match, a guess would cost a round trip instead of saving one.
_SECONDS = 5
_KEYS = 10_000
_LOOKUPS, _MISSES = metrics.cache_lookups.labels("keys"), metrics.cache_misses.labels("keys")


class RecentKeys:
    """A router's, for all its boards. It has up to two spans of `_SECONDS`, or of `_KEYS`."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._newer: dict[str, dict[bytes, bytes]] = {}
        self._older: dict[str, dict[bytes, bytes]] = {}
        self._count, self._since = 0, time.monotonic()

    def recall(self, generation: str, players: Sequence[bytes]) -> dict[bytes, bytes] | None:
        """All or none: if the directory must be asked about one, the rest cost little more."""
        _LOOKUPS.inc()
        if (age := time.monotonic() - self._since) > _SECONDS or self._count >= _KEYS:
            kept = self._newer if age < 2 * _SECONDS else {}
            self.forget()
            self._older = kept
        newer, older = self._newer.get(generation, {}), self._older.get(generation, {})
        keys = {}
        for player in players:
            if not (key := newer.get(player) or older.get(player)):
                _MISSES.inc()
                return None
            keys[player] = key
        return keys

    def remember(self, generation: str, keys: Mapping[bytes, bytes]) -> None:
        if keys:
            known = self._newer.setdefault(generation, {})
            self._count -= len(known)
            known |= keys
            self._count += len(known)
