"""Players' tokens, and keys that expire or are limited to a prefix."""

import asyncio
import random
from types import SimpleNamespace

import httpx
import jwt
import pytest

from rankband import AsyncClient, limits
from rankband.clock import SECOND_US
from rankband.errors import Overloaded
from rankband.model.access import digest_of
from shard_router.tokens import PlayerLimits

from support.harness import command, refused, rows_in, timestamp
from support.marks import long_on_a_cluster


async def device_of(api, player, **fields):
    return api.with_key((await api.CreatePlayerToken(player_id=player, **fields)).token)


async def wait(site, seconds):
    await site.move_clock(site.backends.clock() + seconds * SECOND_US)


async def test_a_token_reads_within_its_keys_limit_and_its_own_players_things(shared_site):
    api = shared_site.api
    board, other = [await (await api.create(id=name)).fill(3) for name in ("track-3", "trick")]
    public = await (await api.create(public=True)).fill(3)
    await api.PutProfiles(profiles=[{"player_id": "p1", "friend_ids": ["p2"]}])
    server = api.with_key((await api.CreateKey(role="ROLE_WRITE", leaderboards=["track-*"])).secret)
    assert (await board.through(server).submit("p1", 5)).results[0].rank == 1
    device = await device_of(server, "p1")
    own = board.through(device)
    assert await own.listing() == await board.listing()
    assert await own.history("p1") == await board.history("p1")
    assert len((await own.friends("p1", [], use_profile_friends=True)).friends) == 2
    assert (await public.through(device).top()).entries
    for call, why in [
        (own.history("p2"), "another player's"),
        (own.friends("p2", [], use_profile_friends=True), "another player's"),
        (other.through(device).top(), "limited"),
        (public.through(device).history("p1"), "limited"),
        (own.submit("p1", 1), "write role"),
        (device.CreatePlayerToken(player_id="p2"), "write role"),
    ]:
        with refused("PERMISSION_DENIED", why):
            await call


async def test_a_token_ends_with_its_time_its_key_or_its_player(shared_site):
    site, api = shared_site, shared_site.api
    board = await (await api.create()).fill(3)
    routers = [api]
    if site.is_cluster:
        routers.append((await site.add_router(read_only=True, admin_key=None)).api)

    async def works(device):
        calls = (board.through(one.with_key(device.key)).top() for one in routers)
        ended = await asyncio.gather(*calls, return_exceptions=True)
        [outcome] = {one.code().name if isinstance(one, Exception) else "OK" for one in ended}
        return {"OK": True, "UNAUTHENTICATED": False}[outcome]

    in_a_minute = timestamp(site.backends.clock() + 60 * SECOND_US)
    passing = await api.CreateKey(role="ROLE_WRITE", expires_at=in_a_minute)
    revoked = await api.CreateKey(role="ROLE_WRITE")
    made = await api.with_key(passing.secret).CreatePlayerToken(player_id="p0")
    assert made.expires_at == passing.key.expires_at == in_a_minute
    devices = {
        "short": await device_of(api, "p0", lifetime={"seconds": 10}),
        "passing key": api.with_key(passing.secret),
        "of the passing key": api.with_key(made.token),
        "of the revoked key": await device_of(api.with_key(revoked.secret), "p0"),
        "erased": await device_of(api, "p1"),
        "lasting": await device_of(api, "p2"),
    }
    watch = devices["erased"].WatchTop(board=board.ref)
    await watch.read()
    for step, ending in [
        (lambda: wait(site, 9), []),
        (lambda: wait(site, 1), ["short"]),
        (lambda: api.RevokeKey(id=revoked.key.id), ["of the revoked key"]),
        (lambda: api.ErasePlayer(player_id="p1"), ["erased"]),
        (lambda: wait(site, 50), ["passing key", "of the passing key"]),
    ]:
        await step()
        assert [name for name, one in devices.items() if not await works(one)] == ending
        for name in ending:
            gone = devices.pop(name)
    with refused("UNAUTHENTICATED"):
        await watch.read()
    assert await works(await device_of(api, "p1"))
    with refused("UNAUTHENTICATED", "expired"):
        await board.through(gone).top()

    await wait(site, limits.TOKEN_DAYS * 86_400)
    await site.prune()
    assert await rows_in(site.ledger, "erasures") == []


