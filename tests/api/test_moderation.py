"""Flags, voids, bans, erasure and the audit log, on live and frozen boards."""

import asyncio
import json
import random

import pandas as pd
import pytest

from coordinator.leader.corrections import _Revision
from coordinator.leader.freezing import Freezer
from rankband.errors import Unavailable
from rankband.ledger import restoring
from rankband.ledger.players.moderation import Moderation
from rankband.ledger.restoring import Restoring
from rankband.limits import INT64_MAX

from support.harness import event, eventually, micros, refused, rows_in
from support.marks import long_on_a_cluster, long_unless
from support.reference import Reference

DAY = "2026-08-03"
RULES = {"periods": ["PERIOD_ALL_TIME", "PERIOD_DAILY"], "regions": ["eu"], "partitions": 2}
GONE = "leaving-player-5f3a9c"
TABLES = [
    *("events", "standings", "batches", "profiles", "friendships", "invalidations"),
    *("erasures", "marks", "audit", "jobs", "records", "notices", "revisions"),
]


@pytest.fixture
def site(timed_site):
    return timed_site


async def next_day(site):
    await site.move_clock(site.backends.clock() + 86_400 * 10**6)
    await site.let_the_leader_work()


def void(board, player, match, **fields):
    return board.api.VoidScore(leaderboard=board.name, player_id=player, match_id=match, **fields)


@pytest.mark.parametrize("seed", range(3))
@long_unless(lambda kind, seed: (kind, seed) == ("embedded", 0))
async def test_any_moderation_leaves_the_boards_equal_to_a_sort(site, seed):
    chance, operator = random.Random(seed), ["SUM", "BEST", "LATEST"][seed]
    board = await site.api.create(operator=f"OPERATOR_{operator}", **RULES)
    players, sent, uncounted, banned = [f"p{n}" for n in range(6)], [], set(), set()
    days = [DAY, "2026-08-04"]

    async def compare(rebuild=False):
        for period, region in [(p, r) for p in ("all", *days) for r in ("", "eu")]:
            reference, one = Reference(operator), board.of(period, region)
            for day, (player, match, points, at, where, _) in sent:
                counts = (player, match) not in uncounted and player not in banned
                if counts and period in ("all", day) and region in ("", where):
                    reference.record(player, match, points, 0, at)
            if rebuild:
                assert await one.problems() == []
                await one.rebuild()
            assert await one.rows() == reference.rows()
            found = await one.ranks(players)
            assert len(found.entries) == found.board.total_players == len(reference.rows())

    def submit(some):
        return board.submit_all(
            [event(p, n, m, at, region=r, flagged=f) for _, (p, m, n, at, r, f) in some]
        )

    for day in days:
        for _ in range(3):
            for _ in range(6):
                at, flagged = micros(f"{day}T01:00Z") + chance.randrange(3), chance.random() < 0.2
                where = chance.choice(["", "eu"])
                sent.append(
                    (
                        day,
                        (
                            chance.choice(players),
                            f"m{len(sent)}",
                            chance.randrange(-2, 4),
                            at,
                            where,
                            flagged,
                        ),
                    )
                )
                uncounted.update([sent[-1][1][:2]] * flagged)
            assert (await submit(sent[-6:])).accepted == 6
            await board.rebalance(3)
            target = chance.choice(sent)[1][:2]
            await void(board, *target, restore=target in uncounted)
            uncounted ^= {target}
            player = chance.choice([*banned, *players[:2]])
            await (site.api.UnbanPlayer if player in banned else site.api.BanPlayer)(
                player_id=player
            )
            banned ^= {player}
            assert (await submit(sent)).duplicates == len(sent)
            await compare()
        await next_day(site)
    await compare(rebuild=True)


@long_on_a_cluster
async def test_a_void_revises_a_frozen_board_once(shared_site):
    board = await shared_site.api.create(**RULES)
    await board.submit_all([event("a", 9, "cheat"), event("a", 1, "fair"), event("b", 5)])
    await next_day(shared_site)
    assert [(await void(board, "a", "cheat")).revised_boards for _ in range(2)] == [1, 0]
    top = await board.of(DAY).top()
    assert (top.board.revision, [e.score for e in top.entries]) == (1, [5, 1])
    retry = await board.submit("a", 9, match="cheat")
    assert (retry.duplicate, [r.score for r in retry.results]) == (True, [1, 1])
    assert [(e.match_id, e.counted) for e in (await board.history("a")).events] == [
        ("fair", True),
        ("cheat", False),
    ]
    with refused("NOT_FOUND", "no match 'other'"):
        await void(board, "a", "other")


