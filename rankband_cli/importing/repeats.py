"""Counts how often each row has occurred, in a temporary file, so that memory does not grow."""

import json
from collections import Counter
from collections.abc import Sequence

import apsw

_SETUP = """
    PRAGMA journal_mode = OFF;
    PRAGMA cache_size = -16384;
    CREATE TABLE seen (digest BLOB PRIMARY KEY, times INTEGER NOT NULL) WITHOUT ROWID;
    BEGIN;
"""
_EARLIER = """
    SELECT json_group_object(value, times)
    FROM json_each(?) CROSS JOIN seen WHERE digest = unhex(value)
"""
_SAVE = "INSERT OR REPLACE INTO seen SELECT unhex(key), value FROM json_each(?)"


class Repeats:
    def __init__(self) -> None:
        # An empty name is a file that SQLite itself removes.
        self._database = apsw.Connection("")
        self._database.execute(_SETUP).fetchall()

    def number(self, digests: Sequence[str]) -> list[str]:
        """Each hex digest, followed by which of its occurrences this is."""
        distinct = sorted(set(digests))
        times = Counter(json.loads(self._database.execute(_EARLIER, [json.dumps(distinct)]).get))
        numbered = []
        for digest in digests:
            times[digest] = repeat = times.get(digest, 0) + 1
            numbered.append(f"{digest}-{repeat}")
        self._database.execute(_SAVE, [json.dumps({one: times[one] for one in distinct})])
        return numbered
