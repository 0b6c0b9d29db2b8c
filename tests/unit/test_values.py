import random
from datetime import UTC
from zoneinfo import ZoneInfo

import pytest
from google.protobuf.timestamp_pb2 import Timestamp

from rankband.errors import InvalidArgument
from rankband.limits import INT64_MAX, INT64_MIN
from rankband_cli.values import format_score, format_time, in_zone, parse_score, parse_time

NEW_YORK = ZoneInfo("America/New_York")


def test_scores_survive_formatting():
    chance = random.Random(0)
    for decimals in range(19):
        for units in (INT64_MIN, INT64_MAX, 0, -1, chance.randint(INT64_MIN, INT64_MAX)):
            assert parse_score(format_score(units, decimals), decimals) == units
            assert parse_score(format_score(units, decimals, True), decimals, None, True) == units


@pytest.mark.parametrize(
    ("text", "thousandths", "shown"),
    [
        ("1:23.456", 83_456, "1:23.456"),
        ("0:59.9", 59_900, "0:59.900"),
        ("1:02:03.004", 3_723_004, "1:02:03.004"),
        ("83.456", 83_456, "1:23.456"),
        ("01:23,456", 83_456, "1:23.456"),
        ("1:23", 83_000, "1:23.000"),
        ("75:00", 4_500_000, "1:15:00.000"),
        ("100:00:00", 360_000_000, "100:00:00.000"),
        ("-0:00.5", -500, "-0:00.500"),
        ("1'23\"456", 83_456, "1:23.456"),
        ("1'23.456", 83_456, "1:23.456"),
        ("1h 02m 03.004s", 3_723_004, "1:02:03.004"),
        ("PT1M23.456S", 83_456, "1:23.456"),
        ("1 days 00:01:23.456000", 86_483_456, "24:01:23.456"),
    ],
)
def test_durations_as_people_write_them(text, thousandths, shown):
    assert parse_score(text, 3, is_duration=True) == thousandths
    assert format_score(thousandths, 3, is_duration=True) == shown


@pytest.mark.parametrize(
    "text",
    ["1:60", "1:60:00", "1:23:456", "1:2", "1.23.456", ":23", "1:23.4567", "1:23 PM", "PT", "1h2"],
)
def test_what_is_no_duration(text):
    with pytest.raises(InvalidArgument):
        parse_score(text, 3, is_duration=True)


def test_a_time_on_a_board_of_numbers_names_the_rule():
    with pytest.raises(InvalidArgument, match="--score-format duration"):
        parse_score("1:23.456", 3)
    with pytest.raises(InvalidArgument, match="not a number"):
        parse_score("5m", 3)


@pytest.mark.parametrize(
    ("text", "hundredths"),
    [
        ("8.595238095238095", 860),
        ("1.005", 101),
        ("-1.005", -101),
        ("1.00499999", 100),
        ("0:59.995", 6_000),
        ("4e-3", 0),
    ],
)
def test_halves_round_away_from_zero(text, hundredths):
    assert parse_score(text, 2, is_duration=True, rounding=True) == hundredths


@pytest.mark.parametrize(
    ("text", "mark", "hundredths"),
    [
        ("1,5", None, 150),
        ("+.5", None, 50),
        ("\u22123", None, -300),
        ("1,234.56", None, 123456),
        ("1.234,56", None, 123456),
        ("\uff11\uff12\uff0e\uff15", None, 1250),
        ("1 234", None, 123400),
        ("1,234,567", None, 123456700),
        ("0.500", None, 50),
        ("1.2505E+03", None, 125050),
        ("1,230", ",", 123),
        ("1,230", ".", 123000),
        ("1.230", ",", 123000),
    ],
)
def test_numbers_as_people_write_them(text, mark, hundredths):
    assert parse_score(text, 2, mark) == hundredths


@pytest.mark.parametrize(
    "text",
    [
        "",
        "1,230",
        "1.230",
        "1,2,3",
        "12 34",
        "0.001",
        "1.23457E+11",
        "nan",
        "1_000",
        "-",
        "9" * 5000,
    ],
)
def test_what_is_no_number_or_could_be_two(text):
    with pytest.raises(InvalidArgument):
        parse_score(text, 2, None)


@pytest.mark.parametrize(
    ("text", "time_format", "utc"),
    [
        ("1916-07-02", None, "1916-07-02 05:00:00"),
        ("2026/8/3 9:05", None, "2026-08-03 13:05:00"),
        ("2026-08-03T09:05:00+02:00", None, "2026-08-03 07:05:00"),
        ("2026-08-03 09:05:00 UTC", None, "2026-08-03 09:05:00"),
        ("03/04/2026", "%d/%m/%Y", "2026-04-03 04:00:00"),
        ("86400", "unix", "1970-01-02 00:00:00"),
    ],
)
def test_a_time_without_a_zone_is_in_the_leaderboards(text, time_format, utc):
    timestamp = Timestamp()
    timestamp.FromMicroseconds(in_zone(parse_time(text, time_format), NEW_YORK))
    assert format_time(timestamp, UTC) == utc


@pytest.mark.parametrize(
    "text",
    ["", "03/04/2026", "1701011200123", "2026-02-30", "2022-11-06 01:30", "2022-03-13 02:30"],
)
def test_what_is_no_time_or_could_be_two(text):
    with pytest.raises(InvalidArgument):
        in_zone(parse_time(text), NEW_YORK)
