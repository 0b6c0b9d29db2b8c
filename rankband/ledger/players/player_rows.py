"""One player's events and standings on one leaderboard, within a transaction."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

from rankband import limits
from rankband.errors import NotFound, quoted
from rankband.ledger.catalog import rows
from rankband.ledger.commit.committer import save_changes
from rankband.ledger.commit.known_events import read_events
from rankband.ledger.commit.partition_reads import PartitionReads
from rankband.ledger.database import Transaction, Work, flatten
from rankband.ledger.leagues.rows import LeagueRows
from rankband.ledger.players import blocklist
from rankband.ledger.servers import Servers
from rankband.model.boards import Board
from rankband.model.changes import START
from rankband.model.events import ID_SEPARATOR, SEAT, StoredEvent
from rankband.model.fold import Standing
from rankband.model.recording import BoardUpdate
from rankband.model.refold import Place, Played
from rankband.model.rules import Leaderboard
from rankband.model.totals import Change, changed_totals, totals_of

# The most that is read or deleted while commits wait.
EVENTS_PER_STEP = 1_000
_EVENTS_PER_READ = 5_000


class Placed(NamedTuple):
    board: Board
    member: bytes
    # What the standing there is, or on a frozen board, should be.
    standing: Standing | None


class PlayerRows:
    def __init__(
        self, servers: Servers, leaderboard: Leaderboard, player: bytes, tx: Transaction
    ) -> None:
        self.tx = tx
        self._servers = servers
        self._leaderboard = leaderboard
        self._player = player
        self._partition = leaderboard.partition_of(player)
        self._first, self._end = identity_range(player)
        groups = limits.GROUPS_PER_EVENT if leaderboard.names_groups else 1
        self.events_per_step = EVENTS_PER_STEP // groups

    def lock(self) -> None:
        if not self.tx.change("fence_partition", self._leaderboard.id, self._partition):
            raise rows.unknown_leaderboard(self._leaderboard.name)

    def event(self, match: bytes) -> StoredEvent:
        where = self._leaderboard.id, self._partition
        for event in read_events(*where, [self._first + match], self.tx).values():
            return StoredEvent(*event)
        raise NotFound(f"player {quoted(self._player)} has no match {quoted(match)}")

    def first_events(self) -> list[Played]:
        """Fewer than `events_per_step` if that is all of them."""
        return self._events_after(b"", self.events_per_step, "")

    def all_events(self, only: Collection[int]) -> Iterator[list[Played]]:
        """They may include some that are on none of the `only` boards."""
        on_board = ",{},".format(*only) if len(only) == 1 else ""
        after = b""
        while events := self._events_after(after, _EVENTS_PER_READ, on_board):
            yield events
            after = max(event.match for event in events)

    def save_events(self, by_match: Mapping[bytes, StoredEvent]) -> None:
        flat = flatten((self._first + match, event) for match, event in by_match.items())
        where = self._leaderboard.id, self._partition
        self.tx.bulk("insert_events", flat, 1 + len(StoredEvent._fields), *where)

    def delete_events_through(self, match: bytes) -> None:
        where = self._leaderboard.id, self._partition
        self.tx.change("purge_events", *where, self._first, self._first + match)

    def boards(self, ids: Collection[int]) -> list[Board]:
        return self._read_home(partial(rows.boards_with_ids, ids=ids)) if ids else []

    def is_banned(self) -> bool:
        return self._read_home(
            partial(blocklist.is_banned, self._leaderboard.incarnation, self._player)
        )

    def standings(self, places: Iterable[Place]) -> dict[Place, Standing]:
        flat = list(chain.from_iterable(places))
        found = self.tx.bulk("standings_in_places", flat, 2, self._partition)
        return {
            (board_id, member): (prefix, match, bool(moved))
            for board_id, member, prefix, match, moved in found
        }

    def set_standings(self, held: Mapping[Place, Standing], wanted: Iterable[Placed]) -> bool:
        """`held` is from `standings`. Totals follow. Gives whether any had to change."""
        leaderboard, by_board = self._leaderboard, dict[Board, list[Change]]()
        for board, member, new in wanted:
            if board.has_standings and new != (old := held.get((board.id, member))):
                by_board.setdefault(board, []).append((member, old, new))
        if not by_board:
            return False
        totals_held: dict[int, dict[bytes, Standing]] = defaultdict(dict)
        for (board_id, member), total in self.standings(
            (board.id, member)
            for board, changes in by_board.items()
            for member in totals_of(leaderboard, (change[0] for change in changes))
        ).items():
            totals_held[board_id][member] = total
        reads = PartitionReads(self.tx, leaderboard.id, self._partition)
        heads = reads.heads([board.id for board in by_board])
        for board, changes in by_board.items():
            totals = changed_totals(leaderboard, before := totals_held[board.id], changes)
            changes += ((member, before.get(member), new) for member, new in totals.items())
            self._save(board, heads.get(board.id, START), changes)
        return True

    def erase_seats(self, seats: Sequence[Played]) -> None:
        if self._leaderboard.league and seats:
            where = [(seat.match.removeprefix(SEAT).decode(), seat.groups) for seat in seats]
            LeagueRows(self.tx, self._leaderboard.id, self._partition).erase(self._player, where)

    def write_home[T](self, work: Work[T]) -> T:
        """It commits no later than this transaction."""
        is_home = self._leaderboard.servers[self._partition] == 0
        return work(self.tx) if is_home else self.tx.beside(self._servers.home.write, work)

    def _save(self, board: Board, head: bytes, changes: list[Change]) -> None:
        tx, where = self.tx, (board.id, self._partition)
        update = BoardUpdate(board)
        update.before = {member: old for member, old, _ in changes if old}
        update.changed = {member: new for member, _, new in changes if new}
        tx.store(("save_standings", *where), update.changed)
        removed, added = update.key_changes()
        for member, old, new in changes:
            if old and not new:
                tx.append("delete_standing", *where, member)
                removed.append(old[0] + member)
        save_changes(tx, board, self._partition, head, removed, added)

    def _events_after(self, match: bytes, limit: int, on_board: str) -> list[Played]:
        where = self._leaderboard.id, self._partition, self._first + match, self._end
        found = json.loads(self.tx.value("played_by_player", *where, limit, on_board) or "[]")
        start = 2 * len(self._first)
        return [
            Played._make((bytes.fromhex(identity[start:]), *more, bytes.fromhex(groups)))
            for identity, *more, groups in found
        ]

    def _read_home[T](self, work: Work[T]) -> T:
        server = self._leaderboard.servers[self._partition]
        return self._servers.read_home_from(self.tx, server, work)


def identity_range(player: bytes) -> tuple[bytes, bytes]:
    """Those of a player's events lie strictly between these."""
    return player + ID_SEPARATOR, player + 2 * ID_SEPARATOR
