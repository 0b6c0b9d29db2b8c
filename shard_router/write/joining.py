"""Join: it waits its turn among the events of the player's partition, and commits with them."""

from contextlib import suppress

from rankband.errors import FailedPrecondition, InvalidArgument, RankbandError, Unavailable, quoted
from rankband.model.events import Event, Scope
from rankband.model.ranking import Wanted
from rankband.model.rules import check_group, check_id
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.read.replies import ReplyBuilder
from shard_router.router import Router
from shard_router.write.resubmit import resubmit


async def join(router: Router, request: pb.JoinRequest) -> pb.JoinResponse:
    leaderboard = router.catalog.named(request.leaderboard)
    league, name = leaderboard.league, quoted(leaderboard.name)
    player = check_id("player_id", request.player_id.encode())
    if not leaderboard.has_seats:
        raise FailedPrecondition(f"{name} has no league, join_required or max_attempts to join")
    if (request.division or request.pool) and not league:
        raise InvalidArgument(f"division and pool are for a league, and {name} is none")
    if league and request.division not in ("", *league.divisions):
        raise InvalidArgument(f"{name} has no division {quoted(request.division)}")
    if request.pool:
        check_group("pool", request.pool)
    scope = Scope(joining=(request.division, request.pool))
    events = [Event(player, b"", 0, 0, None, router.backends.clock(), scope)]
    written = await router.writer(leaderboard).submit(events, False)
    await resubmit(router, leaderboard, events, written, False)
    if isinstance(outcome := written[0][0], RankbandError):
        raise outcome

    _, counted, _, cohort, attempts, _ = outcome
    reply, group = pb.JoinResponse(), leaderboard.grouping.named(cohort)
    if most := leaderboard.rules.max_attempts:
        reply.attempts_left = max(most - attempts, 0)
    asked = leaderboard, leaderboard.calendar.named(counted.slots[0][0]), ""
    ReplyBuilder(*asked, False, 0).describe(reply.board, group, 0)
    # The seat is safe, so an index that cannot be read only leaves the size at 0.
    with suppress(Unavailable):
        reader = await router.reader(asked)
        reply.board.CopyFrom((await reader.page(group, Wanted(0, 0, 0))).board)
    return reply
