"""The capacity model on costs that are known, and its measuring on a real cluster."""

import math
import subprocess
import sys

import pytest

from benchmarks.capacity import measurements
from benchmarks.capacity.command import plan
from benchmarks.capacity.measurements import (
    MIX,
    WRITES,
    Cost,
    Footprint,
    Load,
    Measurement,
    Rebalance,
    Setup,
)
from benchmarks.capacity.measuring import MIX_CALLS
from benchmarks.capacity.model import Model, errors_without
from benchmarks.capacity.projection import GIB, Demand, Machine, project, split_to_fit

DEMAND = Demand(250_000, 0.4, 500_000_000)
FLAT = dict.fromkeys(Cost, 100.0) | {Cost.ROUTER_CPU: 50.0, Cost.NODE_CPU: 8.0}


def setups(players=20_000_000):
    return [one for clusters in plan(players).values() for sizes in clusters for one in sizes]


def invented(setup, costs):
    loads = dict.fromkeys([MIX, *MIX_CALLS], Load(1_000, costs, 500))
    footprint = Footprint(150, 200, 120, GIB // 2)
    return Measurement(setup, loads, footprint, Rebalance(setup.players, 100_000, 2, 1, 200))


def law(setup):
    batches = setup.partitions / setup.routers
    cost = 10 + 3 * batches + math.log2(setup.players) / 2 - 10**6 / setup.players
    read = setup.nodes * (1 - (1 - 1 / setup.nodes) ** 32)
    with_nodes = cost + 4 * setup.copies + read * (1 + setup.nodes / 9) + setup.nodes * batches
    return dict.fromkeys(Cost, cost) | {Cost.ROUTER_CPU: with_nodes, Cost.NODE_CPU: with_nodes}


def flat_projection(hottest_share):
    return project([invented(one, FLAT) for one in setups()], DEMAND, hottest_share)


def test_the_planned_setups_pin_down_a_law_far_beyond_them():
    model, far = Model([invented(one, law(one)) for one in setups()]), Setup(40, 8, 500_000_000)
    assert model.predict(far, MIX) == pytest.approx(law(far))


def test_a_cost_that_fell_with_nodes_is_not_projected_to_nothing():
    falling = [invented(one, dict.fromkeys(Cost, 100.0 - one.nodes)) for one in setups()]
    assert 68 <= Model(falling).predict(Setup(40, 1, 10**6), MIX)[Cost.NODE_CPU] <= 99


def test_the_ledger_is_not_charged_for_nodes():
    rising = [invented(one, dict.fromkeys(Cost, 100.0 + one.nodes)) for one in setups()]
    predicted = Model(rising).predict(Setup(40, 1, 10**6), MIX)
    assert predicted[Cost.NODE_CPU] == pytest.approx(140, rel=0.02)
    assert predicted[Cost.LEDGER_CPU] < 120


def test_a_check_is_not_fitted_on_what_it_predicts():
    *others, last = [invented(one, law(one)) for one in setups()]
    costs = law(last.setup)
    costs |= {Cost.ROUTER_CPU: 2 * costs[Cost.ROUTER_CPU], Cost.LEDGER_CPU: 0.1}
    surprise = invented(last.setup, costs)
    errors = errors_without(surprise, [*others, surprise])[MIX]
    assert errors[Cost.ROUTER_CPU] == pytest.approx(-0.5)
    assert errors[Cost.NODE_CPU] == pytest.approx(0, abs=1e-6)
    assert Cost.LEDGER_CPU not in errors


def test_machines_for_costs_that_can_be_worked_out_on_paper():
    projection = flat_projection(lambda nodes, part_of_day: 0.1 if part_of_day > 0.1 else 1)
    routers, nodes, ledger = projection.tiers.values()
    machine = Machine(16, 64 * GIB, 1e9)
    # 250,000 x 50 µs is 12.5 cores, and each router is planned to be 60% busy.
    assert (routers.processes, routers.machines(machine)["cores"]) == (21, 2)
    # Two copies of two generations, at 150 bytes.
    assert nodes.memory_bytes == 300e9
    assert (nodes.processes, nodes.machines(machine)["memory"]) == (18, 6)
    assert ledger.busy_cores == pytest.approx(25 + 0.1)
    assert ledger.machines(machine) == {"cores": 3, "memory": 2, "network": 1}
    # A copy's writes take 0.4 cores in all, and 1.2 more are spread evenly.
    even, noon, rebalancing, midnight = projection.hottest_node_cores.values()
    assert even == pytest.approx(2 / 18)
    assert noon == pytest.approx(0.4 * (0.1 + 1 / 18) + 1.2 / 18)
    assert rebalancing == pytest.approx(noon + 0.1)
    assert midnight == pytest.approx(0.4 + 1.2 / 18)
    assert projection.rebalance_seconds == 5_000


def test_a_hot_node_calls_for_more_nodes_than_memory_does():
    found = [invented(one, FLAT) for one in setups()]
    busier = DEMAND._replace(calls_per_second=1_000_000)
    assert project(found, busier, lambda nodes, _: 4 / nodes).setup.nodes == 27


def test_where_no_count_cools_the_hottest_node_the_others_still_have_room():
    found = [invented(one, FLAT) for one in setups()]
    projection = project(found, DEMAND._replace(calls_per_second=3_000_000), lambda *_: 0.5)
    # 24 cores, of which a node may take 0.6.
    assert projection.setup.nodes == 54
    assert projection.hottest_node_cores["at noon"] > 1


def test_a_board_that_is_too_hot_is_split():
    found = [invented(one, FLAT) for one in setups()]
    busier = DEMAND._replace(calls_per_second=1_000_000)
    # The hottest node takes all of one copy's writes, which come to 1.6 cores.
    assert not project(found, busier, lambda *_: 1).fits
    boards, each = split_to_fit(found, busier, lambda *_: 1)
    assert (boards, each.setup.players) == (3, 500_000_000 // 3)


@pytest.mark.long
def test_a_run_measures_only_what_its_file_lacks(tmp_path):
    file, missing = tmp_path / "capacity.json", Setup(2, 4, 1_000)
    earlier = {one: invented(one, FLAT) for one in setups(64_000) if one != missing}
    for one in earlier.values():
        measurements.add(file, one)
    command = [sys.executable, "-m", "benchmarks", "capacity", "--file", file]
    printed = subprocess.check_output([*command, "--players=64000", "--seconds=0.1"], text=True)

    saved = measurements.read(file)
    new = saved.pop(missing)
    assert saved == earlier
    write, read = new.loads[WRITES].costs, new.loads["GetRank"].costs
    # A write takes the id to two nodes, to the ledger and its log, and at times to another router.
    assert write[Cost.NODE_BYTES] > 2 * 24
    assert min(write[Cost.LEDGER_BYTES], write[Cost.LOG_BYTES], write[Cost.CALLER_BYTES]) > 24
    assert write[Cost.PEER_BYTES] > read[Cost.PEER_BYTES]
    assert write[Cost.LOG_BYTES] > read[Cost.LOG_BYTES]
    assert min(new.footprint.node_bytes_per_copy, new.footprint.event_bytes) > 24
    for label in ("Measured", "Fitted", "Checked", "Projected"):
        assert f"### {label}: " in printed
