"""`rankband serve` and `rankband demo` as real processes."""

import asyncio
import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import urllib.request
from contextlib import closing
from pathlib import Path

import grpc
import psutil
import pytest

from rankband_cli.local.servers import free_port

from support.harness import (
    OLDEST_REDIS,
    RANKBAND,
    ROOT,
    Board,
    connected,
    eventually,
    refused,
    serving,
)
from support.marks import long_unless

KEY = {"RANKBAND_ADMIN_KEY": "a-preset-key"}


def run(*arguments, status=0, **env):
    command = [RANKBAND, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **env})
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr


def fails_to_serve(folder, *arguments, **env):
    free_ports = "--grpc-port", 0, "--http-port", 0
    return run("serve", "--data-dir", folder, *free_ports, *arguments, status=1, **env)


def nodes_of(process):
    return [child for child in psutil.Process(process.pid).children() if "-server" in child.name()]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def http_status(process, path):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{process.http_port}{path}") as reply:
            return reply.status
    except urllib.error.HTTPError as error:
        with error:
            return error.code


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
@long_unless(lambda ending: ending == signal.SIGKILL)
async def test_it_leaves_nothing_behind_and_comes_back_with_every_score(tmp_path, ending):
    acknowledged = []

    async def play(board, player):
        try:
            for number in range(100_000):
                await board.submit(f"{player}-{number}", number)
                acknowledged.append((f"{player}-{number}", number))
        except grpc.aio.AioRpcError:
            return

    with serving("--data-dir", tmp_path, env=KEY) as process:
        children = psutil.Process(process.pid).children()
        sockets = Path(nodes_of(process)[0].cwd())
        async with (
            connected(process.grpc_port, "a-preset-key") as api,
            asyncio.TaskGroup() as group,
        ):
            board = await api.create(id="game", partitions=2)
            for player in range(8):
                group.create_task(play(board, player))
            await eventually(lambda: len(acknowledged) > 400)
            process.send_signal(ending)
        assert process.wait() == (-ending if ending == signal.SIGKILL else 0)
    await eventually(lambda: not any(map(is_alive, children)) and not sockets.exists())

    with serving("--data-dir", tmp_path) as process:
        async with connected(process.grpc_port, "a-preset-key") as api:
            board = Board(api, "game")
            assert {(player, score) for player, _, score in await board.listing()} >= {
                *acknowledged
            }
            assert await board.problems() == []


@pytest.mark.long
async def test_dead_and_stalled_nodes_show_in_readiness_and_come_back(tmp_path):
    with serving("--data-dir", tmp_path, "--nodes", 2, env=KEY) as process:
        async with connected(process.grpc_port, "a-preset-key") as api:
            board = await (await api.create()).fill(100)
            await board.rebalance(4)
            rows, nodes = await board.rows(), nodes_of(process)
            assert (len(nodes), http_status(process, "/readyz")) == (2, 200)
            nodes[0].suspend()
            await eventually(lambda: http_status(process, "/readyz") == 503)
            assert http_status(process, "/healthz") == 200
            for node in nodes:
                node.kill()
            await eventually(lambda: http_status(process, "/readyz") == 200)
            assert await board.rows(limit=30) == rows
            assert len(set(nodes_of(process)) - set(nodes)) == 2


def test_only_loopback_and_only_the_owner(tmp_path):
    folder = tmp_path / ("a long name " * 12) / "data"
    with serving("--data-dir", folder) as process:
        listening = psutil.Process(process.pid).net_connections("tcp")
        assert {one.laddr.ip for one in listening} == {"127.0.0.1"}
        for node in nodes_of(process):
            assert not node.net_connections("inet")
            assert Path(node.cwd()).stat().st_mode & 0o077 == 0
        for path in [folder, folder / "admin.key", *folder.glob("ledger*")]:
            assert path.stat().st_mode & 0o077 == 0, path
        assert (folder / "admin.key").read_text().strip() not in process.output


@pytest.mark.long
def test_it_refuses_a_folder_in_use_and_taken_ports(tmp_path):
    with serving("--data-dir", tmp_path / "one") as process:
        assert "is in use" in fails_to_serve(tmp_path / "one")
        for option, port in [
            ("--grpc-port", process.grpc_port),
            ("--http-port", process.http_port),
        ]:
            said = fails_to_serve(tmp_path / "two", option, port)
            assert f"port {port} is already in use; choose another with {option}" in said
        assert "ready" in run("status")


def test_it_refuses_a_ledger_that_it_cannot_read_and_leaves_it_alone(tmp_path):
    ledger = tmp_path / "ledger.sqlite3"
    with closing(sqlite3.connect(ledger)) as database:
        database.execute("PRAGMA user_version = 99")
    assert "format 99" in fails_to_serve(tmp_path)
    ledger.write_text("not a database" * 100)
    assert "not a database" in fails_to_serve(tmp_path)
    assert ledger.read_text() == "not a database" * 100


