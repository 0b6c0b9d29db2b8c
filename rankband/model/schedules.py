"""When a leaderboard's rounds start and end."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim

from rankband.clock import SECOND_US, to_datetime, to_micros
from rankband.limits import INT64_MAX, INT64_MIN
from rankband.v1 import admin_pb2 as pb

NEVER = INT64_MAX
_CLOCK_CHANGE_US = 3 * 3600 * SECOND_US


class Around(NamedTuple):
    """The last round that has started by some moment, and when the next does."""

    # INT64_MIN, like `end`, if none has.
    start: int
    end: int
    next_start: int


class Schedule:
    def __init__(
        self, rules: pb.Schedule, zone: ZoneInfo, created_at: int, ended_early: Mapping[int, int]
    ) -> None:
        """`ended_early` has, by its start, the end of each round that a rollover has ended."""
        self._cron, self._zone, self._ended_early = rules.cron, zone, ended_early
        self._duration = rules.duration.ToMicroseconds()
        self._from = rules.starts_at.ToMicroseconds() if rules.HasField("starts_at") else created_at
        self._until = rules.ends_at.ToMicroseconds() if rules.HasField("ends_at") else NEVER
        self.first_start = self._starts_around(self._from - 1)[1] if self._cron else self._from
        if not self._from <= self.first_start < self._until:
            self.first_start = NEVER
        self._latest = Around(INT64_MIN, INT64_MIN, self.first_start)

    def around(self, moment: int) -> Around:
        if moment < self.first_start:
            return Around(INT64_MIN, INT64_MIN, self.first_start)
        if not (found := self._latest).start <= moment < found.next_start:
            start, following = self.first_start, NEVER if self._duration else self._until
            if self._cron:
                start, following = self._starts_around(min(moment, self._until - 1))
            end = min(start + self._duration if self._duration else NEVER, following)
            end = self._ended_early.get(start, end)
            self._latest = found = Around(
                start, end, following if following < self._until else NEVER
            )
        return found

    def _starts_around(self, moment: int) -> tuple[int, int]:
        """The cron's last time by a moment, and its next."""
        earlier = moment - _CLOCK_CHANGE_US
        # Near a clock change, CronSim is right only going forward, and from well before it.
        is_near = self._local(earlier).utcoffset() != self._local(moment).utcoffset()
        since = earlier if is_near else moment
        last = next(self._times(since + 1, reverse=True), INT64_MIN)
        for time in self._times(since):
            if time > moment:
                return last, time
            last = time
        return last, NEVER

    def _times(self, moment: int, reverse: bool = False) -> Iterator[int]:
        return map(to_micros, CronSim(self._cron, self._local(moment), reverse))

    def _local(self, moment: int) -> datetime:
        return to_datetime(moment).astimezone(self._zone)
