"""The service under test, and the leaderboards that a run keeps on it."""

import secrets
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadtest.filling import fill, rebalance
from loadtest.generator.wire import Target
from rankband import Client
from rankband.errors import RankbandError, UnknownLeaderboard
from rankband.v1 import admin_pb2 as admin

# Told the present step, the share of it that is done (None if unknown), and a remark.
Progress = Callable[[str, float | None, str], None]

_PATIENCE_SECONDS = 60


class Deployment(NamedTuple):
    addresses: list[str]
    key: str | None
    tls: bool = False
    ca_file: Path | None = None
    # It goes with all its data when the run ends, so nothing on it needs deleting.
    throwaway: bool = False

    def client(self, timeout: float = _PATIENCE_SECONDS) -> Client:
        return Client(self.addresses, self.key, timeout=timeout, tls=self.tls, ca_file=self.ca_file)

    def target(self) -> Target:
        secure = self.tls or self.ca_file
        context = ssl.create_default_context(cafile=self.ca_file) if secure else None
        return Target(self.addresses, self.key, context)


@contextmanager
def own_leaderboard(
    deployment: Deployment, period: Literal["all", "season"], partitions: int
) -> Iterator[str]:
    name = f"loadtest-{secrets.token_hex(6)}"
    with deployment.client() as client:
        try:
            client.create(name, periods=[period], grace=timedelta(0), partitions=partitions)
            yield name
        finally:
            if not deployment.throwaway:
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


def fill_and_cut(
    client: Client, name: str, scores: NDArray[np.int32], bands: int, progress: Progress
) -> None:
    step = f"Filling a board with {len(scores):,} players"
    fill(client.call, name, scores, on_progress=lambda done: progress(step, done, ""))
    progress("Cutting it into bands", None, "")
    rebalance(client, name, bands)
