"""One plain board that can grow, and the stock calls for it."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from loadtest.filling import fill, rebalance
from loadtest.generator.wire import Call
from loadtest.players import as_ids, draw_points, spread_scores
from loadtest.stock_calls import StockCalls, stock_cases
from rankband import Client, limits

_NAME = "stock"
CASES = {case.name: case for case in stock_cases(_NAME)}


class StockBoard:
    def __init__(self, client: Client, partitions: int = 1) -> None:
        random = np.random.default_rng(0)
        self._client, self._calls = client, StockCalls(random, partial(draw_points, random))
        self.players = 0
        client.create(_NAME, partitions=partitions)

    def grow_to(self, players: int) -> None:
        """Newcomers go in the order of their ids, so that neighbors in the ledger share a page."""
        if players <= self.players:
            return
        numbers = np.arange(self.players, players)
        count = -(-len(numbers) // limits.BATCH_EVENTS)
        # The first eight digits, as a number, sort far faster than the ids.
        starts = [as_ids(some).view(">u8")[:, 0].copy() for some in np.array_split(numbers, count)]
        batches = np.array_split(numbers[np.argsort(np.concatenate(starts))], count)
        fill(self._client.call, _NAME, spread_scores(players, 0), batches)
        self.players = players

    def rebalance(self, bands: int) -> None:
        rebalance(self._client, _NAME, bands)

    def calls(self, case: str) -> Iterator[Call]:
        return self._calls.stream(CASES[case], self.players)