@pytest.mark.long
async def test_a_new_preset_replaces_the_admin_key(tmp_path):
    with serving("--data-dir", tmp_path):
        first = (tmp_path / "admin.key").read_text().strip()
    with serving("--data-dir", tmp_path, env=KEY) as process:
        async with connected(process.grpc_port, "a-preset-key") as api:
            assert len((await api.ListKeys()).keys) == 1
            with refused("UNAUTHENTICATED"):
                await api.with_key(first).ListKeys()
    assert "RANKBAND_ADMIN_KEY" in fails_to_serve(tmp_path, RANKBAND_ADMIN_KEY="two words")


@pytest.mark.long
def test_commands_find_the_right_service_and_keep_its_key_for_it(tmp_path):
    with serving("--data-dir", tmp_path / "one", env=KEY) as one:
        run("create", "first")
        elsewhere = {"XDG_STATE_HOME": str(tmp_path), **KEY}
        with serving("--data-dir", tmp_path / "unlisted", env=elsewhere) as unlisted:
            address = f"127.0.0.1:{unlisted.grpc_port}"
            assert "needs a key" in run("list", status=1, RANKBAND_ADDRESS=address)
            run("list", RANKBAND_ADDRESS=address, RANKBAND_KEY="a-preset-key")
        with serving("--data-dir", tmp_path / "two"):
            assert "choose one with --address" in run("list", status=1)
            assert "first" in run("list", "--address", f"localhost:{one.grpc_port}")
            assert "first" not in run("list", "--data-dir", tmp_path / "two")
        one.kill()
        one.wait()
        assert "no service runs" in run("list", "--data-dir", tmp_path / "one", status=1)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert f"nothing answers at {address}" in run("list", "--address", address, status=1)


def test_it_uses_the_server_on_path(tmp_path):
    with serving("--data-dir", tmp_path, env={"PATH": str(OLDEST_REDIS.parent)}) as process:
        assert {node.exe() for node in nodes_of(process)} == {str(OLDEST_REDIS.resolve())}


@pytest.mark.long
def test_a_built_wheel_serves_outside_the_checkout_and_installs_valkey(tmp_path):
    python = [sys.executable, "-m"]
    subprocess.run(
        [*python, "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    [wheel] = tmp_path.glob("*.whl")
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    # With -S the checkout's editable install is not seen, while the libraries still are.
    env = {
        "PYTHONPATH": f"{tmp_path / 'site'}:{Path(psutil.__file__).parents[1]}",
        "PATH": str(tmp_path),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }
    command = sys.executable, "-S", RANKBAND, "serve"
    with serving("--data-dir", "data", command=command, env=env, cwd=tmp_path) as process:
        assert f"conda-forge's valkey-server >=8,<10 into {tmp_path / 'cache'}" in process.output
        run("create", "wins")
        assert "rank 1" in run("submit", "wins", "ada", 3)
    subprocess.run([*command[:-1], "protos", "proto"], env=env, cwd=tmp_path, check=True)
    written, originals = (
        {path.relative_to(root): path.read_bytes() for path in root.glob("proto/**/*.proto")}
        for root in (tmp_path, ROOT)
    )
    assert written == originals != {}


@pytest.mark.long
async def test_the_demo_plays_and_its_advice_works():
    with serving(command=(RANKBAND, "demo")) as process:
        advice = []
        while "Ctrl-C" not in (line := process.stdout.readline()):
            assert line
            if line.startswith("  "):
                advice.append(line.split()[1:])
        assert len(advice) == 9
        for arguments in advice:
            run(*arguments)
        before = json.loads(run("top", "arena", "-n", 1000, "--json"))
        assert before["board"]["total_players"] == 50_001
        await eventually(lambda: json.loads(run("top", "arena", "-n", 1000, "--json")) != before)


async def test_it_serves_although_it_cannot_say_so(tmp_path):
    port = free_port()
    command = "serve", "--data-dir", tmp_path, "--grpc-port", str(port), "--http-port", "0"
    with Path("/dev/full").open("w") as full:  # noqa: ASYNC230
        process = await asyncio.create_subprocess_exec(
            RANKBAND, *command, stdout=full, stderr=asyncio.subprocess.PIPE
        )
    try:
        assert b"No space left" in await process.stderr.readline()
        async with connected(port, (tmp_path / "admin.key").read_text().strip()) as api:
            assert await (await (await api.create()).fill(1)).listing() == [("p0", 1, 0)]
    finally:
        process.terminate()
        await process.wait()
