"""Boards in the ledger: finding them, their edges, and the steps from live to frozen."""

from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from rankband.errors import Unavailable
from rankband.ledger.catalog import closing, outages, rows
from rankband.ledger.catalog.rows import StagedPlan
from rankband.ledger.database import Transaction
from rankband.ledger.jobs import RehomeJob
from rankband.ledger.results.notices import record_notice
from rankband.ledger.servers import OpenTransactions, Servers
from rankband.ledger.standings import read_sizes, version_from
from rankband.model.boards import Archived, Board, Slot, State
from rankband.model.changes import CURSOR_BYTES, POSITION_BYTES, next_cursor
from rankband.model.keys import cut
from rankband.model.periods import Period
from rankband.model.rules import Leaderboard


class BoardStore:
    def __init__(self, servers: Servers) -> None:
        self._servers = servers
        self._read, self._edit = servers.home.read, servers.edit

    def get(self, board_id: int) -> Awaitable[Board | None]:
        return self._read(lambda tx: rows.find_board(tx, "board", board_id))

    async def in_slots(self, leaderboard: Leaderboard, slots: Iterable[Slot]) -> list[Board]:
        wanted = [(leaderboard.id, slot) for slot in slots]
        return list((await self._servers.home.scan(partial(rows.boards_in, slots=wanted))).values())

    def last_archived(self) -> Awaitable[Board | None]:
        return self._read(lambda tx: rows.find_board(tx, "last_archived_board"))

    def look_up(
        self, wanted: Sequence[tuple[Leaderboard, Period, str]], now: int
    ) -> Awaitable[list[Board | bool]]:
        """Each period's board, or if nobody played in it, whether the period is frozen."""

        def read(tx: Transaction) -> list[Board | bool]:
            boards = rows.boards_in(
                tx,
                (
                    (leaderboard.id, (period.name, where))
                    for leaderboard, period, region in wanted
                    for where in (region, "")
                ),
            )
            unplayed = [one[:2] for one in wanted if (one[0].id, (one[1].name, "")) not in boards]
            closed = closing.past_their_grace(tx, unplayed, now)

            def answer(leaderboard: Leaderboard, period: Period, region: str) -> Board | bool:
                if board := boards.get((leaderboard.id, (period.name, region))):
                    return board
                if board := boards.get((leaderboard.id, (period.name, ""))):
                    return not board.is_indexed
                return (leaderboard, period) in closed

            return [answer(*one) for one in wanted]

        return self._read(read)

    async def closed_among(self, periods: Iterable[tuple[Leaderboard, Period]]) -> list[int]:
        """The ids of these periods' boards that are not live."""
        slots = rows.given_slots((one.id, (period.name, "")) for one, period in periods)
        found = await self._read(lambda tx: tx.rows("closed_boards_of_periods", slots))
        return [id for (id,) in found]

    async def page(
        self, leaderboard: Leaderboard, kind: str, after_id: int, limit: int
    ) -> list[tuple[Board, int]]:
        """Boards with their sizes, latest first."""
        where = leaderboard.id, kind, after_id, limit
        found = await self._read(lambda tx: tx.rows("boards_before", *where))
        boards = list(map(rows.board_from, found))
        hot = await read_sizes(self._servers, leaderboard, [b for b in boards if b.is_indexed])
        return [(b, b.archived.players if b.archived else hot[b.id]) for b in boards]

    def open_current(
        self, known: Leaderboard, kind: str, now: int, region: str = ""
    ) -> Awaitable[Board]:
        def edit(tx: Transaction) -> Board:
            leaderboard = rows.latest_of(tx, known)
            period = leaderboard.calendar.current(kind, now)
            return rows.open_board(tx, leaderboard, period, region)

        return self._edit(edit)

    async def edges(self, leaderboard: Leaderboard, board: Board) -> tuple[list[bytes], int]:
        """The edges on record, and how many players they were planned for."""
        [(joined, players)] = await self._read(lambda tx: tx.rows("edges", board.id))
        return cut(joined, leaderboard.key_format.prefix_bytes), players

    def save_edges(self, board: Board, edges: Sequence[bytes], players: int) -> Awaitable[int]:
        row = board.id, b"".join(edges), players
        return self._edit(lambda tx: tx.change("save_edges", *row))

    def staged_plan(self, leaderboard: Leaderboard, board: Board) -> Awaitable[StagedPlan | None]:
        return self._read(lambda tx: rows.staged_plan(tx, leaderboard, board.kind, board.region))

    def stage(self, board: Board, plan: StagedPlan) -> Awaitable[int]:
        row = board.leaderboard_id, board.kind, board.region, *plan
        return self._edit(lambda tx: tx.change("save_plan", *row))

    async def keep_pulse(self, server: int, now: int) -> None:
        await self._servers[server].read(lambda tx: tx.value("tick"))
        await self._edit(lambda tx: outages.keep_pulse(tx, server, now))

    def seal(self, known: Leaderboard, board: Board, now: int) -> Awaitable[Board | int]:
        """Seals a live board and its period's others if the grace is over; else says when it is."""

        def edit(tx: Transaction, held: OpenTransactions) -> Board | int:
            leaderboard = rows.latest_of(tx, known)
            period = leaderboard.calendar.named(board.period)
            for server in held:
                outages.keep_pulse(tx, server, now)
            if now < (closes_at := closing.closes_at(tx, leaderboard, period)):
                return closes_at
            # A player who moved in time is frozen in their new home, and only there.
            waiting = leaderboard.has_homes and tx.value("first_rehome_for", leaderboard.id)
            if waiting and RehomeJob.decode(waiting).made_at < closes_at:
                return now
            closing.seal(tx, held, leaderboard, [period])
            return replace(board, state=State.SEALED)

        return self._servers.fence(known, edit)

    def reopen(self, leaderboard: Leaderboard, board: Board, now: int) -> Awaitable[Board]:
        """Makes a board live again whose standings are in the ledger."""
        # A thaw starts positions anew, but routers and old batches may still have the earlier ones.
        position = now.to_bytes(POSITION_BYTES).ljust(CURSOR_BYTES, b"\0")

        def edit(tx: Transaction, held: OpenTransactions) -> Board:
            for server, partitions in leaderboard.partitions_by_server.items():
                held[server].change("lower_stamps", leaderboard.id, now)
                for partition in () if board.is_indexed else partitions:
                    held[server].append("save_head", board.id, partition, next_cursor(position), 0)
            return rows.save_board(tx, replace(board, state=State.LIVE, revision=0, archived=None))

        return self._servers.fence(leaderboard, edit)

    def publish(
        self, leaderboard: Leaderboard, frozen: Board, version: bytes, now: int
    ) -> Awaitable[Board | None]:
        """Switches reads to an archive, unless the standings have changed since `version`."""

        def edit(tx: Transaction, held: OpenTransactions) -> Board | None:
            heads = [one.rows("heads", frozen.id) for one in held.values()]
            if version_from(leaderboard, heads) != version:
                return None
            if old := rows.find_board(tx, "board", frozen.id):
                if is_revision := frozen.revision > old.revision:
                    tx.change("insert_revision", old.id, old.revision, rows.archive_json(old))
                # Otherwise it is the same results again, as after a rebuild.
                if is_revision or old.is_indexed:
                    record_notice(tx, leaderboard, frozen, now)
            return rows.save_board(tx, replace(frozen, state=State.PURGING))

        return self._servers.fence(leaderboard, edit)

    async def earlier_revision(self, board: Board, revision: int) -> list[Archived | None]:
        """One item if it is kept, which is None where nobody was on the board."""
        found = await self._read(lambda tx: tx.rows("revision", board.id, revision))
        return [rows.archived_from(text) for (text,) in found]

    def forget_earlier_revisions(self, board: Board) -> Awaitable[int]:
        return self._edit(lambda tx: tx.change("delete_revisions", board.id))

    def set_state(self, board: Board, state: State) -> Awaitable[Board]:
        return self._edit(lambda tx: rows.save_board(tx, replace(board, state=state)))

    async def confirm(self, board: Board) -> None:
        """Raises unless the board is still like this, and this process may still change it."""
        if await self._edit(lambda tx: rows.find_board(tx, "board", board.id)) != board:
            raise Unavailable(f"{board.period} was changed by someone else meanwhile")

    async def purge_standings(self, leaderboard: Leaderboard, board: Board) -> None:
        await self._servers.purge(leaderboard, "standings", board.id)
        await self._servers.write_each(leaderboard, lambda tx: tx.change("delete_heads", board.id))

    async def remove(self, leaderboard: Leaderboard, board: Board) -> None:
        await self.purge_standings(leaderboard, board)
        await self.forget_earlier_revisions(board)
        await self._edit(lambda tx: tx.change("delete_board", board.id))
