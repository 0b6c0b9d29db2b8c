"""The jobs that routers hand to the leader. Each can be run again after an interruption."""

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message

from coordinator import balancing
from coordinator.generations import Generations
from coordinator.leader.freezing import Freezer
from coordinator.leader.verify import Verification
from rankband.errors import FailedPrecondition
from rankband.ledger.jobs import Job, JobKind
from rankband.model.boards import State
from rankband.model.periods import NEVER
from rankband.v1 import admin_pb2 as pb


async def run_job(generations: Generations, job: Job) -> Message:
    reply = await _run(generations, job)
    if isinstance(reply, pb.RebalanceResponse | pb.RebuildResponse | pb.VerifyResponse):
        reply.period = generations.board.period
    return reply


async def tidy_up(generations: Generations) -> None:
    """Removes what a cancelled job had half done: a generation, or a frozen board's standings."""
    if generations.board.is_indexed:
        await generations.repair()
    elif generations.board.state is State.FROZEN:
        boards = generations.backends.ledger.boards
        await boards.purge_standings(generations.leaderboard, generations.board)


async def _run(generations: Generations, job: Job) -> Message:
    board = generations.board
    freezer = Freezer(generations.backends, generations.leaderboard, board)
    match JobKind(job.kind), board.is_indexed:
        case JobKind.REBALANCE, True:
            return await balancing.rebalance(
                generations, pb.RebalanceRequest.FromString(job.request)
            )
        case JobKind.REBALANCE, False:
            raise FailedPrecondition(f"{board.period} is frozen, so it has no bands")
        case JobKind.STAGE, True:
            await balancing.stage_next_period(generations, unless_made_since=NEVER)
        case JobKind.REBUILD, True:
            table, players = await generations.rebuild()
            return pb.RebuildResponse(players=players, bands=table.band_count)
        case JobKind.REBUILD, False:
            return pb.RebuildResponse(players=await freezer.rebuild())
        case JobKind.VERIFY, True:
            return await Verification(generations).run()
        case JobKind.VERIFY, False:
            return await freezer.verify()
        case JobKind.THAW, _:
            await freezer.thaw()
        case JobKind.PUBLISH, _:
            await freezer.finish(revisions_too=True)
            return pb.PublishRevisionsResponse(boards=freezer.board.revision - board.revision)
    return Empty()
