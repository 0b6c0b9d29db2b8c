"""Regions, profiles, friends, tiers, metadata, the distribution, history, and many boards."""

import random

import pytest

from rankband.limits import INT64_MAX, INT64_MIN
from shard_router.read import profile_cache

from support.harness import event, eventually, micros, refused
from support.marks import long_on_a_cluster, long_unless

DAY = "2026-08-03"


@pytest.fixture(params=["live", "frozen"])
def settle(request):
    """The day's board, as it is or once it has frozen."""

    async def settle(site, board, region=""):
        if request.param == "frozen":
            await site.move_clock("2026-08-04T12:00Z")
            await site.let_the_leader_work()
        board = board.of(DAY, region)
        assert (await board.top()).board.frozen == (request.param == "frozen")
        return board

    return settle


def profile(player, **fields):
    return {"player_id": player, **fields}


@long_unless(lambda kind, settle: (kind == "cluster") == (settle == "frozen"))
async def test_an_event_counts_in_its_region_or_its_profiles(shared_site, settle):
    api, rules = shared_site.api, {"periods": ["PERIOD_DAILY", "PERIOD_ALL_TIME"], "partitions": 2}
    board = await api.create(regions=["eu", "São/Paulo"], **rules)
    await api.PutProfiles(profiles=[profile("b", region="eu"), profile("c", region="mars")])
    reply = await board.submit("a", 3, match="m", region="São/Paulo")
    assert [(r.board.period, r.board.region, r.score, r.rank) for r in reply.results] == [
        (period, region, 3, 1) for region in ("", "São/Paulo") for period in (DAY, "all")
    ]
    await board.submit_all(
        [event("b", 2, "m"), event("c", 1, "m"), event("d", 5, "m", region="eu")]
    )
    await api.PutProfiles(profiles=[profile("b", region="São/Paulo")])
    retry = await board.submit("b", 2, match="m")
    assert (retry.duplicate, retry.results[-1].board.region) == (True, "eu")
    with refused("ALREADY_EXISTS", "region"):
        await board.submit("b", 2, match="m", region="São/Paulo")
    await board.submit("b", 4)
    await board.of(DAY, "eu").rebalance(2)

    assert await (await settle(shared_site, board)).listing() == [
        ("b", 1, 6),
        ("d", 2, 5),
        ("a", 3, 3),
        ("c", 4, 1),
    ]
    for period in (DAY, "all"):
        south, europe = board.of(period, "São/Paulo"), board.of(period, "eu")
        assert await south.listing() == [("b", 1, 4), ("a", 2, 3)]
        await europe.rebuild()
        assert [row.player for row in await europe.rows(limit=1)] == ["d", "b"]
        assert await europe.problems() == []
    with refused("INVALID_ARGUMENT", "another region"):
        await south.top(page_token=(await europe.top(limit=1)).next_page_token)
    with refused("NOT_FOUND", "mars"):
        await board.of(DAY, "mars").top()


async def test_regions_can_be_added_and_tiers_replaced(api):
    board = await (await api.create(regions=["eu"], tiers=[{"name": "old"}])).fill(1)
    assert (await board.top()).entries[0].tier == "old"

    def update(**rules):
        mask = {"paths": list(rules)}
        return api.UpdateLeaderboard(leaderboard={"id": board.name, **rules}, update_mask=mask)

    await update(regions=["na", "eu"], tiers=[{"name": "new", "rank": 1}])
    assert (await board.submit("p0", 1, region="na")).results[1].rank == 1
    assert (await board.top()).entries[0].tier == "new"
    with refused("INVALID_ARGUMENT", "'eu' is missing"):
        await update(regions=["na"])


@long_unless(lambda kind, settle: (kind == "cluster") == (settle == "live"))
async def test_names_show_in_every_reply_and_a_rename_follows(timed_site, settle):
    api = timed_site.api
    board = await settle(timed_site, await (await api.create(periods=["PERIOD_DAILY"])).fill(3))

    async def shown():
        window, friends = (
            await board.rank("p1", neighbors=1),
            await board.friends("p2", ["p1", "p0"]),
        )
        lists = [
            (await board.top()).entries,
            window.window,
            (await board.ranks(["p2", "p1", "p0"])).entries,
            [friend.entry for friend in friends.friends],
        ]
        assert all(list(one) == list(lists[0]) for one in lists)
        assert window.entry == (await board.rank("p1")).entry == lists[0][1]
        return [(entry.display_name, entry.avatar_url) for entry in lists[0]]

    assert await shown() == [("", "")] * 3
    await api.PutProfiles(
        profiles=[profile("p1", display_name="Zoé\0", avatar_url="u"), profile("p0")]
    )
    assert await shown() == [("", ""), ("Zoé\0", "u"), ("", "")]
    await api.PutProfiles(
        profiles=[profile("p1", display_name=""), profile("p2", display_name="<b>")]
    )
    assert await shown() == [("<b>", ""), ("", "u"), ("", "")]


