"""keep_events. test_years.py compares corrections after pruning with a model."""

import asyncio
from datetime import timedelta

import msgpack
import pyarrow.parquet as pq
import pytest

from coordinator.leader import pruning
from rankband.archive import events as archived
from rankband.archive.store import Store
from rankband.clock import SECOND_US
from rankband.errors import Unavailable
from rankband.ledger.event_files import PartitionFiles
from rankband_cli.embedded import backups

from support.harness import event, micros, refused, rows_in
from support.marks import long_on_a_cluster

DAY, NOON = "2026-08-03", micros("2026-08-03T12:00Z")
HOUR = {"keep_events": timedelta(hours=1)}


async def wait(site, hours):
    await site.move_clock(site.backends.clock.now + int(hours * 3_600 * SECOND_US))
    await site.let_the_leader_work()


async def in_ledger(board, player):
    return sorted(one.match_id for one in (await board.history(player)).events)


def files_of(site, board):
    return sorted(site.folder.glob(f"archive/{board.name}-*/events/*"))


def in_archive(site, board):
    rows = (row for file in files_of(site, board) for row in pq.read_table(file).to_pylist())
    return sorted((row["player_id"], row["match_id"]) for row in rows)


def keep(board, **rules):
    update = {"id": board.name, **rules}
    return board.api.UpdateLeaderboard(leaderboard=update, update_mask={"paths": ["keep_events"]})


async def test_old_events_move_to_the_archive_and_cannot_come_again(shared_site):
    site, board = shared_site, await shared_site.api.create(operator="OPERATOR_BEST")
    await board.submit_all(
        [
            event("a", 9, "record", metadata="replay"),
            event("a", 1, "poor", metadata="replay"),
            event("a", 99, "odd", flagged=True),
            event("to-be-erased", 5, "plain"),
        ]
    )
    await wait(site, 2)
    assert in_archive(site, board) == []
    await board.submit("a", 2, match="recent")
    await keep(board, **HOUR)
    await wait(site, 0.1)
    assert in_archive(site, board) == [("a", "poor"), ("to-be-erased", "plain")]
    assert await in_ledger(board, "a") == ["odd", "recent", "record"]
    top = (await board.top(include_metadata=True)).entries
    assert [(e.score, e.match_id, e.metadata) for e in top] == [
        (9, "record", "replay"),
        (5, "plain", ""),
    ]

    for _ in ("while it is set", "and after"):
        with refused("FAILED_PRECONDITION", "keep_events"):
            await board.submit("a", 1, match="poor", at=NOON)
        await keep(board)
    assert (await board.submit("a", 9, match="record")).duplicate
    [played] = (await site.api.ExportPlayer(player_id="a")).leaderboards
    assert [one.match_id for one in played.events] == ["odd", "poor", "recent", "record"]
    await site.api.ErasePlayer(player_id="to-be-erased")
    assert (in_archive(site, board), await rows_in(site.ledger, "event_files")) == ([], [])
    with refused("INVALID_ARGUMENT", "60 seconds"):
        await keep(board, keep_events=timedelta(seconds=59))


@long_on_a_cluster
async def test_a_period_keeps_its_events_and_seats_until_it_has_frozen(shared_site):
    site, ladder = shared_site, {"divisions": ["low", "high"], "cohort_size": 2, "promote": 1}
    board = await site.api.create(periods=["PERIOD_DAILY"], league=ladder, **HOUR)
    await board.submit_all([event("a", 2, "m"), event("b", 1, "m")])
    await wait(site, 11)
    assert in_archive(site, board) == []
    for hours in 1.5, 1:
        await wait(site, hours)
    assert len(pq.read_table(files_of(site, board))) == 4
    await board.void("a", "m")
    assert await board.of(DAY).problems() == []
    assert [(await board.join(one)).board.division for one in "ab"] == ["low", "high"]


@long_on_a_cluster
async def test_a_league_keeps_only_each_players_last_cohort(shared_site):
    site, ladder = shared_site, {"divisions": ["low", "high"], "cohort_size": 2, "promote": 1}
    board = await site.api.create(periods=["PERIOD_DAILY"], league=ladder, **HOUR)
    await board.submit_all([event(one, points, "m") for points, one in enumerate("abcd", 1)])
    await wait(site, 24)
    await board.submit_all([event(one, 1) for one in "acd"])
    for hours in 24, 1:
        await wait(site, hours)
    await site.ledger.servers.flush(site.router.catalog.named(board.name))
    rows = await rows_in(site.ledger, "league_rows")
    values = [one for row in rows for one in row if isinstance(one, bytes)]
    first_day = [one for one in values if one[1:].startswith(f"{DAY}/".encode())]
    assert first_day == [f"c{DAY}/low-1".encode()]
    assert msgpack.packb(([b"b"], False, [1])) in values
    await board.void("b", "m")
    assert (await board.join("b")).board.division == "low"


