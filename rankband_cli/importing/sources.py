"""Opens what is to be imported: a file or standard input, in any of the formats."""

import io
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, BinaryIO, TextIO

import rich.progress
from rich.console import Console

from rankband.errors import InvalidArgument
from rankband_cli.importing.json_tables import JsonArray, JsonLines, OnBadRow, holds_lines
from rankband_cli.importing.table import DelimitedTable, Table, undecodable
from rankband_cli.importing.workbook import Workbook

_CHARACTERS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class InputFile:
    path: Path
    format: str
    encoding: str
    # The sheet or the array to read, where several would do.
    part: str | None = None


@contextmanager
def open_table(source: InputFile, needed: Sequence[str], on_bad_row: OnBadRow) -> Iterator[Table]:
    with ExitStack() as stack:

        def scratch(mode: str = "w+b", **options: Any) -> Any:
            return stack.enter_context(TemporaryFile(mode, **options))

        def lines_of(text: TextIO) -> Table:
            return JsonLines(text, scratch("w+", encoding="utf-8", newline=""), needed, on_bad_row)

        is_piped = source.path == Path("-")
        file = sys.stdin.buffer if is_piped else stack.enter_context(source.path.open("rb"))
        if source.format in ("parquet", "xlsx") and (is_piped or not file.seekable()):
            # These are read from their end.
            shutil.copyfileobj(file, copy := scratch())
            copy.flush()
            file = copy
        if source.format == "parquet":
            # Slow to import.
            from rankband_cli.importing.parquet import Parquet

            yield Parquet(file, needed)
        elif source.format == "xlsx":
            yield Workbook(file, scratch(), needed, source.part)
        elif source.format == "json":
            _copy_as_utf8(_text_of(file, source.encoding), copy := scratch())
            is_lines = source.part is None and holds_lines(copy, needed)
            copy.seek(0)
            if is_lines:
                yield lines_of(_text_of(_with_progress(copy, stack), "utf-8"))
            else:
                yield JsonArray(_with_progress(copy, stack), needed, source.part, on_bad_row)
        else:
            text = _text_of(file if is_piped else _with_progress(file, stack), source.encoding)
            yield lines_of(text) if source.format == "jsonl" else DelimitedTable(text, needed)


def _text_of(file: BinaryIO, encoding: str) -> TextIO:
    return io.TextIOWrapper(file, encoding, newline="")


def _with_progress(file: BinaryIO, stack: ExitStack) -> BinaryIO:
    console = Console(stderr=True)
    if not (console.is_terminal and file.seekable()):
        return file
    size = os.fstat(file.fileno()).st_size
    return stack.enter_context(
        rich.progress.wrap_file(file, size, description="Reading", console=console, transient=True)
    )


def _copy_as_utf8(text: TextIO, copy: IO[bytes]) -> None:
    """JSON is read twice: to find the rows, and to import them."""
    lines, is_empty = 0, True
    try:
        while block := text.readline(_CHARACTERS_AT_ONCE):
            lines, is_empty = lines + block.count("\n"), is_empty and block.isspace()
            copy.write(block.encode())
    except UnicodeError as error:
        raise undecodable(error, lines) from None
    if is_empty:
        raise InvalidArgument("the file is empty")
    copy.seek(0)
