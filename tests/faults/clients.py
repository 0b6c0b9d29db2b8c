"""Game servers, frontends and operators. They record all that they send and see."""

import asyncio
import itertools
import math
import random
from contextlib import suppress
from functools import partial

import grpc

from rankband.client.wire import CALLS, headers_for
from rankband.v1 import admin_pb2 as admin
from rankband.v1 import leaderboard_pb2 as pb

from faults.accounts import Accounts
from faults.deployments import KEY
from faults.history import ALL_TIME, NEVER, Sighting, ends_of, said_by
from faults.league import League
from faults.prizes import Payer

# The calm one changes so little that the model leaves its replies next to no room.
# On "seasonal", everyone is one group among small ones. On "clans", the model's players are groups.
PLAYERS = {"busy": 20_000, "seasonal": 2_000, "calm": 60, "clans": 60}
WITH_SEASONS = "seasonal", "calm", "clans"
_GROUP_RULES = {
    "seasonal": {"grouping": "GROUPING_BESIDE_GLOBAL"},
    "clans": {"grouping": "GROUPING_ONLY", "group_totals": True, "partitions": 1},
}
_OUTAGES = "UNAVAILABLE", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED", "CANCELLED"
_OPTIONS = [(f"grpc.{which}_reconnect_backoff_ms", 100) for which in ("initial", "min", "max")] + [
    ("grpc.enable_http_proxy", 0)
]
_WAITING_REBALANCES = 5
_BULK_EVENTS = 400


class Failed(Exception):
    """The call may or may not have been applied."""


