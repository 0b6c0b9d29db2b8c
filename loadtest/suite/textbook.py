"""The textbook leaderboard: grpcio, one SQL commit a score, and one sorted set.

It has one board, checks no keys and numbers ties in any order, so it does less than Rankband.
"""

import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import apsw
import grpc
import numpy as np
import redis
from numpy.typing import NDArray

from loadtest.players import as_names
from rankband.client.wire import CALLS
from rankband.settings import HOST
from rankband.v1 import leaderboard_pb2 as pb

_SCHEMA = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    CREATE TABLE events (player TEXT, match TEXT, points INT, PRIMARY KEY (player, match));
"""
_INSERT = "INSERT INTO events VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
_SET = "board"
_THREADS, _FILL_BATCH = 8, 10_000
_START_SECONDS = 30


class Textbook:
    def __init__(self, database: apsw.Connection, node: Any) -> None:
        self._database, self._node, self._lock = database, node, threading.Lock()
        database.execute(_SCHEMA).fetchall()

    def fill(self, scores: NDArray[np.int32]) -> None:
        with self._database:
            for start in range(0, len(scores), _FILL_BATCH):
                numbers = np.arange(start, min(start + _FILL_BATCH, len(scores)))
                some = dict(zip(as_names(numbers), scores[numbers].tolist(), strict=True))
                self._database.executemany(_INSERT, ((p, "earlier", n) for p, n in some.items()))
                self._node.zadd(_SET, some)

    def SubmitScore(self, request: pb.SubmitScoreRequest, _: object) -> pb.SubmitScoreResponse:
        event, is_new = request.event, self._record(request.event)
        steps = self._node.pipeline(transaction=False)
        steps.zincrby(_SET, event.points * is_new, event.player_id).zrevrank(_SET, event.player_id)
        score, index = steps.execute()
        result = pb.BoardResult(score=int(score), rank=index + 1)
        return pb.SubmitScoreResponse(duplicate=not is_new, results=[result])

    def SubmitScores(self, request: pb.SubmitScoresRequest, _: object) -> pb.SubmitScoresResponse:
        steps = self._node.pipeline(transaction=False)
        for event in filter(self._record, request.events):
            steps.zincrby(_SET, event.points, event.player_id)
        accepted = len(steps.execute())
        return pb.SubmitScoresResponse(accepted=accepted, duplicates=len(request.events) - accepted)

    def GetRank(self, request: pb.GetRankRequest, _: object) -> pb.GetRankResponse:
        reply = pb.GetRankResponse(entry=next(self._entries([request.player_id]), None))
        if request.neighbors and reply.entry.rank:
            first = max(reply.entry.rank - 1 - request.neighbors, 0)
            reply.window.extend(self._page(first, 2 * request.neighbors + 1))
        return reply

    def GetRanks(self, request: pb.GetRanksRequest, _: object) -> pb.GetRanksResponse:
        return pb.GetRanksResponse(entries=self._entries(request.player_ids))

    def GetTop(self, request: pb.GetTopRequest, _: object) -> pb.GetTopResponse:
        return pb.GetTopResponse(entries=self._page(request.offset, request.limit))

    def _record(self, event: pb.ScoreEvent) -> bool:
        with self._lock:
            self._database.execute(_INSERT, (event.player_id, event.match_id, event.points))
            return bool(self._database.changes())

    def _entries(self, players: Sequence[str]) -> Iterator[pb.Entry]:
        steps = self._node.pipeline(transaction=False)
        for player in players:
            steps.zrevrank(_SET, player).zscore(_SET, player)
        found = steps.execute()
        for player, index, score in zip(players, found[::2], found[1::2], strict=True):
            if index is not None:
                yield pb.Entry(player_id=player, rank=index + 1, score=int(score))

    def _page(self, first: int, size: int) -> Iterator[pb.Entry]:
        page = self._node.zrevrange(_SET, first, first + size - 1, withscores=True)
        for rank, (player, score) in enumerate(page, first + 1):
            yield pb.Entry(player_id=player, rank=rank, score=int(score))


@contextmanager
def serve_textbook(folder: Path, node_program: str, scores: NDArray[np.int32]) -> Iterator[int]:
    """Gives its port."""
    with (
        _node(folder, node_program) as node,
        closing(apsw.Connection(str(folder / "scores.sqlite3"))) as database,
        ThreadPoolExecutor(_THREADS) as threads,
    ):
        service = Textbook(database, node)
        service.fill(scores)
        handlers: dict[str, Any] = {
            call.name: grpc.unary_unary_rpc_method_handler(
                getattr(service, call.name), request.FromString, lambda one: one.SerializeToString()
            )
            for request, call in dict[Any, Any](CALLS).items()
            if hasattr(service, call.name)
        }
        name = pb.DESCRIPTOR.services_by_name["LeaderboardService"].full_name
        server = grpc.server(threads, [grpc.method_handlers_generic_handler(name, handlers)])
        port = server.add_insecure_port(f"{HOST}:0")
        server.start()
        try:
            yield port
        finally:
            server.stop(0).wait()


@contextmanager
def _node(folder: Path, program: str) -> Iterator[redis.Redis]:
    socket = folder / "node.sock"
    command = [program, "--port", "0", "--unixsocket", socket.name, "--save", ""]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not socket.exists():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise ChildProcessError(f"{program} did not start")
                time.sleep(0.01)
            with redis.Redis(unix_socket_path=str(socket)) as node:
                yield node
        finally:
            process.kill()
