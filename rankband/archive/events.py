"""Files of pruned events, each in the order of their identities. All of this blocks.

In a file, an event names its boards by period and region, since ids do not outlast a move into a
cluster. From `events_of`, its `board_ids` has those names, with line feeds between.
"""

import secrets
from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rankband.archive.store import Store, damaged, decoding, folder_of
from rankband.ledger.event_files import EventFile, Events
from rankband.model.boards import Slot
from rankband.model.events import ID_SEPARATOR, SEAT, StoredEvent, identity_range
from rankband.model.rules import Leaderboard

_SCHEMA = pa.schema(
    [
        ("player_id", pa.string()),
        # A seat has the name of its period instead.
        ("match_id", pa.string()),
        ("seat", pa.string()),
        ("points", pa.int64()),
        ("subscore", pa.int64()),
        ("played_at", pa.timestamp("us", "UTC")),
        ("boards", pa.list_(pa.string())),
        ("only_periods", pa.string()),
        ("region", pa.string()),
        ("metadata", pa.string()),
        ("state", pa.int8()),
        ("groups", pa.list_(pa.string())),
    ],
    {"rankband.events": "1"},
)
_SEPARATOR = "\n"


def slots_in(named: str) -> list[Slot]:
    return [one.partition("/")[::2] for one in named.split(_SEPARATOR) if one]


def table_of(events: Events, slots: Mapping[str, list[Slot]]) -> Any:
    """`slots` has the boards of each of their `board_ids`."""
    identities, rows = zip(*events, strict=True)
    players, _, matches = zip(*map(bytes.partition, identities, repeat(ID_SEPARATOR)), strict=True)
    points, subscores, times, boards, only, regions, metadata, states, groups = zip(
        *rows, strict=True
    )
    is_seat = pc.starts_with(matches := pa.array(matches), SEAT)
    named = {ids: ["/".join(filter(None, slot)) for slot in some] for ids, some in slots.items()}
    columns = [
        players,
        pc.if_else(is_seat, None, matches),
        pc.if_else(is_seat, pc.binary_replace_slice(matches, 0, 1, b""), None),
        points,
        subscores,
        times,
        list(map(named.__getitem__, boards)),
        only,
        regions,
        metadata,
        states,
        [names.split(ID_SEPARATOR) if names else () for names in groups],
    ]
    return pa.table(columns, schema=_SCHEMA)


def events_of(table: Any) -> Events:
    columns = (
        table["points"],
        table["subscore"],
        table["played_at"].cast(pa.int64()),
        pc.binary_join(table["boards"], _SEPARATOR),
        table["only_periods"],
        table["region"],
        table["metadata"].cast(pa.binary()),
        table["state"],
        pc.binary_join(table["groups"].cast(pa.list_(pa.binary())), ID_SEPARATOR),
    )
    rows = map(StoredEvent._make, zip(*(one.to_pylist() for one in columns), strict=True))
    return list(zip(_identities(table).to_pylist(), rows, strict=True))


def describe(leaderboard: Leaderboard, partition: int, table: Any) -> EventFile:
    """It gets a new name each time, so an attempt that dies spoils nothing."""
    day = pc.strftime(pc.max(table["played_at"]), "%Y-%m-%d").as_py()
    name = f"{folder_of(leaderboard)}/events/{day}-{partition}-{secrets.token_hex(8)}.parquet"
    boards = pc.unique(pc.list_flatten(table["boards"])).to_pylist()
    periods = ",".join(sorted({board.partition("/")[0] for board in boards}))
    identities = _identities(table)
    return EventFile(name, identities[0].as_py(), identities[-1].as_py(), periods)


def write(store: Store, file: EventFile, table: Any) -> None:
    with store.creating(file.name) as out:
        pq.write_table(table, out, compression="zstd", write_page_checksum=True)
    # The ledger's copy is about to go.
    if not read(store, file.with_gap(b"", b"")).equals(table):
        raise damaged(file.name, "it differs from what was written")


def read(store: Store, file: EventFile) -> Any:
    """Without the events in its gap."""
    with store.open(file.name) as source, decoding(file.name):
        parquet = pq.ParquetFile(source, page_checksum_verification=True)
        table = parquet.read(use_threads=False).cast(_SCHEMA)
    if not file.has_gap:
        return table
    return table.filter(pc.invert(_is_within(table, file.gap_after, file.gap_through)))


def of_player(table: Any, player: bytes) -> Any:
    return table.filter(_is_within(table, *identity_range(player)))


def of_period(table: Any, period: str) -> Any:
    boards = table["boards"].combine_chunks()
    periods = pc.list_element(pc.split_pattern(pc.list_flatten(boards), "/"), 0)
    return table.take(pc.unique(pc.list_parent_indices(boards).filter(pc.equal(periods, period))))


def merged(tables: Sequence[Any]) -> Any:
    """In order. Of a match id that has counted again, the earliest event comes first."""
    table = pa.concat_tables(tables).combine_chunks()
    keys = pa.table({"id": _identities(table), "at": table["played_at"]})
    return table.take(pc.sort_indices(keys, [("id", "ascending"), ("at", "ascending")]))


def _is_within(table: Any, after: bytes, through: bytes) -> Any:
    identities = _identities(table)
    return pc.and_(pc.greater(identities, after), pc.less_equal(identities, through))


def _identities(table: Any) -> Any:
    player, match, seat = (table[name].cast(pa.binary()) for name in _SCHEMA.names[:3])
    match = pc.coalesce(match, pc.binary_join_element_wise(SEAT, seat, b""))
    return pc.binary_join_element_wise(player, match, ID_SEPARATOR)
