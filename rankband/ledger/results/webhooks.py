"""Webhooks, and their deliveries: the notices that each has yet to take."""

import json
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial
from typing import NamedTuple

from rankband import limits
from rankband.errors import FailedPrecondition, NotFound, quoted
from rankband.ledger.database import Row, Transaction
from rankband.ledger.servers import Servers, delete_in_steps
from rankband.model.access import covers
from rankband.model.notices import Notice, Webhook

_ROWS_PER_STEP = 2_000


class Delivery(NamedTuple):
    # Those that have failed.
    attempts: int
    notice: Notice


class Failure(NamedTuple):
    # None to give up.
    due_at: int | None
    problem: str


class Undelivered(NamedTuple):
    waiting: int = 0
    given_up: int = 0
    # Of those that wait.
    failing: int = 0
    # Why one of them failed.
    problem: str = ""


class WebhookStore:
    def __init__(self, servers: Servers) -> None:
        self._home, self._edit = servers.home, servers.edit

    def add(self, webhook: Webhook) -> Awaitable[None]:
        def edit(tx: Transaction) -> None:
            if len(tx.rows("webhooks")) >= limits.WEBHOOKS:
                raise FailedPrecondition(f"there are {limits.WEBHOOKS} webhooks; delete one first")
            id, url, secret, only, created_at = webhook
            tx.change("insert_webhook", id, url, secret, json.dumps(sorted(only)), created_at)

        return self._edit(edit)

    def all(self) -> Awaitable[list[Webhook]]:
        return self._home.read(lambda tx: list(map(_webhook_from, tx.rows("webhooks"))))

    async def get(self, id: str) -> Webhook:
        if webhook := next((one for one in await self.all() if one.id == id), None):
            return webhook
        raise NotFound(f"there is no webhook with id {quoted(id)}")

    async def remove(self, webhook: Webhook) -> None:
        await self._edit(lambda tx: tx.change("delete_webhook", webhook.id))
        await delete_in_steps(self._home, "delete_deliveries", webhook.id)

    async def undelivered(self) -> dict[str, Undelivered]:
        """By id, for those that have one."""
        found = await self._home.scan(lambda tx: tx.rows("webhook_states"))
        return {id: Undelivered(*state) for id, *state in found}

    async def with_work(self, now: int) -> list[Webhook]:
        found = await self._home.read(lambda tx: tx.rows("webhooks_with_work", now))
        return list(map(_webhook_from, found))

    async def due(self, webhook: Webhook, now: int, limit: int) -> list[Delivery]:
        """A notice of a deleted leaderboard has no name."""
        found = await self._home.read(lambda tx: tx.rows("due_deliveries", webhook.id, now, limit))
        return [Delivery(attempts, Notice(*notice)) for attempts, *notice in found]

    def record(
        self, webhook: Webhook, outcomes: Mapping[Failure | None, list[int]]
    ) -> Awaitable[None]:
        """Each with its notices' numbers. None is for those that are done with."""

        def write(tx: Transaction) -> None:
            for failure, numbers in outcomes.items():
                statement = "postpone_deliveries" if failure else "finish_deliveries"
                tx.change(statement, json.dumps(numbers), webhook.id, *failure or ())

        return self._home.write(write)

    async def redeliver_one(self, webhook: Webhook, notice_id: str) -> int:
        found = await self._home.read(lambda tx: tx.rows("notice_with_id", notice_id))
        if not (numbers := _numbers_for(webhook, found)):
            raise NotFound(f"there is no notice {quoted(notice_id)} for this webhook")
        return await self._queue(webhook, numbers)

    def redeliver_since(self, webhook: Webhook, since: int) -> Awaitable[int]:
        def wanted(rows: list[Row]) -> list[int]:
            return _numbers_for(webhook, [row for row in rows if Notice(*row).made_at >= since])

        # No notice's number is less than its time.
        return self._queue_in_steps(webhook, ("notices_after",), since - 1, wanted)

    def redeliver_backlog(self, webhook: Webhook) -> Awaitable[int]:
        asked = "deliveries_after", webhook.id
        return self._queue_in_steps(webhook, asked, 0, lambda rows: [row[0] for row in rows])

    async def _queue_in_steps(
        self, webhook: Webhook, asked: Row, after: int, wanted: Callable[[list[Row]], list[int]]
    ) -> int:
        def page(after: int, tx: Transaction) -> list[Row]:
            return tx.rows(*asked, after, _ROWS_PER_STEP)

        queued = 0
        while rows := await self._home.scan(partial(page, after)):
            queued, after = queued + await self._queue(webhook, wanted(rows)), rows[-1][0]
        return queued

    def _queue(self, webhook: Webhook, numbers: Collection[int]) -> Awaitable[int]:
        values = json.dumps(list(numbers)), webhook.id, 0
        return self._home.write(lambda tx: tx.change("queue_deliveries", *values))


def queue_for_webhooks(tx: Transaction, leaderboard: str, notice_number: int) -> None:
    webhooks = map(_webhook_from, tx.rows("webhooks"))
    if ids := [one.id for one in webhooks if covers(one.leaderboards, leaderboard)]:
        tx.change("queue_for_webhooks", json.dumps(ids), notice_number)


def _numbers_for(webhook: Webhook, rows: list[Row]) -> list[int]:
    notices = (Notice(*row) for row in rows)
    return [one.number for one in notices if covers(webhook.leaderboards, one.leaderboard)]


def _webhook_from(row: Row) -> Webhook:
    id, url, secret, only, created_at = row
    return Webhook(id, url, secret, frozenset(json.loads(only)), created_at)
