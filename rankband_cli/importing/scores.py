"""Reads a column of scores. What one cell leaves open, the others may settle."""

from functools import lru_cache

from rankband.errors import InvalidArgument, quoted
from rankband_cli.importing.cells import REMEMBERED_VALUES, Number, SheetTime, Unusable
from rankband_cli.importing.lookahead import Lookahead
from rankband_cli.importing.table import Table
from rankband_cli.values import (
    AmbiguousMark,
    TooManyDecimals,
    decimal_mark_of,
    format_score,
    parse_score,
)

# Did not finish, start or qualify; disqualified; not classified; retired; withdrew; and so on.
_RESULT_CODES = {"dnf", "dns", "dnq", "dnp", "dq", "dsq", "nc", "ret", "wd", "cut", "otl"}
# A race's results have gaps. In a column of numbers, one is more likely a mistake.
_NO_TIME = {"", "-", "--", "\u2013", "\u2014", "na", "n/a", "nan", "nat", "null", "\\n", "no time"}
# Hours and minutes are 60 times the same digits as minutes and seconds. This is about halfway.
_TOO_MANY_TIMES_LONGER = 8


class NoScore(InvalidArgument):
    """The row says so, and is not at fault."""


class ScoreColumn:
    def __init__(
        self,
        table: Table,
        rows: Lookahead,
        name: str,
        mark: str | None,
        decimals: int = 0,
        is_duration: bool = False,
        rounding: bool | None = None,
    ) -> None:
        """`rounding` is None for a column that --round does not cover."""
        self.index, self._table, self._rows, self._name = table.index_of(name), table, rows, name
        self._given_mark, self._rounding = mark, rounding
        self._decimals, self._is_duration = decimals, is_duration
        # 61.250 on a leaderboard with three decimals is no thousand, unless the file is from
        # where commas are decimal marks.
        self._point_is_decimal = decimals >= 3 and (is_duration or table.delimiter in ("", ","))
        # So many digits are within int64, whatever they are.
        self._safe_digits = 18 - decimals
        # What the cells have shown so far.
        self._marks: set[str] = set()
        self._longest_with_seconds = 0
        self._has_seen_all = False
        self.read = lru_cache(REMEMBERED_VALUES, typed=not table.delimiter)(self._read)

    def _read(self, cell: str) -> tuple[int, str]:
        """Its units, and their plain spelling."""
        if (
            type(cell) is str
            and len(cell) <= self._safe_digits
            and cell.isdecimal()
            and cell.isascii()
        ):
            return int(cell) * 10**self._decimals, cell
        try:
            units = self._units_of(cell)
        except InvalidArgument as problem:
            plain = cell.casefold().rstrip(".")
            if plain in _RESULT_CODES or (self._is_duration and plain in _NO_TIME):
                raise NoScore(f"no score ({cell or 'empty'})") from None
            may_round = isinstance(problem, TooManyDecimals) and self._rounding is not None
            hint = "; give --round to round it" * may_round
            raise InvalidArgument(f"column {quoted(self._name)}: {problem}{hint}") from None
        return units, format_score(units, self._decimals)

    def _units_of(self, cell: str) -> int:
        if isinstance(cell, Unusable):
            raise InvalidArgument(f"{quoted(cell)} {cell.problem}")
        if self._is_duration and cell.startswith("+"):
            raise InvalidArgument(f"{quoted(cell)} is a gap to another time; give the whole time")
        self._learn_from(cell)
        try:
            units = self._parse(cell, "." if type(cell) is Number else self._given_mark)
        except AmbiguousMark:
            if (mark := self._mark_for(cell)) is None:
                raise
            units = self._parse(cell, mark)
        if type(cell) is SheetTime and cell.endswith(":00"):
            self._check_hours(cell)
        return units

    def _parse(self, cell: str, mark: str | None) -> int:
        return parse_score(cell, self._decimals, mark, self._is_duration, bool(self._rounding))

    def _mark_for(self, cell: str) -> str | None:
        if "." in cell and self._point_is_decimal:
            return "."
        self._learn_from_all()
        if len(self._marks) == 1:
            return next(iter(self._marks))
        return "." if "." in cell and not self._table.is_typed_by_people else None

    def _check_hours(self, cell: str) -> None:
        """A spreadsheet takes 1:23 for 1:23:00, and goes on showing 1:23."""
        milliseconds = parse_score(cell, 3, is_duration=True)
        if milliseconds > _TOO_MANY_TIMES_LONGER * self._longest_with_seconds:
            self._learn_from_all()
        if milliseconds > _TOO_MANY_TIMES_LONGER * self._longest_with_seconds:
            typed = format_score(milliseconds // 60_000, 0, is_duration=True)
            raise InvalidArgument(
                f"the workbook has {cell}, which may have been typed to mean {typed};"
                " enter it as text, or save the sheet as CSV"
            )

    def _learn_from(self, cell: str) -> None:
        if type(cell) is str:
            if mark := decimal_mark_of(cell):
                self._marks.add(mark)
        elif type(cell) is SheetTime and not cell.endswith(":00"):
            milliseconds = parse_score(cell, 3, is_duration=True)
            self._longest_with_seconds = max(self._longest_with_seconds, milliseconds)

    def _learn_from_all(self) -> None:
        """To the end, since a later cell may contradict an earlier one."""
        if not self._has_seen_all:
            self._has_seen_all = True
            for cell in self._rows.column_ahead(self.index):
                self._learn_from(cell)
