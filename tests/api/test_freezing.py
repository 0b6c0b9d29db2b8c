import asyncio
import random
import shutil
import tracemalloc

import duckdb
import pandas as pd
import pytest

from coordinator.leader.freezing import Freezer
from rankband.archive import write
from rankband.archive.read import Cache, FrozenBoard, check_archive
from rankband.errors import DataLoss, FailedPrecondition
from rankband.ledger.catalog.boards import BoardStore
from rankband.ledger.commit.routing import NeedsThaw
from rankband.model.events import Event, Scope

from support.harness import StillClock, event, eventually, micros, refused, rows_in, running
from support.marks import long_on_a_cluster, long_unless

DAY, AFTER_THE_GRACE = "2026-08-03", "2026-08-04T00:15Z"
NOON = f"{DAY}T12:00Z"


@pytest.fixture
def site(shared_site):
    return shared_site


@pytest.fixture
def archive(site):
    return site.folder / "archive"


async def played(site, players=30, **rules):
    return (await (await site.api.create(periods=["PERIOD_DAILY"], **rules)).fill(players)).of(DAY)


async def freeze(site):
    await site.move_clock(AFTER_THE_GRACE)
    await site.let_the_leader_work()


async def hot_rows(site):
    return [await rows_in(site.ledger, table) for table in ("standings", "heads")]


@long_on_a_cluster
async def test_a_frozen_board_leaves_memory_and_opens_in_pandas_and_duckdb(site, archive):
    board = await site.api.create(id="../é x", periods=["PERIOD_DAILY"])
    scores = {"007": 2**63 - 1, "NA": 5, "Zoé": 5, "=1+1": -3}
    await board.submit_all([event(p, points, "m", NOON) for p, points in scores.items()])
    await freeze(site)
    assert (await site.redis_keys(), await hot_rows(site)) == ([], [[], []])

    path = archive / await board.of(DAY).file()
    assert path.resolve().is_relative_to(archive)
    expected = [(1, 1, "007", 2**63 - 1), (2, 2, "NA", 5), (2, 3, "Zoé", 5), (4, 4, "=1+1", -3)]
    frame = pd.read_parquet(path)
    assert (
        list(frame[["rank", "position", "player_id", "score"]].itertuples(index=False)) == expected
    )
    assert set(frame.achieved_at) == {pd.Timestamp(NOON)}
    query = "SELECT rank, position, player_id, score FROM read_parquet(?)"
    assert duckdb.execute(query, [str(path)]).fetchall() == expected
    with refused("FAILED_PRECONDITION", "frozen"):
        await board.of(DAY).rebalance(3)
    with refused("FAILED_PRECONDITION", "force"):
        await site.api.DeleteLeaderboard(leaderboard=board.name)
    await site.api.DeleteLeaderboard(leaderboard=board.name, force=True)
    await eventually(lambda: not any(archive.glob("*/")))


async def test_no_read_fails_or_changes_while_a_board_freezes(site):
    board = await played(site, 3_000)
    await board.rebalance(6)
    rows = await board.rows()

    async def read(seed):
        chance, frozen_reads = random.Random(seed), 0
        while frozen_reads < 20:
            row = chance.choice(rows)
            reply = await board.rank(row.player, neighbors=seed % 2)
            page = await board.top(offset=row.position - 1)
            assert (reply.entry.rank, page.entries[0].player_id) == (row.rank, row.player)
            frozen_reads += reply.board.frozen

    await asyncio.gather(freeze(site), *map(read, range(8)))


STEPS = [
    (BoardStore, "seal"),
    (write, "_feed"),
    (Freezer, "_check"),
    (BoardStore, "publish"),
    (BoardStore, "purge_standings"),
    (Freezer, "_delete_orphan_files"),
]


