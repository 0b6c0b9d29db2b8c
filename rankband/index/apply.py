"""Turns change batches into each node's steps, and catches up the nodes that missed some."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from rankband.index.connection import ReplicaProblem
from rankband.index.counts import cells_of
from rankband.index.node import NodeReplies, Nodes
from rankband.index.replicas import READY, NotLoaded, heading_of, sort_out
from rankband.ledger.standings import StandingStore
from rankband.model.bands import BandTable, node_of
from rankband.model.boards import Board
from rankband.model.changes import CURSOR_BYTES, Batch, cursor_at, cursors_of, reaches
from rankband.model.rules import Leaderboard
from rankband.tasks import together

# What apply.lua does to one replica for one batch.
Step = tuple[Any, ...]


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
    """Queues batches on the table's replicas, or on some. Each gives its state and version."""
    names = table.replicas if names is None else names
    steps = [steps_of(table, batch, names) for batch in batches]
    by_replica = {name: [step[name] for step in steps] for name in names}
    return send_steps(nodes, table, by_replica, state, next_state or state)


def send_steps(
    nodes: Nodes,
    table: BandTable,
    steps: Mapping[str, Sequence[Step]],
    state: bytes,
    next_state: bytes,
) -> NodeReplies:
    head = state, next_state, table.prefix_bytes
    calls = {name: (*heading_of(table, name), *head, some) for name, some in steps.items()}
    # A slow copy is left behind only while it serves, and only if there is another.
    return nodes.run("apply", calls, impatient=state == READY and table.copies > 1)


def copying_step(bands: Sequence[Any], buckets: Sequence[Any]) -> Step:
    """Adds [band, keys, ...] and [bucket, [player, prefix, ...], ...], and counts nothing."""
    return 0, b"", b"", (), (), bands, buckets, ()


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
    sent, problems = 0, dict[str, ReplicaProblem]()

    async def apply(batches: Sequence[Batch], names: Collection[str] | None) -> dict[str, bytes]:
        good, bad = await sort_out(send_batches(nodes, table, batches, names, state), state)
        for problem in bad:
            problems.setdefault(problem.replica, problem)
        return {name: version for name, (_, version) in good.items()}

    async def follow(partition: int, head: bytes) -> None:
        nonlocal sent
        cursors = {name: cursor_at(version, partition) for name, version in versions.items()}
        lagging = {name: cursor for name, cursor in cursors.items() if cursor != head}
        while lagging:
            cursor = min(lagging.values())
            alike = [name for name in lagging if lagging[name] == cursor]
            if batches := await ledger.batches_after(leaderboard, board, partition, cursor):
                sent += sum(len(batch.added) for batch in batches)
                moved = await apply(batches, alike)
            else:
                for name in alike:
                    why = f"the replica of {node_of(name)} cannot be caught up from the ledger"
                    problems[name] = NotLoaded(name, why)
                # Its position may look recent enough to a reader, so it must refuse from now on.
                await send_batches(nodes, table, [], alike, state, b"lost").each()
                moved = {}
            for name in alike:
                del lagging[name]
                if name in moved and not reaches(at := cursor_at(moved[name], partition), head):
                    lagging[name] = at

    versions = await apply([], names)
    # Read after the nodes' versions, so that a node that is ahead of this is ahead of the ledger.
    goal = await ledger.version(leaderboard, board)
    distinct = set(versions.values())
    await together(
        follow(partition, head)
        for partition, head in enumerate(cursors_of(goal))
        if any(cursor_at(version, partition) != head for version in distinct)
    )
    return CaughtUp(goal, sent, list(problems.values()))


def count_deltas(table: BandTable, batch: Batch) -> dict[int, int]:
    return _deltas(_by_segment(table, batch.removed), _by_segment(table, batch.added))


def steps_of(table: BandTable, batch: Batch, names: Collection[str]) -> dict[str, Step]:
    """Every replica gets a step, if only to keep its counts and its cursor."""
    removed, added = _by_segment(table, batch.removed), _by_segment(table, batch.added)
    width, shards = table.prefix_bytes, table.shards
    # By replica: what leaves its bands and joins them, and what joins its directory and leaves it.
    work: dict[str, tuple[list[Any], ...]] = defaultdict(lambda: ([], [], [], []))
    for part, segments in enumerate((removed, added)):
        for segment, some in segments.items():
            band = table.segment_bands[segment]
            # In order, one key's walk down the skip list warms the node's CPU cache for the next.
            some.sort()
            for name in shards[band % len(shards)]:
                work[name][part].extend((band, some))
    for part, keys in (2, batch.added), (3, batch.leavers(width)):
        for shard, entries in table.deal_directory([key[width:] for key in keys], keys).items():
            for name in shards[shard]:
                work[name][part].extend(entries)
    changes = cells_of(table).changes(_deltas(removed, added))
    guard = batch.partition * CURSOR_BYTES, batch.previous, batch.cursor
    return {name: (*guard, changes[name], *work.get(name, ())) for name in names}


def _by_segment(table: BandTable, keys: list[bytes]) -> dict[int, list[bytes]]:
    segments: dict[int, list[bytes]] = defaultdict(list)
    boundaries = table.boundaries
    for key in keys:
        segments[bisect_right(boundaries, key)].append(key)
    return segments


def _deltas(removed: dict[int, list[bytes]], added: dict[int, list[bytes]]) -> dict[int, int]:
    deltas = {segment: len(keys) for segment, keys in added.items()}
    for segment, keys in removed.items():
        deltas[segment] = deltas.get(segment, 0) - len(keys)
    return deltas
