"""Moves standings to their players' home regions, after profiles or the regions have changed."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress

from coordinator.backends import Backends
from coordinator.generations import Generations
from coordinator.leader.corrections import catch_up
from rankband import progress
from rankband.errors import UnknownLeaderboard
from rankband.ledger.catalog.feed import Catalog
from rankband.ledger.jobs import RehomeJob
from rankband.model.rules import Leaderboard

_JOBS_AT_ONCE = 200


async def rehome(
    backends: Backends,
    leaderboard: Leaderboard,
    former: Mapping[bytes, Collection[str]],
    as_of: int,
) -> None:
    for board in await backends.ledger.homes.move(leaderboard, former, as_of):
        await catch_up(Generations(backends, leaderboard, board))


async def rehome_those_who_moved(backends: Backends, catalog: Catalog) -> None:
    """Each changed profile can be a job, so those that wait are done together."""
    while jobs := await backends.ledger.jobs.waiting_rehomes(_JOBS_AT_ONCE):
        await catalog.refresh()
        asked, former = [RehomeJob.decode(job.request) for job in jobs], defaultdict(set)
        for player, region in (one for job in asked for one in job.moved):
            former[player].add(region)
        for leaderboard in list(map(catalog.leaderboards.__getitem__, catalog.with_homes)):
            with suppress(UnknownLeaderboard):
                await rehome(backends, leaderboard, former, min(job.made_at for job in asked))
        await backends.ledger.jobs.finish_all([job.id for job in jobs])


async def rehome_everyone(generations: Generations, asked: RehomeJob) -> None:
    """The players of a global board whose regions have just been added."""
    backends, leaderboard, board = generations.backends, generations.leaderboard, generations.board
    ledger, player_of = backends.ledger, leaderboard.grouping.player_of
    await ledger.servers.flush(leaderboard)
    made = progress.begin("finding players", await ledger.standings.count(leaderboard, board))
    async for chunk in ledger.standings.scan(leaderboard, board):
        profiles = await ledger.profiles.get(list(set(map(player_of, members := chunk.players()))))
        added = [
            one for one, (_, _, region) in profiles.items() if region.decode() in asked.regions
        ]
        await rehome(backends, leaderboard, dict.fromkeys(added, ()), asked.made_at)
        made.done += len(members)
