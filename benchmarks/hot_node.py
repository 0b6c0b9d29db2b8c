"""A model of how unevenly writes fall on nodes when every win is worth one point.

Bands even out players, not writes: a new key carries the present time, so all new keys of one
score land in one band.
"""

import click
import numpy as np

from band_rebalancer.plan import Prefixes, Sample, as_prefixes, plan_edges, range_of_each
from benchmarks.markdown import table
from rankband.model.keys import KeyFormat

_PLAYERS = 300_000
_WINS_A_DAY = 1_500_000
_WINS_MEASURED = 5_000
BANDS_PER_NODE = 8
NOON, QUARTER_PAST_MIDNIGHT = 0.5, 1 / 96


@click.command()
def hot_node() -> None:
    """The busiest node's share of inserts, from a model that runs the real planner."""
    rows = (
        [when, *(f"{hottest_share(nodes, part):.0%}" for nodes in (3, 8))]
        for when, part in {"at 00:15": QUARTER_PAST_MIDNIGHT, "at noon": NOON}.items()
    )
    click.echo(table(["", "3 nodes", "8 nodes"], rows))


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
    edges = plan_edges(Sample(len(board), board), nodes * BANDS_PER_NODE, nodes)
    inserted = _prefixes(scores[winners[played:]] + 1, played + np.arange(_WINS_MEASURED))
    return float(np.bincount(range_of_each(edges, inserted) % nodes).max() / _WINS_MEASURED)


def _prefixes(scores: np.ndarray, times: np.ndarray) -> Prefixes:
    encode = KeyFormat(True, None).encode
    pairs = zip(scores.tolist(), times.tolist(), strict=True)
    return as_prefixes(b"".join(encode(score, 0, at) for score, at in pairs), 16)
