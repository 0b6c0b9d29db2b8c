"""Finding players by display name."""

import pytest

from rankband import AsyncClient, limits
from rankband.model.names import search_name

from support.harness import command, event, refused


@pytest.mark.parametrize(
    ("shown", "typed"),
    [
        ("Zoé", "ZOE\u0301 "),
        ("Straße  1", "strasse 1"),
        ("\uff21da", "ada"),
        ("a\u202eb\u200b", "ab"),
        ("\ufdfa" * 85, "\ufdfa" * 80),
    ],
)
def test_a_name_is_found_as_a_reader_would_type_it(shown, typed):
    assert search_name(shown) == search_name(typed)


async def found_on(board, name, **fields):
    found, token = [], None
    while token != "":
        page = await board.api.FindPlayers(board=board.ref, name=name, page_token=token, **fields)
        found += [(one.entry.player_id, one.entry.rank) for one in page.results]
        token = page.next_page_token
    return found


async def test_a_search_gives_those_on_the_board_exact_matches_first(api, monkeypatch):
    board = await api.create(public=True)
    names = {"a": "Adam", "b": " ADA", "c": "ada", "d": "Ada L.", "e": "Bo", "hidden": "Ada"}
    await api.PutProfiles(
        profiles=[{"player_id": id, "display_name": name} for id, name in names.items()]
    )
    await board.submit_all([event(id, -n) for n, id in enumerate("abcde")])
    stranger, expected = board.through(api.with_key(None)), [("b", 2), ("c", 3), ("d", 4), ("a", 1)]
    assert await found_on(stranger, "Ada") == expected
    assert await found_on(stranger, "Ada", limit=1) == expected
    monkeypatch.setattr(limits, "NAMES_PER_SEARCH", 1)
    assert await found_on(stranger, "Ada") == expected
    assert await found_on(stranger, "%") == []

    await api.PutProfiles(profiles=[{"player_id": "b", "display_name": ""}])
    await api.PutProfiles(profiles=[{"player_id": "c", "region": "eu"}])
    await api.ErasePlayer(player_id="d")
    listed = await api.GetProfiles(display_name="ada")
    assert [one.player_id for one in listed.profiles] == ["c", "hidden", "a"]
    monkeypatch.setattr(limits, "SEARCHED_NAMES", 2)
    for name, phrase in ("ada", "give more"), (" \u200b", "visible"), ("x" * 257, "limit"):
        with refused("INVALID_ARGUMENT", phrase):
            await found_on(stranger, name)


async def test_in_a_league_through_the_client_and_the_command_line(either_site):
    site, ladder = either_site, {"divisions": ["low"], "cohort_size": 2}
    board = await site.api.create(periods=["PERIOD_SEASON"], league=ladder)
    await site.api.PutProfiles(profiles=[{"player_id": id, "display_name": "Kim"} for id in "xyz"])
    await board.submit_all([event(id, 1) for id in "xyz"])
    async with AsyncClient(f"127.0.0.1:{site.grpc_port}", site.api.key) as client:
        cohorts = [one.board.ref.group async for one in client.find(board.name, "kim")]
    assert cohorts == ["low-1", "low-1", "low-2"]
    assert (await command(site, "find", "KI")).stdout.split()[2::2] == ["x", "y", "z"]


async def test_a_reply_says_that_an_event_is_kept_and_not_counted(api):
    board = await api.create()
    await api.BanPlayer(player_id="banned", leaderboard=board.name)
    events = [event("p", 1), event("p", 2, "odd", flagged=True), event("banned", 3)]
    for _ in ("new", "again"):
        assert (await board.submit_all(events)).uncounted_indexes == [1, 2]
    await board.void("p", "odd", restore=True)
    await board.void("p", events[0]["match_id"])
    reply = await board.submit_all(events, return_results=True)
    assert [one.uncounted for one in reply.results] == [True, False, True]
