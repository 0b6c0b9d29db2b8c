"""A program that tells how some columns of a sheet show their numbers, which calamine cannot.

    python -m rankband_cli.importing.number_formats DESCRIPTOR SHEET COLUMN... < WORKBOOK

For each number that may not be shown as it is, it gives (row, column, text, format), in the
sheet's order. Rows count from 1 and columns from 0, and the text is None where it is not known.
It pickles lists of those to DESCRIPTOR, and then an empty list.
"""

import os
import pickle
import re
import sys
import zipfile
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import batched
from typing import IO
from xml.etree.ElementTree import Element, fromstring, iterparse

import xlrd  # type: ignore[import-untyped]
from openpyxl.reader.workbook import WorkbookParser  # type: ignore[import-untyped]
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format  # type: ignore[import-untyped]
from openpyxl.styles.stylesheet import Stylesheet  # type: ignore[import-untyped]
from openpyxl.utils import column_index_from_string  # type: ignore[import-untyped]

type Shown = tuple[int, int, str | None, str]

_CELLS_AT_ONCE = 2_048
_PLAIN = {"general", "@"}
# Colours and padding, which leave no trace in an id.
_LOOKS = re.compile(r"\[[A-Za-z]+[0-9]*\]|[_*].|\\(?= )")
_DIGITS_ONLY = re.compile(r"[#?,]*0[0,]*(?<!,)|[#?,]*[#?]")
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_PARAGRAPH = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}p"


@lru_cache(1 << 10)
def _sections(format: str) -> list[str]:
    return [_LOOKS.sub("", one).strip() for one in format.split(";")]


def _text_of(value: float, format: str) -> str | None:
    """Where that is a whole number's digits, with or without zeros in front."""
    first, *others = _sections(format)
    if value % 1 or value < 0 or (others[1:] and not value) or not _DIGITS_ONLY.fullmatch(first):
        return None
    digits = f"{value:.0f}".zfill(first.count("0"))
    return None if "," in first and len(digits) > 3 else digits


def _in_xlsx(file: IO[bytes], sheet: str, columns: Sequence[int]) -> Iterator[Shown]:
    """openpyxl's own reader would convert every cell, which takes several times as long."""
    archive = zipfile.ZipFile(file)
    if not (formats := _formats_by_style(archive)):
        return
    (workbook := WorkbookParser(archive, "xl/workbook.xml", keep_links=False)).parse()
    [path] = (link.target for one, link in workbook.find_sheets() if one.name == sheet)
    number = 0
    for _, row in _rows(archive.open(path), ("worksheet", "row")):
        # A row or a cell that gives no address follows the one before it.
        number, column = int(row.get("r", number + 1)), -1
        for cell in row:
            letters = cell.get("r", "").rstrip("0123456789")
            column = column_index_from_string(letters) - 1 if letters else column + 1
            if column in columns and cell.get("t", "n") == "n":
                format, value = formats.get(int(cell.get("s", 0))), cell.findtext("{*}v")
                if format and value:
                    yield number, column, _text_of(float(value), format), format


def _formats_by_style(archive: zipfile.ZipFile) -> dict[int, str]:
    """Those that can change how a number looks. Most workbooks have none."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = Stylesheet.from_tree(fromstring(archive.read("xl/styles.xml")))
    known = BUILTIN_FORMATS | styles.custom_formats
    used = enumerate(known.get(style.numFmtId, "General") for style in styles.cellXfs.xf)
    return {at: one for at, one in used if one.casefold() not in _PLAIN and not is_date_format(one)}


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
    number, archive = 1, zipfile.ZipFile(file)
    for table, row in _rows(archive.open("content.xml"), ("table", "table-row")):
        if table.get(f"{_TABLE}name") == sheet:
            first, number = number, number + _repeats(row, "rows")
            if texts := list(_ods_texts(row, columns)):
                yield from ((at, *one, "") for at in range(first, number) for one in texts)


def _rows(xml: IO[bytes], names: tuple[str, str]) -> Iterator[tuple[Element, Element]]:
    """Each row with its sheet, given the names of those two elements. No row is kept."""
    sheet_ending, row_ending = (f"}}{name}" for name in names)
    parents: list[Element] = []
    for event, element in iterparse(xml, ("start", "end")):
        if event == "start":
            parents.append(element)
            if element.tag.endswith(sheet_ending):
                sheet = element
        elif parents.pop().tag.endswith(row_ending):
            parents[-1].remove(element)
            yield sheet, element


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
            found = read(file, sheet, sorted(map(int, columns)))
            for some in batched(found, _CELLS_AT_ONCE, strict=False):
                pickle.dump(some, output)
            pickle.dump((), output)
        # These libraries have no common error for a file that they cannot read.
        except Exception as error:
            sys.exit(
                f"its number formats cannot be read ({error!r}), and ids depend on them;"
                " save the sheet as CSV"
            )


if __name__ == "__main__":
    _main(*sys.argv[1:])
