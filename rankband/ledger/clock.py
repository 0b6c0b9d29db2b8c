"""The service's time: this machine's for `serve`, and the first ledger server's for a cluster.

A cluster's processes thus agree on when a period ends, whatever their own clocks say. Only a clock
that jumps could part them, so they keep what they make of it in the ledger, and all go by that.
"""

import asyncio
import struct
from contextlib import suppress
from typing import NamedTuple

from rankband.clock import JUMP_US, SECOND_US, GuardedClock, is_near, steady_clock, system_clock
from rankband.errors import Unavailable
from rankband.ledger.catalog import outages
from rankband.ledger.database import Database, Transaction

SYNCHRONIZE_SECONDS = 1.0

_RECORD = "clock"
_LAYOUT = struct.Struct(">qqq")
_RENEW_US = SECOND_US
# A verdict's `doubted_since` may lag this much.
_DOUBT_RENEW_US = 10 * SECOND_US


class LocalClock(GuardedClock):
    async def start(self, home: Database) -> None:
        await home.read(lambda tx: _resume(self, tx, _own_offset(), _own_offset()))

    async def synchronize(self) -> None:
        self.follow(_own_offset())


class _Verdict(NamedTuple):
    """When the server's clock said `at`, it was `error` ahead of the cluster's time."""

    at: int
    error: int
    doubted_since: int


class LedgerClock(GuardedClock):
    def __init__(self, home: Database, may_write: bool = True) -> None:
        super().__init__()
        self._home = home
        self._may_write = may_write
        self._source = self.offset
        self._has_started = False

    async def synchronize(self) -> None:
        stored, verdict = await self._home.read(self._read)
        if not (self._has_started or verdict):
            if abs(self._source - _own_offset()) > JUMP_US:
                # If it has only just jumped, those who saw that are about to say so.
                await asyncio.sleep(1.5 * SYNCHRONIZE_SECONDS)
                stored, verdict = await self._home.read(self._read)
            await self._home.read(lambda tx: _resume(self, tx, self._source, _own_offset()))
        if verdict:
            if not self._has_started:
                self.offset = self._source - verdict.error
            self.adopt(self._source, verdict.error, verdict.doubted_since)
        self._has_started = True
        if self._may_write or not verdict:
            self.follow(self._source, witness=_own_offset())
        own = _Verdict(steady_clock() + self._source, self.doubt, self.doubted_since)
        if self._may_write and (not verdict or _is_news(own, verdict)):
            row = _RECORD, _LAYOUT.pack(*own), stored
            # The ledger may take no writes just now. Each process then goes by its steady clock.
            with suppress(Unavailable):
                await self._home.write(lambda tx: tx.change("swap_unannounced_record", *row))

    def _read(self, tx: Transaction) -> tuple[bytes | None, _Verdict | None]:
        """The record, and its verdict unless the clock has jumped or nobody has renewed it."""
        stored = next((value for _, value in tx.rows("record", _RECORD)), None)
        asked, now, answered = steady_clock(), tx.value("clock"), steady_clock()
        # Only as far as the answer proves it to be off, so a slow answer does no harm.
        self._source = min(max(self._source, now - answered), now - asked)
        verdict = _Verdict(*_LAYOUT.unpack(stored)) if stored else None
        return stored, verdict if verdict and abs(now - verdict.at) <= JUMP_US else None


def _is_news(own: _Verdict, known: _Verdict) -> bool:
    return (
        own.at - known.at >= _RENEW_US
        or abs(own.error - known.error) > JUMP_US
        or own.doubted_since - known.doubted_since >= _DOUBT_RENEW_US
    )


def _resume(clock: GuardedClock, tx: Transaction, source: int, own: int) -> None:
    """A process that starts has seen no jump, but the ledger knows what time it was last."""
    steady, alive_at = steady_clock(), tx.value("alive_at", 0)
    clock.offset = source
    if alive_at is None:
        return
    last = alive_at - steady
    if is_near(own, last, rather_than=source) and own >= last - JUMP_US:
        clock.offset = own
    elif source < last - JUMP_US and outages.was_up_at(tx, steady + source):
        # The ledger has been through that time already.
        clock.offset, clock.is_lower_bound = last, True
    else:
        clock.left_behind = last
    if clock.offset != source:
        clock.adopt(source, source - clock.offset, clock())


def _own_offset() -> int:
    return system_clock() - steady_clock()
