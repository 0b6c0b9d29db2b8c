"""Guests who sign in and players who move, on a leaderboard that prunes its events as it goes."""

import time
from collections import Counter, defaultdict

from rankband.v1 import admin_pb2 as admin
from rankband.v1 import leaderboard_pb2 as pb

NAME = "accounts"
_REGIONS = ["east", "west"]
_ACCOUNTS, _GUESTS_EACH = 10, 90
# Events come nearly as old as the leaderboard takes them, so that a short run prunes some.
_KEEP_SECONDS, _AGE_SECONDS = 60, 50


class Accounts:
    def __init__(self, clients):
        self._clients, self._complain = clients, clients.history.complain
        # Guests below this number have been asked to merge, and those in the set got no reply.
        self._merged, self._merges_in_doubt = 0, set()
        # By match: the id that it was sent under, and its points.
        self._sent, self._acknowledged = {}, set()
        self._voided, self._voids_in_doubt = set(), set()

    async def set_up(self):
        rules = admin.Leaderboard(id=NAME, partitions=2, regions=_REGIONS)
        rules.region_rule = admin.REGION_RULE_HOME
        rules.keep_events.FromSeconds(_KEEP_SECONDS)
        await self._clients.ask(admin.CreateLeaderboardRequest(leaderboard=rules))

    async def play(self, rng):
        request = pb.SubmitScoresRequest(leaderboard=NAME)
        for _ in range(6):
            guest = f"guest-{max(self._merged + rng.randint(-3, 3), 0)}"
            player, match = rng.choice([guest, _account_of(guest)]), str(len(self._sent))
            self._sent[match] = player, (points := rng.randint(1, 9))
            event = request.events.add(player_id=player, match_id=match, points=points)
            event.played_at.FromSeconds(int(time.time()) - _AGE_SECONDS)
        for _ in range(1 + (rng.random() < 0.3)):
            reply = await self._call(rng, request)
            # One that has waited too long is beyond the horizon, whether or not it was recorded.
            failed = {one.index for one in reply.failures}
            matches = (one.match_id for at, one in enumerate(request.events) if at not in failed)
            self._acknowledged.update(matches)

    async def sign_in(self, rng):
        if self._merged < _ACCOUNTS * _GUESTS_EACH:
            self._merges_in_doubt.add(guest := f"guest-{self._merged}")
            self._merged += 1
            await self._call(rng, _merge(guest))
            self._merges_in_doubt.discard(guest)

    async def move(self, rng):
        profile = {
            "player_id": f"account-{rng.randrange(_ACCOUNTS)}",
            "region": rng.choice(_REGIONS),
        }
        await self._call(rng, pb.PutProfilesRequest(profiles=[profile]))

    async def void(self, rng):
        own = [one for one in sorted(self._acknowledged) if self._sent[one][0][0] == "a"]
        if own:
            self._voided.add(match := rng.choice(own))
            self._voids_in_doubt.add(match)
            await self._call(rng, self._void(match))
            self._voids_in_doubt.discard(match)

    async def resolve_doubts(self):
        for request in *map(_merge, self._merges_in_doubt), *map(self._void, self._voids_in_doubt):
            await self._clients.ask(request)

    async def check(self):
        """Each acknowledged event is held once, by the right player, and the boards add them up."""
        ask, expected, scores = self._clients.ask, defaultdict(set), Counter()
        for match, (player, _) in self._sent.items():
            is_merged = player[0] == "a" or int(player.partition("-")[2]) < self._merged
            expected[_account_of(player) if is_merged else player].add(match)
        for player, sent in expected.items():
            history = await ask(
                pb.GetHistoryRequest(leaderboard=NAME, player_id=player, limit=1000)
            )
            held = await self._events_of(player)
            if len(held) < 1000:
                self._clients.history.pruned += len(held) - len(history.events)
            matches = [one.match_id for one in held]
            if (
                len({*matches}) < len(matches)
                or not sent & self._acknowledged <= {*matches} <= sent
            ):
                self._complain(f"{NAME}: {player} does not hold each of their events once")
                continue
            scores[player] = sum(self._sent[one][1] for one in {*matches} - self._voided)
        profiles = (await ask(pb.GetProfilesRequest(player_ids=list(scores)))).profiles
        for region in "", *_REGIONS:
            board = pb.BoardRef(leaderboard=NAME, region=region)
            entries = (await ask(pb.GetTopRequest(board=board, limit=1000))).entries
            there = (
                {one.player_id for one in profiles if one.region == region} if region else scores
            )
            wanted = {player: scores[player] for player in there if scores[player]}
            if {one.player_id: one.score for one in entries} != wanted:
                self._complain(f"{NAME}/{region or 'all'} is not what was played")

    async def _events_of(self, player):
        request, events = admin.ExportPlayerRequest(player_id=player), []
        while True:
            reply = await self._clients.ask(request)
            events += (one for played in reply.leaderboards for one in played.events)
            if not reply.next_page_token:
                return events
            request.page_token = reply.next_page_token

    def _void(self, match):
        player, _ = self._sent[match]
        return admin.VoidScoreRequest(leaderboard=NAME, player_id=player, match_id=match)

    def _call(self, rng, request):
        return self._clients.call(rng.choice(list(self._clients.channels)), request, 5)


def _account_of(player):
    return f"account-{int(player.partition('-')[2]) % _ACCOUNTS}"


def _merge(guest):
    return admin.MergePlayersRequest(from_player_id=guest, into_player_id=_account_of(guest))
