"""The methods of AdminService that deal with webhooks. The leader makes the deliveries."""

import secrets

from coordinator import webhooks
from rankband.clock import set_time
from rankband.errors import InvalidArgument
from rankband.ledger.results.webhooks import Undelivered
from rankband.model.notices import Webhook
from rankband.model.rules import check_name
from rankband.v1 import admin_pb2 as pb
from shard_router.admin import AdminCalls


class WebhookAdmin(AdminCalls):
    async def CreateWebhook(self, request: pb.CreateWebhookRequest) -> pb.CreateWebhookResponse:
        await webhooks.check_url(request.url)
        for name in request.leaderboards:
            check_name("leaderboards", name)
        secret, only = webhooks.new_secret(), frozenset(request.leaderboards)
        webhook = Webhook(secrets.token_hex(6), request.url, secret, only, self._clock())
        await self._ledger.webhooks.add(webhook)
        return pb.CreateWebhookResponse(webhook=_describe(webhook, Undelivered()), secret=secret)

    async def ListWebhooks(self, request: pb.ListWebhooksRequest) -> pb.ListWebhooksResponse:
        listed, undelivered = (
            await self._ledger.webhooks.all(),
            await self._ledger.webhooks.undelivered(),
        )
        return pb.ListWebhooksResponse(
            webhooks=[_describe(one, undelivered.get(one.id, Undelivered())) for one in listed]
        )

    async def DeleteWebhook(self, request: pb.DeleteWebhookRequest) -> pb.DeleteWebhookResponse:
        await self._ledger.webhooks.remove(await self._ledger.webhooks.get(request.id))
        return pb.DeleteWebhookResponse()

    async def TestWebhook(self, request: pb.TestWebhookRequest) -> pb.TestWebhookResponse:
        webhook = await self._ledger.webhooks.get(request.id)
        [problem] = await webhooks.post(webhook, [webhooks.trial_message(self._clock())])
        return pb.TestWebhookResponse(problem=problem)

    async def RedeliverNotices(
        self, request: pb.RedeliverNoticesRequest
    ) -> pb.RedeliverNoticesResponse:
        store = self._ledger.webhooks
        if request.notice_id and request.HasField("since"):
            raise InvalidArgument("notice_id and since cannot be used together")
        webhook = await store.get(request.id)
        if request.notice_id:
            check_name("notice_id", request.notice_id)
            queued = await store.redeliver_one(webhook, request.notice_id)
        elif request.HasField("since"):
            queued = await store.redeliver_since(webhook, request.since.ToMicroseconds())
        else:
            queued = await store.redeliver_backlog(webhook)
        return pb.RedeliverNoticesResponse(notices=queued)


def _describe(webhook: Webhook, waiting: Undelivered) -> pb.Webhook:
    described = pb.Webhook(
        id=webhook.id,
        url=webhook.url,
        leaderboards=sorted(webhook.leaderboards),
        waiting=waiting.waiting,
        given_up=waiting.given_up,
        problem=waiting.problem,
    )
    set_time(described.created_at, webhook.created_at)
    return described