@pytest.mark.parametrize("kind", ["embedded"])
async def test_only_a_token_that_the_service_signed_is_let_in(shared_site):
    api, rng = shared_site.api, random.Random(1)
    board, token = await api.create(), (await device_of(api, "é" * 64)).key
    head, claims = (
        jwt.get_unverified_header(token),
        jwt.decode(token, options={"verify_signature": False}),
    )
    forged = [
        jwt.encode(claims, None, "none", {"kid": head["kid"]}),
        jwt.encode(claims, jwt.Key.load(digest_of(api.key), "HS256"), "HS256", head),
        jwt.encode(claims, jwt.Key.load(api.key, "HS256"), "HS256", head),
        *("eyJ..", "eyJhIjpbXX0..", "eyJraWQiOltdfQ.e30.", "eyJ" + "A" * 9_000 + ".."),
    ]
    # The last letter has bits to spare.
    for at in rng.sample(range(len(token) - 1), 60):
        forged.append(token[:at] + rng.choice("aZ0-.".replace(token[at], "")) + token[at + 1 :])
    for one in forged:
        with refused("UNAUTHENTICATED"):
            await board.through(api.with_key(one)).top()
    for lifetime in (0, -1, 7 * 86_400 + 1):
        with refused("INVALID_ARGUMENT", "lifetime"):
            await device_of(api, "a", lifetime={"seconds": lifetime})
    with refused("INVALID_ARGUMENT", "has passed"):
        await api.CreateKey(role="ROLE_READ", expires_at=timestamp(1))


def test_a_player_has_a_burst_and_then_a_rate(monkeypatch):
    clock, allowance = SimpleNamespace(monotonic=lambda: now), PlayerLimits()
    monkeypatch.setattr("shard_router.tokens.time", clock)

    def calls_let_in(player, entries=0):
        for count in range(1_000):
            try:
                allowance.charge(player, entries)
            except Overloaded:
                return count
        return None

    now = 8.0
    assert calls_let_in(b"a") in (99, 100)
    assert calls_let_in(b"b", entries=5_000) == 5
    now += 1
    assert calls_let_in(b"a") in (19, 20, 21)
    assert calls_let_in(b"b", entries=5_000) == 1


@long_on_a_cluster
async def test_a_web_game_on_any_origin_hears_of_the_limit(shared_site, monkeypatch):
    monkeypatch.setattr("shard_router.tokens.time", SimpleNamespace(monotonic=lambda: 0.0))
    site, board = shared_site, await (await shared_site.api.create()).fill(3)
    url = f"http://127.0.0.1:{site.http_port}/v1"
    async with httpx.AsyncClient(base_url=url, trust_env=False) as http:

        async def get(path, key):
            return await http.get(f"/boards/{board.name}/{path}", headers=bearer(key))

        def bearer(key):
            return {"authorization": f"Bearer {key}", "connection": "close"}

        made = await http.post("/tokens", json={"player_id": "eager"}, headers=bearer(site.api.key))
        token = made.json()["token"]
        preflight = await http.options(f"/boards/{board.name}/history/eager")
        assert "authorization" in preflight.headers["access-control-allow-headers"]
        replies = [await get("history/eager", token), await get("top", token[:-9])]
        replies += [await get("top?limit=1000", token) for _ in range(10)]
        assert [one.status_code for one in replies] == [200, 401, *[200] * 9, 429]
        for reply in replies:
            assert reply.headers["access-control-allow-origin"] == "*"
            assert reply.headers["cache-control"] == "no-store"
        assert replies[-1].headers["retry-after"] == "1"
        assert replies[-1].headers["access-control-expose-headers"] == "Retry-After"
        assert "access-control-allow-origin" not in (await get("top", site.api.key)).headers

    with refused("RESOURCE_EXHAUSTED", "too often"):
        await board.through(await device_of(site.api, "eager")).top(limit=1_000)
    calm = await device_of(site.api, "calm")
    watches = [calm.WatchTop(board=board.ref) for _ in range(limits.PLAYER_STREAMS)]
    await asyncio.gather(*(one.read() for one in watches))
    with refused("RESOURCE_EXHAUSTED", "watches"):
        await calm.WatchTop(board=board.ref).read()
    assert all(one.cancel() for one in watches)


@pytest.mark.parametrize("kind", ["embedded"])
async def test_tokens_have_a_room_of_their_own(shared_site, monkeypatch):
    board = await shared_site.api.create()
    device = await device_of(shared_site.api, "a")
    monkeypatch.setattr(shared_site.router.rooms.keyless, "free", 0)
    assert not (await board.through(device).top(limit=100, offset=1)).entries
    monkeypatch.setattr(shared_site.router.rooms.devices, "free", 0)
    with refused("RESOURCE_EXHAUSTED", "overloaded"):
        await board.through(device).top()
    assert (await board.submit("a", 1)).results[0].rank == 1


@pytest.mark.parametrize("kind", ["embedded"])
async def test_through_the_client_and_the_command_line(shared_site):
    player = "\1" * limits.ID_BYTES
    await (board := await shared_site.api.create()).submit(player, 4)
    token = (await command(shared_site, "token", player, "--lifetime", "2d")).stdout.strip()
    async with AsyncClient(f"127.0.0.1:{shared_site.grpc_port}", token) as device:
        assert [one.points async for one in device.history(board.name, player)] == [4]
    await command(shared_site, "keys", "create", "--role", "read", "--expires-in", "90d")
    assert "Expires (UTC)" in (await command(shared_site, "keys", "list")).stdout
