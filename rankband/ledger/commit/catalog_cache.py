"""What a commit knows of the catalog, which may be on another server than its partition.

The leaderboard and its live boards are remembered from one commit to the next. Whatever changes
them goes through `Servers.fence`, which raises the epoch that each commit reads.
"""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from rankband.clock import LEEWAY_US
from rankband.ledger.catalog import closing, rows
from rankband.ledger.database import Transaction, Work
from rankband.ledger.players import blocklist
from rankband.ledger.players.profiles import homes_of
from rankband.ledger.servers import Servers
from rankband.limits import INT64_MIN
from rankband.model.boards import Board, Slot, State
from rankband.model.events import Event
from rankband.model.periods import Period
from rankband.model.rules import Leaderboard

CACHE_SECONDS = 1.0

_Moderated = tuple[set[bytes], set[bytes], set[bytes]]


@dataclass(frozen=True, slots=True)
class CachedCatalog:
    epoch: int
    read_at: float
    leaderboard: Leaderboard
    # By slot and by id.
    live_boards: dict[Slot | int, Board]
    hash_keys: list[bytes]


class CommitCatalog:
    def __init__(
        self, servers: Servers, tx: Transaction, known: Leaderboard, partition: int
    ) -> None:
        self._servers = servers
        self._tx = tx
        self._known = known
        self._server = known.servers[partition]

    def recall(self, cached: CachedCatalog | None, epoch: int) -> CachedCatalog:
        """Call this first. What it gives may be kept only if the transaction commits."""
        now = time.monotonic()
        if cached and cached.epoch == epoch and now - cached.read_at < CACHE_SECONDS:
            cached = replace(cached, live_boards=dict(cached.live_boards))
        else:
            latest = self._read(lambda tx: rows.latest_of(tx, self._known))
            cached = CachedCatalog(epoch, now, latest, {}, [])
        self.leaderboard, self._live_boards = cached.leaderboard, cached.live_boards
        self._hash_keys = cached.hash_keys
        return cached

    def boards_with_ids(self, ids: Collection[int]) -> dict[int, Board]:
        found = {id: board for id in ids if (board := self._live_boards.get(id))}
        if unknown := [id for id in ids if id not in found]:
            read = self._remember(self._read(lambda tx: rows.boards_with_ids(tx, unknown)))
            found.update((board.id, board) for board in read)
        return found

    def boards_in(self, slots: Collection[Slot]) -> dict[Slot, Board]:
        found = {slot: board for slot in slots if (board := self._live_boards.get(slot))}
        if unknown := [(self.leaderboard.id, slot) for slot in slots if slot not in found]:
            read = self._remember(self._read(lambda tx: rows.boards_in(tx, unknown)).values())
            found.update((board.slot, board) for board in read)
        return found

    def moderation(
        self, events: Sequence[Event], identities: Sequence[bytes], suspects: set[bytes]
    ) -> _Moderated:
        """The hidden players, the erased identities and the merged ids."""
        if not suspects:
            return set(), set(), set()
        keys, misdated, arrived_at = self._hash_keys, list[bytes](), events[-1].arrived_at

        def read(tx: Transaction) -> _Moderated:
            # That there are none is never remembered.
            keys[:] = keys or blocklist.read_keys(tx)
            if not keys:
                return set(), set(), set()
            found = blocklist.blocked_among(tx, keys, self.leaderboard.incarnation, suspects)
            misdated[:] = (player for player, at in found.erased.items() if at > arrived_at)
            if misdated:
                # These events may have waited while the erasure began. The pulse has not.
                now = max(arrived_at, tx.value("alive_at", self._server) or 0)
                misdated[:] = (one for one in misdated if found.erased[one] > now + LEEWAY_US)
                found.erased.update(dict.fromkeys(misdated, INT64_MIN))
            paired = zip(events, identities, strict=True) if found.erased else ()
            erased = blocklist.erased_among(tx, keys, self.leaderboard, paired, found)
            return found.hidden, erased, found.merged

        moderated = self._read(read)
        if misdated:
            self._forget_erasure_times(misdated, arrived_at)
        return moderated

    def homes_of(self, players: list[bytes]) -> dict[bytes, str]:
        return self._read(partial(homes_of, self.leaderboard, players))

    def _forget_erasure_times(self, players: list[bytes], now: int) -> None:
        """A time in the future tells nothing of when they were erased, also once it has come."""
        digests = [one for key in self._hash_keys for one in blocklist.digests(key, players)]
        values = digests, blocklist.ERASED_PLAYER, now, INT64_MIN
        self._edit(lambda tx: tx.keyed("forget_erasure_times_after", *values))

    def past_their_grace(self, periods: Iterable[Period], now: int) -> set[Period]:
        if not (ended := [(self.leaderboard, one) for one in periods if one.end <= now]):
            return set()
        return {one for _, one in self._read(lambda tx: closing.past_their_grace(tx, ended, now))}

    def create_boards(self, wanted: Mapping[tuple[Period, str], State]) -> list[Board]:
        """Another partition's commit may be first, and its board then stands."""
        return self._edit(lambda tx: rows.open_boards(tx, self.leaderboard, wanted))

    def _edit[T](self, work: Work[T]) -> T:
        return self._tx.beside(self._servers.edit, work)

    def _read[T](self, work: Work[T]) -> T:
        return self._servers.read_home_from(self._tx, self._server, work)

    def _remember(self, boards: Collection[Board]) -> Collection[Board]:
        for board in boards:
            if board.state is State.LIVE:
                self._live_boards[board.id] = self._live_boards[board.slot] = board
        return boards
