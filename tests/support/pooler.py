"""A real PgBouncer in transaction mode. conda-forge has none, so it is from PATH or Debian."""

import asyncio
import os
import shutil
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from rankband.settings import HOST
from rankband_cli.local import programs
from rankband_cli.local.servers import Server, free_port

from support.servers import PASSWORD

_DOWNLOAD = ["install", "-y", "--download-only", "--no-install-recommends", "pgbouncer"]


async def _find_program():
    if found := shutil.which("pgbouncer"):
        return Path(found)
    install = partial(programs.unpack_from_debian, ["-o", "Debug::NoLocking=1", *_DOWNLOAD])
    return await programs._cached("pgbouncer", "usr/sbin/pgbouncer", install, "put it on PATH")


class Pooler(Server):
    def __init__(self, program, folder, server, more):
        self.port = free_port()
        settings = {
            "listen_addr": HOST,
            "listen_port": self.port,
            "unix_socket_dir": "",
            "pool_mode": "transaction",
            "auth_type": "scram-sha-256",
            "auth_file": "users",
            # A client then gets another server connection as often as can be.
            "server_round_robin": 1,
            "server_login_retry": 1,
            **more,
        }
        host, port = server.address.split(":")
        lines = ["[databases]", f"* = host={host} port={port}", "[pgbouncer]"]
        lines += (f"{name} = {value}" for name, value in settings.items())
        folder.mkdir(parents=True)
        (folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")
        (folder / "users").write_text(f'"rankband" "{PASSWORD}"\n')
        libraries = os.pathsep.join(map(str, program.parents[1].glob("lib/*-linux-gnu")))
        command = [program, *["--user=nobody"] * (os.geteuid() == 0), "pgbouncer.ini"]
        options = {"cwd": folder, "env": {"LD_LIBRARY_PATH": libraries}}
        super().__init__("pgbouncer", command, folder / "log", **options)


@asynccontextmanager
async def pooler_before(server, folder, **more):
    pooler = Pooler(await _find_program(), folder, server, more)
    try:
        await pooler.wait_until_up()
        yield pooler
    finally:
        await asyncio.to_thread(pooler.stop)
