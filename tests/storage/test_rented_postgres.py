"""PostgreSQL as hosting companies give it: their URLs, their failovers and their poolers."""

import asyncio
import itertools
import ssl
from contextlib import AsyncExitStack, suppress
from urllib.parse import parse_qsl, urlsplit

import asyncpg
import grpc
import httpx
import pytest

from rankband.errors import FailedPrecondition, InvalidArgument, Unavailable
from rankband.ledger.postgres import database, setup, transaction
from rankband.ledger.postgres.url import parse_url
from rankband.model.events import Event
from rankband_cli.cluster.migrate import move_into_cluster
from rankband_cli.local.servers import free_port

from faults.proxy import Proxy
from support.clusters import cluster
from support.harness import StillClock, event, eventually, paused, running
from support.ledgers import Book
from support.pooler import pooler_before
from support.servers import PASSWORD, new_database, sql, url_of


def url_with(*addresses, database="postgres", options=""):
    return f"postgresql://rankband@{','.join(addresses)}/{database}?{options}"


async def succeeds(call):
    with suppress(grpc.aio.AioRpcError, Unavailable):
        return await call
    return False


@pytest.mark.parametrize(
    ("url", "hosts"),
    [
        ("postgres://u:p%2C@a,b:2/d", ["postgres://u:p%2C@a/d?", "postgres://u:p%2C@b:2/d?"]),
        ("postgres://[::1]:1,[::2]", ["postgres://[::1]:1?", "postgres://[::2]?"]),
        ("postgres://u@/d?host=a,b&port=7", ["postgres://u@a:7/d?", "postgres://u@b:7/d?"]),
        (
            "postgres:///?host=::1,/run&port=1,",
            ["postgres://[::1]:1/?", "postgres://%2Frun:5432/?"],
        ),
        ("postgres:///d?host=%2Frun", ["postgres:///d?host=%2Frun"]),
    ],
)
def test_each_host_of_a_url_is_dialed_by_itself(url, hosts):
    assert parse_url(url).hosts == hosts


@pytest.mark.parametrize(
    ("hosts", "given", "used"), [("a", 30, 30), ("a", 0, 3), ("a,b", 30, 3), ("a,b", 1, 1)]
)
def test_a_silent_host_is_not_waited_for_long_if_there_is_another(hosts, given, used):
    assert parse_url(url_with(hosts, options=f"connect_timeout={given}")).connect_seconds == used


@pytest.mark.parametrize(
    ("given", "used"),
    [
        ("sslrootcert=system", "sslrootcert={system}&sslmode=verify-full"),
        ("sslmode=require&channel_binding=require", "sslmode=verify-full&sslrootcert={system}"),
        ("sslrootcert=ca&channel_binding=require", "sslrootcert=ca&sslmode=verify-full"),
        ("sslmode=require&channel_binding=prefer", "sslmode=require"),
    ],
)
def test_tls_is_never_weaker_than_the_url_asks(given, used):
    [url] = parse_url(url_with("db", options=given)).hosts
    used = used.format(system=ssl.get_default_verify_paths().cafile)
    assert parse_qsl(urlsplit(url).query) == parse_qsl(used)


@pytest.mark.parametrize(
    "options",
    [
        "connect_timeout=s3cret",
        "channel_binding=s3cret",
        "gssencmode=require",
        "sslrootcert=system&sslmode=require",
        "host=a,b,c&port=1,2",
    ],
)
def test_an_option_that_cannot_be_kept_is_refused(options):
    with pytest.raises(InvalidArgument) as caught:
        parse_url(f"postgresql://u:s3cret@/d?{options}")
    assert "s3cret" not in str(caught.value)


async def test_libpqs_usual_options_and_hosts_that_are_down_or_silent(opened, servers):
    server = await servers.shared("postgres")
    name = (await new_database(server)).rpartition("/")[2]
    silent = await Proxy(server).start()
    options = (
        "connect_timeout=600&channel_binding=prefer&keepalives=1&keepalives_idle=30"
        "&gssencmode=disable&target_session_attrs=read-write&application_name=game"
    )
    hosts = silent.address, f"127.0.0.1:{free_port()}", server.address
    with silent.stalled():
        book = await Book().open(await opened([url_with(*hosts, database=name, options=options)]))
        await book.commit(("a", "m", 1))
        assert await book.scores() == {"a": 1}
        # It remembers which host was the primary.
        assert len(silent.links) == 1
        silent.close()


async def test_a_role_that_cannot_write_starts_only_read_only(opened, urls):
    await opened(urls[:1])
    await sql(urls[0], f"CREATE ROLE reader LOGIN PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data")
    url = urls[0].replace("rankband@", "reader@")
    await opened([url], migrate=False)
    await sql(urls[0], "REVOKE EXECUTE ON FUNCTION pg_walfile_name FROM PUBLIC")
    await opened([url.replace("@", f"@127.0.0.1:{free_port()},")], migrate=False)
    with pytest.raises(FailedPrecondition, match="does not let this role write"):
        await opened([url])


