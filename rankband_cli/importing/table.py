"""Tables of text, and reading one from a delimited file."""

import csv
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import TextIO

from rankband.errors import InvalidArgument, quoted
from rankband_cli.file_formats import EXPORTED_COLUMNS, from_spreadsheet_text

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 50


def column_name(text: str) -> str:
    return " ".join(text.split()).casefold()


def plain_cell(text: str) -> str:
    return text.strip().replace("\u00a0", " ")


class Table(ABC):
    columns: list[str]
    # Empty where numbers are not written by people, and so have a point as their decimal mark.
    delimiter = ""

    def index_of(self, column: str) -> int:
        return self.columns.index(column_name(column))

    @abstractmethod
    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """With their line numbers."""


class TextTable(Table):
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
            # The error holds the block of bytes that follows the lines decoded so far.
            skipped = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            line = self._lines_decoded + skipped.count(b"\n") + 1
            raise InvalidArgument(
                f"line {line} cannot be decoded; save the file as UTF-8, or name its --encoding"
            ) from None
        except csv.Error as error:
            raise InvalidArgument(f"line {self._line + 1}: check the quotes: {error}") from None


class DelimitedTable(TextTable):
    """The header is the first line that holds every needed column, so a title may precede it."""

    def __init__(self, file: TextIO, needed: Sequence[str]) -> None:
        lines = self._counted(file)
        with self._explaining_errors():
            opening = list(islice(lines, _HEADER_WITHIN_LINES))
        self._line, self.delimiter, self.columns = _find_header(opening, needed)
        self._lines = chain(opening[self._line :], lines)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Leaves out empty rows and repeats of the header. Cells get plain, trimmed spaces."""
        header_line, first_column = self._line, self.columns[0]
        # Elsewhere an apostrophe is part of the id.
        is_export = set(self.columns) >= set(EXPORTED_COLUMNS)
        reader = csv.reader(
            self._lines, delimiter=self.delimiter, skipinitialspace=True, strict=True
        )
        with self._explaining_errors():
            for row in reader:
                cells = list(map(plain_cell, map(from_spreadsheet_text, row) if is_export else row))
                if any(cells) and not (
                    cells[0].casefold() == first_column
                    and len(cells) > 1
                    and list(map(column_name, cells)) == self.columns
                ):
                    yield self._line + 1, cells
                self._line = header_line + reader.line_num


def _find_header(lines: list[str], needed: Sequence[str]) -> tuple[int, str, list[str]]:
    widest: list[str] = []
    for number, line in enumerate(lines, 1):
        fitting = []
        for delimiter in _DELIMITERS:
            try:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            except csv.Error:
                continue
            columns = [column_name(cell) for cell in cells]
            if len(cells) > len(widest):
                widest = cells
            if all(column_name(name) in columns for name in needed):
                fitting.append((delimiter, columns))
        if fitting:
            delimiter, columns = max(fitting, key=lambda fit: len(fit[1]))
            for name in needed:
                if columns.count(column_name(name)) > 1:
                    raise InvalidArgument(f"line {number}: two columns are named {quoted(name)}")
            return number, delimiter, columns
    if not widest:
        raise InvalidArgument("the file is empty")
    missing = [name for name in needed if column_name(name) not in map(column_name, widest)]
    raise InvalidArgument(
        f"no column is named {' or '.join(map(quoted, missing))};"
        f" the header seems to be {', '.join(map(quoted, widest[:20]))}"
    )
