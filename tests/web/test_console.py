"""The console, in headless Firefox."""

import asyncio
from contextlib import asynccontextmanager
from urllib.parse import urlencode

import apsw
import asyncpg
import pytest
from selenium.webdriver import ActionChains

from support.browser import HOSTILE, visiting
from support.harness import event, eventually, paused
from support.marks import long_on_a_cluster
from support.receiver import receiving
from support.servers import PASSWORD

SEASONS = {"periods": ["PERIOD_SEASON"]}
only_embedded = pytest.mark.parametrize("kind", ["embedded"])


@pytest.fixture
async def api(shared_site):
    yield shared_site.api
    for ban in (await shared_site.api.ListBans()).bans:
        await shared_site.api.UnbanPlayer(player_id=ban.player_id)


@pytest.fixture
def console(page, api):
    def console(board=None, key=api.key, width=1200, **address):
        address |= {"leaderboard": board.name} if board else {}
        return page.open(f"/console?{urlencode(address)}#key={key}", width)

    return console


async def soon(page, selector, *texts, without=()):
    """Like `page.shows`, and does not wait for the page's next reading."""

    async def hurry():
        while True:
            await page.skip(0.7)
            await asyncio.sleep(0.4)

    await page.skip(2)
    hurrying = asyncio.create_task(hurry())
    try:
        await page.shows(selector, *texts, without=without)
    finally:
        hurrying.cancel()


async def follow(page, text):
    """Clicks the link that begins with this text, once it is there."""
    found = "[...document.links].find((one) => one.innerText.startsWith(arguments[0]))"
    await eventually(lambda: page.run(f"((one) => (one?.click(), !!one))({found})", text))


def has(page, selector):
    return eventually(lambda: page.run("!!document.querySelector(arguments[0])", selector))


def has_asked(page, call):
    page.network.requests.clear()
    return eventually(lambda: any(call in line for line in page.network.requests))


def name(api, **names):
    profiles = [{"player_id": id, "display_name": shown} for id, shown in names.items()]
    return api.PutProfiles(profiles=profiles)


async def bans(api):
    return [(ban.player_id, ban.leaderboard, ban.reason) for ban in (await api.ListBans()).bans]


@asynccontextmanager
async def locked_ledger(site):
    """As by someone's open transaction. Reads go on."""
    if site.is_cluster:
        connection = await asyncpg.connect(site.urls[1], password=PASSWORD)
        await connection.execute("BEGIN; LOCK rankband.partitions IN EXCLUSIVE MODE")
    else:
        connection = apsw.Connection(str(site.ledger.servers.home._path))
        connection.set_busy_timeout(5000)
        await asyncio.to_thread(connection.execute, "BEGIN IMMEDIATE")
    try:
        yield
    finally:
        await connection.close() if site.is_cluster else connection.close()


# The service's state


@long_on_a_cluster
async def test_a_dead_or_paused_service_raises_an_alarm(page, console, api):
    await console(await (await api.create()).fill(30))
    await page.shows("#bands", "30 players")
    for outage, words in (page.network.cut, "does not answer"), (page.network.silent, "5 seconds"):
        await page.shows("#service", "Ready")
        with outage():
            await soon(page, "#alarms", words, "The figures are from")
            await page.shows("#service", "No answer", without=["Ready"])
            for section in "#top", "#bands", "#nodes":
                await soon(page, f"{section} .old")
        await page.skip(15)
        await page.hides("#alarms, .old")
    await page.check_sound()


@long_on_a_cluster
async def test_a_locked_ledger_raises_an_alarm(page, console, api, shared_site):
    await console(await api.create())
    await page.shows("#service", "Ready")
    async with locked_ledger(shared_site):
        await page.skip(2)
        await page.shows("#alarms", "takes no writes")
        await page.shows("#service", "Not ready")
    await soon(page, "#service", "Ready")


@pytest.mark.long
async def test_the_other_nodes_keep_their_counts_while_one_is_down(firefox, site):
    board = await (await site.api.create()).fill(600)
    await board.rebalance(3)
    async with visiting(firefox, site) as page:
        await page.open(f"/console#key={site.api.key}")
        each = "400" if site.is_cluster else "200"
        await page.shows("#nodes", each)
        with paused(site.nodes["node-2"]):
            await page.shows("#alarms", "node-2")
            await page.shows("#nodes tbody tr:nth-child(2)", "down", "unknown")
            for row in 1, 3:
                await page.shows(f"#nodes tr:nth-child({row}) [data-title='Its players']", each)


