"""Scores and times as people write them, converted exactly or refused."""

import re
from datetime import datetime, time, tzinfo
from decimal import Decimal

from google.protobuf.timestamp_pb2 import Timestamp

from rankband.clock import to_datetime, to_micros
from rankband.errors import InvalidArgument, quoted
from rankband.limits import INT64_MAX, INT64_MIN
from rankband.v1.leaderboard_pb2 import GetFormatResponse

# A sign, and the digits before and after the decimal mark.
type _Parts = tuple[str, str, str]

_NUMBER = re.compile(r"([+-]?)([0-9][0-9.,' \u00a0\u202f]{0,60}|[.,][0-9]{1,60})")
# The minus sign, and the full-width characters of East Asian keyboards.
_TO_ASCII = {0x2212: ord("-")} | {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_SCIENTIFIC = re.compile(r"[+-]?[0-9]([.,][0-9]{1,30})?[eE][+-]?[0-9]{1,2}")
# Spreadsheets cut a number this long to six digits and an exponent.
_ROUNDED_FROM_POWER = 11
_COULD_BE_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(\D)[0-9]{3}(?:\1[0-9]{3})*")
_UNIT_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
_SIGN, _FRACTION = r"(?P<sign>[+-]?)", r"(?:[.,](?P<fraction>\d{1,60}))?"
_DURATIONS = [
    re.compile(pattern, re.ASCII | re.IGNORECASE)
    for pattern in (
        # 1:23.456 and 1:02:03.004
        rf"{_SIGN}(?:(?P<h>\d{{1,19}}):(?=[0-5]?\d:))?(?P<m>\d{{1,19}}):(?P<s>[0-5]\d){_FRACTION}",
        # 1'23"456 and 1'23.456, as racing games show them
        r"(?P<m>\d{1,3})'(?P<s>[0-5]\d)(?:(?:[.,\"]|'')(?P<fraction>\d{1,9})?)?",
        # 1h 02m 03.004s, and ISO 8601's PT1M23.456S
        rf"{_SIGN}(?:PT)?(?=\d)(?:(?P<h>\d{{1,9}})h ?)?(?:(?P<m>\d{{1,9}})m(?:in)? ?)?"
        rf"(?:(?P<s>\d{{1,9}}){_FRACTION} ?s)?",
        # 0 days 00:01:23.456000, as pandas and Python write them
        rf"(?P<d>\d{{1,9}}) days?,? (?P<h>\d\d?):(?P<m>[0-5]\d):(?P<s>[0-5]\d){_FRACTION}",
    )
]
_ISO = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9]{2}:[-+:.0-9Z]*)?")
_YEAR_FIRST = re.compile(r"([0-9]{4})([-/.])([0-9]{1,2})\2([0-9]{1,2})(?:[T ]+([0-9].*))?")


class TooManyDecimals(InvalidArgument):
    pass


class AmbiguousMark(InvalidArgument):
    pass


