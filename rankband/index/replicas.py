"""The states of a replica, and taking one over to load, retire or drop it."""

import secrets
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate, batched, chain
from typing import Any

import msgpack

from rankband.index.connection import NodeError, ReplicaProblem
from rankband.index.counts import cells_of
from rankband.index.node import NodeReplies, Nodes
from rankband.model.bands import BandTable, node_of

READY = b"ready"
JOINING = b"joining"
_RETIRED = b"retired"
_UNLINKS_PER_CALL = 1_000


class NotLoaded(ReplicaProblem):
    """A replica is missing, half-written, being loaded, or too far off the ledger to catch up."""


class Retired(NotLoaded):
    """Another generation, or another revision, serves the board now."""


class Outdated(NotLoaded):
    """A replica has its counts as Rankband 0.4.0 kept them."""


class Behind(ReplicaProblem):
    """A replica lacks batches that the ledger has."""


_PROBLEMS = {_RETIRED: Retired, b"outdated": Outdated}


def root_of(table: BandTable, replica: str) -> str:
    """With the node's name, so that a server that gets another's address has nothing to say."""
    return f"rb:{table.generation}:{replica}:"


def heading_of(table: BandTable, replica: str) -> tuple[str, str, str]:
    """What every script takes first.

    A replica at the previous revision holds all that this one needs of it. The first write of
    this revision moves it on, and it then refuses whoever still expects the shards that it had.
    """
    return root_of(table, replica), table.revision, table.previous_revision


async def sort_out(
    replies: NodeReplies, state: bytes
) -> tuple[dict[str, list[Any]], list[ReplicaProblem]]:
    """The replies of the replicas that are in `state`, and what is wrong with the others."""
    good, problems = {}, list[ReplicaProblem]()
    for name, reply in (await replies.each()).items():
        if isinstance(reply, NodeError):
            problems.append(reply)
        elif reply[0] != state:
            kind, found = _PROBLEMS.get(reply[0], NotLoaded), reply[0].decode().partition(":")[0]
            problems.append(kind(name, f"the replica of {node_of(name)} is {found}"))
        else:
            good[name] = reply
    return good, problems


async def in_state(replies: NodeReplies, state: bytes) -> dict[str, list[Any]]:
    """Each replica's reply, provided that all answered and are in `state`."""
    good, problems = await sort_out(replies, state)
    if problems:
        raise problems[0]
    return good


async def claim(
    nodes: Nodes,
    table: BandTable,
    names: Collection[str],
    version: bytes,
    used: bool = True,
    before_segment: Sequence[int] = (),
) -> bytes:
    """Empties some replicas, and gives the state that only this caller can write them in."""
    state, cells = f"loading:{secrets.token_hex(8)}".encode(), cells_of(table)
    starts = {name: (version, cells.packed(name, before_segment)) for name in names}
    await in_state(_act(nodes, table, state, "claim", starts), state)
    for name in names if used else ():
        await _unlink(nodes, table, state, name, table.shards_ever_on(name))
    return state


async def convert(nodes: Nodes, table: BandTable, names: Collection[str]) -> None:
    """Brings Outdated replicas up to date where they are. One that fails stays as it was."""
    asked = {
        name: node.send("HMGET", root_of(table, name) + "meta", "version", "counts")
        for name in names
        if (node := nodes.by_name.get(name))
    }
    converted = {}
    for name, future in asked.items():
        if isinstance(reply := await future, list) and all(reply):
            before_segment = [0, *accumulate(msgpack.unpackb(reply[1]))]
            converted[name] = reply[0], cells_of(table).packed(name, before_segment)
    await _act(nodes, table, READY, "convert", converted).each()


async def left_joining(nodes: Nodes, table: BandTable) -> list[ReplicaProblem]:
    """The replicas whose loader stopped at its last step. They take batches, but no reads."""
    replies = _act(nodes, table, READY, "look", dict.fromkeys(table.replicas), impatient=True)
    joining, _ = await sort_out(replies, JOINING)
    return [NotLoaded(name, f"the replica of {node_of(name)} was left joining") for name in joining]


async def keys_written(nodes: Nodes, table: BandTable, name: str) -> int | None:
    node = nodes.by_name.get(node_of(name))
    found = node and await node.send(
        "HGET", root_of(table, name) + "meta", "written", impatient=True
    )
    return int(found) if isinstance(found, bytes) else None


async def retire(
    nodes: Nodes, tables: Iterable[BandTable], current: BandTable | None
) -> list[bytes]:
    """Makes replicas refuse routers that have not heard of a switch. Gives their last versions."""
    sent = []
    for table in tables:
        leaving = dict.fromkeys(set(table.replicas) - shared_by(table, current))
        sent.append((_act(nodes, table, _RETIRED, "retire", leaving, impatient=True), _RETIRED))
    if current and current.revision:
        staying = dict.fromkeys(current.replicas)
        sent.append((_act(nodes, current, READY, "look", staying, impatient=True), READY))
    stopped = [(await sort_out(*one))[0] for one in sent]
    return [version for some in stopped for _, version in some.values() if version]


async def drop(
    nodes: Nodes, table: BandTable, names: Collection[str], current: BandTable | None
) -> None:
    """All that these replicas hold for `table`, unless they also hold it for `current`."""
    staying = shared_by(table, current).intersection(names)
    for name in staying:
        assert current
        # One that is not serving is going to be emptied and loaded again.
        with suppress(NotLoaded):
            given_up = set(table.shards_on[name]).difference(current.shards_on[name])
            await _unlink(nodes, current, READY, name, given_up)
    leaving = set(names) - staying
    state = await claim(nodes, table, leaving, b"")
    await in_state(_act(nodes, table, state, "unlink", dict.fromkeys(leaving, ("meta",))), state)


def shared_by(table: BandTable, other: BandTable | None) -> set[str]:
    """The replicas that two revisions of a generation have in common."""
    if other is None or other.generation != table.generation:
        return set()
    return table.shards_on.keys() & other.shards_on.keys()


async def _unlink(
    nodes: Nodes, table: BandTable, state: bytes, name: str, shards: Collection[int]
) -> None:
    bands = (f"b{band}" for band in table.bands_in(shards))
    buckets = (f"d{bucket}" for shard in shards for bucket in table.buckets_in(shard))
    for some in batched(chain(bands, buckets), _UNLINKS_PER_CALL, strict=False):
        await in_state(_act(nodes, table, state, "unlink", {name: some}), state)


def _act(
    nodes: Nodes,
    table: BandTable,
    state: bytes,
    action: str,
    arguments: Mapping[str, Any],
    impatient: bool = False,
) -> NodeReplies:
    calls = {
        name: (*heading_of(table, name), state, action, one) for name, one in arguments.items()
    }
    return nodes.run("replica", calls, impatient)
