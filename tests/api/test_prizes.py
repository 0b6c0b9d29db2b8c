"""Notices, results and webhooks: what it takes to pay prizes once."""

import asyncio
import json
import random
import ssl
from contextlib import asynccontextmanager
from ipaddress import ip_address

import httpx
import pytest
import trustme

from coordinator import receivers
from rankband import limits
from rankband.clock import DAY_US, SECOND_US
from rankband.errors import InvalidArgument
from rankband.ledger.results.webhooks import WebhookStore

from support.clusters import cluster
from support.harness import StillClock, command, event, eventually, refused, rows_in, timestamp
from support.marks import long_on_a_cluster, long_unless
from support.receiver import receiving

DAILY, MONDAY = {"periods": ["PERIOD_DAILY"]}, "2026-08-03"
REHEARSING = property(lambda _: True, lambda *_: None)
LADDER = {"divisions": ["low", "high"], "cohort_size": 7, "promote": 2, "demote": 1}


async def next_day(site):
    await site.move_clock(site.backends.clock() + DAY_US)
    await site.let_the_leader_work()


async def notices(api, cursor="", **fields):
    """Read one at a time, with the cursor after the last."""
    found = []
    while (page := await api.ListNotices(cursor=cursor, limit=1, **fields)).notices:
        found, cursor = [*found, *page.notices], page.cursor
    assert page.cursor
    return found, page.cursor


def said(some):
    return [(n.board.leaderboard, n.board.period, n.board.region, n.revision) for n in some]


async def results(board, limit=1000, **fields):
    rows, token = [], None
    while token != "":
        page = await board.api.GetResults(board=board.ref, limit=limit, page_token=token, **fields)
        rows, token = [*rows, *page.rows], page.next_page_token
        assert (len(page.rows) == limit) if token else (len(rows) == page.board.total_players)
    return rows


def players(rows):
    return [row.entry.player_id for row in rows]


async def test_each_freeze_and_revision_has_one_notice_and_keeps_its_results(shared_site):
    site, api = shared_site, shared_site.api
    _, start = await notices(api)
    board, other = await api.create(regions=["eu"], **DAILY), await api.create(**DAILY)
    await board.submit_all([event(f"p{n}", n, "m", region="eu" * (n == 0)) for n in range(4)])
    monday = board.of(MONDAY)
    with refused("FAILED_PRECONDITION", "not frozen"):
        await results(monday)
    await next_day(site)
    first, cursor = await notices(api, start)
    assert sorted(said(first)) == [(board.name, MONDAY, "", 0), (board.name, MONDAY, "eu", 0)]
    assert first[0].time == timestamp(site.backends.clock())

    page = await api.GetResults(board=monday.ref, limit=2)
    await api.BanPlayer(player_id="p3", leaderboard=board.name)
    await monday.rebuild()
    await other.submit_all([event("late", 1, at=f"{MONDAY}T01:00Z")], backfill=True)
    await api.PublishRevisions(leaderboard=other.name)
    later, cursor = await notices(api, cursor)
    assert said(later) == [(board.name, MONDAY, "", 1), (other.name, MONDAY, "", 1)]
    assert (await notices(api, start))[0] == first + later
    assert (await notices(api, leaderboard=other.name))[0] == later[1:]
    assert len({one.id for one in first + later}) == 4
    with refused("INVALID_ARGUMENT", "cursor"):
        await api.ListNotices(leaderboard=other.name, cursor=cursor)

    rest = await api.GetResults(board=monday.ref, page_token=page.next_page_token)
    assert players([*page.rows, *rest.rows]) == ["p3", "p2", "p1", "p0"]
    assert [row.entry.rank for row in rest.rows] == [3, 4]
    assert players(await results(monday, revision=0)) == ["p3", "p2", "p1", "p0"]
    assert players(await results(monday)) == ["p2", "p1", "p0"]
    assert (
        await results(other.of(MONDAY), revision=0) == await results(other.of("2026-08-01")) == []
    )
    with refused("NOT_FOUND", "latest is 1"):
        await results(monday, revision=2)
    with refused("INVALID_ARGUMENT", "another"):
        await api.GetResults(board=monday.ref, revision=1, page_token=page.next_page_token)

    [file] = site.folder.rglob(f"{board.name}-*/{MONDAY}/revision-0-*.parquet")
    file.unlink()
    for forget in site.router.on_forgetting:
        forget()
    with refused("ABORTED", "read revision 1"):
        await results(monday, revision=0)

    await api.ErasePlayer(player_id="p1")
    assert said((await notices(api, cursor))[0]) == [(board.name, MONDAY, "", 2)]
    assert players(await results(monday)) == ["p2", "", "p0"]
    for revision in (0, 1):
        with refused("ABORTED", "read revision 2"):
            await results(monday, revision=revision)

    await api.DeleteLeaderboard(leaderboard=board.name, force=True)
    await site.let_the_leader_work()
    assert (await notices(api, start))[0] == later[1:]
    # On a clock that stands still, too, the next number is new.
    _, cursor = await notices(api, cursor)
    await other.void("late", (await other.history("late")).events[0].match_id)
    assert said((await notices(api, cursor))[0]) == [(other.name, MONDAY, "", 2)]


