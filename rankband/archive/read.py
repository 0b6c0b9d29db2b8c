"""Reads a frozen board a row group at a time. All of this blocks, so callers use a thread."""

import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow.parquet as pq
from cachetools import LRUCache

from rankband.archive import columns
from rankband.archive.columns import DIRECTORY, RANKS, Manifest, Rows
from rankband.archive.store import Store, damaged, decoding
from rankband.errors import FailedPrecondition
from rankband.model.boards import Archived
from rankband.model.fold import Standing
from rankband.model.ranking import BoardSlice, RankedKey, Wanted, Window, around
from rankband.model.rules import Leaderboard

_CACHE_BYTES = 256 << 20
# Roughly what Arrow keeps of a footer, for each row group.
_FOOTER_BYTES_PER_GROUP = 8_000


class _Footer(NamedTuple):
    metadata: Any
    manifest: Manifest

    def size_bytes(self) -> int:
        return _FOOTER_BYTES_PER_GROUP * (len(self.manifest.firsts) + 1)


class Cache:
    """Footers and row groups of all frozen boards. A file never changes, so nothing goes stale."""

    def __init__(self, size_bytes: int = _CACHE_BYTES) -> None:
        self._entries: LRUCache[tuple[str, int], Any] = LRUCache(
            size_bytes, lambda entry: entry.size_bytes()
        )
        self._lock = threading.Lock()

    def get[Cached: (_Footer, Rows)](
        self, key: tuple[str, int], load: Callable[[], Cached]
    ) -> Cached:
        with self._lock:
            entry: Cached | None = self._entries.get(key)
        if entry is None:
            entry = load()
            if entry.size_bytes() <= self._entries.maxsize:
                with self._lock:
                    self._entries[key] = entry
        return entry


class ArchiveFile:
    def __init__(
        self, store: Store, cache: Cache, leaderboard: Leaderboard, archived: Archived, kind: str
    ) -> None:
        self._store = store
        self._cache = cache
        self._key_format = leaderboard.key_format
        self._digest = archived.ranks_digest if kind == RANKS else archived.directory_digest
        self.name = archived.stem + kind
        self._parquet: Any = None
        self._metadata, self.manifest = cache.get((self.name, -1), self._read_footer)
        self._columns = columns.READ_COLUMNS[kind] + [columns.STAND_IN] * (self.manifest.format > 1)

    def group(self, number: int) -> Rows:
        return self._cache.get((self.name, number), lambda: self.read(number, self._columns)[0])

    def read(self, number: int, names: list[str] | None = None) -> tuple[Rows, Any]:
        """A row group past the cache: checked, and as a table."""
        with decoding(self.name):
            if self._parquet is None:
                self._parquet = pq.ParquetFile(
                    self._store.open(self.name),
                    metadata=self._metadata,
                    page_checksum_verification=True,
                    # That would call into Python from Arrow's threads, which outlive it.
                    pre_buffer=False,
                )
            table = self._parquet.read_row_group(number, names, use_threads=False)
            rows = Rows(self._key_format, table)
        if rows.checksum() != self.manifest.checksums[number]:
            raise damaged(self.name, f"row group {number} fails its checksum")
        return rows, table

    def read_all(self) -> Iterator[tuple[Rows, Any]]:
        return map(self.read, range(len(self.manifest.firsts)))

    def _read_footer(self) -> _Footer:
        with decoding(self.name), self._store.open(self.name) as file:
            metadata = pq.read_metadata(file)
            encoded = metadata.metadata[columns.MANIFEST_KEY]
        if columns.digest_of(encoded) != self._digest:
            raise damaged(self.name, "it is not the file that the ledger recorded")
        manifest = Manifest.decode(encoded)
        if manifest.format > columns.FORMAT:
            raise FailedPrecondition(f"{self.name} has format {manifest.format}: upgrade Rankband")
        return _Footer(metadata, manifest)


