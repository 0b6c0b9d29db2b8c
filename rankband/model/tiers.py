"""Named ranges of a board, such as gold and silver."""

from collections.abc import Callable, Sequence

from rankband import limits
from rankband.errors import InvalidArgument, quoted
from rankband.v1 import admin_pb2 as pb

# (score, rank, top percent) -> the tier's name, or nothing
TierOf = Callable[[int, int, float], str]


def check_tiers(tiers: Sequence[pb.Tier], high_first: bool) -> None:
    """A tier that nobody can reach is a mistake in their order."""
    if len(tiers) > limits.TIERS:
        raise InvalidArgument(
            f"leaderboard.tiers: {len(tiers):,} is over the limit of {limits.TIERS}"
        )
    loosest: dict[str | None, float] = {}
    for tier in tiers:
        kind, named = tier.WhichOneof("bound"), f"tier {quoted(tier.name)}"
        if kind == "rank" and not tier.rank:
            raise InvalidArgument(f"{named}: rank must be 1 or more")
        if kind == "top_percent" and not 0 < tier.top_percent <= 100:
            raise InvalidArgument(f"{named}: top_percent must be above 0 and at most 100")
        bound = getattr(tier, kind) if kind else 0
        reach = -bound if kind == "score" and high_first else bound
        if None in loosest or (kind in loosest and reach <= loosest[kind]):
            raise InvalidArgument(f"{named} can never be reached: list the tiers best first")
        loosest[kind] = reach


def tier_finder(tiers: Sequence[pb.Tier], high_first: bool) -> TierOf | None:
    sign = -1 if high_first else 1
    bounds = [
        (one.name, one.WhichOneof("bound"), one.score, one.rank, one.top_percent) for one in tiers
    ]

    def tier_of(score: int, rank: int, top_percent: float) -> str:
        for name, kind, worst_score, worst_rank, worst_percent in bounds:
            if kind == "score":
                if sign * score <= sign * worst_score:
                    return name
            elif kind is None or rank <= worst_rank or top_percent <= worst_percent:
                return name
        return ""

    return tier_of if tiers else None