@long_on_a_cluster
async def test_a_void_that_is_interrupted_still_reaches_frozen_boards(shared_site, monkeypatch):
    board, rework = await shared_site.api.create(**RULES), Moderation._with_lock
    await board.submit_all([event("a", 9, "cheat"), event("a", 1, "fair"), event("b", 5)])
    await next_day(shared_site)

    async def then_fail(*arguments):
        monkeypatch.setattr(Moderation, "_with_lock", rework)
        await rework(*arguments)
        raise Unavailable("interrupted")

    monkeypatch.setattr(Moderation, "_with_lock", then_fail)
    with refused("UNAVAILABLE", "interrupted"):
        await void(board, "a", "cheat")

    async def is_revised():
        return await board.of(DAY).listing() == [("b", 1, 5), ("a", 2, 1)]

    await eventually(is_revised)


async def test_a_void_whose_job_fails_to_be_added_does_not_happen(shared_site, monkeypatch):
    board = await shared_site.api.create()
    await board.submit("a", 9, match="m")

    def fail(*_):
        raise Unavailable("interrupted")

    monkeypatch.setattr("rankband.ledger.players.moderation.insert_job", fail)
    with refused("UNAVAILABLE", "interrupted"):
        await void(board, "a", "m")
    assert [one.counted for one in (await board.history("a")).events] == [True]


async def test_a_flagged_event_is_kept_and_not_counted(shared_site):
    board = await shared_site.api.create()
    [result] = (await board.submit("a", 9, match="m", flagged=True)).results
    assert (result.score, result.rank, await board.listing()) == (0, 0, [])
    assert (await board.submit("a", 9, match="m")).duplicate
    await void(board, "a", "m", restore=True)
    assert (await board.submit("a", 9, match="m", flagged=True)).results[0].rank == 1
    await board.submit("a", 1, match="plain")
    with refused("ALREADY_EXISTS", "flagged"):
        await board.submit("a", 1, match="plain", flagged=True)


@long_on_a_cluster
async def test_a_ban_is_on_one_leaderboard_or_on_all_even_later_ones(site):
    api = site.api
    one, other = [await (await api.create()).fill(2) for _ in range(2)]
    await api.BanPlayer(player_id="p1", leaderboard=one.name, reason="aimbot")
    await api.BanPlayer(player_id="p0")
    later = await (await api.create()).fill(2)
    assert [await b.listing() for b in (one, other, later)] == [[], [("p1", 1, 1)], [("p1", 1, 1)]]
    assert (await later.history("p0")).banned
    first = await api.ListBans(limit=1)
    bans = [*first.bans, *(await api.ListBans(page_token=first.next_page_token)).bans]
    assert [(b.player_id, b.leaderboard, b.reason) for b in bans] == [
        ("p0", "", ""),
        ("p1", one.name, "aimbot"),
    ]
    with refused("FAILED_PRECONDITION", "banned everywhere"):
        await api.UnbanPlayer(player_id="p0", leaderboard=one.name)
    await api.BanPlayer(player_id="p1")
    with refused("FAILED_PRECONDITION", "banned everywhere"):
        await api.UnbanPlayer(player_id="p1", leaderboard=one.name)
    for player in ("p0", "p1"):
        await api.UnbanPlayer(player_id=player)
    assert [len(await b.listing()) for b in (one, other, later)] == [2, 2, 2]


async def test_no_moderation_makes_a_sum_overflow(shared_site):
    board = await shared_site.api.create()
    await board.submit_all([event("a", n, f"m{at}") for at, n in enumerate([INT64_MAX, -5, 5])])
    with refused("OUT_OF_RANGE"):
        await void(board, "a", "m1")
    await shared_site.api.BanPlayer(player_id="a")
    await board.submit("a", 1, match="while banned")
    with refused("OUT_OF_RANGE", "first void"):
        await shared_site.api.UnbanPlayer(player_id="a")
    await void(board, "a", "while banned")
    await shared_site.api.UnbanPlayer(player_id="a")
    assert await board.listing() == [("a", 1, INT64_MAX)]


async def test_a_ban_wins_over_writes_that_race_it(shared_site):
    board, done = await shared_site.api.create(), asyncio.Event()

    async def play():
        count = 0
        while not done.is_set():
            count += not (await board.submit("a", 1)).duplicate
        return count

    players = asyncio.gather(*(play() for _ in range(4)))
    for _ in range(5):
        await shared_site.api.BanPlayer(player_id="a")
        assert await board.listing() == []
        await shared_site.api.UnbanPlayer(player_id="a")
    done.set()
    total = sum(await players)
    assert (await board.listing(), await board.problems()) == ([("a", 1, total)], [])