@long_on_a_cluster
async def test_a_nodes_share_of_the_writes_starts_afresh_with_a_new_period(page, console, api):
    board = await (await api.create(**SEASONS)).fill(600)
    await board.rebalance(3)
    await console(board)
    await page.shows("#nodes", "none")
    await board.submit("last", -1)
    await soon(page, "#nodes", "0%")
    await api.Rollover(leaderboard=board.name, period="season-1")
    await soon(page, "#notice", "A new period")
    await page.shows("#top", "Season 2", "0 players")
    await page.shows("#nodes", "none", without=["%"])


# Rebalancing


@long_on_a_cluster
async def test_an_operator_sees_the_bands_rebalances_and_moderates(page, console, api, shared_site):
    board = await (await api.create()).fill(600)
    await board.submit_all([event(HOSTILE, 700, HOSTILE, metadata=HOSTILE)])
    await console(width=320 if shared_site.is_cluster else 1200)
    await page.shows("main", "601 players in 1 band", "node-3", HOSTILE)
    await page.shows("#service", "leader" if shared_site.is_cluster else "one process")
    assert await page.run("location.hash") == ""

    await page.press("#band-count", "6")
    await page.shows("#plan", "would go from 1 band to 6")
    assert shared_site.table(board).band_count == 1
    await page.click("#plan button")
    await page.shows("main", "went from", "601 players in 6 bands")
    assert await page.run("document.querySelectorAll('#bands .edge').length") == 5
    bars = "[...document.querySelectorAll('#bands rect')]"
    assert len(set(await page.run(f"{bars}.map((bar) => bar.getAttribute('fill'))"))) == 3
    await page.check_sound()

    await follow(page, HOSTILE)
    await page.shows("#standing", "Rank 1 of 601, with 700")
    await page.shows("#history", "counted")
    await page.agree("#history td button")
    await page.shows("#history", "voided", HOSTILE)
    await page.shows("#standing", "Not on this board")
    await page.agree("#ban button")
    await page.shows("#standing", "banned")
    assert await bans(api) == [(HOSTILE, board.name, "")]
    await page.check_sound()


@long_on_a_cluster
async def test_a_confirmed_rebalance_is_the_previewed_one_or_is_refused(
    page, console, api, shared_site
):
    board = await (await api.create(**SEASONS)).fill(600)

    async def preview():
        await page.shows("#rebalance")
        await page.enter("#band-count", "6")
        await page.shows("#plan", "would go from 1 band to 6")

    async def create_again():
        await api.DeleteLeaderboard(leaderboard=board.name, force=True)
        await api.create(id=board.name, **SEASONS)

    await console(board)
    await preview()
    await page.act("#band-count", lambda found: found.send_keys("0"))
    await page.hides("#plan")
    with page.network.silent("Rebalance"):
        await page.press("#band-count")
        await page.enter("#band-count", "0")
    assert await page.texts("#plan button") == []

    for change, why in (
        (create_again, "another leaderboard"),
        (lambda: api.Rollover(leaderboard=board.name, period="season-1"), "a new period has begun"),
    ):
        await preview()
        # The page has not heard of the change yet.
        with page.network.cut("/format"):
            await change()
            await board.fill(600)
            await page.click("#plan button")
            await page.shows("#plan .problem", why, "nothing was moved")
        assert shared_site.table(board).band_count == 1

    await console(board)
    await preview()
    await api.DeleteLeaderboard(leaderboard=board.name, force=True)
    await soon(page, "#view", "There is no leaderboard named", without=["Move the board"])


# Players


@long_on_a_cluster
async def test_a_ban_is_of_the_player_and_the_leaderboard_in_view(page, console, api):
    first, second = [await (await api.create(id=id)).fill(n) for id, n in (("a", 3), ("b", 4))]
    await console(first, view="players", player="p1")
    await page.shows("#standing", "p1", "Rank 2 of 3")
    await page.act("#player", lambda found: found.send_keys("x"))
    assert await page.texts("#standing, #history") == []

    with page.network.silent("/boards/a/history"):
        asked = has_asked(page, "/boards/a/history")
        await page.enter("#player", "p0")
        await asked
        await page.click("#picker summary")
        await page.shows("#leaderboards", "b")
        await page.press("#picker-search", "b")
        await page.shows("#search")
        await page.enter("#player", "p2 ")
        await page.shows("#standing", "p2", "Rank 2 of 4")
    await page.act("#reason", lambda found: found.send_keys("speed hack"))
    await page.agree("#ban button")
    await page.shows("#standing", "p2", "banned", "speed hack")
    assert await bans(api) == [("p2", second.name, "speed hack")]


