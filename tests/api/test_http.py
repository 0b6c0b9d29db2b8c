import json
import re
from urllib.parse import quote

import httpx
import pytest
from google.protobuf.json_format import MessageToDict
from openapi_spec_validator import validate

from support.harness import event

ODD_IDS = ["a/b", "a b", "Zoé", "50%25", "a?b#c", "a+b", "/", "名前/x", "top", ".."]


@pytest.fixture
async def http(either_site):
    async with httpx.AsyncClient(
        base_url=f"http://127.0.0.1:{either_site.http_port}", trust_env=False
    ) as client:
        client.key = {"authorization": f"Bearer {either_site.api.key}"}
        yield client


def check_error(response, code, status, phrase=""):
    assert (response.status_code, response.headers["cache-control"]) == (code, "no-store"), (
        response.text
    )
    [error] = response.json().values()
    assert (error["code"], error["status"], sorted(error)) == (
        code,
        status,
        ["code", "message", "status"],
    )
    assert phrase in error["message"]


async def test_scores_go_in_and_the_same_replies_come_out_as_over_grpc(api, http):
    board = await api.create(id=f"é/a b/top{id(api)}", regions=["eu"], public=True)
    path = f"/v1/boards/{quote(board.name, safe='')}"
    one = {"leaderboard": board.name, "event": event("first", 2**63 - 1, region="eu")}
    reply = (await http.post("/v1/scores", json=one, headers=http.key)).json()
    assert (reply["duplicate"], reply["results"][1]["score"]) == (False, str(2**63 - 1))
    many = {"leaderboard": board.name, "events": [event(p, str(n)) for n, p in enumerate(ODD_IDS)]}
    assert (await http.post("/v1/scores", json=many, headers=http.key)).json()["accepted"] == 10

    def as_json(message):
        return MessageToDict(
            message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
        )

    async def get(rest, **query):
        return (await http.get(path + rest, params=query, headers=http.key)).json()

    for player in ODD_IDS:
        expected = as_json(await board.rank(player, neighbors=1))
        assert await get("/rank/", player_id=player, neighbors=1) == expected
        if player != "..":
            assert await get(f"/rank/{quote(player, safe='')}", neighbors=1) == expected
    assert (await get("/rank/a/b"))["entry"]["player_id"] == "a/b"
    assert await get("/top", limit=3, period="all", region="eu") == as_json(
        await board.of("all", "eu").top(limit=3)
    )
    assert await get("/top", include_metadata="true") == as_json(
        await board.top(include_metadata=True)
    )
    assert await get("/ranks", player_ids=ODD_IDS) == as_json(await board.ranks(ODD_IDS))
    assert await get("/distribution", top_percents=[50, 12.5]) == as_json(
        await board.distribution(top_percents=[50, 12.5])
    )
    assert await get("/history/a%20b") == as_json(await board.history("a b"))
    friends = as_json(await board.friends("top", ODD_IDS))
    assert await get("/friends/top", friend_ids=ODD_IDS) == friends
    assert (await http.post(f"{path}/friends/top", json={"friend_ids": ODD_IDS})).json() == friends
    banned = await http.post(
        "/v1/admin/BanPlayer",
        json={"player_id": "first", "leaderboard": board.name},
        headers=http.key,
    )
    assert banned.json() == {"revised_boards": 0}
    assert (await get("/top"))["entries"][0]["player_id"] == ".."


