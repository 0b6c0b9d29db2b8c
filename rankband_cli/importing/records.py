"""JSON Lines and Parquet as tables of text, so that every format is converted by the same rules."""

import json
from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime
from decimal import Decimal
from itertools import chain
from typing import Any, BinaryIO, TextIO

from rankband.errors import InvalidArgument, quoted
from rankband_cli.importing.table import Table, TextTable, column_name, plain_cell

_ROWS_PER_READ = 10_000


class JsonLines(TextTable):
    """A field that a line lacks is empty there. New fields can appear on any line."""

    def __init__(
        self, file: TextIO, needed: Sequence[str], on_bad_row: Callable[[int, str], None]
    ) -> None:
        self._lines = self._counted(file)
        self._on_bad_row = on_bad_row
        self.columns = list(dict.fromkeys(map(column_name, needed)))

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        with self._explaining_errors():
            lines = ((number, line) for number, line in enumerate(self._lines, 1) if line.strip())
            if (first := next(lines, None)) is None:
                raise InvalidArgument("the file is empty")
            if first[1].lstrip().startswith("["):
                raise InvalidArgument(
                    "it is a JSON array; save it with one object on each line, as `jq -c .[]` does"
                )
            for number, line in chain([first], lines):
                try:
                    yield number, self._cells(line)
                except (ValueError, RecursionError) as error:
                    self._on_bad_row(number, f"it is not one JSON object: {error}")

    def _cells(self, line: str) -> list[str]:
        # Numbers stay as they are written, so that none is rounded.
        fields = json.loads(line, parse_int=str, parse_float=_in_full, parse_constant=str)
        if not isinstance(fields, dict):
            raise ValueError("it has no named fields")
        cells = {column_name(name): _as_text(value) for name, value in fields.items()}
        if len(cells) < len(fields):
            raise ValueError("two fields have the same name")
        "".join([*cells, *cells.values()]).encode()
        self.columns += [name for name in cells if name not in self.columns]
        return [cells.get(name, "") for name in self.columns]


class Parquet(Table):
    def __init__(self, file: BinaryIO, needed: Sequence[str]) -> None:
        # Slow to import.
        import pyarrow as pa
        import pyarrow.parquet as pq

        self._errors = pa.ArrowException, OSError, ValueError
        try:
            self._file = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        except self._errors as error:
            raise InvalidArgument(f"it is not a Parquet file: {error}") from None
        self.columns = list(map(column_name, self._file.schema_arrow.names))
        for name in needed:
            if self.columns.count(column_name(name)) != 1:
                listed = ", ".join(map(quoted, self.columns[:20]))
                raise InvalidArgument(
                    f"exactly one column must be named {quoted(name)}; it has {listed}"
                )

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        number = 0
        try:
            for batch in self._file.iter_batches(_ROWS_PER_READ, use_threads=False):
                for cells in zip(*map(_column_as_text, batch.columns), strict=True):
                    number += 1
                    if any(cells):
                        yield number, list(cells)
        except self._errors as error:
            raise InvalidArgument(f"row {number + 1} cannot be read: {error}") from None


def _column_as_text(column: Any) -> list[str]:
    import pyarrow as pa

    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    elif pa.types.is_floating(column.type):
        # Arrow gives the shortest digits that are this number, in single precision too.
        return [
            "" if text in (None, "nan") else _in_full(text)
            for text in column.cast(pa.string()).to_pylist()
        ]
    return list(map(_as_text, column.to_pylist()))


def _in_full(number: str) -> str:
    exact = Decimal(number)
    return f"{exact:f}" if abs(exact.adjusted()) < 40 else number


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return plain_cell(value)
    if isinstance(value, datetime | date):
        return value.isoformat()
    if isinstance(value, bytes):
        return plain_cell(value.decode())
    if isinstance(value, Decimal):
        return f"{value:f}"
    return "" if value is None else json.dumps(value, sort_keys=True, default=str)
