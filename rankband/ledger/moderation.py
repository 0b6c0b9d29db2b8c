"""Voids, bans and erasure in the ledger.

A change first alters what is true: an event's state, or a mark. `refold` then makes a player's
standings follow from that, and can be repeated.
"""

import secrets
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

import msgpack

from rankband.errors import NotFound, OutOfRange, quoted
from rankband.ledger import history, marks, rows
from rankband.ledger.database import T, Transaction, Work
from rankband.ledger.history import Events, board_ids_of, fold_on
from rankband.ledger.jobs import JobKind, PlayerJob, insert_job
from rankband.ledger.servers import Servers
from rankband.ledger.standings import read_standings
from rankband.limits import INT64_MAX, INT64_MIN
from rankband.model.boards import Board, State
from rankband.model.changes import START, next_cursor
from rankband.model.fold import Standing, fold_for
from rankband.model.rules import Leaderboard
from rankband.model.settle import COUNTS, ID_SEPARATOR
from rankband.v1 import admin_pb2 as pb

_STAND_IN_MATCH = b"erased"


class Refolded(NamedTuple):
    board: Board
    # What the player's standing there is, or on a frozen board, should be.
    standing: Standing | None


class Ban(NamedTuple):
    player: bytes
    scope: bytes
    made_at: int
    reason: bytes


class Moderation:
    def __init__(self, servers: Servers) -> None:
        self._servers = servers

    async def set_counting(
        self, leaderboard: Leaderboard, player: bytes, match: bytes, counts: bool
    ) -> int:
        """Voids or restores an event. Gives the job that carries this to frozen boards."""

        def change(case: _Case) -> int:
            if (event := case.events.get(identity := player + ID_SEPARATOR + match)) is None:
                raise NotFound(f"player {quoted(player)} has no match {quoted(match)}")
            state = event[-1] | COUNTS if counts else event[-1] & ~COUNTS
            case.events[identity] = (*event[:-1], state)
            case.save_event(identity, case.events[identity])
            case.refold(board_ids := sorted(board_ids_of([event])))
            # The job commits no later than the change, so no crash leaves a change without one.
            # It waits for this partition's lock, and finds nothing to do if the change is lost.
            job = PlayerJob(player, leaderboard.id, board_ids=board_ids).encode()
            return case.tx.beside(self._servers.edit, partial(insert_job, 0, JobKind.REFOLD, job))

        job_id = await self._with_case(leaderboard, player, change)
        # Only now, or a router could cache the event's metadata again before the change shows.
        await self._servers.edit(lambda tx: tx.change("insert_notice", tx.tick, b""))
        return job_id

    def set_ban(
        self, leaderboard: Leaderboard | None, player: bytes, reason: bytes | None, now: int
    ) -> Awaitable[int]:
        """Bans a player, or with no `reason` ends that. Gives the job that follows it up."""
        scope = leaderboard.incarnation if leaderboard else marks.EVERYWHERE
        ends_all = leaderboard is None and reason is None

        def edit(tx: Transaction) -> int:
            for key in marks.read_keys(tx):
                tx.change("delete_ban", *marks.digests(key, [player]), scope, int(ends_all))
            if reason is not None:
                [digest] = marks.digests(marks.writing_key(tx), [player])
                tx.change("save_mark", digest, marks.BAN, scope, now, player, reason)
            job = PlayerJob(player, leaderboard.id if leaderboard else 0)
            return insert_job(0, JobKind.REFOLD, job.encode(), tx)

        return self._servers.edit(edit)

    def is_banned_everywhere(self, player: bytes) -> Awaitable[bool]:
        return self._servers.home.read(partial(marks.is_banned, marks.EVERYWHERE, player))

    def check_sums(self, leaderboard: Leaderboard, player: bytes) -> Awaitable[None]:
        """What a banned player submits is not folded, so nothing has kept it within int64."""
        return self._with_case(leaderboard, player, _Case.check_sums)

    def bans(self, after: tuple[bytes, bytes], limit: int) -> Awaitable[list[Ban]]:
        return self._servers.home.read(
            lambda tx: [Ban(*row) for row in tx.rows("bans_after", *after, limit)]
        )

    def refold(
        self, leaderboard: Leaderboard, player: bytes, only: Sequence[int]
    ) -> Awaitable[list[Refolded]]:
        """On some of the player's boards, or all. It changes those that are in the ledger."""
        return self._with_case(leaderboard, player, lambda case: case.refold(only))

    def boards_of(self, leaderboard: Leaderboard, player: bytes) -> Awaitable[list[Board]]:
        return self._with_case(leaderboard, player, _Case.boards)

    def begin_erasing(self, player: bytes, now: int) -> Awaitable[int]:
        def edit(tx: Transaction) -> int:
            [digest] = marks.digests(marks.writing_key(tx), [player])
            tx.change("save_mark", digest, marks.ERASED_PLAYER, marks.EVERYWHERE, now, None, None)
            job = PlayerJob(player, 0, token=secrets.token_hex(8))
            return insert_job(0, JobKind.ERASE, job.encode(), tx)

        return self._servers.edit(edit)

    async def replace(
        self, leaderboard: Leaderboard, board: Board, player: bytes, stand_in: bytes, key: bytes
    ) -> None:
        """Gives a thawed board's row to a stand-in, whose one event keeps it through a rebuild."""
        standing = key[: leaderboard.key_format.prefix_bytes], _STAND_IN_MATCH, True

        def add(case: _Case) -> None:
            event = (*leaderboard.key_format.decode(key), str(board.id), "", "", b"", COUNTS)
            case.save_event(stand_in + ID_SEPARATOR + _STAND_IN_MATCH, event)
            case.set_standing(board, standing)

        await self._with_case(leaderboard, stand_in, add)
        await self._with_case(leaderboard, player, lambda case: case.set_standing(board, None))

    def erase_events(
        self, leaderboard: Leaderboard, player: bytes, handled: Collection[Board], now: int
    ) -> Awaitable[bool]:
        """Does nothing if the player has since got onto another board, or one has been sealed."""
        was_live = {board.id: board.state is State.LIVE for board in handled}

        def bury(identities: Events, tx: Transaction) -> None:
            for digest in marks.digests(marks.writing_key(tx), identities):
                row = digest, marks.ERASED_EVENT, leaderboard.incarnation, now
                tx.change("save_mark", *row, None, None)

        def erase(case: _Case) -> bool:
            boards = case.boards()
            if any(was_live.get(board.id) != (board.state is State.LIVE) for board in boards):
                return False
            if case.events:
                case.tx.beside(self._servers.edit, partial(bury, case.events))
                case.tx.change("purge_events", *history.where_events_are(leaderboard, player))
            for board in boards:
                if board.state is State.LIVE:
                    case.set_standing(board, None)
            return True

        return self._with_case(leaderboard, player, erase)

    async def forget_batches(
        self, leaderboard: Leaderboard, board: Board, player: bytes, through: bytes
    ) -> None:
        where = board.id, leaderboard.partition_of(player), through
        database = self._servers[leaderboard.server_of(player)]
        await database.write(lambda tx: tx.change("delete_batches_through", *where))

    async def finish_erasing(self, player: bytes) -> None:
        def write(tx: Transaction) -> None:
            for statement in ("delete_profile", "delete_friends_of", "delete_friend", "scrub_bans"):
                tx.change(statement, player)
            tx.change("scrub_audit", player, b"")
            tx.change("prune_notices", tx.tick)
            tx.change("insert_notice", tx.tick, None)

        await self._servers.home.write(write)

    async def scrub(self) -> None:
        for database in self._servers.all:
            await database.scrub()

    def _with_case(
        self, leaderboard: Leaderboard, player: bytes, work: Callable[["_Case"], T]
    ) -> Awaitable[T]:
        database = self._servers[leaderboard.server_of(player)]
        return database.rework(lambda tx: work(_Case(self._servers, tx, leaderboard, player)))


