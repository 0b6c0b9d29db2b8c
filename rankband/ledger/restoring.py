"""Puts a frozen board's standings back into the ledger, and works them out from its events."""

import json
from collections.abc import AsyncIterator, Awaitable
from functools import partial

from rankband.ledger.backlog import Backlog, flatten
from rankband.ledger.sqlite import Row, SqliteDatabase, Transaction
from rankband.model.boards import Board
from rankband.model.changes import START
from rankband.model.fold import Standing, fold_for
from rankband.model.rules import Leaderboard
from rankband.model.settle import ID_SEPARATOR

_EVENTS_PER_READ = 20_000
_IDENTITY_SEPARATOR = b"\xfe"


class Restoring:
    def __init__(self, database: SqliteDatabase, backlog: Backlog) -> None:
        self._database = database
        self._backlog = backlog

    def put_back(
        self, leaderboard: Leaderboard, board: Board, standings: dict[bytes, Standing]
    ) -> Awaitable[None]:
        """Each player once, on a board that has been purged and that no commit writes to."""

        def write(tx: Transaction) -> None:
            for partition, players in leaderboard.by_partition(standings).items():
                tx.bulk(
                    "save_standings", flatten(sorted(players), standings), 4, board.id, partition
                )
                tx.change("save_head", board.id, partition, START, len(players), tx.tick)

        return self._database.write(write)

    async def refold(
        self, leaderboard: Leaderboard, board: Board
    ) -> AsyncIterator[dict[bytes, Standing]]:
        """Reads all the leaderboard's events. A player's lie together, so memory stays bounded."""
        await self._backlog.empty()
        fold = fold_for(leaderboard, may_overflow=True)
        for partition in range(leaderboard.partitions):
            after: bytes | None = b""
            standings: dict[bytes, Standing] = {}
            while after is not None:
                values = leaderboard.id, partition, after, board.id, _EVENTS_PER_READ
                after, identities, events = await self._database.read(partial(_events, values))
                for identity, event in zip(identities, events, strict=True):
                    player, _, match = identity.partition(ID_SEPARATOR)
                    standings[player] = fold(standings.get(player), *event, match)
                # The last player's events may go on in the next read.
                unfinished = dict([standings.popitem()]) if standings and after else {}
                if standings:
                    yield standings
                standings = unfinished


def _events(
    values: Row, tx: Transaction
) -> tuple[bytes | None, list[bytes], list[tuple[int, int, int]]]:
    [(last, identities, events)] = tx.rows("events_after", *values)
    return last, identities.split(_IDENTITY_SEPARATOR) if identities else [], json.loads(events)
