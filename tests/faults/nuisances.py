"""The heaviest calls and jobs. As a program, it does the one that each line of its input names."""

import asyncio
import sys
import time
from contextlib import suppress

import grpc

from faults.deployments import KEY
from support.harness import Board, connected, event, eventually

JOB_SECONDS = 600
_EVENTS_PER_LEADERBOARD = 500


class Nuisances:
    """The heavy player has `events` events, and another is on a leaderboard for every 500."""

    def __init__(self, api, events):
        self.api, self.events, self.veteran = api, events, None

    async def set_up(self):
        self.loud = await self.api.create(
            id="nuisance", public=True, partitions=2, periods=["PERIOD_ALL_TIME", "PERIOD_DAILY"]
        )
        await self.loud.submit_all([event(f"p{n}", 1, metadata="x" * 200) for n in range(2_000)])
        await self.add_heavy_player()

    async def add_heavy_player(self):
        if not (await self.loud.history("heavy", limit=1)).events:
            for first in range(0, self.events, 5_000):
                some = range(self.events)[first : first + 5_000]
                await self.loud.submit_all([event("heavy", 1, metadata="x" * 50) for _ in some])

    async def fill_season(self):
        if not (await Board(self.api, "broad", period="season").top()).entries:
            await self.submit_batches()

    async def add_wide_player(self):
        for number in range(self.events // _EVENTS_PER_LEADERBOARD):
            await (await self.api.create(id=f"small-{number}")).submit("wide", 1)

    async def add_names(self):
        profiles = [{"player_id": f"named-{n}", "display_name": "Kim"} for n in range(2_000)]
        await self.api.PutProfiles(profiles=profiles)

    async def add_veteran(self):
        """Another heavy player, whose events are old and still in the ledger."""
        if self.veteran and (await self.aged.history(self.veteran, limit=1)).events:
            return
        self.veteran, at = f"veteran-{time.time_ns()}", int((time.time() - 86_400) * 10**6)
        self.aged = await self.api.create(
            id=self.veteran, partitions=2, regions=["a", "b"], region_rule="REGION_RULE_HOME"
        )
        for first in range(0, self.events, 5_000):
            some = range(self.events)[first : first + 5_000]
            await self.aged.submit_all([event(self.veteran, 1, at=at) for _ in some])

    async def add_pruned_veteran(self):
        if not (self.veteran and (await self.aged.rank(self.veteran)).HasField("entry")):
            await self.add_veteran()
            await self.prune()

    async def refuse_an_admin_call(self):
        """a delete that is refused"""
        with suppress(grpc.aio.AioRpcError):
            await self.api.DeleteLeaderboard(leaderboard=self.loud.name)
        assert (await self.loud.rank("heavy")).entry.score == self.events

    async def read_history(self):
        """20 pages of the heavy player's history at once"""
        pages = await asyncio.gather(*(self.loud.history("heavy") for _ in range(20)))
        assert all(len(page.events) == 100 for page in pages)

    async def read_metadata(self):
        """100 tops of 1,000 with metadata, 20 of them keyless, while the heavy player plays"""
        boards = [self.loud.through(self.api.with_key(None))] * 20 + [self.loud] * 80
        tops = asyncio.gather(*(one.top(limit=1_000, include_metadata=True) for one in boards))
        while not tops.done():
            await self.loud.submit("heavy", 1)
        assert all(entry.match_id for top in await tops for entry in top.entries[:3])

    async def read_tops(self):
        """keyless tops of every length at once"""
        board, lengths = self.loud.through(self.api.with_key(None)), range(1, 1_001, 4)
        tops = await asyncio.gather(*(board.top(limit=length) for length in lengths))
        assert [len(top.entries) for top in tops] == list(lengths)

    async def submit_batches(self):
        """batches of 5,000 events that each count on ten boards"""
        kinds = [f"PERIOD_{one}" for one in ("ALL_TIME", "DAILY", "WEEKLY", "MONTHLY", "SEASON")]
        rules = {"periods": kinds, "regions": ["eu"], "grace": {"seconds": 0}, "public": True}
        board = await self.api.create(id="broad", **rules)
        players = range(self.events // 4)
        for first in players[::5_000]:
            some = [event(f"p{n}", n, region="eu") for n in players[first : first + 5_000]]
            reply = await board.submit_all(some)
            assert reply.accepted == len(some), (reply.duplicates, reply.failures[:1])

    async def export(self):
        """four exports of those boards at once"""

        async def count(api):
            replies = api.ExportBoard(board={"leaderboard": "broad"})
            return sum([len(reply.entries) async for reply in replies])

        apis = [self.api, self.api.with_key(None)] * 2
        assert await asyncio.gather(*map(count, apis)) == [self.events // 4] * 4

    async def rebalance(self):
        """rebalances of all ten at once, while the leader makes its own"""
        listed = (await self.api.ListBoards(leaderboard="broad")).boards
        await asyncio.gather(*(self.api.Rebalance(board=b.ref, bands=6, now=True) for b in listed))

    async def freeze(self):
        """the end of their season, and its freeze"""
        board = Board(self.api, "broad")
        season = (await board.of("season").top()).board.ref.period
        await self.api.Rollover(leaderboard=board.name, period=season)

        async def is_frozen():
            await asyncio.sleep(0.2)
            return (await board.states())[season] == "FROZEN"

        await eventually(is_frozen, JOB_SECONDS)

    async def void(self):
        """a void of one of their events"""
        before = (await self.loud.submit("heavy", 7, match=(match := f"{time.time()}"))).results[0]
        await self.api.VoidScore(leaderboard=self.loud.name, player_id="heavy", match_id=match)
        assert (await self.loud.rank("heavy")).entry.score == before.score - 7

    async def ban(self):
        """their ban and its end"""
        before = (await self.loud.rank("heavy")).entry.score
        await self.api.BanPlayer(player_id="heavy")
        assert not (await self.loud.rank("heavy")).HasField("entry")
        await self.api.UnbanPlayer(player_id="heavy")
        assert (await self.loud.rank("heavy")).entry.score == before

    async def replace_friends(self):
        """lists of friends, half as many as the events, stored and replaced"""
        for name in "ab":
            friends = [f"{name}{n}" for n in range(min(self.events // 40, 5_000))]
            profiles = [{"player_id": f"popular-{n}", "friend_ids": friends} for n in range(20)]
            await self.api.PutProfiles(profiles=profiles)

    async def erase_heavy_player(self):
        """their erasure"""
        await self.api.ErasePlayer(player_id="heavy")
        assert not (await self.loud.history("heavy")).events

    async def erase_wide_player(self):
        """the erasure of the player who is on many leaderboards"""
        await self.api.ErasePlayer(player_id="wide")

    async def search_names(self):
        """20 keyless searches for a name that 2,000 players have"""
        find = self.api.with_key(None).FindPlayers
        pages = await asyncio.gather(*(find(board=self.loud.ref, name="kim") for _ in range(20)))
        assert all(page.next_page_token for page in pages)

    async def move_home(self):
        """a heavy player's moves between home regions"""
        for region in "ab":
            await self.api.PutProfiles(profiles=[{"player_id": self.veteran, "region": region}])
        assert await self.aged.of("", "b").listing() == [(self.veteran, 1, self.events)]

    async def prune(self):
        """the pruning of their events"""
        rules = {"id": self.aged.name, "keep_events": {"seconds": 3_600}}
        await self.api.UpdateLeaderboard(leaderboard=rules, update_mask={"paths": ["keep_events"]})

        async def is_pruned():
            await asyncio.sleep(1)
            return not (await self.aged.history(self.veteran, limit=1)).events

        await eventually(is_pruned, JOB_SECONDS)

    async def merge(self):
        """their merge, which first puts those events back"""
        account = f"{self.veteran}-account"
        await self.api.MergePlayers(from_player_id=self.veteran, into_player_id=account)
        assert await self.aged.listing() == [(account, 1, self.events)]


# Each with what must be done before it.
STEPS = [
    (Nuisances.refuse_an_admin_call, None),
    (Nuisances.read_history, None),
    (Nuisances.read_metadata, None),
    (Nuisances.read_tops, None),
    (Nuisances.submit_batches, None),
    (Nuisances.export, None),
    (Nuisances.rebalance, None),
    (Nuisances.freeze, Nuisances.fill_season),
    (Nuisances.void, None),
    (Nuisances.ban, None),
    (Nuisances.replace_friends, None),
    (Nuisances.erase_heavy_player, Nuisances.add_heavy_player),
    (Nuisances.erase_wide_player, Nuisances.add_wide_player),
    (Nuisances.search_names, Nuisances.add_names),
    (Nuisances.move_home, Nuisances.add_veteran),
    (Nuisances.prune, Nuisances.add_veteran),
    (Nuisances.merge, Nuisances.add_pruned_veteran),
]


async def main(port, events):
    async with connected(port, KEY, patience=JOB_SECONDS) as api:
        nuisances = Nuisances(api, events)
        while name := await asyncio.to_thread(sys.stdin.readline):
            await getattr(nuisances, name.strip())()
            print("done", flush=True)


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
