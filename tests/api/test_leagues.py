"""Leagues: who is seated where, and who moves."""

import asyncio
import math
import random
from collections import Counter, defaultdict
from fractions import Fraction

import pytest

from rankband.clock import DAY_US, SECOND_US
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.write.forwarding import Peers

from support.clusters import cluster
from support.harness import event, eventually, micros, refused, rows_in
from support.marks import long_on_a_cluster, long_unless
from support.reference import Reference

DIVISIONS = ["bronze", "silver", "gold"]
MIDNIGHT, HOUR_US = micros("2026-08-04T00:00Z"), 3_600 * SECOND_US
STEPS = {pb.MOVE_UP: 1, pb.MOVE_STAY: 0, pb.MOVE_DOWN: -1}


def league(api, size=4, promote=1, demote=1, **rules):
    ladder = {"divisions": DIVISIONS, "cohort_size": size, "promote": promote, "demote": demote}
    return api.create(**{"periods": ["PERIOD_DAILY"], "league": ladder} | rules)


async def cohort_of(board, player):
    """Its name, and each member with their step."""
    reply = await board.rank(player, neighbors=100)
    return reply.board.ref.group, [(one.player_id, STEPS[one.move]) for one in reply.window]


async def freeze(site, after=MIDNIGHT):
    await site.move_clock(after + HOUR_US)
    await site.let_the_leader_work()


