"""The archive on a real S3-compatible server."""

import itertools
import json
import resource
import signal
import subprocess
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
from pyarrow import fs

from rankband.archive.read import Cache, FrozenBoard
from rankband.archive.store import Store
from rankband.errors import DataLoss, InvalidArgument, Unavailable
from rankband_cli.local.servers import free_port

from support.harness import TOOLS, StillClock, event, eventually, refused, running

ACCESS_KEY, SECRET_KEY = "rankband-test", "not-a-real-secret"


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{part}.port{kind}"
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    ]
    ports = {name: free_port() for name in names}
    options = {
        **ports,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "dir": folder,
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 16,
        "volume.max": 50,
        "volume.minFreeSpace": "10MiB",
        "s3": "true",
        "s3.config": folder / "s3.json",
        "s3.port.iceberg": 0,
    }
    command = [TOOLS / "bin" / "weed", "server", *(f"-{k}={v}" for k, v in options.items())]
    with (folder / "log").open("w") as log, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        try:
            server.port = ports["s3.port"]
            server.query = (
                f"scheme=http&region=us-east-1&endpoint_override=127.0.0.1:{ports['s3.port']}"
            )
            server.files, _ = fs.FileSystem.from_uri(
                f"s3://games?{server.query}&allow_bucket_creation=true"
            )
            deadline = time.monotonic() + 90
            while True:
                try:
                    server.files.create_dir("games")
                    break
                except OSError:
                    assert server.poll() is None, (folder / "log").read_text()
                    assert time.monotonic() < deadline
                    time.sleep(0.2)
            ends = [one.laddr for one in psutil.Process(server.pid).net_connections("inet")]
            assert {end.ip for end in ends} == {"127.0.0.1"}
            yield server
        finally:
            server.kill()
            server.wait()


def stored(s3, prefix):
    listing = s3.files.get_file_info(fs.FileSelector(f"games/{prefix}", recursive=True))
    return sorted(info.path for info in listing if info.is_file and info.base_name != ".rankband")


async def test_freeze_read_revise_and_delete(s3, tmp_path):
    clock = StillClock("2026-08-03T12:00Z")
    async with running(tmp_path, clock=clock, archive=f"s3://games/life?{s3.query}") as site:
        board = await site.api.create(periods=["PERIOD_DAILY"], partitions=2)
        board = (await board.fill(9_000)).of("2026-08-03")
        rows = await board.rows()
        await site.move_clock("2026-08-04T01:00Z")
        await site.let_the_leader_work()
        assert f"games/life/{await board.file()}" in stored(s3, "life")
        assert not (tmp_path / "archive").exists()

    async with running(tmp_path, clock=clock) as site:
        board = board.through(site.api)
        assert await board.rows() == rows
        assert (await board.rank("p7", neighbors=1)).entry.rank == 9_000 - 7
        await board.submit_all([event("p7", 10**6, at="2026-08-03T13:00Z")], backfill=True)
        await site.api.PublishRevisions(leaderboard=board.name)
        assert ((await board.rank("p7")).entry.rank, await board.problems()) == (1, [])

        await board.rebuild()
        name = await board.file()
        s3.files.delete_file(f"games/life/{name}")
        with refused("DATA_LOSS", name):
            await board.top()
        await site.api.DeleteLeaderboard(leaderboard=board.name, force=True)
        await eventually(lambda: not stored(s3, "life"))


def test_a_store_that_cannot_be_used_is_refused_at_once(s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(Unavailable, match="the archive failed"):
        Store(f"s3://games/x?{s3.query}").check_writable()
    with pytest.raises(InvalidArgument) as caught:
        Store(f"s3://{ACCESS_KEY}:{SECRET_KEY}@games/x?{s3.query}")
    assert SECRET_KEY not in str(caught.value)


@pytest.mark.long
async def test_an_outage_is_neither_an_empty_board_nor_a_damaged_one(s3, tmp_path):
    clock = StillClock("2026-08-03T12:00Z")
    async with running(tmp_path, clock=clock, archive=f"s3://games/outage?{s3.query}") as site:
        board = (await (await site.api.create(periods=["PERIOD_DAILY"])).fill(5)).of("2026-08-03")
        await site.move_clock("2026-08-04T01:00Z")
        await site.let_the_leader_work()
        s3.send_signal(signal.SIGSTOP)
        try:
            with refused("UNAVAILABLE", "archive"):
                await board.top()
        finally:
            s3.send_signal(signal.SIGCONT)
        assert len(await board.rows()) == 5


class Spoiler(BaseHTTPRequestHandler):
    """Passes reads on to the real server, but for those that its `faults` spoil."""

    def do_GET(self):
        fault = next(self.server.faults, None)
        with closing(HTTPConnection("127.0.0.1", self.server.real_port)) as real:
            real.request(self.command, self.path, headers=dict(self.headers))
            reply = real.getresponse()
            status, headers, body = reply.status, reply.getheaders(), reply.read()
        if fault == "cut":
            if not (body := body[: len(body) // 2]):
                return
        elif fault:
            status, body = fault[0], f"<Error><Code>{fault[1]}</Code></Error>".encode()
            headers = [("Content-Length", len(body))]
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET


@contextmanager
def spoiling(s3):
    with ThreadingHTTPServer(("127.0.0.1", 0), Spoiler) as proxy:
        proxy.real_port, proxy.faults = s3.port, iter(())
        proxy.query = s3.query.replace(f":{s3.port}", f":{proxy.server_port}")
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


async def frozen_in(archive, folder):
    """Gives a read of both of a frozen board's files, and the name of one."""
    async with running(folder, clock=StillClock("2026-08-03T12:00Z"), archive=archive) as site:
        board = (await (await site.api.create(periods=["PERIOD_DAILY"])).fill(5)).of("2026-08-03")
        leaderboard, inner = site.inside(board)
        await site.move_clock("2026-08-04T01:00Z")
        await site.let_the_leader_work()
        archived = (await site.ledger.boards.get(inner.id)).archived

    def rank(store):
        return FrozenBoard(store, Cache(0), leaderboard, archived).ranks([b"p1"])[b"p1"][1]

    return rank, archived.stem + ".parquet"


async def test_only_a_files_own_faults_are_data_loss(s3, tmp_path):
    rank, name = await frozen_in(f"s3://games/faults?{s3.query}", tmp_path)
    with spoiling(s3) as proxy:
        store = Store(f"s3://games/faults?{proxy.query}")
        requests = itertools.count()
        proxy.faults = (None for _ in requests)
        assert rank(store) == 4
        total = next(requests)
        # The first request is for a size, and the last for a row group. Each is tried twice.
        cases = [(at, [(403, "AccessDenied")]) for at in range(total)]
        cases += [
            (at, [fault] * 2) for at in (0, total - 1) for fault in ((503, "SlowDown"), "cut")
        ]
        for at, faults in cases:
            proxy.faults = iter([None] * at + faults)
            with pytest.raises(Unavailable, match="the archive failed"):
                rank(store)
        assert rank(store) == 4
        with store.open(name) as file:
            whole = file.read()
        with s3.files.open_output_stream(f"games/faults/{name}") as file:
            file.write(whole[:100])
        with pytest.raises(DataLoss, match=name):
            rank(store)


async def test_too_many_open_files_is_no_data_loss(tmp_path):
    rank, _ = await frozen_in(str(tmp_path / "archive"), tmp_path)
    store, limits = Store(str(tmp_path / "archive")), resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        with pytest.raises(Unavailable, match="Too many open files"):
            rank(store)
    assert rank(store) == 4
