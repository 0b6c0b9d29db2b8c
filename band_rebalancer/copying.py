"""Fills replicas from the nodes that serve the board, while writes go on.

The counts are of one version. Each key is copied as it was at that version or at a later one. A
batch does the same whether or not its keys are there already, so a replica is exact once it has
taken every batch from that version up to the newest that was copied.
"""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from functools import partial
from itertools import batched
from typing import Any
from zlib import crc32

from band_rebalancer.filling import Filling, confirm
from band_rebalancer.source import CopySource
from rankband import progress
from rankband.index import replicas
from rankband.index.apply import Step, copying_step
from rankband.index.node import Nodes
from rankband.index.query import Query
from rankband.index.ranks import ranks_of
from rankband.index.scans import scan
from rankband.model.bands import BandTable
from rankband.tasks import together

# A read may wait behind one chunk of each stream.
_CHUNK_KEYS = 1_000
_LEAST_STREAMS, _NODES_PER_STREAM = 3, 4
# Several small boards are often copied at once, and each is soon done with one stream.
_PLAYERS_PER_STREAM = 250_000

# Each time, a step for some replicas, and how many keys or entries it has.
_Chunks = AsyncIterator[tuple[dict[str, Step], int]]


async def copy(
    nodes: Nodes, source: CopySource, table: BandTable, names: Collection[str], used: bool
) -> bytes:
    """Gives the state that the replicas are left in."""
    shards = {shard for name in names for shard in table.shards_on[name]}
    source.floor, before = await source.read(partial(_read_counts, table, names))
    filling = Filling(
        nodes, table, await replicas.claim(nodes, table, names, source.floor, used, before), names
    )
    players, old = before[-1], source.table
    made = progress.begin("copying it", 2 * players * len(shards) // len(table.shards))
    targets = [[name for name in shard if name in names] for shard in table.shards]
    queue = deque(
        _band_chunks(source, table, band, targets[band % len(targets)])
        for band in table.bands_in(shards)
    )
    is_alike = (old.buckets, len(old.shards)) == (table.buckets, len(table.shards))
    buckets_per_chunk = max(_CHUNK_KEYS * old.buckets // (players + old.buckets), 1)
    queue += (
        _directory_chunks(source, shard, buckets_per_chunk, table, targets)
        for shard in (shards if is_alike else range(len(old.shards)))
    )

    async def stream() -> None:
        """Bands take turns, so that no one node is kept busy."""
        while queue:
            chunks = queue.popleft()
            if chunk := await anext(chunks, None):
                queue.append(chunks)
                await confirm(filling.send(chunk[0]))
                made.done = min(made.done + chunk[1], made.total)

    streams = max(len(table.nodes) // _NODES_PER_STREAM, _LEAST_STREAMS)
    await together(stream() for _ in range(min(streams, 1 + players // _PLAYERS_PER_STREAM)))
    return await filling.finish()


async def _read_counts(
    table: BandTable, names: Collection[str], query: Query
) -> tuple[bytes, list[int]]:
    """A version; and the players before each segment that these replicas need, then the total."""
    query.pin()
    bands = table.bands_in({shard for name in names for shard in table.shards_ever_on(name)})
    segments = {segment for band in bands for segment in table.counted_segments(band)} - {0}
    before = [0] * len(table.segment_bands) + [await query.count()]
    for some in batched(segments, _CHUNK_KEYS, strict=False):
        _, absent = await ranks_of(query, [table.boundaries[segment - 1] for segment in some])
        for boundary, _, position in absent:
            before[table.segment_of(boundary)] = position - 1
    return query.pinned_to, before


async def _band_chunks(
    source: CopySource, table: BandTable, band: int, targets: Sequence[str]
) -> _Chunks:
    async def ask(old_band: int, start: bytes, query: Query) -> list[bytes]:
        name = query.source_of(old_band)
        return (await query.ask("range", {name: (old_band, start, end, _CHUNK_KEYS)}))[name].values

    old, (low, high) = source.table, table.bounds_of(band)
    end = b"+" if high is None else b"(" + high
    last_band = len(old.edges) if high is None else bisect_left(old.edges, high)
    for old_band in range(old.band_of(low), last_band + 1):
        start = b"[" + low
        while keys := await source.read(partial(ask, old_band, start)):
            yield dict.fromkeys(targets, copying_step((band, keys), ())), len(keys)
            if len(keys) < _CHUNK_KEYS:
                break
            start = b"(" + keys[-1]


async def _directory_chunks(
    source: CopySource, shard: int, at_once: int, table: BandTable, targets: Sequence[Sequence[str]]
) -> _Chunks:
    old, scanned_on, connection = source.table, "", 0

    async def ask(steps: list[Any]) -> list[Any]:
        # A cursor means nothing to another copy, or to a node that may have restarted.
        is_continued = any(cursor != b"0" for _, _, cursor in steps)

        async def attempt(query: Query) -> list[Any]:
            nonlocal steps, is_continued, scanned_on, connection
            if not (is_continued and source.connections_to(scanned_on) == connection):
                steps = [(command, key, b"0") for command, key, _ in steps]
                scanned_on = query.source_of(shard)
            is_continued, connection = False, source.connections_to(scanned_on)
            return (await query.ask("scan", {scanned_on: steps}))[scanned_on].values

        return await source.read(attempt)

    async for scanned in scan(ask, "HSCAN", "d", old.buckets_in(shard), at_once):
        entries: dict[str, list[Any]] = defaultdict(list)
        for bucket, flat in scanned if old.buckets == table.buckets else _dealt(scanned, table):
            for name in targets[bucket % len(targets)] if flat else ():
                entries[name] += bucket, flat
        steps = {name: copying_step((), some) for name, some in entries.items()}
        yield steps, sum(len(flat) for _, flat in scanned) // 2


def _dealt(
    scanned: Iterable[tuple[int, list[bytes]]], table: BandTable
) -> Iterable[tuple[int, list[bytes]]]:
    """The same entries, in the buckets that they have in `table`."""
    buckets: dict[int, list[bytes]] = defaultdict(list)
    count = table.buckets
    for _, flat in scanned:
        for player, prefix in zip(flat[::2], flat[1::2], strict=True):
            buckets[crc32(player) % count] += player, prefix
    return buckets.items()
