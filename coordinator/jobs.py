"""The admin jobs that the leader runs: rebalance, rebuild and verify."""

from collections.abc import Sequence

from band_rebalancer.plan import choose_band_count, quantile_edges
from band_rebalancer.survey import measure_ranges, sample_board
from coordinator.generations import Generations
from coordinator.verify import Verification
from rankband.index.query import Extent
from rankband.ledger.jobs import Job
from rankband.model.bands import BandTable
from rankband.model.rules import Leaderboard
from rankband.v1 import admin_pb2 as pb


async def run_job(generations: Generations, job: Job) -> bytes:
    """Gives the encoded reply. A job can be run again after an interruption."""
    match job.kind:
        case "Rebalance":
            request = pb.RebalanceRequest.FromString(job.request)
            return (await _rebalance(generations, request)).SerializeToString()
        case "Rebuild":
            table, players = await generations.rebuild()
            reply = pb.RebuildResponse(players=players, bands=len(table.band_nodes))
            return reply.SerializeToString()
        case "Verify":
            return (await Verification(generations).run()).SerializeToString()
    raise ValueError(f"unknown kind of job: {job.kind}")


async def _rebalance(
    generations: Generations, request: pb.RebalanceRequest
) -> pb.RebalanceResponse:
    leaderboard, board = generations.leaderboard, generations.board
    width = leaderboard.key_format.prefix_bytes
    old = generations.current()
    async with generations.ledger.standings.snapshot(leaderboard, board) as snapshot:
        sample = await sample_board(snapshot.chunks(), width)
        bands = request.bands or choose_band_count(sample.players, len(generations.nodes.by_name))
        new = generations.plan(quantile_edges(sample.prefixes, bands), sample.players)
        before, after = await measure_ranges(snapshot.chunks(), width, old.edges, new.edges)
    if not request.dry_run:
        await generations.switch_to(new)
    return pb.RebalanceResponse(
        before=describe_bands(leaderboard, old, before),
        after=describe_bands(leaderboard, new, after),
    )


def describe_bands(
    leaderboard: Leaderboard, table: BandTable, extents: Sequence[Extent]
) -> list[pb.RebalanceResponse.Band]:
    decode = leaderboard.key_format.decode
    return [
        pb.RebalanceResponse.Band(
            best_score=decode(best)[0] if players else 0,
            worst_score=decode(worst)[0] if players else 0,
            players=players,
            nodes=[node],
        )
        for node, (players, best, worst) in zip(table.band_nodes, extents, strict=True)
    ]
