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


class RowIds:
    def __init__(self, columns: Sequence[str], player_index: int) -> None:
        self._others = sorted(
            (f"{name}\x1f", index)
            for index, name in enumerate(columns)
            if name and index != player_index
        )
        self._seen: dict[bytes, int] = {}

    def next_id(self, player: str, cells: Sequence[str]) -> str:
        said = [name + _plain(cells[index]) for name, index in self._others if cells[index]]
        said.append(player)
        digest = blake2b("\x1e".join(said).encode(), digest_size=12).digest()
        self._seen[digest] = repeat = self._seen.get(digest, 0) + 1
        return f"{digest.hex()}-{repeat}"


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