@pytest.mark.parametrize("kind", ["cluster"])
async def test_a_rename_reaches_other_routers_and_the_cache_is_bounded(site, monkeypatch):
    board, get, lookups = await (await site.api.create()).fill(900), site.ledger.profiles.get, []
    async with site.second_router() as other:
        for name in ("first", "second"):
            await other.PutProfiles(
                profiles=[profile(f"p{n}", display_name=name) for n in range(900)]
            )

            async def is_renamed(name=name):
                return (await board.top()).entries[0].display_name == name

            await eventually(is_renamed, seconds=2)
    monkeypatch.setattr(profile_cache, "_CACHE_BYTES", 30_000)
    monkeypatch.setattr(site.ledger.profiles, "get", lambda some: lookups.append(some) or get(some))
    for offset in (*range(50, 900, 50), 850):
        assert {e.display_name for e in (await board.top(offset=offset, limit=50)).entries} == {
            "second"
        }
    assert len(lookups) == 17
    assert len(site.router.names._cache) < 200


async def test_profiles_change_field_by_field_and_all_or_none(api):
    await api.PutProfiles(
        profiles=[profile("x", display_name="X", region="eu", friend_ids=["b", "a", "b"])]
    )
    await api.PutProfiles(profiles=[profile("x", avatar_url="u")])
    for bad, complaint in [
        (profile("y", display_name="é" * 129), "profiles[1]: bytes in display_name"),
        (profile("y", friend_ids=["a", ""]), "profiles[1]: friend_ids[1]"),
        (profile("y", friend_ids=["a"], clear_friends=True), "together"),
        (profile("x"), "twice"),
    ]:
        with refused("INVALID_ARGUMENT", complaint):
            await api.PutProfiles(profiles=[profile("x", display_name="lost"), bad])
    [found] = (await api.GetProfiles(player_ids=["y", "x"], include_friends=True)).profiles
    assert (found.display_name, found.avatar_url, found.region, found.friend_ids) == (
        "X",
        "u",
        "eu",
        ["a", "b"],
    )
    await api.PutProfiles(profiles=[profile("x", clear_friends=True)])
    assert (
        not (await api.GetProfiles(player_ids=["x"], include_friends=True)).profiles[0].friend_ids
    )


@pytest.mark.parametrize(("ties", "among"), [("SHARED", [1, 1, 3]), ("EARLIEST", [1, 2, 3])])
@long_on_a_cluster
async def test_friends_are_ranked_among_themselves(shared_site, settle, ties, among):
    api = shared_site.api
    board = await api.create(periods=["PERIOD_DAILY"], ties=f"TIES_{ties}")
    await board.submit_all(
        [event(*pair) for pair in [("z", 9), ("stranger", 99), ("a", 9), ("me", 1)]]
    )
    await api.PutProfiles(profiles=[profile("me", friend_ids=["a", "idle"])])
    board = await settle(shared_site, board)
    reply = await board.friends("me", ["z", "me", "z"], use_profile_friends=True)
    assert [(f.entry.player_id, f.rank_among_friends) for f in reply.friends] == list(
        zip(["z", "a", "me"], among, strict=True)
    )
    assert (reply.friends[2].entry.rank, reply.unranked_player_ids) == (4, ["idle"])
    frontend = board.through(api.with_key((await api.CreateKey(role="ROLE_READ")).secret))
    with refused("PERMISSION_DENIED"):
        await frontend.friends("me", [], use_profile_friends=True)


@pytest.mark.parametrize(("order", "sign"), [("HIGH_FIRST", 1), ("LOW_FIRST", -1)])
async def test_a_player_gets_the_first_tier_that_they_meet(api, order, sign):
    tiers = [{"name": "a", "rank": 1}, {"name": "b", "top_percent": 30}, {"name": "c", "score": 0}]
    board = await api.create(order=f"ORDER_{order}", tiers=tiers)
    await board.submit_all(
        [event(f"p{n}", sign * s) for n, s in enumerate([9, 9, 8, 7, 0, -1, -2, -3, -4, -5])]
    )
    assert "".join(entry.tier or "-" for entry in (await board.top()).entries) == "aabcc-----"


@pytest.mark.parametrize("operator", ["SUM", "BEST", "LATEST"])
async def test_metadata_is_of_the_event_that_set_the_standing(shared_site, settle, operator):
    board = await shared_site.api.create(periods=["PERIOD_DAILY"], operator=f"OPERATOR_{operator}")
    early, late = f"{DAY}T01:00Z", f"{DAY}T02:00Z"
    played = [("best", 9, early), ("sum", 2, late), ("also", 3, late), ("zero", 0, late)]
    events = [event("a", points, match, at, metadata=f"é\0{match}") for match, points, at in played]
    await board.submit_all(
        [*events, event("a", 99, "zz", late, flagged=True), event("b", -1, "plain")]
    )
    board, match = (
        await settle(shared_site, board),
        {"SUM": "sum", "BEST": "best", "LATEST": "zero"}[operator],
    )
    own = await board.rank("a", neighbors=1, include_metadata=True)
    top = await board.top(include_metadata=True)
    assert [(e.match_id, e.metadata) for e in top.entries] == [
        (match, f"é\0{match}"),
        ("plain", ""),
    ]
    assert (own.entry, own.window) == (top.entries[0], top.entries)
    some = await board.api.GetRanks(board=board.ref, player_ids=[*"ab"], include_metadata=True)
    friends = (await board.friends("b", ["a"], include_metadata=True)).friends
    assert list(some.entries) == [one.entry for one in friends] == list(top.entries)
    assert not (await board.top()).entries[0].match_id
    assert not (await board.rank("nobody", include_metadata=True)).HasField("entry")
    assert (await board.submit_all(events)).duplicates == 4
    with refused("ALREADY_EXISTS", "metadata"):
        await board.submit("a", 9, match="best", metadata="another")