@long_on_a_cluster
async def test_files_are_compacted_so_that_a_correction_reads_few(shared_site, monkeypatch):
    site, board, players = shared_site, await shared_site.api.create(**HOUR), "abcdef"
    monkeypatch.setattr(pruning, "_FILES_PER_COMPACTION", 3)
    monkeypatch.setattr(pruning, "EVENTS_PER_FILE", 20)
    for number in range(9):
        await board.submit_all([event(one, 1, f"m{number}") for one in players])
        await wait(site, 2)
    assert in_archive(site, board) == [(one, f"m{n}") for one in players for n in range(9)]
    original, read = archived.read, []
    monkeypatch.setattr(archived, "read", lambda *given: read.append(1) or original(*given))
    await board.void("a", "m0")
    assert len(read) == 1
    assert (await board.listing())[-2:] == [("f", 1, 9), ("a", 6, 8)]


@pytest.mark.parametrize("compacted_at", [2, 6])
@long_on_a_cluster
async def test_a_match_id_that_counts_again_beyond_the_horizon_stays_counted(
    shared_site, monkeypatch, compacted_at
):
    monkeypatch.setattr(pruning, "_FILES_PER_COMPACTION", compacted_at)
    monkeypatch.setattr(pruning, "_EVENTS_PER_STEP", 1)
    board = await shared_site.api.create(**HOUR)
    for _ in range(3):
        await board.submit("a", 1, match="bonus")
        await wait(shared_site, 2)
    for call in shared_site.api.BanPlayer, shared_site.api.UnbanPlayer:
        await call(player_id="a", leaderboard=board.name)
    assert await board.listing() == [("a", 1, 3)]


STEPS = [(archived, "write"), (PartitionFiles, "prune"), (PartitionFiles, "put_back")]


@pytest.mark.parametrize(("owner", "step"), STEPS, ids=[step for _, step in STEPS])
@long_on_a_cluster
async def test_an_interrupted_step_leaves_each_event_once(shared_site, monkeypatch, owner, step):
    site, original, failed = shared_site, getattr(owner, step), []
    board = await site.api.create(**HOUR)
    events = [(player, f"m{n}") for player in "ab" for n in range(5)]
    await board.submit_all([event(player, 1, match) for player, match in events])

    def fail():
        monkeypatch.setattr(owner, step, original)
        failed.append(step)
        raise Unavailable("interrupted")

    async def then_fail(*arguments):
        await original(*arguments)
        fail()

    blocking = lambda *arguments: (original(*arguments), fail())  # noqa: E731
    monkeypatch.setattr(owner, step, blocking if owner is archived else then_fail)
    monkeypatch.setattr(pruning, "_EVENTS_PER_STEP", 2)
    await wait(site, 2)
    await board.void("a", "m0")
    await wait(site, 1)
    assert (failed, await board.listing()) == ([step], [("b", 1, 5), ("a", 2, 4)])
    assert in_archive(site, board) == events


@pytest.mark.parametrize("step", ["write", "delete"])
@long_on_a_cluster
async def test_an_interrupted_compaction_leaves_each_event_once(shared_site, monkeypatch, step):
    site, board, calls = shared_site, await shared_site.api.create(**HOUR), []
    owner = archived if step == "write" else Store
    original = getattr(owner, step)

    def fail_once(*arguments):
        original(*arguments)
        calls.append(step)
        # The first write is the pruning's.
        if len(calls) == 2:
            raise Unavailable("interrupted")

    monkeypatch.setattr(pruning, "_FILES_PER_COMPACTION", 2)
    for match in "m0", "m1":
        await board.submit_all([event(player, 1, match) for player in "ab"])
        await wait(site, 2)
        if match == "m0":
            monkeypatch.setattr(owner, step, fail_once)
    await board.void("a", "m0")
    await wait(site, 1)
    assert len(calls) > 2
    assert await board.listing() == [("b", 1, 2), ("a", 2, 1)]
    assert in_archive(site, board) == [(player, match) for player in "ab" for match in ("m0", "m1")]


@long_on_a_cluster
async def test_a_ban_hides_a_player_whose_file_of_events_is_missing(shared_site, tmp_path):
    site, board = shared_site, await shared_site.api.create(**HOUR)
    await board.submit_all([event("cheat", 9), event("fair", 1)])
    await wait(site, 2)
    [file] = files_of(site, board)
    file.rename(tmp_path / "aside")
    with refused("DATA_LOSS", file.name):
        await site.api.BanPlayer(player_id="cheat", leaderboard=board.name)
    await site.router.following.take_in_heads()
    assert await board.listing() == [("fair", 1, 1)]
    (tmp_path / "aside").rename(file)
    await site.let_the_leader_work()


@pytest.mark.parametrize("kind", ["embedded"])
async def test_a_backup_has_the_pruned_events(shared_site, tmp_path):
    site, board = shared_site, await shared_site.api.create(**HOUR)
    await board.submit("a", 1)
    await wait(site, 2)
    await asyncio.to_thread(backups.back_up, site.folder, tmp_path / "backup.zip")
    await asyncio.to_thread(backups.restore, tmp_path / "backup.zip", tmp_path / "new", print)
    [file] = files_of(site, board)
    assert (tmp_path / "new" / file.relative_to(site.folder)).read_bytes() == file.read_bytes()
