"""Groups and their totals, against a plain sort of each."""

import asyncio
import random
from collections import Counter, defaultdict

import httpx
import pyarrow.parquet as pq
import pytest

from rankband.ledger.players import moderation
from rankband.limits import INT64_MAX

from support.harness import event, micros, refused
from support.marks import long_on_a_cluster, long_unless
from support.reference import Reference, as_rows, window

DAY, NOON = "2026-08-03", micros("2026-08-03T11:00Z")
NEXT_DAY = "2026-08-04T01:00Z"
# Some begin as others do, and one is also the name of a player.
NAMES = ["track-1", "track-1/car-2", "track-10", "名", "p1", *(f"small-{n}" for n in range(7))]
CLANS = {"grouping": "GROUPING_BESIDE_GLOBAL", "group_totals": True}


class Model:
    def __init__(self, rng, seed):
        self.rng, self.has_totals = rng, seed % 2 == 0
        self.is_beside = rng.random() < 0.5
        self.rules = {
            "operator": "SUM" if self.has_totals else rng.choice(["SUM", "BEST", "LATEST"]),
            "order": rng.choice(["HIGH_FIRST", "LOW_FIRST"]),
            "subscore_order": rng.choice([None, "LOW_FIRST"]),
            "ties": "SHARED" if self.has_totals or seed % 4 == 3 else "EARLIEST",
        }
        self.players = [f"s{seed}{name}" for name in ("a", "a\0", "a\0b", "ab", *range(36))]
        self.names = [*NAMES, self.players[4]]
        self.events, self.voided, self.banned, self.erased = {}, set(), set(), set()

    def create(self, api):
        prefixes = {"operator": "OPERATOR", "ties": "TIES"}
        return api.create(
            **{
                name: f"{prefixes.get(name, 'ORDER')}_{it}" for name, it in self.rules.items() if it
            },
            periods=["PERIOD_DAILY"],
            grouping="GROUPING_BESIDE_GLOBAL" if self.is_beside else "GROUPING_ONLY",
            group_totals=self.has_totals,
            partitions=1 if self.has_totals else 3,
        )

    def more(self, count):
        rng, made = self.rng, []
        for _ in range(count):
            player, match = rng.choice(self.players), f"m{len(self.events)}"
            weights = [20, 6, *[1] * (len(self.names) - 2)]
            groups = rng.choices(self.names, weights, k=rng.randint(not self.is_beside, 3))
            points, at = rng.randint(-2, 4), NOON + rng.randrange(4)
            subscore = rng.randrange(2) if self.rules["subscore_order"] else 0
            self.events[player, match] = points, subscore, at, set(groups)
            made.append(event(player, points, match, at, subscore=subscore, groups=groups))
        return made

    def rankings(self):
        references = defaultdict(lambda: Reference(**self.rules))
        for (player, match), (*values, groups) in self.events.items():
            if (player, match) not in self.voided and player not in self.banned:
                for name in groups | ({""} if self.is_beside else set()):
                    references[name].record(player, match, *values)
        return {name: reference.rows() for name, reference in references.items()}

    def totals(self):
        totals = Reference(**self.rules)
        for name, rows in self.rankings().items():
            for row in rows if name else ():
                totals.record(name, row.player, row.score, row.subscore, 0)
        return totals.rows()

    def shown(self, rows):
        return [row._replace(player="") if row.player in self.erased else row for row in rows]


