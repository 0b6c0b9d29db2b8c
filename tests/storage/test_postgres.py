"""What only the ledger on PostgreSQL has: several processes, several servers, and their faults."""

import asyncio
from contextlib import asynccontextmanager
from importlib.resources import files

import asyncpg
import greenback
import pytest

from rankband.errors import FailedPrecondition, NotFound, Unavailable
from rankband.ledger.catalog.feed import Catalog
from rankband.ledger.database import statements_of
from rankband.ledger.postgres import database, setup
from rankband.model.completion import complete_rules
from rankband.model.events import Event
from rankband.v1 import admin_pb2 as pb

from support.clusters import cluster
from support.harness import eventually, paused, rows_in
from support.ledgers import Book
from support.servers import PASSWORD, new_database, sql, url_of


async def test_processes_that_start_together_make_one_ledger(opened, urls):
    ledgers = await asyncio.gather(*(opened(urls) for _ in range(4)))
    assert len({ledger.id for ledger in ledgers}) == 1


async def test_a_migration_runs_once_and_a_newer_schema_is_refused(opened, urls, monkeypatch):
    book = await Book().open(await opened(urls))
    await book.commit(("a", "m", 1))
    with monkeypatch.context() as patch:
        later = [*setup._MIGRATIONS, "ALTER TABLE events ADD COLUMN more text"]
        patch.setattr(setup, "_MIGRATIONS", later)
        with pytest.raises(Unavailable, match="a coordinator migrates it"):
            await opened(urls, migrate=False)
        for _ in range(2):
            assert await (await Book().open(await opened(urls))).scores() == {"a": 1}
    with pytest.raises((Unavailable, FailedPrecondition)):
        await book.commit(("a", "of the release before", 1))
    for url in urls:
        assert await sql(url, "SELECT count(more) FROM events") == [(0,)]
    with pytest.raises(FailedPrecondition, match="upgrade Rankband"):
        await opened(urls)


async def test_a_migration_waits_for_an_older_release_that_it_cannot_disconnect(
    opened, urls, monkeypatch
):
    await opened(urls)
    await sql(urls[0], f"CREATE ROLE older LOGIN PASSWORD '{PASSWORD}'")
    settings = {"application_name": "rankband"}
    older = await asyncpg.connect(
        urls[0], user="older", password=PASSWORD, server_settings=settings
    )
    monkeypatch.setattr(setup, "_MIGRATIONS", [*setup._MIGRATIONS, "SELECT 1"])
    with pytest.raises(FailedPrecondition, match="as the role 'older'; stop its routers"):
        await opened(urls)
    assert await sql(urls[0], "SELECT version FROM format") == [(len(setup._MIGRATIONS) - 1,)]
    await older.close()
    await opened(urls)
    assert await sql(urls[0], "SELECT version FROM format") == [(len(setup._MIGRATIONS),)]


async def test_servers_that_are_not_the_ledgers_are_refused(opened, urls, servers):
    await opened(urls)
    empty, foreign = [await new_database(await servers.shared("postgres")) for _ in range(2)]
    await opened([foreign])
    for given, complaint in [
        (urls[:1], "lists 1 of the ledger's 2 servers"),
        (urls[::-1], "server 2 in place 1"),
        ([*urls, urls[0]], "server 1 in place 3"),
        ([urls[0], empty], "has lost its data"),
        ([urls[0], foreign], "another ledger"),
        ([empty, urls[1]], "another ledger"),
        ([urls[0] + "_typo"], "does not exist"),
    ]:
        with pytest.raises(FailedPrecondition, match=complaint):
            await opened(given)
    with pytest.raises(FailedPrecondition, match="password"):
        await opened(urls, "wrong")


async def test_a_server_can_be_added(opened, urls):
    before = await Book().open(await opened(urls[:1]), partitions=2)
    await before.commit(("a", "m", 1))
    after = await Book().open(await opened(urls), partitions=2)
    assert (after.leaderboard.servers, await after.scores()) == ([0, 0], {"a": 1})


async def test_commits_are_synced_whatever_the_servers_default(opened, urls, servers):
    await sql(urls[0], f"ALTER DATABASE {urls[0].split('/')[-1]} SET synchronous_commit = off")
    ledger = await opened(urls)
    assert (
        await ledger.servers.home.read(lambda tx: setup._ask(tx, "SHOW synchronous_commit")) == "on"
    )
    async with servers.own("postgres", more={"fsync": "off"}) as reckless:
        with pytest.raises(FailedPrecondition, match="fsync off"):
            await opened([url_of(reckless)])


