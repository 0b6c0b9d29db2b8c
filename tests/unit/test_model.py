import itertools
import random

import pytest

from rankband.errors import InvalidArgument, OutOfRange
from rankband.limits import INT64_MAX, INT64_MIN
from rankband.model.changes import START, advanced, next_cursor, reaches
from rankband.model.completion import complete_rules
from rankband.model.events import Event, stamp
from rankband.model.fold import fold_for
from rankband.model.keys import KeyFormat
from rankband.model.rules import Leaderboard
from rankband.v1 import admin_pb2 as pb
from shard_router.read.page_tokens import read_token, seal_token, token_head

from support.reference import Reference

EXTREMES = [INT64_MIN, INT64_MIN + 1, -(2**53) - 1, -1, 0, 1, 2**53, 2**53 + 1, INT64_MAX]


def leaderboard(incarnation=b"12345678", **rules):
    return Leaderboard(1, incarnation, complete_rules(pb.Leaderboard(id="x", **rules)))


@pytest.mark.parametrize("high_first", [True, False])
@pytest.mark.parametrize("subscore_high_first", [None, True, False])
def test_keys_sort_best_first_and_decode_exactly(high_first, subscore_high_first):
    key_format = KeyFormat(high_first, subscore_high_first)
    subscores = [0] if subscore_high_first is None else EXTREMES
    standings = list(itertools.product(EXTREMES, subscores, [-(10**16), -1, 0, 10**15]))

    def merit(standing):
        score, subscore, at = standing
        return -score if high_first else score, -subscore if subscore_high_first else subscore, at

    assert sorted(standings, key=lambda s: key_format.encode(*s)) == sorted(standings, key=merit)
    assert [key_format.decode(key_format.encode(*s) + b"id") for s in standings] == standings


def test_stored_forms_do_not_change():
    assert KeyFormat(True, False).encode(1, 2, 3).hex() == (
        "7ffffffffffffffe80000000000000028000000000000003"
    )
    four = leaderboard(partitions=4)
    assert [four.partition_of(p) for p in (b"a", b"b", b"d", b"123456789")] == [3, 1, 0, 2]
    named = leaderboard(grouping="GROUPING_ONLY").grouping
    assert named.tag_of(b"track-3").hex() == "c4246f5a2d69ad949d5ac243bcadfc"
    assert named.member(b"a\0", b"track-3") == b"a\0\xfd\0track-3"
    ladder = {"divisions": ["low", "high"], "cohort_size": 4}
    league = leaderboard(periods=["PERIOD_DAILY"], league=ladder).grouping
    assert league.tag_of(b"high-258").hex() == "149f381b0100000000000000000102"


@pytest.mark.parametrize("operator", ["SUM", "BEST", "LATEST"])
@pytest.mark.parametrize("order", ["HIGH_FIRST", "LOW_FIRST"])
def test_the_fold_does_not_depend_on_arrival_order(operator, order):
    rules = leaderboard(
        operator=f"OPERATOR_{operator}", order=f"ORDER_{order}", subscore_order="ORDER_LOW_FIRST"
    )
    fold, chance = fold_for(rules), random.Random(1)
    for _ in range(150):
        events = [
            (
                chance.choice([0, 0, 1, -1]),
                chance.choice([0, 0, 0, 1]),
                chance.randrange(3),
                f"m{n}",
            )
            for n in range(chance.randint(1, 4))
        ]
        reference = Reference(operator, order, "LOW_FIRST")
        for points, subscore, at, match in events:
            reference.record("p", match, points, subscore, at)
        results = set()
        for ordering in itertools.permutations(events):
            standing = None
            for points, subscore, at, match in ordering:
                standing = fold(standing, points, subscore, at, match.encode(), b"")
            results.add(standing)
        assert len(results) == 1, events
        assert rules.key_format.decode(results.pop()[0]) == reference.standing("p")


@pytest.mark.parametrize(("start", "step"), [(INT64_MAX, 1), (INT64_MIN, -1)])
def test_a_sum_refuses_to_overflow(start, step):
    fold = fold_for(leaderboard(subscore_order="ORDER_HIGH_FIRST"))
    with pytest.raises(OutOfRange, match="points"):
        fold(fold(None, start, 0, 0, b"a", b""), step, 0, 1, b"b", b"")
    with pytest.raises(OutOfRange, match="subscore"):
        fold(fold(None, 0, start, 0, b"a", b""), 0, step, 1, b"b", b"")


def test_recorded_events_refold_in_an_order_that_would_overflow():
    rules = leaderboard()
    fold, standing = fold_for(rules, may_overflow=True), None
    for at, points in enumerate([INT64_MAX, INT64_MAX, INT64_MIN]):
        standing = fold(standing, points, 0, at, b"m", b"")
    assert rules.key_format.decode(standing[0])[0] == INT64_MAX - 1


def test_stamps_rise_even_when_the_clock_steps_back():
    events = [
        Event(b"p", b"m", 1, 0, given, now) for given, now in [(None, 50), (7, 60), (None, 200)]
    ]
    assert stamp(events, last_stamp=100) == ([101, 7, 200], 200)


def test_a_reused_position_does_not_reach_the_floor():
    ours, theirs = next_cursor(START), next_cursor(START)
    assert reaches(ours + START, ours + START)
    assert reaches(next_cursor(ours) + ours, ours + START)
    assert not reaches(theirs, ours)
    assert not reaches(ours + START, ours + ours)
    assert advanced(ours + START, 1, theirs) == ours + theirs
    assert advanced(ours + START, 0, START) == ours + START


def test_page_tokens_survive_any_key_and_refuse_any_damage():
    rules, chance = leaderboard(), random.Random(2)
    for _ in range(300):
        key, forward = chance.randbytes(chance.randint(17, 152)), chance.random() < 0.5
        token = seal_token(token_head(rules, ("2026-W32", "é/u"), 7, forward) + key)
        assert read_token(rules, token) == ("2026-W32", "é/u", 7, forward, key)
        at = chance.randrange(len(token) - 1)
        for damaged in (token[:at], token[:at] + "AB"[token[at] == "A"] + token[at + 1 :], "é"):
            with pytest.raises(InvalidArgument, match="page_token is damaged"):
                read_token(rules, damaged)
    with pytest.raises(InvalidArgument, match="another leaderboard"):
        read_token(leaderboard(b"87654321"), token)
