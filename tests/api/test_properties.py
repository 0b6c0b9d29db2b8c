"""What holds for any token, key, period or request. Seeds are fixed, so a failure repeats."""

import asyncio
import base64
import itertools
import json
import logging
import random
import zoneinfo
from copy import deepcopy
from functools import partial
from urllib.parse import quote, urlencode

import grpc
import httpx
import numpy as np
import pytest

from rankband.clock import DAY_US
from rankband.errors import InvalidArgument, NotFound, Unauthenticated
from rankband.limits import INT64_MAX, INT64_MIN
from rankband.model.access import NOBODY, ApiKey, Role, digest_of
from rankband.model.keys import KeyFormat
from rankband.model.periods import EARLIEST, KINDS, LATEST, ROUND, Calendar
from shard_router.auth import KeyRing
from shard_router.http.routes import ROUTES
from shard_router.read.page_tokens import open_token, seal_token

from support.clusters import cluster
from support.harness import METHODS, Board, StillClock, event, micros, running
from support.marks import long_on_a_cluster

CHARACTERS = "aAzZ0189-_=+/%.:, \t\n\0\x7f\"'\\{}<>éß\u00a0\u0663\u00b2\uff12\u202e名\U0001f3c6"
ZONES = sorted(zoneinfo.available_timezones() - {"localtime"})
UNSCHEDULED = tuple(kind for kind in KINDS if kind != ROUND)


def any_text(chance):
    length = chance.choice([0, 1, 1, 2, 3, 5, 8, 17, 64, 129, 2_100])
    alphabet = chance.choice([CHARACTERS, CHARACTERS, "0123456789", chance.choice(CHARACTERS)])
    return "".join(chance.choices(alphabet, k=length))


def any_int64(chance):
    near = chance.choice([1, -1]) * 2 ** chance.choice([0, 7, 8, 31, 32, 53, 56, 63])
    anywhere = chance.randint(INT64_MIN, INT64_MAX)
    return min(max(chance.choice([near, near - 1, near + 1, anywhere]), INT64_MIN), INT64_MAX)


def mutated(chance, text):
    """With a character added, changed or dropped, or cut short. It may come out the same."""
    at, new = chance.randint(0, len(text)), chance.choice(CHARACTERS)
    before, after = text[:at], text[at + 1 :]
    return chance.choice([before + new + text[at:], before + new + after, before + after, before])


def test_a_token_opens_only_undamaged_and_as_its_own_kind():
    chance, kinds = random.Random(1), [b"", b"audit", b"bans", b"history"]
    for _ in range(2_000):
        body, (kind, other) = chance.randbytes(chance.randint(1, 400)), chance.sample(kinds, 2)
        token = seal_token(body, kind)
        assert open_token(token, kind) == open_token(token + "=", kind) == body
        for text, asked in (
            (token, other),
            (mutated(chance, token), kind),
            (any_text(chance), kind),
        ):
            if (text.rstrip("="), asked) != (token, kind):
                with pytest.raises(InvalidArgument, match="page_token is damaged"):
                    open_token(text, asked)


@pytest.mark.parametrize("high_first", [True, False])
@pytest.mark.parametrize("subscore_high_first", [None, True, False])
def test_whole_keys_sort_like_their_standings(high_first, subscore_high_first):
    chance, key_format = random.Random(2), KeyFormat(high_first, subscore_high_first)
    # Few values for each field, so that later fields often decide.
    scores, subscores, times = (
        [INT64_MIN, INT64_MAX, *(any_int64(chance) for _ in range(8))] for _ in range(3)
    )
    players = [b"a", b"a\0", b"a\0\0", b"ab", b"\0", "é".encode(), "\U0010ffff".encode() * 32]
    subscores = [0] if subscore_high_first is None else subscores
    standings = list(itertools.product(scores, subscores, times, players))
    chance.shuffle(standings)
    keys = {one: key_format.encode(*one[:3]) + one[3] for one in standings}

    def merit(standing):
        score, subscore, *rest = standing
        return -score if high_first else score, -subscore if subscore_high_first else subscore, rest

    assert sorted(standings, key=keys.get) == sorted(standings, key=merit)
    for standing, key in keys.items():
        assert (*key_format.decode(key), key[key_format.prefix_bytes :]) == standing
    groups = {(one[:2], key[: key_format.tie_bytes]) for one, key in keys.items()}
    assert len(groups) == len(dict(groups)) == len({group for _, group in groups})
    # Archives convert whole arrays by the masks, and must agree with `decode`.
    prefixes = b"".join(key[: key_format.prefix_bytes] for key in keys.values())
    masks = np.array(list(key_format.masks.values()), np.uint64)
    fields = (np.frombuffer(prefixes, ">u8").reshape(-1, len(masks)) ^ masks).view(np.int64)
    kept = (0, 2) if subscore_high_first is None else (0, 1, 2)
    assert fields.tolist() == [[one[field] for field in kept] for one in keys]


