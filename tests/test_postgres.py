"""What only the ledger on PostgreSQL has: several processes, several servers, and their faults."""

import asyncio
from contextlib import AsyncExitStack

import asyncpg
import pytest

from rankband.errors import FailedPrecondition, Unavailable
from rankband.ledger import postgres, postgres_setup
from rankband.ledger.postgres_setup import open_postgres

from harness import paused
from ledgers import Book
from servers import PASSWORD, new_database, sql, url_of


@pytest.fixture
async def opened():
    async with AsyncExitStack() as stack:

        async def opened(urls, password=PASSWORD, **options):
            ledger = await open_postgres(urls, password, **options)
            stack.push_async_callback(ledger.close)
            return ledger

        yield opened


@pytest.fixture
async def urls(servers):
    return [await new_database(await servers.shared("postgres", n)) for n in range(2)]


async def test_processes_that_start_together_make_one_ledger(opened, urls):
    ledgers = await asyncio.gather(*(opened(urls) for _ in range(4)))
    assert len({ledger.id for ledger in ledgers}) == 1


async def test_a_migration_runs_once_and_a_newer_schema_is_refused(opened, urls, monkeypatch):
    book = await Book().open(await opened(urls))
    await book.commit(("a", "m", 1))
    with monkeypatch.context() as patch:
        later = [*postgres_setup._MIGRATIONS, "ALTER TABLE events ADD COLUMN more text"]
        patch.setattr(postgres_setup, "_MIGRATIONS", later)
        with pytest.raises(Unavailable, match="a coordinator migrates it"):
            await opened(urls, migrate=False)
        for _ in range(2):
            assert await (await Book().open(await opened(urls))).scores() == {"a": 1}
    for url in urls:
        assert await sql(url, "SELECT count(more) FROM events") == [(0,)]
    with pytest.raises(FailedPrecondition, match="upgrade Rankband"):
        await opened(urls)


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
        await ledger.servers.home.read(
            lambda tx: postgres_setup._ask(tx, "SHOW synchronous_commit")
        )
        == "on"
    )
    async with servers.own("postgres", more={"fsync": "off"}) as reckless:
        with pytest.raises(FailedPrecondition, match="fsync off"):
            await opened([url_of(reckless)])


@pytest.mark.parametrize("server_times_out", [True, False])
async def test_a_paused_router_loses_the_head_lock(opened, urls, server_times_out):
    """The second case stands for a pause within a message, which the server's time-out misses."""
    book = await Book().open(await opened(urls))
    settings = dict(postgres._SETTINGS)
    if not server_times_out:
        del settings["idle_in_transaction_session_timeout"]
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
    monkeypatch.setattr(postgres, "_STATEMENT_SECONDS", 1)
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
