"""The service under test, and the leaderboards that a run keeps on it."""

import secrets
import ssl
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadtest.players import as_names
from loadtest.wire import Target
from rankband import Client
from rankband.errors import RankbandError, UnknownLeaderboard
from rankband.v1 import admin_pb2 as admin
from rankband.v1 import leaderboard_pb2 as pb

# Told the present step, the share of it that is done (None if unknown), and a remark.
Progress = Callable[[str, float | None, str], None]

_BATCH, _FILLERS = 2_000, 4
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
    deployment: Deployment, period: admin.Period.ValueType, partitions: int
) -> Iterator[str]:
    name = f"loadtest-{secrets.token_hex(6)}"
    rules = admin.Leaderboard(id=name, periods=[period], partitions=partitions)
    rules.grace.FromSeconds(0)
    with deployment.client() as client:
        try:
            client.call(admin.CreateLeaderboardRequest(leaderboard=rules))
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


def submit(client: Client, request: pb.SubmitScoresRequest) -> pb.SubmitScoresResponse:
    reply: pb.SubmitScoresResponse = client.call(request)
    if reply.failures:
        raise RankbandError(f"the service refused an event: {reply.failures[0].message}")
    return reply


def fill(
    client: Client, name: str, scores: NDArray[np.int32], bands: int, progress: Progress
) -> None:
    """Gives player N the Nth score, and cuts the board into bands. With 0, the service chooses."""
    batches = -(-len(scores) // _BATCH)

    def send(batch: int) -> None:
        # Strided, so that the board's scores are spread from the start as they are in the end.
        numbers = np.arange(batch, len(scores), batches)
        request = pb.SubmitScoresRequest(leaderboard=name)
        for player, points in zip(as_names(numbers), scores[numbers].tolist(), strict=True):
            request.events.add(player_id=player, match_id="earlier", points=points)
        submit(client, request)

    fillers = ThreadPoolExecutor(_FILLERS)
    try:
        for done, _ in enumerate(fillers.map(send, range(batches)), 1):
            progress(f"Filling a board with {len(scores):,} players", done / batches, "")
    finally:
        fillers.shutdown(cancel_futures=True)
    progress("Cutting it into bands", None, "")
    client.call(admin.RebalanceRequest(board=pb.BoardRef(leaderboard=name), bands=bands, now=True))
