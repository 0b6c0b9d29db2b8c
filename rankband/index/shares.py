"""The states of a share, and taking one over to load or drop it."""

import secrets
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any

import msgpack

from rankband.errors import Unavailable
from rankband.index.node import NodeError, Nodes, Replies
from rankband.model.bands import BandTable

READY = b"ready"
_UNLINKS_PER_CALL = 1_000


class NotLoaded(Unavailable):
    """A share is missing, half-written, being loaded, or too far off the ledger to catch up."""


class Behind(Unavailable):
    """A share lacks batches that the ledger has."""


def root_of(table: BandTable) -> str:
    return f"rb:{table.generation}:"


async def in_state(replies: Replies, state: bytes) -> dict[str, list[Any]]:
    """Each node's reply, provided that all answered and their shares are in `state`."""
    checked = {}
    for node, reply in (await replies.each()).items():
        if isinstance(reply, NodeError):
            raise reply
        if reply[0] != state:
            raise NotLoaded(f"the share of {node} is {reply[0].decode().partition(':')[0]}")
        checked[node] = reply
    return checked


async def claim(
    nodes: Nodes, table: BandTable, names: Collection[str], version: bytes, used: bool = True
) -> bytes:
    """Empties some nodes' shares, and gives the state that only this caller can write them in."""
    state = f"loading:{secrets.token_hex(8)}".encode()
    no_players = msgpack.packb([0] * len(table.segment_bands))
    await _act(nodes, table, state, "claim", dict.fromkeys(names, (version, no_players)))
    for name in names if used else ():
        await _unlink(nodes, table, state, name, (f"b{band}" for band in table.bands_on(name)))
        await _unlink(nodes, table, state, name, (f"d{n}" for n in table.buckets_on(name)))
    return state


async def drop(nodes: Nodes, table: BandTable) -> None:
    state = await claim(nodes, table, table.nodes, b"")
    await _act(nodes, table, state, "unlink", dict.fromkeys(table.nodes, ("meta",)))


async def _unlink(
    nodes: Nodes, table: BandTable, state: bytes, name: str, keys: Iterable[str]
) -> None:
    remaining = iter(keys)
    while some := list(islice(remaining, _UNLINKS_PER_CALL)):
        await _act(nodes, table, state, "unlink", {name: some})


async def _act(
    nodes: Nodes, table: BandTable, state: bytes, action: str, arguments: dict[str, Any]
) -> None:
    calls = {name: (root_of(table), state, action, value) for name, value in arguments.items()}
    await in_state(nodes.run("share", calls), state)