@long_on_a_cluster
async def test_a_display_name_is_searched_for_and_never_banned(page, console, api):
    board = await api.create()
    await board.submit_all([event("u1", 9), event("u2", 5), event("Cheat", 1)])
    await name(api, u1="cheat", u2="Cheater\u202e")
    await console(board, view="players", player="Nobody")
    await page.shows("#standing", "No player has this id", without=["Ban"])
    await page.enter("#player", "Nobody")
    await page.shows("#found", "No player has the id or name Nobody")
    await page.enter("#player", "Cheat")
    await page.shows("#found", "u1")
    rows = [row.split() for row in await page.texts("#found tbody tr")]
    assert rows == [["Cheat", "3", "1"], ["cheatu1", "1", "9"], ["Cheateru2", "2", "5"]]
    await follow(page, "cheat")
    await page.shows("#standing", "u1", "Rank 1")
    await page.agree("#ban button")
    await page.shows("#standing", "banned")
    assert await board.listing() == [("u2", 1, 5), ("Cheat", 2, 1)]


@only_embedded
async def test_ids_that_mean_something_in_a_url_are_found(page, console, api):
    ids, board = [".", "..", "a+b&c=%2e#"], await api.create()
    await board.submit_all([event(player, -place) for place, player in enumerate(ids)])
    await console(board, view="players")
    await page.shows("#search")
    for rank, player in enumerate(ids, 1):
        await page.enter("#player", player)
        await page.shows("#standing", player, f"Rank {rank} of 3")


@long_on_a_cluster
async def test_a_void_or_ban_in_an_outage_fails_beside_its_button(page, console, api):
    board = await api.create()
    await board.submit_all([event("ada", 1) for _ in range(20)])
    await console(board, view="players", player="ada", width=390)
    await page.shows("#view", "with 20", "counted")
    row = "#history tbody tr:last-child"
    with page.network.cut("VoidScore"):
        await page.agree(f"{row} button")
        await page.shows(f"{row} .problem", "does not answer")
        assert await page.is_in_view(f"{row} .problem")
    await page.agree(f"{row} .problem button")
    await page.shows(row, "voided")
    await page.shows("#standing", "with 19")

    with page.network.silent("BanPlayer"):
        await page.agree("#ban button")
        await page.shows("#ban", "Working…")
        await page.skip(21)
        await page.shows("#ban", "did not answer", "may still be made", without=["Working…"])
        assert await page.is_in_view("#ban .problem")
    await page.check_sound()


@long_on_a_cluster
async def test_a_ban_everywhere_is_listed_with_its_reason_and_can_be_ended(page, console, api):
    board = await (await api.create()).fill(3)
    await name(api, p2="Grace")
    await api.BanPlayer(player_id="p1", reason="chargeback")
    await console(board, view="players", player="p2")
    await page.shows("#ban")
    await page.click("#everywhere")
    await page.act("#reason", lambda found: found.send_keys(HOSTILE))
    await page.agree("#ban button")
    await page.shows("#standing", "every leaderboard", HOSTILE, "Unban")
    await follow(page, "Bans")
    await page.shows("#bans", "chargeback", "Grace", HOSTILE)
    await page.agree("#bans td button")
    await page.shows("#bans", "Grace", without=["chargeback"])
    await follow(page, "Grace")
    await page.shows("#standing", "Unban")
    await page.agree("#standing td button")
    await page.shows("#standing", "Rank 1 of 3")
    assert await bans(api) == []

    await follow(page, "Audit log")
    await page.shows("#audit", "UnbanPlayer", "chargeback", "p2")
    await page.enter("#player", "p2")
    await page.shows("#audit", "BanPlayer", without=["chargeback"])
    await page.check_sound()


@long_on_a_cluster
async def test_history_has_each_event_once_with_all_its_facts(page, console, api):
    rules = {"regions": ["eu"], "subscore_order": "ORDER_LOW_FIRST", "time_zone": "Asia/Tokyo"}
    board = await api.create(decimals=3, score_format="SCORE_FORMAT_DURATION", **rules)
    facts = {"region": "eu", "subscore": 77, "metadata": "x" * 300}
    await board.submit_all([event("ada", 83_456, f"race-{n}", **facts) for n in range(45)])
    await console(board, view="players", player="ada", width=320)
    await page.shows("#history tbody tr", "21:00:00 GMT+9", "1:23.456", "77", "eu")
    await page.run("document.querySelector('.more').scrollIntoView()")
    await page.act(".more", lambda more: ActionChains(page.browser).double_click(more).perform())
    await page.shows("#history tbody tr:nth-child(40)")
    await page.click(".more")
    await page.hides(".more")
    matches = await page.texts("#history [data-title=Match]")
    assert sorted(matches) == sorted(f"race-{n}" for n in range(45))
    box = "document.querySelector('#history .scrolls')"
    assert await page.run(f"{box}.scrollWidth - {box}.clientWidth") == 0
    await page.check_sound()


