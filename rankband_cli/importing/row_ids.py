"""Match ids for rows that have none, so that importing a file again adds only what is new.

An id is a hash of what the row says, and how many such rows came before it. Saving the file again
with other column order, letter case or spelling of numbers and dates does not change it. Ids are
stored in users' ledgers: any change here makes their old files count twice.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2b

from rankband.errors import InvalidArgument
from rankband_cli.values import parse_time

_NUMBER = re.compile(r"(?:\+|(-))?0*([0-9]+?)(?:[.,]([0-9]*?)0*)?")
_LONGEST_NUMBER_OR_TIME = 48


class RowDigests:
    def __init__(self, columns: Sequence[str], player_index: int, source: str = "") -> None:
        """`columns` may grow. Rows of different sources have different ids."""
        self._source = f"\x1d{source}" if source else ""
        self._columns = columns
        self._player_index = player_index
        self._others: list[tuple[str, int]] = []
        self._width = 0

    def of(self, player: str, cells: Sequence[str]) -> str:
        if self._width != len(self._columns):
            self._width = len(self._columns)
            self._others = sorted(
                (f"{name}\x1f", index)
                for index, name in enumerate(self._columns)
                if name and index != self._player_index
            )
        said = [name + _plain(cells[index]) for name, index in self._others if cells[index]]
        said.append(player + self._source)
        return blake2b("\x1e".join(said).encode(), digest_size=12).hexdigest()


@lru_cache(maxsize=1 << 16)
def _plain(cell: str) -> str:
    if len(cell) <= _LONGEST_NUMBER_OR_TIME and cell[0] in "+-0123456789":
        if number := _NUMBER.fullmatch(cell):
            return f"{number[1] or ''}{number[2]}.{number[3] or ''}"
        try:
            return parse_time(cell).isoformat()
        except InvalidArgument:
            pass
    return cell.casefold()
