"""The board page, in headless Firefox. The tests share one service, whose clock they move."""

import asyncio
from datetime import timedelta
from urllib.parse import quote

import pytest

from shard_router import live_board
from shard_router.http import app
from shard_router.read import watching

from support.browser import HOSTILE
from support.harness import event, eventually, paused

DAYS = ["PERIOD_ALL_TIME", "PERIOD_DAILY"]
LADDER = {"divisions": ["low", "mid", "high"], "cohort_size": 4, "promote": 1, "demote": 1}
# Words that are laid out over more than one line.
BROKEN_WORDS = """[...document.querySelectorAll("h1, .name, .score, .subscore, .rank, .person")]
  .flatMap((box) => {
    const [texts, broken] = [document.createTreeWalker(box, NodeFilter.SHOW_TEXT), []];
    for (let text; (text = texts.nextNode()); ) {
      for (const { 0: word, index } of text.data.matchAll(/[\\w,.:]+/g)) {
        const range = new Range();
        range.setStart(text, index);
        range.setEnd(text, index + word.length);
        if (range.getClientRects().length > 1) broken.push(word);
      }
    }
    return broken;
  })"""


@pytest.fixture
def kind():
    return "embedded"


@pytest.fixture
def api(shared_site, monkeypatch):
    monkeypatch.setattr(watching, "_POLL_SECONDS", 0.05)
    monkeypatch.setattr(watching, "_SPACING_SECONDS", 0.01)
    return shared_site.api


async def filled(api, players, **rules):
    return await (await api.create(public=True, **rules)).fill(players)


async def open_live(page, board, query="", width=1200):
    await page.open(f"/boards/{quote(board.name, safe='')}{query}", width)
    await page.shows("#state", "Live")


def name(api, **names):
    """Profiles outlive a test, so each test names players of its own."""
    return api.PutProfiles(profiles=[{"player_id": p, "display_name": n} for p, n in names.items()])


async def table(page):
    """(player, rank, score) of each row."""
    cells = "[row.dataset.player, row.cells[0].innerText, row.querySelector('.score').innerText]"
    rows = await page.run(f"[...document.querySelectorAll('[data-player]')].map((row) => {cells})")
    return [(player, *(int(one.replace(",", "")) for one in rest)) for player, *rest in rows]


async def has_rows(page, count):
    async def is_so():
        return await page.run("document.querySelectorAll('[data-player]').length") == count

    await eventually(is_so)


def watches(page):
    return sum(b"/watch" in request for request in page.network.connections.values())


async def test_a_player_on_a_phone_and_by_keyboard(page, api):
    tiers = [{"name": "gold", "top_percent": 50}]
    board = await filled(api, 200, id="é/a b", regions=["eu"], tiers=tiers, decimals=2)
    await open_live(page, board, width=360)
    await page.shows("body", "é/a b", "200 players", "1.99")
    await board.submit("a/b", 500, region="eu")
    await page.shows("#entries tr", "a/b", "5.00")
    await page.press("#more")
    await page.shows("body", "Paused", "p151")
    await page.run("scrollTo(0, 10 ** 6)")
    await page.shows("#entries", "p126")
    await page.enter("#player", "p120")
    await page.shows("#found", "Ranked 81 of 201", "top 40.3%", "gold")
    await page.choose("#region", "eu")
    await page.shows("#found", "No player on this board matches “p120”")
    await page.press("#to-top")
    await page.shows("header", "Live", "eu", "1 player")
    await page.check_sound()


async def test_rows_that_were_read_at_different_times_are_never_joined(page, api):
    board = await filled(api, 400)
    await page.open(f"/boards/{board.name}?player=p200")
    await page.shows("#found", "Ranked 200")

    async def overtake_and_extend(button, rows):
        await board.submit_all([event(f"{rows}-{n}", 1000) for n in range(40)])
        await page.click(button)
        await has_rows(page, rows)
        shown, whole = await table(page), await board.listing()
        start = whole.index(shown[0])
        assert shown == whole[start : start + rows]

    await overtake_and_extend("#earlier", 34)
    await page.shows("#found", "Ranked 240")
    # Or the button would load more as it is scrolled to.
    await page.resize(1200, 2400)
    await overtake_and_extend("#more", 59)
    await page.shows("#found", "Ranked 280")
    await page.open(f"/boards/{board.name}?from=301&to=310")
    await has_rows(page, 10)
    await overtake_and_extend("#earlier", 35)


