"""One suite for the ledger on SQLite, on one PostgreSQL server, and on two."""

import asyncio
import random
from contextlib import AsyncExitStack

import pytest

from rankband.clock import SECOND_US
from rankband.errors import FailedPrecondition, NotFound, Unavailable
from rankband.ledger import Ledger, standings
from rankband.ledger import servers as ledger_servers
from rankband.ledger.postgres.setup import open_postgres
from rankband.ledger.sqlite.database import SqliteDatabase
from rankband.model.changes import START, next_cursor
from rankband.model.periods import closing_time

from support.harness import micros, rows_in
from support.ledgers import Book
from support.marks import long_unless
from support.servers import PASSWORD

PLAYERS = [f"p{n}" for n in range(40)]


@pytest.fixture(params=[0, 1, 2], ids=["SQLite", "PostgreSQL", "two PostgreSQL servers"])
async def ledger(request, servers, tmp_path):
    async with AsyncExitStack() as stack:
        postgres = [await servers.shared("postgres", n) for n in range(request.param)]
        urls = [await stack.enter_async_context(servers.empty_database(one)) for one in postgres]
        ledger = (
            await open_postgres(urls, PASSWORD)
            if urls
            else Ledger([SqliteDatabase(tmp_path / "l")])
        )
        yield ledger
        await ledger.close()


async def prune(book, pinned_boards=()):
    for server in range(len(book.ledger.servers.all)):
        await book.ledger.standings.prune_batches(server, 2**62, pinned_boards)


async def test_a_snapshot_and_the_batches_after_it_make_the_present(ledger):
    book, store = await Book().open(ledger), ledger.standings
    await book.commit(("a", "m1", 1), ("b", "m1", 2))
    async with store.snapshot(*book.where) as snapshot:
        [change] = (await book.commit(("a", "m2", 5), ("b", "m2", 0), ("c", "m2", 7))).changes
        assert await book.scores() == {"a": 6, "b": 2, "c": 7}
        assert await book.scores(snapshot) == {"a": 1, "b": 2}
    assert await store.batches_after(*book.where, 0, snapshot.version) == [change.batch]
    assert [key[16:] for key in change.batch.removed] == [b"a"]
    assert [key[16:] for key in change.batch.added] == [b"a", b"c"]
    assert await store.batches_after(*book.where, 0, change.head) == []
    assert await store.batches_after(*book.where, 0, next_cursor(START)) == []


async def test_batches_are_read_a_bounded_amount_at_a_time(ledger, monkeypatch):
    monkeypatch.setattr(standings, "_BATCH_BYTES_PER_READ", 60)
    book = await Book().open(ledger)
    made = [(await book.commit((player, "m", 1))).changes[0].batch for player in PLAYERS[:9]]
    assert await ledger.standings.batches_after(*book.where, 0, made[1].cursor) == made[2:5]


async def test_racing_commits_count_each_event_once(ledger):
    book = await Book().open(ledger, partitions=4)
    events = [(player, f"m{n}", n) for player in PLAYERS[:8] for n in range(5)]
    commits = await asyncio.gather(*(book.commit(one) for one in events * 3))
    assert [commit.outcomes[0][0] for commit in commits].count(False) == len(events)
    assert await book.scores() == dict.fromkeys(PLAYERS[:8], 10)
    assert set(book.leaderboard.servers) == set(range(len(ledger.servers.all)))


@pytest.mark.parametrize("size", [1, 7, 1000])
async def test_a_board_comes_best_first_with_ids_sorted_as_bytes(ledger, size):
    book, chance = await Book().open(ledger, partitions=5), random.Random(size)
    for player in [*PLAYERS, "a", "B", "a\0", "é", "e", "Z", "_"]:
        await book.commit((player, "m", chance.randrange(2)))
    async with ledger.standings.snapshot(*book.where) as snapshot:
        keys = sorted([key async for chunk in snapshot.chunks() for key in chunk.sort_keys()])
        chunks = [chunk.sort_keys() async for chunk in snapshot.best_first(size)]
    assert len(keys) == snapshot.players == 47
    assert chunks == [keys[first : first + size] for first in range(0, 47, size)]


async def test_the_feed_misses_no_head_however_commits_overlap(ledger):
    book, known = await Book().open(ledger, partitions=8), {}

    async def follow():
        for server in range(len(ledger.servers.all)):
            heads, _ = await book.catalog.new_heads(server)
            known.update({head.partition: head.cursor for head in heads})

    for round in range(5):
        writing = asyncio.gather(*(book.commit((player, f"m{round}", 1)) for player in PLAYERS))
        while not writing.done():
            await follow()
        await follow()
        assert b"".join(known[n] for n in range(8)) == await ledger.standings.version(*book.where)
    assert [changes.whole for changes in book.changes].count(True) == 1


