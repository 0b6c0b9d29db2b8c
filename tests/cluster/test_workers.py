"""`rankband router --workers`: several routers on one pair of ports."""

import asyncio
import json
import socket
import subprocess
from collections import Counter
from contextlib import AsyncExitStack

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from shard_router.write.forwarding import Reach

from support.clusters import ADMIN_KEY, cluster
from support.harness import RANKBAND, connected, event, eventually

WORKERS = 3


@pytest.fixture(scope="module")
async def site(servers, tmp_path_factory):
    async with cluster(servers, tmp_path_factory.mktemp("data")) as site:
        yield site


@pytest.fixture
def command(site, tmp_path):
    def value(one):
        if isinstance(one, dict):
            return "{" + ", ".join(f"{name} = {value(each)}" for name, each in one.items()) + "}"
        return f"[{', '.join(map(value, one))}]" if isinstance(one, list) else json.dumps(one)

    def command(**changes):
        settings = site.settings | {"name": "big"} | changes
        file = tmp_path / "cluster.toml"
        file.write_text("\n".join(f"{name} = {value(one)}" for name, one in settings.items()))
        return [RANKBAND, "router", "--config", str(file), "--workers", str(WORKERS)]

    return command


async def start(stack, command):
    process = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE)
    stack.push_async_callback(process.wait)
    stack.callback(lambda: process.returncode is None and process.terminate())
    ready = (await process.stdout.readline()).decode()
    assert ready.startswith("big with 3 workers is ready")
    ports = [int(word.strip(",").rpartition(":")[2]) for word in ready.split() if ".0.1:" in word]
    return process, *ports


def workers_of(process):
    children = psutil.Process(process.pid).children()
    return [one for one in children if "--multiprocessing-fork" in one.cmdline()]


async def samples(http_port, name):
    async with httpx.AsyncClient() as client:
        text = (await client.get(f"http://127.0.0.1:{http_port}/metrics")).text
    families = list(text_string_to_metric_families(text))
    assert len({family.name for family in families}) == len(families)
    return [one for family in families for one in family.samples if one.name == name]


def names(site):
    return sorted(one.name for one in site.backends.topology.members if one.worker)


@pytest.mark.long
async def test_workers_share_the_work_are_counted_together_and_stop_together(site, command):
    async with AsyncExitStack() as stack:
        process, grpc_port, http_port = await start(stack, command())
        await eventually(lambda: names(site) == ["big-1", "big-2", "big-3"])
        board = await site.api.create(partitions=32)
        leaderboard, _ = site.inside(board)
        through = board.through(await stack.enter_async_context(connected(grpc_port, ADMIN_KEY)))
        # Once to the workers' port, and once to a router that forwards to that port.
        for sender in (through, board):
            await sender.submit_all([event(f"p{n}", n) for n in range(400)])
        assert (await through.rank("p399")).entry.score == 798

        owners = Counter()
        for number in range(400):
            partition = leaderboard.partition_of(b"p%d" % number)
            if owner := site.router.peers.preferred(leaderboard, partition, Reach.ANYWHERE):
                owners[owner.name[-1]] += 2
        committed = await samples(http_port, "rankband_commit_events_sum")
        assert {one.labels["worker"]: one.value for one in committed if one.value} == owners

        victim, *_ = before = workers_of(process)
        victim.kill()

        async def is_whole_again():
            up = [one.value for one in await samples(http_port, "rankband_worker_up")]
            return victim not in workers_of(process) and up == [1] * WORKERS

        await eventually(is_whole_again)
        assert len({*before, *(after := workers_of(process))}) == WORKERS + 1
        process.terminate()
        assert await process.wait() == 0
        assert not any(one.is_running() for one in after)
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", grpc_port))


@pytest.mark.long
async def test_workers_do_not_outlive_their_supervisor(site, command):
    async with AsyncExitStack() as stack:
        process, *_ = await start(stack, command())
        workers = workers_of(process)
        process.kill()
        assert (await asyncio.to_thread(psutil.wait_procs, workers, 30))[1] == []


@pytest.mark.long
async def test_a_mistake_ends_them_all_and_is_told_once(site, command):
    wrong = command(ledger=site.settings["ledger"] | {"password": "wrong"})
    done = await asyncio.to_thread(subprocess.run, wrong, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert len(done.stderr.splitlines()) == done.stderr.count("check ledger.servers") == 1
