"""Profiles as replies need them: from a bounded cache, with one lookup for whatever it lacks."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from itertools import islice

from rankband import metrics
from rankband.batcher import Batcher, LetNextStart
from rankband.errors import RankbandError
from rankband.ledger.catalog.feed import Changes
from rankband.ledger.players.profiles import Profile, ProfileStore
from rankband.model.events import ID_SEPARATOR
from rankband.tasks import Tasks

Profiles = Mapping[bytes, Profile | None]

_CACHE_BYTES = 96 << 20
_BYTES_PER_ENTRY = 260
_PLAYERS_PER_LOOKUP = 5_000
# Ranks matter more than names, so a read does not wait out a ledger that is down.
_PATIENCE_SECONDS = 2.0
_PAUSE_SECONDS = 2.0
_NONE: Profiles = {}
_LOOKUPS, _MISSES = metrics.cache_lookups.labels("names"), metrics.cache_misses.labels("names")


class ProfileCache:
    def __init__(self, store: ProfileStore, tasks: Tasks) -> None:
        self._store = store
        self._lookups = Batcher(self._look_up, tasks, _PLAYERS_PER_LOOKUP)
        self._cache: dict[bytes, Profile | None] = {}
        self._bytes = 0
        self._has_profiles = False
        self._failed_at = -_PAUSE_SECONDS
        # Rises whenever a name in an earlier reply may have become wrong.
        self.version = 0

    def note(self, changes: Changes) -> None:
        for players in changes.invalidations:
            self._has_profiles = changes.has_profiles
            self.version += 1
            if players is None:
                self._cache, self._bytes = {}, 0
            for player in players.split(ID_SEPARATOR) if players else ():
                self._cache.pop(player, None)

    async def of(self, players: Iterable[bytes]) -> Profiles:
        if not self._has_profiles:
            return _NONE
        cache, wanted = self._cache, set(players)
        missing = wanted.difference(cache)
        found = {player: cache[player] for player in wanted - missing}
        _LOOKUPS.inc(len(wanted))
        _MISSES.inc(len(missing))
        if not missing:
            return found
        if time.monotonic() - self._failed_at > _PAUSE_SECONDS:
            try:
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    return found | await self.afresh(list(missing))
            except RankbandError, TimeoutError:
                self._failed_at = time.monotonic()
        self.version += 1
        return found

    def afresh(self, players: list[bytes]) -> asyncio.Future[dict[bytes, Profile]]:
        """From the ledger, and perhaps with other callers' players too."""
        return self._lookups.submit(players, len(players))

    async def _look_up(
        self, calls: list[list[bytes]], _: LetNextStart
    ) -> list[dict[bytes, Profile]]:
        players, version = [player for some in calls for player in some], self.version
        found = await self._store.get(players)
        if version == self.version:
            self._make_room(len(players), found.values())
            self._cache.update(
                found if len(found) == len(players) else dict.fromkeys(players) | found
            )
        return [found] * len(calls)

    def _make_room(self, entries: int, profiles: Iterable[Profile]) -> None:
        """Half the cache goes at a time, oldest first, which costs a read nothing."""
        if self._bytes > _CACHE_BYTES:
            self._cache = dict(islice(self._cache.items(), len(self._cache) // 2, None))
            self._bytes = _size(len(self._cache), filter(None, self._cache.values()))
        self._bytes += _size(entries, profiles)


def _size(entries: int, profiles: Iterable[Profile]) -> int:
    return entries * _BYTES_PER_ENTRY + sum([len(one[0]) + len(one[1]) for one in profiles])
