"""Times one board through its life on a service of its own: filling, rebalancing, freezing.

Every rank that it reads is compared with a sort. Run it with `make benchmark`.
"""

import itertools
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import click
import numpy as np

from loadtest.benchmarks.hot_node import hottest_share
from loadtest.filling import fill
from loadtest.freezing import wait_until_frozen
from loadtest.own_service import own_service
from loadtest.players import as_names, spread_scores
from loadtest.stock_calls import BANDS
from rankband.client.blocking import Client
from rankband.v1 import admin_pb2 as admin
from rankband.v1 import leaderboard_pb2 as pb

_BOARD = pb.BoardRef(leaderboard="benchmark", period="season-1")
_BATCH = 1_000
_READS_PER_SECOND = 500
_WRITES_PER_SECOND = 100
_QUIET_SECONDS = 3
_LONE_CALLS = 1_000
_LONGEST_STEP_SECONDS = 600


class Benchmark:
    def __init__(self, client: Client, memory_bytes: Callable[[], int], players: int) -> None:
        self._client = client
        self._memory_bytes = memory_bytes
        self._players = players
        self._scores, self._readers = spread_scores(players, 0), _random_players(players)
        self._sorted = np.sort(-self._scores)
        self._newcomers = itertools.count()

    def run(self) -> None:
        rules = admin.Leaderboard(id=_BOARD.leaderboard, periods=[admin.PERIOD_SEASON])
        rules.grace.FromSeconds(0)
        self._client.call(admin.CreateLeaderboardRequest(leaderboard=rules))
        self._fill()
        self._rebalance()
        live = self._lone_ranks("live")
        self._freeze()
        self._lone_ranks("frozen", live)

    def _fill(self) -> None:
        batches = [range(self._players)[at : at + _BATCH] for at in range(0, self._players, _BATCH)]
        started = time.perf_counter()
        fill(self._client.call, _BOARD.leaderboard, self._scores, batches)
        _report("filling", f"{self._players / (time.perf_counter() - started):,.0f} events/s")

    def _rebalance(self) -> None:
        request = admin.RebalanceRequest(board=_BOARD, bands=BANDS, now=True)
        # Once beforehand, so that no rebalance of the leader's own is still running.
        self._client.call(request)
        time.sleep(_QUIET_SECONDS)
        _, quiet = self._under_traffic(lambda: time.sleep(_QUIET_SECONDS))
        seconds, p99 = self._under_traffic(lambda: self._client.call(request))
        _report("rebalance, planning included", f"{self._players / seconds:,.0f} players/s")
        _report("read p99 meanwhile", f"{p99:.1f} ms, {p99 / quiet:.1f} x that without it")
        time.sleep(_QUIET_SECONDS)
        status = self._client.call(admin.GetStatusRequest())
        held = [
            sum(band.players for band in status.boards[0].bands if node.name in band.nodes)
            for node in status.nodes
        ]
        _report("fullest node", f"{max(held) / np.mean(held):.3f} x the mean")
        memory = sum(node.memory_bytes for node in status.nodes)
        _report("index memory", f"{memory / self._players:.0f} bytes a player")

    def _freeze(self) -> None:
        def sample_memory() -> None:
            memory.append(self._memory_bytes() >> 20)
            time.sleep(0.05)

        memory = [self._memory_bytes() >> 20]
        started = time.perf_counter()
        self._client.call(admin.RolloverRequest(leaderboard=_BOARD.leaderboard, period="season-1"))
        wait_until_frozen(self._client.call, _BOARD.leaderboard, pause=sample_memory)
        _report("rollover and freeze", f"{time.perf_counter() - started:.1f} s")
        _report("service memory meanwhile", f"{memory[0]} MiB before, {max(memory)} MiB at most")

    def _lone_ranks(self, kind: str, live_median: float | None = None) -> float:
        times = []
        for player in itertools.islice(self._readers, _LONE_CALLS):
            started = time.perf_counter()
            self._check_rank(*player)
            times.append(1e3 * (time.perf_counter() - started))
        median, p99 = np.percentile(times, [50, 99])
        ratio = f", {median / live_median:.1f} x live" if live_median else ""
        _report(f"one rank, {kind}", f"p50 {median:.2f} ms{ratio}; p99 {p99:.2f} ms")
        return float(median)

    def _under_traffic(self, work: Callable[[], object]) -> tuple[float, float]:
        """How long `work` took, and the p99 of reads meanwhile, from when each was due."""
        done, latencies = threading.Event(), list[float]()

        def read(player: tuple[int, str], due: float) -> None:
            self._check_rank(*player)
            latencies.append(1e3 * (time.perf_counter() - due))

        def call_at_a_steady_rate() -> None:
            calls = []
            with ThreadPoolExecutor(32) as callers:
                for tick in range(_READS_PER_SECOND * _LONGEST_STEP_SECONDS):
                    due = started + tick / _READS_PER_SECOND
                    if done.wait(max(due - time.perf_counter(), 0)):
                        break
                    calls.append(callers.submit(read, next(self._readers), due))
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
        self._client.call(pb.SubmitScoreRequest(leaderboard=_BOARD.leaderboard, event=event))

    def _check_rank(self, number: int, name: str) -> None:
        reply = self._client.call(pb.GetRankRequest(board=_BOARD, player_id=name))
        if reply.entry.rank != self._sorted.searchsorted(-self._scores[number]) + 1:
            raise AssertionError(f"a wrong rank: {reply}")


def _random_players(players: int) -> Iterator[tuple[int, str]]:
    """Named many at a time, since naming one alone would show in a call's latency."""
    random = np.random.default_rng(1)
    while True:
        numbers = random.integers(players, size=_LONE_CALLS)
        yield from zip(numbers.tolist(), as_names(numbers), strict=True)


def _report(what: str, figure: str) -> None:
    click.echo(f"{what:44}{figure}")


@click.command()
@click.option("--players", type=click.IntRange(1_000, 50_000_000), default=1_000_000)
@click.option("--cluster", is_flag=True, help="On `local-cluster` instead of `serve`.")
def main(players: int, cluster: bool) -> None:
    with (
        own_service(cluster) as service,
        Client(service.grpc_address, service.key, timeout=60) as client,
    ):
        Benchmark(client, service.memory_bytes, players).run()
    for nodes, (when, part) in itertools.product((3, 8), {"00:15": 1 / 96, "noon": 0.5}.items()):
        share = hottest_share(nodes, part)
        _report(f"model: hottest of {nodes} nodes at {when}", f"{share:.0%} of inserts")


if __name__ == "__main__":
    main()
