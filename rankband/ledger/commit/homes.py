"""The regions that a commit's events count in, where a standing follows its player's profile.

The commit reads the profiles itself. The job that moves a player fences their partition, so a
commit either sees the new home, or has ended before the job reads its events.
"""

from collections.abc import Sequence
from functools import cache

from rankband.ledger.commit.catalog_cache import CommitCatalog
from rankband.ledger.commit.known_events import boards_played_on
from rankband.ledger.commit.partition_reads import PartitionReads
from rankband.model.boards import State, homes_among
from rankband.model.events import Event, Scope


def at_home(reads: PartitionReads, catalog: CommitCatalog, events: Sequence[Event]) -> list[Event]:
    homes = catalog.homes_of(list({event.player for event in events}))
    filling_in = {event.player for event in events if event.scope.backfill}
    played = boards_played_on(reads.leaderboard_id, reads.partition, filling_in, reads.tx)
    boards = catalog.boards_with_ids(set().union(*played.values()))

    @cache
    def former_homes(player: bytes) -> tuple[tuple[str, str], ...]:
        over = (boards[id] for id in played.get(player, ()) if boards[id].state is not State.LIVE)
        home = homes.get(player, "")
        return tuple(one for one in homes_among(over).items() if one[1] != home)

    @cache
    def scope_in(scope: Scope, home: str, former: tuple[tuple[str, str], ...]) -> Scope:
        return scope._replace(region=home, former_homes=former)

    return [
        one._replace(scope=scope_in(one.scope, homes.get(one.player, ""), former_homes(one.player)))
        for one in events
    ]
