"""Scores and times as people write them, converted exactly or refused."""

import re
from datetime import datetime, time, tzinfo
from decimal import Decimal

from google.protobuf.timestamp_pb2 import Timestamp

from rankband.clock import to_datetime, to_micros
from rankband.errors import InvalidArgument, quoted
from rankband.limits import INT64_MAX, INT64_MIN

_NUMBER = re.compile(r"([+-]?)([0-9][0-9.,' \u00a0\u202f]{0,60}|[.,][0-9]{1,60})")
_SCIENTIFIC = re.compile(r"[+-]?[0-9]([.,][0-9]{1,30})?[eE][+-]?[0-9]{1,2}")
# Spreadsheets cut a number this long to six digits and an exponent.
_ROUNDED_FROM_POWER = 11
_COULD_BE_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(\D)[0-9]{3}(?:\1[0-9]{3})*")
_UNIT_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
_ISO = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9]{2}:[-+:.0-9Z]*)?")
_YEAR_FIRST = re.compile(r"([0-9]{4})([-/.])([0-9]{1,2})\2([0-9]{1,2})(?:[T ]+([0-9].*))?")


def format_score(units: int, decimals: int) -> str:
    return f"{Decimal(f'{units}e-{decimals}'):f}"


def format_time(timestamp: Timestamp, zone: tzinfo) -> str:
    moment = to_datetime(timestamp.ToMicroseconds())
    # The first hours of year 1 do not exist in zones west of UTC.
    local = moment.astimezone(zone) if moment.year > 1 else moment
    return local.replace(tzinfo=None).isoformat(" ", "seconds")


def parse_score(text: str, decimals: int, mark: str | None = ".") -> int:
    """Units of 10^-decimals. With no decimal `mark` given, only what is unambiguous is taken."""
    if _SCIENTIFIC.fullmatch(text):
        value = Decimal(text.replace(",", "."))
        if value.adjusted() >= max(_ROUNDED_FROM_POWER, len(value.as_tuple().digits)):
            raise InvalidArgument(f"{quoted(text)} was rounded by a spreadsheet; save all digits")
        text, mark = f"{value:f}", "."
    number = _NUMBER.fullmatch(text.replace("\u2212", "-"))
    if number is None:
        raise _not_a_number(text)
    sign, digits = number.groups()
    if mark is None:
        if _COULD_BE_THOUSANDS.fullmatch(digits):
            raise InvalidArgument(
                f"{quoted(text)} may have a decimal mark or a thousands separator;"
                " give --decimal-mark . or --decimal-mark ,"
            )
        last = max(".,", key=digits.rfind)
        mark = last if digits.count(last) == 1 else "none"
    whole, _, fraction = digits.partition(mark)
    if grouped := _GROUPED.fullmatch(whole):
        whole = whole.replace(grouped[1], "")
    if not (whole + fraction).isdecimal():
        raise _not_a_number(text)
    if fraction[decimals:].strip("0"):
        raise InvalidArgument(f"{quoted(text)} has more than the leaderboard's {decimals} decimals")
    units = int(f"{sign}0{whole}{fraction[:decimals]:0<{decimals or ''}}")
    if not INT64_MIN <= units <= INT64_MAX:
        lowest, highest = format_score(INT64_MIN, decimals), format_score(INT64_MAX, decimals)
        raise InvalidArgument(f"{quoted(text)} is outside {lowest} to {highest}")
    return units


def parse_time(text: str, time_format: str | None = None) -> datetime:
    """Year first, unless a strptime format or `unix` says otherwise. It may have no zone."""
    try:
        if time_format == "unix":
            return to_datetime(parse_score(text, 6))
        if time_format:
            return datetime.strptime(text, time_format)  # noqa: DTZ007 (see `in_zone`)
        if _ISO.fullmatch(text):
            return datetime.fromisoformat(text)
        if date := _YEAR_FIRST.fullmatch(text):
            year, _, month, day, clock = date.groups()
            clock = re.sub(r"^(?=\d:)", "0", (clock or "00").replace(" UTC", "Z"))
            return datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{clock}")
    except ValueError, OverflowError, InvalidArgument, re.error:
        pass
    if time_format:
        raise InvalidArgument(f"{quoted(text)} does not match --time-format {time_format}")
    raise InvalidArgument(f"{quoted(text)} is not a time like 2026-08-03 or 2026-08-03 14:30:00")


def format_duration(seconds: int) -> str:
    unit = next(unit for unit, size in _UNIT_SECONDS.items() if seconds % size == 0)
    return f"{seconds // _UNIT_SECONDS[unit]}{unit}" if seconds else "0"


def parse_duration(text: str) -> int:
    """Seconds. A number needs its unit, unless it is 0."""
    if found := re.fullmatch(r"([0-9]{1,6})([smhd])|0", text):
        return int(found[1] or 0) * _UNIT_SECONDS[found[2] or "s"]
    raise InvalidArgument(f"{quoted(text)} is not a duration like 90s, 15m, 2h or 1d")


def in_zone(moment: datetime, zone: tzinfo) -> int:
    """Microseconds since 1970. A time without a zone is in `zone`."""
    if moment.tzinfo is None:
        offset = zone.utcoffset(moment)
        # A date alone is the start of its day, even where the clocks change at midnight.
        if offset != zone.utcoffset(moment.replace(fold=1)) and moment.time() != time.min:
            raise InvalidArgument(
                f"the clocks in {zone} change at {moment:%Y-%m-%d %H:%M}; add the offset from UTC"
            )
        moment = datetime.combine(moment, moment.time(), zone)
    return to_micros(moment)


def _not_a_number(text: str) -> InvalidArgument:
    return InvalidArgument(f"{quoted(text)} is not a number" if text else "is empty")
