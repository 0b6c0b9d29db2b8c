"""What only the ledger on SQLite has: its backlog, and its file."""

import asyncio
import itertools
import random
import shutil
from collections import Counter
from contextlib import closing

import apsw
import pytest

from rankband.errors import FailedPrecondition, Unavailable
from rankband.ledger import Ledger
from rankband.ledger.sqlite import backlog, lookup_threads, memtable
from rankband.ledger.sqlite.database import SqliteDatabase

from support.harness import eventually
from support.ledgers import Book


class SqliteBook(Book):
    async def at(self, path):
        self.path, self.database = path, SqliteDatabase(path)
        return await self.open(Ledger([self.database]))

    async def after_a_crash(self, folder):
        folder.mkdir()
        for path in self.path.parent.glob(f"{self.path.name}*"):
            shutil.copy(path, folder)
        return await SqliteBook().at(folder / self.path.name)

    def sql(self, statement):
        return self.database._writer.connection.execute(statement).fetchall()


@pytest.fixture
async def book(tmp_path):
    book = await SqliteBook().at(tmp_path / "ledger")
    yield book
    await book.ledger.close()


async def test_commits_are_synced_to_disk(book):
    assert book.sql("PRAGMA journal_mode; PRAGMA synchronous; PRAGMA fullfsync") == [
        ("wal",),
        (2,),
        (1,),
    ]


@pytest.mark.parametrize("mishap", ["a snapshot", "a crash"])
async def test_a_scrub_that_is_put_off_is_made_up(book, tmp_path, mishap):
    def is_gone():
        files = book.path.parent.glob("ledger*")
        return not any(b"secret-id" in path.read_bytes() for path in files)

    async with book.database.snapshot() as read:
        await read(lambda tx: tx.rows("feed_state"))
        await book.database.write(lambda tx: tx.change("append_backlog", b"secret-id"))
        await book.database.write(lambda tx: tx.change("trim_backlog", 2**62))
        await book.database.scrub()
        assert not is_gone()
        if mishap == "a crash":
            book = await book.after_a_crash(tmp_path / "copy")
    await eventually(is_gone)
    if mishap == "a crash":
        await book.ledger.close()


async def test_a_board_that_is_being_sent_in_order_holds_up_no_checkpoint(book):
    await book.commit(("a", "m", 3), ("b", "m", 2), ("c", "m", 1))
    async with book.ledger.standings.snapshot(*book.where) as snapshot:
        chunks = snapshot.best_first(1)
        sent = [await anext(chunks)]
        await book.commit(("c", "later", 10), ("d", "later", 10))
        assert await book.scores() == {"a": 3, "b": 2, "c": 11, "d": 10}
        await book.database.scrub()
        assert book.path.with_name(f"{book.path.name}-wal").stat().st_size == 0
        sent += [chunk async for chunk in chunks]
    assert [chunk.joined_players for chunk in sent] == [b"a", b"b", b"c"]


async def test_a_crash_at_any_point_of_a_merge_loses_and_repeats_nothing(
    book, monkeypatch, tmp_path
):
    monkeypatch.setattr(backlog, "_ROWS_BEFORE_MERGING", 150)
    monkeypatch.setattr(backlog, "ROWS_PER_STATEMENT", 8)
    chance, sent, mid_merge = random.Random(5), {}, 0
    for step in range(60):
        events = [(f"p{chance.randrange(200)}", f"m{chance.randrange(4)}", 1) for _ in range(20)]
        for one, outcome in zip(events, (await book.commit(*events)).outcomes, strict=True):
            assert outcome[0] == (one in sent)
            sent[one] = None
        mid_merge += bool(book.database._backlog._merging)
        if step % 3 == 0:
            survivor = await book.after_a_crash(tmp_path / f"crash-{step}")
            assert all(outcome[0] for outcome in (await survivor.commit(*sent)).outcomes)
            assert await survivor.scores() == Counter(player for player, _, _ in sent)
            await survivor.ledger.close()
    assert mid_merge > 10
    assert book.sql("SELECT count(*) FROM backlog")[0][0] < 40


@pytest.mark.parametrize(("blocks_read", "threads"), [(0, 1), (100, 4)])
async def test_lookups_beside_a_merge_miss_nothing_that_it_moves(
    book, monkeypatch, blocks_read, threads
):
    monkeypatch.setattr(backlog, "_ROWS_BEFORE_MERGING", 60)
    monkeypatch.setattr(backlog, "ROWS_PER_STATEMENT", 4)
    monkeypatch.setattr(lookup_threads, "_KEYS_WORTH_A_THREAD", 1)
    monkeypatch.setattr(lookup_threads, "_KEYS_WORTH_A_THREAD_FROM_DISK", 2)
    monkeypatch.setattr(lookup_threads, "_blocks_read", itertools.count(0, blocks_read).__next__)
    chance, sent, ours, beside = random.Random(6), set(), book.database._backlog._lookups, []
    start = ours._start
    monkeypatch.setattr(ours, "_start", lambda n, work: beside.append(n) or start(n, work))

    def some():
        return [(f"p{chance.randrange(150)}", f"m{chance.randrange(9)}", 1) for _ in range(12)]

    for _ in range(40):
        # These share a transaction, whose merging the other connection does not see.
        calls = [some() for _ in range(chance.randint(1, 6))]
        commits = await asyncio.gather(*(book.commit(*events) for events in calls))
        for events, commit in zip(calls, commits, strict=True):
            for one, outcome in zip(events, commit.outcomes, strict=True):
                assert outcome[0] == (one in sent)
                sent.add(one)
    assert len(beside) > 20
    assert len(set(beside)) == threads
    assert await book.scores() == Counter(player for player, _, _ in sent)


