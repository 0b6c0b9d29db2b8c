"""Rebalancing a board: when an operator asks, for the next period, on skew, and as nodes change."""

import asyncio
import logging
import secrets
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from band_rebalancer import moves, plan
from band_rebalancer.source import NoCopyLeft
from band_rebalancer.survey import measure_ranges, sample_board
from coordinator.generations import Generations
from coordinator.previews import Preview
from rankband.errors import RankbandError
from rankband.index.query import Extent, Query
from rankband.ledger.catalog.rows import StagedPlan
from rankband.model.bands import BandTable
from rankband.model.periods import ALL_TIME
from rankband.model.rules import Leaderboard
from rankband.v1 import admin_pb2 as pb

log = logging.getLogger(__name__)


class _Proposal(NamedTuple):
    players: int
    old: BandTable
    before: list[Extent]
    new: BandTable
    after: list[Extent]


async def rebalance(generations: Generations, request: pb.RebalanceRequest) -> pb.RebalanceResponse:
    if request.plan:
        preview = Preview.decode(request.plan)
        table = preview.table(generations, request)
        proposal = (await _measure(generations, table.edges))._replace(new=table)
        preview.check_size(proposal.players)
    else:
        proposal = await _propose(generations, request.bands, keep_band_count=False)
    staged = not request.now and generations.board.kind != ALL_TIME
    reply = pb.RebalanceResponse(
        before=describe_bands(generations.leaderboard, proposal.old, proposal.before),
        after=describe_bands(generations.leaderboard, proposal.new, proposal.after),
        staged=staged,
    )
    if request.dry_run:
        reply.plan = Preview.of(generations, request, proposal.new, proposal.players).encode()
    elif staged:
        await _stage(generations, proposal.new.edges, proposal.players, by_operator=True)
    else:
        await generations.switch_to(proposal.new, proposal.players)
    return reply


async def stage_next_period(generations: Generations, unless_made_since: int) -> None:
    """Plans the next period from this one. An operator's plan for it stands."""
    leaderboard, board = generations.leaderboard, generations.board
    staged = await generations.backends.ledger.boards.staged_plan(leaderboard, board)
    if staged is None:
        if await generations.count_players() <= plan.SMALL_BOARD:
            return
    elif unless_made_since <= staged.made_at <= generations.backends.clock() or (
        staged.by_operator and staged.period_start >= leaderboard.calendar.named(board.period).start
    ):
        return
    await _stage(generations, *await _choose_edges(generations), by_operator=False)


async def rebalance_if_needed(generations: Generations) -> tuple[float, bool | None]:
    """The skew that is left, and whether it moved the board; None if that needed no plan."""
    table, node_count = generations.current(), len(generations.backends.placement.candidates())
    starts = await generations.source().read(Query.starts)
    sizes = [end - start for start, end in pairwise(starts)]
    if not plan.needs_rebalance(table, sizes, node_count):
        return plan.skew(table, sizes, node_count), None
    players, old, before, new, after = await _propose(generations, 0)
    if not plan.is_worth_moving(old, _sizes(before), new, _sizes(after), node_count):
        return plan.skew(old, _sizes(before), node_count), False
    await generations.switch_to(new, players)
    log.info("%s: rebalanced %d players into %d bands", generations, players, len(after))
    return plan.skew(new, _sizes(after), node_count), True


async def keep_whole(generations: Generations) -> None:
    """Opens a board, mends its replicas, and moves it if the nodes are no longer the right ones."""
    placement, table = generations.backends.placement, generations.layout().current
    if table is None:
        await generations.open()
    elif placement.has_lost_nodes(table):
        try:
            await _move(generations)
        except RankbandError:
            # The copies that are left must serve meanwhile.
            await generations.repair()
            raise
    if table:
        await generations.repair()
    if placement.is_outdated(generations.current()):
        await _move(generations)


async def _move(generations: Generations) -> None:
    """Only the shards that must; or all, if that would leave the nodes uneven or fragmented."""
    old, placement = generations.current(), generations.backends.placement
    nodes, players = placement.candidates(), await generations.count_players()
    revision = secrets.token_hex(4)
    table = await asyncio.to_thread(moves.move_shards, old, nodes, placement.copies, revision)
    if moves.is_fragmented(table):
        table = generations.plan(old.edges, players)
    if players > plan.SMALL_BOARD and moves.is_uneven(table, nodes):
        # Edges come from the index. Where that has lost a shard, they can wait until it is whole.
        with suppress(NoCopyLeft):
            table = generations.plan(*await _choose_edges(generations))
    await generations.switch_to(table, players, record_edges=table.edges != old.edges)
    log.info("%s: moved to %s", generations, ", ".join(table.nodes))


def describe_bands(
    leaderboard: Leaderboard, table: BandTable, extents: Sequence[Extent]
) -> list[pb.RebalanceResponse.Band]:
    """An empty band shows the scores at its edges."""
    key_format, edges = leaderboard.key_format, table.edges
    decode, zero = key_format.decode, bytes(key_format.head_bytes) + key_format.encode(0, 0, 0)
    bounds = [*edges[:1], *edges, *edges[-1:]] or [zero, zero]
    return [
        pb.RebalanceResponse.Band(
            best_score=decode(best or bounds[band])[0],
            worst_score=decode(worst or bounds[band + 1])[0],
            players=players,
            nodes=table.nodes_of(band),
        )
        for band, (players, best, worst) in enumerate(extents)
    ]


async def _choose_edges(
    generations: Generations, bands: int = 0, keep_band_count: bool = True
) -> tuple[list[bytes], int]:
    """With the number of players that they are for."""
    source, nodes = generations.source(), len(generations.backends.placement.candidates())
    at_least = source.table.band_count if keep_band_count else 1
    bands = bands or plan.choose_band_count(await source.read(Query.count), nodes, at_least)
    sample = await sample_board(source, bands)
    return await asyncio.to_thread(plan.plan_edges, sample, bands, nodes), sample.players


async def _propose(generations: Generations, bands: int, keep_band_count: bool = True) -> _Proposal:
    edges, _ = await _choose_edges(generations, bands, keep_band_count)
    return await _measure(generations, edges)


async def _measure(generations: Generations, edges: Sequence[bytes]) -> _Proposal:
    """New edges, with what the old bands and the new hold at one moment."""
    old = generations.current()
    before, after = await generations.source().read(
        lambda query: measure_ranges(query, old.edges, edges)
    )
    players = sum(_sizes(before))
    return _Proposal(players, old, before, generations.plan(edges, players), after)


async def _stage(
    generations: Generations, edges: Sequence[bytes], players: int, by_operator: bool
) -> None:
    backends, board = generations.backends, generations.board
    start = generations.leaderboard.calendar.named(board.period).start
    staged = StagedPlan(start, backends.clock(), by_operator, b"".join(edges), players)
    await backends.ledger.boards.stage(board, staged)


def _sizes(extents: Sequence[Extent]) -> list[int]:
    return [extent.players for extent in extents]