async def test_scrolling_on_drops_the_highest_rows_and_keeps_the_place(page, api):
    board = await filled(api, 400)
    await page.open(f"/boards/{board.name}?from=1&to=200")
    await has_rows(page, 200)
    await page.run("scrollTo(0, 10 ** 6)")
    await page.shows("#entries", "p175")
    assert [rank for _, rank, _ in await table(page)] == list(range(26, 226))
    assert await page.is_in_view("[data-player=p200]")


async def test_back_gives_the_previous_view_and_a_deep_page_can_be_shared(page, api, shared_site):
    board = await api.create(public=True, periods=DAYS, regions=["eu"])
    await board.submit_all([event(f"p{n}", n, region="eu" * (n % 2)) for n in range(80)])
    await shared_site.move_clock("2026-08-04T12:00Z")
    await open_live(page, board)
    await page.choose("#period", "2026-08-03")
    await page.choose("#region", "eu")
    await page.enter("#player", "p1")
    await page.shows("#found", "Ranked 40 of 40")
    for about, region in (
        ("Mon, Aug 3, 2026 · eu · 40 players", "eu"),
        ("Mon, Aug 3, 2026 · 80 players", ""),
        ("All time · 80 players", ""),
    ):
        await page.run("history.back()")
        await page.shows("body", about, without=["Ranked"])
        assert await page.run("document.getElementById('region').value") == region
    await page.click("#more")
    await has_rows(page, 50)
    assert await page.run("location.search") == "?from=1&to=50"
    await page.open(f"/boards/{board.name}?from=61&to=62")
    await has_rows(page, 2)
    assert await table(page) == [("p19", 61, 19), ("p18", 62, 18)]


async def test_a_player_is_found_by_the_name_on_show_or_by_an_id(page, api):
    ids = [".", "..", "a+b&c=%2e#", "zoe", "ann1", "ann2", "ann3"]
    board = await api.create(public=True)
    await board.submit_all([event(player, 9 - place) for place, player in enumerate(ids)])
    await name(api, zoe="Zoé K", ann1="Annika", ann2="Ann", ann3="ann", elsewhere="Anna")
    await open_live(page, board)
    for rank, text in enumerate([*ids[:3], " ZOE\u0301 k", "ann1 "], 1):
        await page.enter("#player", text)
        await page.shows("#found", f"Ranked {rank} of 7")
    await page.enter("#player", "Ann")
    await page.shows("#found", "3 players matching “Ann”")
    assert [player for player, _, _ in await table(page)] == ["ann2", "ann3", "ann1"]
    await page.shows("[data-player=ann3]", "ann3")
    await page.click("[data-player=ann3] a")
    await page.shows("#found", "Ranked 7")
    await page.run("history.back()")
    await page.shows("#found", "3 players matching")
    await page.enter("#player", "é" * 200)
    await page.shows("#found", "No player on this board")
    await page.check_sound()


async def test_many_matches_come_page_by_page(page, api):
    board, names = await api.create(public=True), {f"bo{n}": f"Bo {n:02}" for n in range(30)}
    await board.submit_all([event(player, 1) for player in names])
    await name(api, **names)
    await page.open(f"/boards/{board.name}?name=bo")
    await page.shows("#found", "The first 25 players")
    await page.click("#more")
    await page.shows("#found", "30 players", without=["first"])
    assert [player for player, _, _ in await table(page)] == list(names)


async def test_a_silent_connection_is_noticed_within_thirty_seconds(page, api):
    board = await filled(api, 3)
    await open_live(page, board)
    await eventually(lambda: watches(page))
    with page.network.silent():
        await board.submit("unseen", 9)
        await page.skip(30)
        await page.shows("body", "Reconnecting", "did not answer", without=["Live", "unseen"])
        await page.shows("#table.old", "p2")
    await page.skip(15)
    await page.shows("body", "Live", "unseen", without=["did not answer"])


