"""The board page, in headless Firefox."""

import pytest
from selenium.webdriver.support.ui import Select

from shard_router import live_board

from support.browser import HOSTILE, visiting
from support.harness import event, eventually, paused


@pytest.fixture
async def page(firefox, timed_site):
    async with visiting(firefox, timed_site) as page:
        yield page


@pytest.mark.parametrize("kind", ["embedded"])
async def test_a_player_on_a_phone_and_by_keyboard(page, timed_site, monkeypatch):
    api, tiers = timed_site.api, [{"name": "gold", "top_percent": 50}]
    board = await api.create(
        id="é/a b", periods=["PERIOD_DAILY"], regions=["eu"], tiers=tiers, decimals=2, public=True
    )
    await board.fill(200)
    await api.PutProfiles(
        profiles=[
            {"player_id": "p199", "display_name": HOSTILE + "W" * 200, "avatar_url": "javascript:1"}
        ]
    )
    await page.open("/boards/%C3%A9%2Fa%20b", width=360)
    await page.shows("main", "Live", "200 players", HOSTILE, "1.99")
    await board.submit("a/b", 2**63 - 1, region="eu")
    await page.shows("#entries tr", "a/b", "92,233,720,368,547,758.07")
    await page.check_sound()

    await page.press("#more")
    await page.shows("main", "Paused", "p151")
    await page.run("scrollTo(0, 10 ** 6)")
    await page.shows("#entries", "p126")
    await page.press("#player", "p120")
    await page.shows("#found", "ranked 81", "top 40.3%", "gold")
    await page.shows("[aria-current]", "p120")
    await page.press("#earlier")
    await page.shows("#entries tr", "p150")
    await page.act("#region", lambda found: Select(found).select_by_value("eu"))
    await page.shows("#found", "p120 is not on this board")
    await page.press("#to-top")
    await page.shows("main", "Live", "1 player")

    monkeypatch.setattr(live_board, "READ_PATIENCE_SECONDS", 0.1)
    with paused(*timed_site.nodes.values()):
        await board.submit("late", 1, region="eu")
        await page.shows("main", "Stale", "as of")
    await timed_site.move_clock("2026-08-04T12:00Z")
    await timed_site.let_the_leader_work()
    await page.open("/boards/%C3%A9%2Fa%20b", width=360)
    await page.shows("main", "0 players")
    await page.act("#period", lambda found: Select(found).select_by_value("2026-08-03"))
    await page.shows("main", "Frozen", "202 players")
    await page.check_sound()


@pytest.mark.parametrize("kind", ["embedded"])
async def test_a_failed_search_does_not_leave_a_still_table_called_live(page, timed_site):
    board = await (await timed_site.api.create(public=True)).fill(3)
    await page.open(f"/boards/{board.name}")
    await page.shows("#state", "Live")
    await page.press("#player", "é" * 100)
    await page.shows("body", "Paused", "player_id")
    await page.press("#to-top")
    await board.submit("new", 100)
    await page.shows("main", "Live", "new")


@pytest.mark.parametrize("kind", ["embedded"])
async def test_ids_that_mean_something_in_a_url_are_found(page, timed_site):
    ids, board = [".", "..", "a+b&c=%2e#"], await timed_site.api.create(public=True)
    await board.submit_all([event(player, -place) for place, player in enumerate(ids)])
    pages = {f"/boards/{board.name}": "#found"}
    for path, answer in pages.items():
        await page.open(path)
        await page.shows("main", "3 players")
        for rank, player in enumerate(ids, 1):
            await page.act("#player", lambda found: found.clear())
            await page.press("#player", player)
            await page.shows(answer, f"{player} is ranked {rank}")


@pytest.mark.parametrize("kind", ["embedded"])
async def test_a_private_board_asks_for_a_key(page, timed_site):
    board = await (await timed_site.api.create()).fill(1)
    secret = (await timed_site.api.CreateKey(role="ROLE_READ")).secret
    await page.open(f"/boards/{board.name}")
    await page.shows("#sign-in", "private")
    await page.press("#key", secret)
    await page.shows("#entries", "p0")
    await page.check_sound()


@pytest.mark.parametrize("kind", ["embedded"])
async def test_both_pages_show_groups_and_a_league(page, timed_site):
    api = timed_site.api
    ladder = {"divisions": ["low", "high"], "cohort_size": 3, "promote": 1}
    league = await api.create(id="a-league", public=True, periods=["PERIOD_DAILY"], league=ladder)
    await league.submit_all([event(f"p{n}", n + 1) for n in range(5)])
    await page.open(f"/boards/{league.name}")
    await page.shows("main", "3 players", "low", "▲ up")
    await page.press("#player", "p3")
    await page.shows("main", "p3 is ranked 2", "2 players", "p4")
    await page.check_sound()

    clans = await api.create(public=True, grouping="GROUPING_BESIDE_GLOBAL", group_totals=True)
    await clans.submit_all([event(f"p{n}", n, groups=[HOSTILE[: 30 + n % 2]]) for n in range(5)])
    await page.open(f"/boards/{clans.name}")
    await page.shows("#about", "5 players")
    await page.press("#group", HOSTILE[:31])
    await page.shows("#about", "2 players")
    await page.act("#totals", lambda found: found.click())
    await page.shows("main", "2 groups", HOSTILE[:31])
    await page.check_sound()


@pytest.mark.parametrize("kind", ["embedded"])
async def test_what_goes_wrong_on_a_page_is_noticed(page):
    await page.open("/boards/none")
    await page.run("document.body.setAttribute('style', 'color: red')")
    await page.run("console.warn('odd')")

    async def is_noticed():
        return set(await page.run("complaints")) == {"style-src-attr", "odd"}

    await eventually(is_noticed)
