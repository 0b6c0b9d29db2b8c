"""What a router does with more than it can take, and with callers who leave."""

import asyncio
import json
from contextlib import ExitStack, contextmanager

import grpc
import httpx
import pytest

from rankband import limits
from rankband.errors import Overloaded
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.admission import Refusals, Room

from support.clusters import cluster
from support.harness import command, connected, event, eventually, paused, refused
from support.marks import long_on_a_cluster


@contextmanager
def commits_held(site, board):
    writer, go_on = site.router.writer(site.inside(board)[0]), asyncio.Event()
    commit = writer._commit

    async def commit_later(*arguments):
        await go_on.wait()
        return await commit(*arguments)

    writer._commit = commit_later
    yield
    go_on.set()


async def test_writes_beyond_the_room_are_refused_and_leave_no_trace(site):
    board, room = await (await site.api.create()).fill(1), site.router.rooms.writes
    whole = room.free

    def large(number):
        return [event(f"p{number}", 1, metadata="x" * 2000) for _ in range(140)]

    with commits_held(site, board):
        taken = [asyncio.ensure_future(board.submit_all(large(n))) for n in range(1, 17)]
        await eventually(lambda: room.free <= 0)
        with refused("RESOURCE_EXHAUSTED", "overloaded"):
            await board.submit("refused", 1)
        async with httpx.AsyncClient(headers={"authorization": f"Bearer {site.api.key}"}) as http:
            body = {"leaderboard": board.name, "event": event("refused", 1)}
            reply = await http.post(f"http://127.0.0.1:{site.http_port}/v1/scores", json=body)
        assert (reply.status_code, reply.headers["retry-after"]) == (429, "1")
        assert (await site.api.GetFormat(leaderboard=board.name)).periods == ["all"]
        assert (await site.api.GetLeaderboard(leaderboard=board.name)).leaderboard.id == board.name
    assert [reply.accepted for reply in await asyncio.gather(*taken)] == [140] * 16
    assert room.free == whole
    assert (await board.submit("p0", 1)).results[0].score == 1
    assert not (await board.history("refused")).events


async def test_callers_who_leave_harm_nobody_in_their_batch(site):
    board, rooms = await (await site.api.create()).fill(50), site.router.rooms
    whole = rooms.reads.free, rooms.writes.free
    async with connected(site.grpc_port, site.api.key) as api:
        await board.through(api).top()
        with commits_held(site, board):
            leaving, staying = [], []
            for n in range(20):
                for calls, one in ((leaving, board.through(api)), (staying, board)):
                    player = "left" if calls is leaving else "stayed"
                    calls += map(asyncio.ensure_future, (one.submit(player, -1), one.rank(f"p{n}")))
            await eventually(lambda: whole[1] - rooms.writes.free > 40 * limits.CALL_BYTES)
            for call in leaving:
                call.cancel()
            await eventually(lambda: whole[1] - rooms.writes.free < 25 * limits.CALL_BYTES)
        replies = await asyncio.gather(*staying)
    assert sorted(reply.results[0].score for reply in replies[::2]) == list(range(-20, 0))
    assert [reply.entry.rank for reply in replies[1::2]] == [50 - n for n in range(20)]
    await eventually(lambda: (rooms.reads.free, rooms.writes.free) == whole)
    assert await board.problems() == []


@long_on_a_cluster
async def test_a_request_that_cannot_be_decoded_is_the_callers_fault(site):
    call = site.api.channel.unary_unary("/rankband.v1.LeaderboardService/GetTop")
    with refused("INVALID_ARGUMENT", "GetTopRequest"):
        await call(b"\xff\xff")
    with pytest.raises(grpc.aio.AioRpcError, match="RESOURCE_EXHAUSTED"):
        await call(pb.GetTopRequest(page_token="x" * limits.MESSAGE_BYTES).SerializeToString())


@long_on_a_cluster
@pytest.mark.long
async def test_a_small_request_for_many_boards_takes_as_much_room(site):
    board = await site.api.create(periods=["PERIOD_DAILY"])
    asked = {"player_id": "p", "boards": [board.ref], "earlier_periods": 999}
    calls = [site.api.GetPlayerRanks(**asked) for _ in range(40)]
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    statuses = {one.code().name if isinstance(one, Exception) else "OK" for one in outcomes}
    assert statuses == {"OK", "RESOURCE_EXHAUSTED"}


@pytest.mark.parametrize("kind", ["embedded"])
async def test_a_chunked_body_takes_only_the_room_that_it_needs(site):
    board = await (await site.api.create()).fill(1)

    async def chunks():
        yield json.dumps({"leaderboard": board.name, "event": event("p", 1)}).encode()

    url, room = f"http://127.0.0.1:{site.http_port}/v1/scores", site.router.rooms.writes
    async with httpx.AsyncClient(headers={"authorization": f"Bearer {site.api.key}"}) as http:
        with commits_held(site, board):
            sent = asyncio.ensure_future(http.post(url, content=chunks()))
            await eventually(lambda: room.free < room.size)
            assert room.size - room.free < 2 * limits.CALL_BYTES
        assert (await sent).status_code == 200


@pytest.mark.parametrize("kind", ["embedded"])
async def test_commands_wait_out_an_overload(site):
    board, room = await site.api.create(decimals=2), site.router.rooms.reads
    room.free -= room.size
    asyncio.get_running_loop().call_later(1.5, setattr, room, "free", room.size)
    assert "0 players" in (await command(site, "top", board.name)).stdout


@pytest.mark.long
async def test_writes_for_a_silent_server_leave_room_for_the_others(servers, tmp_path):
    async with cluster(servers, tmp_path, own=["postgres"]) as site:
        board, room = await (await site.api.create(partitions=2)).fill(9), site.router.rooms.writes
        leaderboard, _ = site.inside(board)
        player_on = {
            leaderboard.servers[leaderboard.partition_of(b"p%d" % n)]: f"p{n}" for n in range(9)
        }
        with paused(site.postgres[1]), ExitStack() as others:
            await eventually(lambda: site.router.following.is_silent(1))
            for _ in range(9):
                others.enter_context(room.holding(limits.MESSAGE_BYTES))
            with refused("UNAVAILABLE", "ledger server 2 does not answer"):
                await board.submit(player_on[1], 1)
            assert not (await board.submit(player_on[0], 1)).duplicate


def test_a_room_takes_a_few_requests_of_any_size():
    room = Room(64)
    assert [bool(room.enter(limits.MESSAGE_BYTES)) for _ in range(17)] == [True] * 16 + [False]
    with pytest.raises(Overloaded), room.holding(0):
        pass


async def test_a_flood_is_refused_at_a_steady_rate_and_in_full(monkeypatch):
    monkeypatch.setattr(limits, "REFUSALS_PER_SECOND", 200)
    sent = []
    refusals = Refusals(sent.append)
    for call in range(100_000):
        refusals.add(call)
    assert sent == [0, 1]
    await eventually(lambda: len(sent) == 100_000)
    assert sent == sorted(sent)
    await asyncio.sleep(0.1)
    refusals.add(-1)
    assert sent[-1] == -1
