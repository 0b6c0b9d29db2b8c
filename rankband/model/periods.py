"""Which period a moment falls in, what a period is called, and when it starts and ends."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from rankband.clock import DAY_US, LEEWAY_US, SECOND_US, to_datetime, to_micros
from rankband.errors import InvalidArgument, NotFound, quoted
from rankband.limits import INT64_MIN
from rankband.model.schedules import NEVER as NEVER
from rankband.model.schedules import Schedule

KINDS = "all", "daily", "weekly", "monthly", "season", "round"
ALL_TIME, DAILY, WEEKLY, MONTHLY, SEASON, ROUND = KINDS

# Periods lie between these, clear of where dates overflow.
EARLIEST = to_micros(datetime(2, 1, 1, tzinfo=UTC))
LATEST = to_micros(datetime(9900, 1, 1, tzinfo=UTC))

_ROUND_NAME = re.compile(r"round-([0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2})(b?)")
_MINUTE_US = 60 * SECOND_US
_RETRIES_US = 15 * 60 * SECOND_US
_NAMES = {
    DAILY: re.compile(r"([0-9]{4})-([0-9]{2})-([0-9]{2})"),
    WEEKLY: re.compile(r"([0-9]{4})-W([0-9]{2})"),
    MONTHLY: re.compile(r"([0-9]{4})-([0-9]{2})"),
    SEASON: re.compile(r"season-([1-9][0-9]{0,6})"),
}


class Period(NamedTuple):
    kind: str
    name: str
    # From `start` up to but not including `end`. Either is NEVER while it is not known.
    start: int
    end: int


_FOREVER = Period(ALL_TIME, ALL_TIME, INT64_MIN, NEVER)


class Calendar:
    def __init__(
        self,
        kinds: Sequence[str],
        zone: ZoneInfo,
        season_starts: Sequence[tuple[int, int]],
        season_days: int,
        schedule: Schedule | None = None,
    ) -> None:
        """`season_starts` is (number, start) of season 1 and of each that a rollover began."""
        self.kinds = tuple(kinds)
        self.zone = zone
        self._numbers, self._starts = zip(*season_starts, strict=True)
        self._season_days = season_days
        self._schedule = schedule
        self._latest = {ALL_TIME: _FOREVER}

    def at(self, kind: str, moment: int) -> Period | None:
        """None before the first period of that kind, and between rounds."""
        period = self._latest.get(kind)
        if period and period.start <= moment < period.end:
            return period
        if kind == ROUND:
            if period := self._round_begun_by(moment):
                self._latest[kind] = period
            return period if period and moment < period.end else None
        if moment < (self._starts[0] if kind == SEASON else EARLIEST):
            return None
        period = self._season_at(moment) if kind == SEASON else _dated_at(kind, moment, self.zone)
        self._latest[kind] = period
        return period

    def current(self, kind: str, now: int) -> Period:
        # Season 1 is current before it starts, and the last rollover holds whatever the clock says.
        period = self.at(kind, max(now, self._starts[-1] if kind == SEASON else EARLIEST))
        if period is None and self._schedule:
            period = self._round_begun_by(max(now, self._schedule.first_start))
        assert period is not None
        return period

    def next_round_start(self, moment: int) -> int:
        return self._schedule.around(moment).next_start if self._schedule else NEVER

    def next_change(self, now: int) -> int:
        """When another period becomes the current one of its kind."""
        ends = (self.current(kind, now).end for kind in self.kinds if kind != ROUND)
        return min((*ends, self.next_round_start(now)))

    def is_running(self, period: Period, now: int) -> bool:
        """Whether it is the current one and not about to end, so that no right clock closed it."""
        return now + LEEWAY_US < period.end and period == self.current(period.kind, now)

    def before(self, period: Period) -> Period | None:
        if period.kind == SEASON:
            return self._season(number) if (number := season_number(period) - 1) else None
        if period.kind == ROUND:
            return self._round_begun_by(period.start - 1)
        return self.at(period.kind, period.start - 1)

    def resolve(self, text: str, now: int) -> Period:
        """A kind's current period, or a period by name. Empty means the first kind."""
        if text in self.kinds or not text:
            return self.current(text or self.kinds[0], now)
        kind = text if text in KINDS else (period := self.named(text)).kind
        if kind not in self.kinds:
            raise self._lacking(text, kind)
        return period

    def named(self, name: str) -> Period:
        if name == ALL_TIME:
            return _FOREVER
        if found := _ROUND_NAME.fullmatch(name):
            return self._round_named(name, found[1], fold=len(found[2]))
        for kind, pattern in _NAMES.items():
            if found := pattern.fullmatch(name):
                with suppress(ValueError, OverflowError):
                    period = self._numbered(kind, *map(int, found.groups()))
                    if period.end == NEVER or period.end < LATEST:
                        return period
                raise InvalidArgument(f"period {quoted(name)} is not on the calendar")
        raise InvalidArgument(
            f"period {quoted(name)} is neither a kind ({', '.join(KINDS)}) nor a period such as"
            " 2026-08-03, 2026-W32, 2026-08, season-4 or round-2027-01-08T18:00"
        )

    def _lacking(self, text: str, kind: str) -> NotFound:
        return NotFound(
            f"period {quoted(text)}: this leaderboard has no {kind!r} boards,"
            f" only {', '.join(self.kinds)}"
        )

    def _round_begun_by(self, moment: int) -> Period | None:
        if not self._schedule or moment < self._schedule.first_start:
            return None
        start, end, _ = self._schedule.around(moment)
        local = to_datetime(start).astimezone(self.zone)
        # When clocks go back, a time of day comes twice.
        return Period(ROUND, f"round-{local:%Y-%m-%dT%H:%M}{'b' * local.fold}", start, end)

    def _round_named(self, name: str, local_start: str, fold: int) -> Period:
        if not self._schedule:
            raise self._lacking(name, ROUND)
        if (period := self._latest.get(ROUND)) and period.name == name:
            return period
        with suppress(ValueError, OverflowError):
            local = datetime.fromisoformat(local_start).replace(tzinfo=self.zone, fold=fold)
            if (start := to_micros(local)) < LATEST:
                period = self._round_begun_by(start + _MINUTE_US - 1)
                if period and period.name == name:
                    return period
        raise NotFound(f"period {quoted(name)}: no round starts then")

    def _numbered(self, kind: str, first: int, second: int = 1, third: int = 1) -> Period:
        if kind == SEASON:
            return self._season(first)
        day = (date.fromisocalendar if kind == WEEKLY else date)(first, second, third)
        return _dated(kind, day, self.zone)

    def _season(self, number: int) -> Period:
        start, end = self._season_start(number), self._season_start(number + 1)
        return Period(SEASON, f"season-{number}", start, end)

    def _season_start(self, number: int) -> int:
        anchor = bisect_right(self._numbers, number) - 1
        seasons_on = number - self._numbers[anchor]
        if not seasons_on:
            return int(self._starts[anchor])
        if not self._season_days:
            return NEVER
        # Days of the local calendar, so that seasons keep their hour across a clock change.
        local = to_datetime(self._starts[anchor]).astimezone(self.zone)
        start = to_micros(local + timedelta(days=seasons_on * self._season_days))
        # A rollover that was pulled back cuts short the seasons that a wrong clock had skipped.
        return min((start, *self._starts[anchor + 1 : anchor + 2]))

    def _season_at(self, moment: int) -> Period:
        anchor = bisect_right(self._starts, moment) - 1
        number = self._numbers[anchor]
        if self._season_days:
            number += (moment - self._starts[anchor]) // (self._season_days * DAY_US)
        while moment < self._season_start(number):
            number -= 1
        while moment >= self._season_start(number + 1):
            number += 1
        return self._season(number)


