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
from rankband.ledger.jobs import Job, RehomeJob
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


async def fill_new_regions(backends: Backends, catalog: Catalog, job: Job) -> None:
    """It goes by the profiles, since a player who is banned has no standing to be found by."""
    ledger, asked, after = backends.ledger, RehomeJob.decode(job.request), b""
    await catalog.refresh()
    board = await ledger.boards.get(job.board_id)
    made = progress.begin("moving players", 0)
    with suppress(UnknownLeaderboard):
        while board and (leaderboard := catalog.leaderboards.get(board.leaderboard_id)):
            after, players = await ledger.profiles.living_in(asked.regions, after)
            if not (after and await ledger.jobs.get(job.id)):
                break
            await rehome(backends, leaderboard, dict.fromkeys(players, ()), asked.made_at)
            made.done += len(players)
    await ledger.jobs.finish_all([job.id])
