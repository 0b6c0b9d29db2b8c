"""Rounds tile time as their cron says, in any zone and across clock changes."""

import random
from datetime import datetime, timedelta
from itertools import pairwise, takewhile
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim

from rankband.clock import SECOND_US, to_micros
from rankband.model.completion import complete_rules
from rankband.model.periods import NEVER, ROUND
from rankband.model.rules import Leaderboard
from rankband.v1 import admin_pb2 as pb

from support.harness import micros, timestamp

HOUR_US = 3_600 * SECOND_US


def calendar_of(zone, created="2026-01-01T00:00Z", **schedule):
    rules = complete_rules(pb.Leaderboard(id="x", time_zone=zone, schedule=schedule))
    return Leaderboard(1, b"", rules, micros(created)).calendar


@pytest.mark.parametrize(
    ("cron", "moment", "name", "hours"),
    [
        ("0 * * * *", "2026-11-01T05:30Z", "round-2026-11-01T01:00", 1),
        ("0 * * * *", "2026-11-01T06:30Z", "round-2026-11-01T01:00b", 1),
        ("30 1 * * *", "2026-11-01T06:10Z", "round-2026-11-01T01:30", 25),
        ("30 2 * * *", "2026-03-08T07:00Z", "round-2026-03-08T03:00", 23.5),
        ("0 18 * * SUN", "2026-03-08T21:59Z", "round-2026-03-01T18:00", 167),
        ("0 0 1 1 *", "2028-06-01T00:00Z", "round-2028-01-01T00:00", 366 * 24),
    ],
)
def test_rounds_in_new_york(cron, moment, name, hours):
    period = calendar_of("America/New_York", cron=cron).at(ROUND, micros(moment))
    assert (period.name, (period.end - period.start) / HOUR_US) == (name, hours)
    assert calendar_of("America/New_York", cron=cron).named(name) == period


@pytest.mark.parametrize(
    "cron", ["0 * * * *", "*/20 * * * *", "30 1,2 * * *", "15 0-3 * * *", "0 0 * * *"]
)
@pytest.mark.parametrize(
    ("zone", "change"),
    [
        ("America/New_York", "2026-03-08"),
        ("America/New_York", "2026-11-01"),
        ("America/Havana", "2026-03-08"),
        ("America/Havana", "2026-11-01"),
        ("Australia/Lord_Howe", "2026-04-05"),
        ("Australia/Lord_Howe", "2026-10-04"),
        ("Antarctica/Troll", "2026-10-25"),
    ],
)
def test_any_moment_finds_the_round_that_going_forward_does(cron, zone, change):
    day = datetime.fromisoformat(change).replace(tzinfo=ZoneInfo(zone))
    times = map(to_micros, CronSim(cron, day - timedelta(days=2)))
    starts = sorted(set(takewhile(lambda at: at < to_micros(day) + 50 * HOUR_US, times)))
    rounds, calendar = list(pairwise(starts)), calendar_of(zone, cron=cron)
    random.Random(1).shuffle(rounds)
    for start, end in rounds:
        for moment in end - 1, (start + end) // 2, start:
            # Or it would remember the last.
            calendar.at(ROUND, start + 99 * HOUR_US)
            period = calendar.at(ROUND, moment)
            assert (period.start, period.end) == (start, end)
        calendar.at(ROUND, start + 99 * HOUR_US)
        assert calendar.named(period.name) == period
        assert calendar.before(period).end == start


def test_the_last_round_runs_its_length_and_none_is_longer_than_the_gap():
    until, later = timestamp(micros("2026-01-02T00:00:01Z")), micros("2026-02-01T00:00Z")
    calendar = calendar_of("UTC", cron="0 0 * * *", duration=timedelta(days=9), ends_at=until)
    last = calendar.current(ROUND, later)
    assert (last.name, last.end) == ("round-2026-01-02T00:00", micros("2026-01-03T00:00Z"))
    assert (calendar.at(ROUND, later), calendar.next_change(later)) == (None, NEVER)
    assert calendar.before(calendar.before(last)) is None
    assert calendar_of("UTC", ends_at=until).current(ROUND, later).end == until.ToMicroseconds()
