"""Copies of a ledger on PostgreSQL: standbys, failovers, and backups that are restored."""

import asyncio
import json
from contextlib import AsyncExitStack

import pytest
from click.testing import CliRunner

from rankband.errors import FailedPrecondition, Unavailable
from rankband.ledger.postgres.setup import adopt, open_postgres
from rankband_cli.cluster.roles import open_ledger
from rankband_cli.local.servers import free_port
from rankband_cli.main import main

from faults.proxy import Proxy
from support.clusters import cluster
from support.harness import StillClock, event, eventually, refused
from support.ledgers import Book
from support.servers import PASSWORD, new_database, run_tool, sql, url_of

# With settings of its own it is a local process, of which a base backup can be taken.
LOCAL = {"more": {"jit": "off"}}


async def scores_at(url):
    ledger = await open_postgres([url], PASSWORD)
    try:
        return await (await Book().open(ledger)).scores()
    finally:
        await ledger.close()


async def redirect(proxy, server):
    proxy.close()
    proxy.server = server
    await proxy.start()


async def test_a_standby_never_passes_for_current(servers, tmp_path):
    async with servers.own("postgres", **LOCAL) as primary:
        only = {"servers": [url_of(primary)]}
        async with cluster(servers, tmp_path, nodes=2, ledger=only) as site:
            board = await (await site.api.create()).fill(3)
            key = await site.api.CreateKey(role="ROLE_READ")
            proxy = await Proxy(primary).start()
            site.stack.callback(proxy.close)
            reader = await site.add_router(read_only=True, ledger={"servers": [url_of(proxy)]})
            board = board.through(reader.api.with_key(key.secret))
            assert not (await board.top()).board.stale

            standby = await site.stack.enter_async_context(servers.physical_copy(primary, True))
            await sql(url_of(standby), "SELECT pg_wal_replay_pause()")
            await redirect(proxy, standby)
            await site.api.RevokeKey(id=key.key.id)
            await asyncio.sleep(1.1)
            assert (await board.top()).board.stale
            with pytest.raises(Unavailable, match="it is a standby"):
                await open_postgres([url_of(standby)], PASSWORD, migrate=False)
            both = f"postgresql://rankband@{standby.address},{primary.address}/postgres"
            assert len(await scores_at(both)) == 3

            await redirect(proxy, primary)
            await eventually(lambda: key.key.id not in reader.router.catalog.keys)
            with refused("UNAUTHENTICATED"):
                await board.top()


@pytest.mark.long
async def test_a_physical_copy_is_told_from_a_restart_and_a_failover(servers):
    async def is_refused(server):
        with pytest.raises(FailedPrecondition, match="rankband adopt"):
            await scores_at(url_of(server))

    async with servers.own("postgres", **LOCAL) as primary:
        proxy = await Proxy(primary).start()
        ledger = await open_postgres([url_of(proxy)], PASSWORD)
        await (await Book().open(ledger)).commit(("a", "m", 1))
        await ledger.close()
        assert await scores_at(url_of(primary)) == {"a": 1}
        await primary.restart()
        assert await scores_at(url_of(primary)) == {"a": 1}
        async with (
            servers.physical_copy(primary) as backup,
            servers.physical_copy(primary, standby=True) as standby,
        ):
            await is_refused(backup)
            await sql(url_of(standby), "SELECT pg_promote()")
            await is_refused(standby)
            primary.kill()
            await is_refused(backup)
            assert await scores_at(url_of(standby)) == {"a": 1}
            # As when a managed server fails over: another one answers at a known address.
            await redirect(proxy, backup)
            assert await scores_at(url_of(proxy)) == {"a": 1}
        proxy.close()


