"""Gives generated players their first scores."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loadtest.players import ID_BYTES, Numbers, as_names
from rankband import Client
from rankband.errors import RankbandError
from rankband.v1 import admin_pb2 as admin
from rankband.v1 import leaderboard_pb2 as pb

Send = Callable[[pb.SubmitScoresRequest], pb.SubmitScoresResponse]

FILLERS = 4
FIRST_MATCH = "earlier"
_BATCH = 2_000


def submit(send: Send, request: pb.SubmitScoresRequest) -> pb.SubmitScoresResponse:
    if (reply := send(request)).failures:
        raise RankbandError(f"the service refused an event: {reply.failures[0].message}")
    return reply


def fill(
    send: Send,
    name: str,
    scores: NDArray[np.int32],
    batches: Sequence[range | Numbers] = (),
    *,
    id_bytes: int = ID_BYTES,
    on_progress: Callable[[float], None] = lambda done: None,
    **fields: Any,
) -> None:
    """Gives player N the Nth score. `batches` are of players, and `fields` go in every event."""
    count = -(-len(scores) // _BATCH)
    # Strided, so that the board's scores are spread from the start as they are in the end.
    batches = batches or [range(first, len(scores), count) for first in range(count)]

    def send_batch(batch: range | Numbers) -> None:
        numbers, request = np.asarray(batch), pb.SubmitScoresRequest(leaderboard=name)
        players = as_names(numbers, id_bytes)
        for player, points in zip(players, scores[numbers].tolist(), strict=True):
            request.events.add(player_id=player, match_id=FIRST_MATCH, points=points, **fields)
        submit(send, request)

    fillers = ThreadPoolExecutor(FILLERS)
    try:
        for done, _ in enumerate(fillers.map(send_batch, batches), 1):
            on_progress(done / len(batches))
    finally:
        fillers.shutdown(cancel_futures=True)


def rebalance(client: Client, name: str, bands: int = 0, period: str = "") -> None:
    """With 0 bands, the service chooses."""
    board = pb.BoardRef(leaderboard=name, period=period)
    client.call(admin.RebalanceRequest(board=board, bands=bands, now=True))
