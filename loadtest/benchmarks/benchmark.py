"""Times one board through its life on a service of its own: filling, rebalancing, freezing.

Every rank that it reads is compared with a sort. Run it with `make benchmark`.
"""

import itertools
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import click
import numpy as np

from loadtest.benchmarks.hot_node import hottest_share
from loadtest.own_service import own_service
from rankband.client.connection import Connection
from rankband.v1 import admin_pb2 as admin
from rankband.v1 import leaderboard_pb2 as pb

_BOARD = pb.BoardRef(leaderboard="benchmark", period="season-1")
_BANDS = 24
_BATCH = 1_000
_READS_PER_SECOND = 500
_WRITES_PER_SECOND = 100
_QUIET_SECONDS = 3
_LONE_CALLS = 1_000
_LONGEST_STEP_SECONDS = 600


class Benchmark:
    def __init__(
        self, connection: Connection, memory_bytes: Callable[[], int], players: int
    ) -> None:
        self._boards, self._admin = connection.boards, connection.admin
        self._memory_bytes = memory_bytes
        self._random = np.random.default_rng(0)
        self._players = players
        self._ids = self._random.bytes(12 * players)
        self._scores = self._random.lognormal(5, 1.2, players).astype(np.int64)
        self._sorted = np.sort(-self._scores)
        self._newcomers = itertools.count()

    def run(self) -> None:
        rules = admin.Leaderboard(id=_BOARD.leaderboard, periods=[admin.PERIOD_SEASON])
        rules.grace.FromSeconds(0)
        self._admin.CreateLeaderboard(admin.CreateLeaderboardRequest(leaderboard=rules))
        self._fill()
        self._rebalance()
        live = self._lone_ranks("live")
        self._freeze()
        self._lone_ranks("frozen", live)

    def _fill(self) -> None:
        def send(start: int) -> None:
            request = pb.SubmitScoresRequest(leaderboard=_BOARD.leaderboard)
            for number, points in enumerate(self._scores[start : start + _BATCH].tolist(), start):
                request.events.add(player_id=self._id(number), match_id="first", points=points)
            assert not self._boards.SubmitScores(request).failures

        started = time.perf_counter()
        with ThreadPoolExecutor(4) as senders:
            list(senders.map(send, range(0, self._players, _BATCH)))
        _report("filling", f"{self._players / (time.perf_counter() - started):,.0f} events/s")

    def _rebalance(self) -> None:
        request = admin.RebalanceRequest(board=_BOARD, bands=_BANDS, now=True)
        # Once beforehand, so that no rebalance of the leader's own is still running.
        self._admin.Rebalance(request)
        time.sleep(_QUIET_SECONDS)
        _, quiet = self._under_traffic(lambda: time.sleep(_QUIET_SECONDS))
        seconds, p99 = self._under_traffic(lambda: self._admin.Rebalance(request))
        _report("rebalance, planning included", f"{self._players / seconds:,.0f} players/s")
        _report("read p99 meanwhile", f"{p99:.1f} ms, {p99 / quiet:.1f} x that without it")
        time.sleep(_QUIET_SECONDS)
        status = self._admin.GetStatus(admin.GetStatusRequest())
        held = [
            sum(band.players for band in status.boards[0].bands if node.name in band.nodes)
            for node in status.nodes
        ]
        _report("fullest node", f"{max(held) / np.mean(held):.3f} x the mean")
        memory = sum(node.memory_bytes for node in status.nodes)
        _report("index memory", f"{memory / self._players:.0f} bytes a player")

    def _freeze(self) -> None:
        before = peak = self._memory_bytes()
        started = time.perf_counter()
        self._admin.Rollover(
            admin.RolloverRequest(leaderboard=_BOARD.leaderboard, period="season-1")
        )
        listing = admin.ListBoardsRequest(leaderboard=_BOARD.leaderboard)
        while self._admin.ListBoards(listing).boards[-1].state != admin.BOARD_STATE_FROZEN:
            assert time.perf_counter() - started < _LONGEST_STEP_SECONDS
            peak = max(peak, self._memory_bytes())
            time.sleep(0.05)
        _report("rollover and freeze", f"{time.perf_counter() - started:.1f} s")
        _report("service memory meanwhile", f"{before >> 20} MiB before, {peak >> 20} MiB at most")

    def _lone_ranks(self, kind: str, live_median: float | None = None) -> float:
        times = []
        for number in self._random.integers(self._players, size=_LONE_CALLS).tolist():
            started = time.perf_counter()
            self._check_rank(number)
            times.append(1e3 * (time.perf_counter() - started))
        median, p99 = np.percentile(times, [50, 99])
        ratio = f", {median / live_median:.1f} x live" if live_median else ""
        _report(f"one rank, {kind}", f"p50 {median:.2f} ms{ratio}; p99 {p99:.2f} ms")
        return float(median)

    def _under_traffic(self, work: Callable[[], object]) -> tuple[float, float]:
        """How long `work` took, and the p99 of reads meanwhile, from when each was due."""
        done, latencies = threading.Event(), list[float]()

        def read(number: int, due: float) -> None:
            self._check_rank(number)
            latencies.append(1e3 * (time.perf_counter() - due))

        def call_at_a_steady_rate() -> None:
            calls = []
            with ThreadPoolExecutor(32) as callers:
                for tick in range(_READS_PER_SECOND * _LONGEST_STEP_SECONDS):
                    due = started + tick / _READS_PER_SECOND
                    if done.wait(max(due - time.perf_counter(), 0)):
                        break
                    calls.append(
                        callers.submit(read, int(self._random.integers(self._players)), due)
                    )
                    if tick % (_READS_PER_SECOND // _WRITES_PER_SECOND) == 0:
                        calls.append(callers.submit(self._add_a_last_player))
            for call in calls:
                call.result()

        started = time.perf_counter()
        with ThreadPoolExecutor(1) as pacer:
            traffic = pacer.submit(call_at_a_steady_rate)
            try:
                work()
                seconds = time.perf_counter() - started
            finally:
                done.set()
            traffic.result()
        return seconds, float(np.percentile(latencies, 99))

    def _add_a_last_player(self) -> None:
        """Below everyone, so that no rank changes."""
        event = pb.ScoreEvent(player_id=f"new-{next(self._newcomers)}", match_id="first", points=-1)
        self._boards.SubmitScore(pb.SubmitScoreRequest(leaderboard=_BOARD.leaderboard, event=event))

    def _check_rank(self, number: int) -> None:
        reply = self._boards.GetRank(pb.GetRankRequest(board=_BOARD, player_id=self._id(number)))
        if reply.entry.rank != self._sorted.searchsorted(-self._scores[number]) + 1:
            raise AssertionError(f"a wrong rank: {reply}")

    def _id(self, number: int) -> str:
        return self._ids[12 * number : 12 * number + 12].hex()


def _report(what: str, figure: str) -> None:
    click.echo(f"{what:44}{figure}")


@click.command()
@click.option("--players", type=click.IntRange(1_000, 50_000_000), default=1_000_000)
@click.option("--cluster", is_flag=True, help="On `local-cluster` instead of `serve`.")
def main(players: int, cluster: bool) -> None:
    with (
        own_service(cluster) as service,
        Connection(service.grpc_address, service.key) as connection,
    ):
        Benchmark(connection, service.memory_bytes, players).run()
    for nodes, (when, part) in itertools.product((3, 8), {"00:15": 1 / 96, "noon": 0.5}.items()):
        share = hottest_share(nodes, part)
        _report(f"model: hottest of {nodes} nodes at {when}", f"{share:.0%} of inserts")


if __name__ == "__main__":
    main()
