"""A player's events: as a history, and as the source of a standing."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from rankband.ledger import marks
from rankband.ledger.database import Row, Transaction
from rankband.ledger.servers import Servers
from rankband.limits import INT64_MAX
from rankband.model.fold import Fold, Standing, fold_for
from rankband.model.rules import Leaderboard
from rankband.model.settle import BOARD_IDS, COUNTS, ID_SEPARATOR, PLAYED_AT, StoredEvent

# A player's events by identity.
Events = dict[bytes, StoredEvent]
# A game time and a match. History runs from the greatest down.
Moment = tuple[int, bytes]


class HistoryStore:
    def __init__(self, servers: Servers) -> None:
        self._servers = servers

    async def page(
        self, leaderboard: Leaderboard, player: bytes, before: Moment | None, limit: int
    ) -> list[tuple[bytes, StoredEvent]]:
        """Matches and their events, latest first."""
        at, match = before or (INT64_MAX, b"")
        bound = at, player + ID_SEPARATOR + match
        [events] = await self._read(leaderboard, "history", [(player, (*bound, limit))])
        order = sorted(
            ((event[PLAYED_AT], identity) for identity, event in events.items()), reverse=True
        )
        return [(match_of(key[1]), events[key[1]]) for key in order if key < bound][:limit]

    async def sources(
        self, leaderboard: Leaderboard, board_id: int, keys: Sequence[bytes]
    ) -> dict[bytes, tuple[bytes, bytes]]:
        """The match and metadata behind each key.

        A key has the time of the event that set it, and the fold picks among events of one time
        as it did then. So this needs no standing, and holds for a frozen board too.
        """
        key_format, fold = leaderboard.key_format, fold_for(leaderboard, may_overflow=True)
        asked = [(key[key_format.prefix_bytes :], (key_format.decode(key)[2],)) for key in keys]
        found, read = {}, await self._read(leaderboard, "events_at", asked)
        for key, (player, (at,)), events in zip(keys, asked, read, strict=True):
            then = {identity: event for identity, event in events.items() if event[PLAYED_AT] == at}
            if standing := fold_on(fold, board_id, then):
                found[key] = standing[1], then[player + ID_SEPARATOR + standing[1]][6]
        return found

    async def is_banned(self, leaderboard: Leaderboard, player: bytes) -> bool:
        read = partial(marks.is_banned, leaderboard.incarnation, player)
        return await self._servers.home.read(read)

    async def _read(
        self, leaderboard: Leaderboard, statement: str, asked: Sequence[tuple[bytes, Row]]
    ) -> list[Events]:
        """For each (player, further values), what a statement finds, and perhaps more of theirs."""

        def read(some: list[tuple[bytes, Row]], tx: Transaction) -> list[Events]:
            return [read_events(tx, statement, leaderboard, player, *more) for player, more in some]

        found: dict[tuple[bytes, Row], Events] = {}
        for server in leaderboard.partitions_by_server:
            some = [one for one in asked if leaderboard.server_of(one[0]) == server]
            if some:
                database = self._servers[server]
                owners = [(leaderboard.partition_of(player), player) for player, _ in some]
                # These first: any that are settled meanwhile are then in the table.
                unsettled = await database.unsettled_events(leaderboard.id, owners)
                settled = await database.read(partial(read, some))
                for one, older, newer in zip(some, settled, unsettled, strict=True):
                    found[one] = older | newer
        return [found[one] for one in asked]


def read_events(
    tx: Transaction, statement: str, leaderboard: Leaderboard, player: bytes, *more: object
) -> Events:
    return {
        row[0]: row[1:] for row in tx.rows(statement, *where_events_are(leaderboard, player), *more)
    }


def where_events_are(leaderboard: Leaderboard, player: bytes) -> tuple[int, int, bytes, bytes]:
    first = player + ID_SEPARATOR
    return leaderboard.id, leaderboard.partition_of(player), first, first + ID_SEPARATOR


def match_of(identity: bytes) -> bytes:
    return identity.partition(ID_SEPARATOR)[2]


def board_ids_of(events: Iterable[StoredEvent]) -> set[int]:
    return {
        int(id)
        for listed in {event[BOARD_IDS] for event in events}
        for id in listed.split(",")
        if id
    }


def fold_on(fold: Fold, board_id: int, events: Mapping[bytes, StoredEvent]) -> Standing | None:
    standing, wanted = None, f",{board_id},"
    for identity, (points, subscore, at, boards, _, _, _, state) in events.items():
        if state & COUNTS and wanted in f",{boards},":
            standing = fold(standing, points, subscore, at, match_of(identity))
    return standing