@pytest.mark.parametrize(("owner", "step"), STEPS, ids=[step for _, step in STEPS])
async def test_a_crash_after_any_step_loses_nothing(tmp_path, monkeypatch, owner, step):
    clock, reached, original = StillClock(NOON), asyncio.Event(), getattr(owner, step)

    async def then_hang(*arguments, **options):
        await original(*arguments, **options)
        reached.set()
        await asyncio.Future()

    async with running(tmp_path / "before", clock=clock) as site:
        board = await played(site, partitions=2)
        rows = await board.rows()
        with monkeypatch.context() as patch:
            patch.setattr(owner, step, then_hang)
            await site.move_clock(AFTER_THE_GRACE)
            await reached.wait()
        assert await board.rows() == rows
        # What is on disk at this instant, with no clean shutdown.
        await site.ledger.servers.home.write(
            lambda _: shutil.copytree(tmp_path / "before", tmp_path / "after")
        )

    async with running(tmp_path / "after", clock=clock) as site:
        board = board.through(site.api)
        assert await board.rows() == rows
        await site.let_the_leader_work()
        assert (await board.states(), await board.rows()) == ({DAY: "FROZEN"}, rows)
        assert (await board.top()).board.revision == 0
        assert (await site.redis_keys(), await hot_rows(site)) == ([], [[], []])
        assert len(list(tmp_path.glob("after/archive/*/*/*"))) == 2


async def test_a_board_stays_readable_while_the_archive_cannot_be_written(site, archive):
    board = await played(site)
    rows = await board.rows()
    shutil.rmtree(archive, ignore_errors=True)
    archive.write_text("in the way")
    await site.move_clock(AFTER_THE_GRACE)
    await eventually(lambda: site.backends.topology.leader.failures)
    assert (await board.states(), await board.rows()) == ({DAY: "FREEZING"}, rows)
    for node in site.nodes:
        await site.redis(node, "FLUSHALL")
    site.backends.topology.report_trouble(site.inside(board)[1].id)
    await eventually(site.redis_keys)
    assert await board.rows() == rows
    [failure] = (await site.api.GetStatus()).failing_work
    assert failure.startswith(f"freezing {board.name}/{DAY}: the archive failed")
    archive.unlink()
    await site.let_the_leader_work()
    await eventually(lambda: not site.backends.topology.leader.failures)
    assert (await board.states(), await board.rows()) == ({DAY: "FROZEN"}, rows)


async def test_an_ended_board_that_its_nodes_have_lost_is_frozen_and_not_loaded(site, monkeypatch):
    board = await played(site)
    rows, (leaderboard, inner) = await board.rows(), site.inside(board)
    await eventually(lambda: site.leader.workers.is_idle)
    monkeypatch.setattr(site.leader.workers.closings, "free_workers", 0)
    await site.move_clock(AFTER_THE_GRACE)
    await site.ledger.boards.seal(leaderboard, inner, site.backends.clock())
    await site.let_the_leader_work()
    assert await board.states() == {DAY: "FREEZING"}
    for node in site.nodes:
        await site.redis(node, "FLUSHALL")
    site.backends.topology.report_trouble(inner.id)

    async def is_frozen():
        return await board.states() == {DAY: "FROZEN"}

    await eventually(is_frozen, 10)
    assert (await board.rows(), await site.redis_keys()) == (rows, [])


async def test_a_backfill_during_a_freeze_is_not_lost(site, monkeypatch):
    board, check = await played(site), Freezer._check

    async def check_and_backfill(*arguments):
        monkeypatch.setattr(Freezer, "_check", check)
        await check(*arguments)
        await board.submit_all([event("late", 99, at=NOON)], backfill=True)

    monkeypatch.setattr(Freezer, "_check", check_and_backfill)
    await freeze(site)
    assert (await board.states(), (await board.listing())[0]) == ({DAY: "FROZEN"}, ("late", 1, 99))


@pytest.mark.parametrize("suffix", [".parquet", ".players"])
@pytest.mark.parametrize("damage", ["missing", "cut short", "flipped", "another board's"])
@long_on_a_cluster
async def test_a_damaged_file_is_named_and_can_be_rebuilt(site, archive, suffix, damage):
    board, other = await played(site, 500), await played(site, 499)
    rows = await board.rows()
    await freeze(site)
    path = (archive / await board.file()).with_suffix(suffix)
    content = bytearray(path.read_bytes())
    if damage == "missing":
        path.unlink()
    elif damage == "another board's":
        shutil.copy((archive / await other.file()).with_suffix(suffix), path)
    else:
        content[200] ^= 1
        path.write_bytes(content if damage == "flipped" else content[:-100])
    with refused("DATA_LOSS", path.name, "rankband rebuild"):
        await board.rank("p1")
    assert path.name in (await board.problems())[0]
    assert (await board.rebuild()).players == 500
    assert (await board.rows(), await board.problems()) == (rows, [])
    assert len(list(path.parent.iterdir())) == 2


