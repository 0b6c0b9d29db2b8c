"""A sheet of a workbook as a table."""

import json
import os
import pickle
import subprocess
import sys
import zipfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from datetime import date, datetime, time, timedelta
from itertools import islice
from tempfile import TemporaryFile
from typing import IO, Any

import psutil

from rankband.errors import InvalidArgument, quoted
from rankband_cli.file_formats import from_spreadsheet_text
from rankband_cli.importing.cells import (
    Formatted,
    Rounded,
    SheetDate,
    SheetTime,
    number_cell,
    plain_cell,
)
from rankband_cli.importing.table import (
    HEADER_WITHIN_ROWS,
    Row,
    Table,
    as_header,
    is_export,
    listed,
    no_header,
    repeats_header,
)
from rankband_cli.output import printable
from rankband_cli.values import format_score

UNPACKED_BYTES = 1 << 30
MEMORY_BYTES = 1 << 30
_WATCH_SECONDS = 0.02
# Spreadsheets keep 15 digits of what is typed, and show no more of what they calculate.
_DIGITS = 15
_ROUNDED_FROM = 10**_DIGITS


class Workbook(Table):
    """The one sheet that has every needed column. A title may precede its header."""

    is_typed_by_people = True

    def __init__(
        self, file: IO[bytes], scratch: IO[bytes], needed: Sequence[str], sheet: str | None
    ) -> None:
        self._file, self._scratch = file, scratch
        starts, openings, headers = _unpack(file, scratch, sheet), [], {}
        for name, (start, _) in starts.items():
            for number, values in islice(_unpickled(scratch, start), HEADER_WITHIN_ROWS):
                cells = _cells_of(values)
                if columns := as_header(cells, needed, f"row {number} of {quoted(name)}"):
                    headers[name] = number, columns
                    break
                openings.append(cells)
        if not headers:
            raise no_header(openings, needed)
        if len(headers) > 1:
            raise InvalidArgument(
                f"several sheets have these columns: {listed(headers)}; choose one with --sheet"
            )
        [(self._sheet, (self._header_row, self.columns))] = headers.items()
        self._start, self._first_column = starts[self._sheet]

    def rows(self) -> Iterator[Row]:
        first_column, is_escaped = self.columns[0], is_export(self.columns)
        for number, cells in self._rows_as_shown():
            if any(cells) and not (
                cells[0].casefold() == first_column and repeats_header(cells, self.columns)
            ):
                yield number, list(map(_unescaped, cells)) if is_escaped else cells

    def _rows_as_shown(self) -> Iterator[Row]:
        """A number that names something is what its format shows, as in the sheet's CSV."""
        position, text, format = (0, 0), None, ""
        with closing(self._formatted_cells()) as formatted:
            for number, values in _unpickled(self._scratch, self._start):
                if number <= self._header_row:
                    continue
                cells = _cells_of(values)
                for index in self.naming_indexes:
                    if type(values[index]) in (float, int) and type(cells[index]) is not Rounded:
                        while position < (number, index):
                            position, text, format = next(formatted)
                        if position == (number, index):
                            cells[index] = _as_shown(cells[index], text, format)
                yield number, cells

    def _formatted_cells(self) -> Generator[tuple[tuple[int, int], str | None, str]]:
        """The last is beyond any sheet. Nothing is read until the first is asked for."""
        columns = [str(self._first_column + index) for index in self.naming_indexes]
        with TemporaryFile() as found:
            _run("number_formats", self._file, found, self._sheet, *columns)
            for number, column, text, format in _unpickled(found, 0):
                yield (number, column - self._first_column), text, format
        yield (sys.maxsize, 0), None, ""


def _unpickled(file: IO[bytes], start: int) -> Iterator[Any]:
    file.seek(start)
    while some := pickle.load(file):
        yield from some


def _unpack(file: IO[bytes], scratch: IO[bytes], sheet: str | None) -> dict[str, list[int]]:
    """Where in `scratch` each sheet starts, and the column at which its rows begin."""
    # Old workbooks are not zip files, and calamine names what is wrong with others.
    with suppress(zipfile.BadZipFile, NotImplementedError, ValueError):
        if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > UNPACKED_BYTES:
            raise _too_large(f"it unpacks to more than {UNPACKED_BYTES >> 20:,} MiB")
    return dict(json.loads(_run("unpack_sheets", file, scratch, *([sheet] if sheet else []))))


def _run(module: str, file: IO[bytes], scratch: IO[bytes], *arguments: str) -> str:
    """Runs one of the programs that read a workbook, and returns what it printed."""
    os.lseek(file.fileno(), 0, os.SEEK_SET)
    program = [sys.executable, "-P", "-m", f"rankband_cli.importing.{module}"]
    with psutil.Popen(
        [*program, str(scratch.fileno()), *arguments],
        stdin=file,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        pass_fds=[scratch.fileno()],
        errors="replace",
    ) as reader:
        try:
            printed, complaint = _watch(reader)
        finally:
            with suppress(psutil.NoSuchProcess):
                reader.kill()
    if reader.returncode:
        last_line = complaint.strip().rpartition("\n")[2]
        raise InvalidArgument(printable(last_line[:1_000]) or "the workbook cannot be read")
    return printed


def _watch(reader: psutil.Popen) -> tuple[str, str]:
    """macOS enforces no limit on a process's memory, so it is watched from here."""
    while True:
        with suppress(subprocess.TimeoutExpired):
            printed, complaint = reader.communicate(timeout=_WATCH_SECONDS)
            return printed, complaint
        with suppress(psutil.NoSuchProcess):
            if reader.memory_info().rss > MEMORY_BYTES:
                raise _too_large(f"a sheet takes more than {MEMORY_BYTES >> 20:,} MiB of memory")


def _too_large(cause: str) -> InvalidArgument:
    return InvalidArgument(f"{cause}; save the sheet as CSV, which may have any size")


def _as_shown(cell: str, text: str | None, format: str) -> str:
    return Formatted(f"{cell} as {format}") if text is None else plain_cell(text)


def _cells_of(values: list[Any]) -> list[str]:
    return [plain_cell(one) if type(one) is str else _cell_of(one) for one in values]


def _cell_of(value: Any) -> str:
    if type(value) is float:
        if not -_ROUNDED_FROM < value < _ROUNDED_FROM:
            return Rounded(f"{value:.0f}")
        return str(int(value)) if value.is_integer() else number_cell(f"{value:.{_DIGITS}g}")
    if isinstance(value, date):
        return SheetDate(value.isoformat())
    if isinstance(value, time):
        value = datetime.combine(date.min, value) - datetime.min  # noqa: DTZ901
    if isinstance(value, timedelta):
        milliseconds = round(value / timedelta(milliseconds=1))
        return SheetTime(format_score(milliseconds, 3, is_duration=True).removesuffix(".000"))
    # What is left is a formula's error, or TRUE or FALSE as the sheet shows them.
    return value if isinstance(value, str) else str(value).upper()


def _unescaped(cell: str) -> str:
    return plain_cell(from_spreadsheet_text(cell)) if type(cell) is str else cell
