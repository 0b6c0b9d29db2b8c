import asyncio
import random
import shutil
from collections import Counter
from contextlib import closing

import apsw
import pytest

from rankband.errors import NotFound, Unavailable
from rankband.ledger import Ledger, backlog
from rankband.model.changes import START, next_cursor
from rankband.model.rules import complete_rules
from rankband.model.settle import Scope
from rankband.v1 import admin_pb2 as pb


class Book:
    """A ledger with one leaderboard."""

    async def open(self, path):
        self.path, self.ledger = path, Ledger(path)
        await self.ledger.catalog.create(complete_rules(pb.Leaderboard(id="game")), 0)
        changes = await self.ledger.catalog.changes_since(0)
        [self.leaderboard], [self.board] = changes.leaderboards.values(), changes.boards
        return self

    async def commit(self, *events):
        plain = [
            (p.encode(), match.encode(), points, 0, None, 1, Scope()) for p, match, points in events
        ]
        return await self.ledger.commit(self.leaderboard, 0, plain, 1)

    async def scores(self, snapshot=None):
        if snapshot is None:
            async with self.ledger.standings.snapshot(self.leaderboard, self.board) as snapshot:
                return await self.scores(snapshot)
        decode = self.leaderboard.key_format.decode
        return {
            k[16:].decode(): decode(k)[0] async for c in snapshot.chunks() for k in c.sort_keys()
        }

    async def after_a_crash(self, folder):
        folder.mkdir()
        for path in self.path.parent.glob(f"{self.path.name}*"):
            shutil.copy(path, folder)
        return await Book().open(folder / self.path.name)

    def sql(self, statement):
        return self.ledger._database._writer.connection.execute(statement).fetchall()


@pytest.fixture
async def book(tmp_path):
    book = await Book().open(tmp_path / "ledger")
    yield book
    await book.ledger.close()


async def test_commits_are_synced_to_disk(book):
    assert book.sql("PRAGMA journal_mode; PRAGMA synchronous; PRAGMA fullfsync") == [
        ("wal",),
        (2,),
        (1,),
    ]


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
        mid_merge += bool(book.ledger._backlog._merging)
        if step % 3 == 0:
            survivor = await book.after_a_crash(tmp_path / f"crash-{step}")
            assert all(outcome[0] for outcome in (await survivor.commit(*sent)).outcomes)
            assert await survivor.scores() == Counter(player for player, _, _ in sent)
            await survivor.ledger.close()
    assert mid_merge > 10
    assert book.sql("SELECT count(*) FROM backlog")[0][0] < 40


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
        await book.ledger.standings.count(book.board)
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


async def test_a_snapshot_and_the_batches_after_it_make_the_present(book):
    store = book.ledger.standings
    await book.commit(("a", "m1", 1), ("b", "m1", 2))
    async with store.snapshot(book.leaderboard, book.board) as snapshot:
        [change] = (await book.commit(("a", "m2", 5), ("b", "m2", 0), ("c", "m2", 7))).changes
        assert await book.scores() == {"a": 6, "b": 2, "c": 7}
        assert await book.scores(snapshot) == {"a": 1, "b": 2}
    assert await store.batches_after(book.board, 0, snapshot.version) == [change.batch]
    assert [key[16:] for key in change.batch.removed] == [b"a"]
    assert [key[16:] for key in change.batch.added] == [b"a", b"c"]
    assert await store.batches_after(book.board, 0, change.head) == []
    assert await store.batches_after(book.board, 0, next_cursor(START)) is None


async def test_pruning_spares_pinned_boards(book):
    store = book.ledger.standings
    await book.commit(("a", "m", 1))
    await store.prune_batches(2**62, pinned_boards=[book.board.id])
    assert len(await store.batches_after(book.board, 0, START)) == 1
    await store.prune_batches(2**62, pinned_boards=[])
    assert await store.batches_after(book.board, 0, START) is None


async def test_a_deleted_leaderboard_takes_nothing_and_leaves_nothing(book):
    await book.commit(("a", "m", 1))
    await book.ledger.catalog.delete("game", force=True)
    with pytest.raises(NotFound):
        await book.commit(("b", "m", 1))
    await book.ledger.boards.remove(book.board)
    await book.ledger.catalog.purge(book.leaderboard)
    for table in ("events", "standings", "backlog", "boards", "heads", "partitions"):
        assert book.sql(f"SELECT * FROM {table}") == []


@pytest.mark.parametrize("statement", ["purge_standings", "purge_events"])
async def test_a_step_of_purging_does_not_read_what_it_leaves(book, statement):
    await book.commit(*((f"p{n}", "m", 1) for n in range(5_000)))
    await book.ledger._backlog.empty()
    database, instructions = book.ledger._database, []
    database._writer.connection.set_progress_handler(lambda: bool(instructions.append(1)), 1)
    assert await database.write(lambda tx: tx.change(statement, 1, 10)) == 10
    assert len(instructions) < 1_000


async def test_a_closed_ledger_is_plain_tables(tmp_path):
    book = await Book().open(tmp_path / "ledger")
    await book.commit(("é", "m", -7))
    await book.ledger.close()
    with closing(apsw.Connection(str(book.path))) as database:
        rows = database.execute("SELECT identity, points FROM events").fetchall()
    assert rows == [("é".encode() + b"\xffm", -7)]
