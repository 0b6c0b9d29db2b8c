from collections import Counter

import numpy as np
import pytest

from band_rebalancer.plan import (
    Sample,
    as_bytes,
    as_prefixes,
    choose_band_count,
    is_worth_moving,
    make_table,
    needs_rebalance,
    place_copies,
    plan_edges,
    quantile_edges,
    range_of_each,
    skew,
)
from rankband.model.keys import KeyFormat
from rankband.model.roster import NodeEntry

from support.marks import long_unless

ENCODE = KeyFormat(True, None).encode


def prefixes(scores, times):
    joined = b"".join(ENCODE(int(s), 0, int(t)) for s, t in zip(scores, times, strict=True))
    return as_prefixes(joined, 16)


def sizes(edges, sample):
    return np.bincount(range_of_each(edges, sample), minlength=len(edges) + 1).tolist()


def table_of(edges, players=0, nodes="abc", first_node=0):
    entries = [NodeEntry(name, "") for name in nodes]
    return make_table("generation", 16, edges, players, entries, 1, first_node)


def test_a_tie_group_is_cut_by_time():
    sample = prefixes([1] * 900 + [2] * 100, range(1000))
    assert sizes(quantile_edges(sample, [1] * 4), sample) == [250] * 4


def test_edges_keep_their_trailing_zero_bytes():
    sample = prefixes([5, 5], [0, 256])
    assert quantile_edges(sample, [1] * 2) == [ENCODE(5, 0, 256)]


def test_the_band_count_is_honored_beside_a_group_that_cannot_be_cut():
    for scores in ([0] * 1000 + list(range(1, 8)), [9] * 1000 + list(range(1, 8))):
        sample = prefixes(scores, [0] * len(scores))
        assert sorted(sizes(quantile_edges(sample, [1] * 8), sample)) == [1] * 7 + [1000]


@pytest.mark.parametrize(("players", "bands"), [(0, 1), (1, 1), (3, 3)])
def test_a_tiny_board_gets_no_empty_bands(players, bands):
    assert len(quantile_edges(prefixes(range(players), range(players)), [1] * 12)) + 1 == bands


def test_neighbors_lie_on_different_nodes():
    table = table_of([b"x"] * 4, first_node=1)
    assert [table.nodes_of(band) for band in range(5)] == [(name,) for name in "bcabc"]


@pytest.mark.parametrize("copies", [1, 2, 3])
@pytest.mark.parametrize(
    "zones", ["aabb", "abab", "aabbcc", "abcabc", "aaaa", "aaab", "aabbc", "a"]
)
@pytest.mark.parametrize("zoned", [True, False])
def test_copies_lie_apart_and_fill_the_nodes_evenly(zones, copies, zoned):
    nodes = [NodeEntry(str(n), "", zone * zoned) for n, zone in enumerate(zones)]
    shards = place_copies(nodes, copies)
    copies = min(copies, len(nodes))
    for shard in shards:
        assert len(set(shard)) == len(shard) == copies
        assert not zoned or len({zones[int(n)] for n in shard}) == min(copies, len(set(zones)))
    if not zoned or len(set(Counter(zones).values())) == 1:
        assert set(Counter(name for shard in shards for name in shard).values()) == {copies}


@pytest.mark.parametrize(("players", "bands"), [(0, 1), (10_000, 1), (10_001, 3), (10**8, 24)])
def test_the_default_band_count(players, bands):
    assert choose_band_count(players, 3) == bands


SHAPES = {
    "uniform": lambda random, n: random.integers(0, 10**6, n),
    "log-normal": lambda random, n: random.lognormal(5, 1.2, n).astype(int),
    "Zipf": lambda random, n: np.minimum(random.zipf(1.5, n), 10**12),
    "60% share a score": lambda random, n: random.integers(0, 99, n) * (random.random(n) > 0.6),
}


@pytest.mark.parametrize("shape", SHAPES)
@long_unless(lambda shape: shape in ("Zipf", "60% share a score"))
def test_a_million_players_fill_the_nodes_evenly(shape):
    random, players = np.random.default_rng(7), 1_000_000
    fields = np.column_stack([SHAPES[shape](random, players), random.integers(0, 10**11, players)])
    masks = np.array(list(KeyFormat(True, None).masks.values()), np.uint64)
    everyone = as_prefixes((fields.view(np.uint64) ^ masks).astype(">u8").tobytes(), 16)

    in_order = np.sort(everyone)
    sample = Sample(players, in_order[::50], as_bytes(in_order[10_000:10_001])[0])
    for nodes, bands in [(3, 24), (3, 12), (3, 4), (3, 7), (4, 32), (8, 64)]:
        edges = plan_edges(sample, bands, nodes)
        held = sizes(edges, everyone)
        assert (len(held), held[0]) == (bands, 10_000)
        assert skew(table_of(edges, nodes="abcdefgh"[:nodes]), held, nodes) <= 1.05


@pytest.mark.parametrize(
    ("held", "planned", "nodes", "needed"),
    [
        ([10_000], 0, "abc", False),
        ([10_001], 0, "abc", True),
        ([10_001], 0, "a", True),
        ([15_000, 7_500, 7_500], 30_000, "abc", False),
        ([15_001, 7_500, 7_499], 30_000, "abc", True),
        ([20_000] * 3, 60_000, "abc", False),
        ([20_000] * 3, 20_000, "abc", True),
        ([100_000] * 24, 2_400_000, "abc", False),
        ([100_000] * 24, 240_000, "abc", True),
    ],
)
def test_when_a_board_needs_a_rebalance(held, planned, nodes, needed):
    table = table_of([b"x"] * (len(held) - 1), planned, nodes)
    assert needs_rebalance(table, held, len(nodes)) == needed


def test_a_plan_that_is_no_better_is_not_worth_a_move():
    table = table_of([b"x", b"y"], 30_000)
    assert not is_worth_moving(table, [28_000, 1_000, 1_000], table, [1_000, 27_000, 2_000], 3)
    assert is_worth_moving(table, [28_000, 1_000, 1_000], table, [10_000] * 3, 3)
