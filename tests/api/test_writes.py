import asyncio
import time

import pytest

from rankband.limits import INT64_MAX

from support.harness import event, refused
from support.marks import long_on_a_cluster

NOW = int(time.time() * 10**6)
BAD_EVENTS = [
    (event("", 1), "INVALID_ARGUMENT", ["player_id", "128"]),
    (event("é" * 65, 1), "INVALID_ARGUMENT", ["player_id", "128", "130"]),
    (event("p", 1, match=""), "INVALID_ARGUMENT", ["match_id", "128"]),
    (event("p", 1, match="m" * 129), "INVALID_ARGUMENT", ["match_id", "128"]),
    (event("p", None), "INVALID_ARGUMENT", ["points"]),
    (event("p", 1, subscore=4), "INVALID_ARGUMENT", ["subscore", "subscore_order"]),
    (event("p", 1, at=NOW + 7200 * 10**6), "INVALID_ARGUMENT", ["played_at", "300"]),
    (event("p", 1, played_at={"seconds": 2**63 - 1}), "INVALID_ARGUMENT", ["played_at"]),
    (event("p", 1, played_at={"seconds": -(2**63)}), "INVALID_ARGUMENT", ["played_at"]),
    (event("p", 1, played_at={"nanos": -1}), "INVALID_ARGUMENT", ["played_at"]),
    (event("full", 1), "OUT_OF_RANGE", ["points", str(INT64_MAX)]),
    (event("full", 5, match="first"), "ALREADY_EXISTS", ["match_id", "points"]),
    (event("full", INT64_MAX, match="first", at=1), "ALREADY_EXISTS", ["played_at"]),
    (event("p", 1, region="eu"), "INVALID_ARGUMENT", ["region"]),
    (event("p", 1, metadata="é" * 1025), "INVALID_ARGUMENT", ["metadata", "2,048"]),
    (event("p", 1, only_periods=["daily"]), "INVALID_ARGUMENT", ["only_periods", "daily"]),
]


@pytest.fixture
async def board(api):
    board = await api.create()
    await board.submit("full", INT64_MAX, match="first")
    return board


@pytest.mark.parametrize(("bad", "status", "phrases"), BAD_EVENTS)
@long_on_a_cluster
async def test_a_bad_event_is_refused_by_name_and_changes_nothing(board, bad, status, phrases):
    with refused(status, *phrases):
        await board.api.SubmitScore(leaderboard=board.name, event=bad)
    assert await board.listing() == [("full", 1, INT64_MAX)]


async def test_bad_events_fail_alone_in_a_batch(board):
    events = [one for bad, _, _ in BAD_EVENTS for one in (bad, event("good", 1))]
    reply = await board.submit_all(events, return_results=True)
    assert [failure.index for failure in reply.failures] == list(range(0, len(events), 2))
    assert (reply.accepted, reply.duplicates) == (len(BAD_EVENTS), 0)
    assert [[(r.score, r.rank) for r in one.results] for one in reply.results] == [
        part for n in range(len(BAD_EVENTS)) for part in ([], [(n + 1, 2)])
    ]


async def test_bad_events_fail_alone_among_concurrent_calls(board):
    calls = [board.submit(player, 1) for player in ("good", "full") * 50]
    replies = await asyncio.gather(*calls, return_exceptions=True)
    assert sorted(reply.results[0].score for reply in replies[::2]) == list(range(1, 51))
    assert {error.code().name for error in replies[1::2]} == {"OUT_OF_RANGE"}


async def test_a_refused_event_can_be_sent_again_once_it_fits(board):
    with refused("OUT_OF_RANGE"):
        await board.submit("full", 1, match="later")
    await board.submit("full", -5)
    assert (await board.submit("full", 1, match="later")).results[0].score == INT64_MAX - 4


async def test_racing_copies_of_an_event_count_once(api):
    board = await api.create()
    replies = await asyncio.gather(*(board.submit("p", 10, match="m") for _ in range(40)))
    assert sum(not reply.duplicate for reply in replies) == 1
    assert {(r.results[0].score, r.results[0].rank) for r in replies} == {(10, 1)}


async def test_a_match_id_is_per_player_and_per_leaderboard(api):
    one, other = await api.create(), await api.create()
    reply = await one.submit_all([event(player, 1, match="m") for player in "aAa"])
    assert (reply.accepted, reply.duplicates) == (2, 1)
    assert not (await other.submit("a", 1, match="m")).duplicate


async def test_a_retry_may_leave_out_the_time_that_it_gave(api):
    board = await api.create()
    await board.submit("p", 0, match="m", at=-5)
    assert (await board.submit("p", 0, match="m")).duplicate
    assert [(row.score, row.at) for row in await board.rows()] == [(0, -5)]


async def test_the_leader_is_first_after_each_of_their_events_in_one_commit(api):
    board = await (await api.create()).fill(5)
    reply = await board.submit_all([event("p4", 1) for _ in range(3)], return_results=True)
    assert [(r.results[0].score, r.results[0].rank) for r in reply.results] == [
        (5, 1),
        (6, 1),
        (7, 1),
    ]


async def test_the_largest_batch_is_taken_and_one_more_is_refused(api):
    board = await api.create()
    events = [event(f"{n:0128}", n, match="m" * 128) for n in range(5001)]
    with refused("INVALID_ARGUMENT", "events", "5,000"):
        await board.submit_all(events)
    assert (await board.top()).board.total_players == 0
    assert (await board.submit_all(events[:5000])).accepted == 5000
    assert len((await board.ranks([one["player_id"] for one in events[:5000]])).entries) == 5000
    assert (await board.submit_all([])).accepted == 0


async def test_an_unknown_leaderboard(api):
    with refused("NOT_FOUND", "'nope'"):
        await api.SubmitScore(leaderboard="nope", event=event("p", 1))
    with refused("NOT_FOUND"):
        await api.SubmitScores(leaderboard="x" * 100_000, events=[event("p", 1)])
