"""A period is open or closed for all of its boards, and many boards cost few statements."""

from contextlib import contextmanager
from functools import partialmethod

import pytest

from rankband.clock import DAY_US
from rankband.ledger.postgres.transaction import PostgresTransaction
from rankband.ledger.sqlite.database import SqliteTransaction
from rankband.model.completion import complete_rules
from rankband.model.events import Event, Scope
from rankband.v1 import admin_pb2 as pb

from support.harness import event, micros, refused

DAY, NOON = "2026-08-03", "2026-08-03T12:00Z"


@pytest.fixture
def site(shared_site):
    return shared_site


async def update(board, **rules):
    await board.api.UpdateLeaderboard(
        leaderboard={"id": board.name, **rules}, update_mask={"paths": list(rules)}
    )


async def assert_closed(board, day, regions):
    for region in regions:
        with refused("FAILED_PRECONDITION", "too late"):
            await board.submit("late", 1, at=f"{day}T12:00Z", region=region)
        assert (await board.of(day, region).top()).board.frozen


async def test_a_longer_grace_opens_no_closed_period(site):
    board = await site.api.create(periods=["PERIOD_DAILY"], regions=["eu", "na"])
    await board.submit("a", 1, region="eu")
    await site.move_clock("2026-08-06T00:10Z")
    await site.let_the_leader_work()
    await update(board, grace={"seconds": 7 * 86_400}, regions=["eu", "na", "asia"])
    await site.move_clock("2026-08-06T01:00Z")
    # Nobody played on the second day, and the third was still in its grace.
    for day in (DAY, "2026-08-04"):
        await assert_closed(board, day, ("na", "asia", "eu", ""))
    reply = await board.submit("b", 1, at="2026-08-05T12:00Z", region="asia")
    assert [(one.too_late, one.rank) for one in reply.results] == [(False, 1)] * 2
    assert not (await board.of("2026-08-05", "na").top()).board.frozen

    await board.submit_all([event("c", 2, at="2026-08-04T12:00Z", region="na")], backfill=True)
    await site.api.PublishRevisions(leaderboard=board.name)
    for region in ("", "na"):
        assert await board.of("2026-08-04", region).listing() == [("c", 1, 2)]


async def test_a_shorter_grace_closes_every_board_for_good(site):
    rules = {"regions": ["eu", "na"], "grace": {"seconds": 86_400}}
    board = await site.api.create(periods=["PERIOD_DAILY"], **rules)
    await board.submit("a", 1, region="eu")
    await site.move_clock("2026-08-04T01:00Z")
    # The leader has not got round to it when the grace is raised again.
    async with site.occupied(site.leader.workers.closings):
        for seconds in (60, 86_400):
            await update(board, grace={"seconds": seconds})
            for region in ("", "eu", "na"):
                with refused("FAILED_PRECONDITION", "too late"):
                    await board.submit("late", 1, at=NOON, region=region)
                assert not (await board.of(DAY, region).top()).board.frozen
    await site.let_the_leader_work()
    await assert_closed(board, DAY, ("", "eu", "na"))


async def test_late_news_of_an_outage_opens_no_region(site):
    board = await site.api.create(periods=["PERIOD_DAILY"], regions=["eu"])
    await board.submit("a", 1)
    await site.move_clock("2026-08-04T00:20Z")
    await site.let_the_leader_work()
    outage = micros("2026-08-04T00:10Z"), micros("2026-08-04T00:20Z")
    await site.ledger.servers.edit(lambda tx: tx.change("insert_outage", *outage))
    await assert_closed(board, DAY, ("eu", ""))


@pytest.fixture
def counting(monkeypatch):
    """Lists the statements about boards, partitions, plans and outages, whoever makes them."""

    @contextmanager
    def count():
        names = []

        def note(tx, original, name, *values):
            if any(word in name for word in ("board", "partition", "plan", "outage")):
                names.append(name)
            return original(tx, name, *values)

        with monkeypatch.context() as patch:
            for kind, method in (
                (PostgresTransaction, "rows"),
                (PostgresTransaction, "change"),
                (SqliteTransaction, "rows"),
            ):
                patch.setattr(kind, method, partialmethod(note, getattr(kind, method)))
            yield names
        assert names

    return count


async def test_many_partitions_take_few_statements(site, counting):
    rules = complete_rules(pb.Leaderboard(id="wide", partitions=256, periods=["PERIOD_DAILY"]))
    with counting() as statements:
        await site.ledger.catalog.create(rules, site.backends.clock())
    assert len(statements) < 30
    await site.router.catalog.refresh()
    leaderboard = site.router.catalog.named("wide")
    for partition in (0, 1, 254, 255):
        database = site.ledger.servers.of(leaderboard, partition)
        where = leaderboard.id, partition
        assert await database.write(lambda tx, where=where: tx.rows("lock_partition", *where))


async def test_many_boards_take_few_statements(site, counting):
    board = await site.api.create(periods=["PERIOD_DAILY"], regions=["eu", 'é"\\'])
    leaderboard, now, scope = site.router.catalog.named(board.name), micros(NOON), Scope("", True)
    times = [now - days * DAY_US for days in range(2, 102)]
    events = [
        Event(b"p", b"%d" % at, 1, 0, at, now, scope._replace(region='é"\\'), b"") for at in times
    ]
    for duplicate in (False, True):
        with counting() as statements:
            outcomes = (await site.ledger.commit(leaderboard, 0, events, now)).outcomes
        assert {(one[0], len(one[1].board_ids)) for one in outcomes} == {(duplicate, 2)}
        assert len(statements) < 30

    days = [leaderboard.calendar.at("daily", now - days * DAY_US) for days in range(250)]
    wanted = [(leaderboard, day, region) for day in days for region in ("", "eu")]
    with counting() as statements:
        found = await site.ledger.boards.look_up(wanted, now)
    assert len(statements) < 30
    assert [getattr(one, "period", one) for one in found[::2]] == [
        False,
        True,
        *(day.name for day in days[2:102]),
        *[True] * 148,
    ]
    assert found[1::2] == [False] + [True] * 249
