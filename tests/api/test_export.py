"""ExportBoard, and FindEvents beside it, on each kind of service."""

import asyncio
import csv
import io
import itertools
import json
from contextlib import asynccontextmanager

import httpx
import pytest
from conftest import start

from rankband import AsyncClient, Client
from rankband.errors import Aborted, Overloaded, Unavailable
from rankband.ledger.standings import StandingStore
from rankband.model.access import Role
from rankband.model.groups import NO_GROUP
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.read.export import EXPORTS_PER_ROLE, Exporting

from support.harness import StillClock, command, event, eventually, refused
from support.marks import long_on_a_cluster


@pytest.fixture(scope="module", params=["embedded", "cluster"])
async def site(request, servers, tmp_path_factory):
    clock = StillClock("2026-08-03T12:00Z")
    async with start(request.param, servers, tmp_path_factory.mktemp("data"), clock=clock) as site:
        yield site


@pytest.fixture(scope="module")
async def board(site):
    return await (await site.api.create(public=True, partitions=4)).fill(2_500)


async def exported(board):
    replies = [reply async for reply in board.api.ExportBoard(board=board.ref)]
    assert all(reply.board == replies[0].board for reply in replies)
    return replies[0].board, [entry for reply in replies for entry in reply.entries]


async def paged(board):
    pages = [await board.top(limit=1_000, offset=offset) for offset in range(0, 6_000, 1_000)]
    return pages[0].board, [entry for page in pages for entry in page.entries]


@asynccontextmanager
async def repeating(step):
    going = True

    async def repeat():
        while going:
            await step()

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        going = False
        await task


async def test_the_command_lists_every_player_once_under_writes(site):
    board, lowest = await (await site.api.create(partitions=4)).fill(4_000), itertools.count()

    async def lift():
        await board.submit_all([event(f"p{next(lowest) % 4_000}", 10_000) for _ in range(10)])

    async with repeating(lift):
        rows = list(csv.DictReader(io.StringIO((await command(site, "export", board.name)).stdout)))
    assert sorted(row["player_id"] for row in rows) == sorted(f"p{n}" for n in range(4_000))
    assert [int(row["position"]) for row in rows] == list(range(1, 4_001))
    scores = [int(row["score"]) for row in rows]
    assert scores == sorted(scores, reverse=True)


async def test_no_write_shows_without_those_before_it(site, monkeypatch):
    board, numbers = await site.api.create(partitions=4), itertools.count()

    @asynccontextmanager
    async def late():
        await asyncio.sleep(0.15)
        yield

    if site.is_cluster:
        monkeypatch.setattr(site.ledger.servers[1], "flushed", late)
    await board.submit("p0", next(numbers))
    async with repeating(lambda: board.submit(f"p{(n := next(numbers))}", n)):
        for _ in range(4):
            _, entries = await exported(board)
            assert [entry.score for entry in entries] == list(range(len(entries)))[::-1]


@pytest.mark.parametrize("ties", ["TIES_SHARED", "TIES_UNSPECIFIED"])
async def test_it_equals_the_pages_of_a_quiet_board(site, ties):
    board = await site.api.create(ties=ties, partitions=4)
    assert await exported(board) == await paged(board)
    await board.submit_all([event(f"p{n}", n % 3) for n in range(4_500)])
    await site.api.PutProfiles(profiles=[{"player_id": "p7", "display_name": "Seven"}])
    assert await exported(board) == await paged(board)


async def test_a_board_that_freezes_just_then_comes_from_its_archive(site, monkeypatch):
    board = await site.api.create(periods=["PERIOD_DAILY"], partitions=4)
    board = (await board.fill(4_500)).of("2026-08-03")
    snapshot = StandingStore.snapshot

    @asynccontextmanager
    async def after_the_freeze(*arguments):
        monkeypatch.undo()
        await site.move_clock("2026-08-04T00:15Z")
        await site.let_the_leader_work()
        async with snapshot(*arguments) as taken:
            yield taken

    monkeypatch.setattr(StandingStore, "snapshot", after_the_freeze)
    info, entries = await exported(board)
    assert (info.frozen, len(entries)) == (True, 4_500)
    assert (info, entries) == await paged(board)

    replies = exports_of(site)(board, Role.ADMIN)
    first = await anext(replies)
    await site.api.BanPlayer(leaderboard=board.name, player_id="p0")
    pages = map(pb.ExportBoardResponse.FromString, [first, *[reply async for reply in replies]])
    assert [entry for page in pages for entry in page.entries] == entries
    assert len((await exported(board))[1]) == 4_499


