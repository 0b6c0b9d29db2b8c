import asyncio
import json
import re
from typing import NamedTuple
from unittest.mock import patch

import grpc
import httpx
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from pygrpc_native import NativeGrpcFront

from shard_router.grpc.server import GrpcServer
from shard_router.http.routing import RouteTable
from shard_router.write import forwarding

from support.harness import METHODS, TOOLS, Api, refused
from support.marks import long_unless

READS = {
    "ListGroups",
    "FindPlayers",
    "GetPlayerGroups",
    "GetRank",
    "GetRanks",
    "GetTop",
    "GetFriendsBoard",
    "GetFormat",
    "GetDistribution",
    "WatchTop",
    "ExportBoard",
}
WRITES = {
    *("SubmitScore", "SubmitScores", "Join"),
    *("PutProfiles", "GetProfiles", "GetHistory", "FindEvents"),
    *("ListNotices", "GetResults", "CreatePlayerToken"),
}
# What a read-only router has.
FOR_DEVICES = {*READS, "GetPlayerRanks", "GetHistory"}
FORWARDING = "/rankband.peers.Partitions/Write"
OPEN_METHODS = {
    "/grpc.health.v1.Health/Check",
    "/grpc.health.v1.Health/List",
    "/grpc.health.v1.Health/Watch",
    "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
}

# A route that is in none of these must need an admin key.
BOARD = "/v1/boards/{leaderboard}"
HEALTH_ROUTES = {"GET /healthz", "GET /readyz", "GET /metrics"}
CONSOLE_ROUTES = {"GET /console", "GET /console/"}
OPEN_ROUTES = {
    *HEALTH_ROUTES,
    *CONSOLE_ROUTES,
    *("GET /", "GET /openapi.json", "GET /docs", "GET /docs/", "GET /docs/assets/{path}"),
    *("GET /boards/{leaderboard}", "GET /boards/{leaderboard}/", "GET /static/{name}"),
}
READ_ROUTES = {
    *(
        f"GET {BOARD}/{rest}"
        for rest in ("top", "ranks", "distribution", "find", "watch", "format")
    ),
    *(f"GET {BOARD}/export", f"GET {BOARD}/groups", f"GET {BOARD}/groups-of/{{player}}"),
    *(f"GET {BOARD}/rank/{{player}}", f"GET {BOARD}/friends/{{player}}"),
    *(f"POST {BOARD}/ranks", f"POST {BOARD}/friends/{{player}}", "POST /v1/ranks"),
}
HISTORY_ROUTE = f"GET {BOARD}/history/{{player}}"
WRITE_ROUTES = {
    *(HISTORY_ROUTE, f"POST {BOARD}/find-events"),
    *(f"GET {BOARD}/results", "GET /v1/notices", "POST /v1/tokens"),
    *("POST /v1/scores", "POST /v1/profiles", "GET /v1/profiles"),
    f"POST {BOARD}/join/{{player}}",
}


class Door(NamedTuple):
    api: Api
    grpc_port: int
    http_port: int
    writes: bool


@pytest.fixture(scope="module", autouse=True)
def served_methods():
    """By port, every method that was given to a gRPC library for it."""
    given, by_port, listen = set(), {}, GrpcServer.listen

    def listen_to(patcher, kind):
        add_named, add_generic = kind.add_registered_method_handlers, kind.add_generic_rpc_handlers

        def named(server, service, handlers):
            given.update(f"/{service}/{name}" for name in handlers)
            add_named(server, service, handlers)

        def generic(server, handlers):
            given.update(path for one in handlers for path in one._method_handlers)
            add_generic(server, handlers)

        patcher.setattr(kind, "add_registered_method_handlers", named)
        patcher.setattr(kind, "add_generic_rpc_handlers", generic)

    def native(target, methods, **settings):
        given.update(path for path, _ in methods)
        return NativeGrpcFront(target, methods, **settings)

    async def listen_and_note(server, listener, tls):
        by_port[listener.getsockname()[1]] = set(given)
        given.clear()
        await listen(server, listener, tls)

    with pytest.MonkeyPatch.context() as patcher:
        listen_to(patcher, grpc.aio._server.Server)
        patcher.setattr("shard_router.grpc.native_front.NativeGrpcFront", native)
        patcher.setattr(GrpcServer, "listen", listen_and_note)
        yield by_port


