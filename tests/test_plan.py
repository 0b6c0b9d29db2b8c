import numpy as np
import pytest

from band_rebalancer import survey
from band_rebalancer.plan import (
    as_prefixes,
    choose_band_count,
    deal_bands,
    quantile_edges,
    range_of_each,
)
from rankband.ledger.standings import Chunk
from rankband.model.keys import KeyFormat

ENCODE = KeyFormat(True, None).encode


def prefixes(scores, times):
    joined = b"".join(ENCODE(int(s), 0, int(t)) for s, t in zip(scores, times, strict=True))
    return as_prefixes(joined, 16)


def sizes(edges, sample):
    return np.bincount(range_of_each(edges, sample), minlength=len(edges) + 1).tolist()


def test_a_tie_group_is_cut_by_time():
    sample = prefixes([1] * 900 + [2] * 100, range(1000))
    assert sizes(quantile_edges(sample, 4), sample) == [250] * 4


def test_edges_keep_their_trailing_zero_bytes():
    sample = prefixes([5, 5], [0, 256])
    assert quantile_edges(sample, 2) == [ENCODE(5, 0, 256)]


def test_the_band_count_is_honored_beside_a_group_that_cannot_be_cut():
    for scores in ([0] * 1000 + list(range(1, 8)), [9] * 1000 + list(range(1, 8))):
        sample = prefixes(scores, [0] * len(scores))
        assert sorted(sizes(quantile_edges(sample, 8), sample)) == [1] * 7 + [1000]


@pytest.mark.parametrize(("players", "bands"), [(0, 1), (1, 1), (3, 3)])
def test_a_tiny_board_gets_no_empty_bands(players, bands):
    assert len(quantile_edges(prefixes(range(players), range(players)), 12)) + 1 == bands


def test_neighbors_lie_on_different_nodes():
    assert deal_bands(5, "abc", board_id=1) == tuple("bcabc")


@pytest.mark.parametrize(("players", "bands"), [(0, 1), (10_000, 1), (10_001, 3), (10**8, 24)])
def test_the_default_band_count(players, bands):
    assert choose_band_count(players, 3) == bands


async def test_a_sample_is_bounded_and_fair_to_the_whole_stream(monkeypatch):
    monkeypatch.setattr(survey, "SAMPLE_SIZE", 10_000)
    everyone = prefixes(range(100_000), [0] * 100_000)

    async def chunks():
        for part in np.split(everyone, 50):
            yield Chunk(b"", part.tobytes())

    players, sample = await survey.sample_board(chunks(), 16)
    edges = quantile_edges(sample, 4)
    [extents] = await survey.measure_ranges(chunks(), 16, edges)
    assert players == 100_000
    assert 4_000 < len(sample) <= 10_000
    assert [extent.players for extent in extents] == sizes(edges, everyone)
    assert all(23_500 < extent.players < 26_500 for extent in extents)
    assert (extents[0].best, extents[-1].worst) == (ENCODE(99_999, 0, 0), ENCODE(0, 0, 0))
