"""The console, in headless Firefox."""

import pytest

from support.browser import HOSTILE, visiting
from support.harness import event
from support.marks import long_on_a_cluster


@pytest.fixture
async def page(firefox, timed_site):
    async with visiting(firefox, timed_site) as page:
        yield page


@pytest.mark.parametrize("kind", ["embedded"])
async def test_ids_that_mean_something_in_a_url_are_found(page, timed_site):
    ids, board = [".", "..", "a+b&c=%2e#"], await timed_site.api.create(public=True)
    await board.submit_all([event(player, -place) for place, player in enumerate(ids)])
    await page.open(f"/console#key={timed_site.api.key}")
    await page.shows("main", "3 players")
    for rank, player in enumerate(ids, 1):
        await page.act("#player", lambda found: found.clear())
        await page.press("#player", player)
        await page.shows("#standing", f"{player} is ranked {rank}")


@pytest.mark.parametrize("kind", ["embedded"])
async def test_the_console_asks_for_an_admin_key(page, timed_site):
    secret = (await timed_site.api.CreateKey(role="ROLE_READ")).secret
    await page.open(f"/#key={secret}")
    await page.shows("#sign-in", "Admin key", "this key has the read role")
    await page.check_sound()


@long_on_a_cluster
async def test_an_operator_sees_the_bands_rebalances_and_moderates(page, timed_site):
    api = timed_site.api
    board = await (await api.create()).fill(600)
    await board.submit_all([event(HOSTILE, 700, HOSTILE, metadata=HOSTILE)])
    await page.open(f"/console#key={api.key}", width=360 if timed_site.is_cluster else 1200)
    await page.shows("main", "601 players in 1 band", "node-3")
    await page.shows("#service", "leader")
    assert await page.run("location.hash") == ""

    await page.press("#bands", "6")
    await page.shows("#plan", "It would go from 1 band to 6")
    assert timed_site.table(board).band_count == 1
    await page.press("#start")
    await page.shows("main", "It went from", "601 players in 6 bands")
    assert await page.run("document.querySelectorAll('#chart .edge').length") == 5
    bars = "[...document.querySelectorAll('#chart rect')]"
    assert len(set(await page.run(f"{bars}.map((bar) => bar.getAttribute('fill'))"))) == 3
    await board.submit("last", -1)
    await page.shows("#nodes", "50%" if timed_site.is_cluster else "100%")

    await page.press("#player", HOSTILE)
    await page.shows("#standing", "is ranked 1 with 700")
    await page.agree("#events button")
    await page.shows("#events", "voided", HOSTILE)
    await page.agree("#ban")
    await page.shows("#standing", "is banned")
    assert [ban.player_id for ban in (await api.ListBans()).bans] == [HOSTILE]
    await page.check_sound()


@pytest.mark.parametrize("kind", ["embedded"])
async def test_the_console_shows_a_league(page, timed_site):
    api = timed_site.api
    ladder = {"divisions": ["low", "high"], "cohort_size": 3, "promote": 1}
    league = await api.create(id="a-league", public=True, periods=["PERIOD_DAILY"], league=ladder)
    await league.submit_all([event(f"p{n}", n + 1) for n in range(5)])
    await page.open(f"/console#key={api.key}")
    await page.shows("main", "5 standings in 1 band")
    await page.press("#player", "p3")
    await page.shows("#standing", "is ranked 2", "low-2")
    await page.check_sound()
