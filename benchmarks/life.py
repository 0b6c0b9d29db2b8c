"""One board through its life: filling, rebalancing, freezing. Each rank is compared with a sort."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import click
import numpy as np

from benchmarks.boards import cluster_option, players_option, without_failures
from benchmarks.markdown import table
from benchmarks.probes import memory_mib, seconds_for
from loadtest.driver import BANDS, Driver, wait_until_frozen
from loadtest.generator.wire import OK, Call, Generator, call_of, rows_where
from loadtest.players import spread_scores
from loadtest.service import OwnService, own_service
from rankband import Client, event
from rankband.v1 import admin_pb2 as admin
from rankband.v1 import leaderboard_pb2 as pb
from rankband_cli.output import players_by_node

_NAME, _SEASON = "life", "season-1"
_BATCH = _LONE_CALLS = 1_000
_READS_PER_SECOND, _READS_PER_WRITE = 500, 5
_READ, _WRITE = range(2)
_LONGEST_STEP_SECONDS = 600

Rows = Iterator[tuple[str, str]]


class Life:
    def __init__(self, service: OwnService, client: Client, players: int) -> None:
        client.create(_NAME, periods=["season"], grace=timedelta(0))
        self._service, self._client, self._players = service, client, players
        self._driver = Driver(client, _NAME, period=_SEASON)
        self._scores = spread_scores(players, 0)
        self._sorted = np.sort(-self._scores)

    def fill(self) -> Rows:
        batches = [range(self._players)[at : at + _BATCH] for at in range(0, self._players, _BATCH)]
        seconds = seconds_for(lambda: self._driver.fill(self._scores, batches))
        yield "filling", f"{self._players / seconds:,.0f} events/s"

    def rebalance(self, quiet_seconds: float) -> Rows:
        # Once beforehand, so that no rebalance of the leader's own is still running.
        self._driver.rebalance(BANDS)
        time.sleep(quiet_seconds)
        _, quiet = self._under_traffic(lambda: time.sleep(quiet_seconds))
        seconds, p99 = self._under_traffic(lambda: self._driver.rebalance(BANDS))
        yield "rebalance, planning included", f"{self._players / seconds:,.0f} players/s"
        yield "read p99 meanwhile", f"{p99:.1f} ms, {p99 / quiet:.1f} x that without it"
        time.sleep(quiet_seconds)
        status = self._client.call(admin.GetStatusRequest())
        by_node = players_by_node(status.boards[0].bands)
        held = [by_node[node.name] for node in status.nodes]
        yield "fullest node", f"{max(held) / np.mean(held):.3f} x the mean"
        memory = sum(node.memory_bytes for node in status.nodes)
        yield "index memory", f"{memory / self._players:.0f} bytes a player"

    def freeze(self) -> Rows:
        def sample_memory() -> None:
            memory.append(memory_mib(self._service))
            time.sleep(0.05)

        memory, started = [memory_mib(self._service)], time.perf_counter()
        self._client.rollover(_NAME, _SEASON)
        wait_until_frozen(self._client.call, _NAME, pause=sample_memory)
        yield "rollover and freeze", f"{time.perf_counter() - started:.1f} s"
        yield "service memory meanwhile", f"{memory[0]} MiB before, {max(memory)} MiB at most"

    def lone_ranks(self, kind: str) -> Rows:
        times = []
        for request, rank in itertools.islice(self._reads(), _LONE_CALLS):
            started = time.perf_counter()
            reply = self._client.call(request)
            times.append(1e3 * (time.perf_counter() - started))
            _check(reply, rank)
        median, p99 = np.percentile(times, [50, 99])
        yield f"one rank, {kind}", f"p50 {median:.2f} ms; p99 {p99:.2f} ms"

    def _under_traffic(self, work: Callable[[], object]) -> tuple[float, float]:
        """How long `work` took, and the p99 of reads meanwhile, from when each was due."""
        done = threading.Event()

        def schedule() -> Iterator[tuple[float, Call]]:
            for tick, (request, rank) in enumerate(self._reads()):
                yield tick / _READS_PER_SECOND, call_of(request, _READ, rank)
                if done.is_set():
                    return
                if tick % _READS_PER_WRITE == 0:
                    # Below everyone, so that no rank changes.
                    last = event(f"new-{time.time_ns()}", -1)
                    write = pb.SubmitScoreRequest(leaderboard=_NAME, event=last)
                    yield tick / _READS_PER_SECOND, call_of(write, _WRITE)

        def check(call: Call, status: int, reply: bytes) -> None:
            if status == OK:
                _check(pb.GetRankResponse.FromString(reply), call.tag)

        generator = Generator(self._service.target(), timeout_seconds=60, on_reply=check)
        with ThreadPoolExecutor(1) as thread:
            traffic = thread.submit(generator.open_loop, schedule(), seconds=_LONGEST_STEP_SECONDS)
            try:
                seconds = seconds_for(work)
            finally:
                done.set()
        timings = without_failures(traffic.result()).timings
        reads = rows_where(timings, timings["kind"] == _READ)
        return seconds, 1e3 * float(np.percentile(reads["latency"], 99))

    def _reads(self) -> Iterator[tuple[pb.GetRankRequest, int]]:
        """Each with its right answer. Made many at a time, or that would show in latency."""
        while True:
            numbers = self._driver.random.integers(self._players, size=_LONE_CALLS)
            ranks = self._sorted.searchsorted(-self._scores[numbers]) + 1
            for name, rank in zip(self._driver.names(numbers), ranks.tolist(), strict=True):
                yield pb.GetRankRequest(board=self._driver.board, player_id=name), rank


def _check(reply: pb.GetRankResponse, rank: int) -> None:
    if reply.entry.rank != rank:
        raise click.ClickException(f"a wrong rank, which should be {rank}: {reply}")


@click.command(help=__doc__)
@players_option(1_000_000)
@click.option("--seconds", type=click.FloatRange(0.1, 60), default=3, help="Of each quiet spell.")
@cluster_option
def life(players: int, seconds: float, cluster: bool) -> None:
    with own_service(cluster) as service, service.client() as client:
        board = Life(service, client, players)
        rows = [*board.fill(), *board.rebalance(seconds), *board.lone_ranks("live")]
        rows += [*board.freeze(), *board.lone_ranks("frozen")]
    click.echo(table([f"{players:,} players", ""], rows))
