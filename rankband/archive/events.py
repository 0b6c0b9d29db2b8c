"""Files of pruned events, each in the order of their identities. All of this blocks.

In a file, an event names its boards by period and region, since ids do not outlast a move into a
cluster. Here its `board_ids` has those names, with line feeds between.
"""

import secrets
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rankband.archive.store import Store, damaged, decoding, folder_of
from rankband.ledger.event_files import END, EventFile, Events
from rankband.model.boards import Slot
from rankband.model.events import ID_SEPARATOR, SEAT, StoredEvent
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


def named_boards(slots: list[Slot]) -> str:
    return _SEPARATOR.join("/".join(filter(None, slot)) for slot in slots)


def slots_in(named: str) -> list[Slot]:
    return [one.partition("/")[::2] for one in named.split(_SEPARATOR) if one]


def table_of(events: Events) -> Any:
    identities, rows = zip(*events, strict=True)
    players, _, matches = zip(*(one.partition(ID_SEPARATOR) for one in identities), strict=True)
    points, subscores, times, boards, only, regions, metadata, states, groups = zip(
        *rows, strict=True
    )
    columns = [
        players,
        [None if match.startswith(SEAT) else match for match in matches],
        [match[1:] if match.startswith(SEAT) else None for match in matches],
        points,
        subscores,
        times,
        list(map(cache(lambda named: named.split(_SEPARATOR) if named else []), boards)),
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


def read(store: Store, file: EventFile, after: bytes = b"", before: bytes = END) -> Any:
    """Its events between two identities, without those in its gap."""
    with store.open(file.name) as source, decoding(file.name):
        parquet = pq.ParquetFile(source, page_checksum_verification=True)
        table = parquet.read(use_threads=False).cast(_SCHEMA)
    id = _identities(table)
    is_in_gap = pc.and_(pc.greater(id, file.gap_after), pc.less_equal(id, file.gap_through))
    is_wanted = pc.and_(pc.greater(id, after), pc.less(id, before))
    return table.filter(pc.and_not(is_wanted, is_in_gap))


def _identities(table: Any) -> Any:
    player, match, seat = (table[name].cast(pa.binary()) for name in _SCHEMA.names[:3])
    match = pc.coalesce(match, pc.binary_join_element_wise(SEAT, seat, b""))
    return pc.binary_join_element_wise(player, match, ID_SEPARATOR)