def exports_of(site):
    """With no transport, whose buffers would hide a reader that has stopped."""
    exports = Exporting(site.router, site.router._tasks)
    return lambda board, role: exports.export(
        site.router.resolve(site.router.catalog.named(board.name), pb.BoardRef(**board.ref)),
        NO_GROUP,
        role,
    )


@long_on_a_cluster
async def test_readers_that_stop_lose_their_turn(site, board, monkeypatch):
    monkeypatch.setattr("shard_router.read.export.PATIENCE_SECONDS", 0.5)
    monkeypatch.setattr("shard_router.read.export._LEAST_REST_SECONDS", 0)
    export = exports_of(site)
    stalled = [export(board, Role.NONE) for _ in range(EXPORTS_PER_ROLE)]
    await asyncio.gather(*map(anext, stalled))
    monkeypatch.undo()
    assert len([reply async for reply in export(board, Role.NONE)]) == 3
    await asyncio.sleep(0.5)
    for replies in stalled:
        with pytest.raises(Aborted, match="too slowly"):
            await anext(replies)


async def test_a_caller_who_leaves_cannot_pile_up_snapshots(site, board, monkeypatch):
    export, snapshot, open_now = exports_of(site), StandingStore.snapshot, []
    go_on = asyncio.Event()

    @asynccontextmanager
    async def slow(*arguments):
        async with snapshot(*arguments) as taken:
            open_now.append(taken)
            await go_on.wait()
            yield taken
        open_now.remove(taken)

    monkeypatch.setattr(StandingStore, "snapshot", slow)
    callers = [
        asyncio.ensure_future(anext(export(board, Role.WRITE))) for _ in range(EXPORTS_PER_ROLE)
    ]
    await eventually(lambda: len(open_now) == EXPORTS_PER_ROLE)
    for caller in callers:
        caller.cancel()
    await asyncio.wait(callers)
    monkeypatch.undo()
    monkeypatch.setattr("shard_router.read.export.WAITING_PER_ROLE", 1)
    waiting = asyncio.ensure_future(anext(replies := export(board, Role.WRITE)))
    assert len([reply async for reply in export(board, Role.READ)]) == 3
    with pytest.raises(Overloaded):
        await anext(export(board, Role.WRITE))
    assert not waiting.done()
    go_on.set()
    await waiting
    await replies.aclose()
    await eventually(lambda: not open_now)


@pytest.mark.parametrize("failure", [None, Unavailable("gone")])
async def test_one_that_is_cut_off_fails(site, board, monkeypatch, tmp_path, failure):
    export = Exporting.export

    async def cut_off(*arguments):
        replies = export(*arguments)
        yield await anext(replies)
        await replies.aclose()
        if failure:
            raise failure

    monkeypatch.setattr(Exporting, "export", cut_off)
    await command(site, "export", board.name, tmp_path / "out.csv", status=1)
    assert not list(tmp_path.iterdir())
    seen = []
    with Client(f"127.0.0.1:{site.grpc_port}", site.api.key) as client, pytest.raises(Unavailable):
        await asyncio.to_thread(seen.extend, client.export(board.name))
    assert len(seen) == 1_000


async def test_a_public_board_needs_no_key_nor_a_router_that_writes(site, board):
    door = await site.add_router(read_only=True, admin_key=None) if site.is_cluster else site
    players = [f"p{n}" for n in range(2_500)][::-1]
    async with AsyncClient(f"127.0.0.1:{door.grpc_port}") as client:
        assert [entry.player_id async for entry in client.export(board.name)] == players
    async with httpx.AsyncClient(trust_env=False) as http:
        reply = await http.get(f"http://127.0.0.1:{door.http_port}/v1/boards/{board.name}/export")
    pages = [json.loads(line.removeprefix("data: ")) for line in reply.text.split("\n\n")[:-1]]
    assert [entry["player_id"] for page in pages for entry in page["entries"]] == players


async def test_events_are_found_by_player_and_match(site):
    board = await site.api.create(partitions=4)
    await board.submit_all([event(f"p{n}", 1, "m", metadata="é" * n) for n in range(0, 20, 2)])

    def find(players, matches):
        return site.api.FindEvents(leaderboard=board.name, player_ids=players, match_ids=matches)

    for _ in ("as committed", "in their table"):
        found = await find([f"p{n}" for n in range(20)], ["other", *"m" * 19])
        assert [(one.index, one.metadata) for one in found.events] == [
            (n, "é" * n) for n in range(2, 20, 2)
        ]
        await site.ledger.servers.flush(site.inside(board)[0])
    for players, matches in ((["p"], []), ([""], ["m"]), (["p"] * 5_001, ["m"] * 5_001)):
        with refused("INVALID_ARGUMENT", "player_ids"):
            await find(players, matches)