@pytest.mark.parametrize("changes", [100, 400])
@long_unless(lambda kind, changes: (kind, changes) == ("embedded", 100))
async def test_no_changed_byte_gives_a_wrong_answer(site, archive, changes):
    board = await played(site, 12)
    leaderboard, inner = site.inside(board)
    await freeze(site)
    archived = (await site.ledger.boards.get(inner.id)).archived
    players = [f"p{n}".encode() for n in range(13)]

    def read():
        return FrozenBoard(site.backends.archive, Cache(0), leaderboard, archived).ranks(players)

    right, chance, caught = read(), random.Random(6), 0
    for suffix in (".parquet", ".players"):
        path = archive / (archived.stem + suffix)
        whole = path.read_bytes()
        for at in chance.sample(range(len(whole)), changes):
            path.write_bytes(
                whole[:at] + bytes([whole[at] ^ 1 << chance.randrange(8)]) + whole[at + 1 :]
            )
            try:
                # Off the loop, or a cluster's leader would lose its ZooKeeper session meanwhile.
                assert await asyncio.to_thread(read) == right
            except DataLoss:
                caught += 1
        path.write_bytes(whole)
    assert caught > changes // 4


@long_on_a_cluster
@pytest.mark.long
async def test_freezing_and_a_rank_take_little_memory(site, monkeypatch):
    board = await played(site, 60_000)
    leaderboard, inner = site.inside(board)
    await site.let_the_leader_work()
    monkeypatch.setattr(write, "GROUP_ROWS", 500)
    store = site.backends.archive
    # Once beforehand, so that what Arrow imports on first use is not counted.
    async with site.ledger.standings.snapshot(leaderboard, inner) as snapshot:
        await write.write_archive(store, leaderboard, inner, snapshot)
    async with site.ledger.standings.snapshot(leaderboard, inner) as snapshot:
        tracemalloc.start()
        try:
            archived = await write.write_archive(store, leaderboard, inner, snapshot)
            check_archive(store, leaderboard, archived)
            ranked_keys = FrozenBoard(store, Cache(), leaderboard, archived).ranks([b"p7"])
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert ranked_keys[b"p7"][1] == 60_000 - 7
    # The board's keys alone would take 3 MB.
    assert peak < 1_000_000


async def test_a_backfill_shows_as_one_revision_when_published(site):
    board = await played(site)
    await freeze(site)
    before = await board.top(limit=5)
    for points in (50, 60):
        reply = await board.submit_all([event("p3", points, at=NOON)], backfill=True)
        assert (reply.accepted, list(reply.too_late_indexes)) == (1, [])
    assert (await board.top(limit=5), await board.states()) == (before, {DAY: "REVISING"})
    with refused("FAILED_PRECONDITION", "too late"):
        await board.submit("game server", 1, at=NOON)

    for published in (1, 0):
        assert (await site.api.PublishRevisions(leaderboard=board.name)).boards == published
    after = await board.top()
    assert (after.board.revision, after.entries[0].score, after.board.total_players) == (1, 113, 30)
    with refused("ABORTED", DAY):
        await board.top(page_token=before.next_page_token)
    assert (await board.problems(), await hot_rows(site)) == ([], [[], []])


async def test_a_backfill_that_changes_nothing_writes_no_revision(site):
    board = await played(site)
    await board.submit("full", 2**63 - 1, match="m", at=NOON)
    await freeze(site)
    events = [event("full", 2**63 - 1, "m", NOON), event("full", 1, at=NOON)]
    reply = await board.submit_all(events, backfill=True)
    assert (reply.duplicates, len(reply.failures)) == (1, 1)
    assert (await site.api.PublishRevisions(leaderboard=board.name)).boards == 0
    assert (await board.states(), (await board.top()).board.revision) == ({DAY: "FROZEN"}, 0)


async def test_an_abandoned_backfill_is_published_by_itself(site):
    board = await played(site)
    await freeze(site)
    await board.submit_all([event("new", 99, at=NOON)], backfill=True)
    for minutes, state in [(0, "REVISING"), (9, "REVISING"), (10, "FROZEN")]:
        await site.move_clock(micros(AFTER_THE_GRACE) + minutes * 60 * 10**6)
        await site.let_the_leader_work()
        assert await board.states() == {DAY: state}
    assert (await board.listing())[0] == ("new", 1, 99)


