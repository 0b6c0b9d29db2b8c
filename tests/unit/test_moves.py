"""Which shards move when the nodes change, and the counts that a replica keeps."""

import random
from collections import Counter
from itertools import accumulate

import pytest

from band_rebalancer.moves import is_fragmented, is_uneven, move_shards
from band_rebalancer.plan import make_table
from rankband.index.counts import CELL_BYTES, cells_of
from rankband.model.bands import node_of
from rankband.model.keys import KeyFormat, cut
from rankband.model.layouts import Layout
from rankband.model.roster import NodeEntry

ENCODE = KeyFormat(True, None).encode


def nodes_in(zones):
    return [NodeEntry(f"n{number}", "", zone.strip()) for number, zone in enumerate(zones)]


def table_on(nodes, bands, copies=2):
    edges = sorted(ENCODE(band // 3, 0, band) for band in range(1, bands))
    return make_table(f"g{random.random()}", 16, edges, 0, nodes, copies, 0)


def places(table):
    return {(number, node_of(name)) for number, shard in enumerate(table.shards) for name in shard}


def test_a_dead_nodes_shards_are_shared_out():
    nodes = nodes_in(" " * 8)
    table = table_on(nodes, 64)
    moved = move_shards(table, nodes[1:], 2, "r1")
    # Its 16; and two more for the node that has their other copies, and so can take none.
    assert len(places(moved) - places(table)) == 18
    assert sorted(Counter(node for _, node in places(moved)).values()) == [18] * 5 + [19] * 2
    assert not is_uneven(moved, nodes[1:])

    back = move_shards(moved, nodes, 2, "r2")
    assert {node for _, node in places(back) - places(moved)} == {"n0"}
    assert set(Counter(node for _, node in places(back)).values()) == {16}
    assert len(back.replicas) <= 10


def test_a_new_node_takes_its_share_from_all_the_others():
    nodes = nodes_in(" " * 9)
    table = table_on(nodes[:8], 64)
    moved = move_shards(table, nodes, 2, "r1")
    assert Counter(node for _, node in places(moved) - places(table)) == {"n8": 14}
    assert (len(moved.given_up), moved.replicas[-1]) == (8, "n8+r1")
    assert vars(Layout.decode(Layout(moved).encode()).current)["given_up"] == moved.given_up


def test_too_few_shards_or_too_many_moves_call_for_a_new_generation():
    nodes = nodes_in(" " * 8)
    assert is_uneven(move_shards(table_on(nodes[:3], 3), nodes[:4], 2, "r"), nodes[:4])
    table, fragmented = table_on(nodes, 64), []
    for lost in (1, 2, 3):
        table = move_shards(table, nodes[lost:], 2, f"r{lost}")
        fragmented.append(is_fragmented(table))
    assert fragmented == [False, False, True]


@pytest.mark.parametrize("seed", range(30))
def test_any_change_leaves_every_shard_its_copies_and_zones(seed):
    rng = random.Random(seed)
    everyone = nodes_in(rng.choice(("aabbccdd", "aaaaaaab", " " * 8, "aaaabbbb")))
    table = table_on(rng.sample(everyone, 4), rng.choice((1, 3, 32, 70)))
    for step in range(5):
        nodes, copies = rng.sample(everyone, rng.randint(1, 8)), rng.randint(1, 3)
        old, table = table, move_shards(table, nodes, copies, f"r{step}")
        zone = {node.name: node.zone or node.name for node in nodes}
        for shard in table.shards:
            assert len(set(map(node_of, shard))) == len(shard) == min(copies, len(nodes))
            assert len({zone[node_of(n)] for n in shard}) == min(copies, len({*zone.values()}))
        for name in set(old.replicas) & set(table.replicas):
            # A replica only ever loses shards, and its counts keep their places.
            assert set(table.shards_on[name]) <= set(old.shards_on[name])
            assert cells_of(table).addresses[name] == cells_of(old).addresses[name]
        if len(set(zone.values())) == len(nodes):
            held = Counter(node for _, node in places(table))
            assert max(held.values()) - min(held[name] for name in zone) <= 1


@pytest.mark.parametrize("bands", [1, 2, 16, 100])
def test_cells_give_the_players_before_each_band(bands):
    rng, table = random.Random(bands), table_on(nodes_in("   "), bands)
    cells, counts = cells_of(table), [0] * len(table.segment_bands)
    kept = {name: [0] * (len(cells.packed(name)) // CELL_BYTES) for name in table.replicas}
    for _ in range(20):
        deltas = {rng.randrange(len(counts)): rng.randint(-3, 2**33) for _ in range(5)}
        for segment, delta in deltas.items():
            counts[segment] += delta
        for name, changes in cells.changes(deltas).items():
            for cell, change in zip(changes[::2], changes[1::2], strict=True):
                kept[name][cell] += change
    before = [0, *accumulate(counts)]

    def before_mark(tree, mark):
        return mark and tree[mark] + before_mark(tree, mark & (mark - 1))

    for name, tree in kept.items():
        packed = cut(cells.packed(name, before), CELL_BYTES)
        assert [int.from_bytes(cell, "little") for cell in packed] == tree
        assert tree[0] == sum(counts)
        for band, *marks in cells.addresses[name].values():
            expected = [before[segment] for segment in table.counted_segments(band)]
            assert [before_mark(tree, mark) for mark in marks] == expected
