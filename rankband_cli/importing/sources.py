"""Opens what is to be imported: a file or standard input, in any of the formats."""

import io
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import rich.progress
from rich.console import Console

from rankband_cli.importing.records import JsonLines, Parquet
from rankband_cli.importing.table import DelimitedTable, Table


@contextmanager
def open_table(
    path: Path,
    format: str,
    encoding: str,
    needed: Sequence[str],
    on_bad_row: Callable[[int, str], None],
) -> Iterator[Table]:
    with ExitStack() as stack:
        console, file = Console(stderr=True), sys.stdin.buffer
        if path != Path("-"):
            file = stack.enter_context(path.open("rb"))
            if console.is_terminal and format != "parquet" and file.seekable():
                bar = rich.progress.wrap_file(
                    file,
                    path.stat().st_size,
                    description="Reading",
                    console=console,
                    transient=True,
                )
                file = stack.enter_context(bar)
        if format == "parquet":
            yield Parquet(file if file.seekable() else _spooled(file, stack), needed, on_bad_row)
            return
        text = io.TextIOWrapper(file, encoding, newline="")
        if format == "jsonl":
            scratch = tempfile.TemporaryFile("w+", encoding="utf-8", newline="")  # noqa: SIM115
            yield JsonLines(text, stack.enter_context(scratch), needed, on_bad_row)
        else:
            yield DelimitedTable(text, needed)


def _spooled(stream: BinaryIO, stack: ExitStack) -> BinaryIO:
    """Parquet is read from its end."""
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(stream, copy)
    return copy