async def test_a_quiet_board_stays_live_and_its_size_stays_right(page, api, monkeypatch):
    monkeypatch.setattr(watching, "_QUIET_SECONDS", 0.05)
    board = await filled(api, 25)
    await open_live(page, board)
    await eventually(lambda: watches(page))
    for players in 26, 27:
        await board.submit(f"last{players}", -1)
        await page.shows("body", f"{players} players", "Show more")
        await page.skip(20)
    assert await page.texts("#state") == ["Live"]
    assert sum("/watch" in line for line in page.network.requests) == 1


async def test_it_recovers_by_itself_from_an_outage_whatever_was_asked(page, api):
    board = await api.create(public=True, periods=DAYS)
    await board.submit_all([event("veteran", 5, only_periods=["all"]), event("today", 1)])

    async def during_an_outage(act, *texts, **absent):
        with page.network.cut("/v1/"):
            await act()
            await page.shows("body", "Reconnecting", "Try again", without=["veteran", "Ranked"])
        await page.skip(15)
        await page.shows("body", *texts, **absent)
        await page.hides("#problem")

    await during_an_outage(lambda: page.open(f"/boards/{board.name}"), "Live", "veteran")
    await during_an_outage(lambda: page.choose("#period", "daily"), "Live", without=["veteran"])
    await during_an_outage(lambda: page.enter("#player", "today"), "Ranked 1 of 1")
    await page.check_sound()


async def test_an_old_top_from_a_cdn_is_not_called_live(page, api, monkeypatch):
    monkeypatch.setattr(app, "_SHARED", app._SHARED + b"age: 60\r\n")
    await page.open(f"/boards/{(await filled(api, 3)).name}")
    await page.shows("body", "Reconnecting", without=["p2"])


async def test_a_slow_reply_for_an_earlier_choice_is_dropped(page, api):
    board = await api.create(public=True, regions=["eu", "us"])
    await board.submit_all([event("european", 1, region="eu"), event("american", 1, region="us")])
    await open_live(page, board)
    with page.network.silent("region=eu"):
        await page.choose("#region", "eu")
        await page.shows("body", "Loading", without=["american"])
        await page.choose("#region", "us")
        await page.shows("#entries", "american")
    await board.submit("later", 1, region="us")
    await page.shows("#entries", "american", "later", without=["european"])


async def test_show_more_says_where_it_failed_and_can_be_tried_again(page, api):
    await open_live(page, await filled(api, 50))
    with page.network.silent("limit=50"):
        await page.click("#more")
        await page.skip(11)
        await page.shows("#more-problem", "did not answer")
    assert await page.texts("#more") == ["Show more"]
    await page.click("#more-problem button")
    await has_rows(page, 50)
    assert await page.texts("#more, #more-problem") == []


async def test_a_wrong_key_does_not_close_a_public_board(page, api):
    private, public = await (await api.create()).fill(1), await filled(api, 2)
    await page.open(f"/boards/{private.name}")
    await page.shows("#sign-in", "private")
    await page.press("#key", "mistyped")
    await page.shows("#key-problem", "key")
    await open_live(page, public)
    elsewhere = await api.CreateKey(role="ROLE_READ", leaderboards=[private.name])
    await page.open(f"/boards/{private.name}")
    await page.shows("#sign-in", "private")
    # A link with a key works on the prompt, where only the part after the # changes.
    await page.run(f"location.hash = 'key={elsewhere.secret}'")
    await page.shows("#entries", "p0")
    assert await page.run("location.hash") == ""
    await open_live(page, public)
    await open_live(page, private)
    await api.RevokeKey(id=elsewhere.key.id)
    await private.submit("p0", 1)
    await page.shows("body", "private", without=["p0", "Live"])
    await page.check_sound()


