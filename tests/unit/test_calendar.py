import random
from zoneinfo import ZoneInfo

import pytest

from rankband.clock import DAY_US
from rankband.errors import InvalidArgument
from rankband.model.periods import EARLIEST, KINDS, NEVER, ROUND, Calendar, closing_time

from support.harness import micros

UNSCHEDULED = tuple(kind for kind in KINDS if kind != ROUND)


def calendar(zone="UTC", starts=((1, "2026-01-05T00:00Z"),), days=42):
    return Calendar(UNSCHEDULED, ZoneInfo(zone), [(n, micros(at)) for n, at in starts], days)


@pytest.mark.parametrize(
    ("zone", "name", "start", "end"),
    [
        ("America/New_York", "2022-03-13", "2022-03-13T05:00Z", "2022-03-14T04:00Z"),
        ("America/New_York", "2022-11-06", "2022-11-06T04:00Z", "2022-11-07T05:00Z"),
        ("America/Sao_Paulo", "2018-11-04", "2018-11-04T03:00Z", "2018-11-05T02:00Z"),
        ("Asia/Kathmandu", "2024-02", "2024-01-31T18:15Z", "2024-02-29T18:15Z"),
        ("UTC", "2020-W53", "2020-12-28T00:00Z", "2021-01-04T00:00Z"),
        ("UTC", "2025-W01", "2024-12-30T00:00Z", "2025-01-06T00:00Z"),
        ("UTC", "1916-07", "1916-07-01T00:00Z", "1916-08-01T00:00Z"),
        ("UTC", "season-2", "2026-02-16T00:00Z", "2026-03-30T00:00Z"),
        ("Europe/London", "season-2", "2026-02-16T00:00Z", "2026-03-29T23:00Z"),
    ],
)
def test_where_periods_start_and_end(zone, name, start, end):
    periods = calendar(zone)
    period = periods.named(name)
    assert (period.start, period.end) == (micros(start), micros(end))
    assert (
        periods.at(period.kind, period.start) == periods.at(period.kind, period.end - 1) == period
    )
    assert periods.at(period.kind, period.end).start == period.end


@pytest.mark.parametrize(
    ("zone", "near"),
    [
        ("America/St_Johns", "2006-10-29T02:30Z"),
        ("Pacific/Apia", "2011-12-30T10:00Z"),
        ("America/Havana", "2023-11-05T04:00Z"),
        ("Australia/Lord_Howe", "2026-04-04T15:00Z"),
        ("Pacific/Kiritimati", "0002-01-03T00:00Z"),
    ],
)
def test_periods_tile_time_even_where_clocks_change_at_midnight(zone, near):
    chance = random.Random(4)
    for _ in range(300):
        periods = calendar(zone, [(1, "0002-01-01T00:00Z")], days=chance.choice([1, 7]))
        moment = micros(near) + chance.randrange(-DAY_US, DAY_US) // chance.choice([1, 24])
        for kind in UNSCHEDULED[1:]:
            period = periods.at(kind, moment)
            assert period.start <= moment < period.end
            assert periods.named(period.name) == period
            assert periods.at(kind, period.end).start == period.end


def test_a_rollover_cuts_a_season_short_and_the_next_has_its_full_length():
    periods = calendar(starts=[(1, "2026-01-05T00:00Z"), (3, "2026-02-20T09:00Z")])
    assert periods.named("season-2").end == micros("2026-02-20T09:00Z")
    assert periods.named("season-3").end == micros("2026-04-03T09:00Z")
    assert periods.at("season", micros("2026-02-20T08:59Z")).name == "season-2"
    assert periods.current("season", micros("2026-02-20T08:59Z")).name == "season-3"


def test_seasons_without_a_length_and_times_before_the_first():
    periods = calendar(days=0)
    assert periods.at("season", micros("2099-01-01T00:00Z")) == periods.named("season-1")
    assert (periods.named("season-1").end, periods.named("season-2").start) == (NEVER, NEVER)
    assert periods.at("season", micros("2026-01-04T23:59Z")) is None
    assert periods.at("daily", EARLIEST - 1) is None


@pytest.mark.parametrize(
    "name",
    [
        *("2026-8-3", "2026-02-30", "2026-13", "2025-W53", "2026-w32", "2026", "0000-01"),
        *("9999-12-31", "season-0", "season-01", "season-9999999", "Daily", "\uff12026-08", "../x"),
    ],
)
def test_a_malformed_period_is_named(name):
    with pytest.raises(InvalidArgument) as caught:
        calendar().resolve(name, 0)
    assert name in str(caught.value)


@pytest.mark.parametrize(
    ("outages", "closes"),
    [
        ([], 115),
        ([(10, 90)], 115),
        ([(90, 105)], 120),
        ([(114, 500)], 515),
        ([(115, 500)], 115),
        ([(110, 200), (210, 300), (400, 500)], 315),
    ],
)
def test_the_grace_starts_again_after_an_outage_that_cut_into_it(outages, closes):
    assert closing_time(100, 15, outages) == closes


def test_daily_restarts_do_not_keep_a_long_grace_open():
    restarts = [(day * DAY_US + 1_000, day * DAY_US + 1_010) for day in range(30)]
    assert closing_time(0, 2 * DAY_US, restarts) == 2 * DAY_US + 20
    assert closing_time(0, 2 * DAY_US, [(-1, 5 * DAY_US)]) == 7 * DAY_US
