"""Writes admin calls to the audit log, and reads it."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from google.protobuf.json_format import Error, MessageToDict

from coordinator.backends import Backends
from rankband import limits
from rankband.clock import set_time
from rankband.errors import InvalidArgument, RankbandError, Unavailable
from rankband.ledger.audit import AuditEntry
from rankband.model.access import ApiKey
from rankband.model.rules import check_at_most
from rankband.v1 import admin_pb2 as pb
from shard_router.auth import leaderboards_in
from shard_router.read.page_tokens import open_token, page_size, seal_token

_REQUEST_BYTES = 64 << 10
_DEFAULT_ENTRIES = 100
_ID_BYTES = 7


def is_audited(action: str, request: Any) -> bool:
    return not (action.startswith(("Get", "List", "Verify")) or getattr(request, "dry_run", False))


async def audited[T](
    backends: Backends, key: ApiKey, action: str, request: Any, act: Callable[[Any], Awaitable[T]]
) -> T:
    entries, outcome = _entries(key, action, request, backends.clock()), ""
    ids = [await backends.ledger.audit.begin(entry) for entry in entries]
    try:
        reply = await act(request)
        outcome = "OK"
        return reply
    except Exception as error:
        outcome = (error if isinstance(error, RankbandError) else RankbandError).status
        raise
    finally:
        with suppress(Unavailable):
            for id in ids if outcome else ():
                await backends.ledger.audit.finish(id, outcome)


async def list_audit(backends: Backends, request: pb.ListAuditRequest) -> pb.ListAuditResponse:
    limit = page_size(request.limit, limits.LIST_ENTRIES, _DEFAULT_ENTRIES)
    before = limits.INT64_MAX
    if request.page_token:
        before = int.from_bytes(open_token(request.page_token, b"audit")[:_ID_BYTES])
    page = await backends.ledger.audit.page(request.player_id.encode(), before, limit + 1)
    reply, ids = pb.ListAuditResponse(), list(page)
    for entry in map(page.__getitem__, ids[:limit]):
        fields = entry._asdict()
        made_at, fields["player_id"] = fields.pop("made_at"), fields.pop("player")
        set_time(reply.entries.add(**fields).time, made_at)
    if len(ids) > limit:
        reply.next_page_token = seal_token(ids[limit - 1].to_bytes(_ID_BYTES), b"audit")
    return reply


def _entries(key: ApiKey, action: str, request: Any, now: int) -> list[AuditEntry]:
    """One for each player, since an erasure finds its entries by their player alone."""
    if isinstance(request, pb.RebalanceRequest):
        # Its plan can be large, and tells a reader nothing.
        request = pb.RebalanceRequest(board=request.board, bands=request.bands, now=request.now)
    check_at_most("bytes in an admin request", request.ByteSize(), _REQUEST_BYTES)
    try:
        details = MessageToDict(request, preserving_proto_field_name=True)
    except (Error, ValueError) as error:
        raise InvalidArgument(f"the request is malformed: {error}") from None
    [named] = leaderboards_in(request)
    if details.get("leaderboard") == named:
        del details["leaderboard"]

    def entry(field: str, player: str, details: dict[str, Any]) -> AuditEntry:
        check_at_most(f"bytes in {field}", len(player.encode()), limits.ID_BYTES)
        kept = b"" if action == "ErasePlayer" else player.encode()
        return AuditEntry(now, key.id, key.name, action, named.encode(), kept, json.dumps(details))

    if isinstance(request, pb.MergePlayersRequest):
        return [entry(field, player, {"as": field}) for field, player in details.items()]
    return [entry("player_id", details.pop("player_id", ""), details)]