def test_a_lot_gives_each_key_once_and_in_order(monkeypatch):
    monkeypatch.setattr(memtable, "_KEYS_PER_RUN", 20)
    monkeypatch.setattr(memtable, "_STRIDE", 3)
    chance = random.Random(7)
    for commits in range(40):
        rows, expected = memtable.Memtable(), {}
        for number in range(commits):
            some = {chance.randbytes(2)[: chance.randint(1, 2)]: (number,) for _ in range(9)}
            rows.add(some)
            expected |= some
            if chance.random() < 0.3:
                inside = {key: row for key, row in expected.items() if b"A" <= key < b"z"}
                assert dict(rows.between(b"A", b"z")) == inside
        assert list(rows.keys_in_order()) == sorted(expected)
        assert rows.rows == expected


async def test_steady_commits_neither_starve_a_snapshot_nor_merge_in_bursts(book, monkeypatch):
    monkeypatch.setattr(backlog, "_ROWS_BEFORE_MERGING", 1_200)
    monkeypatch.setattr(backlog, "_ROWS_PER_EMPTYING_STEP", 40)
    monkeypatch.setattr(backlog, "ROWS_PER_STATEMENT", 4)
    merge, merged, commits = backlog.Backlog._merge, [], 0

    def counting_merge(*arguments):
        merged.append(merge(*arguments))
        return merged[-1]

    async def commit_steadily():
        nonlocal commits
        for commits in range(150):
            await book.commit(*((f"p{commits}-{n}", "m", 1) for n in range(20)))

    monkeypatch.setattr(backlog.Backlog, "_merge", counting_merge)
    writing = asyncio.create_task(commit_steadily())
    while commits < 3:
        await book.ledger.standings.count(*book.where)
    async with book.ledger.standings.snapshot(book.leaderboard, book.board):
        commits_until_snapshot = commits
    await writing
    assert commits_until_snapshot < 60
    assert max(merged) <= 44
    assert len(await book.scores()) == 150 * 20


async def test_a_commit_that_fails_leaves_no_trace(book):
    await book.commit(("a", "first", 1))
    book.sql(f"PRAGMA max_page_count = {book.sql('PRAGMA page_count')[0][0] + 15}")
    many = [("a", "second", 1)] + [(f"{n:0100}", "m", 1) for n in range(300)]
    with pytest.raises(Unavailable, match="full"):
        await book.commit(*many)
    book.sql("PRAGMA max_page_count = 1000000")
    assert [outcome[0] for outcome in (await book.commit(many[0], ("a", "first", 1))).outcomes] == [
        False,
        True,
    ]
    assert await book.scores() == {"a": 2}


@pytest.mark.parametrize("table", ["standings", "events"])
async def test_a_step_of_purging_does_not_read_what_it_leaves(book, table):
    await book.commit(*((f"p{n}", "m", 1) for n in range(5_000)))
    await book.ledger.servers.flush(book.leaderboard)
    instructions = []
    book.database._writer.connection.set_progress_handler(lambda: bool(instructions.append(1)), 1)

    def step(tx):
        last = tx.value(f"next_{table}_end", 1, 0, b"p3", 10)
        return tx.change(f"purge_{table}", 1, 0, b"p3", last)

    assert await book.database.write(step) == 10
    assert len(instructions) < 1_000


async def test_a_closed_ledger_is_plain_tables(tmp_path):
    book = await SqliteBook().at(tmp_path / "ledger")
    await book.commit(("é", "m", -7))
    await book.ledger.close()
    with closing(apsw.Connection(str(book.path))) as database:
        rows = database.execute("SELECT identity, points FROM events").fetchall()
    assert rows == [("é".encode() + b"\xffm", -7)]


@pytest.mark.parametrize("seed", range(3))
async def test_a_rollback_at_any_point_reloads_nothing_and_loses_nothing(
    book, monkeypatch, tmp_path, seed
):
    monkeypatch.setattr(backlog, "_ROWS_BEFORE_MERGING", 100)
    monkeypatch.setattr(backlog, "ROWS_PER_STATEMENT", 8)
    statements, chance, sent = [], random.Random(seed), {}
    book.database._writer.connection.exec_trace = lambda _, text, __: not statements.append(text)

    def refuse(_):
        raise FailedPrecondition("refused")

    for _ in range(60):
        events = [(f"p{chance.randrange(200)}", f"m{chance.randrange(9)}", 1) for _ in range(20)]
        if chance.random() < 0.4:
            # It shares the commit's transaction, and so takes its rows and its merging with it.
            both = book.commit(*events), after(lambda: book.database.write_partitions(refuse, 1))
            failures = await asyncio.gather(*both, return_exceptions=True)
            assert [type(one) for one in failures] == [FailedPrecondition] * 2
            continue
        for one, outcome in zip(events, (await book.commit(*events)).outcomes, strict=True):
            assert outcome[0] == (one in sent)
            sent[one] = None
    assert not [text for text in statements if "rows FROM backlog" in text]
    survivor = await book.after_a_crash(tmp_path / "crash")
    assert await survivor.scores() == await book.scores() == Counter(p for p, _, _ in sent)
    await survivor.ledger.close()


async def after(start):
    return await start()