async def traces(site, folder):
    found = [row for table in TABLES for row in await rows_in(site.ledger, table)]
    for node in site.nodes:
        async with site.redis_client(node) as client:
            for key in await client.keys():
                is_band = await client.type(key) == b"zset"
                found.append(await (client.zrange(key, 0, -1) if is_band else client.hkeys(key)))
    for path in folder.glob("archive/*/*/*"):
        found += [path.read_bytes(), pd.read_parquet(path).to_csv()]
    found += [path.read_bytes() for path in folder.glob("ledger*")]
    return [str(one)[:80] for one in found if GONE in str(one)]


@pytest.mark.parametrize("ties", ["SHARED", "EARLIEST"])
@long_unless(lambda kind, ties: (kind, ties) == ("embedded", "SHARED"))
async def test_erasing_leaves_no_trace_and_frozen_ranks_stand(site, tmp_path, ties):
    api, at = site.api, f"{DAY}T01:00Z"
    board, other = await api.create(ties=f"TIES_{ties}", **RULES), await api.create()
    old = [
        event(player, 5000, "m", at, region="eu", metadata=player) for player in ("k", GONE, "m")
    ]
    await board.submit_all([*old, event(GONE, 1, "voided", at)])
    await board.fill(2_000)
    await other.submit(GONE, 1, match="stamped")
    await api.PutProfiles(
        profiles=[
            {"player_id": GONE, "display_name": GONE, "friend_ids": ["k"]},
            {"player_id": "k", "friend_ids": [GONE, "m"]},
        ]
    )
    await next_day(site)
    await void(board, GONE, "voided")
    await api.BanPlayer(player_id=GONE, leaderboard=other.name, reason=GONE)
    await board.rebalance(4)
    await board.submit(GONE, 1, match="today")
    frozen = [board.of(DAY), board.of(DAY, "eu")]
    for one in (board, *frozen):
        assert (await one.rank(GONE, neighbors=1, include_metadata=True)).entry.display_name == GONE
    before = [await one.rows() for one in frozen]
    assert len(await traces(site, tmp_path / "data")) > 10

    await api.ErasePlayer(player_id=GONE)
    assert await traces(site, tmp_path / "data") == []
    caches = site.router.names, site.router._shared.stale_cache, site.router._recent_keys
    assert GONE not in str(list(map(vars, caches)))
    retries = [old[1], event(GONE, 1, "today"), event(GONE, 7, "late first try", at)]
    assert (await board.submit_all(retries, backfill=True)).duplicates == 3
    assert (await other.submit(GONE, 1, match="stamped")).duplicate
    for _ in range(2):
        assert [(p, rank) for p, rank, _ in (await board.listing())[:2]] == [
            ("k", 1),
            ("m", 1 + (ties != "SHARED")),
        ]
        for one, rows in zip(frozen, before, strict=True):
            expected = [(row.player * (row.player != GONE), row.rank, row.score) for row in rows]
            assert sorted(await one.listing()) == sorted(expected)
            assert len(await one.rows(limit=1 if one.ref["region"] else 500)) == len(rows)
        for one in (board, *frozen):
            assert not (await one.rank(GONE)).HasField("entry")
            assert await one.problems() == []
            await one.rebuild()
    assert await traces(site, tmp_path / "data") == []
    assert sorted(
        pd.read_parquet(tmp_path / "data/archive" / await frozen[0].file()).player_id[:3]
    ) == ["", "k", "m"]
    assert (await api.GetProfiles(player_ids=["k"], include_friends=True)).profiles[
        0
    ].friend_ids == ["m"]
    # The same id can start afresh, but has not shed its ban.
    assert (await board.submit(GONE, 2)).results[0].score == 2
    assert (await other.submit(GONE, 2)).results[0].rank == 0


@pytest.mark.parametrize("kind", ["embedded"])
async def test_an_erasure_that_has_no_caller_leaves_no_trace(site, tmp_path):
    await (await site.api.create()).submit(GONE, 1)
    await site.ledger.moderation.begin_erasing(GONE.encode(), site.backends.clock())

    async def is_gone():
        return await traces(site, tmp_path / "data") == []

    await eventually(is_gone)


STEPS = [(Restoring, "amend"), (Moderation, "erase_events"), (_Revision, "make")]


