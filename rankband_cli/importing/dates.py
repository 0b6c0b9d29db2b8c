"""Dates as spreadsheets write them, where they or their column allow only one reading."""

import re
import time
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from zoneinfo import ZoneInfo

from rankband.clock import SECOND_US
from rankband.errors import InvalidArgument, quoted
from rankband_cli.importing.cells import REMEMBERED_VALUES, SheetDate
from rankband_cli.importing.lookahead import Lookahead
from rankband_cli.values import in_zone, parse_score, parse_time

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: number
    for number, name in enumerate(_NAMES.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_CLOCK = r"(?:,? +([0-9]{1,2})(:[0-9:.]+) *([ap]m)?( ?(?:utc|z|[+-][0-9:]{2,5}))?)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_YEAR_LAST = re.compile(
    _WEEKDAY
    + r"(\w+?)(?:st|nd|rd|th)?([-/. ]) ?(\w+?)(?:st|nd|rd|th)?[-/.,]? ?\b([0-9]{4})"
    + _CLOCK
)
_DAY_AND_MONTH = re.compile(r"(?:[A-Za-z]+,? )?([0-9]{1,2})[-/ ]([0-9]{1,2})[-/ ][0-9]{4}")
_YEAR_FIRST = re.compile(r"([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})" + _CLOCK)
# A spreadsheet's dates are days since this one.
_SERIAL_ZERO = datetime.fromisoformat("1899-12-30")
# The service judges nearer times, by its own clock.
_SURELY_FUTURE_SECONDS = 86_400


class _AmbiguousDate(InvalidArgument):
    pass


class TimeColumn:
    def __init__(
        self, rows: Lookahead, index: int, name: str, time_format: str | None, zone: ZoneInfo
    ) -> None:
        self._rows, self.index, self._name = rows, index, name
        self._format, self._zone = time_format, zone
        # For the dates so far that show it, whether the day comes first.
        self._orders: set[bool] = set()
        self.read = lru_cache(REMEMBERED_VALUES, typed=True)(self._read)

    def _read(self, cell: str) -> tuple[int, str]:
        """Microseconds since 1970, and its plain spelling."""
        try:
            moment = self._parse(cell)
        except InvalidArgument as problem:
            example = "unix or serial" if cell[:5].isdecimal() else "%d/%m/%Y"
            hint = "" if self._format else f"; give its --time-format, such as {example}"
            raise InvalidArgument(f"column {quoted(self._name)}: {problem}{hint}") from None
        at = in_zone(moment, self._zone)
        # Left to the service, the row would be part of the file, and its correction an overlap.
        if at > (time.time() + _SURELY_FUTURE_SECONDS) * SECOND_US:
            raise InvalidArgument(f"column {quoted(self._name)}: {quoted(cell)} is in the future")
        return at, moment.isoformat()

    def _parse(self, cell: str) -> datetime:
        if self._format and type(cell) is not SheetDate:
            return (
                _from_serial(cell) if self._format == "serial" else parse_time(cell, self._format)
            )
        self._learn_from(cell)
        try:
            return parse_written_time(cell)
        except _AmbiguousDate:
            return parse_written_time(cell, self._is_day_first)

    def _learn_from(self, cell: str) -> None:
        if found := _DAY_AND_MONTH.match(cell):
            first, second = int(found[1]), int(found[2])
            if min(first, second) <= 12 < max(first, second) <= 31:
                self._orders.add(first > 12)

    @cached_property
    def _is_day_first(self) -> bool | None:
        """Read to the end, since a later date may contradict an earlier one."""
        for cell in self._rows.column_ahead(self.index):
            self._learn_from(cell)
        return next(iter(self._orders)) if len(self._orders) == 1 else None


def _from_serial(text: str) -> datetime:
    """To the second, since few digits of a day's fraction are saved."""
    billionths = parse_score(text, 9, "," if "," in text else ".", rounding=True)
    try:
        return _SERIAL_ZERO + timedelta(seconds=round(billionths * 86_400 / 10**9))
    except OverflowError:
        raise InvalidArgument(f"{quoted(text)} is not a spreadsheet's count of days") from None


def parse_written_time(text: str, is_day_first: bool | None = None) -> datetime:
    try:
        return parse_time(text)
    except InvalidArgument as problem:
        plain = " ".join(text[:80].lower().split())
        if found := _YEAR_FIRST.fullmatch(plain):
            year, month, day, *clock = found.groups()
        elif found := _YEAR_LAST.fullmatch(plain):
            first, mark, second, year, *clock = found.groups()
            day, month = _day_and_month(text, first, mark, second, is_day_first)
        else:
            raise
        hour, rest, half, zone = clock
        if half:
            hour = str(int(hour) % 12 + 12 * (half == "pm")) if 0 < int(hour) <= 12 else "99"
        zone = (zone or "").strip().upper().replace("UTC", "Z")
        try:
            return parse_time(f"{year}-{month:0>2}-{day:0>2}T{hour or 0:0>2}{rest or ':00'}{zone}")
        except InvalidArgument:
            raise problem from None


def _day_and_month(
    text: str, first: str, mark: str, second: str, is_day_first: bool | None
) -> tuple[str, str]:
    if first in _MONTHS or second in _MONTHS:
        day, month = (second, first) if first in _MONTHS else (first, second)
        return day, str(_MONTHS[month])
    # Where dates have points, the day comes first.
    if (
        mark == "."
        or not (first + second).isdecimal()
        or int(first) > 12
        or int(first) == int(second)
    ):
        return first, second
    if int(second) > 12:
        return second, first
    if is_day_first is None:
        raise _AmbiguousDate(f"{quoted(text)} may have the day first or the month")
    return (first, second) if is_day_first else (second, first)
