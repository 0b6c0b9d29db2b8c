"""Random events, rules, edges and rebalances through real nodes; every read equals a plain sort."""

import asyncio
import random

import grpc
import pytest

from rankband.archive import write
from rankband.limits import INT64_MAX, INT64_MIN

from support.clusters import cluster
from support.harness import OLDEST_REDIS, event, micros, running
from support.marks import long_unless
from support.reference import Reference, as_rows, window

ODD_IDS = [
    "NA",
    "007",
    "a",
    "a\0",
    "a\0b",
    "\0",
    "é",
    "e\u0301",
    "名前",
    "a b/c",
    "'; --",
    "x" * 128,
]


# Between them: each operator, order and tie rule, several partitions, and the ends of int64.
QUICK_SEEDS = {
    "embedded": [0, 1, 11, 12],
    "embedded, Redis 7.0": [14],
    "cluster": [13],
    "cluster, Redis 7.0": [],
}


@pytest.fixture(scope="module", params=list(QUICK_SEEDS))
async def api(request, servers, tmp_path_factory):
    folder, program = (
        tmp_path_factory.mktemp("data"),
        OLDEST_REDIS if "7.0" in request.param else None,
    )
    async with (
        cluster(servers, folder, nodes=4, how={"node": {"program": program}})
        if "cluster" in request.param
        else running(folder, node_program=program)
    ) as site:
        yield site.api


class Game:
    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.rules = {
            "operator": ["SUM", "BEST", "LATEST"][seed % 3],
            "order": chance.choice(["HIGH_FIRST", "LOW_FIRST"]),
            "subscore_order": chance.choice([None, None, "HIGH_FIRST", "LOW_FIRST"]),
            "ties": chance.choice(["SHARED", "SHARED", "EARLIEST"]),
        }
        self.reference = Reference(**self.rules)
        self.players = ODD_IDS + [f"p{n}" for n in range(chance.choice([0, 10, 80]))]
        self.scores = chance.choice(
            [[1], [0, 1, -1], range(-50, 50), [INT64_MAX, INT64_MIN, 2**53, 2**53 + 1, -1, 1]]
        )
        self.times = chance.choice([range(3), range(-(10**15), 10**15)])
        self.sent = []

    async def create(self, api, **more_rules):
        names = {"operator": "OPERATOR", "ties": "TIES"}
        rules = {k: f"{names.get(k, 'ORDER')}_{v}" for k, v in self.rules.items() if v}
        self.partitions = self.chance.choice([1, 1, 3])
        self.board = await api.create(partitions=self.partitions, **rules, **more_rules)

    def next_event(self):
        chance = self.chance
        if self.sent and chance.random() < 0.15:
            return chance.choice(self.sent)
        subscore = chance.choice(self.scores) if self.rules["subscore_order"] else 0
        match = f"{chance.random()}"
        fields = chance.choice(self.players), match, chance.choice(self.scores), subscore
        self.sent.append((*fields, chance.choice(self.times)))
        return self.sent[-1]

    def expect(self, player, match, points, subscore, at):
        """Records an event in the reference. Gives what the service should make of it."""
        events = self.reference.events[player]
        if match in events:
            return "duplicate"
        self.reference.record(player, match, points, subscore, at)
        if all(INT64_MIN <= value <= INT64_MAX for value in self.reference.standing(player)):
            return self.reference.standing(player)[0]
        del events[match]
        return "overflow"

    async def write(self, backfill=False):
        events = [self.next_event() for _ in range(self.chance.choice([1, 5, 60]))]
        expected = [self.expect(*one) for one in events]
        reply = await self.board.submit_all(
            [event(p, points, match, at, subscore=sub) for p, match, points, sub, at in events],
            return_results=True,
            backfill=backfill,
        )
        assert [
            "duplicate" if r.duplicate else r.results[0].score if r.results else "overflow"
            for r in reply.results
        ] == expected
        assert {failure.code for failure in reply.failures} <= {
            grpc.StatusCode.OUT_OF_RANGE.value[0]
        }
        if self.partitions == 1 and not backfill:
            ranks = {row.player: row.rank for row in self.reference.rows()}
            last = {e[0]: r for e, r in zip(events, reply.results, strict=True) if r.results}
            assert {p: r.results[0].rank for p, r in last.items()} == {p: ranks[p] for p in last}

    async def compare(self):
        board, chance, rows = self.board, self.chance, self.reference.rows()
        by_player = {row.player: row for row in rows}
        limit = chance.choice([3, 7, 1000])
        assert await board.rows(limit) == rows

        asked = chance.sample(self.players, len(self.players))
        many = await board.ranks(asked)
        assert as_rows(many.entries) == [by_player[p] for p in asked if p in by_player]
        assert many.unranked_player_ids == [p for p in asked if p not in by_player]
        assert many.board.total_players == len(rows)

        sides = [chance.choice([0, 1, 2, 9]) for _ in rows]
        replies = await asyncio.gather(
            *(board.rank(r.player, neighbors=side) for r, side in zip(rows, sides, strict=True))
        )
        for index, (reply, side) in enumerate(zip(replies, sides, strict=True)):
            assert as_rows([reply.entry]) == [rows[index]]
            assert reply.entry.top_percent == 100 * rows[index].rank / len(rows)
            assert as_rows(reply.window) == (window(rows, index, side) if side else [])

        windows = [reply for reply in replies if reply.window][:3]
        pages = [await board.top(limit=limit, offset=chance.randrange(len(rows))) for _ in range(3)]
        for reply in windows + pages:
            entries = reply.window if hasattr(reply, "window") else reply.entries
            start, stop = entries[0].position - 1, entries[-1].position
            assert as_rows(entries) == rows[start:stop]
            for token, expected in [
                (reply.previous_page_token, rows[max(start - limit, 0) : start]),
                (reply.next_page_token, rows[stop : stop + limit]),
            ]:
                assert bool(token) == bool(expected)
                if token:
                    assert (
                        as_rows((await board.top(limit=limit, page_token=token)).entries)
                        == expected
                    )
        assert not (await board.top(offset=len(rows))).entries


