"""What is posted to a webhook, by the Standard Webhooks specification."""

import asyncio
import base64
import json
import secrets
from collections.abc import Sequence
from importlib import import_module

from google.protobuf.json_format import MessageToDict

from rankband.clock import to_datetime
from rankband.model.notices import Message, Notice, Webhook


def new_secret() -> str:
    return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()


def message_of(notice: Notice) -> Message:
    fields = MessageToDict(
        notice.described(),
        always_print_fields_with_no_presence=True,
        preserving_proto_field_name=True,
    )
    kind = "board.revised" if notice.revision else "board.frozen"
    return _message(notice.id, kind, notice.made_at, fields)


def trial_message(now: int) -> Message:
    return _message(secrets.token_hex(16), "webhook.test", now, {})


async def check_url(text: str) -> None:
    await _import_receivers()
    from coordinator import receivers

    receivers.check_url(text)


async def post(webhook: Webhook, messages: Sequence[Message]) -> list[str]:
    """All at once. Gives what went wrong with each, or nothing for one that was taken."""
    await _import_receivers()
    from coordinator import receivers

    return await receivers.post(webhook, messages)


async def _import_receivers() -> None:
    """Most processes never need it, and in the others, calls must not wait for it."""
    await asyncio.to_thread(import_module, "coordinator.receivers")


def _message(id: str, kind: str, made_at: int, data: dict[str, object]) -> Message:
    body = {"type": kind, "timestamp": to_datetime(made_at).isoformat(), "data": data}
    return Message(id, json.dumps(body).encode())