@pytest.mark.long
async def test_a_router_that_the_ledger_refuses_is_not_ready(servers, tmp_path):
    async with cluster(servers, tmp_path, nodes=2) as site:

        async def set_format(change):
            await sql(site.urls[0], f"UPDATE format SET version = version + {change}")
            ending = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE"
            await sql(
                site.urls[0], f"{ending} datname = current_database() AND pid != pg_backend_pid()"
            )

        async def readiness_is(wanted):
            async with httpx.AsyncClient(trust_env=False) as http:
                reply = await http.get(f"http://127.0.0.1:{site.http_port}/readyz")
            return reply.is_success == wanted

        await eventually(lambda: readiness_is(True))
        await set_format(1)
        await eventually(lambda: readiness_is(False))
        await set_format(-1)
        await eventually(lambda: readiness_is(True))


@pytest.mark.parametrize("fault", ["killed", "hung", "killed behind a pooler"])
@pytest.mark.long
async def test_a_synchronous_failover_loses_no_acknowledged_write(servers, tmp_path, fault):
    async with (
        servers.with_a_synchronous_standby() as (primary, standby),
        AsyncExitStack() as stack,
    ):
        address = f"{standby.address},{primary.address}"
        if "pooler" in fault:
            route = await Proxy(primary).start()
            stack.callback(route.close)
            pooler = pooler_before(route, tmp_path / "pooler")
            address = (await stack.enter_async_context(pooler)).address
        ledger = {"servers": [url_with(address)]}
        site = await stack.enter_async_context(cluster(servers, tmp_path, nodes=2, ledger=ledger))
        board, acknowledged = await site.api.create(partitions=2), []
        routers = site.api, (await site.add_router()).api

        async def write(name, board):
            for player in (f"{name}-{n}" for n in itertools.count()):
                while player not in acknowledged[-100:] and not stopping:
                    with suppress(grpc.aio.AioRpcError):
                        await board.submit(player, 1, match="only")
                        acknowledged.append(player)
                    await asyncio.sleep(0.02)
                if stopping:
                    return

        async def more_are_acknowledged():
            wanted = len(acknowledged) + 100
            await eventually(lambda: len(acknowledged) >= wanted, 60)

        stopping = False
        async with asyncio.TaskGroup() as writers:
            for number, api in enumerate(routers * 2):
                writers.create_task(write(f"w{number}", board.through(api)))
            await more_are_acknowledged()
            primary.pause() if fault == "hung" else primary.kill()
            await sql(url_of(standby), "SELECT pg_promote()")
            if "pooler" in fault:
                route.server = standby
                route.close()
                await route.start()
            await more_are_acknowledged()
            # It still takes itself for the primary.
            primary.resume()
            await more_are_acknowledged()
            stopping = True

        async def all_count_once():
            rows = await board.rows()
            return {one.player for one in rows if one.score == 1} >= set(acknowledged)

        await eventually(all_count_once)
        assert await board.problems() == []
        assert (await sql(url_of(standby), "SELECT count(*) FROM events"))[0][0] >= len(
            acknowledged
        )


@pytest.mark.long
async def test_a_primary_that_was_replaced_is_not_used_again(opened, servers, monkeypatch):
    monkeypatch.setattr(database, "_STATEMENT_SECONDS", 1)
    async with servers.with_a_synchronous_standby() as (old, new):
        url = url_with(old.address, new.address, options="connect_timeout=1")
        book = await Book().open(await opened([url]))
        await book.commit(("before", "m", 1))
        await sql(url_of(new), "SELECT pg_promote()")
        # The old one waits for its standby for ever. A retry must not take that write for done.
        with pytest.raises(Unavailable):
            await book.commit(("after", "m", 1))
        await book.commit(("after", "m", 1))
        assert await sql(url_of(new), "SELECT count(*) FROM events") == [(2,)]
        with paused(new):
            for _ in range(2):
                with pytest.raises(Unavailable):
                    await book.scores()
        assert await book.scores() == {"before": 1, "after": 1}
        started_later = await Book().open(await opened([url]))
        assert await started_later.scores() == {"before": 1, "after": 1}


@pytest.mark.long
async def test_a_router_that_met_no_outage_leaves_a_replaced_primary(servers, tmp_path):
    async with servers.with_a_synchronous_standby() as (old, new):
        ledger = {"servers": [url_with(old.address, new.address)]}
        async with cluster(servers, tmp_path, nodes=2, ledger=ledger) as site:
            board = await (await site.api.create()).fill(3)
            reader = board.through((await site.add_router(read_only=True)).api)

            async def staleness_is(wanted):
                return (await reader.top()).board.stale == wanted

            await eventually(lambda: staleness_is(False))
            await sql(url_of(new), "SELECT pg_promote()")
            await asyncio.sleep(1)
            assert await staleness_is(True)
            await eventually(lambda: staleness_is(False), 30)
            await eventually(lambda: succeeds(site.api.create(id="later")), 30)
            assert not (await reader.api.GetTop(board={"leaderboard": "later"})).entries


