"""Ways to make a node on this machine refuse writes, while it goes on answering."""

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path

from rankband.settings import HOST
from rankband_cli.local.servers import free_port

# With a word of what the status then says.
REFUSALS = {
    "disk": "MISCONF",
    "replica": "replica",
    "no replicas": "NOREPLICAS",
    "no write commands": "NOPERM",
    "no ZADD": "ZADD",
    "keys only to read": "NOPERM",
}


@asynccontextmanager
async def refusing_writes(client, reason):
    acl, config = ("ACL", "SETUSER", "default"), ("CONFIG", "SET")
    command, broken, mended = {
        "disk": ((*config, "save"), ["86400 1"], [""]),
        "replica": (["REPLICAOF"], [HOST, free_port()], ["NO", "ONE"]),
        "no replicas": ((*config, "min-replicas-to-write"), [1], [0]),
        "no write commands": (acl, ["-@write"], ["+@all"]),
        "no ZADD": (acl, ["-zadd"], ["+@all"]),
        "keys only to read": (acl, ["resetkeys", "%R~*"], ["allkeys"]),
    }[reason]
    if reason == "disk":
        await _fail_a_snapshot(client)
    await client.execute_command(*command, *broken)
    try:
        yield
    finally:
        await client.execute_command(*command, *mended)


async def _fail_a_snapshot(client):
    """A folder is where the file should go."""
    settings = await client.config_get("dir", "dbfilename")
    blocker = Path(settings["dir"], settings["dbfilename"])
    await asyncio.to_thread(blocker.mkdir)
    try:
        await client.bgsave()
        while (await client.info("persistence"))["rdb_bgsave_in_progress"]:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    finally:
        await asyncio.to_thread(blocker.rmdir)
