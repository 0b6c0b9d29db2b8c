"""The leaderboards that a run keeps on the service."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from loadtest.driver import Driver
from loadtest.service import OwnService, Service
from rankband import Client
from rankband.errors import RankbandError, UnknownLeaderboard
from rankband.v1 import admin_pb2 as admin

# Told the present step, the share of it that is done (None if unknown), and a remark.
Progress = Callable[[str, float | None, str], None]


@contextmanager
def own_leaderboard(
    service: Service, period: Literal["all", "season"], partitions: int
) -> Iterator[str]:
    name = f"loadtest-{secrets.token_hex(6)}"
    with service.client() as client:
        try:
            client.create(name, periods=[period], grace=timedelta(0), partitions=partitions)
            yield name
        finally:
            if not isinstance(service, OwnService):
                _delete(client, name)


def _delete(client: Client, name: str) -> None:
    try:
        client.call(admin.DeleteLeaderboardRequest(leaderboard=name, force=True))
    except UnknownLeaderboard:
        pass
    except (RankbandError, KeyboardInterrupt) as error:
        raise RankbandError(
            f"{name} may be left on the service ({str(error) or 'interrupted'});"
            f" remove it with `rankband delete {name} --force`"
        ) from error


def fill_and_cut(driver: Driver, scores: NDArray[np.int32], bands: int, progress: Progress) -> None:
    step = f"Filling a board with {len(scores):,} players"
    driver.fill(scores, on_progress=lambda done: progress(step, done, ""))
    progress("Cutting it into bands", None, "")
    driver.rebalance(bands)
