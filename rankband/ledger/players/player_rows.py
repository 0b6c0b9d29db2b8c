"""One player's events and standings on one leaderboard, within a transaction."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial

from rankband.errors import NotFound, quoted
from rankband.ledger.catalog import rows
from rankband.ledger.commit.committer import save_changes
from rankband.ledger.commit.known_events import read_events
from rankband.ledger.commit.partition_reads import PartitionReads
from rankband.ledger.database import Transaction, Work
from rankband.ledger.players import blocklist
from rankband.ledger.servers import Servers
from rankband.model.boards import Board
from rankband.model.changes import START
from rankband.model.events import ID_SEPARATOR, StoredEvent
from rankband.model.fold import Standing
from rankband.model.refold import Played
from rankband.model.rules import Leaderboard

# The most that is read or deleted while commits wait.
EVENTS_PER_STEP = 1_000
_EVENTS_PER_READ = 5_000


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

    def lock(self) -> None:
        if not self.tx.change("fence_partition", self._leaderboard.id, self._partition):
            raise rows.unknown_leaderboard(self._leaderboard.name)

    def event(self, match: bytes) -> StoredEvent:
        where = self._leaderboard.id, self._partition
        for event in read_events(*where, [self._first + match], self.tx).values():
            return StoredEvent(*event)
        raise NotFound(f"player {quoted(self._player)} has no match {quoted(match)}")

    def first_events(self) -> list[Played]:
        """Fewer than EVENTS_PER_STEP if that is all of them."""
        return self._events_after(b"", EVENTS_PER_STEP, "")

    def all_events(self, only: Collection[int]) -> Iterator[list[Played]]:
        """They may include some that are on none of the `only` boards."""
        on_board = ",{},".format(*only) if len(only) == 1 else ""
        after = b""
        while events := self._events_after(after, _EVENTS_PER_READ, on_board):
            yield events
            after = max(event.match for event in events)

    def save_event(self, match: bytes, event: StoredEvent) -> None:
        where = self._leaderboard.id, self._partition
        self.tx.bulk("insert_events", [self._first + match, *event], 1 + len(event), *where)

    def delete_events_through(self, match: bytes) -> None:
        where = self._leaderboard.id, self._partition
        self.tx.change("purge_events", *where, self._first, self._first + match)

    def boards(self, ids: Collection[int]) -> list[Board]:
        return self._read_home(partial(rows.boards_with_ids, ids=ids)) if ids else []

    def is_banned(self) -> bool:
        return self._read_home(
            partial(blocklist.is_banned, self._leaderboard.incarnation, self._player)
        )

    def standings(self, board_ids: Iterable[int]) -> dict[int, Standing]:
        where = json.dumps(list(board_ids)), self._partition, self._player
        return {
            board_id: (prefix, match, bool(moved))
            for board_id, prefix, match, moved in self.tx.rows("standings_of_player", *where)
        }

    def set_standings(
        self, held: Mapping[int, Standing], wanted: Mapping[Board, Standing | None]
    ) -> bool:
        """`held` is from `standings`. Gives whether any had to change."""
        changed = {board: new for board, new in wanted.items() if new != held.get(board.id)}
        if not changed:
            return False
        tx, player, partition = self.tx, self._player, self._partition
        heads = PartitionReads(tx, self._leaderboard.id, partition).heads(
            [one.id for one in changed]
        )
        for board, new in changed.items():
            if new:
                tx.store(("save_standings", board.id, partition), {player: new})
            else:
                tx.append("delete_standing", board.id, partition, player)
            removed, added = ([one[0] + player] if one else [] for one in (held.get(board.id), new))
            save_changes(tx, board, partition, heads.get(board.id, START), removed, added)
        return True

    def write_home[T](self, work: Work[T]) -> T:
        """It commits no later than this transaction."""
        is_home = self._leaderboard.servers[self._partition] == 0
        return work(self.tx) if is_home else self.tx.beside(self._servers.home.write, work)

    def _events_after(self, match: bytes, limit: int, on_board: str) -> list[Played]:
        where = self._leaderboard.id, self._partition, self._first + match, self._end
        found = json.loads(self.tx.value("played_by_player", *where, limit, on_board) or "[]")
        start = 2 * len(self._first)
        return [Played(bytes.fromhex(identity[start:]), *more) for identity, *more in found]

    def _read_home[T](self, work: Work[T]) -> T:
        server = self._leaderboard.servers[self._partition]
        return self._servers.read_home_from(self.tx, server, work)


def identity_range(player: bytes) -> tuple[bytes, bytes]:
    """Those of a player's events lie strictly between these."""
    return player + ID_SEPARATOR, player + 2 * ID_SEPARATOR
