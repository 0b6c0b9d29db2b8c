"""Standings to Parquet columns, and a row group's columns back to keys."""

import base64
import hashlib
from typing import Any, NamedTuple
from zlib import crc32

import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankband.ledger.chunks import Chunk
from rankband.limits import ID_BYTES
from rankband.model.keys import KeyFormat

FORMAT = 2
RANKS, DIRECTORY = ".parquet", ".players"
MANIFEST_KEY = b"rankband.manifest"

_STANDING = [
    ("player_id", pa.string()),
    ("score", pa.int64()),
    ("subscore", pa.int64()),
    ("achieved_at", pa.timestamp("us", "UTC")),
]
_NUMBERS = [("rank", pa.int64()), ("position", pa.int64())]
_SOURCE = [("match_id", pa.string()), ("moved", pa.bool_())]
# What an erased player's row is sorted by, since its `player_id` is empty. Format 1 lacks it.
STAND_IN = "stand_in"
SCHEMAS = {
    RANKS: pa.schema([*_NUMBERS, *_STANDING, *_SOURCE, (STAND_IN, pa.string())]),
    DIRECTORY: pa.schema([*_STANDING, (STAND_IN, pa.string())]),
}
# What reading a rank takes of each file.
READ_COLUMNS = {
    RANKS: ["rank", *(name for name, _ in _STANDING)],
    DIRECTORY: [name for name, _ in _STANDING],
}


class Manifest(NamedTuple):
    """Every row group of the ranks file but the last has `group_rows` rows."""

    format: int
    group_rows: int
    # A key in the ranks file; in the directory, a `directory_order`.
    firsts: list[bytes]
    checksums: list[int]

    def encode(self) -> bytes:
        return base64.b64encode(msgpack.packb(self))

    @classmethod
    def decode(cls, encoded: bytes) -> Manifest:
        return cls(*msgpack.unpackb(base64.b64decode(encoded)))


def digest_of(encoded_manifest: bytes) -> str:
    return hashlib.sha256(encoded_manifest).hexdigest()[:16]


def directory_order(partition: int, player: bytes) -> bytes:
    return partition.to_bytes(2) + player


def standing_columns(key_format: KeyFormat, chunk: Chunk) -> dict[str, Any]:
    masks = np.array(key_format.masks, np.uint64)
    fields = (np.frombuffer(chunk.prefixes, ">u8").reshape(-1, len(masks)) ^ masks).view(np.int64)
    ids = pa.array(chunk.players(), pa.string())
    is_erased = pc.greater(pc.binary_length(ids), ID_BYTES)
    return {
        "player_id": pc.if_else(is_erased, "", ids),
        STAND_IN: pc.if_else(is_erased, ids, None),
        "score": fields[:, 0],
        "subscore": fields[:, 1] if len(masks) == 3 else np.zeros(len(fields), np.int64),
        "achieved_at": fields[:, -1],
    }


class Rows:
    """One row group, compact, with its keys made on demand."""

    def __init__(self, key_format: KeyFormat, table: Any) -> None:
        masks = np.array(key_format.masks, np.uint64)
        names = (
            ["score", "subscore", "achieved_at"] if len(masks) == 3 else ["score", "achieved_at"]
        )
        fields = np.column_stack([table[name].to_numpy().view(np.uint64) for name in names])
        self._prefixes: bytes = (fields ^ masks).astype(">u8").tobytes()
        self._width = key_format.prefix_bytes
        self.count = len(fields)

        players = table["player_id"].combine_chunks()
        if STAND_IN in table.column_names and table[STAND_IN].null_count < self.count:
            players = pc.coalesce(table[STAND_IN].combine_chunks(), players)
        _, offsets, text = players.buffers()
        starts = np.frombuffer(offsets, np.int32)[players.offset :][: self.count + 1]
        self._ids: bytes = text[int(starts[0]) : int(starts[-1])].to_pybytes()
        self._starts = (starts - starts[0]).data
        ranks = table["rank"].to_numpy() if "rank" in table.column_names else []
        self.ranks = np.array(ranks, np.int64).data

    def player(self, row: int) -> bytes:
        return self._ids[self._starts[row] : self._starts[row + 1]]

    def key(self, row: int) -> bytes:
        return self._prefixes[row * self._width : (row + 1) * self._width] + self.player(row)

    def keys(self) -> list[bytes]:
        """Joined by Arrow, since a loop in Python would keep the GIL from commits."""
        prefixes = pa.Array.from_buffers(
            pa.binary(self._width), self.count, [None, pa.py_buffer(self._prefixes)]
        )
        players = pa.Array.from_buffers(
            pa.binary(), self.count, [None, pa.py_buffer(self._starts), pa.py_buffer(self._ids)]
        )
        keys = pc.binary_join_element_wise(prefixes.cast(pa.binary()), players, b"")
        return list(keys.to_numpy(zero_copy_only=False))

    def checksum(self) -> int:
        return crc32(self.ranks, crc32(self._starts, crc32(self._ids, crc32(self._prefixes))))

    def size_bytes(self) -> int:
        return len(self._prefixes) + len(self._ids) + 12 * self.count