def test_only_the_exact_secret_is_let_in():
    chance, ring = random.Random(3), KeyRing(lambda: 0)
    secrets = [f"rb_{chance.randbytes(16).hex()}Zz" for _ in range(3)]
    keys = {one: ApiKey(one, "", Role(n), digest_of(one), 0) for n, one in enumerate(secrets, 1)}
    ring.replace(keys.values())
    assert ring.key_for(None) is NOBODY
    for _ in range(3_000):
        secret = chance.choice(secrets)
        scheme = "".join(chance.choice([letter, letter.upper()]) for letter in "bearer")
        assert ring.key_for(f"{scheme} {secret}") is keys[secret]
        for header in (
            mutated(chance, f"Bearer {secret}"),
            "Bearer " + chance.choice([secret.swapcase(), digest_of(secret).hex(), ""]),
            f"Bearer {any_text(chance)}",
            chance.choice([secret, f"Basic {secret}", f"Bearer{secret}", "", "Bearer"]),
        ):
            words = header.split()
            # Only the scheme's case and the space around the secret are free.
            if not (words and words[0].lower() == "bearer" and words[1:] == [secret]):
                with pytest.raises(Unauthenticated):
                    ring.key_for(header)
    ring.replace([])
    with pytest.raises(Unauthenticated):
        ring.key_for(f"{scheme} {secret}")


def any_calendar(chance, zone, start):
    """Seasons of any length, and up to three rollovers at any time."""
    days, starts = chance.choice([1, 2, 7, 90, 3_660]), [(1, start)]
    for _ in range(chance.randrange(4)):
        so_far = Calendar(UNSCHEDULED, zoneinfo.ZoneInfo(zone), starts, days)
        at = starts[-1][1] + chance.randrange(1, 3 * days * DAY_US)
        starts.append((int(so_far.at("season", at).name.removeprefix("season-")) + 1, at))
    return Calendar(UNSCHEDULED, zoneinfo.ZoneInfo(zone), starts, days)


def test_in_every_zone_periods_tile_time_and_go_by_their_names():
    chance = random.Random(4)
    spans = [
        (EARLIEST + 40 * DAY_US, LATEST - 200 * 366 * DAY_US),
        (micros("1880-01-01T00:00Z"), micros("2040-01-01T00:00Z")),
    ]
    for zone, span in itertools.product(ZONES, spans):
        start = chance.randrange(*span)
        calendar = any_calendar(chance, zone, start)
        for kind in UNSCHEDULED[1:]:
            period = calendar.at(kind, start)
            assert period.start <= start < period.end, (zone, period)
            for _ in range(4):
                assert calendar.named(period.name) == calendar.resolve(period.name, 0) == period
                assert calendar.at(kind, chance.randrange(period.start, period.end)) == period
                following = calendar.at(kind, period.end)
                assert following.start == period.end < following.end, (zone, period)
                assert calendar.before(following) == calendar.at(kind, period.end - 1) == period
                period = following


def test_any_text_is_a_period_by_that_very_name_or_a_clear_error():
    chance, accepted = random.Random(5), set()
    names = ["2026-08-03", "2026-W32", "2026-08", "season-4", "season-2900000", *UNSCHEDULED]
    names += [
        "0001-01-01",
        "0001-W01",
        "0001-01",
        "0002-01-01",
        "9899-12-31",
        "9999-W52",
        "9999-12",
    ]
    for _ in range(300):
        calendar = any_calendar(chance, chance.choice(ZONES), micros("2026-01-05T00:00Z"))
        calendar.kinds = tuple(chance.sample(UNSCHEDULED, 4))
        for name in names:
            renumbered = "".join(
                str(chance.randrange(10)) if one.isdigit() and chance.random() < 0.3 else one
                for one in name
            )
            for text in (name, renumbered, mutated(chance, name), any_text(chance)):
                period = message = None
                try:
                    period = calendar.resolve(text, micros("2026-08-03T12:00Z"))
                except (InvalidArgument, NotFound) as error:
                    message = str(error)
                if period:
                    assert text in (period.name, period.kind, "")
                    assert period.kind in calendar.kinds
                    # As GetPlayerRanks does, for earlier periods.
                    earlier = None if period.kind == "all" else calendar.before(period)
                    assert earlier is None or earlier.end == period.start
                    accepted.add(period.kind)
                else:
                    assert message.startswith(f"period {text[:64]!r}")
                    assert len(message) < 1_000
    assert accepted == set(UNSCHEDULED)


