"""Generated players. Each is a number, the keenest first, so a generator needs no table of them."""

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]

ID_BYTES = 24
# One byte on the wire.
MOST_POINTS = 127
# The keenest 1% play 16% of the matches, and the keenest 10% play 40%.
_SKEW = 2.5
_ONE_POINT_WINS = 0.6
_CHUNK = 1_000_000
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)


def as_ids(numbers: Numbers) -> NDArray[np.uint8]:
    """A row of hex digits for each. They are unique, and look as random as real ids do."""
    words = numbers.astype(np.uint64)[:, None] * np.uint64(2) + np.array([1, 2], np.uint64)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        words *= np.uint64(multiplier)
        words ^= words >> np.uint64(31)
    octets = words.view(np.uint8)[:, : ID_BYTES // 2]
    return _HEX.take(np.stack([octets >> 4, octets & 15], axis=2)).reshape(-1, ID_BYTES)


def as_names(numbers: Numbers) -> list[str]:
    return list(map(bytes.decode, as_ids(numbers).view(f"S{ID_BYTES}").ravel().tolist()))


def pick_by_keenness(random: np.random.Generator, players: int, count: int) -> Numbers:
    return (players * random.random(count) ** _SKEW).astype(np.int64)


def draw_points(random: np.random.Generator, count: int) -> Numbers:
    """Mostly one point, which makes ties; otherwise enough to leap over several bands."""
    large = np.minimum(random.geometric(1 / 15, count), MOST_POINTS)
    return np.where(random.random(count) < _ONE_POINT_WINS, 1, large)


def season_so_far(players: int, seed: int) -> NDArray[np.int32]:
    """Keener players have more. Most have one of a few small scores."""
    random, scores = np.random.default_rng(seed), np.empty(players, np.int32)
    for start in range(0, players, _CHUNK):
        positions = np.arange(start, min(start + _CHUNK, players)) + 1
        typical = 3 * (players / positions) ** (1 - 1 / _SKEW)
        scores[start : start + _CHUNK] = 1 + random.lognormal(np.log(typical), 0.8)
    return scores


def spread_scores(players: int, seed: int) -> NDArray[np.int32]:
    return np.random.default_rng(seed).lognormal(5, 1.2, players).astype(np.int32)