async def test_a_primary_that_has_lost_its_standby_is_not_taken_for_current(
    opened, servers, monkeypatch
):
    monkeypatch.setattr(transaction, "ANSWER_SECONDS", 0.5)
    waiting = "SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    async with servers.with_a_synchronous_standby() as (primary, standby):
        book = await Book().open(await opened([url_of(primary)]))
        await book.catalog.new_heads(0)
        with paused(standby):
            for _ in range(4):
                with pytest.raises(Unavailable):
                    await book.catalog.new_heads(0)
            assert len(await sql(url_of(primary), waiting)) == 1
        await eventually(lambda: succeeds(book.catalog.new_heads(0)))


@pytest.mark.long
async def test_a_retry_is_not_acknowledged_before_the_standby_has_the_write(
    opened, servers, monkeypatch
):
    """A commit that is cancelled while it waits for the standby is visible on the primary alone."""
    monkeypatch.setattr(database, "_STATEMENT_SECONDS", 1)
    cancel = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    async with servers.with_a_synchronous_standby() as (primary, standby):
        book = await Book().open(await opened([url_of(primary)]))
        await book.commit(("a", "m", 1))
        with paused(standby):
            for feed in (book.catalog, None, book.catalog):
                await book.catalog.refresh()
                late = [Event(b"b", b"m", 1, 0, None, 1)]
                with pytest.raises(Unavailable):
                    await book.ledger.commit(book.leaderboard, 0, late, 1, feed)
                await sql(url_of(primary), cancel)
                await eventually(lambda: sql(url_of(primary), "SELECT FROM events OFFSET 1"))


@pytest.mark.long
async def test_a_cluster_works_behind_a_pooler_and_leaves_it_no_settings(servers, tmp_path):
    async with running(tmp_path / "folder") as embedded:
        moved = await (await embedded.api.create(id="moved")).fill(20)
        rows = await moved.rows()
    server, clock = await servers.shared("postgres"), StillClock("2026-08-03T12:00Z")
    direct = await new_database(server)
    async with pooler_before(server, tmp_path / "pooler") as pooler:
        url = direct.replace(server.address, pooler.address)
        async with cluster(servers, tmp_path, clock, nodes=2, ledger={"servers": [url]}) as site:
            board = await site.api.create(periods=["PERIOD_DAILY"], partitions=4)
            other = board.through((await site.add_router()).api)
            await asyncio.gather(*((board, other)[n % 2].submit(f"p{n}", n) for n in range(1, 41)))
            await board.submit_all([event(f"bulk{n}", 100 + n) for n in range(2000)])
            await board.submit("p1", 5000, match="cheat")
            await board.void("p1", "cheat")
            await board.rebuild()
            assert (await other.rank("p1")).entry.rank == 2040
            await site.move_clock("2026-08-05T12:00Z")
            await site.let_the_leader_work()
            monday = board.of("2026-08-03")
            assert await monday.file()
            assert (len(await monday.rows()), await monday.problems()) == (2040, [])
            await move_into_cluster(tmp_path / "folder", site.config())
            await site.let_the_leader_work()
            assert await moved.through(site.api).rows() == rows

            stranger = await asyncpg.connect(url, password=PASSWORD, statement_cache_size=0)
            left = "SELECT FROM pg_settings WHERE source = 'session' AND name ~ 'path|time|enable'"
            for _ in range(30):
                assert await stranger.execute(left) == "SELECT 0"
                assert await stranger.execute("SELECT FROM pg_prepared_statements") == "SELECT 0"
            await stranger.close()


@pytest.mark.long
async def test_a_pooler_triples_the_round_trips(opened, servers, tmp_path):
    """The figures of docs/postgresql.md."""

    async def round_trips(server):
        proxy = await Proxy(server).start()
        book = await Book().open(await opened([url.replace(direct.address, proxy.address)]))
        await book.commit(("a", "m", 1))
        counts = []
        for match in (b"prepares", b"is counted"):
            await book.catalog.refresh()
            scored = [Event(b"a", match, 1, 0, None, 1)]
            before = proxy.requests
            await book.ledger.commit(book.leaderboard, 0, scored, 1, book.catalog)
            counts.append(proxy.requests - before)
        proxy.close()
        return counts[-1]

    direct = await servers.shared("postgres")
    async with pooler_before(direct, tmp_path / "pooler") as pooler:
        url = await new_database(direct)
        assert (await round_trips(direct), await round_trips(pooler)) == (2, 6)


@pytest.mark.long
async def test_a_pooler_does_not_hide_a_migration(opened, servers, tmp_path, monkeypatch):
    server = await servers.shared("postgres")
    direct = await new_database(server)
    async with pooler_before(server, tmp_path / "pooler") as pooler:
        url = direct.replace(server.address, pooler.address)
        book = await Book().open(await opened([url]))
        await book.commit(("a", "m", 1))
        with monkeypatch.context() as patch:
            patch.setattr(setup, "_MIGRATIONS", [*setup._MIGRATIONS, "SELECT 1"])
            await opened([url])
        for _ in range(3):
            with pytest.raises((Unavailable, FailedPrecondition)):
                await book.commit(("of the release before", "m", 1))
        assert book.ledger.is_refused
        assert await sql(direct, "SELECT count(*) FROM events") == [(1,)]