PLAYERS = ["a", "a\0", "ab", "b/c", "Zoé", "\U0010ffff" * 32]
MONDAY = "2026-08-03"


@pytest.fixture(scope="module", params=["embedded", "cluster"])
async def played(request, servers, tmp_path_factory):
    """Live and frozen boards, and several entries in every list."""
    folder, clock = tmp_path_factory.mktemp("data"), StillClock(f"{MONDAY}T12:00Z")
    start = partial(cluster, servers) if request.param == "cluster" else running
    async with start(folder, clock=clock) as site:
        periods = ["PERIOD_ALL_TIME", "PERIOD_DAILY", "PERIOD_SEASON"]
        game = await site.api.create(id="game", periods=periods, regions=["eu"], partitions=2)
        await game.submit_all(
            [event(one, 1, match, region="eu") for one in PLAYERS for match in PLAYERS]
        )
        for name in ("a b", "é"):
            await site.api.create(id=name)
            await site.api.BanPlayer(player_id="cheat", leaderboard=name)
        await site.api.BanPlayer(player_id="cheat\0")
        await site.move_clock("2026-08-04T12:00Z")
        await site.let_the_leader_work()
        await game.rebalance(3)
        yield site


@pytest.fixture(autouse=True)
def nothing_is_logged_with_a_traceback(caplog):
    yield
    logged = caplog.get_records("call")
    assert [
        one.getMessage() for one in logged if one.exc_info or one.levelno >= logging.ERROR
    ] == []


# A call, its request, the list in its reply, and the kind that its tokens are sealed as.
LISTS = {
    "live top": ("GetTop", {"board": {"leaderboard": "game"}}, "entries", b""),
    "frozen top": ("GetTop", {"board": {"leaderboard": "game", "period": MONDAY}}, "entries", b""),
    "history": ("GetHistory", {"leaderboard": "game", "player_id": "a"}, "events", b"history"),
    "audit": ("ListAudit", {}, "entries", b"audit"),
    "bans": ("ListBans", {}, "bans", b"bans"),
    "boards": ("ListBoards", {"leaderboard": "game"}, "boards", None),
    "leaderboards": ("ListLeaderboards", {}, "leaderboards", None),
    "status": ("GetStatus", {}, "boards", None),
}


def resealed(chance, token, kind):
    """A right checksum on a wrong body."""
    body = base64.urlsafe_b64decode(token + "==")[:-4]
    at, noise = chance.randint(0, len(body)), chance.randbytes(chance.choice([1, 1, 8, 30, 900]))
    noise = chance.choice([noise, noise, b"\xff" * len(noise), bytes(len(noise))])
    changed = body[:at] + noise + body[at + len(noise) :]
    return seal_token(chance.choice([noise, body[:at], body + noise, changed, changed]), kind)


@pytest.mark.parametrize("name", LISTS)
async def test_pages_join_up_and_any_other_token_gives_a_page_or_is_refused(played, name):
    method, request, field, kind = LISTS[name]
    chance, call = random.Random(name), partial(getattr(played.api, method), **request)

    def items(reply):
        return [one.ref if method == "GetStatus" else one for one in getattr(reply, field)]

    whole, joined, tokens = items(await call(limit=100)), [], [""]
    while len(tokens) == 1 or tokens[-1]:
        page = await call(limit=1, page_token=tokens[-1])
        joined += items(page)
        tokens.append(page.next_page_token)
    assert joined == whole
    assert len(tokens) > 3

    for _ in range(50):
        token = chance.choice(tokens[1:-1])
        damaged = [mutated(chance, token), any_text(chance)]
        forged = [] if kind is None else [resealed(chance, token, kind) for _ in range(2)]
        for text in damaged + forged:
            try:
                page, status = items(await call(limit=100, page_token=text)), "OK"
            except grpc.aio.AioRpcError as error:
                page, status = [], error.code().name
            if kind is not None and text in damaged and text.rstrip("=") not in tokens:
                assert status == "INVALID_ARGUMENT", text
            # A top's token names a period and a revision, and may name others than there are.
            elsewhere = ("NOT_FOUND", "ABORTED") if method == "GetTop" else ()
            assert status in ("OK", "INVALID_ARGUMENT", *elsewhere), text
            assert page in (whole[: len(page)], whole[len(whole) - len(page) :]), text


