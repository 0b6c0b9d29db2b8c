"""Removes what is left of a deleted leaderboard: its generations, rows and archive files."""

import asyncio

from coordinator.generations import Generations
from coordinator.leader.board_runner import BoardRunner
from coordinator.leader.timers import Timers
from rankband import limits
from rankband.archive.store import folder_of


async def remove_leaderboard(runner: BoardRunner, timers: Timers, leaderboard_id: int) -> None:
    backends, ledger = runner.backends, runner.backends.ledger
    await runner.cancel_duties(leaderboard_id)
    if deleted := await ledger.catalog.remains_of(leaderboard_id):
        while page := await ledger.boards.page(deleted, "", 0, limits.LIST_ENTRIES):
            for board, _ in page:
                timers.forget(board.id)
                await Generations(backends, deleted, board).retire()
                await ledger.boards.remove(deleted, board)
        async with ledger.event_files.turn(deleted):
            await asyncio.to_thread(backends.archive.delete_folder, folder_of(deleted))
        await ledger.catalog.purge(deleted)
