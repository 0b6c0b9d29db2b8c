"""Time, as microseconds since 1970 in UTC. Services are given their clock."""

import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from google.protobuf.timestamp_pb2 import Timestamp

from rankband.limits import FUTURE_SECONDS

Clock = Callable[[], int]

SECOND_US = 1_000_000
DAY_US = 86_400 * SECOND_US
# A clock that moves by more than this against the steady one has jumped.
JUMP_US = 3 * SECOND_US
# A time that was recorded further ahead than this came from a clock that was wrong, or is now.
LEEWAY_US = 5 * SECOND_US
# A jump that lasts this long was a correction, or a virtual machine that had been paused.
DOUBT_SECONDS = 120

# The one that goes on while the machine sleeps.
_STEADY = time.CLOCK_BOOTTIME if sys.platform == "linux" else time.CLOCK_MONOTONIC
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def system_clock() -> int:
    return time.time_ns() // 1000


def steady_clock() -> int:
    """Nobody can set it, and its zero means nothing."""
    return time.clock_gettime_ns(_STEADY) // 1000


class GuardedClock:
    """Follows a source of time, but runs on by the steady clock past a jump that it doubts.

    Each clock is given as its *offset* from the steady one, which only a jump changes.
    """

    def __init__(self) -> None:
        self.offset = system_clock() - steady_clock()
        # How far the source is ahead while it is doubted, else 0; and since when.
        self.doubt = self.doubted_since = 0
        # What was believed before the last jump that was followed, in case that was a mistake.
        self.left_behind: int | None = None
        # All that is known is that the true time is no earlier.
        self.is_lower_bound = False
        self._witness_before: int | None = None

    def __call__(self) -> int:
        return steady_clock() + self.offset

    def follow(self, source: int, witness: int | None = None) -> None:
        """`witness` is another machine's clock. It has a say only if it has not jumped itself."""
        jump, before = source - self.offset, self._witness_before
        if abs(jump) <= JUMP_US:
            self.adopt(source, 0, 0)
            self._witness_before = witness
            return
        if witness is None or before is None or abs(witness - before) > JUMP_US:
            witness = None
        is_denied = witness is not None and is_near(witness, self.offset, rather_than=source)
        since = self() if is_denied or abs(jump - self.doubt) > JUMP_US else self.doubted_since
        is_expected = (self.is_lower_bound and jump > 0) or any(
            one is not None and is_near(one, source, rather_than=self.offset)
            for one in (witness, self.left_behind)
        )
        if is_expected or self() - since >= DOUBT_SECONDS * SECOND_US:
            jump = since = 0
        self.adopt(source, jump, since)

    def adopt(self, source: int, doubt: int, since: int) -> None:
        offset, left = source - doubt, self.left_behind
        if abs(offset - self.offset) > JUMP_US:
            is_back = left is not None and is_near(left, offset, rather_than=self.offset)
            self.left_behind = None if is_back else self.offset
        self.offset, self.doubt, self.doubted_since = offset, doubt, since
        self.is_lower_bound &= doubt != 0


def is_near(one: int, other: int, rather_than: int) -> bool:
    """Whether a clock roughly agrees with another, and clearly not with a third."""
    apart = abs(one - other)
    return apart <= FUTURE_SECONDS * SECOND_US and abs(one - rather_than) > 4 * apart + JUMP_US


def doubt_of(clock: Clock) -> int:
    """How far ahead the source of a service's time is, if that is not believed."""
    return clock.doubt if isinstance(clock, GuardedClock) else 0


def to_micros(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def set_time(field: Timestamp, micros: int) -> None:
    """Quicker than Timestamp.FromMicroseconds, and leaves checking the range to the reader."""
    field.seconds = micros // SECOND_US
    field.nanos = micros % SECOND_US * 1000


def to_datetime(micros: int) -> datetime:
    return _EPOCH + micros * _MICROSECOND
