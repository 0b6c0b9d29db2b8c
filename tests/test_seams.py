"""Pages whose bands are on nodes that never come to the same version."""

import random

import pytest

from rankband.index.apply import send_batches
from rankband.index.query import Query
from rankband.index.spans import read_spans
from rankband.model.changes import START, Batch, next_cursor
from rankband.model.places import Wanted

PLAYERS = 60


@pytest.mark.parametrize("kind", ["embedded"])
@pytest.mark.parametrize("seed", range(4))
async def test_no_page_skips_a_player_who_stood_still(site, seed):
    board, rng = await (await site.api.create()).fill(PLAYERS), random.Random(seed)
    await board.rebalance(6)
    (leaderboard, inner), table, nodes = site.inside(board), site.table(board), site.parts.nodes

    async def read(wanted):
        query = Query(nodes, leaderboard, table, START, [name for (name,) in table.shards])
        return (await read_spans(query, [wanted]))[0]

    keys = [key for key, _, _ in (await read(Wanted(0, 0, PLAYERS))).places]
    moving = rng.sample(keys, 12)
    still = [key for key in keys if key not in moving]
    moved = [leaderboard.key_format.encode(rng.randrange(PLAYERS), 0, 0) + k[16:] for k in moving]
    head = await site.ledger.standings.version(leaderboard, inner)
    batch = Batch(0, head, next_cursor(head), moving, moved)
    await send_batches(nodes, table, [batch], [table.nodes[seed % 3]]).each()

    for anchor in (*range(PLAYERS), *keys):
        for size in (3, 14, 40):
            for wanted in (Wanted(anchor, 0, size), Wanted(anchor, size, size, slide=True)):
                if isinstance(anchor, int) and wanted.before:
                    continue
                span = await read(wanted)
                listed = [key for key, _, _ in span.places]
                assert len({key[16:] for key in listed}) == len(listed)
                if listed:
                    first = listed[0] if span.more_before else b""
                    last = listed[-1] if span.more_after else b"\xff"
                    assert {key for key in still if first <= key <= last} <= set(listed), wanted
                else:
                    assert not (isinstance(anchor, bytes) and anchor <= still[-1])