async def compare(board, model):
    rankings, rng = model.rankings(), model.rng
    sizes = {name: len(rows) for name, rows in rankings.items() if name}
    assert await board.groups(rng.choice([2, 100])) == sizes
    exported = defaultdict(list)
    for entry in await board.exported(all_groups=True):
        exported[entry.group] += as_rows([entry])
        assert entry.top_percent == 100 * entry.rank / len(rankings[entry.group])
    assert exported == {name: model.shown(rows) for name, rows in rankings.items()}

    async def check(ranking, rows):
        shown = model.shown(rows)
        assert await ranking.rows(rng.choice([7, 1000])) == shown
        offset = rng.randrange(len(rows) + 2)
        page = await ranking.top(offset=offset, limit=5)
        assert (as_rows(page.entries), page.board.total_players) == (shown[offset:][:5], len(rows))
        found = await ranking.ranks([*(row.player for row in rows), "nobody"])
        assert as_rows(found.entries) == [row for row in shown if row.player]
        absent = await ranking.rank("nobody", neighbors=rng.randrange(2))
        assert (absent.HasField("entry"), absent.board.total_players) == (False, len(rows))
        for at in rng.sample(range(len(rows)), min(len(rows), 3)):
            if shown[at].player:
                side = rng.choice([1, 3, 30])
                reply = await ranking.rank(rows[at].player, neighbors=side)
                assert as_rows(reply.window) == window(shown, at, side)
        buckets = (await ranking.distribution(buckets=200)).buckets
        assert {one.lowest_score: one.players for one in buckets if one.players} == Counter(
            row.score for row in rows
        )

    checks = [
        check(board.within(name), rankings.get(name, [])) for name in {*model.names, *rankings}
    ]
    if model.has_totals:
        checks.append(check(board.within(group_totals=True), model.totals()))
    await asyncio.gather(*checks)
    for player in model.players[:6]:
        own, token = [], ""
        while token is not None:
            page = await board.api.GetPlayerGroups(
                board=board.ref, player_id=player, limit=3, page_token=token
            )
            own += [(one.board.ref.group, *as_rows([one.entry])) for one in page.results]
            token = page.next_page_token or None
        assert own == [
            (name, row)
            for name in sorted(sizes, key=str.encode)
            for row in model.shown(rankings[name])
            if row.player == player
        ]


async def moderate(board, model):
    rng, api = model.rng, board.api
    for player, match in rng.sample(sorted(model.events), 2):
        if player not in model.erased:
            await board.void(player, match, restore=(player, match) in model.voided)
            model.voided ^= {(player, match)}
    player = model.players[rng.randrange(2, 4)]
    act = api.UnbanPlayer if player in model.banned else api.BanPlayer
    await act(leaderboard=board.name, player_id=player)
    model.banned ^= {player}


@pytest.mark.parametrize("seed", range(12))
@long_unless(lambda kind, seed: (kind, seed) in [("embedded", 1), ("cluster", 2)])
async def test_every_group_equals_a_sort_through_a_boards_life(shared_site, seed):
    site, model = shared_site, Model(rng := random.Random(seed), seed)
    board = (await model.create(site.api)).of(DAY)
    await board.submit_all(first := model.more(120))
    for bands in (3, 17):
        await board.rebalance(bands)
        assert (await board.submit_all(model.more(40) + first[:5])).duplicates == 5
        await moderate(board, model)
        await compare(board, model)

    [last] = model.more(1)
    results = (await site.api.SubmitScore(leaderboard=board.name, event=last)).results
    assert [(one.board.group, one.score, one.rank) for one in results if one.rank] == [
        (name, row.score, row.rank)
        for name, rows in sorted(model.rankings().items(), key=lambda one: one[0].encode())
        for row in rows
        if row.player == last["player_id"] and name in ("", *last["groups"])
    ]
    # A group has this player's name, and stays.
    await site.api.ErasePlayer(player_id=(gone := model.players[4]))
    model.events = {key: one for key, one in model.events.items() if key[0] != gone}
    assert await board.problems() == []
    await board.rebuild()
    await compare(board, model)

    await site.move_clock(NEXT_DAY)
    await site.let_the_leader_work()
    assert await board.states() == {DAY: "FROZEN"}
    await moderate(board, model)
    await site.api.ErasePlayer(player_id=(gone := model.players[rng.randrange(2)]))
    # Where ties are shared, its row comes before those that are equal in score and time.
    model.erased.add(stand_in := "\0" if model.rules["ties"] == "SHARED" else gone)
    renamed = {gone: stand_in}
    model.events = {(renamed.get(p, p), m): one for (p, m), one in model.events.items()}
    model.voided = {(renamed.get(player, player), match) for player, match in model.voided}
    await compare(board, model)
    assert await board.problems() == []


