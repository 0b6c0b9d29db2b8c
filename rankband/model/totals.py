"""A group's total is a standing on the same board as its members', so both change in one batch.

Its key has no time, which a void could not take back without reading the whole group. Where other
standings have a match, it has its number of members and its exact sums. An event that would take
those beyond int64 is refused. A correction is not, and the key then has the nearest int64.
"""

from collections.abc import Iterable, Mapping

from rankband.errors import OutOfRange, quoted
from rankband.limits import INT64_MAX, INT64_MIN
from rankband.model.fold import Standing
from rankband.model.groups import EVERYONE, TOTALS
from rankband.model.keys import SCORED
from rankband.model.rules import Leaderboard

# A member, with its standing before and after.
Change = tuple[bytes, Standing | None, Standing | None]


def totals_of(leaderboard: Leaderboard, members: Iterable[bytes]) -> set[bytes]:
    """The members that hold the totals of these members' groups."""
    if not leaderboard.has_totals:
        return set()
    grouping = leaderboard.grouping
    names = set(map(grouping.name_in, members)) - {EVERYONE}
    return {grouping.member(name, TOTALS) for name in names}


def changed_totals(
    leaderboard: Leaderboard,
    held: Mapping[bytes, Standing],
    changes: Iterable[Change],
    may_overflow: bool = True,
) -> dict[bytes, Standing | None]:
    """`held` has the totals so far. None is for a group that has no member left."""
    grouping, key_format = leaderboard.grouping, leaderboard.key_format
    sums: dict[bytes, list[int]] = {}
    for member, before, after in changes if leaderboard.has_totals else ():
        if (name := grouping.name_in(member)) == EVERYONE:
            continue
        if (found := sums.get(total := grouping.member(name, TOTALS))) is None:
            so_far = held[total][1] if total in held else b"0,0,0"
            found = sums[total] = list(map(int, so_far.split(b",")))
        for sign, standing in (-1, before), (1, after):
            if standing:
                score, subscore, _ = key_format.decode(standing[0])
                found[:] = found[0] + sign, found[1] + sign * score, found[2] + sign * subscore
    for total, (_, score, subscore) in () if may_overflow else sums.items():
        if (_within_int64(score), _within_int64(subscore)) != (score, subscore):
            group = quoted(grouping.player_of(total))
            raise OutOfRange(f"points: the total of the group {group} would overflow int64")
    head = grouping.tag_of(TOTALS) + SCORED

    def standing_of(members: int, score: int, subscore: int) -> Standing | None:
        prefix = head + key_format.encode(_within_int64(score), _within_int64(subscore), 0)
        return (prefix, b"%d,%d,%d" % (members, score, subscore), True) if members else None

    return {total: standing_of(*found) for total, found in sums.items()}


def _within_int64(value: int) -> int:
    return min(max(value, INT64_MIN), INT64_MAX)
