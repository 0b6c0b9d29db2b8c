"""How an event changes a standing. The result does not depend on the order events arrive in."""

from collections.abc import Callable

from rankband.errors import OutOfRange
from rankband.limits import INT64_MAX, INT64_MIN
from rankband.model.events import SEAT
from rankband.model.keys import TAG_BYTES, TIME_BYTES, UNSCORED
from rankband.model.rules import Leaderboard
from rankband.v1 import admin_pb2 as pb

# The key's prefix, the match that set it, and whether any event has moved the score.
Standing = tuple[bytes, bytes, bool]
# (standing so far, points, subscore, game time, match id, the key's head) -> standing
Fold = Callable[[Standing | None, int, int, int, bytes, bytes], Standing]


def fold_for(leaderboard: Leaderboard, may_overflow: bool = False) -> Fold:
    """Recorded events have a sum that fits, but in another order it `may_overflow` on the way."""
    key_format = leaderboard.key_format
    encode, decode = key_format.encode, key_format.decode

    def add(
        held: Standing | None, points: int, subscore: int, at: int, match: bytes, head: bytes
    ) -> Standing:
        """The time is that of the latest event that moved the score, or else of the first."""
        moves = points != 0 or subscore != 0
        if held is None:
            return head + encode(points, subscore, at), match, moves
        prefix, held_match, moved = held
        held_score, held_subscore, held_at = decode(prefix)
        if not moves:
            if moved or (held_at, held_match) < (at, match):
                return held
        elif moved and held_at >= at and (held_at, held_match) > (at, match):
            at, match = held_at, held_match
        score, sub_total = held_score + points, held_subscore + subscore
        if not INT64_MIN <= score <= INT64_MAX:
            score = overflow("points", points, held_score)
        if subscore and not INT64_MIN <= sub_total <= INT64_MAX:
            sub_total = overflow("subscore", subscore, held_subscore)
        return head + encode(score, sub_total, at), match, moves

    def overflow(field: str, value: int, total: int) -> int:
        if may_overflow:
            return (total + value - INT64_MIN) % 2**64 + INT64_MIN
        raise OutOfRange(
            f"{field}: adding {value} to the player's {total} would overflow int64"
            f" ({INT64_MIN} to {INT64_MAX})"
        )

    def best(
        held: Standing | None, points: int, subscore: int, at: int, match: bytes, head: bytes
    ) -> Standing:
        offered = head + encode(points, subscore, at), match, True
        return offered if held is None or offered < held else held

    def latest(
        held: Standing | None, points: int, subscore: int, at: int, match: bytes, head: bytes
    ) -> Standing:
        prefix = head + encode(points, subscore, at)
        if held is not None and (held[0][-TIME_BYTES:], held[1]) > (prefix[-TIME_BYTES:], match):
            return held
        return prefix, match, True

    folds = {pb.OPERATOR_SUM: add, pb.OPERATOR_BEST: best, pb.OPERATOR_LATEST: latest}
    fold = folds[leaderboard.rules.operator]

    def with_seats(
        held: Standing | None, points: int, subscore: int, at: int, match: bytes, head: bytes
    ) -> Standing:
        """A seat stands in until the player has an event that counts."""
        if match.startswith(SEAT):
            return held or (head[:TAG_BYTES] + UNSCORED + encode(0, 0, at), b"", False)
        scored = None if held is None or key_format.is_unscored(held[0]) else held
        return fold(scored, points, subscore, at, match, head)

    return with_seats if leaderboard.league else fold