@pytest.fixture(scope="module")
async def doors(either_site):
    """The site's router, and in a cluster also a read-only one."""
    members = [(either_site, True)]
    if either_site.is_cluster:
        members.append((await either_site.add_router(read_only=True, admin_key=None), False))
    return [Door(one.api, one.grpc_port, one.http_port, writes) for one, writes in members]


@pytest.fixture(scope="module")
async def keys(either_site):
    """For reading, writing and administering; and the tokens of p0 and of another player."""
    api = either_site.api
    tokens = [(await api.CreatePlayerToken(player_id=one)).token for one in ("p0", "other")]
    return [*[(await api.CreateKey(role=role)).secret for role in (1, 2, 3)], *tokens]


async def outcome(api, method, board):
    fields = METHODS[method].input_type.fields_by_name
    request = {"board": board.ref} if "board" in fields else {}
    if method in READS | WRITES and "leaderboard" in fields:
        request["leaderboard"] = board.name
    if method == "GetHistory":
        request["player_id"] = "p0"
    try:
        call = getattr(api, method)(**request)
        await (call.read() if METHODS[method].server_streaming else call)
        call.cancel()
    except grpc.aio.AioRpcError as error:
        if error.code().name in ("UNAUTHENTICATED", "PERMISSION_DENIED", "UNIMPLEMENTED"):
            return error.code().name
    return "let in"


def path_of(method):
    return f"/{METHODS[method].containing_service.full_name}/{method}"


@pytest.mark.parametrize("public", [False, True])
@long_unless(lambda either_site, public: (either_site == "cluster") == public)
async def test_every_method_with_every_key(api, doors, keys, public):
    board, (read, write, admin, own, other) = await api.create(public=public), keys
    for key, allowed, otherwise in [
        (None, READS if public else set(), "UNAUTHENTICATED"),
        ("wrong", set(), "UNAUTHENTICATED"),
        (read, READS, "PERMISSION_DENIED"),
        (other, READS, "PERMISSION_DENIED"),
        (own, READS | {"GetHistory"}, "PERMISSION_DENIED"),
        (write, READS | WRITES, "PERMISSION_DENIED"),
        (admin, set(METHODS), None),
    ]:
        # It refuses board by board.
        allowed = allowed | ({"GetPlayerRanks"} if key != "wrong" else set())
        expected = {method: "let in" if method in allowed else otherwise for method in METHODS}
        for door in doors:
            caller = door.api.with_key(key)
            found = {method: await outcome(caller, method, board) for method in METHODS}
            absent = set() if door.writes else METHODS.keys() - FOR_DEVICES
            assert found == expected | dict.fromkeys(absent, "UNIMPLEMENTED")


async def test_no_other_method_is_served_and_no_key_opens_forwarding(
    either_site, doors, keys, served_methods
):
    for door in doors:
        forwards = either_site.is_cluster and door.writes
        walked = METHODS if door.writes else FOR_DEVICES
        others = served_methods[door.grpc_port] ^ set(map(path_of, walked))
        assert others == OPEN_METHODS | ({FORWARDING} if forwards else set())
        for key in ("", "wrong", *keys):
            for header in (("authorization", f"Bearer {key}"), (forwarding.TOKEN_HEADER, key)):
                with refused("UNAUTHENTICATED" if forwards else "UNIMPLEMENTED"):
                    await door.api.channel.unary_unary(FORWARDING)(b"", metadata=[header])


def http_client(port):
    # On asyncio's own loop, a connection that is kept waits 40 ms for each reply's body.
    return httpx.AsyncClient(
        base_url=f"http://127.0.0.1:{port}", headers={"connection": "close"}, trust_env=False
    )


async def routes_behind(http):
    """As `VERB PATH`, from the app that answers on that port."""
    with patch.object(RouteTable, "answer", autospec=True, side_effect=RouteTable.answer) as call:
        await http.get("/healthz")
    by_path = call.call_args.args[0].by_path
    return {f"{verb.decode()} {path}" for path, verbs in by_path.items() for verb in verbs}


