"""Loads replicas, from the nodes that serve the board or else from the ledger, and catches them up.

Opening a board, repair, moving shards, rebuild and rebalance are all this one operation. A new
replica takes no live batches before the switch, so nodes do not apply every write twice meanwhile.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection

from band_rebalancer.copying import copy
from band_rebalancer.filling import Filling, Sent, confirm
from band_rebalancer.source import CopySource, NoCopyLeft
from rankband.errors import Unavailable
from rankband.index import replicas
from rankband.index.apply import catch_up, send_batches, steps_of
from rankband.index.node import Nodes
from rankband.ledger.chunks import Chunk
from rankband.ledger.standings import StandingStore
from rankband.model.bands import BandTable
from rankband.model.boards import Board
from rankband.model.changes import Batch
from rankband.model.rules import Leaderboard

log = logging.getLogger(__name__)

# A read may wait behind one chunk on each of its trips.
_CHUNK_PLAYERS = 500
# Each chunk visits every node, so on a wide cluster it must be worth the visits.
_CHUNK_PLAYERS_PER_NODE = 50
# Catching up ends with a round this short; the first router to meet the last gap closes it.
_NEARLY_CAUGHT_UP_KEYS = 1_000
_CATCH_UP_ROUNDS = 20


async def load(
    nodes: Nodes,
    ledger: StandingStore,
    leaderboard: Leaderboard,
    board: Board,
    table: BandTable,
    names: Collection[str],
    used: bool,
    source: CopySource | None,
) -> None:
    """`used` replicas are emptied first. The caller keeps the board's batches from being pruned."""
    where, state = (nodes, ledger, leaderboard, board, table, names), b""
    if source:
        try:
            state = await copy(nodes, source, table, names, used)
        except NoCopyLeft as why:
            log.info("%s cannot be copied (%s); reading the ledger", leaderboard.name, why)
    if not (is_copied := bool(state)):
        state = await _fill_from_the_ledger(*where, used or source is not None)

    for _ in range(_CATCH_UP_ROUNDS):
        _, keys_sent, problems = await catch_up(*where, state)
        if problems:
            raise problems[0]
        if keys_sent <= _NEARLY_CAUGHT_UP_KEYS:
            break
    if source and is_copied and not await ledger.has_had(leaderboard, board, source.newest):
        raise Unavailable("the ledger was set back while the board was being copied")
    if used:
        # Routers have been acknowledging writes without these copies. Once they wait for them
        # again, one more round leaves none that a read could miss.
        await _change_state(nodes, table, names, state, state := replicas.JOINING)
        for problem in (await catch_up(*where, state)).problems:
            raise problem
    await _change_state(nodes, table, names, state, replicas.READY)


async def _fill_from_the_ledger(
    nodes: Nodes,
    ledger: StandingStore,
    leaderboard: Leaderboard,
    board: Board,
    table: BandTable,
    names: Collection[str],
    used: bool,
) -> bytes:
    """Gives the state that the replicas are left in."""
    async with ledger.starting_point(leaderboard, board) as snapshot:
        claimed = await replicas.claim(nodes, table, names, snapshot.version, used)
        filling, in_flight = Filling(nodes, table, claimed, names), list[Sent]()
        size = max(_CHUNK_PLAYERS, _CHUNK_PLAYERS_PER_NODE * len(names))
        # In order, each key is added beside the last, so the node finds its place in cache.
        async for chunk in _in_turn(snapshot.best_first_by_server(size)):
            # A chunk is a batch without cursors, which leaves the version as it is.
            steps = steps_of(table, Batch(0, b"", b"", [], chunk.sort_keys()), names)
            await confirm(in_flight)
            in_flight = filling.send(steps)
        await confirm(in_flight)
        return await filling.finish()


async def _change_state(
    nodes: Nodes, table: BandTable, names: Collection[str], old: bytes, new: bytes
) -> None:
    await replicas.in_state(send_batches(nodes, table, [], names, old, new), new)


async def _in_turn(streams: list[AsyncIterator[Chunk]]) -> AsyncIterator[Chunk]:
    """The servers sort and send at the same time."""
    while streams:
        chunks = await asyncio.gather(*(anext(stream, None) for stream in streams))
        streams = [stream for stream, chunk in zip(streams, chunks, strict=True) if chunk]
        for chunk in filter(None, chunks):
            yield chunk
