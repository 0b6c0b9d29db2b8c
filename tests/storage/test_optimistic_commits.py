"""Commits without a lock on PostgreSQL: what they cost, and every change that they must notice."""

import asyncio
import random

import asyncpg
import pytest

from rankband.clock import DAY_US, SECOND_US
from rankband.errors import NotFound
from rankband.ledger.catalog import outages
from rankband.ledger.catalog.feed import Catalog
from rankband.ledger.commit.committer import Committer
from rankband.ledger.commit.known_events import stored_events
from rankband.ledger.players import suspects
from rankband.ledger.postgres import optimistic
from rankband.model.completion import complete_rules
from rankband.model.events import Event, Scope
from rankband.v1 import admin_pb2 as pb

from support.harness import rows_in
from support.servers import sql

NOW = 20_000 * DAY_US + DAY_US // 2
KINDS = ["PERIOD_ALL_TIME", "PERIOD_DAILY", "PERIOD_WEEKLY"]


class Process:
    """A ledger and its feed, as a router has them."""

    def __init__(self, ledger):
        self.ledger, self.feed = ledger, Catalog(ledger.servers, lambda _: None)

    async def create(self, name, **rules):
        await self.ledger.catalog.create(complete_rules(pb.Leaderboard(id=name, **rules)), 0)
        await self.feed.refresh()
        return self.feed.named(name)

    async def on_server(self, server, **rules):
        made = [await self.create(name, **rules) for name in ("one", "two")]
        return next(one for one in made if one.servers == [server])

    async def commit(self, leaderboard, *events, region="", at=None):
        scope = Scope(region=region)
        plain = [Event(p.encode(), m.encode(), n, 0, at, NOW, scope) for p, m, n in events]
        return await self.ledger.commit(leaderboard, 0, plain, NOW, self.feed)

    async def warm_up(self, leaderboard, region=""):
        """Opens the boards, and lets this process see the partition's epoch."""
        await self.commit(leaderboard, ("first", "m", 0), region=region)
        await self.feed.refresh()
        await self.commit(leaderboard, ("first", "m", 0), region=region)

    async def scores(self, leaderboard):
        [board] = (one for one in self.feed.boards_of(leaderboard.id) if one.kind == "all")
        async with self.ledger.standings.snapshot(leaderboard, board) as snapshot:
            keys = [key async for chunk in snapshot.chunks() for key in chunk.sort_keys()]
        found = {key[16:].decode(): leaderboard.key_format.decode(key)[0] for key in keys}
        assert len(found) == snapshot.players
        return {player: score for player, score in found.items() if player != "first"}


@pytest.fixture(autouse=True)
def a_feed_that_does_not_age(monkeypatch):
    """Nothing polls here, and a slow machine must not change a count."""
    monkeypatch.setattr(optimistic, "CACHE_SECONDS", 60)
    monkeypatch.setattr("rankband.ledger.commit.catalog_cache.CACHE_SECONDS", 60)


@pytest.fixture
async def router(opened, urls):
    process = Process(await opened(urls))
    for server in range(2):
        await process.ledger.boards.keep_pulse(server, NOW)
    return process


@pytest.fixture
async def other(opened, urls):
    return Process(await opened(urls))


@pytest.fixture
def round_trips(monkeypatch, urls):
    """The server of each statement."""
    sent = []

    def counting(original):
        def send(connection, *arguments, **options):
            address = "{}:{}/".format(*connection._addr)
            sent.append(next(number for number, url in enumerate(urls) if address in url))
            return original(connection, *arguments, **options)

        return send

    for name in ("fetch", "fetchval", "execute"):
        monkeypatch.setattr(asyncpg.Connection, name, counting(getattr(asyncpg.Connection, name)))
    return sent


@pytest.fixture
def meanwhile(monkeypatch):
    """Runs something between the next commit's read and its write."""

    def arrange(act):
        submit, left = optimistic._SharedStatement.submit, [act]

        async def interrupted(statement, item, *more):
            if left and isinstance(item, optimistic.Writes):
                await left.pop()()
            return await submit(statement, item, *more)

        monkeypatch.setattr(optimistic._SharedStatement, "submit", interrupted)
        return left

    return arrange


async def ban(process, player, reason=b"cheat"):
    await process.ledger.moderation.set_ban(None, player, reason, NOW)