@pytest.mark.parametrize("copy", ["at the same address", "promoted", "of an older release"])
@pytest.mark.long
async def test_a_copy_that_looks_like_the_original_waits_while_that_is_live(
    servers, tmp_path, copy
):
    async with servers.own("postgres", **LOCAL) as primary, AsyncExitStack() as stack:
        ours, theirs = [await Proxy(primary).start() for _ in range(2)]
        stack.callback(ours.close)
        stack.callback(theirs.close)
        live = cluster(servers, tmp_path, nodes=2, ledger={"servers": [url_of(ours)]})
        site = await stack.enter_async_context(live)
        await (await site.api.create()).fill(3)
        await scores_at(url_of(theirs))
        restored = await stack.enter_async_context(
            servers.physical_copy(primary, copy == "promoted")
        )
        url = url_of(restored)
        if copy == "at the same address":
            await redirect(theirs, restored)
            url = url_of(theirs)
        elif copy == "promoted":
            await sql(url, "SELECT pg_promote()")
            # From where it is, none of the addresses on record leads anywhere.
            [(origin,)] = await sql(url, "SELECT value FROM records WHERE name = 'origin'")
            origin = json.loads(origin) | {"addresses": [["127.0.0.1", free_port()]]}
            change = "UPDATE records SET value = $1 WHERE name = 'origin'"
            await sql(url, change, json.dumps(origin).encode())
        else:
            await sql(url, "DELETE FROM records WHERE name = 'origin'")
        config = site.config(ledger={"servers": [url]})
        for may_write in (True, False):
            with pytest.raises(Unavailable, match=r"nodes are in use.*rankband adopt"):
                await open_ledger(config, may_write)

        # The original opens beside its cluster, even with no record, as in a rolling upgrade.
        await sql(url_of(primary), "DELETE FROM records WHERE name = 'origin'")
        await (await open_ledger(site.config())).close()
        # With that stopped, there is nothing to harm.
        for member in (site.first_router, *site.coordinators):
            await member.stop()
        if copy == "of an older release":
            # Its processes gave the nodes no name.
            async with site.redis_client("node-1") as unnamed:
                await unnamed.ping()
                with pytest.raises(Unavailable, match="nodes are in use"):
                    await open_ledger(config)
        await (await open_ledger(config)).close()


async def rankband_adopt(site, urls, *options):
    sections = {"LEDGER": site.settings["ledger"] | {"servers": urls}}
    sections |= {name.upper(): site.settings[name] for name in ("zookeeper", "index")}
    env = {
        f"RANKBAND_{section}__{name.upper()}": value if name == "password" else json.dumps(value)
        for section, settings in sections.items()
        for name, value in settings.items()
    }
    env["RANKBAND_ARCHIVE"] = site.settings["archive"]
    return await asyncio.to_thread(CliRunner().invoke, main, ["adopt", *options], env=env)


@pytest.mark.long
async def test_a_restored_dump_cannot_harm_the_live_cluster(servers, tmp_path):
    def files():
        return {path: path.read_bytes() for path in (tmp_path / "archive").glob("*-*/*/*")}

    clock, how = StillClock("2026-08-03T12:00Z"), {"postgres": LOCAL}
    async with cluster(servers, tmp_path, clock, nodes=2, how=how) as live:
        board = await live.api.create(periods=["PERIOD_ALL_TIME", "PERIOD_DAILY"], partitions=2)
        await board.fill(5)
        await live.move_clock("2026-08-04T12:00Z")
        await live.let_the_leader_work()
        rows, urls = await board.rows(), [await new_database(one) for one in live.postgres]
        for old, new in zip(live.urls, urls, strict=True):
            await run_tool("pg_dump", "-Fc", "--schema=rankband", f"--file={tmp_path}/dump", old)
            await run_tool("pg_restore", "--no-owner", f"--dbname={new}", tmp_path / "dump")
        await board.submit("after", 99)
        await live.let_the_leader_work()
        before = await board.rows(), live.table(board), files()

        for start in (live.add_coordinator, live.add_router):
            with pytest.raises(FailedPrecondition, match="rankband adopt"):
                await start(ledger={"servers": urls})
        with pytest.raises(Unavailable, match="rankband adopt"):
            await open_postgres(urls, PASSWORD, migrate=False)
        for mistaken in (live.urls, [urls[0], live.urls[1]]):
            with pytest.raises(FailedPrecondition, match="may be the live one"):
                await adopt(mistaken, PASSWORD, as_rehearsal=True)
        done = await rankband_adopt(live, urls, "--rehearsal")
        assert done.exit_code == 0, done.output

        # The worst case: it is given the live nodes, ZooKeeper and archive.
        shared = {"ledger": {"servers": urls}, "index": live.settings["index"]}
        async with cluster(servers, tmp_path, clock, nodes=0, **shared) as rehearsal:
            await rehearsal.let_the_leader_work()
            copy = board.through(rehearsal.api)
            monday = copy.of("2026-08-03")
            assert (await copy.rows(), len(await monday.rows())) == (rows, 5)
            await copy.submit_all([event("late", 9, at="2026-08-03T01:00Z")], backfill=True)
            await rehearsal.api.PublishRevisions(leaderboard=copy.name)
            assert (len(await monday.rows()), await monday.problems()) == (6, [])
            await rehearsal.api.DeleteLeaderboard(leaderboard=copy.name, force=True)
            await rehearsal.let_the_leader_work()
            await rehearsal.leader.housekeeping.sweep_nodes()
            assert len(live.backends.topology.members) == 2
        assert before[2]
        assert (await board.rows(), live.table(board), files()) == before
        assert (await board.problems(), await board.of("2026-08-03").problems()) == ([], [])
