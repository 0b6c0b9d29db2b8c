"""Copies an embedded ledger into PostgreSQL, beside whatever that already holds.

Leaderboards and boards get new ids. Nothing shows until the catalog's transaction commits, which
is last, so a move that fails can simply be run again.
"""

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack
from functools import cache, partial
from typing import NamedTuple, cast
from uuid import uuid4

from greenback import await_

from rankband.errors import AlreadyExists, quoted
from rankband.ledger import Ledger
from rankband.ledger.catalog import outages, rows
from rankband.ledger.catalog.leaderboards import deal_partitions
from rankband.ledger.database import Row, Run, Transaction, Work
from rankband.ledger.event_files import EventFile
from rankband.ledger.players.blocklist import ERASED_EVENT
from rankband.ledger.postgres.setup import PostgresLedger
from rankband.ledger.postgres.transaction import PostgresTransaction
from rankband.ledger.results.notices import next_number
from rankband.model.rules import Leaderboard

_ROWS_PER_STEP = 20_000


class Moved(NamedTuple):
    leaderboards: list[str]
    already_there: list[str]
    events: int
    keys: int


class Move:
    def __init__(self, source: Ledger, target: PostgresLedger) -> None:
        self._source = source.servers.home
        self._target = target
        self._leaderboards: list[Leaderboard] = []
        self._already_there: list[str] = []
        # By leaderboard id.
        self._boards: dict[int, list[Row]] = {}

    async def plan(self) -> None:
        """Refuses before anything is copied."""
        async with self._source.flushed():
            found = await self._source.read(lambda tx: tx.rows("leaderboards_since", 0))
        theirs = await self._target.servers.home.read(lambda tx: tx.rows("leaderboards_since", 0))
        incarnations = {row[0]: row[2] for row in theirs}
        for one in (rows.leaderboard_from(row) for row in found if row[0]):
            if one.name not in incarnations:
                self._leaderboards.append(one)
                self._boards[one.id] = await self._rows("whole_boards", one.id)
            elif incarnations[one.name] == one.incarnation:
                self._already_there.append(one.name)
            else:
                raise AlreadyExists(
                    f"the cluster has another leaderboard named {quoted(one.name)}, so nothing"
                    " was moved; delete one of the two"
                )

    async def event_files(self) -> list[str]:
        where = ((one.id, at) for one in self._leaderboards for at in range(one.partitions))
        found = [await self._rows("whole_event_files", *one) for one in where]
        return [
            file.name for some in found for row in some if not (file := EventFile(*row)).is_empty
        ]

    def archive_stems(self) -> Iterator[str]:
        for boards in self._boards.values():
            for row in boards:
                if archived := rows.board_from(row[:8]).archived:
                    yield archived.stem

    async def run(self, now: int) -> Moved:
        async with AsyncExitStack() as stack:
            # Entered first, the home commits last.
            writes = [
                await stack.enter_async_context(d.long_transaction())
                for d in self._target.databases
            ]
            catalog, events = list[Work[None]](), 0
            leaderboard_ids, all_board_ids = dict[int, int](), dict[int, int]()
            for old in self._leaderboards:
                [id] = await writes[0](partial(_new_ids, "leaderboards", 1))
                boards = self._boards[old.id]
                new_ids = await writes[0](partial(_new_ids, "boards", len(boards)))
                board_ids = dict(zip((row[0] for row in boards), new_ids, strict=True))
                leaderboard_ids[old.id] = id
                all_board_ids |= board_ids
                servers = deal_partitions(id, old.partitions, len(writes))
                for partition, server in enumerate(servers):
                    events += await self._copy_partition(
                        old, id, board_ids, partition, writes[server]
                    )
                plans = await self._rows("whole_plans", old.id)
                catalog.append(
                    partial(_insert_leaderboard, old, id, servers, boards, board_ids, plans)
                )
            if catalog:
                catalog.append(await self._results(leaderboard_ids, all_board_ids, now))
                await self._copy_players(writes[0])
                await self._copy_suspects(writes[1:])
            keys = [row for row in await self._rows("keys_since", 0) if row[3]]
            gaps = await self._rows("outages_since", 0)
            alive_at = await self._source.read(lambda tx: tx.value("alive_at", 0))

            def finish(tx: Transaction) -> int:
                tx.rows("lock_catalog")
                for insert in catalog:
                    insert(tx)
                if catalog:
                    tx.change("insert_invalidation", tx.tick, None)
                    # Retries that were queued during the move still count.
                    for gap in gaps:
                        tx.change("insert_outage", *gap)
                    if outages.is_silence(alive_at, now):
                        tx.change("insert_outage", alive_at, now)
                return sum(tx.change("adopt_key", *key, tx.tick) for key in keys)

            new_keys = await writes[0](finish)
        names = [leaderboard.name for leaderboard in self._leaderboards]
        return Moved(names, self._already_there, events, new_keys)

    async def _copy_partition(
        self, old: Leaderboard, id: int, board_ids: dict[int, int], partition: int, write: Run
    ) -> int:
        @cache
        def renumbered(listed: str) -> str:
            return ",".join(str(board_ids[int(one)]) for one in listed.split(",") if one)

        [(last_stamp, _)] = await self._rows("lock_partition", old.id, partition)
        await write(partial(_copy, "partitions", [(id, partition, last_stamp, 0, uuid4())]))
        events = 0
        async for some in self._pages("whole_events", (old.id, partition)):
            moved = [(*row[:4], renumbered(row[4]), *row[5:]) for row in some]
            await write(partial(_bulk, "insert_events", moved, where=(id, partition)))
            events += len(some)
        files = await self._rows("whole_event_files", old.id, partition)
        await write(partial(_copy, "event_files", [(id, partition, *row) for row in files]))
        async for some in self._pages("whole_league_rows", (old.id, partition)):
            await write(partial(_copy, "league_rows", [(id, partition, *row) for row in some]))
        for old_id, cursor, players in await self._rows("heads_of_leaderboard", old.id, partition):
            head = board_ids[old_id], partition, cursor, players
            await write(lambda tx: tx.change("save_head", *head))  # noqa: B023
            async for some in self._pages("whole_standings", (old_id, partition)):
                await write(partial(_copy, "standings", [(*head[:2], *row) for row in some]))
        return events

    async def _results(
        self, leaderboard_ids: dict[int, int], board_ids: dict[int, int], now: int
    ) -> Work[None]:
        """Notices join the end of the cluster's feed, so that no cursor has passed them."""
        notices = [row for row in await self._rows("whole_notices") if row[2] in leaderboard_ids]
        revisions = [row for row in await self._rows("whole_revisions") if row[0] in board_ids]
        webhooks, deliveries = await self._rows("webhooks"), await self._rows("whole_deliveries")
        erasures = await self._rows("erasures_since", 0)

        def insert(tx: Transaction) -> None:
            numbers = {row[0]: new for new, row in enumerate(notices, next_number(tx, now))}
            moved = [(numbers[n], id, leaderboard_ids[of], *rest) for n, id, of, *rest in notices]
            waiting = [(to, numbers[n], *rest) for to, n, *rest in deliveries if n in numbers]
            _copy("notices", moved, tx)
            _copy("deliveries", waiting, tx)
            _copy("revisions", [(board_ids[id], *rest) for id, *rest in revisions], tx)
            _insert_each("insert_webhook", webhooks, tx)
            _insert_each("save_erasure", [(*row, tx.tick) for row in erasures], tx)

        return insert

    async def _copy_players(self, write: Run) -> None:
        """A profile that the cluster already has stands."""
        await write(partial(_insert_each, "insert_mark_key", await self._rows("mark_keys")))
        for reading, writing, start in (
            ("whole_profiles", "adopt_profiles", (b"",)),
            ("whole_friendships", "insert_friendships", (b"", b"")),
            ("whole_merges", "adopt_merges", (b"",)),
            ("whole_marks", "adopt_marks", (b"", "", b"")),
        ):
            async for some in self._pages(reading, (), start):
                await write(partial(_bulk, writing, some))
        async for some in self._pages("whole_audit", (), (0,)):
            await write(partial(_insert_each, "insert_audit", [row[1:] for row in some]))

    async def _copy_suspects(self, writes: list[Run]) -> None:
        """The leader's copy may pass their numbers before they are committed."""
        async for some in self._pages("whole_marks", (), (b"", "", b"")):
            digests = [row[:1] for row in some if row[1] != ERASED_EVENT]
            for write in writes if digests else ():
                await write(partial(_bulk, "insert_suspects", digests))

    async def _pages(
        self, statement: str, where: Row, after: Row = (b"",)
    ) -> AsyncIterator[list[Row]]:
        """A statement's rows begin with the key that it goes on `after`."""
        while some := await self._rows(statement, *where, *after, _ROWS_PER_STEP):
            yield some
            after = some[-1][: len(after)]

    async def _rows(self, statement: str, *values: object) -> list[Row]:
        return await self._source.read(lambda tx: tx.rows(statement, *values))


