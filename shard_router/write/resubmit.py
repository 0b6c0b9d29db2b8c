"""Submits again the events that a commit could not record as they were."""

from collections.abc import Collection

from rankband.errors import CohortClosed, FailedPrecondition, Merged, Unavailable
from rankband.ledger.commit.routing import NeedsThaw
from rankband.ledger.jobs import JobKind
from rankband.model.events import Event
from rankband.model.recording import Outcome
from rankband.model.rules import Leaderboard
from shard_router.router import Router
from shard_router.write.forwarding import Written
from shard_router.write.validate import with_profile_regions

_ATTEMPTS = 4
_REASONS = NeedsThaw, Merged, CohortClosed


async def placed(router: Router, leaderboard: Leaderboard, events: list[Event]) -> list[Event]:
    """With the regions of their players' profiles."""
    if not (players := [event.player for event in events if not event.scope.region]):
        return events
    # A commit reads homes itself, so there a guess serves. Otherwise go past the cache, since the
    # profile may just have changed through another router.
    find = router.names.of if leaderboard.has_homes else router.names.afresh
    return with_profile_regions(leaderboard, events, await find(players))


async def resubmit(
    router: Router,
    leaderboard: Leaderboard,
    events: list[Event],
    written: Written,
    wants_ranks: bool,
) -> None:
    """Changes `events` and `written`. A fold takes any order, so these can follow their batch."""
    outcomes, ranks = written
    for attempts_left in reversed(range(_ATTEMPTS)):
        waiting = {at: one for at, one in enumerate(outcomes) if isinstance(one, _REASONS)}
        for at, reason in list(waiting.items()):
            if isinstance(reason, CohortClosed) and events[at].scope.backfill:
                outcomes[at] = FailedPrecondition(str(waiting.pop(at)))
            elif not attempts_left and not isinstance(reason, NeedsThaw):
                outcomes[at] = Unavailable("the player keeps changing; retry")
        if not (waiting and attempts_left):
            return
        await _thaw(router, waiting.values())
        guests = {events[at].player for at, one in waiting.items() if isinstance(one, Merged)}
        accounts = await router.backends.ledger.merging.accounts_of(guests) if guests else {}
        again = [_redirected(events[at], one, accounts) for at, one in waiting.items()]
        if leaderboard.regions and accounts:
            again = await placed(router, leaderboard, again)
        more, more_ranks = await router.writer(leaderboard).submit(again, wants_ranks)
        for at, event, outcome in zip(waiting, again, more, strict=True):
            events[at], outcomes[at] = event, outcome
        for board_id, by_key in more_ranks.items():
            ranks[board_id] = by_key | ranks.get(board_id, {})


async def _thaw(router: Router, reasons: Collection[Outcome]) -> None:
    if frozen := {id for one in reasons if isinstance(one, NeedsThaw) for id in one.board_ids}:
        await router.run_jobs(frozen, JobKind.THAW)


def _redirected(event: Event, reason: Outcome, accounts: dict[bytes, bytes]) -> Event:
    scope = event.scope
    if isinstance(reason, CohortClosed):
        return event._replace(scope=scope._replace(on_arrival=True))
    if account := accounts.get(event.player):
        region = scope.region if scope.region_is_given else ""
        return event._replace(player=account, scope=scope._replace(region=region))
    return event
