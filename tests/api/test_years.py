"""Merges, home regions, pruning and corrections, all at once and against a plain model."""

import asyncio
import random
from collections import Counter, defaultdict
from datetime import timedelta

import pytest

from coordinator.leader import pruning
from rankband.clock import DAY_US, SECOND_US
from rankband.ledger import event_files, restoring
from rankband.ledger.players import partition_rows

from support.harness import event, micros, rows_in
from support.marks import long_unless
from support.reference import Reference

START, HOUR_US = micros("2026-08-03T00:00Z"), 3_600 * SECOND_US
REGIONS, CLANS = ["de", "ro", "fr"], ["x", "y"]


class Model:
    """It keeps every event for ever."""

    def __init__(self, rng, seed):
        self.rng, self.has_homes, self.has_clans = rng, seed % 2 == 0, seed % 3 == 0
        self.operator = "SUM" if self.has_clans else rng.choice(["SUM", "BEST", "LATEST"])
        self.ids = [f"s{seed}-{rng.getrandbits(24):x}-{n}" for n in range(14)]
        self.regions, self.today = REGIONS[:2], 0
        self.events, self.profiles, self.accounts = defaultdict(dict), {}, {}
        self.banned, self.erased = set(), set()
        # By day and player, once it is frozen; and the rows that erased players have left there.
        self.frozen_homes, self.nameless = {}, defaultdict(list)

    def pick(self):
        return self.rng.choice([one for one in self.ids if one not in self.erased])

    def account(self, player):
        return self.accounts.get(player, player)

    def home(self, player):
        return home if (home := self.profiles.get(player)) in self.regions else ""

    def region_of(self, player, day, one):
        if not self.has_homes:
            return one["region"]
        return self.frozen_homes.get((day, player), self.home(player))

    def scores(self, day, region, group=""):
        """Of all time, where `day` is None."""
        reference = Reference(self.operator)
        for player in self.events.keys() - self.banned:
            for match, one in self.events[player].items():
                is_there = day in (None, one["day"]) and group in ("", one["clan"])
                if one["counts"] and is_there and region in ("", self.region_of(player, day, one)):
                    reference.record(player, match, one["points"], 0, one["at"])
        return {row.player: (row.score, row.at) for row in reference.rows()}

    def freeze(self):
        for player, events in self.events.items():
            if any(one["day"] == self.today for one in events.values()):
                self.frozen_homes[self.today, player] = self.home(player)
        self.today += 1

    def merge(self, guest, account):
        new = {
            m: one for m, one in self.events.pop(guest, {}).items() if m not in self.events[account]
        }
        self.events[account] |= new
        for day in {one["day"] for one in new.values()} - {self.today}:
            self.frozen_homes.setdefault((day, account), self.frozen_homes[day, guest])
        self.accounts = {one: account if to == guest else to for one, to in self.accounts.items()}
        self.accounts[guest] = account
        self.profiles[account] = self.profiles.get(account) or self.profiles.get(guest, "")
        if guest in self.banned:
            self.banned.add(account)

    def erase(self, player):
        for day in range(self.today):
            for region in "", *self.regions:
                for group in "", *CLANS:
                    if row := self.scores(day, region, group).get(player):
                        self.nameless[day, region, group].append(row)
        self.events.pop(player, None)
        self.erased |= {player, *(one for one, to in self.accounts.items() if to == player)}


def name_of(day):
    return "all" if day is None else f"2026-08-{3 + day:02}"


async def compare(board, model):
    async def check(day, region):
        one, totals = board.of(name_of(day), region), Counter()
        for group in ["", *CLANS] if model.has_clans else [""]:
            rows = await one.within(group).rows()
            expected = model.scores(day, region, group)
            assert {r.player: (r.score, r.at) for r in rows if r.player} == expected, (day, region)
            nameless = sorted(model.nameless[day, region, group])
            assert sorted((r.score, r.at) for r in rows if not r.player) == nameless
            totals.update({group: sum(row.score for row in rows)} if group and rows else {})
        if model.has_clans:
            assert {r.player: r.score for r in await one.within(group_totals=True).rows()} == totals

    days = None, *range(model.today + 1)
    await asyncio.gather(*(check(day, region) for day in days for region in ["", *model.regions]))


