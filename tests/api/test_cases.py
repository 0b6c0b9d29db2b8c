"""Answers that leaderboards often get wrong: in one band, across edges, and after a rebuild."""

import pytest

from support.harness import event, running
from support.reference import as_rows


@pytest.fixture(scope="module")
async def api(tmp_path_factory):
    async with running(tmp_path_factory.mktemp("data")) as site:
        yield site.api


@pytest.fixture(params=["one band", "edges through the players", "rebuilt", "four partitions"])
def board_with(request, api):
    async def make(*events, **rules):
        board = await api.create(partitions=4 if "partitions" in request.param else 1, **rules)
        assert not (await board.submit_all(events)).failures
        if request.param != "one band":
            players = len({one["player_id"] for one in events})
            assert len((await board.rebalance(players)).after) == players
        if request.param == "rebuilt":
            await board.rebuild()
        return board

    return make


@pytest.mark.parametrize("low", [2**53, 2**63 - 2, -(2**63), -(2**53) - 1])
async def test_scores_that_a_double_cannot_tell_apart(board_with, low):
    board = await board_with(event("B", low), event("A", low + 1))
    assert await board.listing() == [("A", 1, low + 1), ("B", 2, low)]


@pytest.mark.parametrize("order", ["ORDER_HIGH_FIRST", "ORDER_LOW_FIRST"])
async def test_tied_players_are_listed_in_the_order_they_got_there(board_with, order):
    board = await board_with(*(event(player, 10) for player in "mzadb"), order=order)
    assert [player for player, _, _ in await board.listing()] == list("mzadb")


@pytest.mark.parametrize(("ties", "ranks"), [("SHARED", [1, 2, 2, 4]), ("EARLIEST", [1, 2, 3, 4])])
async def test_the_numbering_of_ties(board_with, ties, ranks):
    scores = dict(zip("abcd", [101, 100, 100, 99], strict=True))
    board = await board_with(*(event(*pair) for pair in scores.items()), ties=f"TIES_{ties}")
    assert [rank for _, rank, _ in await board.listing()] == ranks
    assert [(await board.rank(player)).entry.rank for player in scores] == ranks
    assert [entry.rank for entry in (await board.ranks(list(scores))).entries] == ranks


async def test_players_equal_in_score_and_time_are_listed_by_id(board_with):
    board = await board_with(*(event(player, 7, at=0) for player in "cab"), event("z", 1))
    assert await board.listing() == [("a", 1, 7), ("b", 1, 7), ("c", 1, 7), ("z", 4, 1)]
    assert [entry.player_id for entry in (await board.rank("z", neighbors=1)).window] == list("bcz")


async def test_pages_through_a_tie_group(board_with):
    board = await board_with(*(event(player, 7) for player in "abcde"))
    by_token = await board.rows(limit=2)
    by_offset = [
        row for n in (0, 2, 4) for row in as_rows((await board.top(limit=2, offset=n)).entries)
    ]
    assert [(row.player, row.rank) for row in by_token] == [(player, 1) for player in "abcde"]
    assert by_offset == by_token


@pytest.mark.parametrize("neighbors", [0, 2])
async def test_someone_who_never_played_has_no_entry(board_with, neighbors):
    board = await board_with(event("a", 1), event("b", 0))
    reply = await board.rank("nobody", neighbors=neighbors)
    assert not reply.HasField("entry")
    assert not reply.window
    assert reply.board.total_players == 2
    assert (await board.ranks(["nobody", "b"])).unranked_player_ids == ["nobody"]


async def test_most_points_then_least_time(board_with):
    events = event("A", 100, subscore=50), event("B", 100, subscore=40)
    board = await board_with(*events, subscore_order="ORDER_LOW_FIRST")
    assert await board.listing() == [("B", 1, 100), ("A", 2, 100)]


async def test_a_worse_score_leaves_a_best_board_alone(board_with):
    board = await board_with(event("A", 100), event("B", 50), operator="OPERATOR_BEST")
    [result] = (await board.submit("A", 80)).results
    assert (result.score, result.rank) == (100, 1)
    assert await board.listing() == [("A", 1, 100), ("B", 2, 50)]


async def test_a_match_sent_again_counts_once(board_with):
    board = await board_with(event("A", 10, match="final"), event("B", 1))
    again = await board.submit("A", 10, match="final")
    assert (again.duplicate, again.results[0].score, again.results[0].rank) == (True, 10, 1)
    assert await board.listing() == [("A", 1, 10), ("B", 2, 1)]


@pytest.mark.parametrize(("rank", "first"), [(1, 1), (2, 1), (5, 3), (9, 6), (10, 6)])
async def test_a_window_slides_at_the_ends(board_with, rank, first):
    board = await board_with(*(event(f"p{n}", 100 - n) for n in range(1, 11)))
    reply = await board.rank(f"p{rank}", neighbors=2)
    assert reply.entry.rank == rank
    assert [entry.rank for entry in reply.window] == list(range(first, first + 5))


async def test_friends_with_one_who_never_played(board_with):
    board = await board_with(event("A", 200), event("B", 250), event("C", 300))
    reply = await board.friends("A", ["C", "idle"])
    assert [(f.entry.player_id, f.rank_among_friends) for f in reply.friends] == [
        ("C", 1),
        ("A", 2),
    ]
    assert reply.unranked_player_ids == ["idle"]


async def test_the_leader_of_three_is_erased(board_with):
    board = await board_with(event("erased", 3), event("B", 2), event("C", 1))
    await board.api.ErasePlayer(player_id="erased")
    for _ in range(2):
        assert await board.listing() == [("B", 1, 2), ("C", 2, 1)]
        await board.rebuild()
