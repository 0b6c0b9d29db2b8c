"""The states of a replica, and taking one over to load, retire or drop it."""

import secrets
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any

import msgpack

from rankband.index.connection import NodeError, ReplicaProblem
from rankband.index.node import NodeReplies, Nodes
from rankband.model.bands import BandTable

READY = b"ready"
JOINING = b"joining"
_RETIRED = b"retired"
_UNLINKS_PER_CALL = 1_000


class NotLoaded(ReplicaProblem):
    """A replica is missing, half-written, being loaded, or too far off the ledger to catch up."""


class Retired(NotLoaded):
    """Another generation serves the board now."""


class Behind(ReplicaProblem):
    """A replica lacks batches that the ledger has."""


def root_of(table: BandTable, node: str) -> str:
    """With the node's name, so that a server that gets another's address has nothing to say."""
    return f"rb:{table.generation}:{node}:"


async def sort_out(
    replies: NodeReplies, state: bytes
) -> tuple[dict[str, list[Any]], list[ReplicaProblem]]:
    """The replies of the nodes whose replicas are in `state`, and what is wrong with the others."""
    good, problems = {}, list[ReplicaProblem]()
    for node, reply in (await replies.each()).items():
        if isinstance(reply, NodeError):
            problems.append(reply)
        elif reply[0] != state:
            kind, found = Retired if reply[0] == _RETIRED else NotLoaded, reply[0].decode()
            problems.append(kind(node, f"the replica of {node} is {found.partition(':')[0]}"))
        else:
            good[node] = reply
    return good, problems


async def in_state(replies: NodeReplies, state: bytes) -> dict[str, list[Any]]:
    """Each node's reply, provided that all answered and their replicas are in `state`."""
    good, problems = await sort_out(replies, state)
    if problems:
        raise problems[0]
    return good


async def claim(
    nodes: Nodes, table: BandTable, names: Collection[str], version: bytes, used: bool = True
) -> bytes:
    """Empties some nodes' replicas, and gives the state that only this caller can write them in."""
    state = f"loading:{secrets.token_hex(8)}".encode()
    no_players = msgpack.packb([0] * len(table.segment_bands))
    await _act(nodes, table, state, "claim", dict.fromkeys(names, (version, no_players)))
    for name in names if used else ():
        await _unlink(nodes, table, state, name, (f"b{band}" for band in table.bands_on(name)))
        await _unlink(nodes, table, state, name, (f"d{n}" for n in table.buckets_on(name)))
    return state


async def left_joining(nodes: Nodes, table: BandTable) -> list[ReplicaProblem]:
    """The replicas whose loader stopped at its last step. They take batches, but no reads."""
    calls = {name: (root_of(table, name), READY, "look") for name in table.nodes}
    joining, _ = await sort_out(nodes.run("replica", calls, impatient=True), JOINING)
    return [NotLoaded(name, f"the replica of {name} was left joining") for name in joining]


async def keys_written(nodes: Nodes, table: BandTable, name: str) -> int:
    node = nodes.by_name.get(name)
    found = node and await node.send(
        "HGET", root_of(table, name) + "meta", "written", impatient=True
    )
    return int(found) if isinstance(found, bytes) else 0


async def retire(nodes: Nodes, tables: Iterable[BandTable]) -> list[bytes]:
    """Makes replicas refuse routers that have not heard of a switch. Gives their last versions."""
    sent = [
        nodes.run(
            "replica",
            {name: (root_of(table, name), _RETIRED, "retire") for name in table.nodes},
            impatient=True,
        )
        for table in tables
    ]
    stopped = [(await sort_out(replies, _RETIRED))[0] for replies in sent]
    return [version for some in stopped for _, version in some.values() if version]


async def drop(nodes: Nodes, table: BandTable, names: Collection[str]) -> None:
    state = await claim(nodes, table, names, b"")
    await _act(nodes, table, state, "unlink", dict.fromkeys(names, ("meta",)))


async def _unlink(
    nodes: Nodes, table: BandTable, state: bytes, name: str, keys: Iterable[str]
) -> None:
    remaining = iter(keys)
    while some := list(islice(remaining, _UNLINKS_PER_CALL)):
        await _act(nodes, table, state, "unlink", {name: some})


async def _act(
    nodes: Nodes, table: BandTable, state: bytes, action: str, arguments: dict[str, Any]
) -> None:
    calls = {name: (root_of(table, name), state, action, one) for name, one in arguments.items()}
    await in_state(nodes.run("replica", calls), state)
