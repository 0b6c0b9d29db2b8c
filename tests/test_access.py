import asyncio
import json

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from harness import METHODS, TOOLS, refused

READS = {
    "GetRank",
    "GetRanks",
    "GetTop",
    "GetFriendsBoard",
    "GetFormat",
    "GetDistribution",
    "WatchTop",
}
WRITES = {"SubmitScore", "SubmitScores", "PutProfiles", "GetProfiles", "GetHistory"}


async def outcome(api, method, board):
    fields = METHODS[method].input_type.fields_by_name
    request = {"board": board.ref} if "board" in fields else {}
    if method in READS | WRITES and "leaderboard" in fields:
        request["leaderboard"] = board.name
    try:
        call = getattr(api, method)(**request)
        await (call.read() if METHODS[method].server_streaming else call)
        call.cancel()
    except grpc.aio.AioRpcError as error:
        if error.code().name in ("UNAUTHENTICATED", "PERMISSION_DENIED"):
            return error.code().name
    return "let in"


@pytest.mark.parametrize("public", [False, True])
async def test_every_method_with_every_key(api, public):
    board = await api.create(public=public)
    read, write, admin = [(await api.CreateKey(role=role)).secret for role in (1, 2, 3)]
    for key, allowed, otherwise in [
        (None, READS if public else set(), "UNAUTHENTICATED"),
        ("wrong", set(), "UNAUTHENTICATED"),
        (read, READS, "PERMISSION_DENIED"),
        (write, READS | WRITES, "PERMISSION_DENIED"),
        (admin, set(METHODS), None),
    ]:
        found = {method: await outcome(api.with_key(key), method, board) for method in METHODS}
        # It refuses board by board.
        allowed = allowed | ({"GetPlayerRanks"} if key != "wrong" else set())
        assert found == {method: "let in" if method in allowed else otherwise for method in METHODS}


async def test_without_a_key_nobody_learns_which_leaderboards_exist(api):
    with refused("UNAUTHENTICATED"):
        await api.with_key(None).GetTop(board={"leaderboard": "nope"})


async def test_a_board_made_private_stops_serving_its_cached_top(api):
    board = (await api.create(public=True)).through(api.with_key(None))
    await board.top()
    await api.UpdateLeaderboard(leaderboard={"id": board.name}, update_mask={"paths": ["public"]})
    with refused("UNAUTHENTICATED"):
        await board.top()


async def test_a_revoked_key_stops_at_once(api):
    made = await api.CreateKey(name="game server", role="ROLE_WRITE")
    board = (await api.create()).through(api.with_key(made.secret))
    await board.submit("p", 1)
    assert made.key in (await api.ListKeys()).keys
    await api.RevokeKey(id=made.key.id)
    with refused("UNAUTHENTICATED", "revoked"):
        await board.submit("p", 1)
    assert made.key not in (await api.ListKeys()).keys
    with refused("NOT_FOUND"):
        await api.RevokeKey(id=made.key.id)
    with refused("FAILED_PRECONDITION", "admin.key"):
        await api.RevokeKey(id="admin")
    with refused("INVALID_ARGUMENT", "role"):
        await api.CreateKey()


@pytest.mark.parametrize("kind", ["embedded"])
async def test_the_ledger_holds_no_secret(site, tmp_path):
    secret = (await site.api.CreateKey(name="findable", role="ROLE_READ")).secret
    stored = b"".join(path.read_bytes() for path in (tmp_path / "data").glob("ledger*"))
    assert b"findable" in stored
    assert secret.encode() not in stored
    assert site.api.key.encode() not in stored


async def test_a_key_can_be_limited_to_some_leaderboards(api):
    own, other, public = await api.create(), await api.create(), await api.create(public=True)
    made = await api.CreateKey(role="ROLE_ADMIN", leaderboards=[own.name, "to come"])
    limited = api.with_key(made.secret)
    assert made.key in (await api.ListKeys()).keys
    assert (await own.through(limited).submit("a", 1)).results[0].rank == 1
    await limited.create(id="to come")
    await limited.BanPlayer(player_id="a", leaderboard=own.name)
    allowed = {method for method in METHODS if await outcome(limited, method, other) == "let in"}
    # Its list of boards is empty.
    assert allowed == {"GetPlayerRanks"}
    assert {m for m in METHODS if await outcome(limited, m, public) == "let in"} == READS | allowed
    for call in (
        limited.GetPlayerRanks(player_id="a", boards=[own.ref, other.ref]),
        limited.GetFriendsBoard(board=public.ref, player_id="a", use_profile_friends=True),
        limited.CreateLeaderboard(leaderboard={"id": "another"}),
    ):
        with refused("PERMISSION_DENIED", "limited"):
            await call


async def test_health_needs_no_key(api):
    check = health_pb2_grpc.HealthStub(api.channel).Watch(health_pb2.HealthCheckRequest())
    while (await check.read()).status != health_pb2.HealthCheckResponse.SERVING:
        pass
    assert check.cancel()


async def test_grpcurl_works_by_reflection(either_site):
    board = await (await either_site.api.create(public=True)).fill(3)
    grpcurl = await asyncio.create_subprocess_exec(
        *(TOOLS / "bin" / "grpcurl", "-plaintext", "-d", json.dumps({"board": board.ref})),
        *(f"127.0.0.1:{either_site.grpc_port}", "rankband.v1.LeaderboardService/GetTop"),
        stdout=asyncio.subprocess.PIPE,
    )
    output, _ = await grpcurl.communicate()
    assert [entry["player_id"] for entry in json.loads(output)["entries"]] == ["p2", "p1", "p0"]