@pytest.mark.parametrize("seed", range(9))
@long_unless(lambda kind, seed: kind == "embedded" and seed < 3)
async def test_results_have_the_rows_of_an_export(shared_site, monkeypatch, seed):
    monkeypatch.setattr("rankband.archive.write.GROUP_ROWS", 16)
    rng, api = random.Random(seed), shared_site.api
    rules = [{}, {"league": LADDER}, {"grouping": "GROUPING_BESIDE_GLOBAL", "group_totals": True}]
    board = await api.create(**rules[seed % 3], **DAILY)
    await api.PutProfiles(profiles=[{"player_id": "r1", "display_name": "One"}])
    clans = [[f"clan-{n}"] for n in range(9)] if seed % 3 == 2 else [[]]
    await board.submit_all(
        [event(f"r{n}", rng.randrange(9), groups=rng.choice(clans)) for n in range(90)]
    )
    await next_day(shared_site)
    board = board.of(MONDAY)
    expected = await board.exported(all_groups=seed % 3 > 0)
    for limit in (rng.randint(1, 9), 16, 5_000):
        rows = await results(board, limit)
        assert all(row.division == ("low" if seed % 3 == 1 else "") for row in rows)
        for row in rows:
            row.entry.group = row.group
        assert [row.entry for row in rows] == expected
    narrower = (
        [],
        [board.within("low-2")],
        [board.within("clan-1"), board.within(group_totals=True)],
    )
    for one in narrower[seed % 3]:
        assert [row.entry for row in await results(one, 4)] == await one.exported()


@asynccontextmanager
async def hooked(site, tls=None, host=None, **fields):
    async with receiving(tls) as receiver:
        url = f"https://{host}:{receiver.port}/" if tls else receiver.url
        made = await site.api.CreateWebhook(url=url, **fields)
        receiver.id, receiver.secret = made.webhook.id, made.secret
        try:
            yield receiver
        finally:
            await site.api.DeleteWebhook(id=receiver.id)


async def deliver(site, unless_slow=()):
    deliveries = site.leader.deliveries
    for _ in range(2):
        await deliveries.start_due()
        await eventually(lambda: deliveries.busy <= {one.id for one in unless_slow})


async def backlog_of(site, receiver):
    [one] = (w for w in (await site.api.ListWebhooks()).webhooks if w.id == receiver.id)
    return one.waiting, one.given_up, one.problem


async def test_a_webhook_gets_its_notices_signed_and_a_slow_one_waits_alone(shared_site):
    site, api = shared_site, shared_site.api
    async with hooked(site) as slow, hooked(site, leaderboards=["cup-*"]) as quick:
        slow.may_answer.clear()
        cup = await (await api.create(id="cup-é", **DAILY)).fill(2)
        await (await api.create(**DAILY)).fill(2)
        await next_day(site)
        await api.BanPlayer(player_id="p1", leaderboard=cup.name)
        await deliver(site, unless_slow=[slow])
        listed, _ = await notices(api, leaderboard=cup.name)
        frozen, revised = sorted(quick.taken, key=lambda message: message["data"]["revision"])
        assert (frozen["type"], revised["type"]) == ("board.frozen", "board.revised")
        assert (frozen["data"]["id"], revised["data"]["id"]) == tuple(one.id for one in listed)
        assert frozen["data"]["board"].items() >= {"leaderboard": "cup-é", "period": MONDAY}.items()
        assert {headers["webhook-id"] for _, headers in quick.requests} == set(quick.ids())
        assert quick.requests[0][0] == "POST /prizes?studio=1 HTTP/1.1"
        assert (await backlog_of(site, slow), slow.taken) == ((3, 0, ""), [])
        slow.may_answer.set()
        await deliver(site)
        assert (await backlog_of(site, slow), len(slow.taken)) == ((0, 0, ""), 3)

        assert (await api.RedeliverNotices(id=quick.id, notice_id=listed[0].id)).notices == 1
        await deliver(site)
        assert quick.ids()[2:] == [listed[0].id]
        assert (await api.RedeliverNotices(id=quick.id, since=listed[0].time)).notices == 2
        await deliver(site)
        assert len(quick.taken) == 5
        [unwanted] = set(slow.ids()) - set(quick.ids())
        with refused("NOT_FOUND"):
            await api.RedeliverNotices(id=quick.id, notice_id=unwanted)
        for listing in (await api.ListWebhooks(), await api.ListAudit()):
            assert quick.secret not in str(listing)


