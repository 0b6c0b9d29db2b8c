"""One player's many events, or many leaderboards, hold no lock for long. All of it is counted."""

import asyncio
import random
import threading
from collections import Counter
from dataclasses import replace

import pytest

from rankband.ledger.players import partition_rows, player_rows, profiles
from rankband.ledger.players.history import HistoryStore
from rankband.ledger.players.moderation import Moderation
from rankband.ledger.postgres.transaction import PostgresTransaction
from rankband.ledger.sqlite.database import SqliteTransaction
from rankband.model.access import NOBODY, Role
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.leaderboard_service import LeaderboardService
from shard_router.read.metadata import Metadata

from support.clusters import cluster
from support.harness import StillClock, event, eventually, micros, refused, rows_in, running
from support.marks import long_on_a_cluster, long_unless
from support.reference import Reference

STEP = 20
DAY = "2026-08-03"
RULES = {"periods": ["PERIOD_ALL_TIME", "PERIOD_DAILY"], "partitions": 2}


@pytest.fixture(scope="module", params=["embedded", "cluster"])
async def site(request, servers, tmp_path_factory):
    folder, clock = tmp_path_factory.mktemp("data"), StillClock(f"{DAY}T12:00Z")
    is_cluster = request.param == "cluster"
    async with (
        cluster(servers, folder, clock, far=True) if is_cluster else running(folder, clock=clock)
    ) as site:
        yield site


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(partition_rows, "EVENTS_PER_STEP", STEP)
    monkeypatch.setattr("rankband.ledger.servers.ROWS_PER_DELETE", STEP)
    monkeypatch.setattr(player_rows, "_EVENTS_PER_READ", 3 * STEP)


@pytest.fixture
def transactions(monkeypatch):
    """Each transaction's statements, with how many of a player's events each gave or deleted."""
    seen = {}

    def noting(original):
        def run(tx, name, *values):
            result = original(tx, name, *values)
            size = result if name == "purge_events" and isinstance(result, int) else 0
            if name == "played_by_player":
                size = (result[0][0] or "[").count("[") - 1
            seen.setdefault(tx, []).append((name, size))
            return result

        return run

    for kind in (SqliteTransaction, PostgresTransaction):
        for method in ("rows", "change"):
            monkeypatch.setattr(kind, method, noting(getattr(kind, method)))
    monkeypatch.setattr(SqliteTransaction, "bulk", noting(SqliteTransaction.bulk))
    return seen


def names_in(transactions):
    return Counter(name for statements in list(transactions.values()) for name, _ in statements)


def void(board, player, match, **fields):
    return board.api.VoidScore(leaderboard=board.name, player_id=player, match_id=match, **fields)


async def next_day(site):
    await site.move_clock(site.backends.clock() + 86_400 * 10**6)
    await site.let_the_leader_work()


async def test_no_lock_is_held_over_more_than_a_step(site, transactions):
    board = await site.api.create(**RULES)
    events = [event("heavy", 1, f"m{n}") for n in range(10 * STEP + 3)]
    await board.submit_all([*events, event("light", 5)])
    transactions.clear()
    await void(board, "heavy", "m7")
    assert await board.listing() == [("heavy", 1, len(events) - 1), ("light", 2, 5)]
    await site.api.BanPlayer(player_id="heavy")
    assert await board.listing() == [("light", 1, 5)]
    await site.api.UnbanPlayer(player_id="heavy")
    assert (await board.of("daily").rank("heavy")).entry.score == len(events) - 1
    await site.api.ErasePlayer(player_id="heavy")
    locking = [one for one in transactions.values() if ("fence_partition", 0) in one]
    assert max(size for one in locking for _, size in one) == STEP
    assert max(map(len, locking)) < STEP
    assert (await board.submit_all(events)).duplicates == len(events)
    assert (await board.listing(), await board.problems()) == ([("light", 1, 5)], [])
    assert "heavy" not in str([await rows_in(site.ledger, one) for one in ("events", "batches")])


