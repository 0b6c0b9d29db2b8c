"""Standings to Parquet columns, and a row group's columns back to keys."""

import base64
import hashlib
from functools import cache
from typing import Any, NamedTuple
from zlib import crc32

import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankband.ledger.chunks import Chunk
from rankband.limits import ID_BYTES
from rankband.model.groups import ESCAPED_NUL, NUL, TOTALS
from rankband.model.keys import TAG_BYTES, UNSCORED
from rankband.model.rules import Leaderboard

FORMAT = 2
RANKS, DIRECTORY = FILE_KINDS = ".parquet", ".players"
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
# Only where the leaderboard has groups. `group` is null for a total; the others are the key's head.
_GROUP = [("group", pa.string()), ("head_1", pa.int64()), ("head_2", pa.int64())]
_UNSCORED = [("unscored", pa.bool_())]


def schema_of(leaderboard: Leaderboard, kind: str) -> Any:
    fields = [*_NUMBERS, *_STANDING, *_SOURCE] if kind == RANKS else _STANDING
    extra = _GROUP * leaderboard.has_groups + _UNSCORED * bool(leaderboard.league)
    return pa.schema([*fields, (STAND_IN, pa.string()), *extra])


def read_columns(leaderboard: Leaderboard, kind: str, format: int) -> list[str]:
    """What reading a rank takes of a file."""
    names = {"player_id", *leaderboard.key_format.masks}
    optional = {"rank": kind == RANKS, STAND_IN: format > 1, "group": leaderboard.names_groups}
    return sorted(names.union(name for name, is_needed in optional.items() if is_needed))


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


def directory_order(leaderboard: Leaderboard, member: bytes) -> bytes:
    return leaderboard.partition_of_member(member).to_bytes(2) + member


def standing_columns(leaderboard: Leaderboard, chunk: Chunk) -> dict[str, Any]:
    key_format, grouping = leaderboard.key_format, leaderboard.grouping
    masks = np.array(list(key_format.masks.values()), np.uint64)
    fields = (np.frombuffer(chunk.prefixes, ">u8").reshape(-1, len(masks)) ^ masks).view(np.int64)
    values: dict[str, Any] = {"subscore": np.zeros(len(fields), np.int64)}
    values |= zip(key_format.masks, fields.T, strict=True)
    players = chunk.players()
    if leaderboard.names_groups:
        names = map(grouping.name_in, players)
        values["group"] = [None if name == TOTALS else name for name in names]
        players = list(map(grouping.player_of, players))
    elif leaderboard.league:
        prefixes = np.frombuffer(chunk.prefixes, np.uint8).reshape(len(fields), -1)
        tags = np.ascontiguousarray(prefixes[:, :TAG_BYTES]).view(f"V{TAG_BYTES}").ravel().tolist()
        values["group"] = list(map(cache(grouping.name_in), tags))
        values["unscored"] = prefixes[:, TAG_BYTES] == UNSCORED[0]
    ids = pa.array(players, pa.string())
    is_erased = pc.greater(pc.binary_length(ids), ID_BYTES)
    values["player_id"] = pc.if_else(is_erased, "", ids)
    values[STAND_IN] = pc.if_else(is_erased, ids, None)
    return values


class Rows:
    """One row group, compact, with its keys made on demand."""

    def __init__(self, leaderboard: Leaderboard, table: Any) -> None:
        masks = leaderboard.key_format.masks
        fields = np.column_stack([table[name].to_numpy().view(np.uint64) for name in masks])
        fields ^= np.array(list(masks.values()), np.uint64)
        self._prefixes: bytes = fields.astype(">u8").tobytes()
        self._width = leaderboard.key_format.prefix_bytes
        self.count = len(fields)

        players = table["player_id"].combine_chunks()
        if STAND_IN in table.column_names and table[STAND_IN].null_count < self.count:
            players = pc.coalesce(table[STAND_IN].combine_chunks(), players)
        if leaderboard.names_groups:
            # As NamedGroups.member does, without a loop in Python.
            names = table["group"].combine_chunks().cast(pa.binary()).fill_null(TOTALS)
            escaped = pc.replace_substring(players.cast(pa.binary()), NUL, ESCAPED_NUL)
            players = pc.binary_join_element_wise(escaped, names, NUL)
        _, offsets, text = players.buffers()
        starts = np.frombuffer(offsets, np.int32)[players.offset :][: self.count + 1]
        self._ids: bytes = text[int(starts[0]) : int(starts[-1])].to_pybytes()
        self._starts = (starts - starts[0]).data
        ranks = table["rank"].to_numpy() if "rank" in table.column_names else []
        self.ranks = np.array(ranks, np.int64).data

    def member(self, row: int) -> bytes:
        return self._ids[self._starts[row] : self._starts[row + 1]]

    def key(self, row: int) -> bytes:
        return self._prefixes[row * self._width : (row + 1) * self._width] + self.member(row)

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