async def test_only_a_public_top_is_cached_and_only_public_reads_cross_origins(api, http):
    public, private = await (await api.create(public=True)).fill(2), await api.create()
    top = await http.get(url := f"/v1/boards/{public.name}/top")
    assert re.fullmatch(r"public, max-age=1, stale-if-error=\d+", top.headers["cache-control"])
    assert top.headers["vary"] == "Authorization"
    tag = {"if-none-match": f'"other", W/{top.headers["etag"]}'}
    unchanged = await http.get(url, headers=tag)
    assert (unchanged.status_code, unchanged.content) == (304, b"")
    await public.submit("p0", 5)
    assert (await http.get(url, headers=tag)).status_code == 200

    rank, preflight = (
        await http.get(f"/v1/boards/{public.name}/rank/p0"),
        await http.options("/v1/ranks"),
    )
    for response in (top, unchanged, rank, preflight, await http.get(f"{url}?limit=x")):
        assert response.headers["access-control-allow-origin"] == "*"
    assert "if-none-match" in preflight.headers["access-control-allow-headers"]
    for response in (
        await http.get(url, headers=http.key),
        await http.get(f"/v1/boards/{private.name}/top"),
        await http.get(f"/v1/boards/{public.name}/history/p0", headers=http.key),
        await http.options("/v1/scores"),
    ):
        assert response.headers["cache-control"] == "no-store"
        assert not {"access-control-allow-origin", "etag"} & set(response.headers)


async def test_errors_have_one_shape_and_the_usual_codes(api, http):
    board = await api.create()
    await board.submit("a", 1, match="m")
    reader = {"authorization": f"Bearer {(await api.CreateKey(role='ROLE_READ')).secret}"}

    def post(body, headers=http.key, path="/v1/scores"):
        given = (
            {"json": {"leaderboard": board.name, **body}}
            if isinstance(body, dict)
            else {"content": body}
        )
        return http.post(path, headers=headers, **given)

    async def endless():
        for _ in range(17):
            yield b" " * 2**20

    good = {"event": event("a", 1)}
    check_error(await post(good, {}), 401, "UNAUTHENTICATED")
    check_error(await post(b"junk", {"authorization": "Bearer wrong"}), 401, "UNAUTHENTICATED")
    check_error(await post(good, reader), 403, "PERMISSION_DENIED")
    check_error(await post({}, reader, "/v1/admin/DeleteLeaderboard"), 403, "PERMISSION_DENIED")
    check_error(await post({**good, "leaderboard": "nope"}), 404, "NOT_FOUND")
    check_error(await post({"event": event("a", 2, "m")}), 409, "ALREADY_EXISTS")
    check_error(await post(endless()), 413, "RESOURCE_EXHAUSTED")
    check_error(await post(b" " * (2**20 + 1), {}, "/v1/ranks"), 413, "RESOURCE_EXHAUSTED")
    for body, phrase in [
        ({"event": event("a", 1, pointz=1)}, "pointz"),
        ({"event": event("a", 1.5)}, "points"),
        ({"event": event("a", 2**63)}, "points"),
        ({"event": event("a", True)}, "points"),
        ({"event": {"player_id": "a", "match_id": "x"}}, "points is required"),
        ({"event": event("a", 1, played_at="yesterday")}, "played_at"),
        ({"event": 5}, ""),
        ({"event": good["event"], "events": []}, "event"),
        ({"events": [{}] * 5001}, "5,000"),
        (b'{"leaderboard": "\\ud800"}', "leaderboard"),
        (b'{"leaderboard": "a", "leaderboard": "b"}', "twice"),
        (b"[" * 100_000, "not JSON"),
        (b"\xff{", "not JSON"),
        (b"[]", "object"),
        (b'{"event": {"\\ud800": 1}}', ""),
    ]:
        check_error(await post(body), 400, "INVALID_ARGUMENT", phrase)
    for rest, phrase in [
        ("top?limt=1", "'limt' is none of"),
        ("top?limit=-1", "limit"),
        ("top?limit=1&limit=2", "twice"),
        ("top?limit=1001", "1,000"),
        ("top?leaderboard=other", "twice"),
        ("top?include_metadata=maybe", "include_metadata"),
        ("rank/%ff", "UTF-8"),
        ("rank/", "player_id"),
        ("rank/a?player_id=b", "twice"),
    ]:
        check_error(
            await http.get(f"/v1/boards/{board.name}/{rest}", headers=reader),
            400,
            "INVALID_ARGUMENT",
            phrase,
        )
    check_error(await http.get("/v1/nothing"), 404, "NOT_FOUND")
    check_error(wrong_verb := await http.get("/v1/scores"), 405, "UNIMPLEMENTED")
    assert wrong_verb.headers["allow"] == "POST"
    check_error(await http.get(f"/v1/boards/{board.name}/watch"), 401, "UNAUTHENTICATED")
    assert await board.listing() == [("a", 1, 1)]