async def test_the_archive_moves_only_with_its_files(tmp_path):
    clock, data, elsewhere = StillClock(NOON), tmp_path / "data", tmp_path / "elsewhere"
    async with running(data, clock=clock) as site:
        board = await played(site)
        await freeze(site)
    with pytest.raises(FailedPrecondition, match="lacks frozen boards"):
        async with running(data, clock=clock, archive=str(elsewhere)):
            pass
    (data / "archive").rename(elsewhere)
    for given in (str(elsewhere), None):
        async with running(data, clock=clock, archive=given) as site:
            assert len(await board.through(site.api).rows()) == 30


async def test_only_an_admin_may_backfill(site):
    board = await played(site)
    writer = site.api.with_key((await site.api.CreateKey(role="ROLE_WRITE")).secret)
    with refused("PERMISSION_DENIED"):
        await board.through(writer).submit_all([event("p", 1, at=NOON)], backfill=True)


async def test_a_backfill_that_shares_a_commit_with_its_late_twin_counts(site):
    board = await site.api.create(periods=["PERIOD_DAILY", "PERIOD_ALL_TIME"])
    leaderboard, now = site.router.catalog.named(board.name), site.backends.clock()
    fields = b"p", b"m", 5, 0, micros("2020-01-01T00:00Z"), now
    twins = [Event(*fields), Event(*fields, Scope(backfill=True))]
    first, second = (await site.ledger.commit(leaderboard, 0, twins, now)).outcomes
    assert (first[1].too_late, type(second)) == (True, NeedsThaw)

    events = [event(f"p{n}", 1, at="2020-01-01T00:00Z") for n in range(30)]
    calls = [board.submit_all([one], backfill=flag) for one in events for flag in (False, True)]
    assert not any(reply.failures for reply in await asyncio.gather(*calls))
    await site.api.PublishRevisions(leaderboard=board.name)
    assert [row.score for row in await board.of("2020-01-01").rows()] == [1] * 30
    assert [row.score for row in await board.of("all").rows()] == [5] + [1] * 30


async def test_a_slow_thaw_is_no_outage_for_other_boards(site, monkeypatch):
    board, thaw = await played(site), Freezer.thaw
    await freeze(site)
    other = await site.api.create(periods=["PERIOD_DAILY"])
    await site.move_clock("2026-08-04T23:59Z")

    async def slow_thaw(freezer):
        await site.move_clock("2026-08-05T00:20Z")
        await thaw(freezer)

    monkeypatch.setattr(Freezer, "thaw", slow_thaw)
    assert (await board.submit_all([event("p", 1, at=NOON)], backfill=True)).accepted == 1
    with refused("FAILED_PRECONDITION", "too late"):
        await other.submit("p", 1, at="2026-08-04T12:00Z")


async def test_publishing_succeeds_although_one_board_takes_long(site, monkeypatch):
    board, publish = await site.api.create(periods=["PERIOD_DAILY"]), Freezer._publish
    events = [event("p", 1, at=f"2020-01-0{day}T00:00Z") for day in (1, 2)]
    await board.submit_all(events, backfill=True)

    async def slow_at_first(freezer):
        monkeypatch.setattr(Freezer, "_publish", publish)
        await eventually(lambda: len(site.leader.workers.busy) == 1)
        for _ in range(2):
            await asyncio.sleep(0.3)
            await site.prune()
        await publish(freezer)

    monkeypatch.setattr(Freezer, "_publish", slow_at_first)
    assert (await site.api.PublishRevisions(leaderboard=board.name)).boards == 2


async def test_a_rebuild_that_fails_leaves_the_board_as_it_was(site, archive, monkeypatch):
    board = await played(site)
    await freeze(site)
    monkeypatch.setattr("coordinator.leader.job_runner._PATIENCE_SECONDS", 0)
    archive.rename(archive.with_name("moved"))
    archive.write_text("in the way")
    with refused("UNAVAILABLE", "archive"):
        await board.rebuild()
    archive.unlink()
    archive.with_name("moved").rename(archive)
    assert (await hot_rows(site), len(await board.rows())) == ([[], []], 30)