STATUSES = {
    400: {"INVALID_ARGUMENT", "OUT_OF_RANGE", "FAILED_PRECONDITION"},
    404: {"NOT_FOUND"},
    409: {"ALREADY_EXISTS", "ABORTED"},
}
LEAGUE_CALLS = {"Join", "ListGroups", "GetPlayerGroups"}
LADDER = {"divisions": ["low", "high"], "cohort_size": 4, "promote": 1, "demote": 1}
SLOW_CALLS = {"Rebuild", "Rebalance", "ErasePlayer"}
SENSIBLE = {
    "period": ["", "all", "daily", MONDAY, "season-1", "season-9", "0002-01-01"],
    "only_periods": ["all", "daily"],
    "kind": ["daily"],
    "region": ["", "eu"],
    "player_id": PLAYERS[:5],
    "match_id": ["a", *map(str, range(9))],
    "time_zone": ["Asia/Kathmandu"],
    "page_token": [""],
    "cursor": [""],
    "google.protobuf.Timestamp": ["2026-08-04T11:00:00Z", "2026-08-04T03:00:00.5+02:00"],
    "google.protobuf.Duration": ["900s", "0s"],
    "google.protobuf.FieldMask": ["public", "ties,tiers", "grace", "regions"],
}
AWKWARD = [
    *(None, True, False, [], {}, [None], [[]], [{}], {"": 1}, 0.5, -0.0, 1e308, 5e-324, 10**400),
    *(float("nan"), float("inf"), "NaN", "-Infinity", "1e3", "0x10", " 1", "\ud800", 2**32 - 1),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59.999999999Z", "0001-01-01T00:00:00Z"),
    *("315576000000s", "-0.000000001s", "1e400s", "s", "a_b,,", "season-9999999", "0001-01-01"),
]


def sensible(chance, field, leaderboard):
    kind = field.message_type
    if choices := SENSIBLE.get(kind.full_name if kind else field.name):
        return chance.choice(choices)
    if kind:
        return sensible_message(chance, kind, leaderboard)
    if field.enum_type:
        return chance.choice(field.enum_type.values).name
    if field.type == field.TYPE_BOOL:
        return chance.random() < 0.5
    if field.type == field.TYPE_STRING:
        return leaderboard if field.name in ("leaderboard", "id") else chance.choice(PLAYERS[2:])
    return chance.randint(1, 3)


def sensible_message(chance, kind, leaderboard):
    needed = "leaderboard", "id", "board", "event", "player_id", "match_id", "points", "role"
    # The played leaderboard takes none of these.
    rare = "groups", "group", "group_totals", "all_groups", "pool"
    return {
        field.name: [sensible(chance, field, leaderboard) for _ in range(chance.randint(1, 2))]
        if field.is_repeated
        else sensible(chance, field, leaderboard)
        for field in kind.fields
        # The service would connect to an address.
        if field.name not in ("address", "url")
        and (field.name in needed or chance.random() < (0.1 if field.name in rare else 0.5))
    }


def spoiled(chance, value):
    """With one part, at any depth, replaced by something awkward."""
    if isinstance(value, dict | list) and value and chance.random() < 0.9:
        at = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[at] = spoiled(chance, value[at])
        return value
    if isinstance(value, str) and chance.random() < 0.4:
        return chance.choice([mutated(chance, value), any_text(chance)])
    if type(value) is int and chance.random() < 0.4:
        return any_int64(chance)
    return deepcopy(chance.choice([*AWKWARD, any_text(chance), any_int64(chance)]))


def as_request(chance, route, fields):
    """The URL and the body. Fields go wherever the route takes them."""

    def text(value):
        return (value if isinstance(value, str) else json.dumps(value)).encode(
            errors="surrogatepass"
        )

    path, body = route.path, None
    if "{leaderboard}" in path and isinstance(fields, dict):
        if isinstance(fields.get("board"), dict) and (route.verb == "GET" or chance.random() < 0.5):
            fields |= fields.pop("board")
        for place, name in (("{leaderboard}", "leaderboard"), ("{player}", "player_id")):
            if place in path:
                escaped = quote(text(fields.pop(name, "game")), safe="").replace(".", "%2E")
                path = path.replace(place, escaped)
    if route.verb == "POST":
        body = json.dumps(fields)
        body = (mutated(chance, body) if chance.random() < 0.1 else body).encode()
        # The query is merged into the body, whatever that holds.
        fields = chance.choice([{}] * 9 + [{"period": "all"}, {"friend_ids": "a"}, {"limit": 1}])
    pairs = [
        (name, text(one))
        for name, value in (fields.items() if isinstance(fields, dict) else [("limit", fields)])
        for one in (value if isinstance(value, list) else [value])
    ]
    return f"{path}?{urlencode(pairs)}", body


