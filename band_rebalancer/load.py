"""Loads replicas of a generation from a ledger snapshot, and catches them up.

Opening a board, repair, rebuild and rebalance are all this one operation. A new generation takes no
live batches before the switch, so nodes do not apply every write twice during a load.
"""

import asyncio
from collections.abc import AsyncIterator, Collection

from rankband.index import replicas
from rankband.index.apply import catch_up, send_batches
from rankband.index.node import Nodes
from rankband.ledger.chunks import Chunk
from rankband.ledger.standings import StandingStore
from rankband.model.bands import BandTable
from rankband.model.boards import Board
from rankband.model.changes import CURSOR_BYTES, Batch
from rankband.model.rules import Leaderboard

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
) -> None:
    """`used` replicas are emptied first. The caller keeps the board's batches from being pruned."""
    async with ledger.starting_point(leaderboard, board) as snapshot:
        state = token = await replicas.claim(nodes, table, names, snapshot.version, used)
        # A chunk is a batch that leaves the cursor where it is.
        cursor = snapshot.version[:CURSOR_BYTES]
        in_flight, number = nodes.run("apply", {}), 0
        size = max(_CHUNK_PLAYERS, _CHUNK_PLAYERS_PER_NODE * len(names))
        # In order, each key is added beside the last, so the node finds its place in cache.
        async for chunk in _in_turn(snapshot.best_first_by_server(size)):
            # The state counts the chunks, so a node that missed one refuses all that follow.
            number += 1
            previous, state = state, b"%b:%d" % (token, number)
            batch = Batch(0, cursor, cursor, [], chunk.sort_keys())
            await replicas.in_state(in_flight, previous)
            in_flight = send_batches(nodes, table, [batch], names, previous, state)
        await replicas.in_state(in_flight, state)

    where = nodes, ledger, leaderboard, board, table, names
    for _ in range(_CATCH_UP_ROUNDS):
        _, keys_sent, problems = await catch_up(*where, state)
        if problems:
            raise problems[0]
        if keys_sent <= _NEARLY_CAUGHT_UP_KEYS:
            break
    if used:
        # Routers have been acknowledging writes without these copies. Once they wait for them
        # again, one more round leaves none that a read could miss.
        await _change_state(nodes, table, names, state, state := replicas.JOINING)
        for problem in (await catch_up(*where, state)).problems:
            raise problem
    await _change_state(nodes, table, names, state, replicas.READY)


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
