"""One player's events on one leaderboard, within a transaction of a job."""

import json
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from functools import partial

from rankband.errors import NotFound, quoted
from rankband.ledger.leagues.rows import LeagueRows
from rankband.ledger.players import blocklist
from rankband.ledger.players.partition_rows import PartitionRows, with_lock
from rankband.ledger.servers import Servers
from rankband.model.events import PRUNED_MATCH, SEAT, StoredEvent, identity_range
from rankband.model.refold import EventsPruned, Played
from rankband.model.rules import Leaderboard

_EVENTS_PER_READ = 5_000


class PlayerRows:
    def __init__(self, partition: PartitionRows, player: bytes) -> None:
        self.partition, self.player = partition, player
        self._tx, self._leaderboard = partition.tx, partition.leaderboard
        self._first, self._end = identity_range(player)

    def events(self, matches: Collection[bytes]) -> dict[bytes, StoredEvent]:
        """By match. It raises if some of theirs are in the archive."""
        found = self.partition.events([self._first + one for one in (*matches, PRUNED_MATCH)])
        if self._first + PRUNED_MATCH in found:
            raise EventsPruned
        return {identity.removeprefix(self._first): event for identity, event in found.items()}

    def require_whole(self) -> None:
        self.events([])

    def event(self, match: bytes) -> StoredEvent:
        if event := self.events([match]).get(match):
            return event
        raise NotFound(f"player {quoted(self.player)} has no match {quoted(match)}")

    def first_events(self, limit: int) -> list[Played]:
        return self._events_after(b"", limit, "")

    def all_events(self, only: Collection[int]) -> Iterator[list[Played]]:
        """They may include some that are on none of the `only` boards."""
        on_board = ",{},".format(*only) if len(only) == 1 else ""
        after = b""
        while events := self._events_after(after, _EVENTS_PER_READ, on_board):
            yield events
            after = max(event.match for event in events)

    def save_events(self, by_match: dict[bytes, StoredEvent]) -> None:
        self.partition.save_events({self._first + match: one for match, one in by_match.items()})

    def delete_events(self, first: Sequence[Played]) -> None:
        """Given `first_events`. Their seats stay taken."""
        last = self._first + max(event.match for event in first)
        self._tx.change("purge_events", *self.partition.where, self._first, last)
        seats = [event for event in first if event.match.startswith(SEAT)]
        if self._leaderboard.league and seats:
            where = [(seat.match.removeprefix(SEAT).decode(), seat.groups) for seat in seats]
            LeagueRows(self._tx, *self.partition.where).erase(self.player, where)

    def is_hidden(self) -> bool:
        hidden = partial(blocklist.hidden_among, self._leaderboard.incarnation, [self.player])
        return bool(self.partition.read_home(hidden))

    def _events_after(self, match: bytes, limit: int, on_board: str) -> list[Played]:
        where = *self.partition.where, self._first + match, self._end
        found = json.loads(self._tx.value("played_by_player", *where, limit, on_board) or "[]")
        start = 2 * len(self._first)
        return [
            Played._make((bytes.fromhex(identity[start:]), *more, bytes.fromhex(groups)))
            for identity, *more, groups in found
        ]


def with_player[T](
    servers: Servers, leaderboard: Leaderboard, player: bytes, work: Callable[[PlayerRows], T]
) -> Awaitable[T]:
    """With their partition locked."""
    partition = leaderboard.partition_of(player)
    return with_lock(servers, leaderboard, partition, lambda rows: work(PlayerRows(rows, player)))