async def test_a_score_with_a_point_is_refused_where_it_could_be_read_two_ways(api, http):
    money, plain = await api.create(decimals=2), await api.create()

    def post(path, **body):
        return http.post(f"/v1/{path}", json=body, headers=http.key)

    for points in ("100.00", 100.0, "1e2"):
        for body in (
            {"event": event("a", points)},
            {"events": [event("b", 1), event("a", points)]},
        ):
            refusal = await post("scores", leaderboard=money.name, **body)
            check_error(refusal, 400, "INVALID_ARGUMENT", "write 12.50 as 1250")
        await post("scores", leaderboard=plain.name, event=event("a", points))
    await post("scores", leaderboard=money.name, event=event("nil", 0.0))
    assert [await one.listing() for one in (money, plain)] == [[("nil", 1, 0)], [("a", 1, 300)]]

    tiers = [{"name": "gold", "score": "100.00"}]
    for board, code in (money, 400), (plain, 200):
        rules = {"id": board.name, "tiers": tiers}
        twin = rules | {"id": f"{board.name}-twin", "decimals": 2 * (board is money)}
        url = f"/v1/boards/{board.name}/distribution?bounds=1.0"
        for response in (
            await post("admin/UpdateLeaderboard", leaderboard=rules, update_mask="tiers"),
            await post("admin/CreateLeaderboard", leaderboard=twin),
            await http.get(url, headers=http.key),
        ):
            assert (response.status_code, "has decimals" in response.text) == (code, code == 400)
        check_error(await http.get(url), 401, "UNAUTHENTICATED")


async def test_the_watch_is_a_stream_of_events(api, http):
    board = await api.create(public=True)
    async with http.stream("GET", f"/v1/boards/{board.name}/watch?limit=1") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        lines = (line async for line in response.aiter_lines() if line)
        assert json.loads((await anext(lines)).removeprefix("data: "))["entries"] == []
        await board.submit("two\n\ndata: lines", 1)
        [entry] = json.loads((await anext(lines)).removeprefix("data: "))["entries"]
        assert entry["player_id"] == "two\n\ndata: lines"
        await api.DeleteLeaderboard(leaderboard=board.name, force=True)
        assert [line[:16] async for line in lines] == ["event: error", 'data: {"error": ']


async def test_the_description_is_valid_and_its_page_needs_nothing_from_elsewhere(http):
    description, page = (await http.get("/openapi.json")).json(), (await http.get("/docs")).text
    validate(description)
    assert {"/v1/scores", "/v1/boards/{leaderboard}/rank/{player}"} < description["paths"].keys()
    assert "//" not in page
    for asset in re.findall(r'"((?:docs|static)/[^"]+)"', page):
        tag = {"if-none-match": (await http.get(f"/{asset}")).raise_for_status().headers["etag"]}
        assert (await http.get(f"/{asset}", headers=tag)).status_code == 304


async def test_head_of_a_watch_ends_and_leaves_the_connection_usable(either_site):
    board = await either_site.api.create(public=True)
    url = f"http://127.0.0.1:{either_site.http_port}/v1/boards/{board.name}"
    async with httpx.AsyncClient() as http:
        assert (await http.head(f"{url}/watch")).status_code == 200
        assert (await http.get(f"{url}/top")).status_code == 200


async def test_a_page_may_end_in_a_slash_and_only_scripts_and_styles_are_static(http):
    for path, page in ("/docs/", "/docs"), ("/boards/a%2Fb/?from=3", "/boards/a%2Fb?from=3"):
        response = await http.get(path, follow_redirects=True)
        assert (response.url.raw_path.decode(), response.status_code) == (page, 200)
    assert (
        (await http.get("/static/board/board.css")).headers["content-type"].startswith("text/css")
    )
    for name in "board.html", "board", "..%2Fapi.py":
        check_error(await http.get(f"/static/{name}"), 404, "NOT_FOUND")
