"""Looks up a commit's rows in SQLite on other threads, where that is quicker.

Each row is on a page of its own, and SQLite waits for one page at a time.
"""

import resource
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from rankband.ledger.database import Lookup, Rows, Transaction, Work

THREADS = 4
# Where pages are in memory; and where they come from disk.
_KEYS_WORTH_A_THREAD, _KEYS_WORTH_A_THREAD_FROM_DISK = 256, 8


class LookupThreads:
    def __init__(self, start: Callable[[int, Work[Rows]], Future[Rows]]) -> None:
        """`start` runs a read on the thread of that number."""
        self._start = start
        self._is_on_disk = False

    def look_up(
        self, find: Lookup, keys: list[bytes], tx: Transaction, meanwhile: Callable[[], None] | None
    ) -> Rows:
        """`meanwhile` is called only if this thread is left free."""
        if self._is_on_disk:
            threads = min(len(keys) // _KEYS_WORTH_A_THREAD_FROM_DISK, THREADS)
        else:
            threads = 1 if meanwhile and len(keys) >= _KEYS_WORTH_A_THREAD else 0
        blocks_before = _blocks_read()
        parts = [self._start(n, partial(find, keys[n::threads])) for n in range(threads)]
        if parts and meanwhile:
            meanwhile()
        found = {} if parts else find(keys, tx)
        for part in parts:
            found |= part.result()
        # Linux counts eight blocks for a page.
        self._is_on_disk = _blocks_read() - blocks_before > len(keys)
        return found


def _blocks_read() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock
