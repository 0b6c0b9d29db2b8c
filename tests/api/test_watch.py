import asyncio
import time

import grpc
import pytest

from shard_router.leaderboard_service import LeaderboardService
from shard_router.read import watching

from support.harness import event, eventually, refused
from support.marks import long_on_a_cluster


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    monkeypatch.setattr(watching, "_POLL_SECONDS", 0.01)
    monkeypatch.setattr(watching, "_SPACING_SECONDS", 0.01)


async def next_top(stream):
    return [(entry.player_id, entry.score) for entry in (await stream.read()).entries]


async def test_a_watch_sends_the_top_when_it_changes(api):
    board = await api.create()
    stream = api.WatchTop(board=board.ref, limit=2)
    assert await next_top(stream) == []
    await board.submit_all([event("a", 5), event("b", 4)])
    assert await next_top(stream) == [("a", 5), ("b", 4)]
    await board.submit("below", 1)
    await asyncio.sleep(0.1)
    await board.submit("b", 4)
    assert await next_top(stream) == [("b", 8), ("a", 5)]
    await api.DeleteLeaderboard(leaderboard=board.name, force=True)
    with refused("NOT_FOUND"):
        await stream.read()
    with refused("INVALID_ARGUMENT", "limit"):
        await api.WatchTop(board=(await api.create()).ref, limit=1001).read()


@pytest.mark.parametrize("kind", ["embedded"])
async def test_changes_within_a_second_are_sent_as_one(site, monkeypatch):
    monkeypatch.undo()
    board = await site.api.create()
    began, stream = time.monotonic(), site.api.WatchTop(board=board.ref)
    await stream.read()
    for _ in range(3):
        await board.submit("a", 1)
        await asyncio.sleep(0.2)
    updates = 1
    while await next_top(stream) != [("a", 3)]:
        updates += 1
    # One, unless the machine stalled for long enough to be owed more.
    assert updates <= time.monotonic() - began
    stream.cancel()


@long_on_a_cluster
async def test_a_watch_moves_to_the_next_period_and_ends_with_its_key(timed_site):
    api, key = timed_site.api, await timed_site.api.CreateKey(role="ROLE_READ")
    board = await (await api.create(periods=["PERIOD_DAILY"])).fill(1)
    stream = api.with_key(key.secret).WatchTop(board=board.ref)
    assert (await stream.read()).board.ref.period == "2026-08-03"
    await timed_site.move_clock("2026-08-04T00:00Z")
    assert (await stream.read()).board.ref.period == "2026-08-04"
    await api.RevokeKey(id=key.key.id)
    await board.submit("secret", 1)
    with refused("UNAUTHENTICATED"):
        await stream.read()


@pytest.mark.parametrize("kind", ["embedded"])
@pytest.mark.long
async def test_watchers_share_one_read_and_slow_ones_hold_up_nobody(site, monkeypatch):
    board, readers, top = await site.api.create(), set(), LeaderboardService.GetTop
    players = [f"{n:0128}" for n in range(1_000)]
    await site.api.PutProfiles(
        profiles=[{"player_id": p, "avatar_url": "u" * 2_000} for p in players]
    )

    def noting(*arguments):
        readers.add(asyncio.current_task())
        return top(*arguments)

    monkeypatch.setattr(LeaderboardService, "GetTop", noting)
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.http2.bdp_probe", 0)]
    async with grpc.aio.insecure_channel(f"127.0.0.1:{site.grpc_port}", options) as channel:
        unread = [
            type(site.api)(channel, site.api.key).WatchTop(board=board.ref, limit=1_000)
            for _ in range(12)
        ]
        keen = site.api.WatchTop(board=board.ref, limit=1_000)
        await keen.read()
        for round in range(1, 41):
            await board.submit_all([event(player, 1) for player in players])
            assert (await keen.read()).entries[-1].score == round
        assert await asyncio.wait_for(asyncio.to_thread(lambda: "a thread is free"), 5)
        assert len(readers) == 1
        received = 1
        while not (entries := (await unread[0].read()).entries) or entries[-1].score < 40:
            received += 1
        assert received < 30
        keen.cancel()
    await eventually(readers.pop().done)


@pytest.mark.parametrize("kind", ["embedded"])
async def test_strangers_cannot_use_up_the_watches(site, monkeypatch):
    monkeypatch.setattr(watching.limits, "WATCHED_TOPS", 4)
    board, stranger = await site.api.create(public=True), site.api.with_key(None)
    streams = [stranger.WatchTop(board=board.ref, limit=limit) for limit in (1, 2)]
    await asyncio.gather(*(stream.read() for stream in streams))
    with refused("RESOURCE_EXHAUSTED"):
        await stranger.WatchTop(board=board.ref, limit=3).read()
    assert await next_top(site.api.WatchTop(board=board.ref, limit=3)) == []
