"""Puts a frozen board's standings back into the ledger, and works them out from its events."""

import json
from collections.abc import AsyncIterator
from functools import partial

from rankband.ledger.database import Row, Transaction, flatten
from rankband.ledger.players import blocklist
from rankband.ledger.servers import Servers
from rankband.model.boards import Board
from rankband.model.changes import START
from rankband.model.events import ID_SEPARATOR
from rankband.model.fold import Standing, fold_for
from rankband.model.rules import Leaderboard

_EVENTS_PER_READ = 20_000
_IDENTITY_SEPARATOR = b"\xfe"


class Restoring:
    def __init__(self, servers: Servers) -> None:
        self._servers = servers

    async def put_back(
        self, leaderboard: Leaderboard, board: Board, standings: dict[bytes, Standing]
    ) -> None:
        """Each player once, on a board that has been purged and that no commit writes to."""
        shares = leaderboard.by_partition(standings)

        def write(partitions: set[int], tx: Transaction) -> None:
            for partition in partitions:
                flat = flatten((one, standings[one]) for one in sorted(shares[partition]))
                tx.bulk("save_standings", flat, 4, board.id, partition)
                tx.append("save_head", board.id, partition, START, len(shares[partition]))

        for server, partitions in leaderboard.partitions_by_server.items():
            await self._servers[server].write(partial(write, shares.keys() & partitions))

    async def refold(
        self, leaderboard: Leaderboard, board: Board
    ) -> AsyncIterator[dict[bytes, Standing]]:
        """Reads all the leaderboard's events. A player's lie together, so memory stays bounded."""
        await self._servers.flush(leaderboard)
        fold = fold_for(leaderboard, may_overflow=True)
        for partition in range(leaderboard.partitions):
            read = self._servers.of(leaderboard, partition).scan
            after: bytes | None = b""
            standings: dict[bytes, Standing] = {}
            while after is not None:
                values = leaderboard.id, partition, after, f",{board.id},", _EVENTS_PER_READ
                after, identities, events = await read(partial(_events, values))
                for identity, event in zip(identities, events, strict=True):
                    player, _, match = identity.partition(ID_SEPARATOR)
                    standings[player] = fold(standings.get(player), *event, match)
                # The last player's events may go on in the next read.
                unfinished = dict([standings.popitem()]) if standings and after else {}
                banned = partial(blocklist.banned_among, leaderboard.incarnation, standings)
                for player in await self._servers.home.scan(banned):
                    del standings[player]
                if standings:
                    yield standings
                standings = unfinished


def _events(
    values: Row, tx: Transaction
) -> tuple[bytes | None, list[bytes], list[tuple[int, int, int]]]:
    [(last, identities, events)] = tx.rows("events_after", *values)
    return last, identities.split(_IDENTITY_SEPARATOR) if identities else [], json.loads(events)
