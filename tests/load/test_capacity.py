"""The projection on costs that are known, and its measuring on a real cluster."""

import subprocess
import sys

import pytest

from benchmarks.capacity import measurements
from benchmarks.capacity.command import plan
from benchmarks.capacity.measurements import (
    MIX,
    REBALANCE,
    WRITES,
    Cost,
    Footprint,
    HotNode,
    Load,
    Measurement,
    MoveCost,
)
from benchmarks.capacity.measuring import MIX_CALLS
from benchmarks.capacity.projection import GIB, Demand, Machine, project

DEMAND = Demand(250_000, 0.4, 0.5, 500_000_000)
FLAT = dict.fromkeys(Cost, 100.0) | {Cost.ROUTER_CPU: 50.0, Cost.NODE_CPU: 8.0}


def invented(setup, costs=FLAT):
    loads = dict.fromkeys([MIX, *MIX_CALLS], Load(1_000, costs, 500, 50))
    moves = {REBALANCE: MoveCost(setup.players / 100_000, 2, 16, 1, 200)}
    return Measurement(setup, loads, Footprint(150, 200, 120, GIB // 2), moves, HotNode(1, 3, 2))


def test_machines_for_costs_that_can_be_worked_out_on_paper():
    projection = project(*map(invented, plan(5_000_000)[-3:]), DEMAND)
    shared, ledger = projection.tiers.values()
    machine = Machine(16, 64 * GIB, 1e9)
    # 250,000 x 50 µs is 12.5 cores, and each router is planned to be 60% busy.
    assert (projection.routers, projection.nodes, projection.partitions) == (21, 32, 20)
    # Two copies of two generations, at 150 bytes.
    assert shared.memory_bytes == 300e9 + 21 * GIB // 2
    assert shared.machines(machine) == {"cores": 4, "memory": 7, "network": 1}
    assert ledger.machines(machine) == {"cores": 3, "memory": 2, "network": 1}
    # Calls take 2 cores and a rebalance 1.6; the hot band takes 2.2 µs of each call.
    assert list(projection.node_cores.values()) == pytest.approx([2 / 32, 3.6 / 32, 2 / 32 + 0.55])
    assert projection.rebalance_seconds == 5_000


@pytest.mark.parametrize(("on_the_large_board", "routers"), [(100, 42), (25, 21)])
def test_a_cost_rises_with_the_board_and_never_falls(on_the_large_board, routers):
    *_, wide, small, large = plan(5_000_000)
    large = invented(large, FLAT | {Cost.ROUTER_CPU: on_the_large_board})
    assert project(invented(wide), invented(small), large, DEMAND).routers == routers


@pytest.mark.long
@pytest.mark.timeout(300)
def test_a_run_measures_only_what_its_file_lacks(tmp_path):
    *others, wide, small, large = plan(100_000)
    file, earlier = tmp_path / "capacity.json", {one: invented(one) for one in (*others, small)}
    for one in earlier.values():
        measurements.add(file, one)
    command = [sys.executable, "-m", "benchmarks", "capacity", "--file", file]
    printed = subprocess.check_output([*command, "--players=100000", "--seconds=0.2"], text=True)

    saved = measurements.read(file)
    hot_node, new = saved.pop(wide).hot_node, saved.pop(large)
    assert saved == earlier
    assert hot_node.share_of_inserts > 0.5
    rebalance, *changes = new.moves.values()
    assert rebalance.network_bytes > 2 * max(one.network_bytes for one in changes)
    write, read = new.loads[WRITES].costs, new.loads["GetRank"].costs
    # A write takes the id to two nodes, to the ledger and its log, and at times to another router.
    assert write[Cost.NODE_BYTES] > 2 * 24
    assert min(write[Cost.LEDGER_BYTES], write[Cost.LOG_BYTES], write[Cost.CALLER_BYTES]) > 24
    assert write[Cost.PEER_BYTES] > read[Cost.PEER_BYTES]
    assert write[Cost.LOG_BYTES] > read[Cost.LOG_BYTES]
    assert min(new.footprint.node_bytes_per_copy, new.footprint.event_bytes) > 24
    for label in ("Measured", "Projected"):
        assert f"### {label}: " in printed
