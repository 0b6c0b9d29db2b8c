"""Tells when a leaderboard is written faster than suits its number of partitions."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Sequence

from band_rebalancer.plan import SMALL_BOARD
from coordinator.backends import Backends
from rankband import limits
from rankband.errors import quoted
from rankband.index.replicas import keys_written
from rankband.model.rules import Leaderboard
from shard_router.live_board import LiveBoard

# A second. One router commits them all, and this leaves it room for its other calls.
STANDINGS_PER_PARTITION = 5_000
_SAMPLE_SECONDS = 0.5


async def warn_of_few_partitions(
    backends: Backends, boards: Sequence[tuple[LiveBoard, int]]
) -> list[str]:
    """Given each board's players. It watches the nodes' counts of keys for a moment."""
    nodes, lately = backends.nodes, time.monotonic() - _SAMPLE_SECONDS
    busy = {
        live.leaderboard for live, size in boards if size > SMALL_BOARD and live.written_at > lately
    }
    watched = [
        (live.leaderboard, table, name)
        for live, _ in boards
        if live.leaderboard in busy and (table := live.table)
        for name in table.replicas
    ]
    if not (watched and backends.is_cluster):
        return []

    async def count() -> tuple[float, list[int | None]]:
        keys = await asyncio.gather(*(keys_written(nodes, t, name) for _, t, name in watched))
        return time.monotonic(), keys

    began, before = await count()
    await asyncio.sleep(_SAMPLE_SECONDS)
    ended, after = await count()
    standings = Counter[Leaderboard]()
    for (leaderboard, table, _), earlier, later in zip(watched, before, after, strict=True):
        if earlier is not None and later is not None:
            standings[leaderboard] += (later - earlier) // table.copies
    warnings = []
    for leaderboard, written in standings.items():
        rate, has = written / (ended - began), leaderboard.partitions
        if rate > 2 * STANDINGS_PER_PARTITION * has and has < limits.PARTITIONS:
            needs = min(math.ceil(rate / STANDINGS_PER_PARTITION), limits.PARTITIONS)
            warnings.append(
                f"{quoted(leaderboard.name)} has {has} partition{'s' * (has > 1)}, and {rate:,.0f}"
                f" of its standings change each second; if that lasts, it needs {needs}"
            )
    return warnings
