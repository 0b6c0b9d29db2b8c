"""Keys of replicas that nobody has on record any more.

A node that restarts from an old snapshot brings them back, and a deposed leader can leave some.
"""

from collections.abc import AsyncIterator, Collection
from typing import Any

from rankband.index.connection import NodeError
from rankband.index.node import Node

_KEYS_PER_STEP = 1_000


async def keys_by_root(node: Node, owner: str) -> AsyncIterator[dict[str, list[bytes]]]:
    """A few at a time. Only of one ledger's generations, since another may share the server."""
    cursor = b"0"
    while True:
        pattern = f"rb:{owner}*:{node.name}[:+]*"
        cursor, keys = await _ask(node, "SCAN", cursor, "MATCH", pattern, "COUNT", _KEYS_PER_STEP)
        found: dict[str, list[bytes]] = {}
        for key in keys:
            found.setdefault(key.rpartition(b":")[0].decode() + ":", []).append(key)
        yield found
        if cursor == b"0":
            return


async def remove(node: Node, keys: Collection[bytes]) -> None:
    """With their replica's state, so that what is left of it refuses to be read."""
    metas = {key.rpartition(b":")[0] + b":meta" for key in keys}
    await _ask(node, "UNLINK", *metas, *keys)


async def _ask(node: Node, *command: str | int | bytes) -> Any:
    if isinstance(reply := await node.send(*command), NodeError):
        raise reply
    return reply