@pytest.mark.parametrize(("owner", "step"), STEPS, ids=[step for _, step in STEPS])
@pytest.mark.parametrize("kind", ["embedded"])
async def test_an_erasure_that_is_interrupted_ends_without_its_caller(
    site, tmp_path, monkeypatch, owner, step
):
    board, original = await site.api.create(**RULES), getattr(owner, step)
    await board.submit_all([event(GONE, 2), event("b", 1)])
    await next_day(site)

    async def then_fail(*arguments):
        monkeypatch.setattr(owner, step, original)
        await original(*arguments)
        call.cancel()
        raise Unavailable("interrupted")

    monkeypatch.setattr(owner, step, then_fail)
    call = site.api.ErasePlayer(player_id=GONE)

    async def has_ended():
        return (await site.api.ListAudit()).entries[0].outcome == "OK" and call.done()

    await eventually(has_ended)
    assert GONE not in str(await rows_in(site.ledger, "batches"))
    await board.of(DAY).rebuild()
    assert await board.of(DAY).listing() == [("", 1, 2), ("b", 2, 1)]
    assert await board.listing() == [("b", 1, 1)]


@pytest.mark.parametrize("mishap", ["a rebuild", "an outage"])
@long_on_a_cluster
async def test_an_erasure_leaves_one_stand_in_whatever_comes_between(site, monkeypatch, mishap):
    board, erase, rework = (
        await site.api.create(ties="TIES_EARLIEST", **RULES),
        Moderation.erase_events,
        restoring.with_lock,
    )
    await board.submit_all([event(player, 1, at=f"{DAY}T01:00Z") for player in ("k", GONE, "m")])
    await next_day(site)

    async def rebuild_first(*arguments):
        await board.of(DAY).rebuild()
        return await erase(*arguments)

    async def fail_after_the_stand_in(servers, leaderboard, partition, work):
        await rework(servers, leaderboard, partition, work)
        if "erased" in repr(await rows_in(site.ledger, "events")):
            monkeypatch.setattr(restoring, "with_lock", rework)
            raise Unavailable("interrupted")

    if mishap == "a rebuild":
        monkeypatch.setattr(Moderation, "erase_events", rebuild_first)
    else:
        monkeypatch.setattr(restoring, "with_lock", fail_after_the_stand_in)
    await site.api.ErasePlayer(player_id=GONE)
    assert await board.of(DAY).listing() == [("k", 1, 1), ("", 2, 1), ("m", 3, 1)]
    assert await board.of(DAY).problems() == []


@long_on_a_cluster
async def test_a_ban_reaches_a_board_that_a_backfill_is_thawing(site, monkeypatch):
    board, thaw, refold = (
        await (await site.api.create(**RULES)).fill(2),
        Freezer.thaw,
        Moderation.refold,
    )
    thawing, refolded = asyncio.Event(), asyncio.Event()
    await next_day(site)

    async def slow_thaw(freezer):
        thawing.set()
        await refolded.wait()
        await thaw(freezer)

    async def noting(*arguments):
        result = await refold(*arguments)
        refolded.set()
        return result

    monkeypatch.setattr(Freezer, "thaw", slow_thaw)
    monkeypatch.setattr(Moderation, "refold", noting)
    backfill = asyncio.create_task(
        board.submit_all([event("p0", 0, at=f"{DAY}T01:00Z")], backfill=True)
    )
    await thawing.wait()
    await asyncio.gather(site.api.BanPlayer(player_id="p1"), backfill)
    assert await board.of(DAY).listing() == [("p0", 1, 0)]


@pytest.mark.parametrize("call", ["VoidScore", "BanPlayer", "ErasePlayer"])
@long_on_a_cluster
async def test_a_job_that_meets_a_damaged_board_says_so_and_goes_on_by_itself(site, tmp_path, call):
    board = await site.api.create(**RULES)
    await board.submit_all([event("cheat", 9, "m"), event("fair", 1)])
    await next_day(site)
    file = tmp_path / "data/archive" / await board.of(DAY).file()
    file.rename(tmp_path / "aside")
    fields = {"leaderboard": board.name, "match_id": "m"} if call == "VoidScore" else {}
    with refused("DATA_LOSS", file.name, "goes on by itself"):
        await getattr(site.api, call)(player_id="cheat", **fields)
    [job] = (await site.api.ListJobs()).jobs
    assert (job.player_id, file.name in job.problem) == ("cheat", True)

    async def is_failing():
        return file.name in "".join((await site.api.GetStatus()).failing_work)

    async def has_ended():
        return not (await site.api.ListJobs()).jobs and not await is_failing()

    await eventually(is_failing)
    if call == "VoidScore":
        (tmp_path / "aside").rename(file)
    else:
        await board.of(DAY).rebuild()
    await eventually(has_ended)
    await site.router.following.take_in_heads()
    for one in (board, board.of(DAY)):
        assert not (await one.rank("cheat")).HasField("entry")


