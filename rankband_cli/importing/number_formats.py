"""A program that tells how some columns of a sheet show their numbers, which calamine cannot.

    python -m rankband_cli.importing.number_formats DESCRIPTOR SHEET COLUMN... < WORKBOOK

For each number that may not be shown as it is, it pickles (row, column, text, format) to
DESCRIPTOR, in the sheet's order. Rows count from 1 and columns from 0. Either the text that the
cell shows is known, or else its format is given.
"""

import os
import pickle
import re
import sys
import zipfile
from collections.abc import Iterator, Sequence
from typing import IO
from xml.etree.ElementTree import Element, fromstring, iterparse

import openpyxl  # type: ignore[import-untyped]
import xlrd  # type: ignore[import-untyped]
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format  # type: ignore[import-untyped]
from openpyxl.styles.stylesheet import Stylesheet  # type: ignore[import-untyped]

type Shown = tuple[int, int, str | None, str]

_PLAIN = {"general", "@"}
# Colours and padding, which leave no trace in an id.
_LOOKS = re.compile(r"\[[A-Za-z]+[0-9]*\]|[_*].|\\(?= )")
_DIGITS_ONLY = re.compile(r"[#?,]*0[0,]*(?<!,)|[#?,]*[#?]")
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_PARAGRAPH = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}p"


def _text_of(value: float, format: str) -> str | None:
    """Where that is a whole number's digits, with or without zeros in front."""
    first, *others = format.split(";")
    first = _LOOKS.sub("", first).strip()
    if value % 1 or value < 0 or (others[1:] and not value) or not _DIGITS_ONLY.fullmatch(first):
        return None
    digits = f"{value:.0f}".zfill(first.count("0"))
    return None if "," in first and len(digits) > 3 else digits


def _in_xlsx(file: IO[bytes], sheet: str, columns: Sequence[int]) -> Iterator[Shown]:
    if not _has_number_formats(zipfile.ZipFile(file)):
        return
    cells = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)[sheet]
    # Some programs save a wrong size.
    cells.reset_dimensions()
    for number, row in enumerate(cells.iter_rows(max_col=columns[-1] + 1), 1):
        for column in columns:
            value, format = row[column].value, row[column].number_format
            if type(value) in (int, float) and format.casefold() not in _PLAIN:
                yield number, column, _text_of(value, format), format


def _has_number_formats(archive: zipfile.ZipFile) -> bool:
    """Most workbooks have none, and reading their cells again would double the import's time."""
    if "xl/styles.xml" not in archive.namelist():
        return False
    styles = Stylesheet.from_tree(fromstring(archive.read("xl/styles.xml")))
    known = BUILTIN_FORMATS | styles.custom_formats
    used = {known.get(style.numFmtId, "General") for style in styles.cellXfs.xf}
    return any(one.casefold() not in _PLAIN and not is_date_format(one) for one in used)


def _in_xls(file: IO[bytes], sheet: str, columns: Sequence[int]) -> Iterator[Shown]:
    book = xlrd.open_workbook(
        file_contents=file.read(), formatting_info=True, on_demand=True, logfile=sys.stderr
    )
    for number, row in enumerate(book.sheet_by_name(sheet).get_rows(), 1):
        for column in columns:
            if column < len(row) and (cell := row[column]).ctype == xlrd.XL_CELL_NUMBER:
                format = book.format_map[book.xf_list[cell.xf_index].format_key].format_str
                if format.casefold() not in _PLAIN:
                    yield number, column, _text_of(cell.value, format), format


def _in_ods(file: IO[bytes], sheet: str, columns: Sequence[int]) -> Iterator[Shown]:
    """This format saves each cell's text beside its value."""
    parents: list[Element] = []
    number, is_wanted = 1, False
    archive = zipfile.ZipFile(file)
    for event, element in iterparse(archive.open("content.xml"), ("start", "end")):
        if event == "start":
            parents.append(element)
            if element.tag == f"{_TABLE}table":
                is_wanted = element.get(f"{_TABLE}name") == sheet
            continue
        parents.pop()
        if element.tag == f"{_TABLE}table-row":
            parents[-1].remove(element)
            if is_wanted:
                first, number = number, number + _repeats(element, "rows")
                if texts := list(_ods_texts(element, columns)):
                    yield from ((row, *one, "") for row in range(first, number) for one in texts)


def _ods_texts(row: Element, columns: Sequence[int]) -> Iterator[tuple[int, str]]:
    end = 0
    for cell in row:
        start, end = end, end + _repeats(cell, "columns")
        value, shown = cell.get(f"{_OFFICE}value"), cell.find(_PARAGRAPH)
        if value and shown is not None and (text := "".join(shown.itertext())) != value:
            yield from ((column, text) for column in columns if start <= column < end)


def _repeats(element: Element, unit: str) -> int:
    return int(element.get(f"{_TABLE}number-{unit}-repeated", 1))


def _main(descriptor: str, sheet: str, *columns: str) -> None:
    file = sys.stdin.buffer
    read = _in_xls
    if zipfile.is_zipfile(file):
        read = _in_ods if "content.xml" in zipfile.ZipFile(file).namelist() else _in_xlsx
    file.seek(0)
    with os.fdopen(int(descriptor), "wb") as output:
        try:
            for shown in read(file, sheet, sorted(map(int, columns))):
                pickle.dump(shown, output)
        # These libraries have no common error for a file that they cannot read.
        except Exception as error:
            sys.exit(
                f"its number formats cannot be read ({error!r}), and ids depend on them;"
                " save the sheet as CSV"
            )


if __name__ == "__main__":
    _main(*sys.argv[1:])
