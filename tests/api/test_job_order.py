"""A long line of jobs about players is worked off from its front."""

import asyncio

from coordinator.leader import job_runner
from rankband.ledger.players.merging import Merging

from support.harness import event, eventually, running


async def test_a_merge_ends_before_those_behind_it_begin(tmp_path, monkeypatch):
    steps, all_are_waiting = [], asyncio.Event()

    def noting(name):
        original = getattr(Merging, name)

        async def step(*arguments):
            await all_are_waiting.wait()
            steps.append(name)
            return await original(*arguments)

        monkeypatch.setattr(Merging, name, step)

    for name in (order := ["move_profile", "copy_events", "delete_events"]):
        noting(name)
    monkeypatch.setattr(job_runner, "_PLAYERS_AT_A_TIME", 1)
    async with running(tmp_path) as site:
        board, guests = await site.api.create(), [f"guest-{n}" for n in range(4)]
        await board.submit_all([event(guest, 1) for guest in guests])
        merges = asyncio.gather(
            *(site.api.MergePlayers(from_player_id=one, into_player_id="ada") for one in guests)
        )
        await eventually(lambda: sum(one.kind == "player" for one in site.leader.workers.busy) == 4)
        all_are_waiting.set()
        await merges
        assert (steps, await board.listing()) == (order * 4, [("ada", 1, 4)])