async def test_metadata_follows_a_void_and_an_overlong_id_is_refused(shared_site):
    board = await shared_site.api.create(operator="OPERATOR_BEST")
    await board.submit_all([event("a", 1, match, at=0) for match in ("first", "second")])
    assert (await board.top(include_metadata=True)).entries[0].match_id == "first"
    await void(board, "a", "first")
    assert (await board.top(include_metadata=True)).entries[0].match_id == "second"
    with refused("INVALID_ARGUMENT", "player_id"):
        await shared_site.api.BanPlayer(player_id=random.Random(1).randbytes(4_000).hex())


@long_on_a_cluster
async def test_the_audit_log_says_which_key_did_what(site):
    made = await site.api.CreateKey(name="moderator", role="ROLE_ADMIN")
    board = await (await site.api.create(id="game")).fill(2)
    moderator = site.api.with_key(made.secret)
    await moderator.BanPlayer(player_id="p1", leaderboard="game", reason="aimbot")
    with refused("NOT_FOUND"):
        await void(board.through(moderator), "p0", "nope")
    await board.rebalance(2, dry_run=True)
    await board.problems()
    first = await site.api.ListAudit(limit=3)
    entries = [
        *first.entries,
        *(await site.api.ListAudit(page_token=first.next_page_token)).entries,
    ]
    assert [(e.key_id, e.action, e.leaderboard, e.player_id, e.outcome) for e in entries] == [
        (made.key.id, "VoidScore", "game", "p0", "NOT_FOUND"),
        (made.key.id, "BanPlayer", "game", "p1", "OK"),
        ("admin", "CreateLeaderboard", "game", "", "OK"),
        ("admin", "CreateKey", "", "", "OK"),
    ]
    [ban] = (await site.api.ListAudit(player_id="p1")).entries
    assert (ban.key_name, json.loads(ban.details)) == ("moderator", {"reason": "aimbot"})
    assert made.secret not in str(entries)


@long_on_a_cluster
async def test_a_void_looks_only_at_the_boards_of_its_event(shared_site, monkeypatch):
    """Or for a veteran it would take so long that any restart made it begin again."""
    board = await shared_site.api.create(periods=["PERIOD_DAILY"])
    days = [f"2026-07-{day:02}" for day in range(1, 13)]
    events = [event("p", 1, f"{day} {n}", f"{day}T01:00Z") for day in days for n in range(2)]
    await board.submit_all(events, backfill=True)
    await shared_site.api.PublishRevisions(leaderboard=board.name)
    visited, revise = [], _Revision.make

    def noting(revision):
        visited.append(revision._generations.board.period)
        return revise(revision)

    monkeypatch.setattr(_Revision, "make", noting)
    await shared_site.api.VoidScore(leaderboard=board.name, player_id="p", match_id=f"{days[4]} 0")
    assert visited == [days[4]]
    assert [await board.of(day).listing() for day in days[3:5]] == [[("p", 1, 2)], [("p", 1, 1)]]


@long_on_a_cluster
async def test_corrections_that_wait_together_share_one_revision(shared_site):
    site, players = shared_site, [f"together-{n}" for n in range(24)]
    board = await site.api.create(periods=["PERIOD_DAILY"], ties="TIES_EARLIEST", partitions=2)
    await board.submit_all([event(one, 1, at=f"{DAY}T01:00Z") for one in ("a", *players, "z")])
    await next_day(site)
    workers = site.leader.workers
    async with site.occupied(workers.corrections):
        calls = asyncio.gather(
            *(site.api.ErasePlayer(player_id=one) for one in players[::2]),
            *(site.api.BanPlayer(player_id=one, leaderboard=board.name) for one in players[1::2]),
        )
        steps = lambda: [one.step for one in workers.progress.values()]  # noqa: E731
        await eventually(lambda: steps().count("revising frozen boards") == len(players))
    await calls
    day = await board.of(DAY).top(limit=99)
    assert (day.board.revision, [e.player_id for e in day.entries]) == (1, ["a", *[""] * 12, "z"])
    assert await board.of(DAY).problems() == []
