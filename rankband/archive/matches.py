"""The matches behind keys of a frozen board. This blocks, so callers use a thread."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import groupby

from rankband.archive.columns import RANKS
from rankband.archive.read import ArchiveFile, Cache
from rankband.archive.store import Store
from rankband.model.boards import Archived
from rankband.model.rules import Leaderboard


def read_matches(
    store: Store, cache: Cache, leaderboard: Leaderboard, archived: Archived, keys: Iterable[bytes]
) -> dict[bytes, bytes]:
    file, found = ArchiveFile(store, cache, leaderboard, archived, RANKS), {}
    firsts = file.manifest.firsts
    for number, some in groupby(sorted(keys), lambda key: max(bisect_right(firsts, key) - 1, 0)):
        rows, table = file.read(number)
        matches = table["match_id"]
        for key in some:
            row = bisect_left(range(rows.count), key, key=rows.key)
            if row < rows.count and rows.key(row) == key:
                found[key] = matches[row].as_py().encode()
    return found