@long_on_a_cluster
async def test_flagged_events_are_accepted_or_rejected(page, console, api):
    board = await api.create()
    await name(api, f1="Fay")
    await board.submit_all([event(player, 5, flagged=True) for player in ("f1", "f2")])
    await console(board, view="flagged")
    await page.shows("#flagged", "Fay", "f2")
    await page.agree("#flagged tr:nth-child(1) button")
    await page.shows("#flagged", "accepted")
    await page.agree("#flagged tr:nth-child(2) button:nth-child(2)")
    await page.shows("#flagged", "accepted", "rejected")
    assert await board.listing() == [("f1", 1, 5)]
    await follow(page, "Flagged")
    await page.shows("#flagged", "No event waits")


# Boards


@long_on_a_cluster
async def test_a_finished_day_has_its_table_revisions_and_results(page, console, api, shared_site):
    board = await api.create(periods=["PERIOD_DAILY"])
    await board.submit_all([event("winner", 9), event("doped", 20, "m")])
    await name(api, winner="Winnie")
    await shared_site.move_clock("2026-08-04T12:00Z")
    await shared_site.let_the_leader_work()
    await board.void("doped", "m")
    await console(board)
    await has(page, "#period [value='2026-08-03']")
    await page.choose("#period", "2026-08-03")
    await page.shows(
        "#top", "Frozen", "Mon, Aug 3, 2026", "revision 1", "Winnie", without=["doped"]
    )
    await page.shows("#results", "winner", without=["doped"])
    await page.choose("#revision", "0")
    await page.shows("#results", "doped", "winner")
    assert await page.texts("#rebalance") == []
    await page.run("history.back()")
    await page.shows("#top", "Live", "Aug 4")
    await page.check_sound()


@long_on_a_cluster
async def test_cohorts_and_clans_are_shown(page, console, api):
    ladder = {"divisions": ["low", "high"], "cohort_size": 3, "promote": 1}
    league = await api.create(periods=["PERIOD_DAILY"], league=ladder)
    await league.submit_all([event(f"p{n}", n + 1) for n in range(5)])
    await console(league)
    await page.shows("#view", "5 standings in 1 band", "Cohorts", "low-2")
    await follow(page, (await league.rank("p3")).board.ref.group)
    await page.shows("#top", "division low", "▲ up", "p4")
    await follow(page, "p3")
    await page.shows("#standing", "Rank 2 of 2", "low-2")

    clans = await api.create(grouping="GROUPING_BESIDE_GLOBAL", group_totals=True)
    await clans.submit_all([event(f"p{n}", 10 + n, groups=[f"clan-{n % 2}"]) for n in range(4)])
    await console(clans)
    await follow(page, "Groups by total")
    await page.shows("#top", "2 groups", "24", "22")
    await follow(page, "clan-1")
    await page.shows("#top", "Top of clan-1", "p3", "p1", without=["p2"])
    await page.check_sound()


@long_on_a_cluster
@pytest.mark.parametrize("count", [3, pytest.param(300, marks=pytest.mark.long)])
async def test_leaderboards_are_searched_and_a_reload_keeps_the_view(page, console, api, count):
    for n in range(count):
        await api.create(id=f"mode-{n}")
    await (await api.create(id="the Last", regions=["eu"])).fill(25)
    await console()
    await page.shows("#chosen", "mode-0")
    await page.click("#picker summary")
    await page.shows("#leaderboards", "mode-1")
    await page.press("#picker-search", "last")
    await page.shows("#top", "25 players", "p24", without=["p4"])
    await page.click("#top .buttons button:last-child")
    await page.shows("#top", "p4", without=["p24"])
    await page.choose("#region", "eu")
    await asyncio.to_thread(page.browser.refresh)
    await page.shows("#top", "0 players")
    assert await page.texts("#chosen") == ["the Last"]
    assert await page.run("document.querySelector('#region').value") == "eu"


