"""Rebalancing a board: when an operator asks, for the next period, and when it is skewed."""

import asyncio
import logging
from collections.abc import Sequence
from typing import NamedTuple

from band_rebalancer import plan
from band_rebalancer.survey import measure_ranges, sample_board
from coordinator.generations import Generations
from rankband.index.query import Extent, Query
from rankband.ledger.rows import StagedPlan
from rankband.model.bands import BandTable
from rankband.model.changes import START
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
    proposal = await _propose(generations, request.bands, keep_band_count=False)
    staged = not request.now and generations.board.kind != ALL_TIME
    if not request.dry_run:
        if staged:
            await _stage(generations, proposal, by_operator=True)
        else:
            await generations.switch_to(proposal.new, proposal.players)
    return pb.RebalanceResponse(
        before=describe_bands(generations.leaderboard, proposal.old, proposal.before),
        after=describe_bands(generations.leaderboard, proposal.new, proposal.after),
        staged=staged,
    )


async def stage_next_period(generations: Generations, unless_made_since: int) -> None:
    """Plans the next period from this one. An operator's plan for it stands."""
    ledger, leaderboard, board = (
        generations.parts.ledger,
        generations.leaderboard,
        generations.board,
    )
    staged = await ledger.boards.staged_plan(leaderboard, board.kind)
    if staged is None:
        if await ledger.standings.count(board) <= plan.SMALL_BOARD:
            return
    elif unless_made_since <= staged.made_at <= generations.parts.clock() or (
        staged.by_operator and staged.period_start >= leaderboard.calendar.named(board.period).start
    ):
        return
    await _stage(generations, await _propose(generations, 0), by_operator=False)


async def rebalance_if_needed(generations: Generations) -> bool | None:
    """Whether it moved the board; None if the board needed no plan."""
    table, nodes = generations.current(), generations.parts.nodes
    leaderboard, node_count = generations.leaderboard, len(nodes.by_name)
    counts = await Query(nodes, leaderboard, table, START * leaderboard.partitions).counts()
    if not plan.needs_rebalance(table, counts.band_sizes(), node_count):
        return None
    players, old, before, new, after = await _propose(generations, 0)
    if not plan.is_worth_moving(old, _sizes(before), new, _sizes(after), node_count):
        return False
    await generations.switch_to(new, players)
    log.info("%s: rebalanced %d players into %d bands", generations, players, len(after))
    return True


def describe_bands(
    leaderboard: Leaderboard, table: BandTable, extents: Sequence[Extent]
) -> list[pb.RebalanceResponse.Band]:
    """An empty band shows the scores at its edges."""
    decode, edges = leaderboard.key_format.decode, table.edges
    bounds = [*edges[:1], *edges, *edges[-1:]] or [leaderboard.key_format.encode(0, 0, 0)] * 2
    return [
        pb.RebalanceResponse.Band(
            best_score=decode(best or bounds[band])[0],
            worst_score=decode(worst or bounds[band + 1])[0],
            players=players,
            nodes=[table.band_nodes[band]],
        )
        for band, (players, best, worst) in enumerate(extents)
    ]


async def _propose(generations: Generations, bands: int, keep_band_count: bool = True) -> _Proposal:
    parts, leaderboard = generations.parts, generations.leaderboard
    width, nodes = leaderboard.key_format.prefix_bytes, len(parts.nodes.by_name)
    old = generations.current()
    async with parts.ledger.standings.snapshot(leaderboard, generations.board) as snapshot:
        sample = await sample_board(snapshot.chunks(), width)
        at_least = len(old.band_nodes) if keep_band_count else 1
        bands = bands or plan.choose_band_count(sample.players, nodes, at_least)
        edges = await asyncio.to_thread(plan.plan_edges, sample, bands, nodes)
        before, after = await measure_ranges(snapshot.chunks(), width, old.edges, edges)
    return _Proposal(sample.players, old, before, generations.plan(edges, sample.players), after)


async def _stage(generations: Generations, proposal: _Proposal, by_operator: bool) -> None:
    parts, board = generations.parts, generations.board
    start = generations.leaderboard.calendar.named(board.period).start
    edges = b"".join(proposal.new.edges)
    await parts.ledger.boards.stage(
        board, StagedPlan(start, parts.clock(), by_operator, edges, proposal.players)
    )


def _sizes(extents: Sequence[Extent]) -> list[int]:
    return [extent.players for extent in extents]
