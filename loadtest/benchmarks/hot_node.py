"""A model of how unevenly writes fall on nodes when every win is worth one point.

Bands even out players, not writes: a new key carries the present time, so all new keys of one
score land in one band.
"""

import numpy as np

from band_rebalancer.plan import Prefixes, Sample, as_prefixes, plan_edges, range_of_each
from rankband.model.keys import KeyFormat

_PLAYERS = 300_000
_WINS_A_DAY = 1_500_000
_WINS_MEASURED = 5_000
_BANDS_PER_NODE = 8


def hottest_share(nodes: int, part_of_day: float) -> float:
    """The busiest node's share of the next inserts, just after a rebalance."""
    random = np.random.default_rng(0)
    keenness = random.lognormal(0, 1, _PLAYERS)
    played = int(_WINS_A_DAY * part_of_day)
    winners = random.choice(_PLAYERS, played + _WINS_MEASURED, p=keenness / keenness.sum())
    scores = np.bincount(winners[:played], minlength=_PLAYERS)
    last_win = np.zeros(_PLAYERS, np.int64)
    last_win[winners[:played]] = np.arange(played)

    board = _prefixes(scores[scores > 0], last_win[scores > 0])
    edges = plan_edges(Sample(len(board), board), nodes * _BANDS_PER_NODE, nodes)
    inserted = _prefixes(scores[winners[played:]] + 1, played + np.arange(_WINS_MEASURED))
    return float(np.bincount(range_of_each(edges, inserted) % nodes).max() / _WINS_MEASURED)


def _prefixes(scores: np.ndarray, times: np.ndarray) -> Prefixes:
    encode = KeyFormat(True, None).encode
    pairs = zip(scores.tolist(), times.tolist(), strict=True)
    return as_prefixes(b"".join(encode(score, 0, at) for score, at in pairs), 16)
