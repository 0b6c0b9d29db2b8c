"""A Parquet file as a table."""

from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from rankband.errors import InvalidArgument, quoted
from rankband_cli.importing.cells import Rounded, cell_of, column_name, number_cell
from rankband_cli.importing.table import Row, Table, listed
from rankband_cli.values import format_score

_ROWS_PER_READ = 10_000
_SIGNIFICAND_BITS = {16: 11, 32: 24, 64: 53}
_UNIT_DECIMALS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_ERRORS = pa.ArrowException, OSError, ValueError, OverflowError


class Parquet(Table):
    def __init__(self, file: BinaryIO, needed: Sequence[str]) -> None:
        try:
            self._file = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        except _ERRORS as error:
            raise InvalidArgument(f"it is not a Parquet file: {error}") from None
        self.columns = list(map(column_name, self._file.schema_arrow.names))
        self._is_needed = [name in map(column_name, needed) for name in self.columns]
        for name in needed:
            if self.columns.count(column_name(name)) != 1:
                raise InvalidArgument(
                    f"exactly one column must be named {quoted(name)};"
                    f" it has {listed(self.columns)}"
                )

    def rows(self) -> Iterator[Row]:
        number = 0
        try:
            for batch in self._file.iter_batches(_ROWS_PER_READ, use_threads=False):
                columns = map(_cells_of, batch.columns, self._is_needed, strict=True)
                for cells in zip(*columns, strict=True):
                    number += 1
                    if any(cells):
                        yield number, list(cells)
        except _ERRORS as error:
            raise InvalidArgument(f"rows from {number + 1} on cannot be read: {error}") from None


def _cells_of(column: Any, is_needed: bool) -> list[str]:
    kind = column.type
    if pa.types.is_floating(kind):
        return _float_cells(column)
    if is_needed and (pa.types.is_duration(kind) or pa.types.is_time(kind)):
        counts = column.cast(pa.int32() if kind.bit_width == 32 else pa.int64()).to_pylist()
        decimals = _UNIT_DECIMALS[kind.unit]
        return ["" if one is None else format_score(one, decimals, True) for one in counts]
    if is_needed and kind == pa.uuid():
        return [str(one or "") for one in column.to_pylist()]
    if pa.types.is_timestamp(kind):
        column = column.cast(pa.timestamp("us", kind.tz), safe=False)
    # An unused column only tells rows apart, so its bytes need not be text.
    return [
        value.hex() if isinstance(value, bytes) and not is_needed else cell_of(value)
        for value in column.to_pylist()
    ]


def _float_cells(column: Any) -> list[str]:
    # From here on, several whole numbers are saved as the same float.
    bound = 2 ** _SIGNIFICAND_BITS[column.type.bit_width]
    # Arrow gives the shortest digits that are this number, in single precision too.
    texts, values = (column.cast(kind).to_pylist() for kind in (pa.string(), pa.float64()))
    cells: list[str] = []
    for text, value in zip(texts, values, strict=True):
        cell = "" if text in (None, "nan") else number_cell(text)
        cells.append(Rounded(cell) if cell and abs(value) >= bound else cell)
    return cells