async def http_outcome(http, route, board, key):
    verb, path = route.split()
    url = path.format(leaderboard=board.name, player="p0", path="swagger-ui.css", name="common.js")
    body = {
        "POST /v1/ranks": {"player_id": "p0", "boards": [board.ref]},
        "POST /v1/scores": {"leaderboard": board.name, "events": []},
    }.get(route)
    headers = {"authorization": f"Bearer {key}"} if key else {}
    is_watch = path.endswith("/watch")
    async with http.stream(verb, url, json=body, headers=headers) as response:
        code, content = response.status_code, b"" if is_watch else await response.aread()
    if not path.startswith("/v1/") or verb == "OPTIONS":
        assert board.name.encode() not in content, route
    if route == "POST /v1/ranks" and code == 200:
        # It refuses board by board.
        [result] = json.loads(content)["results"]
        return "let in" if "entry" in result else {16: 401}[result["code"]]
    # A call without fields, or for another kind of board, gets as far as being found wanting.
    is_wanting = re.search("^/v1/admin/|/find$|/groups|/join/|/results|/tokens", path)
    let_in = (200, 204, 400, 404) if is_wanting else (200, 204, 307)
    return "let in" if code in let_in else code


def as_get(route):
    return re.sub("^HEAD", "GET", route)


@pytest.mark.parametrize("public", [False, True])
@long_unless(lambda either_site, public: either_site == "embedded" and public)
async def test_every_http_route_with_every_key(either_site, api, doors, keys, public):
    board, (read, write, admin, own, other) = await (await api.create(public=public)).fill(1), keys
    preflights = {f"OPTIONS {route.split()[1]}" for route in (*READ_ROUTES, HISTORY_ROUTE)}
    for door in doors:
        async with http_client(door.http_port) as http:
            routes = await routes_behind(http)
            named = set(map(as_get, routes)) - preflights
            if door.writes:
                assert named > OPEN_ROUTES | READ_ROUTES | WRITE_ROUTES
            else:
                assert named == OPEN_ROUTES - CONSOLE_ROUTES | READ_ROUTES | {HISTORY_ROUTE}
            for key, allowed, otherwise in [
                (None, READ_ROUTES if public else set(), 401),
                ("wrong", set(), 401),
                (read, READ_ROUTES, 403),
                (other, READ_ROUTES, 403),
                (own, READ_ROUTES | {HISTORY_ROUTE}, 403),
                (write, READ_ROUTES | WRITE_ROUTES, 403),
                (admin, named, None),
            ]:
                allowed = allowed | OPEN_ROUTES | preflights
                found = {route: await http_outcome(http, route, board, key) for route in routes}
                assert found == {
                    route: "let in" if as_get(route) in allowed else otherwise for route in routes
                }
    for coordinator in getattr(either_site, "coordinators", ()):
        async with http_client(coordinator.http_port) as http:
            assert set(map(as_get, await routes_behind(http))) == HEALTH_ROUTES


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
    # The list of boards is empty, and a token and the listings have the key's limit.
    assert allowed == {"GetPlayerRanks", "CreatePlayerToken", "ListLeaderboards", "GetStatus"}
    listed, status = await limited.ListLeaderboards(), await limited.GetStatus()
    assert [one.id for one in listed.leaderboards] == listed.limited_to == [own.name, "to come"]
    assert [one.ref.leaderboard for one in status.boards] == [own.name, "to come"]
    assert {m for m in METHODS if await outcome(limited, m, public) == "let in"} == READS | allowed
    for call in (
        limited.GetPlayerRanks(player_id="a", boards=[own.ref, other.ref]),
        limited.GetFriendsBoard(board=public.ref, player_id="a", use_profile_friends=True),
        limited.CreateLeaderboard(leaderboard={"id": "another"}),
        limited.GetStatus(leaderboard=other.name),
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


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
async def test_both_versions_of_reflection_answer(either_site, version):
    path = f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
    # Field 7, list_services.
    [reply] = [one async for one in either_site.api.channel.stream_stream(path)([b"\x3a\x00"])]
    assert b"rankband.v1.LeaderboardService" in reply
