"""Pages whose bands are on nodes that never come to the same version."""

import random

import pytest

from rankband.index.apply import send_batches
from rankband.index.query import Query
from rankband.index.spans import read_spans
from rankband.model.changes import START, Batch, next_cursor
from rankband.model.places import Wanted, around

PLAYERS = 60
# Each gives those who move, out of all keys from best to worst, and the scores that they may get.
MOVES = {
    "some move anywhere": lambda keys, rng: (rng.sample(keys, 12), range(PLAYERS)),
    "some leap to the top": lambda keys, rng: (rng.sample(keys, 25), range(100, 200)),
    "some fall to the bottom": lambda keys, rng: (rng.sample(keys, 25), range(-100, 0)),
    "the first bands empty": lambda keys, _: (keys[:22], range(30)),
    "two middle bands empty": lambda keys, _: (keys[18:42], range(100, 200)),
    "the last bands empty": lambda keys, _: (keys[-22:], range(30, PLAYERS)),
    "some leave": lambda keys, rng: (rng.sample(keys, 25), ()),
}


@pytest.mark.parametrize("kind", ["embedded"])
@pytest.mark.parametrize("ahead", [[0], [1], [2], [0, 1], [0, 2], [1, 2]], ids=str)
async def test_no_page_is_empty_or_skips_a_player_who_stood_still(site, ahead):
    for name, move in MOVES.items():
        board, rng = await (await site.api.create()).fill(PLAYERS), random.Random(f"{name}{ahead}")
        await board.rebalance(6)
        await check_pages(site, board, move, rng, ahead)


async def check_pages(site, board, move, rng, ahead):
    (leaderboard, inner), table, nodes = site.inside(board), site.table(board), site.parts.nodes

    async def read(*wanted):
        query = Query(nodes, leaderboard, table, START, [name for (name,) in table.shards])
        return await read_spans(query, wanted)

    keys = [key for key, _, _ in (await read(Wanted(0, 0, PLAYERS)))[0].places]
    moving, scores = move(keys, rng)
    still, encode = [key for key in keys if key not in moving], leaderboard.key_format.encode
    moved = [encode(rng.choice(scores), 0, 0) + key[16:] for key in moving if scores]
    head = await site.ledger.standings.version(leaderboard, inner)
    batch = Batch(0, head, next_cursor(head), moving, moved)
    await send_batches(nodes, table, [batch], [table.shards[n][0] for n in ahead]).each()

    for size in (1, 3, 14, 40):
        pages = [Wanted(anchor, 0, size) for anchor in (*range(PLAYERS + 2), *keys)]
        pages += [one for key in keys for one in (Wanted(key, size, 0), around(key, size))]
        for wanted, span in zip(pages, await read(*pages), strict=True):
            listed, anchor = [key for key, _, _ in span.places], wanted.anchor
            assert len({key[16:] for key in listed}) == len(listed) <= wanted.before + wanted.after
            if listed:
                first = listed[0] if span.more_before else b""
                last = listed[-1] if span.more_after else b"\xff"
                assert {key for key in still if first <= key <= last} <= set(listed), wanted
            if isinstance(anchor, int):
                assert listed or anchor >= span.total, wanted
                assert anchor or not span.more_before
                # By either version, it starts where it was asked to, give or take the movers.
                assert not listed or abs(span.places[0][2] - 1 - anchor) <= len(moving), wanted
            elif not wanted.slide:
                ahead_of_it = [key for key in still if (key >= anchor) == bool(wanted.after)]
                assert len(listed) >= min(size, len(ahead_of_it)), wanted
                nearest = ahead_of_it[:1] if wanted.after else ahead_of_it[-1:]
                passed = [one for one in nearest if not listed[0] <= one <= listed[-1]]
                assert all((one > listed[-1]) == bool(wanted.after) for one in passed), wanted
            else:
                assert anchor in listed or anchor in moving, wanted