async def test_points_stay_with_the_clan_that_they_were_scored_for(shared_site):
    board = await shared_site.api.create(**CLANS)
    clans = board.within(group_totals=True)
    await board.submit("ann", 100, match="first", groups=["x"])
    await board.submit("bob", 30, groups=["x"])
    await board.submit("ann", 7, groups=["y"])
    with refused("ALREADY_EXISTS", "another value of groups"):
        await board.submit("ann", 100, match="first", groups=["y"])
    again = await board.submit("ann", 100, match="first")
    assert [(one.board.group, one.score) for one in again.results] == [("", 107), ("x", 100)]
    assert await clans.listing() == [("x", 1, 130), ("y", 2, 7)]
    await board.api.BanPlayer(leaderboard=board.name, player_id="ann")
    assert await clans.listing() == [("x", 1, 30)]
    assert await board.groups() == {"x": 1}


@long_on_a_cluster
async def test_an_event_that_takes_a_total_past_int64_fails_alone(shared_site):
    board = await shared_site.api.create(**CLANS)
    clans, points = board.within(group_totals=True), {"ann": INT64_MAX, "bob": 5, "cy": -5, "di": 5}
    reply = await board.submit_all([event(one, n, "m", groups=["x"]) for one, n in points.items()])
    assert [(one.index, "group 'x'" in one.message) for one in reply.failures] == [(1, True)]
    assert (await clans.listing(), await board.groups()) == ([("x", 1, INT64_MAX)], {"x": 3})
    await board.void("cy", "m")
    assert await clans.listing() == [("x", 1, INT64_MAX)]
    await board.void("ann", "m")
    assert await clans.listing() == [("x", 1, 5)]


@long_on_a_cluster
async def test_a_player_in_many_groups_is_banned_and_erased_in_steps(shared_site, monkeypatch):
    monkeypatch.setattr(moderation, "PLACES_PER_STEP", 70)
    board = await shared_site.api.create(**CLANS)
    await board.submit_all([event("busy", 1, groups=[f"g{n}"]) for n in range(300)])
    await board.submit("other", 2, groups=["g7"])
    await board.api.BanPlayer(leaderboard=board.name, player_id="busy")
    assert await board.within(group_totals=True).listing() == [("g7", 1, 2)]
    await board.api.UnbanPlayer(leaderboard=board.name, player_id="busy")
    assert len(await board.groups()) == 300
    await board.api.ErasePlayer(player_id="busy")
    assert (await board.groups(), await board.problems()) == ({"g7": 1}, [])


