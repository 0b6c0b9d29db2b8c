"""Times a rebalance and each change of nodes, and watches the nodes' memory meanwhile."""

import os
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from google.protobuf.message import Message

from benchmarks.boards import wait_for_the_leader
from benchmarks.capacity.measurements import BANDS_PER_NODE, REBALANCE, MoveCost, Setup
from benchmarks.probes import Probes, cpu_seconds
from loadtest.driver import Driver
from loadtest.service import OwnService
from rankband.v1 import admin_pb2 as admin

_LOOK_SECONDS = 0.1
_LONGEST_MOVE_SECONDS = 3_600


def measure_moves(service: OwnService, driver: Driver, setup: Setup) -> dict[str, MoveCost]:
    """It leaves the last node dead."""
    client, pids = driver.client, service.pids_by_role
    last = client.call(admin.ListNodesRequest()).nodes[-1]

    def memory() -> int:
        return sum(node.memory_bytes for node in client.call(admin.ListNodesRequest()).nodes)

    def change(request: Message, is_used: bool) -> None:
        client.call(request)
        deadline = time.monotonic() + _LONGEST_MOVE_SECONDS
        while time.monotonic() < deadline:
            [board] = client.call(admin.GetStatusRequest(leaderboard=driver.name)).boards
            if any(share.node == last.name for share in board.shares) == is_used:
                return
            time.sleep(_LOOK_SECONDS)
        raise TimeoutError("the board did not move in time")

    def timed(work: Callable[[], None], beforehand: Callable[[], None] = lambda: None) -> MoveCost:
        wait_for_the_leader(client)
        held = peak = memory()
        beforehand()
        probes = Probes(service)
        before, leader = probes.node_totals(), cpu_seconds(pids["coordinator"])
        began = time.perf_counter()
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(work)
            while not running.done():
                peak = max(peak, memory())
                time.sleep(_LOOK_SECONDS)
            running.result()
        seconds, used = time.perf_counter() - began, probes.node_totals() - before
        return MoveCost(
            seconds,
            max(peak, memory()) / held,
            1e6 * (used["used_cpu_user"] + used["used_cpu_sys"]) / setup.players,
            1e6 * (cpu_seconds(pids["coordinator"]) - leader) / setup.players,
            (used["total_net_input_bytes"] + used["total_net_output_bytes"]) / setup.players,
        )

    def kill() -> None:
        os.kill(pids["node"][-1], signal.SIGKILL)
        time.sleep(1)

    name, address = last.name, last.address
    return {
        REBALANCE: timed(lambda: driver.rebalance(BANDS_PER_NODE * setup.nodes)),
        "draining a node": timed(lambda: change(admin.DrainNodeRequest(name=name), False)),
        "adding a node": timed(
            lambda: change(admin.AddNodeRequest(name=name, address=address), True)
        ),
        "removing a dead node": timed(
            lambda: change(admin.RemoveNodeRequest(name=name), False), kill
        ),
    }
