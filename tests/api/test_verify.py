from unittest.mock import AsyncMock, patch

import pytest

from rankband.index.counts import cells_of

from support.harness import refused
from support.marks import long_unless


@pytest.fixture
def site(shared_site):
    return shared_site


@pytest.fixture
async def board(site):
    board = await (await site.api.create()).fill(300)
    await board.rebalance(3)
    return board


async def tamper(site, board, how):
    """The last copy, where there are several."""
    table = site.table(board)
    node = table.nodes_of(0)[-1]
    root = site.root(board, node)
    band = root + "b0"
    [key] = await site.redis(node, "ZRANGE", band, 0, 0)
    [(shard, (bucket, _))] = table.deal_directory([b"p299"], [b""]).items()
    holder = table.shards[shard][-1]
    entry = f"{site.root(board, holder)}d{bucket}"
    counter = table.nodes_of(1)[-1]
    miscounted = cells_of(table).packed(counter, [0, 100, 101, 200, 200, 300])
    ghost = key[:16] + b"ghost"
    commands = {
        "member removed": [(node, "ZREM", band, key)],
        "member swapped": [(node, "ZREM", band, key), (node, "ZADD", band, 0, ghost)],
        "member reordered": [(node, "ZADD", band, 1, key)],
        "junk member": [(node, "ZADD", band, 0, "x")],
        "count": [(counter, "HSET", site.root(board, counter) + "meta", "cells", miscounted)],
        "entry removed": [(holder, "HDEL", entry, "p299")],
        "entry changed": [(holder, "HSET", entry, "p299", bytes(16))],
        "entry added": [(holder, "HSET", entry, "ghost", key[:16])],
        "share lost": [(node, "FLUSHALL")],
    }
    for command in commands[how]:
        await site.redis(*command)


@pytest.mark.parametrize(
    ("how", "complaint"),
    [
        ("member removed", "player 'p299' with score 299 is missing from its band"),
        ("member swapped", "player 'ghost' with score 299 is in a band"),
        ("member reordered", "player 'p299' with score 299 is out of order"),
        ("junk member", "the malformed key 78"),
        ("count", "counts 101 players before band 1, not 100"),
        ("entry removed", "player 'p299' with score 299 is missing from the directory"),
        ("entry changed", "player 'p299' with score 9223372036854775807 is in the directory"),
        ("entry added", "player 'ghost' with score 299 is in the directory"),
        ("share lost", "is missing"),
    ],
)
@long_unless(lambda kind, how: kind == "embedded" or how in ("member swapped", "share lost"))
async def test_verify_names_the_damage_and_a_rebuild_mends_it(site, board, how, complaint):
    rows = await board.rows()
    # Or the leader may reload a lost share before it is looked at.
    with patch("coordinator.leader.repairs.repair", AsyncMock()):
        await tamper(site, board, how)
        assert complaint in "\n".join(await board.problems())
    await board.rebuild()
    assert await board.problems() == []
    assert await board.rows() == rows


@pytest.mark.parametrize("neighbors", [0, 2])
async def test_a_player_missing_from_their_band_is_not_unranked(site, board, neighbors):
    await tamper(site, board, "member removed")
    # The other copy answers. With one copy there is no right answer to give.
    if not site.is_cluster:
        with refused("UNAVAILABLE", "rebuild the board"):
            await board.rank("p299", neighbors=neighbors)
        await board.rebuild()
    reply = await board.rank("p299", neighbors=neighbors)
    assert (reply.entry.score, reply.entry.rank) == (299, 1)
    assert [e.player_id for e in reply.window] == [f"p{299 - n}" for n in range(5) if neighbors]