@pytest.mark.parametrize("operator", ["SUM", "BEST", "LATEST"])
@long_unless(lambda site, operator: site == "embedded" or operator == "BEST")
async def test_events_that_arrive_during_a_refold_all_count(site, monkeypatch, operator):
    board = await site.api.create(operator=f"OPERATOR_{operator}")
    chance, sent, voided = random.Random(operator), {}, set()
    read, start = Moderation._read_snapshot, micros(f"{DAY}T01:00Z")

    async def play(count):
        new = {
            f"m{len(sent) + n}": (chance.randrange(-3, 9), start + chance.randrange(50))
            for n in range(count)
        }
        sent.update(new)
        await board.submit_all([event("busy", n, match, at) for match, (n, at) in new.items()])

    async def play_meanwhile(*arguments):
        reading = await read(*arguments)
        await play(chance.randint(1, 3))
        return reading

    await play(2 * STEP)
    monkeypatch.setattr(Moderation, "_read_snapshot", play_meanwhile)
    for _ in range(4):
        # The one that set the standing, which can hide the new ones.
        voided.add(match := (await board.rank("busy", include_metadata=True)).entry.match_id)
        await void(board, "busy", match)
        reference = Reference(operator)
        for match in sent.keys() - voided:
            reference.record("busy", match, sent[match][0], 0, sent[match][1])
        assert await board.rows() == reference.rows()


@pytest.mark.parametrize("site", ["embedded"], indirect=True)
async def test_slow_pages_of_one_history_hold_up_no_other_leaderboard(site, monkeypatch):
    heavy, other = await site.api.create(), await site.api.create()
    await heavy.submit("historic", 1)
    rows, begun, released = SqliteTransaction.rows, threading.Event(), threading.Event()

    def slow(tx, name, *values):
        if name == "history":
            begun.set()
            released.wait()
        return rows(tx, name, *values)

    monkeypatch.setattr(SqliteTransaction, "rows", slow)
    pages = asyncio.gather(*(heavy.history("historic") for _ in range(8)))
    try:
        await eventually(begun.is_set)
        async with asyncio.timeout(10):
            await other.submit("bystander", 1, metadata="m")
            await site.router.catalog.refresh()
            assert (await other.rank("bystander", include_metadata=True)).entry.metadata == "m"
    finally:
        released.set()
        found = await pages
    assert [len(page.events) for page in found] == [1] * 8


async def test_a_heavy_players_sum_does_not_overflow_either(site):
    board = await site.api.create()
    points = [2**63 - 1, -5, 5, *[0] * STEP]
    await board.submit_all([event("rich", n, f"m{at}") for at, n in enumerate(points)])
    with refused("OUT_OF_RANGE"):
        await void(board, "rich", "m1")
    assert all(one.counted for one in (await board.history("rich")).events)


@long_on_a_cluster
async def test_leaderboards_that_a_player_is_not_on_cost_nothing(site, transactions):
    boards = await asyncio.gather(*(site.api.create() for _ in range(12)))
    await boards[3].submit("rare", 1)
    await site.let_the_leader_work()
    transactions.clear()
    await site.api.BanPlayer(player_id="rare")
    assert await boards[3].listing() == []
    await site.api.UnbanPlayer(player_id="rare")
    await site.api.ErasePlayer(player_id="rare")
    assert sum(("fence_partition", 0) in one for one in list(transactions.values())) == 5
    assert not (await boards[3].history("rare")).events


@pytest.mark.parametrize("site", ["cluster"], indirect=True)
async def test_a_commit_under_way_is_not_missed_by_a_ban_everywhere(site):
    board, _ = await site.api.create(), await site.api.create()
    leaderboard, _ = site.inside(board)
    locked, asked = asyncio.Event(), asyncio.Event()

    async def wait(_):
        locked.set()
        await asked.wait()

    def hold(tx):
        tx.rows("lock_partition", leaderboard.id, 0)
        tx.beside(wait, None)

    holding = asyncio.ensure_future(site.ledger.servers.of(leaderboard, 0).write_partitions(hold))
    await locked.wait()
    everyone = site.router.catalog.leaderboards.values()
    assert await site.ledger.moderation.leaderboards_of(b"new", everyone) == [leaderboard]
    asked.set()
    await holding


