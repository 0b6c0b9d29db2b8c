"""A payer who follows the notices and takes a webhook, and what each must have got by the end."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack

from rankband.v1 import admin_pb2 as admin
from rankband.v1 import leaderboard_pb2 as pb

from support.receiver import receiving

_PATIENCE_SECONDS = 30


class Payer:
    def __init__(self, clients):
        self._clients, self._complain = clients, clients.history.complain
        self._stack, self._cursor = AsyncExitStack(), ""
        # Each notice, and its results as they were first read.
        self.notices, self._results = [], {}

    async def set_up(self):
        self._receiver = await self._stack.enter_async_context(receiving())
        made = await self._clients.ask(admin.CreateWebhookRequest(url=self._receiver.url))
        self._webhook, self._receiver.secret = made.webhook.id, made.secret

    async def follow(self, rng):
        self._receiver.status = rng.choice([200, 200, 200, 500])
        router = rng.choice(list(self._clients.channels))
        self._note(await self._clients.call(router, self._next_page()))
        for notice in [one for one in self.notices if one.id not in self._results][:2]:
            self._results[notice.id] = await self._clients.call(router, _results_of(notice))

    async def mend(self):
        """This only cuts the pauses short. A delivery that was lost would not be among them."""
        self._receiver.status = 200
        await self._clients.ask(admin.RedeliverNoticesRequest(id=self._webhook))

    async def check(self):
        ask = self._clients.ask
        while self._note(await ask(self._next_page())):
            pass
        boards = [
            board
            for rules in (await ask(admin.ListLeaderboardsRequest())).leaderboards
            for board in (await ask(admin.ListBoardsRequest(leaderboard=rules.id))).boards
        ]
        expected = Counter(
            (board.ref.leaderboard, board.ref.period, revision)
            for board in boards
            for revision in range(board.revision + 1)
            if board.state == admin.BOARD_STATE_FROZEN
        )
        found = Counter((n.board.leaderboard, n.board.period, n.revision) for n in self.notices)
        if found != expected:
            self._complain(f"notices: {found - expected} too many, {expected - found} missing")
        for notice in self.notices:
            results = await ask(_results_of(notice))
            if self._results.get(notice.id, results) != results:
                self._complain(f"the results of {notice} have changed")
        await self._check_deliveries()
        await self._stack.aclose()

    async def _check_deliveries(self):
        for _ in range(_PATIENCE_SECONDS):
            if not (lost := {one.id for one in self.notices} - set(self._receiver.ids())):
                return
            await self.mend()
            await asyncio.sleep(1)
        self._complain(f"the webhook never got {len(lost)} notices")

    def _next_page(self):
        return pb.ListNoticesRequest(cursor=self._cursor, limit=3)

    def _note(self, page):
        self.notices += page.notices
        self._cursor = page.cursor
        return page.notices


def _results_of(notice):
    return pb.GetResultsRequest(board=notice.board, revision=notice.revision, limit=200)