@long_on_a_cluster
async def test_the_other_reads_take_a_group_live_and_frozen(shared_site):
    site = shared_site
    rules = {"periods": ["PERIOD_DAILY"], "regions": ["eu"], "tiers": [{"name": "top", "rank": 1}]}
    board = (await site.api.create(**CLANS, **rules, public=True)).of(DAY)
    await site.api.PutProfiles(profiles=[{"player_id": one, "display_name": "N"} for one in "bx"])
    await board.submit("a", 9, match="a1", groups=["y"])
    await board.submit("a", 1, match="a2", groups=["x"], region="eu", metadata="lap")
    await board.submit("b", 5, match="b1", groups=["x"])
    assert [list(one.groups) for one in (await board.history("a")).events] == [["x"], ["y"]]
    watched = await site.api.WatchTop(board=board.within("x").ref).read()
    assert [entry.player_id for entry in watched.entries] == ["b", "a"]
    for is_frozen in (False, True):
        top = await board.within("x").top(include_metadata=True)
        assert top.board.frozen == is_frozen
        assert [(e.display_name, e.tier, e.match_id, e.metadata) for e in top.entries] == [
            ("N", "top", "b1", ""),
            ("", "", "a2", "lap"),
        ]
        [total, _] = (await board.within(group_totals=True).top(include_metadata=True)).entries
        assert (total.player_id, total.tier, total.HasField("achieved_at")) == ("y", "", False)
        assert not (await board.within(group_totals=True).rank("x")).entry.display_name
        assert await board.of(DAY, "eu").within(group_totals=True).listing() == [("x", 1, 1)]
        friends = (await board.within("x").friends("a", ["b", "c"])).friends
        assert [(one.rank_among_friends, one.entry.player_id) for one in friends] == [
            (1, "b"),
            (2, "a"),
        ]
        refs = [board.within(name).ref for name in ("", "x", "z")]
        results = (await site.api.GetPlayerRanks(player_id="a", boards=refs)).results
        assert [one.entry.rank for one in results] == [1, 2, 0]
        assert [one.player_id for one in await board.within("x").exported()] == ["b", "a"]
        async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{site.http_port}") as http:
            got = await http.get(f"/v1/boards/{board.name}/groups-of/b", params={"period": DAY})
            assert got.json()["results"][0]["board"]["ref"]["group"] == "x"
        await site.move_clock(NEXT_DAY)
        await site.let_the_leader_work()

    late = [event("c", 7, at=NOON, groups=["x"])]
    await board.submit_all(late, backfill=True)
    await site.api.PublishRevisions(leaderboard=board.name)
    await board.rebuild()
    again = (await board.submit_all(late, return_results=True)).results[0].results
    assert [(one.board.group, one.rank) for one in again] == [("", 2), ("x", 1)]
    assert await board.within(group_totals=True).listing() == [("x", 1, 13), ("y", 2, 9)]
    if not site.is_cluster:
        table = pq.read_table(site.folder / "archive" / await board.file())
        rows = {(r["group"], r["player_id"], r["rank"]) for r in table.to_pylist()}
        assert rows >= {("", "a", 1), ("x", "c", 1), ("x", "a", 3), (None, "y", 2)}


async def test_a_group_larger_than_a_page_is_exported_from_the_ledger(shared_site):
    board = await shared_site.api.create(grouping="GROUPING_ONLY", partitions=2)
    await board.submit_all([event(f"p{n}", n, groups=["large", f"g{n % 3}"]) for n in range(1_100)])
    exported = await board.within("large").exported()
    assert [(one.rank, one.score) for one in exported] == [(n, 1_100 - n) for n in range(1, 1_101)]
    assert len(await board.exported()) == 2_200


@long_on_a_cluster
async def test_what_cannot_be_meant_is_refused(shared_site):
    api = shared_site.api
    plain, only = await api.create(), await api.create(grouping="GROUPING_ONLY")
    for board, groups, phrase in (
        (plain, ["x"], "has no grouping"),
        (only, [], "groups is required"),
        (only, [""], "must be 1 to 128 bytes"),
        (only, ["x" * 129], "must be 1 to 128 bytes"),
        (only, ["\1"], "control characters"),
        (only, list("123456789"), "over the limit of 8"),
    ):
        with refused("INVALID_ARGUMENT", phrase):
            await board.submit("a", 1, groups=groups)
    await only.submit_all([event(player, 1, groups=["x", "y"]) for player in "ab"])
    token = (await only.within("x").top(limit=1)).next_page_token
    assert (await only.top(page_token=token)).board.ref.group == "x"
    for call, phrase in (
        (plain.within("x").top, "has no groups"),
        (plain.groups, "has no groups"),
        (only.top, "name a group"),
        (only.within("x").groups, "must name none"),
        (only.within(group_totals=True).top, "without group_totals"),
        (lambda: only.within("y").top(page_token=token), "another group"),
    ):
        with refused("INVALID_ARGUMENT", phrase):
            await call()
    for rules, phrase in (
        ({"grouping": 0}, "a grouping"),
        ({"operator": "OPERATOR_BEST"}, "OPERATOR_SUM"),
        ({"ties": "TIES_EARLIEST"}, "TIES_SHARED"),
        ({"partitions": 2}, "one partition"),
    ):
        with refused("INVALID_ARGUMENT", phrase):
            await api.create(**CLANS | rules)