def _insert_leaderboard(
    old: Leaderboard,
    id: int,
    servers: list[int],
    boards: list[Row],
    board_ids: dict[int, int],
    plans: list[Row],
    tx: Transaction,
) -> None:
    rules, lists = rows.rules_json(old.rules), map(json.dumps, (old.rollovers, servers))
    _copy(
        "leaderboards",
        [(id, old.name, old.incarnation, rules, old.created_at, *lists, tx.tick, "{}")],
        tx,
    )
    rows.save_amendments(tx, id, old.amendments)
    for board_id, _, *fields in boards:
        tx.change("adopt_board", board_ids[board_id], id, *fields, tx.tick)
    _copy("plans", [(id, *plan) for plan in plans], tx)


def _bulk(statement: str, some: list[Row], tx: Transaction, where: Row = ()) -> None:
    tx.bulk(statement, [value for row in some for value in row], len(some[0]), *where)


def _insert_each(statement: str, some: list[Row], tx: Transaction) -> None:
    for row in some:
        tx.rows(statement, *row)


def _new_ids(table: str, count: int, tx: Transaction) -> list[int]:
    return [id for (id,) in tx.rows("new_ids", table, count)]


def _copy(table: str, records: list[Row], tx: Transaction) -> None:
    """Each record has all the table's columns, in order."""
    connection = cast(PostgresTransaction, tx).connection
    await_(connection.copy_records_to_table(table, records=records))