@pytest.mark.parametrize("seed", range(4))
@long_on_a_cluster
async def test_the_distribution_equals_a_count(shared_site, settle, seed):
    chance, sign = random.Random(seed), [1, -1][seed % 2]
    order = "ORDER_HIGH_FIRST" if sign == 1 else "ORDER_LOW_FIRST"
    board = await shared_site.api.create(periods=["PERIOD_DAILY"], order=order)
    assert not (await board.distribution()).buckets
    pool = [range(-30, 30), [7], [INT64_MIN, INT64_MAX, 0], range(10**6)][seed]
    scores = [chance.choice(pool) for _ in range(chance.choice([70, 300]))]
    await board.submit_all([event(f"p{n}", score) for n, score in enumerate(scores)])
    await board.rebalance(5)
    board, percents = await settle(shared_site, board), [0.1, 1, 10, 33.3, 100]
    entries = (await board.top(limit=1000)).entries
    for fields in (
        {},
        {"buckets": 1},
        {"buckets": 200},
        {"bounds": [-5, 0, 7, 8]},
        {"bounds": [INT64_MIN]},
    ):
        reply = await board.distribution(top_percents=percents, **fields)
        assert sum(bucket.players for bucket in reply.buckets) == len(scores)
        assert len(reply.buckets) <= fields.get("buckets", 20)
        for bucket in reply.buckets:
            assert bucket.players == sum(
                bucket.lowest_score <= s <= bucket.highest_score for s in scores
            )
    within = {p: [entry.score for entry in entries if entry.top_percent <= p] for p in percents}
    assert {c.top_percent: c.score for c in reply.cutoffs} == {
        p: s[-1] for p, s in within.items() if s
    }
    for bad in ({"bounds": [2, 1]}, {"buckets": 201}, {"top_percents": [float("nan")]}):
        with refused("INVALID_ARGUMENT"):
            await board.distribution(**bad)


async def test_history_is_paged_latest_first_whether_or_not_it_has_been_merged(shared_site):
    board, chance = await shared_site.api.create(partitions=2, regions=["eu"]), random.Random(1)
    played = [(chance.randrange(-3, 3), f"m{n}") for n in range(25)]
    for number, (at, match) in enumerate(played):
        await board.submit_all([event(p, 1, match, at, region="eu") for p in ("a", "a\0", "ab")])
        if number % 10 == 0:
            await shared_site.ledger.servers.flush(shared_site.inside(board)[0])
    seen, token = [], ""
    while token or not seen:
        page = await board.history("a", limit=4, page_token=token)
        seen += [(one.played_at.ToMicroseconds(), one.match_id) for one in page.events]
        token = page.next_page_token
    assert seen == sorted(played, reverse=True)
    assert (page.events[0].region, page.events[0].counted) == ("eu", True)
    with refused("INVALID_ARGUMENT", "page_token"):
        await board.history("a", page_token=(await board.top(limit=1)).next_page_token)


async def test_one_call_gives_a_players_rank_on_many_boards(shared_site):
    api = shared_site.api
    weekly = await api.create(periods=["PERIOD_WEEKLY", "PERIOD_SEASON"], public=True)
    private = await (await api.create()).fill(3)
    await weekly.submit_all([event("p1", 1, "old", metadata="replay"), event("p2", 2)])
    await shared_site.move_clock(micros("2026-08-18T00:00Z"))
    await shared_site.let_the_leader_work()
    await weekly.submit("p1", 5, match="new")
    boards = [weekly.ref, {"leaderboard": "nope"}, private.ref, weekly.of("season").ref]

    async def ask(api):
        reply = await api.GetPlayerRanks(
            player_id="p1", boards=boards, earlier_periods=2, include_metadata=True
        )
        return [(r.board.ref.period, r.code, r.entry.rank, r.entry.metadata) for r in reply.results]

    weeks = [("2026-W34", 0, 1, ""), ("2026-W33", 0, 0, ""), ("2026-W32", 0, 2, "replay")]
    assert await ask(api) == [*weeks, ("", 5, 0, ""), ("all", 0, 2, ""), ("season-1", 0, 1, "")]
    assert (await ask(api.with_key(None)))[3:5] == [("", 16, 0, "")] * 2
    with refused("INVALID_ARGUMENT", "1,000"):
        await api.GetPlayerRanks(player_id="p1", boards=boards, earlier_periods=250)
