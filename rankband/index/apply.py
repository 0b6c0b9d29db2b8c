"""Turns change batches into each node's steps, and catches up the nodes that missed some."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from rankband.index.node import Nodes, Replies
from rankband.index.shares import READY, NotLoaded, in_state, root_of
from rankband.ledger.standings import StandingStore
from rankband.model.bands import BandTable
from rankband.model.boards import Board
from rankband.model.changes import CURSOR_BYTES, Batch, cursors_of, reaches
from rankband.model.rules import Leaderboard


def send_batches(
    nodes: Nodes,
    table: BandTable,
    batches: Sequence[Batch],
    names: Collection[str] | None = None,
    state: bytes = READY,
    next_state: bytes | None = None,
) -> Replies:
    """Queues batches on the table's nodes, or on some. Each replies with its state and version."""
    steps = [_steps(table, batch) for batch in batches]
    head = root_of(table), state, next_state or state, table.prefix_bytes
    return nodes.run(
        "apply", {name: (*head, [step[name] for step in steps]) for name in names or table.nodes}
    )


async def catch_up(
    nodes: Nodes,
    ledger: StandingStore,
    leaderboard: Leaderboard,
    board: Board,
    table: BandTable,
    names: Collection[str] | None = None,
    state: bytes = READY,
) -> int:
    """Brings shares to where the ledger is at this call. Gives the number of keys that it sent."""
    sent = 0
    versions = await _apply(nodes, table, [], names, state)
    # Read after the nodes' versions, so that a node that is ahead of this is ahead of the ledger.
    heads = cursors_of(await ledger.version(leaderboard, board))
    for partition, head in enumerate(heads):
        cursors = {name: cursors_of(version)[partition] for name, version in versions.items()}
        lagging = {name: cursor for name, cursor in cursors.items() if cursor != head}
        while lagging:
            cursor = min(lagging.values())
            alike = [name for name in lagging if lagging[name] == cursor]
            batches = await ledger.batches_after(board, partition, cursor)
            if not batches:
                # Its position may look recent enough to a reader, so it must refuse from now on.
                await send_batches(nodes, table, [], alike, state, b"lost").each()
                raise NotLoaded(f"the share of {alike[0]} cannot be caught up from the ledger")
            sent += sum(len(batch.added) for batch in batches)
            for name, version in (await _apply(nodes, table, batches, alike, state)).items():
                lagging[name] = cursors_of(version)[partition]
                if reaches(lagging[name], head):
                    del lagging[name]
    return sent


def count_deltas(table: BandTable, batch: Batch) -> dict[int, int]:
    return _deltas(_by_segment(table, batch.removed), _by_segment(table, batch.added))


async def _apply(
    nodes: Nodes,
    table: BandTable,
    batches: Sequence[Batch],
    names: Collection[str] | None,
    state: bytes,
) -> dict[str, bytes]:
    replies = await in_state(send_batches(nodes, table, batches, names, state), state)
    return {name: version for name, (_, version) in replies.items()}


def _steps(table: BandTable, batch: Batch) -> dict[str, tuple[Any, ...]]:
    """Every node gets a step, if only to keep its counts and its cursor."""
    removed, added = _by_segment(table, batch.removed), _by_segment(table, batch.added)
    deltas = _deltas(removed, added)
    removals, additions = _by_node(table, removed), _by_node(table, added)
    width = table.prefix_bytes
    entries = table.deal_directory([key[width:] for key in batch.added], batch.added)
    guard = batch.partition * CURSOR_BYTES, batch.previous, batch.cursor
    return {
        name: (*guard, removals[name], additions[name], entries[name], deltas)
        for name in table.nodes
    }


def _by_segment(table: BandTable, keys: list[bytes]) -> dict[int, list[bytes]]:
    segments: dict[int, list[bytes]] = defaultdict(list)
    marks = table.marks
    for key in keys:
        segments[bisect_right(marks, key)].append(key)
    return segments


def _by_node(table: BandTable, segments: dict[int, list[bytes]]) -> dict[str, list[Any]]:
    shares: dict[str, list[Any]] = {name: [] for name in table.nodes}
    for segment, keys in segments.items():
        band = table.segment_bands[segment]
        # In order, one key's walk down the skip list warms the node's CPU cache for the next.
        keys.sort()
        shares[table.band_nodes[band]] += band, keys
    return shares


def _deltas(removed: dict[int, list[bytes]], added: dict[int, list[bytes]]) -> dict[int, int]:
    deltas = {segment: len(keys) for segment, keys in added.items()}
    for segment, keys in removed.items():
        deltas[segment] = deltas.get(segment, 0) - len(keys)
    return deltas
