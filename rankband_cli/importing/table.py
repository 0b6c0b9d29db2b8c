"""Tables of text, and reading one from a delimited file."""

import csv
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import TextIO

from rankband.errors import InvalidArgument, quoted
from rankband_cli.file_formats import EXPORTED_COLUMNS, from_spreadsheet_text
from rankband_cli.importing.cells import column_name

# A row's number in its file, and its cells.
type Row = tuple[int, list[str]]

_DELIMITERS = ",;\t|"
HEADER_WITHIN_ROWS = 50


class Table(ABC):
    columns: list[str]
    # What messages call a row.
    row_noun = "row"
    # Empty in formats that have none. Their cells may be of the classes in cells.py.
    delimiter = ""
    is_typed_by_people = False
    # The columns that name something, where 007 is not 7. Set before the rows are read.
    naming_indexes: Sequence[int] = ()

    def index_of(self, column: str) -> int:
        return self.columns.index(column_name(column))

    @abstractmethod
    def rows(self) -> Iterator[Row]: ...


class TextTable(Table):
    row_noun = "line"
    _line = _lines_decoded = 0

    def _counted(self, file: TextIO) -> Iterator[str]:
        for line in file:
            self._lines_decoded += 1
            yield line

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise undecodable(error, self._lines_decoded) from None
        except csv.Error as error:
            raise InvalidArgument(f"line {self._line + 1}: check the quotes: {error}") from None


def undecodable(error: UnicodeError, lines_decoded: int) -> InvalidArgument:
    # The error holds the block of bytes that follows the lines decoded so far.
    skipped = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
    line = lines_decoded + skipped.count(b"\n") + 1
    return InvalidArgument(
        f"line {line} cannot be decoded; save the file as UTF-8, or name its --encoding"
    )


class DelimitedTable(TextTable):
    """The header is the first line that holds every needed column, so a title may precede it."""

    is_typed_by_people = True

    def __init__(self, file: TextIO, needed: Sequence[str]) -> None:
        lines = self._counted(file)
        with self._explaining_errors():
            opening = list(islice(lines, HEADER_WITHIN_ROWS))
        self._line, self.delimiter, self.columns = _find_header(opening, needed)
        self._lines = chain(opening[self._line :], lines)

    def rows(self) -> Iterator[Row]:
        """Leaves out empty rows and repeats of the header. Cells get plain, trimmed spaces."""
        header_line, first_column = self._line, self.columns[0]
        is_escaped = is_export(self.columns)
        # As plain_cell does, but once a line.
        lines = (line.replace("\u00a0", " ") for line in self._lines)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        with self._explaining_errors():
            for row in reader:
                texts = map(from_spreadsheet_text, row) if is_escaped else row
                cells = list(map(str.strip, texts))
                if any(cells) and not (
                    cells[0].casefold() == first_column and repeats_header(cells, self.columns)
                ):
                    yield self._line + 1, cells
                self._line = header_line + reader.line_num


def is_export(columns: Iterable[str]) -> bool:
    """In any other file, an apostrophe is part of the id."""
    return set(columns) >= set(EXPORTED_COLUMNS)


def repeats_header(cells: list[str], columns: list[str]) -> bool:
    return len(cells) > 1 and list(map(column_name, cells)) == columns


def as_header(cells: Sequence[str], needed: Sequence[str], where: str) -> list[str] | None:
    """The names of the columns, if these cells name all that are needed."""
    columns = list(map(column_name, cells))
    if not all(column_name(name) in columns for name in needed):
        return None
    for name in needed:
        if columns.count(column_name(name)) > 1:
            raise InvalidArgument(f"{where}: two columns are named {quoted(name)}")
    return columns


def no_header(rows: Iterable[Sequence[str]], needed: Sequence[str]) -> InvalidArgument:
    """Names what the likeliest of these rows lacks."""
    names = set(map(column_name, needed))

    def likeness(cells: Sequence[str]) -> tuple[int, int]:
        return len(names.intersection(map(column_name, cells))), len(cells)

    filled = ([cell for cell in cells if cell] for cells in rows)
    if not (header := max(filled, key=likeness, default=None)):
        return InvalidArgument("the file is empty")
    missing = [name for name in needed if column_name(name) not in map(column_name, header)]
    return InvalidArgument(
        f"no column is named {' or '.join(map(quoted, missing))};"
        f" the header seems to be {listed(header)}"
    )


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(quoted, islice(names, 20)))


def _find_header(lines: list[str], needed: Sequence[str]) -> tuple[int, str, list[str]]:
    seen = []
    for number, line in enumerate(lines, 1):
        fitting = []
        for delimiter in _DELIMITERS:
            try:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            except csv.Error:
                continue
            seen.append(cells)
            if columns := as_header(cells, needed, f"line {number}"):
                fitting.append((delimiter, columns))
        if fitting:
            return number, *max(fitting, key=lambda fit: len(fit[1]))
    raise no_header(seen, needed)
