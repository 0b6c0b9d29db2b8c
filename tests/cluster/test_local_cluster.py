"""`rankband local-cluster`: every part a process, killed while two routers race."""

import asyncio
import itertools
import json
import os
import random
import re
import signal
import subprocess
from collections import Counter
from contextlib import AsyncExitStack

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from support.harness import RANKBAND, connected, event, eventually, serving
from support.reference import Reference

KEY = "a-preset-key"
PLAYERS = [f"p{n}" for n in range(300)]


def local_cluster(folder):
    env = {"RANKBAND_ADMIN_KEY": KEY}
    return serving("--data-dir", folder, command=(RANKBAND, "local-cluster"), env=env)


def pids(folder, role):
    listed = json.loads((folder / "processes.json").read_text())
    return [one["pid"] for one in listed if one["role"] == role]


def second_port(process):
    return int(re.search(r"gRPC on \S+:(\d+)", process.stdout.readline())[1])


def run(*arguments):
    done = subprocess.run([RANKBAND, *map(str, arguments)], capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return done.stdout


class Race:
    """Each event goes to both routers at once, again and again until one acknowledges it."""

    def __init__(self, boards):
        self.boards, self.alive = boards, list(boards)
        self.reference, self.chance = Reference(), random.Random(4)
        self.rounds, self.done = 0, False

    async def attempt(self, board, call):
        try:
            return await call(board)
        except grpc.aio.AioRpcError:
            assert board not in self.alive

    async def play(self, players):
        scores = Counter()
        while not self.done:
            self.rounds += 1
            events = []
            for player in self.chance.sample(players, 5):
                step, match = self.chance.randrange(300) - scores[player], f"m{self.rounds}"
                scores[player] += step
                events.append(event(player, step, match, at=self.rounds))
                self.reference.record(player, match, step, 0, self.rounds)
            replies = await asyncio.gather(
                *(self.attempt(one, lambda b, e=events: b.submit_all(e)) for one in self.boards)
            )
            accepted = sum(reply.accepted for reply in replies if reply)
            assert accepted == 5 or (accepted < 5 and len(self.alive) == 1)
            asked = [one["player_id"] for one in events]
            for board in self.boards:
                if reply := await self.attempt(board, lambda b, asked=asked: b.ranks(asked)):
                    assert [entry.score for entry in reply.entries] == [scores[p] for p in asked]

    async def go_on(self):
        goal = self.rounds + 100
        await eventually(lambda: self.rounds > goal)


@pytest.mark.long
async def test_two_routers_race_while_a_node_the_leader_a_router_and_zookeeper_die(tmp_path):
    async with AsyncExitStack() as stack:
        process = stack.enter_context(local_cluster(tmp_path))
        ports = process.grpc_port, second_port(process)
        first, second = [await stack.enter_async_context(connected(port, KEY)) for port in ports]
        board = await first.create(partitions=4)
        race = Race([board, board.through(second)])

        async def leader():
            return (await first.GetStatus()).cluster.leader

        async def is_whole_again():
            [status] = (await first.GetStatus()).boards
            return all(share.serving for share in status.shares)

        async with asyncio.TaskGroup() as group:
            for number in range(6):
                group.create_task(race.play(PLAYERS[number::6]))
            await race.go_on()
            await board.rebalance(12)
            await race.go_on()

            os.kill(pids(tmp_path, "node")[1], signal.SIGKILL)
            await race.go_on()
            deposed = await leader()
            os.kill(pids(tmp_path, "coordinator")[int(deposed[-1]) - 1], signal.SIGKILL)
            assert len((await board.rebalance(9)).after) == 9
            assert await leader() not in ("", deposed)
            await eventually(is_whole_again)

            race.alive.pop()
            os.kill(pids(tmp_path, "router")[1], signal.SIGKILL)
            await race.go_on()
            assert await board.problems() == []
            os.kill(pids(tmp_path, "zookeeper")[0], signal.SIGKILL)
            await race.go_on()
            race.done = True
        rows = race.reference.rows()
        assert await board.rows() == rows
        assert not psutil.pid_exists(pids(tmp_path, "zookeeper")[0])
        survivors = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        await eventually(lambda: not any(map(is_alive, survivors)))

    with local_cluster(tmp_path) as process:
        async with connected(second_port(process), KEY) as api:
            await eventually(lambda: is_available(api))
            assert await board.through(api).rows() == rows


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def is_available(api):
    return all(board.available for board in (await api.GetStatus()).boards)


@pytest.mark.long
async def test_an_operator_moves_in_looks_around_and_drains(tmp_path):
    with serving("--data-dir", tmp_path / "laptop"):
        run("create", "wins")
        run("submit", "wins", "ada", 30)
    folder = tmp_path / "cluster"
    with local_cluster(folder) as process:
        listed = json.loads((folder / "processes.json").read_text())
        assert all(one.keys() == {"role", "pid"} for one in listed)
        roles = Counter(one["role"] for one in listed)
        assert roles == {"zookeeper": 1, "postgres": 1, "node": 4, "router": 2, "coordinator": 2}
        everyone = psutil.Process(process.pid).children(recursive=True)
        sockets = [one for child in everyone if is_alive(child) for one in child.net_connections()]
        assert {one.laddr.ip.removeprefix("::ffff:") for one in sockets if one.laddr} == {
            "127.0.0.1"
        }
        password = (folder / "servers.password").read_text()
        assert not any(password in " ".join(one.cmdline()) for one in everyone if is_alive(one))

        moved = run(
            "migrate", "--data-dir", tmp_path / "laptop", "--config", folder / "cluster.toml"
        )
        assert "Moved 1 leaderboard, 1 event" in moved
        assert "ada has 31: rank 1" in run("submit", "wins", "ada", 1)
        status = run("status", "wins")
        for expected in (
            r"Leader +coordinator-\d",
            r"router-2 +127",
            r"node-4 .* up",
            "Lag",
            "Bands of",
        ):
            assert re.search(expected, status)
        holder = json.loads(run("status", "--json"))["boards"][0]["shares"][0]["node"]
        assert "can be stopped" in run("nodes", "remove", holder)
        assert holder not in run("status", "wins")

        async with connected(second_port(process), KEY) as api:
            board, router = (
                await api.create(partitions=8),
                psutil.Process(pids(folder, "router")[1]),
            )
            call = asyncio.create_task(board.fill(5_000))
            router.terminate()
            health = health_pb2_grpc.HealthStub(api.channel).Watch(health_pb2.HealthCheckRequest())
            while (await health.read()).status != health_pb2.HealthCheckResponse.NOT_SERVING:
                pass
            health.cancel()
            await call
        assert "router-2 ended with status 0" in "".join(itertools.islice(process.stdout, 2))
        assert "router-2" not in run("status")
    assert not any(map(is_alive, everyone))