def format_score(units: int, decimals: int, is_duration: bool = False) -> str:
    """A duration is in seconds, and is shown as 0:59.900 or 1:02:03.004."""
    seconds, fraction = divmod(abs(units), 10**decimals)
    whole = str(seconds)
    if is_duration:
        hours, minutes = divmod(seconds // 60, 60)
        whole = (f"{hours}:{minutes:02}" if hours else str(minutes)) + f":{seconds % 60:02}"
    return "-" * (units < 0) + (f"{whole}.{fraction:0{decimals}}" if decimals else whole)


def score_in(form: GetFormatResponse, units: int) -> str:
    """As the leaderboard shows its scores."""
    return format_score(units, form.decimals, form.is_duration)


def format_time(timestamp: Timestamp, zone: tzinfo) -> str:
    moment = to_datetime(timestamp.ToMicroseconds())
    # The first hours of year 1 do not exist in zones west of UTC.
    local = moment.astimezone(zone) if moment.year > 1 else moment
    return local.replace(tzinfo=None).isoformat(" ", "seconds")


def parse_score(
    text: str,
    decimals: int,
    mark: str | None = ".",
    is_duration: bool = False,
    rounding: bool = False,
) -> int:
    """Units of 10^-decimals. With no decimal `mark` given, only what is unambiguous is taken.

    A duration is a time such as 1:23.456, or a number of seconds. Halves round away from zero.
    """
    signed = _in_ascii(text)
    parts = _number_parts(signed, mark)
    if parts is None:
        parts = _duration_parts(signed)
        # 5m may as well be five million, or five metres.
        if parts and not is_duration and ":" not in text:
            parts = None
        elif parts and not is_duration:
            raise InvalidArgument(
                f"{quoted(text)} is a time, which needs a leaderboard with --score-format duration"
            )
    if parts is None:
        wanted = "a time like 1:23.456 or 1:02:03" if is_duration else "a number"
        raise InvalidArgument(f"{quoted(text)} is not {wanted}" if text else "is empty")
    sign, whole, fraction = parts
    units = int(f"0{whole}{fraction[:decimals].ljust(decimals, '0')}")
    if rest := fraction[decimals:].rstrip("0"):
        if not rounding:
            raise TooManyDecimals(
                f"{quoted(text)} has more than the leaderboard's {decimals} decimals"
            )
        units += rest >= "5"
    units = -units if sign == "-" else units
    if not INT64_MIN <= units <= INT64_MAX:
        lowest, highest = (format_score(n, decimals, is_duration) for n in (INT64_MIN, INT64_MAX))
        raise InvalidArgument(f"{quoted(text)} is outside {lowest} to {highest}")
    return units


def _in_ascii(text: str) -> str:
    return text if text.isascii() else text.translate(_TO_ASCII)


def _number_parts(text: str, mark: str | None) -> _Parts | None:
    number = _NUMBER.fullmatch(text)
    if number is None and _SCIENTIFIC.fullmatch(text):
        value = Decimal(text.replace(",", "."))
        if value.adjusted() >= max(_ROUNDED_FROM_POWER, len(value.as_tuple().digits)):
            raise InvalidArgument(f"{quoted(text)} was rounded by a spreadsheet; save all digits")
        number, mark = _NUMBER.fullmatch(f"{value:f}"), "."
    if number is None:
        return None
    sign, digits = number.groups()
    if mark is None:
        if _COULD_BE_THOUSANDS.fullmatch(digits):
            raise AmbiguousMark(
                f"{quoted(text)} may have a decimal mark or a thousands separator;"
                " give --decimal-mark . or --decimal-mark ,"
            )
        last = max(".,", key=digits.rfind)
        mark = last if digits.count(last) == 1 else "none"
    whole, _, fraction = digits.partition(mark)
    if grouped := _GROUPED.fullmatch(whole):
        whole = whole.replace(grouped[1], "")
    return (sign, whole, fraction) if (whole + fraction).isdecimal() else None


def decimal_mark_of(text: str) -> str | None:
    """The one that a number shows to be in use, as 1,5 and 1.250.000 show the comma."""
    if not (number := _NUMBER.fullmatch(_in_ascii(text).rpartition(":")[2])):
        return None
    digits = number[2]
    last = max(".,", key=digits.rfind)
    if last not in digits or (_COULD_BE_THOUSANDS.fullmatch(digits) and ":" not in text):
        return None
    mark = last if digits.count(last) == 1 else ".,".replace(last, "")
    return mark if _number_parts(digits, mark) else None


def _duration_parts(text: str) -> _Parts | None:
    found = next(filter(None, (form.fullmatch(text) for form in _DURATIONS)), None)
    if found is None:
        return None
    parts = found.groupdict("")
    seconds = sum(int(parts.get(unit) or 0) * size for unit, size in _UNIT_SECONDS.items())
    return parts.get("sign", ""), str(seconds), parts["fraction"]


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
