"""Adds to entries the match and metadata of the event that set them."""

from collections.abc import Sequence

from cachetools import TTLCache

from rankband.ledger.history import HistoryStore
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.reads import Reader
from shard_router.replies import key_of

_CACHED_EVENTS = 10_000
_CACHE_SECONDS = 5


class Metadata:
    def __init__(self, history: HistoryStore) -> None:
        self._history = history
        self.cache: TTLCache[tuple[int, bytes], tuple[bytes, bytes]] = TTLCache(
            _CACHED_EVENTS, _CACHE_SECONDS
        )

    async def add_to(self, entries: Sequence[pb.Entry], reader: Reader) -> None:
        leaderboard, board_id = reader.replies.leaderboard, reader.board_id
        keyed = [(key_of(leaderboard, entry), entry) for entry in entries if entry.player_id]
        known = {key: self.cache.get((board_id, key)) for key, _ in keyed}
        if missing := [key for key, source in known.items() if source is None]:
            for key, found in (await self._history.sources(leaderboard, board_id, missing)).items():
                known[key] = self.cache[board_id, key] = found
        for key, entry in keyed:
            if source := known[key]:
                entry.match_id, entry.metadata = map(bytes.decode, source)
