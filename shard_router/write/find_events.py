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
    players = [check_id("player_ids", player.encode()) for player in request.player_ids]
    matches = [check_id("match_ids", match.encode()) for match in request.match_ids]
    ledger = router.backends.ledger
    accounts = await ledger.merging.accounts_of(set(players))
    own = [ID_SEPARATOR.join(pair) for pair in zip(players, matches, strict=True)]
    # While a merge is under way, an event is under one id or the other.
    moved = {
        identity: accounts[player] + identity[len(player) :]
        for player, identity in zip(players, own, strict=True)
        if player in accounts
    }
    found = await stored_events(ledger.servers, leaderboard, own)
    if moved:
        theirs = await stored_events(ledger.servers, leaderboard, moved.values())
        found |= {old: theirs[new] for old, new in moved.items() if new in theirs}
    reply = pb.FindEventsResponse()
    for index, identity in enumerate(own if found else ()):
        if event := found.get(identity):
            reply.events.add(index=index, metadata=event.metadata)
    return reply