class _Case:
    """One player on one leaderboard, with their partition locked."""

    def __init__(
        self, servers: Servers, tx: Transaction, leaderboard: Leaderboard, player: bytes
    ) -> None:
        self.tx = tx
        self._leaderboard = leaderboard
        self._player = player
        self._partition = leaderboard.partition_of(player)
        self._servers = servers
        if not tx.rows("lock_partition", leaderboard.id, self._partition):
            raise rows.unknown_leaderboard(leaderboard.name)
        self.events = history.read_events(tx, "events_of_player", leaderboard, player)

    def _read_home(self, work: Work[T]) -> T:
        server = self._leaderboard.servers[self._partition]
        return self._servers.read_home_from(self.tx, server, work)

    def boards(self, only: Sequence[int] = ()) -> list[Board]:
        ids = sorted(id for id in board_ids_of(self.events.values()) if id in only or not only)

        def read(tx: Transaction) -> list[Board]:
            return [board for id in ids if (board := rows.find_board(tx, "board", id))]

        return self._read_home(read) if ids else []

    def check_sums(self) -> None:
        if self._leaderboard.rules.operator != pb.OPERATOR_SUM:
            return
        sums: dict[tuple[str, int], int] = defaultdict(int)
        for points, subscore, _, board_ids, *_, state in self.events.values():
            for board_id in board_ids.split(",") if state & COUNTS else ():
                sums[board_id, 0] += points
                sums[board_id, 1] += subscore
        if not all(INT64_MIN <= total <= INT64_MAX for total in sums.values()):
            raise OutOfRange(
                f"the score of {quoted(self._player)} on {quoted(self._leaderboard.name)} would"
                " overflow int64; first void the matches that cause it"
            )

    def refold(self, only: Sequence[int]) -> list[Refolded]:
        leaderboard, boards = self._leaderboard, self.boards(only)
        events = self.events
        is_banned = partial(marks.is_banned, leaderboard.incarnation, self._player)
        if bool(boards) and self._read_home(is_banned):
            events = {}
        else:
            self.check_sums()
        by_board: dict[int, Events] = defaultdict(dict)
        for identity, event in events.items():
            for board_id in board_ids_of([event]):
                by_board[board_id][identity] = event
        fold = fold_for(leaderboard, may_overflow=True)
        refolded = [Refolded(one, fold_on(fold, one.id, by_board[one.id])) for one in boards]
        for board, standing in refolded:
            if board.has_standings:
                self.set_standing(board, standing)
        return refolded

    def save_event(self, identity: bytes, event: tuple[object, ...]) -> None:
        where = self._leaderboard.id, self._partition
        self.tx.bulk("insert_events", [identity, *event], 1 + len(event), *where)

    def set_standing(self, board: Board, standing: Standing | None) -> None:
        tx, player, where = self.tx, self._player, (board.id, self._partition)
        heads: dict[int, bytes] = dict(tx.rows("heads_on_partition", f"[{board.id}]", where[1]))
        head = heads.get(board.id, START)
        held = read_standings(*where, [player], tx).get(player)
        if held == standing:
            return
        if standing:
            tx.bulk("save_standings", [player, *standing], 4, *where)
        else:
            tx.change("delete_standing", *where, player)
        removed, added = ([one[0] + player] if one else [] for one in (held, standing))
        cursor = next_cursor(head)
        tx.append("save_head", *where, cursor, len(added) - len(removed))
        if board.is_indexed:
            tx.append("insert_batch", *where, head, cursor, msgpack.packb((removed, added)))