class FrozenBoard:
    """For one thread and one batch of reads. The files close when it is dropped."""

    def __init__(
        self, store: Store, cache: Cache, leaderboard: Leaderboard, archived: Archived
    ) -> None:
        self._leaderboard = leaderboard
        self._open = partial(ArchiveFile, store, cache, leaderboard, archived)
        self._ranks = self._open(RANKS)
        self._total = archived.players

    def ranks(self, players: Iterable[bytes]) -> dict[bytes, RankedKey]:
        """Both files are visited in order, so each row group is decoded once at most."""
        width, found = self._leaderboard.key_format.prefix_bytes, {}
        for key in sorted(self._keys_of(players)):
            at = self._index_of(key)
            [found[key[width:]]] = self._between(at, at + 1)
        return found

    def windows(self, asked: Sequence[tuple[bytes, int]]) -> dict[tuple[bytes, int], Window]:
        ranked_keys = self.ranks(player for player, _ in asked)
        return {
            (player, side): Window(own, self.board_slice(around(own[0], side)))
            for player, side in asked
            if (own := ranked_keys.get(player))
        }

    def board_slice(self, wanted: Wanted) -> BoardSlice:
        at = self._index_of(wanted.anchor) if isinstance(wanted.anchor, bytes) else wanted.anchor
        start, stop = wanted.bounds(at, self._total)
        return BoardSlice.of(self._between(start, stop), start, stop, self._total)

    def standings(self) -> Iterator[dict[bytes, Standing]]:
        width = self._leaderboard.key_format.prefix_bytes
        for rows, table in self._ranks.read_all():
            matches, moved = table["match_id"].to_pylist(), table["moved"].to_pylist()
            yield {
                key[width:]: (key[:width], match.encode(), has_moved)
                for key, match, has_moved in zip(rows.keys(), matches, moved, strict=True)
            }

    def matches(self, keys: Iterable[bytes]) -> dict[bytes, bytes]:
        """The match behind each of the keys that is on the board."""
        found = {}
        for number, some in groupby(sorted(keys), self._group_of):
            rows, table = self._ranks.read(number)
            matches = table["match_id"]
            for key in some:
                row = bisect_left(range(rows.count), key, key=rows.key)
                if row < rows.count and rows.key(row) == key:
                    found[key] = matches[row].as_py().encode()
        return found

    def _keys_of(self, players: Iterable[bytes]) -> Iterator[bytes]:
        directory, partition_of = self._open(DIRECTORY), self._leaderboard.partition_of
        for order, player in sorted(
            {(columns.directory_order(partition_of(player), player), player) for player in players}
        ):
            if (number := bisect_right(directory.manifest.firsts, order) - 1) >= 0:
                rows = directory.group(number)
                row = bisect_left(range(rows.count), player, key=rows.player)
                if row < rows.count and rows.player(row) == player:
                    yield rows.key(row)

    def _group_of(self, key: bytes) -> int:
        return max(bisect_right(self._ranks.manifest.firsts, key) - 1, 0)

    def _index_of(self, key: bytes) -> int:
        rows = self._ranks.group(number := self._group_of(key))
        first = number * self._ranks.manifest.group_rows
        return first + bisect_left(range(rows.count), key, key=rows.key)

    def _between(self, start: int, stop: int) -> list[RankedKey]:
        ranked_keys: list[RankedKey] = []
        while start < stop:
            number, first = divmod(start, self._ranks.manifest.group_rows)
            rows = self._ranks.group(number)
            for row in range(first, min(first + stop - start, rows.count)):
                start += 1
                ranked_keys.append((rows.key(row), rows.ranks[row], start))
        return ranked_keys


def fingerprint(keys: Iterable[bytes]) -> int:
    """Adds up over the parts of a board, in any order. Good within one process only."""
    return sum(map(hash, keys))


def check_archive(store: Store, leaderboard: Leaderboard, archived: Archived) -> int:
    """Reads both files whole. Gives the board's fingerprint, or raises DataLoss."""
    fingerprints = set()
    for kind in (RANKS, DIRECTORY):
        file = ArchiveFile(store, Cache(0), leaderboard, archived, kind)
        total, players, last = 0, 0, b""
        for rows, _ in file.read_all():
            keys = rows.keys()
            if kind == RANKS and (keys[0] <= last or keys != sorted(keys)):
                raise damaged(file.name, "it is out of order")
            total, players, last = total + fingerprint(keys), players + len(keys), keys[-1]
        fingerprints.add(total)
        if players != archived.players or len(fingerprints) > 1:
            raise damaged(file.name, f"it does not hold the board's {archived.players:,} players")
    return total