class Model:
    """It takes each seat from the service's reply, and checks that the rules allow it."""

    def __init__(self, rng):
        self.size = rng.choice([2, 5, 8])
        self.promote = rng.randint(1, self.size // 2)
        self.demote = rng.randint(1, self.size - self.promote)
        self.operator = rng.choice(["SUM", "BEST", "LATEST"])
        self.order = rng.choice(["HIGH_FIRST", "LOW_FIRST"])
        # By period and cohort, in the order of seating.
        self.cohorts, self.pools = defaultdict(list), {}
        self.scores = defaultdict(lambda: Reference(self.operator, self.order))
        self.last_seat, self.closed = {}, set()

    def result(self, seat):
        """Each member with their rank, score and step."""
        members, level = self.cohorts[seat], DIVISIONS.index(seat[1].partition("-")[0])
        scored = [(row.player, row.rank, row.score) for row in self.scores[seat].rows()]
        idle = [one for one in members if not self.scores[seat].events.get(one)]
        share = Fraction(len(members), self.size)
        ups, downs = math.ceil(self.promote * share), math.floor(self.demote * share)

        def step(at):
            if at < ups:
                return int(at < len(scored) and level < len(DIVISIONS) - 1)
            return -int(at >= len(members) - downs and level > 0)

        rows = scored + [(one, len(scored) + 1, 0) for one in idle]
        return [(*row, step(at)) for at, row in enumerate(rows)]

    def seat_in(self, period, player):
        return next((s for s in self.cohorts if s[0] == period and player in self.cohorts[s]), None)

    def note_seat(self, player, seat, pool=None):
        if self.seat_in(seat[0], player):
            assert seat == self.seat_in(seat[0], player)
            return
        level, last = 0, self.last_seat.get(player)
        if last:
            [step] = (row[3] for row in self.result(last) if row[0] == player)
            level = DIVISIONS.index(last[1].partition("-")[0]) + step
            self.closed.add(last)
        assert seat[1].partition("-")[0] == DIVISIONS[level]
        assert seat not in self.closed
        pool = self.pools.get(last, "") if pool is None else pool
        assert self.pools.setdefault(seat, pool) == pool
        self.cohorts[seat].append(player)
        assert len(self.cohorts[seat]) <= self.size
        self.last_seat[player] = seat

    def is_too_late(self, period, player):
        if seat := self.seat_in(period, player):
            return seat in self.closed
        return self.last_seat.get(player, ("",))[0] > period


async def play(board, model, rng, players, times):
    """One batch. Those of the earlier period count first."""
    events = [event(one, rng.randint(-1, 4), at=rng.choice(times)) for one in players]
    reply = await board.submit_all(events, return_results=True)
    failed = {one.index for one in reply.failures}
    days = [one["played_at"].ToDatetime().date().isoformat() for one in events]
    carried = []

    def note(index, day, at):
        one, ref = events[index], reply.results[index].results[0].board
        assert ref.period == day
        model.note_seat(one["player_id"], seat := (day, ref.group))
        model.scores[seat].record(one["player_id"], one["match_id"], one["points"], 0, at)

    for index in sorted(range(len(events)), key=days.__getitem__):
        is_late = model.is_too_late(days[index], events[index]["player_id"])
        assert (index in failed) == (is_late and model.operator != "SUM")
        if not is_late:
            note(index, days[index], events[index]["played_at"].ToMicroseconds())
        elif index not in failed:
            carried.append(index)
    # Points that are too late for their cohort count in the period in which they arrive.
    for index in carried:
        played = (await board.history(events[index]["player_id"], limit=1000)).events
        [at] = (one.played_at for one in played if one.match_id == events[index]["match_id"])
        assert at.ToMicroseconds() > max(times)
        note(index, at.ToDatetime().date().isoformat(), at.ToMicroseconds())


async def compare(board, model, period, partitions):
    board, seats = board.of(period), [seat for seat in model.cohorts if seat[0] == period]
    assert await board.groups() == {seat[1]: len(model.cohorts[seat]) for seat in seats}
    kinds = Counter(
        (seat[1].partition("-")[0], model.pools[seat])
        for seat in seats
        if len(model.cohorts[seat]) < model.size and seat not in model.closed
    )
    assert max(kinds.values(), default=0) <= partitions

    async def check(seat):
        expected = model.result(seat)
        top = await board.within(seat[1]).top()
        assert [(e.player_id, e.rank, e.score, STEPS[e.move]) for e in top.entries] == expected
        own = await board.rank(expected[-1][0])
        assert (own.entry, own.board) == (top.entries[-1], top.board)
        assert own.board.division == seat[1].partition("-")[0]

    await asyncio.gather(*map(check, seats))


@pytest.mark.parametrize("seed", range(12))
@long_unless(lambda kind, seed: seed == (kind == "cluster"))
async def test_seats_and_moves_follow_the_rules_over_several_periods(shared_site, seed):
    site, model = shared_site, Model(rng := random.Random(seed))
    rules = {"operator": f"OPERATOR_{model.operator}", "order": f"ORDER_{model.order}"}
    partitions = 1 + seed % 3
    board = await league(
        site.api, model.size, model.promote, model.demote, partitions=partitions, **rules
    )
    players = [f"p{n}" for n in range(40)]
    for day in range(4):
        period, midnight = f"2026-08-{3 + day:02}", MIDNIGHT + day * DAY_US
        await site.move_clock(midnight - HOUR_US)
        for player in rng.sample(players, 5):
            await site.move_clock(site.backends.clock.now + 1_000)
            pool = "" if model.seat_in(period, player) else rng.choice(["", "asia"])
            model.note_seat(
                player, (period, (await board.join(player, pool=pool)).board.ref.group), pool
            )
        before = range(midnight - 4, midnight)
        await play(board, model, rng, rng.choices(players, k=50), [midnight - 2 * HOUR_US])
        await board.of(period).rebalance(rng.choice([2, 9]))
        await compare(board, model, period, partitions)
        # In the grace, late events race those that seat players again.
        await site.move_clock(midnight + SECOND_US)
        for _ in range(3):
            await play(board, model, rng, rng.choices(players, k=8), [*before, midnight, midnight])
        await freeze(site, midnight)
        assert (await board.states())[period] == "FROZEN"
        await compare(board, model, period, partitions)
    assert await board.of(period).problems() == []
    assert len({seat[1].partition("-")[0] for seat in model.cohorts}) == 3


async def test_racing_routers_and_retries_seat_nobody_twice(servers, tmp_path, monkeypatch):
    async with cluster(servers, tmp_path) as site, site.second_router() as other:
        board = await league(site.api, size=5, partitions=2)
        boards = [board, board.through(other)]
        players = [f"p{n}" for n in range(60)]
        # Each commits for itself, as when forwarding fails.
        monkeypatch.setattr(Peers, "preferred", lambda *_: None)
        await asyncio.gather(
            *(one.join(player) for player in players for one in boards),
            *(one.submit(player, 1, match="m") for player in players for one in boards),
        )
        await site.let_the_leader_work()
        await eventually(lambda: site.table(board))
        sizes = await board.groups()
        assert sum(sizes.values()) == 60
        assert max(sizes.values()) == 5
        assert sum(size < 5 for size in sizes.values()) <= 2
        assert {entry.score for entry in await board.exported()} == {1}


@long_on_a_cluster
async def test_an_erased_players_cohort_keeps_its_places_and_moves(shared_site):
    site, gone = shared_site, "a-to-be-erased"
    board = await league(site.api, size=4, promote=2, ties="TIES_EARLIEST")
    await board.submit_all([event(gone, 3), event("b", 2), event("c", 1)])
    await board.join("idle-to-be-erased")
    await freeze(site)
    for player in gone, "idle-to-be-erased":
        await site.api.ErasePlayer(player_id=player)
    day = board.of("2026-08-03")
    await day.rebuild()
    assert await cohort_of(day, "b") == ("bronze-1", [("", 1), ("b", 1), ("c", 0), ("", 0)])
    assert (await day.within("bronze-1").top()).entries[3].unscored
    divisions = [(await board.join(player)).board.division for player in ("b", "c", gone)]
    assert divisions == ["silver", "bronze", "bronze"]
    await site.api.ErasePlayer(player_id=gone)
    for table in "league_rows", "events", "standings":
        assert "to-be-erased" not in repr(await rows_in(site.ledger, table))


@long_on_a_cluster
async def test_a_correction_changes_results_and_not_seats_already_taken(shared_site):
    site = shared_site
    board = await league(site.api, size=3)
    await board.submit_all([event("a", 3, "cheat"), event("b", 2), event("c", 1)])
    await freeze(site)
    assert (await board.join("a")).board.division == "silver"
    await board.void("a", "cheat")
    assert (await cohort_of(board.of("2026-08-03"), "a"))[1] == [("b", 1), ("c", 0), ("a", 0)]
    assert [(await board.join(one)).board.division for one in "ab"] == ["silver", "silver"]
    late = [event("c", 9, at=MIDNIGHT - 1), event("stranger", 9, at=MIDNIGHT - 1)]
    [failure] = (await board.submit_all(late, backfill=True)).failures
    assert (failure.index, "had no seat" in failure.message) == (1, True)
    await site.api.PublishRevisions(leaderboard=board.name)
    # They sit three days out.
    await freeze(site, MIDNIGHT + 3 * DAY_US)
    assert (await board.join("c")).board.division == "silver"


@long_on_a_cluster
async def test_a_clock_that_is_ahead_closes_no_cohort(shared_site):
    site = shared_site
    board = await league(site.api)
    await board.submit_all([event("a", 1), event("b", 1)])
    await site.move_clock(MIDNIGHT - SECOND_US)
    for is_duplicate in (False, True):
        early = await board.submit("a", 1, match="early", at=MIDNIGHT + SECOND_US)
        assert (early.duplicate, early.results[0].board.period) == (is_duplicate, "2026-08-03")
    await site.move_clock(MIDNIGHT)
    await board.submit("b", 5, at=MIDNIGHT - 1)
    assert (await board.submit("b", 1)).results[0].board.group == "silver-1"
    for is_duplicate in (False, True):
        late = await board.submit("a", 9, match="late", at=MIDNIGHT - 1)
        [result] = late.results
        assert late.duplicate == is_duplicate
        assert (result.board.period, result.score) == ("2026-08-04", 9)


@long_on_a_cluster
async def test_joining_and_reading_a_cohort(shared_site):
    api = shared_site.api
    board = await league(api, size=3, promote=3, demote=0, order="ORDER_LOW_FIRST")
    joined = await board.join("idle", division="silver", pool="asia")
    assert (joined.board.ref.group, joined.board.total_players) == ("silver-1", 1)
    assert not joined.HasField("attempts_left")
    assert (await board.join("idle")).board == joined.board
    for other in {"division": "gold"}, {"pool": "europe"}:
        with refused("ALREADY_EXISTS", "silver-1"):
            await board.join("idle", **other)
    await board.join("slow", division="silver", pool="asia")
    assert (await board.submit("slow", 99, match="m")).results[0].rank == 1
    await board.submit("elsewhere", 1)
    assert await cohort_of(board, "idle") == ("silver-1", [("slow", 1), ("idle", 0)])
    assert (await board.within("silver-1").distribution()).board.total_players == 1
    assert [one.match_id for one in (await board.history("slow")).events] == ["m"]
    assert list((await board.friends("slow", ["elsewhere"])).unranked_player_ids) == ["elsewhere"]
    assert len((await board.friends("nobody", ["slow"])).unranked_player_ids) == 2
    [own] = (await api.GetPlayerGroups(board=board.ref, player_id="slow")).results
    assert own.board.division == "silver"
    for cohort, size in ("bronze-2", 1), ("bronze-9", 0), ("silver-01", 0), ("anything", 0):
        reply = await board.within(cohort).rank("slow", neighbors=size)
        assert (reply.HasField("entry"), reply.board.total_players) == (False, size)
    await board.void("slow", "m")
    assert (await board.rank("slow")).entry.unscored
    await api.BanPlayer(leaderboard=board.name, player_id="idle")
    assert await board.groups() == {"silver-1": 1, "bronze-2": 1}
    await api.UnbanPlayer(leaderboard=board.name, player_id="idle")
    assert (await board.rank("idle")).board.total_players == 2

    for call, phrase in (
        (board.top, "name a cohort"),
        (lambda: board.join("a", division="wood"), "has no division"),
        (lambda: board.submit("a", 1, groups=["x"]), "makes its own"),
        (lambda: league(api, size=201), "2 to 200"),
        (lambda: league(api, promote=3, demote=2), "exceed cohort_size"),
        (lambda: league(api, periods=[]), "that ends"),
        (lambda: league(api, periods=["PERIOD_DAILY", "PERIOD_WEEKLY"]), "one kind"),
        (lambda: league(api, regions=["eu"]), "no grouping or regions"),
    ):
        with refused("INVALID_ARGUMENT", phrase):
            await call()
