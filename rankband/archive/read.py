"""Reads a frozen board a row group at a time. All of this blocks, so callers use a thread."""

import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import batched, groupby
from typing import Any, NamedTuple

import pyarrow.parquet as pq
from cachetools import LRUCache

from rankband.archive import columns
from rankband.archive.columns import DIRECTORY, RANKS, Manifest, Rows
from rankband.archive.store import Store, damaged, decoding
from rankband.errors import FailedPrecondition
from rankband.model.boards import Archived
from rankband.model.fold import Standing
from rankband.model.groups import TOTALS
from rankband.model.keys import GROUP_END
from rankband.model.ranking import BoardSlice, RankedKey, Run, Sizes, Wanted, Window, around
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
        self._leaderboard = leaderboard
        self._digest = archived.ranks_digest if kind == RANKS else archived.directory_digest
        self.name = archived.stem + kind
        self._parquet: Any = None
        self._metadata, self.manifest = cache.get((self.name, -1), self._read_footer)
        self._columns = columns.read_columns(leaderboard, kind, self.manifest.format)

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
            rows = Rows(self._leaderboard, table)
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
        self._spans = {b"": (0, archived.players)}
        self._tag_bytes = leaderboard.key_format.tag_bytes

    def ranks(self, players: Iterable[bytes]) -> dict[bytes, RankedKey]:
        """Both files are visited in order, so each row group is decoded once at most."""
        width, found = self._leaderboard.key_format.prefix_bytes, {}
        for key in sorted(self._keys_of(players)):
            at, (low, _) = self._index_of(key), self._span_of(key[: self._tag_bytes])
            [found[key[width:]]] = self._between(at, at + 1, low)
        return found

    def windows(self, asked: Sequence[tuple[bytes, int]]) -> dict[tuple[bytes, int], Window]:
        ranked_keys = self.ranks(player for player, _ in asked)
        return {
            (player, side): Window(own, self.board_slice(around(own[0], side, self._tag_bytes)))
            for player, side in asked
            if (own := ranked_keys.get(player))
        }

    def board_slice(self, wanted: Wanted) -> BoardSlice:
        (low, high), anchor = self._span_of(wanted.tag), wanted.anchor
        at = self._index_of(anchor) - low if isinstance(anchor, bytes) else anchor
        start, stop = wanted.bounds(at, high - low)
        return BoardSlice.of(self._between(low + start, low + stop, low), start, stop, high - low)

    def sizes(self, tags: Iterable[bytes]) -> Sizes:
        """Those of these groups, and of all that have been read."""
        for tag in sorted(tags):
            self._span_of(tag)
        sizes = {tag: high - low for tag, (low, high) in self._spans.items()}
        return sizes | {b"": 0} if self._tag_bytes else sizes

    def first_keys(self, start: bytes, limit: int) -> list[bytes]:
        """A key of each of the next groups from `start` on."""
        keys, total = list[bytes](), self._spans[b""][1]
        while len(keys) < limit and (at := self._index_of(start)) < total:
            keys.append(self._between(at, at + 1, 0)[0][0])
            start = keys[-1][: self._tag_bytes] + GROUP_END
        return keys

    def members_between(self, low: bytes, high: bytes) -> Iterator[bytes]:
        """In a range of one player's."""
        directory = self._open(DIRECTORY)
        first = columns.directory_order(self._leaderboard, low)
        firsts, end = directory.manifest.firsts, first.removesuffix(low) + high
        for number in range(max(bisect_right(firsts, first) - 1, 0), bisect_left(firsts, end)):
            rows = directory.group(number)
            start, stop = (
                bisect_left(range(rows.count), one, key=rows.member) for one in (low, high)
            )
            yield from map(rows.member, range(start, stop))

    def ranked_runs(self, tag: bytes, size: int) -> Iterator[list[RankedKey]]:
        """One group in order, or with no tag all of them, `size` keys at a time at most."""
        start, stop = self._span_of(tag)
        while start < stop:
            number, first = divmod(start, self._ranks.manifest.group_rows)
            rows, table = self._ranks.read(number)
            end = min(first + stop - start, rows.count)
            numbers = rows.ranks.tolist(), table["position"].to_pylist()
            ranked_keys = list(zip(rows.keys(), *numbers, strict=True))[first:end]
            yield from map(list, batched(ranked_keys, size, strict=False))
            start += end - first

    def runs(self, tag: bytes, skip: int, limit: int) -> tuple[list[Run], int]:
        """A page of one group, or with no tag of all but the totals; and their number of rows."""
        (low, high), leaderboard = self._span_of(tag), self._leaderboard
        gap_at, gap_end = high, high
        if leaderboard.has_totals and not tag:
            gap_at, gap_end = self._span_of(leaderboard.grouping.tag_of(TOTALS))
        runs, gap = list[Run](), gap_end - gap_at
        total = high - low - gap
        row, end = skip, min(skip + limit, total)
        while row < end:
            at = low + row + gap * (low + row >= gap_at)
            first, last = self._span_of(self._between(at, at + 1, 0)[0][0][: self._tag_bytes])
            runs.append((self._between(at, min(last, at + end - row), first), last - first))
            row += len(runs[-1][0])
        return runs, total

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
        for number, some in groupby(sorted(keys), self._row_group_of):
            rows, table = self._ranks.read(number)
            matches = table["match_id"]
            for key in some:
                row = bisect_left(range(rows.count), key, key=rows.key)
                if row < rows.count and rows.key(row) == key:
                    found[key] = matches[row].as_py().encode()
        return found

    def _keys_of(self, players: Iterable[bytes]) -> Iterator[bytes]:
        directory, order_of = (
            self._open(DIRECTORY),
            partial(columns.directory_order, self._leaderboard),
        )
        for order, player in sorted({(order_of(player), player) for player in players}):
            if (number := bisect_right(directory.manifest.firsts, order) - 1) >= 0:
                rows = directory.group(number)
                row = bisect_left(range(rows.count), player, key=rows.member)
                if row < rows.count and rows.member(row) == player:
                    yield rows.key(row)

    def _span_of(self, tag: bytes) -> tuple[int, int]:
        if tag not in self._spans:
            self._spans[tag] = self._index_of(tag), self._index_of(tag + GROUP_END)
        return self._spans[tag]

    def _row_group_of(self, key: bytes) -> int:
        return max(bisect_right(self._ranks.manifest.firsts, key) - 1, 0)

    def _index_of(self, key: bytes) -> int:
        rows = self._ranks.group(number := self._row_group_of(key))
        first = number * self._ranks.manifest.group_rows
        return first + bisect_left(range(rows.count), key, key=rows.key)

    def _between(self, start: int, stop: int, low: int) -> list[RankedKey]:
        """`low` is the index at which their group starts."""
        ranked_keys: list[RankedKey] = []
        while start < stop:
            number, first = divmod(start, self._ranks.manifest.group_rows)
            rows = self._ranks.group(number)
            for row in range(first, min(first + stop - start, rows.count)):
                start += 1
                ranked_keys.append((rows.key(row), rows.ranks[row], start - low))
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
