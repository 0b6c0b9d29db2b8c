"""Reads, rebalances and verify while scores keep crossing band edges."""

import asyncio
import itertools
import random
from contextlib import AsyncExitStack

import pytest

from support.harness import event
from support.marks import long_unless
from support.reference import Reference

MOVERS = [f"mover{n}" for n in range(6)]
STILL = [f"still{n}" for n in range(40)]
BANDS = 3, 12, 1, 20, 7, 9
# The fault round reads a cluster under writes too.
QUICK = [("embedded", 1, 1, 6)]


@pytest.mark.parametrize(("kind", "routers"), [("embedded", 1), ("cluster", 1), ("cluster", 2)])
@pytest.mark.parametrize(("partitions", "moves"), [(1, 6), (4, 3), (4, 6)])
@long_unless(lambda kind, routers, partitions, moves: (kind, routers, partitions, moves) in QUICK)
async def test_answers_stay_sound(site, routers, partitions, moves):
    chance, reference = random.Random(partitions), Reference()
    board = await site.api.create(partitions=partitions)
    scores = {player: 10 * n for n, player in enumerate(STILL)} | dict.fromkeys(MOVERS, 5)
    await board.submit_all([event(p, points, "start", at=0) for p, points in scores.items()])
    for player, points in scores.items():
        reference.record(player, "start", points, 0, 0)
    await board.rebalance(9)
    done = asyncio.Event()

    async def move(player, boards):
        for number in range(1, 100_000):
            if done.is_set():
                return
            step = chance.randrange(40) * 10 + 5 - scores[player]
            scores[player] += step
            reference.record(player, f"m{number}", step, 0, number)
            copies = (one.submit(player, step, match=f"m{number}", at=number) for one in boards)
            assert [reply.duplicate for reply in await asyncio.gather(*copies)].count(False) == 1
            assert (await chance.choice(boards).rank(player)).entry.score == scores[player]

    def check(entries):
        assert len({entry.player_id for entry in entries}) == len(entries)
        assert [e.score for e in entries] == sorted((e.score for e in entries), reverse=True)
        still = [entry for entry in entries if entry.player_id in STILL]
        assert all(a.score - b.score == 10 for a, b in itertools.pairwise(still))
        assert all(0 <= e.rank - (40 - e.score // 10) <= len(MOVERS) for e in still)
        if routers == 1:
            first = entries[0].position
            assert [e.position for e in entries] == list(range(first, first + len(entries)))

    async def read(boards):
        while not done.is_set():
            player, one = chance.choice(MOVERS + STILL[::7]), chance.choice(boards)
            reply = await one.rank(player, neighbors=4)
            assert reply.entry in reply.window
            assert reply.entry.player_id == player
            assert len(reply.window) == 9 or routers > 1
            check(reply.window)
            check((await one.top(limit=46)).entries)
            check((await one.top(limit=15, offset=chance.randrange(1, 30))).entries)
            assert not (await one.ranks(MOVERS)).unranked_player_ids

    async with AsyncExitStack() as stack:
        boards = [board]
        if routers == 2:
            boards.append(board.through(await stack.enter_async_context(site.second_router())))
        async with asyncio.TaskGroup() as group:
            for player in MOVERS:
                group.create_task(move(player, boards))
            for _ in range(4):
                group.create_task(read(boards))
            for bands in BANDS[:moves]:
                await board.rebalance(bands)
                assert await board.problems() == []
                await asyncio.sleep(0.15)
            done.set()
        for one in boards:
            assert await one.rows(limit=7) == reference.rows()