@long_on_a_cluster
async def test_a_failing_webhook_is_tried_for_days_and_shows_in_the_status(shared_site):
    site, api = shared_site, shared_site.api
    async with hooked(site) as receiver:
        receiver.status = 503
        board = await (await api.create(**DAILY)).fill(1)
        gone = await (await api.create(**DAILY)).fill(1)
        await next_day(site)
        await deliver(site)
        await api.DeleteLeaderboard(leaderboard=gone.name, force=True)
        assert len(receiver.requests) == 2
        [failure] = (await api.GetStatus()).failing_work
        assert failure.endswith(f"{receiver.id}, with 2 waiting and 0 given up: it answered 503")
        began = site.backends.clock()
        while due := [row[3] for row in await rows_in(site.ledger, "deliveries") if row[3]]:
            assert min(due) > site.backends.clock()
            await site.move_clock(min(due))
            await deliver(site)
        assert 4 * DAY_US < site.backends.clock() - began < 6 * DAY_US
        assert await backlog_of(site, receiver) == (0, 1, "it answered 503")
        await site.leader.deliveries.count()
        if not site.is_cluster:
            async with httpx.AsyncClient(trust_env=False) as http:
                text = (await http.get(f"http://127.0.0.1:{site.http_port}/metrics")).text
            assert 'rankband_undelivered{state="given_up"} 1.0' in text

        receiver.status = 200
        assert (await api.RedeliverNotices(id=receiver.id)).notices == 1
        await deliver(site)
        assert receiver.ids() == [(await notices(api, leaderboard=board.name))[0][0].id]
        assert not (await api.GetStatus()).failing_work


@pytest.mark.long
async def test_the_next_leader_posts_what_the_last_had_not_recorded(servers, tmp_path, monkeypatch):
    async with cluster(servers, tmp_path, StillClock(f"{MONDAY}T12:00Z")) as site:
        async with hooked(site) as receiver:
            with monkeypatch.context() as patch:
                patch.setattr(WebhookStore, "record", lambda *_: asyncio.Event().wait())
                await (await site.api.create(**DAILY)).fill(1)
                await next_day(site)
                await eventually(lambda: receiver.taken)
                await site.coordinators.pop().stop()
            await site.add_coordinator()
            await eventually(lambda: len(receiver.taken) == 2)
            assert receiver.taken[0] == receiver.taken[1]
        assert await rows_in(site.ledger, "deliveries") == []


@pytest.mark.long
async def test_a_rehearsal_posts_nothing(servers, tmp_path, monkeypatch):
    monkeypatch.setattr("rankband.ledger.postgres.setup.PostgresLedger.is_rehearsal", REHEARSING)
    clock = StillClock(f"{MONDAY}T12:00Z")
    async with cluster(servers, tmp_path, clock) as site, hooked(site) as receiver:
        await (await site.api.create(**DAILY)).fill(1)
        await next_day(site)
        await asyncio.sleep(2.5)
        assert (await backlog_of(site, receiver), receiver.requests) == ((1, 0, ""), [])


@pytest.mark.parametrize("kind", ["embedded"])
async def test_only_the_registered_address_is_called(shared_site, monkeypatch):
    async def problem_of(receiver):
        return (await shared_site.api.TestWebhook(id=receiver.id)).problem

    async with hooked(shared_site) as receiver, receiving() as elsewhere:
        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, elsewhere.url)
        assert (await problem_of(receiver), receiver.taken[0]["type"]) == ("", "webhook.test")
        receiver.status, receiver.more_headers = 307, f"location: {elsewhere.url}\r\n"
        assert await problem_of(receiver) == "it answered 307, and no redirect is followed"
        receiver.may_answer.clear()
        monkeypatch.setattr(limits, "DELIVERY_SECONDS", 0.3)
        assert await problem_of(receiver) == "it did not answer in time"
        monkeypatch.setattr(receivers, "is_allowed", lambda address: not address.is_loopback)
        assert "no webhook may call" in await problem_of(receiver)
        assert (len(receiver.requests), elsewhere.requests) == (3, [])


