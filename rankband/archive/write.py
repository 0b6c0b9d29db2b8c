"""Writes a board's archive from a ledger snapshot, one row group at a time."""

import asyncio
import math
import secrets
from collections.abc import AsyncIterator, Generator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rankband.archive import columns
from rankband.archive.columns import DIRECTORY, RANKS, Manifest, Rows
from rankband.archive.store import Store, folder_of
from rankband.ledger.chunks import Chunk
from rankband.ledger.standings import Snapshot
from rankband.model.boards import Archived, Board
from rankband.model.numbering import Numbering
from rankband.model.rules import Leaderboard

# A read decodes a whole row group, and opening a file decodes a footer that lists them all.
GROUP_ROWS = 4_096
_MOST_GROUPS = 2_048


def revision_prefix(leaderboard: Leaderboard, board: Board) -> str:
    return f"{folder_of(leaderboard, board)}/revision-{board.revision}-"


async def write_archive(
    store: Store, leaderboard: Leaderboard, board: Board, snapshot: Snapshot
) -> Archived:
    """The name is new each time, so an attempt that dies spoils nothing."""
    stem = revision_prefix(leaderboard, board) + secrets.token_hex(4)
    group_rows = max(GROUP_ROWS, math.ceil(snapshot.players / _MOST_GROUPS))
    labels = {
        "leaderboard": leaderboard.name,
        "period": board.period,
        "region": board.region,
        "revision": str(board.revision),
        "decimals": str(leaderboard.rules.decimals),
    }
    digests = {}
    for kind, chunks in ((DIRECTORY, snapshot.chunks), (RANKS, snapshot.best_first)):
        manifest = Manifest(columns.FORMAT, group_rows, [], [])
        writer = _writer(store, leaderboard, stem, kind, labels, manifest)
        await _feed(writer, chunks(group_rows))
        digests[kind] = columns.digest_of(manifest.encode())
    return Archived(stem, digests[RANKS], digests[DIRECTORY], snapshot.players)


async def _feed(writer: Generator[None, Chunk | None], chunks: AsyncIterator[Chunk]) -> None:
    """Runs the writer on one thread, so that closing it waits for a write in progress."""
    thread, loop = ThreadPoolExecutor(1, "archive"), asyncio.get_running_loop()
    try:
        await loop.run_in_executor(thread, next, writer)
        async for chunk in chunks:
            await loop.run_in_executor(thread, writer.send, chunk)
        await loop.run_in_executor(thread, writer.send, None)
    finally:
        closed = thread.submit(writer.close)
        thread.shutdown(wait=False)
        await asyncio.wait([asyncio.wrap_future(closed)])


def _writer(
    store: Store,
    leaderboard: Leaderboard,
    stem: str,
    kind: str,
    labels: dict[str, str],
    manifest: Manifest,
) -> Generator[None, Chunk | None]:
    """Takes a chunk for each row group, then None. Fills in the manifest."""
    schema = columns.schema_of(leaderboard, kind).with_metadata(labels)
    numbering = Numbering(leaderboard)
    settings = {"compression": "zstd", "use_dictionary": False, "write_page_checksum": True}
    with store.creating(stem + kind) as file, pq.ParquetWriter(file, schema, **settings) as parquet:
        while chunk := (yield):
            values = columns.standing_columns(leaderboard, chunk)
            if kind == RANKS:
                values["rank"], values["position"] = numbering.of(chunk.prefixes)
                values["match_id"] = chunk.matches()
                values["moved"] = np.frombuffer(chunk.moved.encode(), "S1") == b"1"
            table = pa.table(values, schema)
            parquet.write_table(table, row_group_size=len(table))
            rows = Rows(leaderboard, table)
            in_directory = columns.directory_order(leaderboard, rows.member(0))
            manifest.firsts.append(rows.key(0) if kind == RANKS else in_directory)
            manifest.checksums.append(rows.checksum())
        parquet.add_key_value_metadata({columns.MANIFEST_KEY: manifest.encode()})
    yield
