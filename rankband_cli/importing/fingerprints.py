"""What a row without a match says about the file that brought it, as its event's metadata.

A *fingerprint* is the sum of some rows' hashes, so their order does not matter, and those of two
files add up to that of both. They are stored in users' ledgers, like row ids.
"""

import base64
import re
from collections.abc import Iterable
from hashlib import blake2b
from typing import NamedTuple

from rankband.model.keys import cut

_BYTES = 6
MODULUS = 1 << 8 * _BYTES
_TAG = re.compile(r"import:([-\w]{24})(?: (.+))?", re.ASCII | re.DOTALL)


class FileTag(NamedTuple):
    # The fingerprint of the file's rows, by all their columns.
    rows: int
    # The same, by the columns that were imported.
    results: int
    # The fingerprint of those of its rows that had been recorded before it.
    base: int
    source: str

    def encode(self) -> str:
        packed = b"".join((part % MODULUS).to_bytes(_BYTES) for part in self[:3])
        text = f"import:{base64.urlsafe_b64encode(packed).decode()}"
        return f"{text} {self.source}" if self.source else text


def tags_in(metadata: Iterable[str]) -> set[FileTag]:
    tags = set()
    for found in filter(None, map(_TAG.fullmatch, metadata)):
        rows, results, base = map(int.from_bytes, cut(base64.urlsafe_b64decode(found[1]), _BYTES))
        tags.add(FileTag(rows, results, base, found[2] or ""))
    return tags


def row_hashes(row_ids: Iterable[str]) -> list[int]:
    return [int(row_id[: 2 * _BYTES], 16) for row_id in row_ids]


def result_hashes(results: Iterable[str]) -> list[int]:
    return [int.from_bytes(blake2b(one.encode(), digest_size=_BYTES).digest()) for one in results]
