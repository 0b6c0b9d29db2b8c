"""A program that copies a workbook's cells into a file from which they can be read row by row.

calamine holds a whole sheet in memory, and a small file can unpack to any size. In a process of its
own, it can be stopped at a limit, and what it took is given back before the import begins.

    python -m rankband_cli.importing.unpack_sheets DESCRIPTOR [SHEET] < WORKBOOK

For each visible sheet, or the one named, it pickles lists of (row number, values) to DESCRIPTOR,
and then an empty list. It prints, as JSON, where each sheet starts, and its first filled column.
"""

import json
import os
import pickle
import sys
from collections.abc import Iterator
from itertools import batched
from typing import IO, Any

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from rankband_cli.importing.cells import FormulaError, column_name

_CELLS_AT_ONCE = 2_048


def _unpack(
    workbook: CalamineWorkbook, wanted: str | None, output: IO[bytes]
) -> dict[str, tuple[int, int]]:
    sheets = [one for one in workbook.sheets_metadata if one.typ == SheetTypeEnum.WorkSheet]
    if wanted is None:
        names = [one.name for one in sheets if one.visible == SheetVisibleEnum.Visible]
    elif not (names := [one.name for one in sheets if column_name(one.name) == wanted]):
        sys.exit(f"it has no such sheet, only {', '.join(repr(one.name) for one in sheets[:20])}")
    starts = {}
    for name in names:
        try:
            starts[name] = output.tell(), _copy(workbook, name, output)
        except CalamineError as error:
            sys.exit(
                f"the sheet {name!r} cannot be read: {error};"
                " save it as CSV, or name another with --sheet"
            )
    return starts


def _copy(workbook: CalamineWorkbook, name: str, output: IO[bytes]) -> int:
    """Returns the column at which its rows begin."""
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
    rows_at_once = _CELLS_AT_ONCE // (sheet.width + 1) + 1
    for rows in batched(_filled_rows(sheet), rows_at_once, strict=False):
        pickler = pickle.Pickler(output)
        pickler.dispatch_table = {CellError: lambda error: (FormulaError, (error.value,))}
        pickler.dump(rows)
    pickle.dump((), output)
    return sheet.start[1] if sheet.start else 0


def _filled_rows(sheet: CalamineSheet) -> Iterator[tuple[int, list[Any]]]:
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
    for number, values in enumerate(rows, 1):
        if values.count("") < len(values):
            yield number, values


def _main(descriptor: str, sheet: str | None = None) -> None:
    try:
        workbook = CalamineWorkbook.from_filelike(sys.stdin.buffer)
    except PasswordError:
        sys.exit("it is encrypted; save it without a password")
    except CalamineError as error:
        sys.exit(f"it is not a workbook, or is damaged: {error}")
    with os.fdopen(int(descriptor), "wb") as output:
        json.dump(_unpack(workbook, sheet and column_name(sheet), output), sys.stdout)


if __name__ == "__main__":
    _main(*sys.argv[1:])
