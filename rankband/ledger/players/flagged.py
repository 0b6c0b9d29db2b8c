"""The queue of flagged events that nobody has accepted or rejected yet."""

import asyncio
import heapq
from itertools import islice

from rankband.ledger.database import Row, Transaction
from rankband.ledger.servers import Servers
from rankband.limits import INT64_MIN
from rankband.model.events import StoredEvent
from rankband.model.rules import Leaderboard


async def events_to_review(
    servers: Servers, leaderboard: Leaderboard, after: tuple[int, bytes] | None, limit: int
) -> list[tuple[bytes, StoredEvent]]:
    """Identities and their events, oldest first, after a game time and an identity."""

    def read(tx: Transaction) -> list[Row]:
        return tx.rows("events_to_review", leaderboard.id, *after or (INT64_MIN, b""), limit)

    await servers.flush(leaderboard)
    found = await asyncio.gather(
        *(servers[number].scan(read) for number in leaderboard.partitions_by_server)
    )
    named = ([(identity, StoredEvent(*row)) for identity, *row in rows] for rows in found)
    return list(islice(heapq.merge(*named, key=lambda one: (one[1].played_at, one[0])), limit))
