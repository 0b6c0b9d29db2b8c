"""The board page and the console, in headless Firefox."""

import asyncio
import os

import pytest
from selenium import webdriver
from selenium.common import WebDriverException
from selenium.webdriver import Keys
from selenium.webdriver.support.ui import Select

from shard_router import live_board

from support.harness import TOOLS, event, eventually, paused
from support.marks import long_on_a_cluster

HOSTILE = '<img src=x onerror="document.title=1">'
FIREFOX = TOOLS / "firefox"
# Runs before a page's own scripts. Firefox gives no access to its console's log.
NOTE_COMPLAINTS = """() => {
  const note = (what) => window.complaints.push(String(what));
  window.complaints = [];
  addEventListener("error", (event) => note(event.message));
  addEventListener("unhandledrejection", (event) => note(event.reason));
  addEventListener("securitypolicyviolation", (event) => note(event.violatedDirective));
  for (const level of ["debug", "log", "info", "warn", "error"]) console[level] = note;
}"""


@pytest.fixture(scope="module")
def firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location = str(FIREFOX / "bin/FirefoxApp/firefox")
    options.add_argument("-headless")
    options.enable_bidi, options.unhandled_prompt_behavior = True, "ignore"
    # Without names it reaches none of its maker's services.
    options.set_preference("network.dns.disabled", True)
    # One process for all pages, and no spare ones.
    options.set_preference("fission.autostart", False)
    options.set_preference("dom.ipc.processCount", 1)
    options.set_preference("dom.ipc.processPrelaunch.enabled", False)
    libraries = {"LD_LIBRARY_PATH": str(FIREFOX / "lib")}
    driver = webdriver.FirefoxService(str(FIREFOX / "bin/geckodriver"), env=os.environ | libraries)
    with webdriver.Firefox(options, driver) as browser:
        browser.script.pin(NOTE_COMPLAINTS)
        yield browser


class Page:
    """The service runs on this loop, so the browser is driven from a thread."""

    def __init__(self, browser, port):
        self.browser, self.origin = browser, f"http://127.0.0.1:{port}"

    async def open(self, path, width=1200):
        self.width = width
        tab, size = self.browser.current_window_handle, {"width": width, "height": 800}
        self.browser.browsing_context.set_viewport(context=tab, viewport=size)
        await asyncio.to_thread(self.browser.get, self.origin + path)

    def act(self, selector, action):
        return asyncio.to_thread(
            lambda: action(self.browser.find_element("css selector", selector))
        )

    def press(self, selector, *keys):
        return self.act(selector, lambda found: found.send_keys(*keys, Keys.ENTER))

    def run(self, script):
        return asyncio.to_thread(self.browser.execute_script, f"return {script}")

    async def shows(self, selector, *texts):
        async def is_there():
            try:
                shown = await self.act(selector, lambda found: found.text)
            except WebDriverException:
                return False
            return all(text in shown for text in texts)

        await eventually(is_there)

    async def agree(self, selector):
        await self.act(selector, lambda found: found.click())
        await asyncio.to_thread(lambda: self.browser.switch_to.alert.accept())

    async def check_sound(self):
        assert await self.run("document.images.length") == 0
        assert await self.run("innerWidth") == self.width
        assert await self.run("document.documentElement.scrollWidth") <= self.width
        asked = await self.run(
            "performance.getEntries().map((one) => one.name).filter((name) => name.includes('://'))"
        )
        assert all(
            url.startswith(self.origin) and "rb_" not in url.partition("#")[0] for url in asked
        )
        assert await self.run("complaints") == []


@pytest.fixture
async def page(firefox, timed_site):
    yield Page(firefox, timed_site.http_port)
    await asyncio.to_thread(firefox.get, "about:blank")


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
    pages = {f"/boards/{board.name}": "#found", f"/console#key={timed_site.api.key}": "#standing"}
    for path, answer in pages.items():
        await page.open(path)
        await page.shows("main", "3 players")
        for rank, player in enumerate(ids, 1):
            await page.act("#player", lambda found: found.clear())
            await page.press("#player", player)
            await page.shows(answer, f"{player} is ranked {rank}")


@pytest.mark.parametrize("kind", ["embedded"])
async def test_a_private_board_and_the_console_ask_for_a_key(page, timed_site):
    board = await (await timed_site.api.create()).fill(1)
    secret = (await timed_site.api.CreateKey(role="ROLE_READ")).secret
    await page.open(f"/boards/{board.name}")
    await page.shows("#sign-in", "private")
    await page.press("#key", secret)
    await page.shows("#entries", "p0")
    await page.open("/")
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
    await page.open(f"/console#key={api.key}")
    await page.shows("main", "5 standings in 1 band")
    await page.press("#player", "p3")
    await page.shows("#standing", "is ranked 2", "low-2")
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
    await page.open("/console")
    await page.run("document.body.setAttribute('style', 'color: red')")
    await page.run("console.warn('odd')")

    async def is_noticed():
        return set(await page.run("complaints")) == {"style-src-attr", "odd"}

    await eventually(is_noticed)
