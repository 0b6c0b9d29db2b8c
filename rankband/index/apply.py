"""Turns change batches into each node's steps, and catches up the nodes that missed some."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from rankband.index.connection import ReplicaProblem
from rankband.index.node import NodeReplies, Nodes
from rankband.index.replicas import READY, NotLoaded, root_of, sort_out
from rankband.ledger.standings import StandingStore
from rankband.model.bands import BandTable
from rankband.model.boards import Board
from rankband.model.changes import CURSOR_BYTES, Batch, cursors_of, reaches
from rankband.model.rules import Leaderboard


class CaughtUp(NamedTuple):
    # The ledger's. Every replica has reached it, but for those with a problem.
    version: bytes
    keys_sent: int
    problems: list[ReplicaProblem]


def send_batches(
    nodes: Nodes,
    table: BandTable,
    batches: Sequence[Batch],
    names: Collection[str] | None = None,
    state: bytes = READY,
    next_state: bytes | None = None,
) -> NodeReplies:
    """Queues batches on the table's nodes, or on some. Each replies with its state and version."""
    names = table.nodes if names is None else names
    steps = [_steps(table, batch, names) for batch in batches]
    head = state, next_state or state, table.prefix_bytes
    calls = {name: (root_of(table, name), *head, [step[name] for step in steps]) for name in names}
    # A slow copy is left behind only while it serves, and only if there is another.
    return nodes.run("apply", calls, impatient=state == READY and table.copies > 1)


async def catch_up(
    nodes: Nodes,
    ledger: StandingStore,
    leaderboard: Leaderboard,
    board: Board,
    table: BandTable,
    names: Collection[str] | None = None,
    state: bytes = READY,
) -> CaughtUp:
    """Brings replicas to where the ledger is at this call."""
    sent, problems = 0, list[ReplicaProblem]()

    async def apply(batches: Sequence[Batch], names: Collection[str] | None) -> dict[str, bytes]:
        good, bad = await sort_out(send_batches(nodes, table, batches, names, state), state)
        problems.extend(bad)
        return {name: version for name, (_, version) in good.items()}

    versions = await apply([], names)
    # Read after the nodes' versions, so that a node that is ahead of this is ahead of the ledger.
    goal = await ledger.version(leaderboard, board)
    for partition, head in enumerate(cursors_of(goal)):
        cursors = {name: cursors_of(version)[partition] for name, version in versions.items()}
        lagging = {name: cursor for name, cursor in cursors.items() if cursor != head}
        while lagging:
            cursor = min(lagging.values())
            alike = [name for name in lagging if lagging[name] == cursor]
            if batches := await ledger.batches_after(leaderboard, board, partition, cursor):
                sent += sum(len(batch.added) for batch in batches)
                moved = await apply(batches, alike)
            else:
                # Its position may look recent enough to a reader, so it must refuse from now on.
                await send_batches(nodes, table, [], alike, state, b"lost").each()
                why = "cannot be caught up from the ledger"
                problems += (NotLoaded(name, f"the replica of {name} {why}") for name in alike)
                moved = {}
            for name in alike:
                del lagging[name]
                if name not in moved:
                    del versions[name]
                elif not reaches(reached := cursors_of(moved[name])[partition], head):
                    lagging[name] = reached
    return CaughtUp(goal, sent, problems)


def count_deltas(table: BandTable, batch: Batch) -> dict[int, int]:
    return _deltas(_by_segment(table, batch.removed), _by_segment(table, batch.added))


def _steps(table: BandTable, batch: Batch, names: Collection[str]) -> dict[str, tuple[Any, ...]]:
    """Every node gets a step, if only to keep its counts and its cursor."""
    removed, added = _by_segment(table, batch.removed), _by_segment(table, batch.added)
    deltas, width = _deltas(removed, added), table.prefix_bytes
    keys = batch.added or batch.removed
    entries = table.deal_directory([key[width:] for key in keys], keys)
    parts = _by_shard(table, removed), _by_shard(table, added), entries
    guard = batch.partition * CURSOR_BYTES, batch.previous, batch.cursor
    return {
        name: (
            *guard,
            *(_joined(part, table.shards_on[name]) for part in parts),
            deltas,
            not batch.added,
        )
        for name in names
    }


def _joined(by_shard: list[list[Any]], shards: Sequence[int]) -> list[Any]:
    joined = by_shard[shards[0]]
    for shard in shards[1:]:
        joined = joined + by_shard[shard]
    return joined


def _by_segment(table: BandTable, keys: list[bytes]) -> dict[int, list[bytes]]:
    segments: dict[int, list[bytes]] = defaultdict(list)
    boundaries = table.boundaries
    for key in keys:
        segments[bisect_right(boundaries, key)].append(key)
    return segments


def _by_shard(table: BandTable, segments: dict[int, list[bytes]]) -> list[list[Any]]:
    shards: list[list[Any]] = [[] for _ in table.shards]
    for segment, keys in segments.items():
        band = table.segment_bands[segment]
        # In order, one key's walk down the skip list warms the node's CPU cache for the next.
        keys.sort()
        shards[band % len(shards)] += band, keys
    return shards


def _deltas(removed: dict[int, list[bytes]], added: dict[int, list[bytes]]) -> dict[int, int]:
    deltas = {segment: len(keys) for segment, keys in added.items()}
    for segment, keys in removed.items():
        deltas[segment] = deltas.get(segment, 0) - len(keys)
    return deltas
