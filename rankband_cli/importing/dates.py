"""Dates as spreadsheets write them, where there is only one way to read them."""

import re
from datetime import datetime

from rankband.errors import InvalidArgument, quoted
from rankband_cli.values import parse_time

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
_YEAR_FIRST = re.compile(r"([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})" + _CLOCK)


def parse_written_time(text: str) -> datetime:
    try:
        return parse_time(text)
    except InvalidArgument as problem:
        plain = " ".join(text[:80].lower().split())
        if found := _YEAR_FIRST.fullmatch(plain):
            year, month, day, *clock = found.groups()
        elif found := _YEAR_LAST.fullmatch(plain):
            first, mark, second, year, *clock = found.groups()
            day, month = _day_and_month(text, first, mark, second)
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


def _day_and_month(text: str, first: str, mark: str, second: str) -> tuple[str, str]:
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
    raise InvalidArgument(f"{quoted(text)} may have the day first or the month")
