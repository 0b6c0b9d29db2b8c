"""A player's events: as a history, and as the source of a standing."""

import asyncio
import heapq
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

from rankband.ledger.commit.known_events import read_events
from rankband.ledger.database import Row, Rows, Target, Transaction
from rankband.ledger.servers import Servers
from rankband.limits import INT64_MAX
from rankband.model.events import ID_SEPARATOR, PRUNED_MATCH, SEAT, StoredEvent, identity_range
from rankband.model.keys import cut
from rankband.model.refold import EventsPruned, Played, Refold
from rankband.model.rules import Leaderboard

# A game time and a match. History runs from the greatest down.
Moment = tuple[int, bytes]


class ScoringEvent(NamedTuple):
    """The event that set a standing."""

    match: bytes
    metadata: bytes


class HistoryStore:
    """Keys may be of any players. A lookup takes one statement on each server."""

    def __init__(self, servers: Servers) -> None:
        self._servers = servers
        # A page goes through all of a player's events, so one player gets only one of the scans.
        self._turns = WeakValueDictionary[bytes, asyncio.Lock]()

    async def page(
        self, leaderboard: Leaderboard, player: bytes, before: Moment | None, limit: int
    ) -> list[tuple[bytes, StoredEvent]]:
        """Matches and their events, latest first."""
        partition, first = leaderboard.partition_of(player), identity_range(player)[0]
        end = first + SEAT
        at, match = before or (INT64_MAX, b"")
        bound = at, first + match

        def read(tx: Transaction) -> list[tuple[bytes, StoredEvent]]:
            events = _named(tx.unmerged_between(_events(leaderboard, partition), first, end))
            for row in tx.rows("history", leaderboard.id, partition, first, end, *bound, limit):
                events.setdefault(row[0], StoredEvent(*row[1:]))
            moments = ((event.played_at, identity) for identity, event in events.items())
            latest = heapq.nlargest(limit, (moment for moment in moments if moment < bound))
            return [(identity[len(first) :], events[identity]) for _, identity in latest]

        async with self._turns.setdefault(player, asyncio.Lock()):
            return await self._servers.of(leaderboard, partition).scan(read)

    async def by_match(
        self, leaderboard: Leaderboard, player: bytes, after: bytes, limit: int
    ) -> list[tuple[bytes, StoredEvent]]:
        """Seats too. It reads only the table, so the ledger must have been flushed."""
        partition, (first, end) = leaderboard.partition_of(player), identity_range(player)
        where = leaderboard.id, partition, first + after, end
        database = self._servers.of(leaderboard, partition)

        def read(tx: Transaction) -> list[Row]:
            found = tx.rows("events_by_match", *where, limit)
            if read_events(leaderboard.id, partition, [first + PRUNED_MATCH], tx):
                raise EventsPruned
            return found

        found = await database.scan(read)
        return [(identity[len(first) :], StoredEvent(*row)) for identity, *row in found]

    def matches_of_standings(
        self, leaderboard: Leaderboard, board_id: int, keys: list[bytes]
    ) -> Awaitable[dict[bytes, bytes]]:
        """The match behind each key that is still its player's standing in the ledger."""
        width = leaderboard.key_format.prefix_bytes

        def read(by_partition: dict[int, list[bytes]], tx: Transaction) -> dict[bytes, bytes]:
            held: Rows = {}
            asked: list[object] = []
            for partition, keys in by_partition.items():
                players = [key[width:] for key in keys]
                held |= tx.unmerged(("save_standings", board_id, partition), players)
                asked += (v for one in players if one not in held for v in (partition, one))
            found = {prefix + player: match for player, (prefix, match, _) in held.items()}
            for players, prefixes, matches in tx.bulk("matches_of", asked, 2, board_id):
                if players:
                    present = map(
                        bytes.__add__, cut(prefixes, width), _parted(players), strict=True
                    )
                    found.update(zip(present, _parted(matches), strict=True))
            return {
                key: found[key] for keys in by_partition.values() for key in keys if key in found
            }

        return self._on_each_server(leaderboard, keys, read)

    def matches_by_time(
        self, leaderboard: Leaderboard, board_id: int, keys: list[bytes]
    ) -> Awaitable[dict[bytes, bytes]]:
        """The same for keys that their players have left. It goes through all of their events.

        A key has the time of the event that set it, and the fold picks among events of one time
        as it did then.
        """
        width, decode = leaderboard.key_format.prefix_bytes, leaderboard.key_format.decode
        player_of = leaderboard.grouping.player_of

        def read(by_partition: dict[int, list[bytes]], tx: Transaction) -> dict[bytes, bytes]:
            then: dict[tuple[bytes, int], dict[bytes, Played]] = {}
            asked: list[object] = []

            def note(identity: bytes, event: StoredEvent) -> None:
                player, _, match = identity.partition(ID_SEPARATOR)
                at = event.played_at
                fields = event.points, event.subscore, at, event.board_ids, event.counts
                played = Played(match, *fields, event.groups)
                then[player, at].setdefault(match, played)

            for partition, keys in by_partition.items():
                for key in keys:
                    bounds, at = identity_range(player_of(key[width:])), decode(key)[2]
                    then[player_of(key[width:]), at] = {}
                    asked += partition, *bounds, at
                    unmerged = tx.unmerged_between(_events(leaderboard, partition), *bounds)
                    for identity, event in _named(unmerged).items():
                        if event.played_at == at:
                            note(identity, event)
            for identity, *fields, state, groups in tx.bulk("played_at", asked, 4, leaderboard.id):
                note(identity, StoredEvent(*fields)._replace(state=state, groups=groups))
            matches = {}
            for key in (key for keys in by_partition.values() for key in keys):
                refold = Refold(leaderboard, player := player_of(key[width:]), [board_id])
                refold.add(then[player, decode(key)[2]].values())
                if standing := refold.standings.get((board_id, key[width:])):
                    matches[key] = standing[1]
            return matches

        return self._on_each_server(leaderboard, keys, read)

    def sources(
        self, leaderboard: Leaderboard, matches: Mapping[bytes, bytes]
    ) -> Awaitable[dict[bytes, ScoringEvent]]:
        """For each key, the event of that match, if it counts."""
        width, player_of = leaderboard.key_format.prefix_bytes, leaderboard.grouping.player_of

        def read(
            by_partition: dict[int, list[bytes]], tx: Transaction
        ) -> dict[bytes, ScoringEvent]:
            identities: dict[bytes, bytes] = {}
            metadata: dict[bytes, bytes] = {}
            asked: list[object] = []
            for partition, keys in by_partition.items():
                some = {key: player_of(key[width:]) + ID_SEPARATOR + matches[key] for key in keys}
                identities |= some
                unmerged = _named(
                    tx.unmerged(_events(leaderboard, partition), some.values()).items()
                )
                metadata |= {id: one.metadata for id, one in unmerged.items() if one.counts}
                asked += (v for id in some.values() if id not in unmerged for v in (partition, id))
            for (joined,) in tx.bulk("metadata_of", asked, 2, leaderboard.id):
                parts = _parted(joined) if joined else []
                found = map(ID_SEPARATOR.join, zip(parts[::3], parts[1::3], strict=True))
                metadata.update(zip(found, parts[2::3], strict=True))
            return {
                key: ScoringEvent(matches[key], metadata[id])
                for key, id in identities.items()
                if id in metadata
            }

        return self._on_each_server(leaderboard, list(matches), read)

    async def _on_each_server[T](
        self,
        leaderboard: Leaderboard,
        keys: list[bytes],
        read: Callable[[dict[int, list[bytes]], Transaction], dict[bytes, T]],
    ) -> dict[bytes, T]:
        """`read` gets a server's keys by partition."""
        width = leaderboard.key_format.prefix_bytes
        by_server: dict[int, dict[int, list[bytes]]] = {}
        for key in keys:
            partition = leaderboard.partition_of_member(key[width:])
            by_partition = by_server.setdefault(leaderboard.servers[partition], {})
            by_partition.setdefault(partition, []).append(key)
        scans = (
            self._servers[server].scan(partial(read, some)) for server, some in by_server.items()
        )
        return {key: one for found in await asyncio.gather(*scans) for key, one in found.items()}


def _events(leaderboard: Leaderboard, partition: int) -> Target:
    return "insert_events", leaderboard.id, partition


def _named(rows: Iterable[tuple[bytes, Row]]) -> dict[bytes, StoredEvent]:
    return {identity: StoredEvent(*row) for identity, row in rows}


def _parted(joined: bytes) -> list[bytes]:
    return joined.split(ID_SEPARATOR)
