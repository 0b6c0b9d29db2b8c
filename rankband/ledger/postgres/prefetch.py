"""Reads in one statement what many commits are likely to need of their partitions."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from rankband.ledger.catalog.feed import Catalog
from rankband.ledger.chunks import Chunk
from rankband.ledger.commit.known_events import numbered_events
from rankband.ledger.commit.partition_reads import PartitionReads, members_read_for
from rankband.ledger.commit.seats import is_limited, seat_identity
from rankband.ledger.database import Row, Transaction
from rankband.ledger.players import blocklist
from rankband.model.changes import START
from rankband.model.duplicates import identities_of
from rankband.model.events import Event, Scope, StoredEvent
from rankband.model.fold import Standing
from rankband.model.rules import Leaderboard


class PartitionState(NamedTuple):
    version: str
    epoch: int
    last_stamp: int


class Prefetched(PartitionReads):
    """One commit's reads. What was not foreseen is read when it is asked for."""

    def __init__(
        self,
        tx: Transaction,
        feed: Catalog,
        leaderboard: Leaderboard,
        partition: int,
        events: Sequence[Event],
    ) -> None:
        super().__init__(tx, leaderboard.id, partition)
        self._feed = feed
        self._is_home = leaderboard.servers[partition] == 0
        periods = _likely_periods(leaderboard, events)
        self.identities = identities_of(events)
        if is_limited(leaderboard):
            players = {event.player for event in events}
            self.identities += (seat_identity(one, name) for one in players for name in periods)
        self.players_by_board = _likely_standings(feed, leaderboard, events, periods)
        self._hash_keys = feed.home.hash_keys
        hashed = list({event.player for event in events}) if self._hash_keys else []
        self.players_by_digest = {
            digest: player
            for key in self._hash_keys
            for digest, player in zip(blocklist.digests(key, hashed), hashed, strict=True)
        }
        # None if the leaderboard has been deleted.
        self.state: PartitionState | None = None
        # By the server's clock.
        self.read_at = 0
        self.copied: Row = ()
        self.found_digests: Collection[bytes] = ()
        self.found_events: dict[bytes, StoredEvent] = {}
        self.found_heads: dict[int, bytes] = {}
        self.found_standings: dict[int, dict[bytes, Standing]] = {}

    def known_events(self, identities: list[bytes]) -> dict[bytes, StoredEvent]:
        if set(self.identities).issuperset(identities):
            return self.found_events
        return super().known_events(identities)

    def suspects(self, events: Sequence[Event]) -> set[bytes]:
        home = self._feed.home
        life, through = self.copied
        is_whole = self._is_home or home.last_suspect <= (through if life == home.life else 0)
        if not (is_whole and home.hash_keys == self._hash_keys):
            return super().suspects(events)
        return {one for digest in self.found_digests if (one := self.players_by_digest.get(digest))}

    def standings(self, board_id: int, players: list[bytes]) -> dict[bytes, Standing]:
        if self.players_by_board.get(board_id, set()).issuperset(players):
            return self.found_standings.get(board_id, {})
        return super().standings(board_id, players)

    def heads(self, board_ids: Collection[int]) -> dict[int, bytes]:
        if all(map(self.found_heads.__contains__, board_ids)):
            return self.found_heads
        return super().heads(board_ids)


def arguments_of(commits: Sequence[Prefetched]) -> list[list[Any]]:
    arguments: list[list[Any]] = [[] for _ in range(9)]
    leaderboards, partitions, of_identities, identities, digests, *of_boards = arguments
    boards, board_partitions, of_players, players = of_boards
    for place, commit in enumerate(commits, 1):
        leaderboards.append(commit.leaderboard_id)
        partitions.append(commit.partition)
        of_identities += [place] * len(commit.identities)
        identities += commit.identities
        digests += commit.players_by_digest
        for board_id, some in commit.players_by_board.items():
            boards.append(board_id)
            board_partitions.append(commit.partition)
            of_players += [len(boards)] * len(some)
            players += some
    return arguments


def share_out(commits: Sequence[Prefetched], arguments: list[list[Any]], answer: Row) -> None:
    read_at, copied, states, events, digests, cursors, chunks = answer
    heads: list[tuple[Prefetched, int]] = []
    for commit, state in zip(commits, states, strict=True):
        commit.state = state and PartitionState(*state)
        commit.read_at, commit.copied, commit.found_digests = read_at, copied, digests
        heads += ((commit, board_id) for board_id in commit.players_by_board)
    places, identities = arguments[2:4]
    for number, row in numbered_events(events):
        commits[places[number] - 1].found_events[identities[number]] = StoredEvent(*row)
    for (commit, board_id), cursor in zip(heads, cursors, strict=True):
        commit.found_heads[board_id] = cursor or START
    for place, *columns in chunks:
        commit, board_id = heads[place - 1]
        commit.found_standings[board_id] = Chunk(*columns).standings()


def _likely_periods(leaderboard: Leaderboard, events: Sequence[Event]) -> dict[str, str]:
    """Those of the earliest event and of the latest, each with its kind."""
    times, calendar = (
        [event.played_at or event.arrived_at for event in events],
        leaderboard.calendar,
    )
    return {
        period.name: kind
        for at in {min(times), max(times)}
        for kind in calendar.kinds
        if (period := calendar.at(kind, at))
    }


def _likely_standings(
    feed: Catalog, leaderboard: Leaderboard, events: Sequence[Event], periods: dict[str, str]
) -> dict[int, set[bytes]]:
    """The members on each live board of these periods."""
    by_scope: dict[Scope, list[bytes]] = defaultdict(list)
    for event in events:
        by_scope[event.scope] += members_read_for(leaderboard, event.player, event.groups)
    live = feed.live_boards_of(leaderboard.id)
    by_board: dict[int, set[bytes]] = defaultdict(set)
    for scope, players in by_scope.items():
        for period_name, kind in periods.items():
            if not scope.only_periods or kind in scope.only_periods.split(","):
                for region in {"", scope.region}:
                    if board := live.get((period_name, region)):
                        by_board[board.id].update(players)
    return by_board