@long_on_a_cluster
async def test_a_rebuild_halfway_through_an_erasure_changes_no_frozen_row(site, monkeypatch):
    board = await site.api.create(ties="TIES_EARLIEST", **RULES)
    await board.submit_all([*(event("going", 1) for _ in range(3 * STEP)), event("rival", 50)])
    frozen = board.of((await board.of("daily").top()).board.ref.period)
    await next_day(site)
    with_lock, steps = Moderation._with_lock, []

    async def rebuild_after_a_step(*arguments):
        steps.append(result := await with_lock(*arguments))
        if result is True and steps.count(True) == 1:
            await frozen.rebuild()
        return result

    monkeypatch.setattr(Moderation, "_with_lock", rebuild_after_a_step)
    await site.api.ErasePlayer(player_id="going")
    assert steps.count(True) == 3
    assert await frozen.listing() == [("", 1, 3 * STEP), ("rival", 2, 50)]
    assert await frozen.problems() == []


async def test_metadata_is_one_lookup_by_key_for_all_callers(site, transactions):
    board = await site.api.create(partitions=16, periods=["PERIOD_DAILY"])
    await board.submit_all([event(f"p{n}", n + 1, f"m{n}", metadata=f"é{n}") for n in range(300)])
    board = board.of((await board.top()).board.ref.period)
    expected = [(f"m{n}", f"é{n}") for n in reversed(range(300))]
    for is_frozen in (False, True):
        site.router.metadata.forget()
        transactions.clear()
        tops = [board.top(limit=300, include_metadata=True) for _ in range(8)]
        for top in await asyncio.gather(*tops):
            assert top.board.frozen == is_frozen
            assert [(one.match_id, one.metadata) for one in top.entries] == expected
        names, servers = names_in(transactions), len(site.ledger.servers.all)
        asked = names["matches_of"], names["metadata_of"], names["played_at"]
        assert asked == (0 if is_frozen else servers, servers, 0)
        await next_day(site)


async def test_callers_of_one_top_share_its_metadata(site, monkeypatch):
    board, add_to, fills = await (await site.api.create()).fill(50), Metadata.add_to, []
    monkeypatch.setattr(Metadata, "add_to", lambda *given: fills.append(1) or add_to(*given))
    service, key = LeaderboardService(site.router), replace(NOBODY, role=Role.READ)
    request = pb.GetTopRequest(board=board.ref, include_metadata=True)
    await board.top()
    tops = await asyncio.gather(*(service.GetTop(request, key) for _ in range(100)))
    assert len(fills) <= 2
    assert all(entry.match_id for entry in pb.GetTopResponse.FromString(tops[-1]).entries)


@pytest.mark.parametrize("is_merged", [False, True])
async def test_metadata_is_of_the_score_shown_when_its_player_moves_on(
    site, monkeypatch, is_merged
):
    board, find = await site.api.create(), HistoryStore.matches_of_standings
    await board.submit("mover", 1, match="shown", metadata="then")

    async def move_first(*arguments):
        await board.submit("mover", 1, match="later", metadata="now")
        if is_merged:
            await site.ledger.servers.flush(site.inside(board)[0])
        return await find(*arguments)

    monkeypatch.setattr(HistoryStore, "matches_of_standings", move_first)
    entry = (await board.rank("mover", include_metadata=True)).entry
    assert (entry.score, entry.match_id, entry.metadata) == (1, "shown", "then")


async def test_friends_are_written_and_erased_in_steps(site, monkeypatch, transactions):
    monkeypatch.setattr(profiles, "_ROWS_PER_WRITE", STEP)
    fans = [f"fan-{n}" for n in range(3 * STEP)]
    many = [f"friend-{n}" for n in range(STEP)]
    await site.api.PutProfiles(profiles=[{"player_id": p, "friend_ids": many} for p in fans[:3]])
    transactions.clear()
    # The lists that go count as much as the new ones.
    await site.api.PutProfiles(profiles=[{"player_id": p, "friend_ids": ["star"]} for p in fans])
    assert names_in(transactions)["touch_profiles"] == 3 + 6
    found = await site.api.GetProfiles(player_ids=fans[:STEP], include_friends=True)
    assert [one.friend_ids for one in found.profiles] == [["star"]] * STEP
    await site.api.ErasePlayer(player_id="star")
    assert sum(("delete_friend", 0) in one for one in list(transactions.values())) == 4
    assert await rows_in(site.ledger, "friendships") == []
