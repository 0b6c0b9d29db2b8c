"""Every format's cells are text, so that all are converted by the same rules.

Where a file gives a value a type that matters, its text is of one of these classes.
"""

import json
from datetime import date
from decimal import Decimal
from functools import lru_cache
from typing import Any, ClassVar

# So many of a column's values are remembered with their conversions.
REMEMBERED_VALUES = 1 << 16


class Number(str):
    """Was stored as a number, so its point is a decimal point."""

    __slots__ = ()


class SheetDate(str):
    __slots__ = ()


class SheetTime(str):
    """A time of day or a duration; a workbook does not tell them apart."""

    __slots__ = ()


class Unusable(str):
    """Makes a bad row, if its column is imported."""

    __slots__ = ()
    problem: ClassVar[str] = "is neither text nor a number"


class Rounded(Unusable):
    __slots__ = ()
    problem = "is a float, and may have been rounded; save the column as text"


class FormulaError(Unusable):
    __slots__ = ()
    problem = "is a formula's error"


class Formatted(Unusable):
    __slots__ = ()
    problem = (
        "is a number that the workbook shows in another way; enter it as text,"
        " give it the format General, or save the sheet as CSV"
    )


@lru_cache(1 << 10)
def column_name(text: str) -> str:
    return " ".join(text.split()).casefold()


def plain_cell(text: str) -> str:
    return text.strip().replace("\u00a0", " ")


def number_cell(text: str) -> Number:
    if "e" in text or "E" in text or "inf" in text:
        exact = Decimal(text)
        text = f"{exact:f}" if abs(exact.adjusted()) < 40 else text
    return Number(text)


def cell_of(value: Any) -> str:
    """Of JSON or Parquet. Row ids are made from this text, so it must not change."""
    if type(value) is str:
        return plain_cell(value)
    if type(value) is int:
        return str(value)
    if isinstance(value, Number):
        return value
    if isinstance(value, Decimal):
        return Number(text) if "." in (text := f"{value:f}") else text
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, bytes):
        return plain_cell(value.decode())
    return "" if value is None else Unusable(json.dumps(value, sort_keys=True, default=str))
