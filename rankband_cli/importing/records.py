"""JSON Lines and Parquet as tables of text, so that every format is converted by the same rules."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from itertools import chain
from typing import IO, Any, BinaryIO, TextIO

from rankband.errors import InvalidArgument, quoted
from rankband_cli.importing.table import Table, TextTable, column_name, plain_cell

_NAMED = {"NaN": None, "Infinity": "Infinity", "-Infinity": "-Infinity"}
_ROWS_PER_READ = 10_000
_SIGNIFICAND_BITS = {16: 11, 32: 24, 64: 53}
_NOT_JSON = ValueError, ArithmeticError, RecursionError


class JsonLines(TextTable):
    """A field that a line lacks is empty there. New fields can appear on any line."""

    def __init__(
        self,
        file: TextIO,
        scratch: IO[str],
        needed: Sequence[str],
        on_bad_row: Callable[[int, str], None],
    ) -> None:
        """It reads ahead into `scratch` until each needed field has occurred."""
        lines, self._on_bad_row = self._counted(file), on_bad_row
        self.columns = list(dict.fromkeys(map(column_name, needed)))
        with self._explaining_errors():
            _find_fields(lines, scratch, self.columns)
        scratch.seek(0)
        self._lines = chain(scratch, lines)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        with self._explaining_errors():
            for number, line in enumerate(self._lines, 1):
                if line.strip():
                    try:
                        cells = _fields_of(line)
                    except _NOT_JSON as error:
                        self._on_bad_row(number, f"it is not one JSON object: {error}")
                        continue
                    self.columns += [name for name in cells if name not in self.columns]
                    yield number, [cells.get(name, "") for name in self.columns]


def _find_fields(lines: Iterator[str], scratch: IO[str], needed: Sequence[str]) -> None:
    missing, is_first = set(needed), True
    for line in lines:
        scratch.write(line)
        if is_first and line.lstrip().startswith("["):
            raise InvalidArgument(
                "it is a JSON array; save it with one object on each line, as `jq -c .[]` does"
            )
        is_first = is_first and not line.strip()
        with suppress(*_NOT_JSON):
            missing.difference_update(_fields_of(line))
        if not missing:
            return
    names = " or ".join(map(quoted, sorted(missing)))
    raise InvalidArgument(
        "the file is empty" if is_first else f"no line is a JSON object with a field named {names}"
    )


def _fields_of(line: str) -> dict[str, str]:
    # Numbers stay as they are written, so that none is rounded. NaN is how pandas says "missing".
    fields = json.loads(line, parse_int=str, parse_float=_in_full, parse_constant=_NAMED.get)
    if not isinstance(fields, dict):
        raise ValueError("it has no named fields")
    cells = {column_name(name): _as_text(value) for name, value in fields.items()}
    if len(cells) < len(fields):
        raise ValueError("two fields have the same name")
    # Refuses lone surrogates.
    "".join([*cells, *cells.values()]).encode()
    return cells


class Parquet(Table):
    def __init__(
        self, file: BinaryIO, needed: Sequence[str], on_bad_row: Callable[[int, str], None]
    ) -> None:
        # Slow to import.
        import pyarrow as pa
        import pyarrow.parquet as pq

        self._on_bad_row = on_bad_row
        self._errors = pa.ArrowException, OSError, ValueError, OverflowError
        try:
            self._file = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        except self._errors as error:
            raise InvalidArgument(f"it is not a Parquet file: {error}") from None
        self.columns = list(map(column_name, self._file.schema_arrow.names))
        self._is_needed = [name in map(column_name, needed) for name in self.columns]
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
                columns = map(_column_as_text, batch.columns, self._is_needed, strict=True)
                rounded = self._rounded_in(batch)
                for index, cells in enumerate(zip(*columns, strict=True)):
                    number += 1
                    if index in rounded:
                        self._on_bad_row(number, rounded[index])
                    elif any(cells):
                        yield number, list(cells)
        except self._errors as error:
            raise InvalidArgument(f"rows from {number + 1} on cannot be read: {error}") from None

    def _rounded_in(self, batch: Any) -> dict[int, str]:
        """By row, floats so large that several whole numbers would have been saved as them."""
        import pyarrow as pa

        found = {}
        for name, column, is_needed in zip(
            self.columns, batch.columns, self._is_needed, strict=True
        ):
            if is_needed and pa.types.is_floating(column.type):
                bound = 2 ** _SIGNIFICAND_BITS[column.type.bit_width]
                for index, value in enumerate(column.cast(pa.float64()).to_pylist()):
                    if value and abs(value) >= bound:
                        found[index] = (
                            f"column {quoted(name)}: {value:.0f} is a float, and may have been"
                            " rounded; save the column as integers, decimals or text"
                        )
        return found


def _column_as_text(column: Any, is_needed: bool) -> list[str]:
    import pyarrow as pa

    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    elif pa.types.is_floating(column.type):
        # Arrow gives the shortest digits that are this number, in single precision too.
        return [
            "" if text in (None, "nan") else _in_full(text)
            for text in column.cast(pa.string()).to_pylist()
        ]
    # An unused column only tells rows apart, so its bytes need not be text.
    return [
        value.hex() if isinstance(value, bytes) and not is_needed else _as_text(value)
        for value in column.to_pylist()
    ]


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