async def test_commits_share_an_overdue_pulse_and_lock_nothing_for_it(router, monkeypatch):
    leaderboards = [await router.create(f"l{n}") for n in range(10)]
    for leaderboard in leaderboards:
        await router.warm_up(leaderboard)
    monkeypatch.setitem(globals(), "NOW", NOW + 60 * SECOND_US)
    pulses, keep_pulse = [], outages.keep_pulse
    monkeypatch.setattr(outages, "keep_pulse", lambda *a: (pulses.append(a[1]), keep_pulse(*a)))
    monkeypatch.setattr(Committer, "_commit", None)
    await asyncio.gather(*(router.commit(one, ("a", "m", 1)) for one in leaderboards))
    assert sorted(pulses) == [0, 1]
    assert await router.ledger.servers.home.read(lambda tx: outages.since(tx, NOW - 1))


async def test_commits_share_one_refresh_of_a_late_feed(router, monkeypatch):
    leaderboards = [await router.create(f"l{n}") for n in range(10)]
    for leaderboard in leaderboards:
        await router.warm_up(leaderboard)
    router.feed.read_at -= 61
    refreshes = []
    monkeypatch.setattr(router.feed, "_on_change", refreshes.append)
    monkeypatch.setattr(Committer, "_commit", None)
    await asyncio.gather(*(router.commit(one, ("a", "m", 1)) for one in leaderboards))
    assert 1 <= len(refreshes) <= len(router.ledger.servers.all)


@pytest.mark.parametrize("server", [0, 1])
async def test_six_boards_take_two_round_trips_to_their_own_server(router, round_trips, server):
    leaderboard = await router.on_server(server, periods=KINDS, regions=["eu"])
    await ban(router, b"cheater")
    await suspects.copy_suspects(router.ledger.servers, 1)
    await router.warm_up(leaderboard, "eu")
    for events, scores in [
        ([("a", "m1", 5)], [5]),
        ([("a", "m1", 5), ("a", "m2", 2), ("b", "m1", 1)], [5, 7, 1]),
        ([(f"p{n}", "m", n) for n in range(500)], list(range(500))),
    ]:
        round_trips.clear()
        outcomes, changes = await router.commit(leaderboard, *events, region="eu")
        assert (round_trips, len(changes)) == ([server, server], 6)
        decode = leaderboard.key_format.decode
        assert [{decode(one)[0] for one in found} for _, _, found, *_ in outcomes] == [
            {score} for score in scores
        ]

    round_trips.clear()
    outcomes, _ = await router.commit(leaderboard, ("cheater", "m", 9), region="eu")
    assert (round_trips, outcomes[0][2]) == ([server, 0, server], [b""] * 6)


async def test_many_leaderboards_share_their_statements(router, round_trips):
    leaderboards = [await router.create(f"game-{n}") for n in range(40)]
    await asyncio.gather(*map(router.warm_up, leaderboards))
    for points in (1, 100):
        round_trips.clear()
        await asyncio.gather(
            *(router.commit(one, ("a", f"m{points}", points * one.id)) for one in leaderboards)
        )
        assert sorted(round_trips) == [0, 0, 1, 1]
    for leaderboard in leaderboards[::7]:
        assert await router.scores(leaderboard) == {"a": 101 * leaderboard.id}


async def test_racing_commits_lose_and_repeat_nothing(router, other):
    leaderboard, chance = await router.create("game"), random.Random(16)
    await router.warm_up(leaderboard)
    await other.feed.refresh()
    events = [(f"p{n % 3}", f"m{n}", 1 << n) for n in range(40)]

    async def send(process):
        some = chance.sample(events, len(events))
        # With a time of their own, events leave the partition's stamp as it is.
        return [(await process.commit(leaderboard, one, at=NOW)).outcomes[0][0] for one in some]

    duplicates = await asyncio.gather(*map(send, [router, router, other, other]))
    assert sum(one.count(False) for one in duplicates) == len(events)
    assert await router.scores(leaderboard) == {
        f"p{n}": sum(points for _, _, points in events[n::3]) for n in range(3)
    }


@pytest.mark.parametrize("server", [0, 1])
@pytest.mark.parametrize("follow_up", ["refold", "search"])
async def test_a_ban_between_read_and_write_holds(router, other, meanwhile, server, follow_up):
    leaderboard = await router.on_server(server)
    await suspects.copy_suspects(router.ledger.servers, 1)
    await router.warm_up(leaderboard)

    async def ban_and_follow_up():
        await ban(other, b"a")
        if follow_up == "refold":
            await other.ledger.moderation.refold(leaderboard, b"a", ())
        else:
            assert not await other.ledger.moderation.leaderboards_of(b"a", [leaderboard])

    left = meanwhile(ban_and_follow_up)
    await router.commit(leaderboard, ("a", "m1", 5), ("b", "m1", 1))
    # The router has not polled, and the other server's copy is behind.
    await router.commit(leaderboard, ("a", "m2", 5))
    assert (left, await router.scores(leaderboard)) == ([], {"b": 1})

    await suspects.copy_suspects(router.ledger.servers, 1)
    await router.commit(leaderboard, ("a", "m3", 5))
    await ban(other, b"a", reason=None)
    await other.ledger.moderation.refold(leaderboard, b"a", ())
    await router.commit(leaderboard, ("a", "m4", 5))
    assert await router.scores(leaderboard) == {"a": 20, "b": 1}