async def test_every_partition_has_the_end_of_a_season_at_once(ledger):
    book = await Book().open(ledger, partitions=4, periods=["PERIOD_SEASON"])

    async def seasons(match, now):
        commits = [await book.commit((player, match, 1), now=now) for player in PLAYERS]
        return {period for commit in commits for period, _, _ in commit.outcomes[0][1].slots}

    assert await seasons("before", 5_000) == {"season-1"}
    # By clocks that are behind the last stamps.
    await ledger.catalog.end_period(
        book.leaderboard, book.leaderboard.calendar.named("season-1"), 9
    )
    assert await seasons("after", 10) == {"season-2"}


async def test_no_partition_takes_an_event_once_its_board_is_sealed(ledger):
    noon, late = micros("2026-08-03T12:00Z"), micros("2026-08-04T00:16Z")
    book = await Book().open(ledger, partitions=4, periods=["PERIOD_DAILY"])
    [board] = {(await book.commit((p, "m1", 1), now=noon)).changes[0].update.board for p in PLAYERS}
    await ledger.servers.edit(lambda tx: [tx.change("save_alive_at", n, late) for n in range(2)])
    sealed = await ledger.boards.seal(book.leaderboard, board, late)
    version = await ledger.standings.version(book.leaderboard, board)
    for player in PLAYERS:
        # From a router whose clock still says noon.
        await book.commit((player, "m2", 1), now=noon)
    assert await ledger.boards.publish(book.leaderboard, sealed, START * 4, 0) is None
    assert await ledger.boards.publish(book.leaderboard, sealed, version, 0)


def test_outages_that_overlap_pause_the_grace_once():
    hour = 3600 * SECOND_US
    assert closing_time(0, 5 * hour, [(hour, 3 * hour), (2 * hour, 4 * hour)]) == 8 * hour


async def test_pruning_spares_pinned_boards(ledger):
    book = await Book().open(ledger)
    await book.commit(("a", "m", 1))
    await prune(book, pinned_boards=[book.board.id])
    assert len(await ledger.standings.batches_after(*book.where, 0, START)) == 1
    await prune(book)
    assert await ledger.standings.batches_after(*book.where, 0, START) == []


async def test_pruning_deletes_few_bytes_at_a_time_and_ends(ledger, monkeypatch):
    book, left = await Book().open(ledger), []
    for number in range(5):
        await book.commit(("a", f"m{number}", 1))
    database = ledger.servers.of(book.leaderboard, 0)
    write = database.write

    async def write_and_count(work):
        await write(work)
        left.append(await database.read(lambda tx: tx.value("count_batches", book.board.id, 0)))

    monkeypatch.setattr(standings, "_BATCH_BYTES_PER_DELETE", 1)
    monkeypatch.setattr(database, "write", write_and_count)
    await prune(book, pinned_boards=[book.board.id])
    assert left == []
    await prune(book)
    assert left == [4, 3, 2, 1, 0]


async def test_records_change_one_at_a_time_and_reach_the_feed(ledger):
    book = await Book().open(ledger)
    await asyncio.gather(
        *(ledger.records.update("n", lambda old: (old or b"") + b"x") for _ in range(20))
    )
    await book.catalog.refresh()
    assert book.changes[-1].records["n"].value == b"x" * 20
    await ledger.catalog.delete(book.leaderboard, force=False)
    with pytest.raises(Unavailable, match="deleted"):
        await ledger.records.update("n", lambda _: None, while_indexed=book.board.id)


@pytest.mark.parametrize("player", PLAYERS[:6])
@long_unless(lambda player: player in PLAYERS[:3])
async def test_a_score_on_any_partition_keeps_a_delete_from_going_through(ledger, player):
    book = await Book().open(ledger, partitions=2)
    await book.commit((player, "m", 1))
    with pytest.raises(FailedPrecondition, match="holds scores"):
        await ledger.catalog.delete(book.leaderboard, force=False)


async def test_a_deleted_leaderboard_takes_nothing_and_leaves_nothing(ledger, monkeypatch):
    monkeypatch.setattr(ledger_servers, "ROWS_PER_DELETE", 3)
    book = await Book().open(ledger, partitions=3)
    for player in PLAYERS:
        await book.commit((player, "m", 1))
    assert await ledger.catalog.remains_of(book.leaderboard.id) is None
    await ledger.catalog.delete(book.leaderboard, force=True)
    for player in PLAYERS:
        with pytest.raises(NotFound):
            await book.commit((player, "late", 1))
    deleted = await ledger.catalog.remains_of(book.leaderboard.id)
    await ledger.boards.remove(deleted, book.board)
    await ledger.catalog.purge(deleted)
    for table in ("events", "standings", "boards", "heads", "partitions"):
        assert await rows_in(ledger, table) == []