def season_number(period: Period) -> int:
    return int(period.name.removeprefix("season-"))


def closing_time(end: int, grace_us: int, outages: Iterable[tuple[int, int]]) -> int:
    """When a period stops taking events. The grace stands still during an outage.

    After one there is always time for queued retries. Starting a long grace all over instead would
    keep boards from ever freezing on a service that is restarted daily.
    """
    closes, counted_until = end + grace_us, end
    for down_at, up_at in outages:
        # The outages of two servers can overlap.
        if down_at < closes and up_at > counted_until:
            paused = up_at - max(down_at, counted_until)
            closes, counted_until = max(closes + paused, up_at + min(grace_us, _RETRIES_US)), up_at
    return closes


def _dated_at(kind: str, moment: int, zone: ZoneInfo) -> Period:
    day = to_datetime(moment).astimezone(zone).date()
    period = _dated(kind, day, zone)
    # Where clocks change around midnight, a few minutes carry the date of the day beside theirs.
    if not period.start <= moment < period.end:
        period = _dated(kind, day + timedelta(days=1 if moment >= period.end else -1), zone)
    return period


@lru_cache(maxsize=1 << 14)
def _dated(kind: str, day: date, zone: ZoneInfo) -> Period:
    if kind == DAILY:
        name, first, following = day.isoformat(), day, day + timedelta(days=1)
    elif kind == WEEKLY:
        year, week, weekday = day.isocalendar()
        first = day - timedelta(days=weekday - 1)
        name, following = f"{year:04}-W{week:02}", first + timedelta(weeks=1)
    else:
        first = day.replace(day=1)
        name, following = day.isoformat()[:7], (first + timedelta(days=31)).replace(day=1)
    start, end = (to_micros(datetime.combine(one, time.min, zone)) for one in (first, following))
    return Period(kind, name, start, end)