async def test_a_void_between_read_and_write_holds(router, other, meanwhile):
    leaderboard = await router.create("game")
    await router.warm_up(leaderboard)
    await router.commit(leaderboard, ("a", "m1", 5))
    meanwhile(lambda: other.ledger.moderation.set_counting(leaderboard, b"a", b"m1", False))
    await router.commit(leaderboard, ("a", "m2", 1))
    assert await router.scores(leaderboard) == {"a": 1}


@pytest.mark.parametrize("is_under_way", [True, False])
async def test_a_rollover_by_another_process_is_not_missed(router, other, meanwhile, is_under_way):
    leaderboard = await router.on_server(1, periods=["PERIOD_SEASON"])
    await router.warm_up(leaderboard)

    def roll_over():
        return other.ledger.catalog.end_period(
            leaderboard, leaderboard.calendar.named("season-1"), NOW
        )

    meanwhile(roll_over) if is_under_way else await roll_over()
    [(_, counted, *_)], _ = await router.commit(leaderboard, ("a", "m", 1))
    assert [period for period, _, _ in counted.slots] == ["season-2"]


async def test_nothing_is_written_to_a_leaderboard_deleted_meanwhile(router, other, meanwhile):
    leaderboard = await router.on_server(1)
    await router.warm_up(leaderboard)
    meanwhile(lambda: other.ledger.catalog.delete(leaderboard, True))
    with pytest.raises(NotFound):
        await router.commit(leaderboard, ("late", "m", 1))
    assert "late" not in str(await rows_in(router.ledger, "events"))


async def test_a_commit_that_was_paused_for_long_starts_again(router, round_trips, monkeypatch):
    leaderboard = await router.on_server(0)
    await router.warm_up(leaderboard)
    monkeypatch.setattr(optimistic, "STALL_SECONDS", 0)
    round_trips.clear()
    await router.commit(leaderboard, ("a", "m", 1))
    assert len(round_trips) > 2
    assert await router.scores(leaderboard) == {"a": 1}


async def test_a_locked_partition_holds_up_no_other_leaderboard(router, other):
    busy, *_, free = [await router.create(name) for name in ("one", "two", "three")]
    assert busy.servers == free.servers
    await asyncio.gather(router.warm_up(busy), router.warm_up(free))
    async with other.ledger.servers.of(busy, 0).long_transaction() as run:
        await run(lambda tx: tx.rows("lock_partition", busy.id, 0))
        waiting = asyncio.ensure_future(router.commit(busy, ("a", "m", 1)))
        await router.commit(free, ("a", "m", 2))
        assert not waiting.done()
    await waiting
    assert [await router.scores(one) for one in (busy, free)] == [{"a": 1}, {"a": 2}]


async def test_the_copy_of_the_blocklist_mends_itself(router, urls, monkeypatch):
    monkeypatch.setattr(suspects, "_DIGESTS_PER_STEP", 2)
    leaderboard = await router.on_server(1)
    for number in range(5):
        await ban(router, b"p%d" % number)
    await router.warm_up(leaderboard)
    lose = "WITH lost AS (DELETE FROM suspects) UPDATE suspects_copied SET "
    # An older backup of this server; and a first server that was set back, and reused its numbers.
    for number, setback in enumerate(["through = 0", "home_life = 1, through = 99"]):
        await sql(urls[1], lose + setback)
        await router.commit(leaderboard, ("p4", f"m{number}", 1))
        await suspects.copy_suspects(router.ledger.servers, 1)
        assert await sql(urls[1], "SELECT count(*) FROM suspects") == [(5,)]
    assert await router.scores(leaderboard) == {}


@pytest.mark.parametrize("region", ["NULL", 'a"b\\', " {é,\u2028}\U0001f600 ", "\\u0041\\n"])
async def test_any_regions_name_and_any_score_are_stored_as_given(router, region):
    leaderboard = await router.create("game", regions=[region])
    await router.warm_up(leaderboard, region)
    await router.commit(leaderboard, ("a", "m", -(2**63)), region=region)
    [stored] = (await stored_events(router.ledger.servers, leaderboard, [b"a\xffm"])).values()
    assert (stored.region, stored.points) == (region, -(2**63))