async def test_a_link_to_today_keeps_its_day_while_the_open_page_moves_on(page, api, shared_site):
    board = await filled(api, 3, periods=["PERIOD_DAILY"], time_zone="America/New_York")
    await open_live(page, board)
    await page.shows("header", "Mon, Aug 3, 2026", "Ends in 1")
    link = await page.run("location.pathname + location.search")
    await shared_site.move_clock("2026-08-04T04:00:01Z")
    await page.shows("body", "Tue, Aug 4, 2026", "Nobody is on this board yet")
    await page.shows("#period", "Today", "Mon, Aug 3, 2026")
    await page.open(link)
    await page.shows("header", "Mon, Aug 3, 2026", "3 players", "Ended")


async def test_every_past_period_is_offered_in_words(page, api, shared_site):
    kinds = ["PERIOD_DAILY", "PERIOD_WEEKLY", "PERIOD_MONTHLY", "PERIOD_SEASON"]
    board = await filled(api, 3, periods=kinds, season_days=30)
    await shared_site.move_clock("2026-09-03T13:00Z")
    await open_live(page, board)
    offered = "Tue, Aug 4, 2026", "Week of Aug 3, 2026", "August 2026", "Season 1"
    await page.shows("#period", *offered, without=["Mon, Aug 3,", "July", "Earlier seasons"])
    await page.click("[data-earlier=daily]")
    await page.shows("header", "Mon, Aug 3, 2026", "3 players")


async def test_a_stale_board_and_a_frozen_one_say_so(page, api, shared_site, monkeypatch):
    board = await filled(api, 3, periods=["PERIOD_DAILY"])
    await open_live(page, board, "?period=2026-08-03")
    monkeypatch.setattr(live_board, "READ_PATIENCE_SECONDS", 0.1)
    with paused(*shared_site.nodes.values()):
        await board.submit("late", 1)
        await page.shows("header", "Stale", "as of")
    await shared_site.move_clock("2026-08-04T12:00Z")
    await shared_site.let_the_leader_work()
    await page.shows("header", "Final", "4 players")
    await eventually(lambda: not watches(page))
    await page.check_sound()


@pytest.mark.long
async def test_seven_tabs_all_load(page, api):
    board, browser = await filled(api, 3), page.browser
    first = browser.current_window_handle
    await open_live(page, board)
    try:
        for _ in range(6):
            await asyncio.to_thread(browser.switch_to.new_window, "tab")
            await open_live(page, board)
        await eventually(lambda: watches(page) == 1)
        await board.submit("meanwhile", 9)
    finally:
        for handle in {*browser.window_handles} - {first}:
            await asyncio.to_thread(browser.switch_to.window, handle)
            await asyncio.to_thread(browser.close)
        await asyncio.to_thread(browser.switch_to.window, first)
    await page.shows("body", "Live", "meanwhile")


async def test_a_window_without_the_focus_stays_live_without_a_watch(page, api):
    board = await filled(api, 3)
    await open_live(page, board)
    await eventually(lambda: watches(page))
    await page.run("(document.hasFocus = () => false, dispatchEvent(new Event('blur')))")
    await eventually(lambda: not watches(page))
    await board.submit("polled", 9)
    await page.skip(3)
    await page.shows("body", "Live", "polled")
    assert not watches(page)


async def test_odd_names_and_long_scores_stay_readable_on_a_phone(page, api):
    board = await api.create(public=True, decimals=2, subscore_order="ORDER_LOW_FIRST")
    names = {"long": "Maximilian " + "W" * 200, "markup": HOSTILE, "blank": " \u3164\u200b"}
    names["turned"] = "\u2069abc\u202edef"
    await name(api, **names)
    await board.submit_all([event(p, 2**63 - 1, subscore=-n) for n, p in enumerate(names, 1234)])
    await page.open(f"/boards/{board.name}?player=turned", 390)
    await page.shows("#found", "abcdef", "Ranked 1 of 4", without=["\u202e", "\u2069"])
    await page.shows("#table", HOSTILE, "92,233,720,368,547,758.07", "\u22121,237", "1,234")
    await page.shows("[data-player=blank] .name", "blank")
    for width in 390, 320:
        await page.resize(width)
        assert await page.run(BROKEN_WORDS) == []
        edge = "(e) => e.getBoundingClientRect().right"
        card, *scores = await page.run(
            f"[...document.querySelectorAll('#found, .score')].map({edge})"
        )
        assert max(scores) < card < width
        await page.check_sound()


