"""A leaderboard's recent periods, worked out from its rules alone."""

from collections.abc import Iterator

from rankband import limits
from rankband.clock import set_time
from rankband.model.periods import ALL_TIME, NEVER, Calendar, Period
from rankband.model.rules import Leaderboard, check_at_most
from rankband.v1 import leaderboard_pb2 as pb


def and_earlier(calendar: Calendar, period: Period, count: int) -> Iterator[Period]:
    """As many as there have been."""
    yield period
    for _ in range(0 if period.kind == ALL_TIME else count):
        if (earlier := calendar.before(period)) is None:
            return
        yield (period := earlier)


def add_calendar(
    reply: pb.GetFormatResponse, leaderboard: Leaderboard, request: pb.GetFormatRequest, now: int
) -> None:
    check_at_most("earlier_periods", request.earlier_periods, limits.EARLIER_PERIODS)
    calendar = leaderboard.calendar
    set_time(reply.now, now)
    set_time(reply.created_at, leaderboard.created_at)
    for latest in [request.from_period] if request.from_period else calendar.kinds:
        for period in and_earlier(calendar, calendar.resolve(latest, now), request.earlier_periods):
            listed = reply.calendar.add(kind=period.kind, name=period.name)
            for field, moment in (listed.starts_at, period.start), (listed.ends_at, period.end):
                if period.kind != ALL_TIME and moment != NEVER:
                    set_time(field, moment)
