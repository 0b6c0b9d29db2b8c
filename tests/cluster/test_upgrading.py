"""docs/upgrading.md, from the real 0.4.0. It needs the repository's history."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import tarfile
import textwrap
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import grpc
import pytest

from rankband_cli.local import programs
from rankband_cli.local.child import Child
from rankband_cli.local.servers import free_port

from support.harness import ROOT, connected, eventually
from support.servers import PASSWORD, new_database, sql

RELEASE_0_4_0 = "fa2d4ba621b905c6da601b30b1874abf9037ca39"
BLOCKS = re.findall(r"```sh\n(.*?) *```", (ROOT / "docs/upgrading.md").read_text(), re.S)
BACK_UP, COORDINATOR, ROUTER, VERIFY, RESTORE, EMPTY_A_NODE = map(textwrap.dedent, BLOCKS)


class Operator:
    def __init__(self, folder, env):
        self.folder, self.env = folder, env

    def _script(self, release, block):
        """-P keeps the working folder, and PYTHONPATH puts the release before the installed one."""
        rankband = f"env PYTHONPATH={release} {sys.executable} -P -m rankband_cli "
        return ["bash", "-ec", re.sub("^rankband ", f"exec {rankband}", block)]

    async def run(self, block, **env):
        command, options = self._script(ROOT, block), {"cwd": self.folder, "env": self.env | env}
        await asyncio.to_thread(subprocess.check_call, command, **options)

    @asynccontextmanager
    async def started(self, release, block):
        port = free_port()
        env = {"RANKBAND_LISTEN__GRPC_PORT": str(port), "RANKBAND_LISTEN__HTTP_PORT": "0"}
        log = self.folder / f"{port}.log"
        child = Child(block, self._script(release, block), log, cwd=self.folder, env=self.env | env)
        child.stop_signal = signal.SIGTERM
        try:
            await eventually(lambda: child.check_running() or "is ready" in log.read_text(), 60)
            async with connected(port, PASSWORD) as api:
                api.address = f"127.0.0.1:{port}"
                yield api
        finally:
            await asyncio.to_thread(child.stop)

    @asynccontextmanager
    async def cluster(self, release):
        async with self.started(release, COORDINATOR), self.started(release, ROUTER) as api:
            yield api


async def shows(board, expected):
    async def does():
        with suppress(grpc.aio.AioRpcError):
            return await board.listing() == expected

    await eventually(does, 40)


@pytest.mark.long
@pytest.mark.timeout(420)
async def test_a_cluster_is_upgraded_taken_back_and_upgraded_again(servers, tmp_path):
    old, packed = tmp_path / "0.4.0", tmp_path / "0.4.0.tar"
    export = ["git", "-C", ROOT, "archive", f"--output={packed}", RELEASE_0_4_0]
    await asyncio.to_thread(subprocess.check_call, export)
    with tarfile.open(packed) as archive:
        archive.extractall(old)
    url = await new_database(await servers.shared("postgres"))
    node_program = await programs.find_node_program()
    (tmp_path / "valkey-cli").symlink_to(str(node_program).removesuffix("server") + "cli")
    path = await programs.find_postgres_programs(), tmp_path, os.environ["PATH"]
    env = dict.fromkeys(("PGPASSWORD", "REDISCLI_AUTH", "RANKBAND_KEY"), PASSWORD)
    env |= {"URL": url, "ARCHIVE": "archive", "PATH": os.pathsep.join(map(str, path))}
    operator = Operator(tmp_path, env | {"XDG_STATE_HOME": str(tmp_path)})

    async with AsyncExitStack() as stack:
        nodes = [await stack.enter_async_context(servers.own("node")) for _ in range(2)]
        listed = (f'{{name = "n{n}", address = "{one.address}"}}' for n, one in enumerate(nodes))
        lines = [
            f'archive = "archive"\nadmin_key = "{PASSWORD}"\nlisten.drain_seconds = 0',
            f"ledger.servers = {json.dumps([url])}\nindex.nodes = [{', '.join(listed)}]",
            f'zookeeper.hosts = ["{(await servers.shared("zookeeper")).address}"]',
            *(f'{section}.password = "{PASSWORD}"' for section in ("ledger", "zookeeper", "index")),
        ]
        (tmp_path / "cluster.toml").write_text("\n".join(lines))

        async with operator.cluster(old) as api:
            periods = ["PERIOD_ALL_TIME", "PERIOD_SEASON"]
            board = await api.create(id="wins", periods=periods, grace={"seconds": 1})
            await board.fill(300)
            await board.rebalance(4)
            await api.Rollover(leaderboard="wins", period="season-1")
            frozen = board.of("season-1")
            await eventually(
                lambda: asyncio.to_thread(lambda: [*tmp_path.glob("archive/*/*/*.players")])
            )
            before = await board.listing()
            await asyncio.sleep(1)
        await operator.run(BACK_UP)

        async with operator.started(old, ROUTER) as overlooked, operator.cluster(ROOT) as api:
            with pytest.raises(grpc.aio.AioRpcError):
                await board.through(overlooked).submit("by the old release", 1)
            assert await sql(url, "SELECT count(*) FROM events") == [(300,)]
            await operator.run(VERIFY, RANKBAND_ADDRESS=api.address)
            await shows(board := board.through(api), before)
            await shows(frozen.through(api), before)
            # All that the old release will find changed: nodes, band edges and archive files.
            await board.submit("after the upgrade", 10**6)
            await board.rebalance(6)
            await api.ErasePlayer(player_id="p7")

        await operator.run(RESTORE)
        for node in nodes:
            host, port = node.address.split(":")
            await operator.run(EMPTY_A_NODE, NODE_HOST=host, NODE_PORT=port)
        async with operator.cluster(old) as api:
            await shows(board := board.through(api), before)
            await shows(frozen.through(api), before)
            await board.submit("after going back", 10**6)
            await board.rebalance(3)
            assert await board.problems() == []
            latest = await board.listing()
            assert (latest[0][0], len(latest)) == ("after going back", 301)

        async with operator.cluster(ROOT) as api:
            await shows(board.through(api), latest)
            await operator.run(VERIFY, RANKBAND_ADDRESS=api.address)