async def test_the_found_row_is_on_the_screen_and_its_share_agrees_with_its_tier(page, api):
    board = await filled(api, 1015, tiers=[{"name": "gold", "top_percent": 5}], periods=DAYS)
    await open_live(page, board)
    await page.resize(320, 568)
    await page.enter("#player", "p964")
    # It is 5.025%.
    await page.shows("#found", "Ranked 51 of 1,015", "top 5.1%", without=["gold"])
    assert await page.is_in_view("tr[aria-current]")


async def test_a_path_may_end_in_a_slash_and_a_bad_link_says_what_is_wrong(page, api):
    board = await filled(api, 3, id="a/b")
    await page.open("/boards/a%2Fb/?period=someday")
    await page.shows("#problem", "'someday' is neither")
    await page.click("#to-top")
    await page.shows("body", "Live", "p2")
    await api.DeleteLeaderboard(leaderboard=board.name, force=True)
    await page.shows("body", "does not exist", without=["p2", "Live"])


async def test_groups_and_their_totals(page, api):
    clans = await api.create(public=True, grouping="GROUPING_BESIDE_GLOBAL", group_totals=True)
    await clans.submit_all([event(f"p{n}", n, groups=[["owls", HOSTILE][n % 2]]) for n in range(5)])
    await open_live(page, clans)
    await page.shows("#group", "owls")
    await page.choose("#group", HOSTILE)
    await page.shows("#about", HOSTILE, "2 players")
    await page.click("#of-groups")
    await page.shows("#about", "2 groups")
    assert await table(page) == [("owls", 1, 6), (HOSTILE, 2, 4)]
    await page.enter("#player", "owls")
    await page.shows("#found", "Ranked 1 of 2")
    await page.click("[data-player=owls] a")
    await page.shows("#about", "owls", "3 players")
    await page.check_sound()


async def test_a_board_of_groups_alone_waits_for_one_and_takes_any_by_name(page, api):
    tracks = await api.create(public=True, grouping="GROUPING_ONLY", periods=["PERIOD_DAILY"])
    await page.open(f"/boards/{tracks.name}")
    await page.shows("body", "Nobody is on this board yet", "Ends in")
    await tracks.submit_all([event(f"on{n}", n, groups=[f"track-{n}"]) for n in range(210)])
    await page.skip(3)
    await page.shows("header", "Live", "track-")
    await page.enter("#other-group", "track-209")
    await page.shows("#entries", "on209")


async def test_a_cohort_has_its_zones_and_stays_live_around_a_player(page, api):
    league = await api.create(public=True, periods=["PERIOD_DAILY"], league=LADDER)
    for n in range(4):
        await league.join(f"m{n}", division="mid")
    await league.submit_all([event(f"{kind}{n}", n + 1) for kind in "ml" for n in range(3)])
    await name(api, l1="Lowly")
    await open_live(page, league)
    await page.shows("#about", "mid, cohort", "4 players")
    assert [row.split()[-2:] for row in await page.texts("#entries tr")] == [
        *(["to", "high"], ["m2", "3"], ["in", "mid"], ["m1", "2"], ["m0", "1"]),
        *(["to", "low"], ["m3", "\u2013"]),
    ]
    await page.enter("#player", "lowly")
    await page.shows("body", "low, cohort", "Ranked 2 of 3", without=["Demotion"])
    await league.submit("l1", 10)
    await page.shows("#found", "Ranked 1 of 3")
    await page.shows("tr[aria-current][data-move=MOVE_UP]", "Lowly")
    await page.check_sound()