async def play(site, board, model):
    rng, events = model.rng, []
    for _ in range(30):
        player, match = model.pick(), f"d{model.today}-{rng.randrange(12)}"
        account, at = model.account(player), site.backends.clock.now - rng.randrange(10**9)
        new = {"points": rng.randint(-1, 5), "at": at, "day": model.today, "counts": True}
        new |= {"clan": rng.choice(CLANS) * model.has_clans, "region": rng.choice(model.regions)}
        if match not in model.events[account]:
            model.events[account][match] = new
        one = model.events[account][match]
        more = {"region": "" if model.has_homes else one["region"]}
        more["groups"] = [one["clan"]] * model.has_clans
        events.append(event(player, one["points"], match, one["at"], **more))
    assert not (await board.submit_all(events)).failures


async def meddle(board, model):
    api, rng, id = board.api, model.rng, model.pick()
    player, other = model.account(id), model.account(model.pick())
    match rng.choice(["move", "move", "void", "void", "ban", "unban", "merge", "erase"]):
        case "move":
            model.profiles[player] = region = rng.choice(["", *REGIONS])
            await api.PutProfiles(profiles=[{"player_id": player, "region": region}])
        case "void" if model.events[player]:
            one = model.events[player][match := rng.choice(sorted(model.events[player]))]
            one["counts"] = not one["counts"]
            await board.void(id, match, restore=one["counts"])
        case "ban":
            model.banned.add(player)
            await api.BanPlayer(player_id=id, leaderboard=board.name)
        case "unban" if banned := sorted(model.banned - model.erased - model.accounts.keys()):
            model.banned.remove(player := rng.choice(banned))
            await api.UnbanPlayer(player_id=player)
        case "merge" if player != other:
            model.merge(player, other)
            await api.MergePlayers(from_player_id=player, into_player_id=other)
        case "erase" if len(model.erased) < 2:
            model.erase(player)
            await api.ErasePlayer(player_id=player)


@pytest.mark.parametrize("seed", range(12))
@long_unless(lambda kind, seed: (kind, seed) == ("embedded", 2))
async def test_every_board_is_what_all_the_events_give(shared_site, monkeypatch, seed):
    site, model = shared_site, Model(random.Random(seed), seed)
    monkeypatch.setattr(partition_rows, "EVENTS_PER_STEP", 8 if seed % 3 else 40)
    for module, name in (pruning, "EVENTS_PER_FILE"), (event_files, "_ROWS_PER_READ"):
        monkeypatch.setattr(module, name, 7)
    monkeypatch.setattr(pruning, "_EVENTS_PER_STEP", 3)
    monkeypatch.setattr(pruning, "_FILES_PER_COMPACTION", 3)
    monkeypatch.setattr(restoring, "_EVENTS_PER_READ", 5)
    monkeypatch.setattr("coordinator.leader.freezing._READERS_MOVE_ON_SECONDS", 0)
    rules = {"grouping": "GROUPING_BESIDE_GLOBAL", "group_totals": True}
    board = await site.api.create(
        operator=f"OPERATOR_{model.operator}",
        periods=["PERIOD_ALL_TIME", "PERIOD_DAILY"],
        regions=model.regions,
        region_rule="REGION_RULE_HOME" if model.has_homes else None,
        keep_events=timedelta(hours=model.rng.choice([2, 20])),
        **rules if model.has_clans else {"partitions": 3},
    )
    model.profiles = {one: model.rng.choice(["", *REGIONS]) for one in model.ids}
    await site.api.PutProfiles(
        profiles=[{"player_id": one, "region": region} for one, region in model.profiles.items()]
    )
    for day in range(3):
        for hour in 13, 22:
            await site.move_clock(START + day * DAY_US + hour * HOUR_US)
            await site.let_the_leader_work()
            await play(site, board, model)
            for _ in range(4):
                await meddle(board, model)
        if day == 1:
            model.regions = REGIONS
            update = {"id": board.name, "regions": REGIONS}
            await site.api.UpdateLeaderboard(leaderboard=update, update_mask={"paths": ["regions"]})
            await site.let_the_leader_work()
            await site.router.following.take_in_heads()
        await compare(board, model)
        await site.move_clock(START + (day + 1) * DAY_US + HOUR_US)
        await site.let_the_leader_work()
        model.freeze()
    assert await rows_in(site.ledger, "event_files")
    for listed in (await site.api.ListBoards(leaderboard=board.name)).boards:
        one = board.of(listed.ref.period, listed.ref.region)
        assert await one.problems() == []
        if listed.ref.period == name_of(0):
            await one.rebuild()
    await compare(board, model)
