"""Fits the cost of a call to the shape of a cluster, and checks the fit. No I/O."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from benchmarks.capacity.measurements import CALLERS_PER_ROUTER, Cost, Measurement, Setup

Vector = NDArray[np.float64]

TERMS = (
    "base",
    "second copy",
    "node read",
    "node read x nodes",
    "commit",
    "commit x nodes",
    "out of cache",
    "doubling",
)
TOLERANCE = 0.25
_READS_PER_BATCH = CALLERS_PER_ROUTER // 4
# A cost that is a smaller share of those in its unit is mostly an idle process's polling.
_NEGLIGIBLE_SHARE = 0.05
# The other costs change with the nodes only because they shared the cores with them.
_FOLLOW_THE_NODES = Cost.ROUTER_CPU, Cost.NODE_CPU, Cost.NODE_BYTES


class Model:
    def __init__(self, measurements: Sequence[Measurement]) -> None:
        self.fewest_players = min(one.setup.players for one in measurements)
        self.weights = {
            (load, cost): _fit(
                np.array([self._terms(one.setup, cost) for one in measurements]),
                np.array([one.loads[load].costs[cost] for one in measurements]),
            )
            for load, cost in product(measurements[0].loads, Cost)
        }

    def predict(self, setup: Setup, load: str) -> dict[Cost, float]:
        return {cost: float(self.weights[load, cost] @ self._terms(setup, cost)) for cost in Cost}

    def _terms(self, setup: Setup, cost: Cost) -> Vector:
        nodes = setup.nodes if cost in _FOLLOW_THE_NODES else 0
        more_copies = setup.copies - 1 if nodes else 0
        # A batch of reads visits the nodes that hold its players, and each sends all bands' counts.
        read = nodes and nodes * (1 - (1 - 1 / nodes) ** _READS_PER_BATCH)
        # A router's writes are split among this many commits, and each visits every node.
        commits = setup.partitions / setup.routers
        growth = max(setup.players / self.fewest_players, 1)
        size = 1 - 1 / growth, math.log2(growth)
        return np.array([1, more_copies, read, read * nodes, commits, commits * nodes, *size])


def errors_without(
    left_out: Measurement, measurements: Sequence[Measurement]
) -> dict[str, dict[Cost, float]]:
    """By load, how far a model of the others is from each cost that matters, as a share of it."""
    model = Model([one for one in measurements if one.setup != left_out.setup])
    errors = {}
    for name, load in left_out.loads.items():
        predicted = model.predict(left_out.setup, name)
        errors[name] = {
            cost: predicted[cost] / measured - 1
            for cost, measured in load.costs.items()
            if measured
            > _NEGLIGIBLE_SHARE * sum(v for c, v in load.costs.items() if c.unit == cost.unit)
        }
    return errors


def _fit(terms: Vector, measured: Vector) -> Vector:
    """Least squares of the relative errors, with no weight below zero.

    A negative weight fits noise, and would make a large enough cluster free. With so few terms,
    every subset of them can be tried.
    """
    scale = np.maximum(measured, measured.mean() / 10 or 1)
    terms, measured = terms / scale[:, None], measured / scale
    fits = []
    for used in map(np.array, product((False, True), repeat=terms.shape[1])):
        weights = np.zeros(len(used))
        weights[used] = np.linalg.lstsq(terms[:, used], measured)[0]
        if weights.min() >= 0:
            fits.append(weights)
    return min(fits, key=lambda weights: float(np.square(terms @ weights - measured).sum()))
