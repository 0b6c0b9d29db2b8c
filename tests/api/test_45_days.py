"""A game left alone from December to January in Fiji, whose clocks changed twice in that time."""

import asyncio
import random
from collections import defaultdict
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from coordinator.leader.freezing import Freezer
from rankband.clock import to_micros

from support.harness import Board, StillClock, event, running
from support.reference import Reference, as_rows, window

ZONE = ZoneInfo("Pacific/Fiji")
START = datetime(2020, 12, 10, 9, tzinfo=ZONE).astimezone(UTC)
GRACE, HOUR = timedelta(minutes=15), timedelta(hours=1)
PLAYERS = [f"p{n}" for n in range(25)]
DOWN_AFTER_DAY = 20
RESTARTS_MID_FREEZE = {3: "_check", 10: "_purge", 24: "_write", 38: "_check"}


def names_at(moment):
    local = moment.astimezone(ZONE)
    return [f"{local:%Y-%m-%d}", f"{local:%G-W%V}", f"{local:%Y-%m}"]


class Game:
    def __init__(self, folder):
        self.folder, self.chance = folder, random.Random(45)
        self.now, self.clock = START, StillClock(START.isoformat())
        self.boards = defaultdict(Reference)
        self.sent, self.late = [], 0
        # Periods that are open only because their grace started again, and until when.
        self.extended, self.extended_until = set(), START
        self.stack = AsyncExitStack()

    async def start(self):
        self.site = await self.stack.enter_async_context(running(self.folder, clock=self.clock))
        self.board = Board(self.site.api, "game")

    async def move_to(self, moment):
        self.now = moment.astimezone(UTC)
        await self.site.move_clock(to_micros(moment))

    def open_periods(self):
        extended = self.extended if self.now < self.extended_until else set()
        return {*names_at(self.now), *names_at(self.now - GRACE), *extended}

    async def play(self):
        chance, events, counted = self.chance, [], []
        for _ in range(12):
            ago = timedelta(minutes=chance.choice([0, 1, 10, 30, 600, 2_000, 9_000]))
            at = max(self.now - ago, START)
            one = event(chance.choice(PLAYERS), chance.randint(-2, 9), at=to_micros(at))
            names = [name for name in names_at(at) if name in self.open_periods()]
            for name in names:
                self.boards[name].record(
                    one["player_id"], one["match_id"], one["points"], 0, to_micros(at)
                )
            events.append(one)
            counted.append(names)
        retries = chance.sample(self.sent, min(3, len(self.sent)))
        reply = await self.board.submit_all(events + retries, return_results=True)
        assert [
            [result.board.period for result in one.results if not result.too_late]
            for one in reply.results[: len(events)]
        ] == counted
        assert reply.duplicates == len(retries)
        self.sent += [one for one, names in zip(events, counted, strict=True) if names]
        self.late += sum(len(names) < 3 for names in counted)

    async def restart_mid_freeze(self, moment, step, monkeypatch):
        reached = asyncio.Event()

        async def hang(*_):
            reached.set()
            await asyncio.Future()

        with monkeypatch.context() as patch:
            patch.setattr(Freezer, step, hang)
            await self.move_to(moment)
            await reached.wait()
            await self.stack.aclose()
        await self.start()

    async def be_down_for(self, hours):
        await self.stack.aclose()
        self.extended = {name for n in range(hours) for name in names_at(self.now + n * HOUR)}
        self.now += hours * HOUR
        self.clock.now, self.extended_until = to_micros(self.now), self.now + GRACE
        await self.start()

    async def compare(self, names):
        await self.site.let_the_leader_work()
        live = self.open_periods() & self.boards.keys()
        assert await self.board.states() == {
            n: "LIVE" if n in live else "FROZEN" for n in self.boards
        }
        in_use = {self.site.table(self.board.of(name)).generation for name in live}
        assert await self.site.generations() == in_use
        for name in names:
            board, rows = self.board.of(name), self.boards[name].rows()
            assert await board.rows(limit=11) == rows, name
            assert sorted(as_rows((await board.ranks(PLAYERS)).entries)) == sorted(rows)
            index = self.chance.randrange(len(rows))
            around = await board.rank(rows[index].player, neighbors=2)
            assert (as_rows(around.window), around.board.frozen) == (
                window(rows, index, 2),
                name not in live,
            )


@pytest.mark.long
async def test_45_days(tmp_path, monkeypatch):
    game = Game(tmp_path)
    async with game.stack:
        await game.start()
        kinds = ["PERIOD_DAILY", "PERIOD_WEEKLY", "PERIOD_MONTHLY"]
        await game.site.api.create(id="game", periods=kinds, time_zone=ZONE.key, partitions=2)
        while (day := (game.now - START).days) < 45:
            await game.play()
            if day % 4 == 0:
                kind = game.chance.choice(["daily", "weekly", "monthly"])
                await game.site.api.Rebalance(
                    board=game.board.of(kind).ref, bands=5, now=day % 8 == 0
                )
            if day == DOWN_AFTER_DAY:
                await game.be_down_for(50)
                await game.play()
                await game.compare(game.open_periods() & game.boards.keys())
            local = game.now.astimezone(ZONE)
            midnight = local.replace(hour=0, minute=0) + timedelta(days=1)
            for minutes in (-20, 0, 14):
                await game.move_to(midnight + timedelta(minutes=minutes))
                await game.play()
            if step := RESTARTS_MID_FREEZE.get(day):
                await game.restart_mid_freeze(midnight + GRACE, step, monkeypatch)
            await game.move_to(midnight + GRACE)
            await game.play()
            await game.compare(names_at(local))
            await game.move_to(midnight + timedelta(hours=10))
        await game.compare(list(game.boards))
        for name in game.boards:
            assert await game.board.of(name).problems() == []
    assert {"2020-12-20", "2020-12-31", "2020-W53", "2021-01", "2021-01-17"} <= game.boards.keys()
    offsets = {(START + timedelta(days=day)).astimezone(ZONE).utcoffset() for day in range(45)}
    assert offsets == {12 * HOUR, 13 * HOUR}
    assert len(game.boards) > 50
    assert game.late > 500
