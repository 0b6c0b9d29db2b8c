"""The events and standings of one partition, within a transaction of a job."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

from rankband import limits
from rankband.ledger.catalog import rows
from rankband.ledger.commit.committer import save_changes
from rankband.ledger.commit.known_events import events_from, read_events
from rankband.ledger.commit.partition_reads import PartitionReads
from rankband.ledger.database import Transaction, Work, flatten
from rankband.ledger.servers import Servers
from rankband.model.boards import Board
from rankband.model.changes import START
from rankband.model.events import StoredEvent, identity_range
from rankband.model.fold import Standing
from rankband.model.groups import TOTALS
from rankband.model.recording import BoardUpdate
from rankband.model.refold import Place
from rankband.model.rules import Leaderboard
from rankband.model.totals import Change, changed_totals, totals_of

# The most that is read, changed or deleted while commits wait.
EVENTS_PER_STEP = 1_000
PLACES_PER_STEP = 2_000
# SQLite takes no more in one statement.
_RANGES_PER_READ = 500

# The identities strictly between two.
Range = tuple[bytes, bytes]


class Placed(NamedTuple):
    board: Board
    member: bytes
    # What the standing there is, or on a frozen board, should be.
    standing: Standing | None


class PartitionRows:
    def __init__(
        self, servers: Servers, leaderboard: Leaderboard, partition: int, tx: Transaction
    ) -> None:
        self.tx, self.leaderboard, self.partition = tx, leaderboard, partition
        self.where = leaderboard.id, partition
        self._servers = servers
        groups = limits.GROUPS_PER_EVENT if leaderboard.names_groups else 1
        self.events_per_step = EVENTS_PER_STEP // groups

    def lock(self) -> None:
        if not self.tx.change("fence_partition", *self.where):
            raise rows.unknown_leaderboard(self.leaderboard.name)

    def events(self, identities: list[bytes]) -> dict[bytes, StoredEvent]:
        found = read_events(*self.where, identities, self.tx)
        return {identity: StoredEvent(*row) for identity, row in found.items()}

    def events_in(
        self, ranges: Sequence[Range], on_board: int = 0
    ) -> tuple[list[tuple[bytes, StoredEvent]], Sequence[Range]]:
        """One step's worth, in order, and what is left of the ranges, which must be in order."""
        flat, limit = list(chain.from_iterable(ranges[:_RANGES_PER_READ])), self.events_per_step
        values = *self.where, f",{on_board}," if on_board else "", limit
        [(found,)] = self.tx.bulk("events_in", flat, 2, *values)
        if len(events := events_from(found)) < limit:
            return events, ranges[_RANGES_PER_READ:]
        last = events[-1][0]
        return events, [(max(low, last), high) for low, high in ranges if high > last]

    def save_events(self, by_identity: Mapping[bytes, StoredEvent]) -> None:
        flat = flatten(by_identity.items())
        self.tx.bulk("insert_events", flat, 1 + len(StoredEvent._fields), *self.where)

    def boards(self, ids: Collection[int]) -> list[Board]:
        return self.read_home(partial(rows.boards_with_ids, ids=ids)) if ids else []

    def places_of(self, players: Iterable[bytes], boards: Collection[Board]) -> list[Place]:
        """Those in which they have a standing. It reads only the table."""
        ranges = map(self.leaderboard.grouping.member_range, players)
        flat = [value for ends in ranges for board in boards for value in (board.id, *ends)]
        found, grouping = (
            self.tx.bulk("members_in", flat, 3, self.partition),
            self.leaderboard.grouping,
        )
        # A group may have a player's name.
        has_totals = self.leaderboard.has_totals
        return [
            (id, one) for id, one in found if not (has_totals and grouping.name_in(one) == TOTALS)
        ]

    def standings(self, places: Iterable[Place]) -> dict[Place, Standing]:
        flat = list(chain.from_iterable(places))
        found = self.tx.bulk("standings_in_places", flat, 2, self.partition)
        return {
            (board_id, member): (prefix, match, bool(moved))
            for board_id, member, prefix, match, moved in found
        }

    def put_standings(self, wanted: Sequence[Placed]) -> None:
        self.set_standings(self.standings((one.board.id, one.member) for one in wanted), wanted)

    def set_standings(self, held: Mapping[Place, Standing], wanted: Iterable[Placed]) -> bool:
        """`held` is from `standings`. Totals follow. Gives whether any had to change."""
        leaderboard, by_board = self.leaderboard, dict[Board, list[Change]]()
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
        reads = PartitionReads(self.tx, leaderboard.id, self.partition)
        heads = reads.heads([board.id for board in by_board])
        for board, changes in by_board.items():
            totals = changed_totals(leaderboard, before := totals_held[board.id], changes)
            changes += ((member, before.get(member), new) for member, new in totals.items())
            self._save(board, heads.get(board.id, START), changes)
        return True

    def read_home[T](self, work: Work[T]) -> T:
        return self._servers.read_home_from(self.tx, self.leaderboard.servers[self.partition], work)

    def write_home[T](self, work: Work[T]) -> T:
        """It commits no later than this transaction."""
        is_home = self.leaderboard.servers[self.partition] == 0
        return work(self.tx) if is_home else self.tx.beside(self._servers.home.write, work)

    def _save(self, board: Board, head: bytes, changes: list[Change]) -> None:
        tx, where = self.tx, (board.id, self.partition)
        update = BoardUpdate(board)
        update.before = {member: old for member, old, _ in changes if old}
        update.changed = {member: new for member, _, new in changes if new}
        tx.store(("save_standings", *where), update.changed)
        removed, added = update.key_changes()
        for member, old, new in changes:
            if old and not new:
                tx.append("delete_standing", *where, member)
                removed.append(old[0] + member)
        save_changes(tx, board, self.partition, head, removed, added)


def with_lock[T](
    servers: Servers, leaderboard: Leaderboard, partition: int, work: Callable[[PartitionRows], T]
) -> Awaitable[T]:
    def locked(tx: Transaction) -> T:
        rows = PartitionRows(servers, leaderboard, partition, tx)
        rows.lock()
        return work(rows)

    return servers.of(leaderboard, partition).rewrite_partitions(locked)


def scanning[T](
    servers: Servers, leaderboard: Leaderboard, partition: int, work: Callable[[PartitionRows], T]
) -> Awaitable[T]:
    """Without a lock. It sees only the tables, so the ledger must have been flushed."""
    return servers.of(leaderboard, partition).scan(
        lambda tx: work(PartitionRows(servers, leaderboard, partition, tx))
    )


def by_partition(leaderboard: Leaderboard, players: Iterable[bytes]) -> dict[int, list[bytes]]:
    """In the order of their events."""
    shares: dict[int, list[bytes]] = {}
    for player in sorted(players, key=identity_range):
        shares.setdefault(leaderboard.partition_of(player), []).append(player)
    return shares
