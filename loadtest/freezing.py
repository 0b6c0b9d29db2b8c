"""Waits for a season that has ended to freeze."""

import time
from collections.abc import Callable

from rankband.v1 import admin_pb2 as admin


def wait_until_frozen(
    send: Callable[[admin.ListBoardsRequest], admin.ListBoardsResponse],
    name: str,
    season: str = "season-1",
    seconds: float = 600,
    pause: Callable[[], bool | None] = lambda: time.sleep(0.25),
) -> bool:
    """`pause` runs between looks. If it returns True, the wait is given up, and this is False."""
    deadline = time.monotonic() + seconds
    while any(
        board.ref.period == season and board.state != admin.BOARD_STATE_FROZEN
        for board in send(admin.ListBoardsRequest(leaderboard=name, kind="season")).boards
    ):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{season} of {name} did not freeze in time")
        if pause():
            return False
    return True