class Clients:
    def __init__(self, site, history):
        self.site, self.history = site, history
        self.channels = {
            router.name: grpc.aio.insecure_channel(address, _OPTIONS)
            for router, address in zip(site.routers, site.addresses, strict=True)
        }
        self.seasons = dict.fromkeys(WITH_SEASONS, 1)
        # Sent and not acknowledged: the events of each call, and voids.
        self.in_doubt, self.voids_in_doubt = set(), set()
        self._streams = itertools.count()
        self.league, self.payer, self.accounts = League(self), Payer(self), Accounts(self)

    def new_random(self):
        return random.Random(f"{self.history.seed} client {next(self._streams)}")

    async def close(self):
        for channel in self.channels.values():
            await channel.close()

    async def call(self, router, request, seconds=2.0, refusals=()):
        name, path, encode, decode = CALLS[type(request)]
        send, status = self.channels[router].unary_unary(path, encode, decode), "OK"
        try:
            return await send(request, metadata=headers_for(KEY), timeout=seconds)
        except grpc.aio.AioRpcError as error:
            if (status := error.code().name) not in (*_OUTAGES, *refusals):
                self.history.complain(f"{name} by {router}: {status}: {error.details()}")
            raise Failed(error.details()) from None
        finally:
            self.history.calls[name, status] += 1

    async def insist(self, attempt):
        routers = itertools.cycle(self.channels)
        while True:
            with suppress(Failed):
                return await attempt(next(routers))
            await asyncio.sleep(0.1)

    def ask(self, request, seconds=20):
        return self.insist(lambda router: self.call(router, request, seconds))

    async def set_up(self):
        rng = self.new_random()
        await self.payer.set_up()
        for name, players in PLAYERS.items():
            rules = admin.Leaderboard(id=name, partitions=2, periods=[admin.PERIOD_ALL_TIME])
            rules.MergeFrom(admin.Leaderboard(**_GROUP_RULES.get(name, {})))
            if name in WITH_SEASONS:
                rules.periods.append(admin.PERIOD_SEASON)
                rules.grace.FromSeconds(1)
            await self.ask(admin.CreateLeaderboardRequest(leaderboard=rules))
            for first in range(0, players, 1000):
                some = range(players)[first : first + 1000]
                points = [1 + int(rng.lognormvariate(5, 1.5)) for _ in some]
                self.in_doubt.add((name, self.history.events[name].add(some, points, 0)))
            await self.resolve_doubts()
            board = pb.BoardRef(leaderboard=name)
            await self.ask(admin.RebalanceRequest(board=board, bands=8, now=True))
        await self.league.set_up()
        await self.accounts.set_up()
        self.history.filled_at = self.history.now()

    def everyone(self, events_per_second):
        """Coroutines that run until they are cancelled."""
        bulk_pause = 3 * _BULK_EVENTS / events_per_second
        duties = [
            *[(lambda rng: self.play(rng, "busy", _BULK_EVENTS), bulk_pause)] * 3,
            *[(lambda rng: self.play(rng, "seasonal", 10), 0.2)] * 2,
            *[(lambda rng: self.play(rng, rng.choice(list(PLAYERS)), 1), 0.15)] * 3,
            # Each stays with one router, so that a silent one does not hold them all up.
            *[(partial(self.look, router), 0.08) for router in self.channels] * 3,
            (self.rebalance, 2),
            (self.roll_over, 8),
            (self.void, 1.5),
            (self.league.play, 0.4),
            (self.league.roll_over, 10),
            (self.payer.follow, 1),
            (self.accounts.play, 1),
            (self.accounts.sign_in, 5),
            (self.accounts.move, 5),
            (self.accounts.void, 10),
            *[(self.drain, 10)] * self.site.is_cluster,
        ]
        return [self._repeat(self.new_random(), *duty) for duty in duties]

    async def _repeat(self, rng, duty, pause):
        due = self.history.now()
        while True:
            # It catches up after an outage, though not for ever.
            due = max(due + rng.expovariate(1 / pause), self.history.now() - 20 * min(pause, 0.3))
            await asyncio.sleep(due - self.history.now())
            with suppress(Failed):
                await duty(rng)

    def _router(self, rng):
        return rng.choice(list(self.channels))

    async def play(self, rng, name, count):
        events = self.history.events[name]
        # Some players are far keener than others.
        players = [int(events.players * rng.random() ** 2) for _ in range(count)]
        points = rng.choices((1, 1, 1, 2, 3, 8, 40), k=count)
        numbers = events.add(players, points, self.history.now())
        self.in_doubt.add((name, numbers))
        firsts = []
        while (name, numbers) in self.in_doubt:
            # Now and then through two routers at once.
            attempts = range(1 + (rng.random() < 0.1))
            sending = (self._submit(self._router(rng), name, numbers) for _ in attempts)
            for outcome in await asyncio.gather(*sending, return_exceptions=True):
                if isinstance(outcome, int):
                    firsts.append(outcome)
                elif not isinstance(outcome, Failed):
                    raise outcome
            if not firsts:
                if rng.random() < 0.01:
                    return
                await asyncio.sleep(0.1)
        if sum(firsts) > count:
            self.history.complain(f"{name}: events of {numbers} were accepted twice")
        if count == 1:
            await self._rank(self._router(rng), ranking_of(name), players[0], 0)
        if rng.random() < 0.1:
            await self._submit(self._router(rng), name, numbers)

    async def _submit(self, router, name, numbers):
        """Gives how many were new to the service."""
        history, events = self.history, self.history.events[name]
        batch = pb.SubmitScoresRequest(leaderboard=name, return_results=name in WITH_SEASONS)
        for n in numbers:
            batch.events.add(**self._named(name, n), match_id=str(n), points=events.points[n])
        began, was_acked = history.now(), events.acked[numbers[0]] < NEVER
        if len(numbers) == 1:
            one = pb.SubmitScoreRequest(leaderboard=name, event=batch.events[0])
            results = [await self.call(router, one)]
            accepted = int(not results[0].duplicate)
        else:
            reply = await self.call(router, batch)
            results, accepted = reply.results, reply.accepted
            if reply.failures:
                history.complain(f"{name}: {reply.failures[0].message}")
        ended = history.now()
        if was_acked and accepted:
            history.complain(f"{name}: acknowledged events of {numbers} were accepted again")
        for n in () if events.acked[numbers[0]] < NEVER else numbers:
            events.acked[n] = ended
        self.in_doubt.discard((name, numbers))
        for n, result in zip(numbers, results, strict=False):
            for on_board in result.results:
                season = season_of(on_board.board)
                if on_board.too_late or (season and events.season[n] not in (ALL_TIME, season)):
                    history.complain(f"{name}: event {n} has lost its season")
                events.season[n] = season or events.season[n]
                if on_board.score and not on_board.board.group and n == numbers[0]:
                    entries = [(events.player[n], on_board.score, on_board.rank)]
                    seen = Sighting("Submit", router, name, season, began, ended, entries)
                    history.sightings.append(seen)
        return accepted

    def _named(self, name, number):
        """An event's player and groups."""
        player = f"p{self.history.events[name].player[number]}"
        if name == "clans":
            return {"player_id": f"member-{number % 97}", "groups": [player]}
        return {"player_id": player, "groups": [f"g{number % 300}"] * (name == "seasonal")}

    async def look(self, router, rng):
        board = self._some_board(rng, earlier_too=True)
        players = range(PLAYERS[board.leaderboard])
        if (kind := rng.randrange(7)) < 2:
            await self._rank(router, board, rng.choice(players), neighbors=4 * kind)
        elif kind == 2:
            await self.ranks(router, board, rng.sample(players, 10))
        elif kind == 3:
            await self.page(router, pb.GetTopRequest(board=board))
        elif kind == 4:
            await self._friends(router, board, rng.sample(players, 30))
        elif kind == 5:
            request = pb.GetDistributionRequest(board=board)
            began, reply = self.history.now(), await self.call(router, request)
            self._note(router, began, request, reply, "GetDistribution", [])
        else:
            request = pb.GetTopRequest(board=board, offset=rng.choice(players), limit=20)
            if token := (await self.page(router, request)).next_page_token:
                request = pb.GetTopRequest(board=board, page_token=token, limit=20)
                request.board.period = ""
                await self.page(self._router(rng), request)

    def _some_board(self, rng, earlier_too=False):
        name = rng.choice(list(PLAYERS))
        periods = ["all"]
        if latest := self.seasons.get(name):
            earlier = latest - int(math.log2(rng.random()) * -2)
            periods += ["season", f"season-{max(earlier, 1)}"][: 1 + earlier_too]
        return ranking_of(name, rng.choice(periods))

    async def _rank(self, router, board, player, neighbors):
        request = pb.GetRankRequest(board=board, player_id=f"p{player}", neighbors=neighbors)
        began, reply = self.history.now(), await self.call(router, request)
        note = partial(self._note, router, began, request, reply)
        entries = [reply.entry] * reply.HasField("entry")
        note("GetRank", entries, unranked=[] if entries else [player])
        if entries and neighbors:
            note("window", reply.window, page=ends_of(reply))
        self._expect(request, entries == [] or reply.entry.player_id == request.player_id)
        self._expect(request, not (entries and neighbors) or reply.entry in reply.window)

    async def ranks(self, router, board, players):
        request = pb.GetRanksRequest(board=board, player_ids=[f"p{one}" for one in players])
        began, reply = self.history.now(), await self.call(router, request)
        unranked = [int(one[1:]) for one in reply.unranked_player_ids]
        self._note(router, began, request, reply, "GetRanks", reply.entries, unranked=unranked)
        answered = [*(one.player_id for one in reply.entries), *reply.unranked_player_ids]
        self._expect(request, sorted(answered) == sorted(request.player_ids))

    async def _friends(self, router, board, players):
        own, *friends = (f"p{one}" for one in players)
        request = pb.GetFriendsBoardRequest(board=board, player_id=own, friend_ids=friends)
        began, reply = self.history.now(), await self.call(router, request)
        entries = [friend.entry for friend in reply.friends]
        unranked = [int(one[1:]) for one in reply.unranked_player_ids]
        self._note(router, began, request, reply, "GetFriendsBoard", entries, unranked=unranked)
        among = [1 + sum(other.score > one.score for other in entries) for one in entries]
        self._expect(request, among == [friend.rank_among_friends for friend in reply.friends])
        self._expect(request, len(entries) + len(unranked) == len(players))

    async def page(self, router, request):
        # A void may have made a new revision since the page before.
        began, reply = self.history.now(), await self.call(router, request, refusals=["ABORTED"])
        # Beyond the end there is nobody.
        beyond = request.page_token or request.offset >= reply.board.total_players
        page = ends_of(reply) if reply.entries or not beyond else None
        self._note(router, began, request, reply, "GetTop", reply.entries, page=page)
        self._expect(request, request.page_token or request.offset or not reply.previous_page_token)
        return reply

    def _note(self, router, began, request, reply, call, entries, **more):
        history, asked, info = self.history, request.board, reply.board
        self._expect(request, asked.leaderboard == info.ref.leaderboard)
        self._expect(request, info.ref.period.startswith(asked.period))
        if info.stale:
            as_of = info.as_of.ToMicroseconds() / 1e6 - history.began_at
            # Only a cluster's clock is left alone.
            more["stale_since"] = as_of if self.site.is_cluster else history.filled_at + 1
        where = call, router, asked.leaderboard, season_of(info.ref), began, history.now()
        history.sightings.append(Sighting(*where, **said_by(reply, entries), **more))

    def _expect(self, request, fits):
        if not fits:
            self.history.complain(f"a reply is not about what was asked: {str(request)!r}")

    async def rebalance(self, rng):
        # As an operator would, or those that timed out would pile up faster than they are done.
        listed = await self.call(self._router(rng), admin.ListJobsRequest())
        for job in [job for job in listed.jobs if job.kind == "rebalance"][:-_WAITING_REBALANCES]:
            cancel = admin.CancelJobRequest(id=job.id)
            await self.call(self._router(rng), cancel, refusals=["NOT_FOUND"])
        board, bands = self._some_board(rng), rng.randint(2, 12)
        request = admin.RebalanceRequest(board=board, bands=bands, now=True)
        # The season may have frozen meanwhile, or a node have no room.
        await self.call(self._router(rng), request, 5, ["FAILED_PRECONDITION", "ABORTED"])

    async def roll_over(self, rng):
        name = rng.choice(WITH_SEASONS)
        request = admin.RolloverRequest(leaderboard=name, period=f"season-{self.seasons[name]}")
        period = (await self.call(self._router(rng), request, 5)).current_period
        self.seasons[name] = max(self.seasons[name], season_of(pb.BoardRef(period=period)))

    async def void(self, rng):
        events = self.history.events[name := rng.choice(list(PLAYERS))]
        # Not a player's first, so that everyone stays on the all-time board.
        if recent := range(events.players, len(events.player))[-events.players :]:
            number = rng.choice(recent)
            if events.acked[number] < NEVER and number not in events.voids:
                events.voids[number] = [self.history.now(), NEVER]
                self.voids_in_doubt.add((name, number))
                await self.insist(lambda router: self._void(router, name, number))

    async def _void(self, router, name, number):
        events = self.history.events[name]
        player = self._named(name, number)["player_id"]
        request = admin.VoidScoreRequest(leaderboard=name, player_id=player, match_id=str(number))
        await self.call(router, request, 10)
        events.voids[number][1] = self.history.now()
        self.voids_in_doubt.discard((name, number))

    async def drain(self, rng):
        node, refusals = rng.choice(self.site.nodes), ["FAILED_PRECONDITION"]
        with suppress(Failed):
            await self.call(self._router(rng), admin.DrainNodeRequest(name=node.name), 5, refusals)
        await asyncio.sleep(rng.uniform(1, 4))
        back = admin.AddNodeRequest(name=node.name, address=self.site.address_of(node))
        await self.insist(lambda router: self.call(router, back, 5, refusals))

    async def resolve_doubts(self):
        """Sends again whatever was not acknowledged, so that the model knows every score."""
        for doubts, send in ((self.in_doubt, self._submit), (self.voids_in_doubt, self._void)):
            for doubt in list(doubts):
                await self.insist(lambda router, send=send, doubt=doubt: send(router, *doubt))


def ranking_of(name, period=""):
    """The one that the model knows."""
    return pb.BoardRef(leaderboard=name, period=period, group_totals=name == "clans")


def season_of(board):
    return ALL_TIME if board.period == "all" else int(board.period.removeprefix("season-"))