@pytest.mark.parametrize("seed", range(24))
@long_unless(lambda api, seed: seed in QUICK_SEEDS[api])
async def test_every_read_equals_a_sort(api, seed):
    game = Game(seed)
    await game.create(api)
    for _ in range(7):
        action = game.chance.random()
        if action < 0.4:
            moving = asyncio.create_task(
                game.board.rebalance(game.chance.choice([1, 2, 5, 13, 60]))
            )
        else:
            moving = asyncio.create_task(game.board.rebuild() if action < 0.5 else asyncio.sleep(0))
        await game.write()
        await game.write()
        await game.compare()
        await moving
    await game.compare()
    assert await game.board.problems() == []


@pytest.mark.parametrize("seed", range(100, 118))
@long_unless(lambda kind, seed: kind == "embedded" and seed in (100, 101))
async def test_every_read_of_an_archive_equals_a_sort(shared_site, monkeypatch, seed):
    site, game = shared_site, Game(seed)
    monkeypatch.setattr(write, "GROUP_ROWS", game.chance.choice([1, 3, 8, 4096]))
    game.times = range(
        micros("2026-08-03T00:00Z"), site.backends.clock(), game.chance.choice([1, 10**10])
    )
    await game.create(site.api, periods=["PERIOD_DAILY"])
    game.board = game.board.of("2026-08-03")
    for _ in range(4):
        await game.write()
    await site.move_clock("2026-08-05T00:00Z")
    await site.let_the_leader_work()
    assert (await game.board.top()).board.frozen
    for _ in range(2):
        await game.compare()
        await game.write(backfill=True)
        await site.api.PublishRevisions(leaderboard=game.board.name)
    await game.compare()
    assert await game.board.problems() == []
    await game.board.rebuild()
    await game.compare()
