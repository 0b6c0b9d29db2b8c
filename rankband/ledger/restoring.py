"""Puts a frozen board's standings back into the ledger, and works them out from its events."""

import json
from collections.abc import AsyncIterator, Iterable
from functools import partial
from itertools import batched, chain

from rankband.ledger.database import Row, Transaction, flatten
from rankband.ledger.players import blocklist
from rankband.ledger.servers import Servers
from rankband.model.boards import Board
from rankband.model.changes import START
from rankband.model.events import ID_SEPARATOR
from rankband.model.fold import Standing, fold_for
from rankband.model.rules import Leaderboard
from rankband.model.totals import changed_totals

_EVENTS_PER_READ = 20_000
_SEPARATOR = b"\xfe"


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
        totals: dict[bytes, Standing] = {}
        for partition in range(leaderboard.partitions):
            async for by_player in self._refold_partition(leaderboard, board, partition):
                banned = partial(blocklist.banned_among, leaderboard.incarnation, by_player)
                for player in await self._servers.home.scan(banned):
                    del by_player[player]
                if standings := dict(chain.from_iterable(map(dict.items, by_player.values()))):
                    joined = ((member, None, one) for member, one in standings.items())
                    changed = changed_totals(leaderboard, totals, joined)
                    totals |= {member: total for member, total in changed.items() if total}
                    yield standings
        for some in batched(totals.items(), _EVENTS_PER_READ, strict=False):
            yield dict(some)

    async def _refold_partition(
        self, leaderboard: Leaderboard, board: Board, partition: int
    ) -> AsyncIterator[dict[bytes, dict[bytes, Standing]]]:
        """Standings by player and member."""
        fold, read = fold_for(leaderboard, True), self._servers.of(leaderboard, partition).scan
        members_of = leaderboard.grouping.members_and_heads
        after: bytes | None = b""
        by_player: dict[bytes, dict[bytes, Standing]] = {}
        while after is not None:
            values = leaderboard.id, partition, after, f",{board.id},", _EVENTS_PER_READ
            after, events = await read(partial(_events, values))
            for identity, (points, subscore, at), groups in events:
                player, _, match = identity.partition(ID_SEPARATOR)
                own = by_player.setdefault(player, {})
                for member, head in members_of(player, groups):
                    own[member] = fold(own.get(member), points, subscore, at, match, head)
            # The last player's events may go on in the next read.
            unfinished = dict([by_player.popitem()]) if by_player and after else {}
            yield by_player
            by_player = unfinished


def _events(
    values: Row, tx: Transaction
) -> tuple[bytes | None, Iterable[tuple[bytes, list[int], bytes]]]:
    """The last identity read. Then for each event: its identity, its numbers and its groups."""
    [(last, identities, numbers, groups)] = tx.rows("events_after", *values)
    if not identities:
        return last, ()
    columns = identities.split(_SEPARATOR), json.loads(numbers), groups.split(_SEPARATOR)[:-1]
    return last, zip(*columns, strict=True)
