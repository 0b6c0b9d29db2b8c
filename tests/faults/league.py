"""A league that is played across rollovers, and what must be true of it at the end."""

import math
from collections import Counter, defaultdict

from rankband.v1 import admin_pb2 as admin
from rankband.v1 import leaderboard_pb2 as pb

NAME = "league"
_DIVISIONS = ["bronze", "silver", "gold"]
_PLAYERS, _SIZE, _PROMOTE, _DEMOTE = 150, 8, 2, 3
_PARTITIONS = 2


class League:
    def __init__(self, clients):
        self._clients, self._complain = clients, clients.history.complain
        self._season, self._matches = 1, 0
        # Requests that have had no reply, encoded.
        self._in_doubt = set()
        # By match: its player, points, season and cohort, as the first reply gave them.
        self._recorded = {}

    async def set_up(self):
        rules = admin.Leaderboard(id=NAME, partitions=_PARTITIONS, periods=[admin.PERIOD_SEASON])
        rules.grace.FromSeconds(1)
        ladder = {"cohort_size": _SIZE, "promote": _PROMOTE, "demote": _DEMOTE}
        rules.league.CopyFrom(admin.League(divisions=_DIVISIONS, **ladder))
        await self._clients.ask(admin.CreateLeaderboardRequest(leaderboard=rules))

    async def play(self, rng):
        request = pb.SubmitScoresRequest(leaderboard=NAME, return_results=True)
        for player in rng.choices(range(_PLAYERS), k=8):
            self._matches += 1
            points = rng.randint(1, 9)
            request.events.add(player_id=f"p{player}", match_id=str(self._matches), points=points)
        self._in_doubt.add(request.SerializeToString())
        # A retry through another router, whether or not the first call was applied.
        for router in rng.choices(list(self._clients.channels), k=1 + (rng.random() < 0.2)):
            await self._submit(router, request)

    async def roll_over(self, rng):
        request = admin.RolloverRequest(leaderboard=NAME, period=f"season-{self._season}")
        reply = await self._clients.call(rng.choice(list(self._clients.channels)), request, 5)
        self._season = max(self._season, _number_of(reply.current_period))

    async def resolve_doubts(self):
        for request in map(pb.SubmitScoresRequest.FromString, list(self._in_doubt)):
            await self._clients.insist(lambda router, one=request: self._submit(router, one))

    async def check(self):
        """Every score is in the cohort that its reply named, and every seat was earned."""
        expected = defaultdict(Counter)
        for player, points, season, cohort in self._recorded.values():
            expected[season, cohort][player] += points
        earned, listed = (
            Counter(),
            await self._clients.ask(admin.ListBoardsRequest(leaderboard=NAME)),
        )
        for board in sorted((one.ref for one in listed.boards), key=lambda b: _number_of(b.period)):
            for problem in (
                await self._clients.ask(admin.VerifyRequest(board=board), 120)
            ).problems:
                self._complain(f"Verify of {NAME}/{board.period}: {problem}")
            cohorts = (
                await self._clients.ask(pb.ListGroupsRequest(board=board, limit=1000))
            ).groups
            open_ones = Counter(one.division for one in cohorts if one.total_players < _SIZE)
            seated, now_earned = Counter(), {}
            for cohort in cohorts:
                entries = (
                    await self._clients.ask(pb.GetTopRequest(board=cohort.ref, limit=99))
                ).entries
                scores = expected.pop((_number_of(board.period), cohort.ref.group), {})
                level = _DIVISIONS.index(cohort.division)
                if {one.player_id: one.score for one in entries} != scores or len(entries) > _SIZE:
                    self._complain(f"{board.period}/{cohort.ref.group} is not what was played")
                for at, entry in enumerate(entries):
                    if earned[entry.player_id] != level:
                        self._complain(f"{entry.player_id} has not earned {cohort.ref}")
                    seated[entry.player_id] += 1
                    now_earned[entry.player_id] = _next_level(level, at, len(entries))
            if (
                max(seated.values(), default=0) > 1
                or max(open_ones.values(), default=0) > _PARTITIONS
            ):
                self._complain(f"{board.period} seats a player twice, or leaves cohorts unfilled")
            earned = Counter({**earned, **now_earned})
        for season, cohort in expected:
            self._complain(f"the cohort {cohort} of season {season} is lost")

    async def _submit(self, router, request):
        reply = await self._clients.call(router, request)
        self._in_doubt.discard(request.SerializeToString())
        for failure in reply.failures:
            self._complain(f"{NAME}: {failure.message}")
        for event, done in zip(request.events, reply.results, strict=True):
            for board in (result.board for result in done.results):
                said = event.player_id, event.points, _number_of(board.period), board.group
                if self._recorded.setdefault(event.match_id, said) != said:
                    self._complain(f"{NAME}: match {event.match_id} has changed its cohort")


def _number_of(season):
    return int(season.removeprefix("season-"))


def _next_level(level, at, players):
    if at < math.ceil(_PROMOTE * players / _SIZE):
        return min(level + 1, len(_DIVISIONS) - 1)
    return max(level - 1, 0) if at >= players - _DEMOTE * players // _SIZE else level
