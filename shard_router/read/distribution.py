"""GetDistribution: the spread of a board's scores, worked out from a few positions."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from rankband import limits
from rankband.errors import InvalidArgument
from rankband.model.groups import Group
from rankband.model.keys import SCORED, UNSCORED
from rankband.model.ranking import BoardSlice, Wanted
from rankband.model.rules import Leaderboard, check_at_most
from rankband.v1 import leaderboard_pb2 as pb
from shard_router.read.reader import Reader
from shard_router.read.replies import mark_stale
from shard_router.read.sources import ReadSlices

_DEFAULT_BUCKETS = 20
_DEFAULT_TOP_PERCENTS = 1, 5, 10, 25, 50


async def read_distribution(
    reader: Reader, group: Group, request: pb.GetDistributionRequest
) -> pb.GetDistributionResponse:
    percents, stale_since = _checked_percents(request), await reader.source.stale_since()
    measure = partial(_measure, reader.replies.leaderboard, group.tag, request, percents)
    reply, total = await reader.ask(lambda source: source.at_one_version(measure))
    reader.replies.describe(reply.board, group, total)
    if stale_since:
        mark_stale(reply.board, stale_since)
    return reply


async def _measure(
    leaderboard: Leaderboard,
    tag: bytes,
    request: pb.GetDistributionRequest,
    percents: Sequence[float],
    read: ReadSlices,
) -> tuple[pb.GetDistributionResponse, int]:
    """With the total. Each number is a position, so this costs the same on a board of any size."""
    reply = pb.GetDistributionResponse()
    # Those of a cohort who have no score are left out.
    end = tag + UNSCORED if tag else leaderboard.key_format.beyond_all
    top, last = await read([Wanted(0, 0, 1, tag=tag), Wanted(end, 1, 0, tag=tag)])
    if not last.ranked_keys:
        return reply, 0
    total = last.ranked_keys[0][2]

    def score(board_slice: BoardSlice) -> int:
        return leaderboard.key_format.decode(board_slice.ranked_keys[0][0])[0]

    within = {percent: _players_within(percent, total) for percent in percents}
    reached = [percent for percent in percents if within[percent]]
    cutoffs = await read([Wanted(within[one] - 1, 0, 1, tag=tag) for one in reached])
    for percent, board_slice in zip(reached, cutoffs, strict=True):
        reply.cutoffs.add(top_percent=percent, score=score(board_slice))

    lowest, highest = sorted((score(top), score(last)))
    starts = _bucket_starts(request, lowest, highest)
    ends = [*(start - 1 for start in starts[1:]), max(highest, starts[-1])]
    below = await _players_below(leaderboard, tag, total, read, starts[1:])
    for start, stop, (fewer, more) in zip(starts, ends, pairwise([0, *below, total]), strict=True):
        reply.buckets.add(lowest_score=start, highest_score=stop, players=more - fewer)
    return reply, total


def _checked_percents(request: pb.GetDistributionRequest) -> Sequence[float]:
    sizes = request.buckets, len(request.bounds), len(request.top_percents)
    for field, size in zip(("buckets", "bounds", "top_percents"), sizes, strict=True):
        check_at_most(field, size, limits.HISTOGRAM_BUCKETS)
    if request.buckets and request.bounds:
        raise InvalidArgument("buckets and bounds cannot be used together")
    if any(one >= following for one, following in pairwise(request.bounds)):
        raise InvalidArgument("bounds must rise")
    if not all(0 < percent <= 100 for percent in request.top_percents):
        raise InvalidArgument("top_percents must be above 0 and at most 100")
    return request.top_percents or _DEFAULT_TOP_PERCENTS


def _players_within(percent: float, total: int) -> int:
    """By the very sum that gives an entry its `top_percent`, so that the two agree."""
    near = int(percent * total / 100)
    return next(rank for rank in (near + 1, near, near - 1) if 100 * rank / total <= percent)


def _bucket_starts(request: pb.GetDistributionRequest, lowest: int, highest: int) -> list[int]:
    if bounds := list(request.bounds):
        return [lowest, *bounds] if lowest < bounds[0] else bounds
    width = -((lowest - highest - 1) // (request.buckets or _DEFAULT_BUCKETS))
    return list(range(lowest, highest + 1, width))


async def _players_below(
    leaderboard: Leaderboard, tag: bytes, total: int, read: ReadSlices, scores: Sequence[int]
) -> list[int]:
    high_first, encode = leaderboard.high_first, leaderboard.key_format.encode
    # The score's own 8 bytes sort before every key that has it.
    anchors = [(tag and tag + SCORED) + encode(score - high_first, 0, 0)[:8] for score in scores]
    slices = await read([Wanted(anchor, 0, 1, tag=tag) for anchor in anchors])

    def below(board_slice: BoardSlice) -> int:
        before = board_slice.ranked_keys[0][2] - 1 if board_slice.ranked_keys else total
        return total - before if high_first else before

    return list(map(below, slices))
