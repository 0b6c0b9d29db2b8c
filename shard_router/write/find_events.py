"""FindEvents: which of some events are recorded."""

from rankband import limits
from rankband.errors import InvalidArgument
from rankband.ledger.commit.known_events import stored_events
from rankband.model.events import ID_SEPARATOR
from rankband.model.rules import check_at_most, check_id
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.router import Router


async def find_events(router: Router, request: pb.FindEventsRequest) -> pb.FindEventsResponse:
    leaderboard = router.catalog.named(request.leaderboard)
    check_at_most("player_ids", len(request.player_ids), limits.BATCH_EVENTS)
    if len(request.player_ids) != len(request.match_ids):
        raise InvalidArgument("player_ids and match_ids must have the same length")
    identities = [
        check_id("player_ids", player.encode())
        + ID_SEPARATOR
        + check_id("match_ids", match.encode())
        for player, match in zip(request.player_ids, request.match_ids, strict=True)
    ]
    found = await stored_events(router.backends.ledger.servers, leaderboard, identities)
    reply = pb.FindEventsResponse()
    for index, identity in enumerate(identities if found else ()):
        if event := found.get(identity):
            reply.events.add(index=index, metadata=event.metadata)
    return reply
