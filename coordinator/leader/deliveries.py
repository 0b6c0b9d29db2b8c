"""Pushes notices to webhooks. Each webhook has a task of its own, so a slow one waits alone."""

from collections import defaultdict

from coordinator import webhooks
from coordinator.backends import Backends
from rankband import metrics
from rankband.clock import SECOND_US
from rankband.ledger.results.webhooks import Failure
from rankband.model.notices import Webhook
from rankband.tasks import Tasks

_AT_A_TIME = 16
_MINUTE, _HOUR = 60, 3_600
# After each failure. They add up to five days.
_PAUSE_SECONDS = 5, 30, 2 * _MINUTE, 10 * _MINUTE, 30 * _MINUTE, _HOUR, 2 * _HOUR, *[4 * _HOUR] * 29


class Deliveries:
    def __init__(self, backends: Backends, tasks: Tasks) -> None:
        self._store, self._clock, self._tasks = backends.ledger.webhooks, backends.clock, tasks
        self.busy: set[str] = set()
        # Of all webhooks together at the last count, by state.
        self.undelivered: dict[str, int] = {}

    async def start_due(self) -> None:
        for webhook in await self._store.with_work(self._clock()):
            if webhook.id not in self.busy:
                self.busy.add(webhook.id)
                self._tasks.start(f"delivering to webhook {webhook.id}", self._deliver(webhook))

    async def count(self) -> None:
        undelivered = (await self._store.undelivered()).values()
        self.undelivered = {
            "waiting": sum(one.waiting - one.failing for one in undelivered),
            "failing": sum(one.failing for one in undelivered),
            "given_up": sum(one.given_up for one in undelivered),
        }

    async def _deliver(self, webhook: Webhook) -> None:
        """The outcome is recorded after the post, so a crash between them posts it again."""
        try:
            while due := await self._store.due(webhook, self._clock(), _AT_A_TIME):
                outcomes: dict[Failure | None, list[int]] = defaultdict(list)
                outcomes[None] = [one.notice.number for one in due if not one.notice.leaderboard]
                due = [one for one in due if one.notice.leaderboard]
                messages = [webhooks.message_of(one.notice) for one in due]
                problems, now = await webhooks.post(webhook, messages), self._clock()
                for (attempts, notice), problem in zip(due, problems, strict=True):
                    failure = Failure(_next_attempt(attempts, now), problem) if problem else None
                    outcomes[failure].append(notice.number)
                    metrics.deliveries.labels("failed" if problem else "taken").inc()
                await self._store.record(webhook, outcomes)
        finally:
            self.busy.discard(webhook.id)


def _next_attempt(earlier_failures: int, now: int) -> int | None:
    pauses = _PAUSE_SECONDS[earlier_failures:]
    return now + pauses[0] * SECOND_US if pauses else None