@pytest.mark.parametrize("server_times_out", [True, False])
async def test_a_paused_router_loses_the_head_lock(opened, urls, server_times_out):
    """The second case stands for a pause within a message, which the server's time-out misses."""
    book = await Book().open(await opened(urls))
    settings = {"application_name": "rankband", "search_path": "rankband"}
    if server_times_out:
        settings["idle_in_transaction_session_timeout"] = f"{database.STALL_SECONDS}s"
    holder = await asyncpg.connect(urls[0], password=PASSWORD, server_settings=settings)
    await holder.execute("BEGIN; UPDATE partitions SET last_stamp = 99")
    await book.commit(("a", "m", 1))
    with pytest.raises((asyncpg.InterfaceError, asyncpg.PostgresError)):
        await holder.execute("COMMIT")
    assert await book.scores() == {"a": 1}


async def test_a_leader_that_has_been_replaced_can_change_nothing(opened, urls):
    old, new = await opened(urls), await opened(urls)
    book = await Book().open(await opened(urls), partitions=2)
    for player in "abcdef":
        await book.commit((player, "m", 1))
    await old.begin_term()
    await old.boards.confirm(book.board)
    await new.begin_term()
    for change in (
        lambda: old.boards.purge_standings(*book.where),
        lambda: old.boards.confirm(book.board),
        lambda: old.standings.prune_batches(1, 2**62, []),
    ):
        with pytest.raises(Unavailable, match="another coordinator"):
            await change()
    assert (old.is_deposed, new.is_deposed, len(await book.scores())) == (True, False, 6)


async def test_one_server_out_stops_only_its_own_partitions(opened, servers, monkeypatch):
    monkeypatch.setattr(database, "_STATEMENT_SECONDS", 1)
    async with servers.own("postgres") as second:
        urls = [await new_database(await servers.shared("postgres")), url_of(second)]
        book = await Book().open(await opened(urls), partitions=2)
        assert [book.leaderboard.partition_of(player) for player in (b"d", b"a")] == [0, 1]
        await book.commit(("a", "m1", 1))
        with paused(second):
            await book.commit(("d", "m1", 1))
            with pytest.raises(Unavailable, match="ledger server 2 failed: it does not answer"):
                await book.commit(("a", "m2", 1))
        second.kill()
        late_starter = await Book().open(await opened(urls), partitions=2)
        await late_starter.commit(("d", "m2", 1))
        await second.restart()
        await late_starter.commit(("a", "m2", 1))
        assert await book.scores() == {"a": 2, "d": 2}


@asynccontextmanager
async def session(url, statements):
    connection = await asyncpg.connect(url, password=PASSWORD)
    try:
        await connection.execute(statements)
        yield connection
    finally:
        await connection.close()


@pytest.fixture(scope="module")
async def site(servers, tmp_path_factory):
    how = {"postgres": {"more": {"max_prepared_transactions": 1}}}
    async with cluster(servers, tmp_path_factory.mktemp("data"), nodes=2, how=how) as site:
        yield site


@pytest.mark.parametrize("where", ["another database", "ours", "prepared"])
async def test_an_open_transaction_holds_up_neither_pruning_nor_the_feed(site, where):
    url = site.urls[0] if where == "ours" else url_of(site.postgres[0])
    end = "; PREPARE TRANSACTION 'forgotten'" if where == "prepared" else ""
    catalog = Catalog(site.ledger.servers, lambda _: None)
    async with session(url, f"BEGIN; SELECT pg_current_xact_id(){end}") as other:
        try:
            await catalog.refresh()
            await (await site.api.create(partitions=2)).fill(20)
            await site.let_the_leader_work()
            assert (await catalog.new_heads(0))[0]
            moved_since, _ = await catalog.new_heads(0)
            assert moved_since == []

            async def is_pruned():
                # A board keeps its batches while the leader is at work on it.
                await site.prune()
                return await rows_in(site.ledger, "batches") == []

            await eventually(is_pruned)
        finally:
            await other.execute("ROLLBACK PREPARED 'forgotten'" if end else "ROLLBACK")


async def test_the_feed_has_a_head_whose_commit_was_overtaken(opened, urls):
    book = await Book().open(await opened(urls[:1]))
    late = "INSERT INTO rankband.heads VALUES (99, 0, '', 0, pg_current_xact_id()::text::bigint)"
    async with session(urls[0], f"BEGIN; {late}") as slow:
        await book.commit(("a", "m", 1))
        assert [len((await book.catalog.new_heads(0))[0]) for _ in range(2)] == [1, 0]
        await slow.execute("COMMIT")
    assert [head.board_id for head in (await book.catalog.new_heads(0))[0]] == [99]


