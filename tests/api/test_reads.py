import pytest

from rankband.index import recent_keys
from rankband.index.query import Query

from support.harness import refused
from support.marks import long_on_a_cluster


@pytest.fixture
async def board(api):
    board = await (await api.create()).fill(30)
    await board.rebalance(6)
    return board


def players(reply):
    return [entry.player_id for entry in reply.entries]


async def test_an_empty_board(api):
    board = await api.create()
    top = await board.top()
    assert (players(top), top.next_page_token, top.previous_page_token) == ([], "", "")
    assert (top.board.ref.period, top.board.total_players, top.board.stale) == ("all", 0, False)
    assert not (await board.rank("p", neighbors=3)).HasField("entry")


async def test_the_top_has_ten_by_default_and_follows_every_write(board):
    assert players(await board.top()) == [f"p{n}" for n in range(29, 19, -1)]
    for points in range(100, 110):
        await board.submit(f"new{points}", points)
        assert players(await board.top())[0] == f"new{points}"


async def test_a_token_goes_on_from_its_edge_however_the_board_has_moved(board):
    first = await board.top(limit=5)
    await board.submit("p25", 1000)
    await board.submit("new", 1000)
    await board.rebalance(3)
    second = await board.top(limit=3, page_token=first.next_page_token)
    assert [(e.player_id, e.rank) for e in second.entries] == [("p24", 7), ("p23", 8), ("p22", 9)]
    back = await board.top(limit=2, page_token=second.previous_page_token)
    assert players(back) == ["p27", "p26"]


async def test_an_offset_past_the_end_is_an_empty_page(board):
    reply = await board.top(offset=2**32 - 1, limit=1000)
    assert (players(reply), reply.board.total_players) == ([], 30)


async def test_a_player_who_is_not_on_the_board_is_told_its_size(board):
    replies = await board.rank("x"), await board.rank("x", neighbors=2), await board.ranks(["x"])
    assert [reply.board.total_players for reply in replies] == [30] * 3


@pytest.mark.parametrize("neighbors", [0, 2])
async def test_a_recent_key_saves_the_directory_and_never_misleads(board, monkeypatch, neighbors):
    asked, keys_of = [], Query.keys_of
    monkeypatch.setattr(recent_keys, "_SECONDS", 600)
    monkeypatch.setattr(
        Query, "keys_of", lambda query, who: asked.append(who) or keys_of(query, who)
    )

    async def look():
        asked.clear()
        entry = (await board.rank("mover", neighbors=neighbors)).entry
        return entry.rank, entry.score, len(asked)

    await board.submit("mover", -1)
    assert [await look(), await look()] == [(31, -1, 1), (31, -1, 0)]
    await board.submit("mover", 10**6 + 1)
    assert [await look(), await look()] == [(1, 10**6, 1), (1, 10**6, 0)]
    await board.submit("rival", 10**7)
    assert await look() == (2, 10**6, 0)
    await board.api.BanPlayer(leaderboard=board.name, player_id="mover")
    assert await look() == (0, 0, 1)


async def test_no_player_is_listed_twice(board):
    reply = await board.ranks(["p1", "x", "p2", "p1", "x"])
    assert (players(reply), reply.unranked_player_ids) == (["p1", "p2"], ["x"])
    assert (await board.ranks([])).board.total_players == 30


@pytest.mark.parametrize(
    ("method", "fields", "status", "phrases"),
    [
        ("GetTop", {"limit": 1001}, "INVALID_ARGUMENT", ["limit", "1,000"]),
        ("GetTop", {"page_token": "junk"}, "INVALID_ARGUMENT", ["page_token"]),
        ("GetTop", {"page_token": "x", "offset": 1}, "INVALID_ARGUMENT", ["offset"]),
        ("GetRank", {"player_id": ""}, "INVALID_ARGUMENT", ["player_id", "128"]),
        ("GetRank", {"player_id": "p", "neighbors": 101}, "INVALID_ARGUMENT", ["neighbors", "100"]),
        ("GetRanks", {"player_ids": ["p"] * 5001}, "INVALID_ARGUMENT", ["player_ids", "5,000"]),
        ("GetRanks", {"player_ids": ["p", ""]}, "INVALID_ARGUMENT", ["player_ids[1]"]),
        ("GetRanks", {"player_ids": ["p" * 129]}, "INVALID_ARGUMENT", ["player_ids[0]", "128"]),
        (
            "GetFriendsBoard",
            {"player_id": "p", "friend_ids": [""]},
            "INVALID_ARGUMENT",
            ["friend_ids[0]"],
        ),
    ],
)
@long_on_a_cluster
async def test_bad_reads(board, method, fields, status, phrases):
    with refused(status, *phrases):
        await getattr(board.api, method)(board=board.ref, **fields)


async def test_unknown_boards(board):
    with refused("NOT_FOUND", "nope"):
        await board.api.GetTop(board={"leaderboard": "nope"})
    with refused("NOT_FOUND", "region"):
        await board.api.GetTop(board={**board.ref, "region": "eu"})
    for period in ("daily", "2026-08"):
        with refused("NOT_FOUND", period, "only all"):
            await board.of(period).top()
    with refused("INVALID_ARGUMENT", "period", "soon"):
        await board.api.GetTop(board={**board.ref, "period": "soon"})
