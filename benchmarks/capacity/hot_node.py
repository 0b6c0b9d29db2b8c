"""Plays the first minutes of a daily board at one point a win, and reads each node's counters."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from statistics import mean
from time import monotonic

import numpy as np

from benchmarks.boards import wait_for_the_leader
from benchmarks.capacity.measurements import BANDS_PER_NODE, COPIES, HotNode
from benchmarks.probes import Probes
from loadtest.driver import submit_all
from loadtest.players import as_names
from loadtest.service import OwnService
from rankband import Client
from rankband.v1 import admin_pb2 as admin
from rankband.v1 import leaderboard_pb2 as pb

_NAME = "dawn"
# About what a commit has under the projected load.
_EVENTS = 200
_CALLERS = 2
_RUNS = 4


def measure_hot_node(service: OwnService, client: Client, run_seconds: float) -> HotNode:
    """Every win is a player's first, as nearly all are that early among 500 million."""
    probes, batches, board = Probes(service), count(), pb.BoardRef(leaderboard=_NAME)
    played: list[list[str]] = []
    client.create(_NAME, periods=["daily"])

    def play() -> None:
        first = next(batches) * _EVENTS
        request = pb.SubmitScoresRequest(leaderboard=_NAME, return_results=True)
        for player in (players := as_names(np.arange(first, first + _EVENTS))):
            request.events.add(player_id=player, match_id="first", points=1)
        submit_all(client, request)
        played.append(players)

    def look() -> None:
        client.call(pb.GetRanksRequest(board=board, player_ids=played[next(batches) % len(played)]))

    def beyond_the_mean(call: Callable[[], None]) -> list[float]:
        """By node, microseconds for each player."""
        before, first, until = probes.node_counters(), next(batches), monotonic() + seconds

        def repeat(_: int) -> None:
            while monotonic() < until:
                call()

        with ThreadPoolExecutor(_CALLERS) as callers:
            list(callers.map(repeat, range(_CALLERS)))
        used = [now - then for now, then in zip(probes.node_counters(), before, strict=True)]
        players = (next(batches) - first - 1) * _EVENTS
        micros = [1e6 * (one["used_cpu_user"] + one["used_cpu_sys"]) / players for one in used]
        return [one - mean(micros) for one in micros]

    # A first player for each band, so that the board is as wide as staged edges would make it.
    bands, seconds = BANDS_PER_NODE * len(service.pids_by_role["node"]), _RUNS * run_seconds
    while len(played) * _EVENTS < bands:
        play()
    client.call(admin.RebalanceRequest(board=board, bands=bands, now=True))
    wait_for_the_leader(client)
    played.clear()
    writes, ranks = beyond_the_mean(play), beyond_the_mean(look)
    [status] = client.call(admin.GetStatusRequest(leaderboard=_NAME)).boards
    inserts = [share.keys_written for share in status.shares]
    hottest = writes.index(max(writes))
    return HotNode(COPIES * max(inserts) / sum(inserts), writes[hottest], ranks[hottest])