async def is_answered(http, route, url, body):
    async with http.stream(route.verb, url, content=body) as response:
        code = response.status_code
        if code == 200 and route.call in ("WatchTop", "ExportBoard"):
            content = (await anext(response.aiter_lines())).removeprefix("data: ")
        else:
            content = await response.aread()
    assert code in (200, *STATUSES), (url, body, content)
    reply = json.loads(content, parse_constant=pytest.fail)
    error = reply.pop("error", None)
    if code == 200:
        assert error is None, (url, body)
        return True
    assert (reply, sorted(error)) == ({}, ["code", "message", "status"]), (url, body)
    assert (error["code"], error["status"] in STATUSES[code]) == (code, True), (url, body)
    assert 0 < len(error["message"]) < 2_000, (url, body)
    return False


@pytest.fixture
async def http(played):
    async with httpx.AsyncClient(
        base_url=f"http://127.0.0.1:{played.http_port}",
        # On asyncio's own loop, a connection that is kept waits 40 ms for each reply's body.
        headers={"authorization": f"Bearer {played.api.key}", "connection": "close"},
        trust_env=False,
        timeout=60,
    ) as client:
        yield client


@long_on_a_cluster
async def test_any_body_or_query_gets_a_reply_or_an_error_of_the_documented_shape(played, http):
    batches = [one._replace(call="SubmitScores") for one in ROUTES if one.call == "SubmitScore"]
    await played.api.create(id="league", periods=["PERIOD_DAILY"], league=LADDER)
    for route in [*ROUTES, *batches]:
        chance, requests = random.Random(f"{route.verb} {route.call}"), []
        is_admin = "/admin/" in route.path
        for attempt in range(3 if route.call in SLOW_CALLS else 9 if is_admin else 24):
            # Those that create, update or delete one leave the played leaderboard alone.
            name = f"made-{attempt}" if route.call.endswith("teLeaderboard") else "game"
            name = "league" if route.call in LEAGUE_CALLS else name
            fields = sensible_message(chance, METHODS[route.call].input_type, name)
            for _ in range(attempt % 3):
                fields = spoiled(chance, fields)
            requests.append(as_request(chance, route, fields))
        # Together, because in a cluster most admin calls end with a wait.
        answered = await asyncio.gather(*(is_answered(http, route, *one) for one in requests))
        # Otherwise the requests are too wild to reach anything.
        assert is_admin or any(answered), route
    assert await Board(played.api, "game").problems() == []


@pytest.mark.parametrize("value", [True, False, 3.7])
async def test_an_enum_is_not_guessed_from_another_type(http, value):
    for call, body, field in [
        ("CreateKey", {"role": value}, "role"),
        ("CreateLeaderboard", {"leaderboard": {"id": "x", "periods": [1, value]}}, "periods"),
        ("CreateLeaderboard", {"leaderboard": {"id": "x", "subscoreOrder": value}}, "subscore"),
    ]:
        response = await http.post(f"/v1/admin/{call}", json=body)
        assert response.status_code == 400
        assert response.json()["error"]["message"].startswith(field)
    assert (await http.post("/v1/admin/CreateKey", json={"role": 1.0})).status_code == 200


async def test_any_text_field_takes_a_zero_byte_or_refuses_it(played, http):
    """PostgreSQL's text cannot hold one, and chance seldom puts one in each field."""
    chance, requests = random.Random(7), []
    for route in (one for one in ROUTES if one.call not in SLOW_CALLS):
        kind = METHODS[route.call].input_type
        for field in kind.fields:
            if field.type == field.TYPE_STRING and field.name != "address":
                name = "missing" if route.call == "DeleteLeaderboard" else "game"
                fields = sensible_message(chance, kind, name)
                fields[field.name] = ["a\0"] if field.is_repeated else "a\0"
                requests.append((route, *as_request(chance, route, fields)))
    assert any(await asyncio.gather(*(is_answered(http, *one) for one in requests)))


@long_on_a_cluster
async def test_any_other_path_gets_a_page_or_not_found(http):
    chance = random.Random(8)
    for start in ("/", "/boards/", "/static/", "/docs/assets/", "/v1/", "/v1/admin/", "/healthz?"):
        for _ in range(10):
            response = await http.get(start + quote(any_text(chance)).replace(".", "%2E"))
            if response.status_code not in (200, 307):
                assert response.status_code == response.json()["error"]["code"] == 404, response.url