async def test_a_round_counts_down_and_its_times_are_exact(page, api, shared_site):
    board = await api.create(
        public=True,
        schedule={"cron": "30 * * * *", "duration": timedelta(minutes=10)},
        grace=timedelta(0),
        order="ORDER_LOW_FIRST",
        decimals=3,
        score_format="SCORE_FORMAT_DURATION",
    )

    async def pass_time(until, minutes):
        await shared_site.move_clock(f"2026-08-03T{until}Z")
        await page.skip(60 * minutes)

    # The browser's own clock is months away from the service's.
    await open_live(page, board)
    await page.shows("#countdown", "Starts in 29:")
    await pass_time("12:30", 30)
    await page.shows("#countdown", "Ends in 9:")
    await board.submit_all([event(f"t{n}", n) for n in (59_900, 83_456, 3_723_004, 2**63 - 1)])
    await page.skip(2)
    await has_rows(page, 4)
    times = ["0:59.900", "1:23.456", "1:02:03.004", "2562047788015:12:55.807"]
    assert await page.texts("#entries .score") == times
    await pass_time("12:45", 15)
    await shared_site.let_the_leader_work()
    await page.skip(2)
    await page.shows("header", "Final", "Ended", "next round in 44:")
    await pass_time("13:30", 45)
    await page.shows("header", "Live", "Round of Aug 3, 2026, 13:30", "0 players")
    await page.check_sound()


@pytest.mark.long
@pytest.mark.parametrize("kind", ["cluster"])
async def test_the_page_works_on_a_cluster(page, api):
    board = await filled(api, 60, periods=DAYS)
    await name(api, p7="Lucky")
    await open_live(page, board)
    await board.submit("new", 100)
    await page.shows("#entries tr", "new")
    await page.enter("#player", "luck")
    await page.shows("#found", "Ranked 54 of 61")


async def test_shares_and_periods_in_words(page):
    await page.open("/boards/none")

    async def given(function, values):
        module = "import(location.origin + '/static/common.js')"
        script = f"{module}.then((made) => JSON.stringify({values}.map(made.{function})))"
        call = page.browser.script.execute
        return (await asyncio.to_thread(call, f"async () => await {script}"))["value"]

    shares = await given("topPercent", [100 * 1005 / 20005, 5, 1.1, 0.3, 0.002, 0.0201, 100])
    assert (
        shares == '["top 5.1%","top 5%","top 1.1%","top 0.3%","top 0.002%","top 0.021%","top 100%"]'
    )
    weeks = await given("periodName", ["2026-W01", "2026-W53"])
    assert weeks == '["Week of Dec 29, 2025","Week of Dec 28, 2026"]'


async def test_what_goes_wrong_on_a_page_is_noticed(page):
    await page.open("/boards/none")
    await page.run("document.body.setAttribute('style', 'color: red')")
    await page.run("console.warn('odd')")

    async def is_noticed():
        return set(await page.run("complaints")) == {"style-src-attr", "odd"}

    await eventually(is_noticed)


@pytest.mark.long
async def test_the_first_score_sent_from_the_docs_page_counts(page, api):
    board = await api.create(id="raids", public=True)
    await page.open("/docs/")
    await page.shows("#page", "Authorize")
    await page.click("button.authorize")
    await page.shows(".modal-ux", "Value")
    await page.press(".modal-ux input", api.key)
    await page.click(".modal-ux .btn-done")

    async def send(operation, *replies, example=None):
        block = f"[id$={operation}]"
        if example:
            await page.choose(f"{block} .examples-select-element", example)
        else:
            await page.click(f"{block} .opblock-summary-control")
            await page.shows(f"{block} .try-out__btn", "Try it out")
            await page.click(f"{block} .try-out__btn")
        await page.shows(f"{block} .execute", "Execute")
        await page.click(f"{block} .execute")
        await page.shows(f"{block} .live-responses-table", "200", *replies)

    await send("postSubmitScore", '"uncounted": false')
    await send("postSubmitScore", '"accepted": 2', example="A batch")
    await send("getGetRanks", '"ada"', '"bo"', '"unranked_player_ids": []')
    await send("getWatchTop", '"cy"')
    assert await board.listing() == [("bo", 1, 45), ("ada", 2, 30), ("cy", 3, 12)]