@long_on_a_cluster
async def test_an_empty_service_offers_to_create_a_leaderboard(page, console, api):
    await console()
    await page.shows("#view", "There is no leaderboard yet")
    await page.shows("#service", "Ready")
    assert await page.texts(".problem, #alarms") == []
    await follow(page, "Create one")
    await page.shows("#create")
    await page.choose("[name=score_format]", "SCORE_FORMAT_DURATION")
    await page.click("[value=PERIOD_ROUND]")
    typed = {"id": "laps ", "decimals": "3", "cron": "0 18 * * 5", "round_minutes": "90"}
    for field, text in (typed | {"regions": "eu, us", "keep_days": "30"}).items():
        await page.act(f"[name={field}]", lambda found, text=text: found.send_keys(text))
    await page.choose("[name=region_rule]", "REGION_RULE_HOME")
    await page.press("[name=time_zone]", "Paris")
    await page.shows("#create .problem", "is not an IANA zone")
    await page.enter("[name=time_zone]", "Europe/Paris")
    await page.shows("main", "is ready for scores", "Nobody is on this board yet")
    rules = (await api.GetLeaderboard(leaderboard="laps")).leaderboard
    assert (rules.decimals, rules.score_format, rules.region_rule) == (3, 2, 2)
    assert (rules.schedule.cron, rules.schedule.duration.seconds) == ("0 18 * * 5", 5400)
    assert (rules.regions, rules.keep_events.seconds) == (["eu", "us"], 30 * 86400)
    await page.check_sound()


# Keys, jobs and webhooks


@long_on_a_cluster
async def test_a_key_for_one_leaderboard_signs_in_and_out(page, console, api):
    await api.create(id="another")
    own = await (await api.create(id="own")).fill(3)
    await name(api, p0="Zed")
    await page.open(f"/#key={(await api.CreateKey(role='ROLE_READ')).secret}")
    await page.shows("#sign-in", "Admin key", "this key has the read role")
    await page.press("#key", (await api.CreateKey(role="ROLE_ADMIN", leaderboards=["own"])).secret)
    await has(page, "#top")
    await page.shows("main", "own", "Zed", "3 players in 1 band", without=["Audit log"])
    await page.click("#picker summary")
    await page.shows("#leaderboards", "own", without=["another"])
    await follow(page, "Players")
    await page.shows("#search")
    await page.enter("#player", "zed")
    await follow(page, "Zed")
    await page.shows("#ban", without=["every leaderboard"])
    await page.agree("#ban button")
    await page.shows("#standing", "banned")
    assert await bans(api) == [("p0", own.name, "")]
    await page.agree("#standing button")
    await page.shows("#standing", "Rank 3 of 3")
    await page.check_sound()
    await page.click("#sign-out")
    await has(page, "#main[hidden]")
    await page.shows("#sign-in", "Admin key")
    assert await page.run("sessionStorage.length") == 0


@only_embedded
async def test_a_key_that_is_revoked_is_asked_for_again(page, console, api):
    made = await api.CreateKey(role="ROLE_ADMIN")
    await console(await api.create(), key=made.secret)
    await page.shows("#top")
    await api.RevokeKey(id=made.key.id)
    await soon(page, "#sign-in", "revoked")
    assert await page.texts("#service, #top") == []


@long_on_a_cluster
async def test_a_waiting_job_is_listed_and_cancelled(page, console, api, shared_site):
    board = await (await api.create()).fill(3)
    async with shared_site.occupied(shared_site.leader.workers.jobs):
        verifying = asyncio.ensure_future(api.Verify(board=board.ref))
        await console(view="jobs")
        await soon(page, "#jobs", "verify", board.name, "waiting")
        await page.agree("#jobs td button")
        await page.shows("#jobs", "No job")
    [outcome] = await asyncio.gather(verifying, return_exceptions=True)
    assert outcome.code().name == "ABORTED"


@pytest.mark.long
async def test_a_failing_webhook_is_shown_tested_and_delivered_again(
    page, console, api, shared_site
):
    board = await (await api.create(periods=["PERIOD_DAILY"])).fill(3)
    async with receiving() as receiver:
        made = await api.CreateWebhook(url=receiver.url)
        receiver.secret, receiver.status = made.secret, 500
        await shared_site.move_clock("2026-08-04T12:00Z")
        await shared_site.let_the_leader_work()
        await console(board, view="webhooks")
        await soon(page, "#webhooks", receiver.url, "failing", "500")
        await soon(page, "#service", "Needs attention")
        receiver.status = 204
        await page.click("#webhooks td button")
        await page.shows("#webhooks", "took the test")
        await page.click("#webhooks td button:nth-child(2)")
        await soon(page, "#webhooks", "1 notice queued", "up to date")
        await api.DeleteWebhook(id=made.webhook.id)
    assert len(receiver.taken) == 2