@pytest.mark.parametrize(
    "inherited",
    [
        {"statement_timeout": "100ms"},
        {"idle_session_timeout": "100ms", "transaction_timeout": "100ms"},
        {"default_transaction_read_only": "on"},
        {"standard_conforming_strings": "off", "bytea_output": "escape"},
    ],
    ids=" ".join,
)
async def test_inherited_settings_change_nothing(opened, servers, inherited):
    url = await new_database(server := await servers.shared("postgres"))
    known = {name for (name,) in await sql(url, "SELECT name FROM pg_settings")}
    for name in inherited.keys() & known:
        change = f"ALTER DATABASE {url.split('/')[-1]} SET {name} = '{inherited[name]}'"
        await sql(url_of(server), change)
    book = await Book().open(await opened([url]))
    await book.commit(("a", "m", 1), ("b", "m", 2))
    home = book.ledger.servers.home
    first_session = await home.read(session_id)
    async with home.snapshot() as read:
        await read(lambda tx: setup._ask(tx, "SELECT pg_sleep(0.2)"))
    assert (await book.scores(), await home.read(session_id)) == ({"a": 1, "b": 2}, first_session)


def session_id(tx):
    return setup._ask(tx, "SELECT pg_backend_pid()")


async def test_a_refusal_rolls_back_and_keeps_its_connection(opened, urls):
    home = (await opened(urls[:1])).servers.home

    def refuse(tx):
        raise NotFound(str(tx.tick))

    before = await home.read(session_id), await home.read(lambda tx: tx.value("tick"))
    with pytest.raises(NotFound):
        await home.write(refuse)
    assert (await home.read(session_id), await home.read(lambda tx: tx.value("tick"))) == before


@asynccontextmanager
async def waiting(calls):
    """None of the calls may end in here, so what does end has not waited for them."""
    tasks = [asyncio.ensure_future(call) for call in calls]
    try:
        await asyncio.sleep(0.3)
        yield
        assert not any(task.done() for task in tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


@pytest.mark.parametrize("kinds", [["read", "write"], ["scan"]], ids=" ".join)
async def test_slow_callers_hold_up_neither_commits_nor_the_feed(site, kinds):
    board = await (await site.api.create(partitions=2)).fill(5)
    await site.let_the_leader_work()
    databases = site.ledger.servers.all

    def slow(_):
        greenback.await_(asyncio.Future())

    calls = [getattr(one, kind)(slow) for one in databases for kind in kinds for _ in range(10)]
    async with waiting(calls):
        # Long enough for an answer to be stale, and for commits to read the catalog and edit it.
        await asyncio.sleep(1)
        for player in "ad":
            await board.submit(player, 9)
        page = await board.top()
        assert (len(page.entries), page.board.stale) == (7, False)
        if kinds == ["scan"]:
            assert await databases[0].read(session_id)


async def test_callers_that_refresh_together_share_a_read(opened, urls):
    book = await Book().open(await opened(urls[:1]))
    book.changes.clear()
    await asyncio.gather(*(book.catalog.refresh() for _ in range(100)))
    assert len(book.changes) == 2


@pytest.mark.parametrize("locked", [1, 16])
async def test_callers_that_wait_for_locks_leave_connections_for_others(opened, urls, locked):
    book = await Book().open(await opened(urls[:1]), partitions=16)
    await book.ledger.catalog.create(complete_rules(pb.Leaderboard(id="other")), 0)
    await book.catalog.refresh()
    other, of = book.catalog.named("other"), book.leaderboard.partition_of
    players = [f"p{n}" for n in range(300)]
    held_up = [one for one in players if of(one.encode()) < locked][:30]
    lock = f"SELECT FROM rankband.partitions WHERE leaderboard = 1 AND partition < {locked}"
    async with (
        session(urls[0], f"BEGIN; {lock} FOR UPDATE"),
        waiting(book.commit((player, "m", 1)) for player in held_up),
    ):
        await book.ledger.commit(other, 0, [Event(b"a", b"m", 1, 0, None, 1)], 1)
        if locked == 1:
            await book.commit((next(one for one in players if of(one.encode())), "m", 1))
        blocked = "SELECT count(*) FROM pg_locks WHERE NOT granted"
        assert 0 < (await sql(urls[0], blocked))[0][0] <= min(locked, 4)


@pytest.mark.parametrize("dialect", ["postgres", "sqlite"])
def test_no_statement_hides_another(dialect):
    folder = files("rankband.ledger") / "sql"
    sources = [one for at in (folder, folder / dialect) for one in at.iterdir() if one.is_file()]
    assert sum(one.read_text().count("-- name: ") for one in sources) == len(statements_of(dialect))