@pytest.mark.parametrize("kind", ["embedded"])
async def test_a_receivers_certificate_must_be_for_its_name(shared_site, monkeypatch):
    authority, trusting = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trusting)
    for name, is_trusted in ("localhost", True), ("localhost", False), ("127.0.0.1", True):
        context = trusting if is_trusted else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        monkeypatch.setattr(receivers, "_tls", lambda context=context: context)
        serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(name).configure_cert(serving)
        async with hooked(shared_site, serving, "localhost") as receiver:
            problem = (await shared_site.api.TestWebhook(id=receiver.id)).problem
            if (name, is_trusted) == ("localhost", True):
                assert (problem, receiver.requests[0][1]["host"]) == ("", f"{name}:{receiver.port}")
            else:
                assert problem.startswith("no connection") and not receiver.requests  # noqa: PT018


def test_which_addresses_may_be_called():
    allowed = (
        "127.0.0.1 ::1 10.1.2.3 192.0.2.1 2001:db8::1 fd00::1 ::ffff:10.0.0.1 64:ff9b::c000:201"
    )
    others = """169.254.169.254 169.254.0.1 fe80::1 fe80::1%eth0 ::ffff:169.254.169.254
        0.0.0.0 :: 224.0.0.1 100.100.100.200
        64:ff9b::a9fe:a9fe 2002:a9fe:a9fe:: fd00:ec2::254 fd00:ec2::254%1"""
    verdicts = {one: receivers.is_allowed(ip_address(one)) for one in f"{allowed} {others}".split()}
    assert [one for one, is_allowed in verdicts.items() if is_allowed] == allowed.split()
    for url in ("https://example.com", "http://[::1]:8080/a?b", "https://bücher.example/x"):
        receivers.check_url(url)
    for url in (
        *("", "example.com/x", "ftp://example.com", "http://", "http://a:b@example.com"),
        *("http://example.com:99999", "http://example.com/\0", "http://[::1", "http://xn--/"),
        *("http://169.254.169.254/", "http://[fe80::1]/", "http://example.com/" + "x" * 2048),
    ):
        with pytest.raises(InvalidArgument):
            receivers.check_url(url)


@pytest.mark.parametrize("kind", ["embedded"])
async def test_over_http_and_the_command_line(shared_site, tmp_path):
    site = shared_site
    async with receiving() as receiver:
        made = await command(site, "webhooks", "create", receiver.url, "--json")
        id, receiver.secret = (made := json.loads(made.stdout))["webhook"]["id"], made["secret"]
        league = await (await site.api.create(league=LADDER, **DAILY)).fill(9)
        await site.move_clock(site.backends.clock() + DAY_US + SECOND_US)
        await site.let_the_leader_work()
        assert "took the test" in (await command(site, "webhooks", "test", id)).stdout
        receiver.status = 500
        assert "answered 500" in (await command(site, "webhooks", "test", id, status=1)).output
        again = await command(site, "webhooks", "redeliver", id, "--since", "2026-08-04 12:00:01")
        assert "1 notice will" in again.stdout
        assert receiver.url in (await command(site, "webhooks", "list")).stdout
        await command(site, "webhooks", "delete", id)
        assert "no webhook" in (await command(site, "webhooks", "test", id, status=1)).output

    listed = (await command(site, "notices", league.name)).stdout
    assert listed.splitlines()[1].split()[2:5] == [league.name, MONDAY, "0"]
    assert "0 notices" in (await command(site, "notices", league.name, listed.split()[-1])).stdout
    arguments = league.name, "--period", MONDAY
    written = (await command(site, "results", *arguments, "--revision", 0)).stdout
    assert written == (await command(site, "export", *arguments)).stdout
    async with httpx.AsyncClient(
        base_url=f"http://127.0.0.1:{site.http_port}/v1",
        headers={"authorization": f"Bearer {site.api.key}"},
        trust_env=False,
    ) as http:
        [notice] = (await http.get("/notices", params={"leaderboard": league.name})).json()[
            "notices"
        ]
        query = {"period": notice["board"]["period"], "revision": notice["revision"]}
        rows = (await http.get(f"/boards/{league.name}/results", params=query)).json()["rows"]
    assert sorted(row["group"] for row in rows) == ["low-1"] * 7 + ["low-2"] * 2
