"""Boards in the ledger: finding them, their edges, and the steps from live to frozen."""

from collections.abc import Awaitable, Sequence
from dataclasses import replace

from rankband.ledger import outages, rows
from rankband.ledger.backlog import Backlog
from rankband.ledger.rows import StagedPlan
from rankband.ledger.sqlite import SqliteDatabase, Transaction
from rankband.ledger.standings import read_version
from rankband.model.boards import Board, State
from rankband.model.keys import cut
from rankband.model.periods import Period
from rankband.model.rules import Leaderboard


class BoardStore:
    def __init__(self, database: SqliteDatabase, backlog: Backlog) -> None:
        self._database = database
        self._backlog = backlog

    def get(self, board_id: int) -> Awaitable[Board | None]:
        return self._database.read(lambda tx: rows.find_board(tx, "board", board_id))

    def last_archived(self) -> Awaitable[Board | None]:
        return self._database.read(lambda tx: rows.find_board(tx, "last_archived_board"))

    def look_up(
        self, wanted: Sequence[tuple[Leaderboard, Period]], now: int
    ) -> Awaitable[list[Board | bool]]:
        """Each period's board, or if nobody played in it, whether it is closed."""
        return self._database.read(
            lambda tx: [
                rows.find_board(tx, "board_of_period", leaderboard.id, period.name)
                or outages.is_closed(tx, leaderboard, period, now)
                for leaderboard, period in wanted
            ]
        )

    def page(
        self, leaderboard: Leaderboard, kind: str, after_id: int, limit: int
    ) -> Awaitable[list[tuple[Board, int]]]:
        """Boards with their sizes, latest first."""

        def read(tx: Transaction) -> list[tuple[Board, int]]:
            found = tx.rows("boards_before", leaderboard.id, kind, after_id, limit)
            boards = ((rows.board_from(row[:-1]), row[-1]) for row in found)
            return [
                (
                    board,
                    hot if board.is_indexed else board.archived.players if board.archived else 0,
                )
                for board, hot in boards
            ]

        return self._database.read(read)

    def open_current(self, known: Leaderboard, kind: str, now: int) -> Awaitable[Board]:
        def write(tx: Transaction) -> Board:
            leaderboard = rows.latest_of(tx, known)
            period = leaderboard.calendar.current(kind, now)
            board = rows.find_board(tx, "board_of_period", leaderboard.id, period.name)
            return board or rows.insert_board(tx, leaderboard, period, State.LIVE)

        return self._database.write(write)

    async def edges(self, leaderboard: Leaderboard, board: Board) -> tuple[list[bytes], int]:
        """The edges on record, and how many players they were planned for."""
        [(joined, players)] = await self._database.read(lambda tx: tx.rows("edges", board.id))
        return cut(joined, leaderboard.key_format.prefix_bytes), players

    def save_edges(self, board: Board, edges: Sequence[bytes], players: int) -> Awaitable[int]:
        row = board.id, b"".join(edges), players
        return self._database.write(lambda tx: tx.change("save_edges", *row))

    def staged_plan(self, leaderboard: Leaderboard, kind: str) -> Awaitable[StagedPlan | None]:
        return self._database.read(lambda tx: rows.staged_plan(tx, leaderboard, kind))

    def stage(self, board: Board, plan: StagedPlan) -> Awaitable[int]:
        row = board.leaderboard_id, board.kind, *plan
        return self._database.write(lambda tx: tx.change("save_plan", *row))

    def keep_pulse(self, now: int) -> Awaitable[None]:
        return self._database.write(lambda tx: outages.keep_pulse(tx, now))

    def seal(self, known: Leaderboard, board: Board, now: int) -> Awaitable[Board | int]:
        """Seals a live board on every partition if its grace is over; else says when that is."""

        def write(tx: Transaction) -> Board | int:
            leaderboard = rows.latest_of(tx, known)
            period = leaderboard.calendar.named(board.period)
            outages.keep_pulse(tx, now)
            if now < (closes_at := outages.closes_at(tx, leaderboard, period)):
                return closes_at
            # An event without a time of its own is then never too late.
            tx.change("raise_stamps", leaderboard.id, period.end)
            return rows.save_board(tx, replace(board, state=State.SEALED))

        return self._database.write(write)

    def publish(
        self, leaderboard: Leaderboard, frozen: Board, version: bytes
    ) -> Awaitable[Board | None]:
        """Switches reads to an archive, unless the standings have changed since `version`."""

        def write(tx: Transaction) -> Board | None:
            if read_version(tx, leaderboard, frozen) != version:
                return None
            return rows.save_board(tx, replace(frozen, state=State.PURGING))

        return self._database.write(write)

    def set_state(self, board: Board, state: State) -> Awaitable[Board]:
        return self._database.write(lambda tx: rows.save_board(tx, replace(board, state=state)))

    async def purge_standings(self, board: Board) -> None:
        await self._backlog.empty()
        await self._database.delete_in_steps("purge_standings", board.id)
        await self._database.write(lambda tx: tx.change("delete_heads", board.id))

    async def remove(self, board: Board) -> None:
        await self.purge_standings(board)
        await self._database.write(lambda tx: tx.change("delete_board", board.id))
