"""A table's rows, with a look at those to come. What is read ahead waits in a temporary file."""

import os
import pickle
from collections.abc import Iterator
from itertools import count, islice
from typing import IO

from rankband.errors import InvalidArgument
from rankband_cli.importing.table import Row

_ROWS_IN_A_CHUNK = 256


class Lookahead:
    def __init__(self, rows: Iterator[Row], scratch: IO[bytes]) -> None:
        self._rows, self._scratch = rows, scratch
        # Where in `scratch` each chunk that was read ahead starts, by its number.
        self._starts: dict[int, int] = {}
        self._chunk: list[Row] = []
        self._number = self._rows_taken = 0
        self._error: InvalidArgument | None = None

    def __iter__(self) -> Iterator[Row]:
        for number in count():
            self._number, self._chunk = number, self._read(number, keep=False)
            if not self._chunk:
                break
            for taken, row in enumerate(self._chunk, 1):
                self._rows_taken = taken
                yield row
        if self._error:
            raise self._error

    def ahead(self) -> Iterator[list[str]]:
        """The cells of each row after the current one, as far as the file can be read."""
        chunk = self._chunk[self._rows_taken :]
        for number in count(self._number + 1):
            yield from (cells for _, cells in chunk)
            if not (chunk := self._read(number, keep=True)):
                return

    def column_ahead(self, index: int) -> Iterator[str]:
        return (cells[index] for cells in self.ahead() if index < len(cells))

    def _read(self, number: int, keep: bool) -> list[Row]:
        chunk: list[Row] = []
        if number in self._starts:
            self._scratch.seek(self._starts[number] if keep else self._starts.pop(number))
            return list(pickle.load(self._scratch))
        try:
            for row in islice(self._rows, _ROWS_IN_A_CHUNK):
                chunk.append(row)
        except InvalidArgument as error:
            self._error = error
        if keep and chunk:
            self._starts[number] = self._scratch.seek(0, os.SEEK_END)
            pickle.dump(chunk, self._scratch)
        return chunk
