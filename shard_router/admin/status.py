"""GetStatus: the processes, the servers, the nodes and the boards on them."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version

from coordinator.backends import Backends
from coordinator.balancing import describe_bands
from rankband.clock import DOUBT_SECONDS, SECOND_US, doubt_of
from rankband.errors import Unavailable
from rankband.index.apply import send_batches
from rankband.index.connection import NodeError
from rankband.index.query import Extent, Query
from rankband.index.replicas import READY, keys_written
from rankband.model.bands import node_of
from rankband.model.boards import Board
from rankband.model.changes import batches_behind
from rankband.model.roster import NodeState
from rankband.model.rules import Leaderboard
from rankband.v1 import admin_pb2 as pb
from rankband.v1.leaderboard_pb2 import BoardRef
from shard_router.admin.partitions import warn_of_few_partitions
from shard_router.live_board import LiveBoard
from shard_router.router import Router

_Status = pb.GetStatusResponse
# The status is most wanted while the ledger is out.
_LEDGER_SECONDS = 0.5


async def describe_service(router: Router, leaderboards: Sequence[Leaderboard]) -> _Status:
    backends, topology = router.backends, router.backends.topology
    indexed = [
        (leaderboard, board)
        for leaderboard in leaderboards
        for board in router.catalog.boards_of(leaderboard.id)
        if board.is_indexed
    ]
    boards = await asyncio.gather(*(describe_board(router, *one, patient=False) for one in indexed))
    status = _Status(
        version=version("rankband"), boards=boards, nodes=await describe_nodes(backends)
    )
    if doubt := doubt_of(backends.clock):
        status.warnings.append(_describe_doubt(doubt, backends.is_cluster))
    sized = [(router.live(*one), told.players) for one, told in zip(indexed, boards, strict=True)]
    status.warnings.extend(await warn_of_few_partitions(backends, sized))
    with suppress(Unavailable, TimeoutError):
        async with asyncio.timeout(_LEDGER_SECONDS):
            status.failing_work.extend(await _failing_webhooks(backends))
    if leader := topology.leader:
        status.failing_work.extend(leader.failures)
        for name, step, done, total in leader.running:
            status.running_work.add(name=name, step=step, done=done, total=total)
    if backends.is_cluster:
        cluster = status.cluster
        cluster.zookeeper_up, cluster.leader = topology.connected, leader.name if leader else ""
        cluster.coordinators.extend(one.name for one in topology.members if one.coordinates)
        for one in sorted(topology.members, key=lambda one: one.name):
            if one.routes:
                cluster.routers.add(
                    name=one.name, address=one.address, zone=one.zone, read_only=not one.writes
                )
        for server in range(len(backends.ledger.servers.all)):
            cluster.ledger_servers_up.append(router.following.unheard_since([server]) is None)
    return status


async def _failing_webhooks(backends: Backends) -> list[str]:
    return [
        f"delivering to webhook {id}, with {one.waiting:,} waiting and {one.given_up:,} given up:"
        f" {one.problem}"
        for id, one in (await backends.ledger.webhooks.undelivered()).items()
        if one.failing or one.given_up
    ]


def _describe_doubt(doubt: int, is_cluster: bool) -> str:
    whose = "ledger server 1's" if is_cluster else "this machine's"
    unless = ", unless a router's or coordinator's clock contradicts it" if is_cluster else ""
    return (
        f"{whose} clock has jumped {round(abs(doubt) / SECOND_US):,} seconds"
        f" {'ahead' if doubt > 0 else 'back'}, and Rankband keeps the time from before;"
        f" it follows a jump that lasts {DOUBT_SECONDS} seconds{unless}"
    )


async def describe_nodes(backends: Backends) -> list[_Status.Node]:
    nodes, boards = list(backends.nodes.by_name.values()), boards_by_node(backends)
    await asyncio.gather(*(node.read_info() for node in nodes))
    return [
        _Status.Node(
            name=node.name,
            up=node.up,
            memory_bytes=int(node.info.get("used_memory", 0)) if node.up else 0,
            address=node.entry.address if backends.is_cluster else "",
            zone=node.entry.zone,
            draining=node.entry.state is NodeState.DRAINING,
            boards=boards[node.name],
            problem=node.problem,
            memory_limit_bytes=node.memory_limit,
        )
        for node in nodes
    ]


def boards_by_node(backends: Backends) -> Counter[str]:
    """A node counts a board until its last generation there has been dropped."""
    boards = Counter[str]()
    for layout in backends.registry.layouts.values():
        used = {name for table in (layout.current, layout.loading) if table for name in table.nodes}
        for table in layout.retired:
            # Otherwise it stays on the list only for the node that is down.
            if all(map(backends.nodes.is_up, table.nodes)):
                used.update(table.nodes)
        boards.update(used)
    return boards


async def describe_board(
    router: Router, leaderboard: Leaderboard, board: Board, patient: bool
) -> _Status.Board:
    status = _Status.Board(
        ref=BoardRef(leaderboard=leaderboard.name, period=board.period, region=board.region)
    )
    live = router.live(leaderboard, board)
    if table := live.table:
        floor, nodes = live.floor, router.backends.nodes
        shares = {name: status.shares.add(node=name, serving=True) for name in table.nodes}
        replies = await send_batches(nodes, table, []).each()
        written = await asyncio.gather(*(keys_written(nodes, table, name) for name in replies))
        for (name, reply), keys in zip(replies.items(), written, strict=True):
            share = shares[node_of(name)]
            if isinstance(reply, NodeError) or reply[0] != READY:
                share.serving = False
            else:
                share.lag_batches = max(share.lag_batches, batches_behind(reply[1], floor))
                share.keys_written += keys or 0

    async def ask(query: Query) -> None:
        status.bands.extend(describe_bands(leaderboard, query.table, await query.extents()))
        status.players, status.available = query.total, True

    with suppress(Unavailable):
        await live.read(ask, patient)
    if status.available:
        players = Counter[str]()
        for band in status.bands:
            players.update(dict.fromkeys(band.nodes, band.players))
        for share in status.shares:
            share.players = players[share.node]
    else:
        await asyncio.gather(*(_count(live, one) for one in status.shares if one.serving))
    return status


async def _count(live: LiveBoard, share: _Status.Share) -> None:
    """Asks that node alone, since some other one is out."""

    async def ask(query: Query) -> None:
        table = query.table
        own = (name for name in table.replicas if node_of(name) == share.node)
        bands = {name: table.bands_in(table.shards_on[name]) for name in own}
        answers = (await query.ask("extents", bands)).values()
        share.players = sum(Extent(*one).players for answer in answers for one in answer.values)

    with suppress(Unavailable):
        await live.read(ask, patient=False)
