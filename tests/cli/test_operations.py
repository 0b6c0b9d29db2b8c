"""Metrics, logs, progress, backups, and commands that ask first."""

import asyncio
import json
import os
import pty
import re
import shutil
import subprocess

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from band_rebalancer import load as loading
from rankband.errors import DataLoss, FailedPrecondition
from rankband.ledger.postgres.setup import adopt
from rankband_cli.embedded import backups
from rankband_cli.local import programs

from support.clusters import cluster
from support.harness import RANKBAND, ROOT, StillClock, command, event, eventually, running, serving
from support.marks import long_unless
from support.servers import PASSWORD, sql, url_of


async def scrape(*ports):
    async with httpx.AsyncClient(trust_env=False) as client:
        texts = [(await client.get(f"http://127.0.0.1:{port}/metrics")).text for port in ports]
    families = [family for text in texts for family in text_string_to_metric_families(text)]
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


async def test_metrics_count_what_happens_and_name_no_player(site):
    ports = [site.http_port, *(one.http_port for one in getattr(site, "coordinators", []))]
    board = await (await site.api.create(id="findable")).fill(30)
    await board.rebalance(3)
    before = await scrape(*ports)
    await board.submit_all([event("p0", 100), event("p1", 1), event("", 1)])
    await asyncio.gather(board.top(), board.rank(""), return_exceptions=True)
    await board.top()
    after = await scrape(*ports)
    for key, more in {
        ("rankband_call_seconds_count", "GetTop"): 2,
        ("rankband_call_errors_total", "GetRank", "INVALID_ARGUMENT"): 1,
        ("rankband_commit_events_sum",): 2,
        ("rankband_band_crossings_total",): 1,
        ("rankband_cache_lookups_total", "top"): 2,
        ("rankband_cache_misses_total", "top"): 1,
    }.items():
        assert after[key] - before.get(key, 0) == more, key
    assert (
        after["rankband_node_up", "node-1"],
        after["rankband_skew",],
        after["rankband_has_leader",],
    ) == (1, 1, 1)
    assert "findable" not in str(after)
    used = re.findall(r"rankband_\w+", (ROOT / "examples/prometheus/alerts.yml").read_text())
    assert set(used) <= {name for name, *_ in after}


async def test_an_outage_of_nodes_shows_in_the_status_and_never_as_zero(servers, tmp_path):
    async with cluster(servers, tmp_path) as site:
        await (await (await site.api.create(id="wins")).fill(9)).rebalance(3)
        await site.coordinators[0].stop()
        for name, is_ready in (("node-1", True), ("node-2", False)):
            site.nodes[name].kill()
            await eventually(lambda name=name: not site.backends.nodes.is_up(name))
            assert (await site.api.GetStatus()).ready == is_ready
            shown = (await command(site, "status", "wins")).stdout
            # Boards, players, lag and memory. The players are known while they have other copies.
            players = "6" if is_ready else r"\?"
            assert re.search(rf"{name} .* down +1 +{players} +\? +\?\n", shown), shown
            assert re.search(r"node-3 .* up +1 +6 +0 +[0-9.]+ MB\n", shown), shown
        assert shown.endswith("Bands of all:\nunavailable\n")


@long_unless(lambda kind: kind == "cluster")
async def test_status_shows_how_far_a_job_has_got(site, monkeypatch):
    board, send, going_on = (
        await (await site.api.create()).fill(9_000),
        loading._in_turn,
        asyncio.Event(),
    )

    async def stop_after_two(streams):
        number = 0
        async for chunk in send(streams):
            if (number := number + 1) == 3:
                await going_on.wait()
            yield chunk

    monkeypatch.setattr(loading, "_in_turn", stop_after_two)
    monkeypatch.setattr(loading, "_CHUNK_PLAYERS", 1_500)
    job = asyncio.create_task(board.rebuild())

    async def is_a_third_done():
        running = (await site.api.GetStatus()).running_work
        return [(one.name[:7], one.done, one.total) for one in running] == [
            ("rebuild", 3_000, 9_000)
        ]

    await eventually(is_a_third_done)
    other = await site.api.create()
    made = await site.api.CreateKey(role="ROLE_ADMIN", leaderboards=[other.name])
    assert not (await site.api.with_key(made.secret).GetStatus(leaderboard=other.name)).running_work
    going_on.set()
    await job


def test_logs_can_be_json(tmp_path):
    with serving("--data-dir", tmp_path, env={"RANKBAND_LOG_FORMAT": "json"}) as process:
        next(
            one for one in psutil.Process(process.pid).children() if "-server" in one.name()
        ).kill()
        lines = (json.loads(line) for line in process.stdout if line.startswith("{"))
        down = next(line for line in lines if "node" in line)
        assert (down["level"], down["message"]) == ("warning", f"{down['node']} is down")


async def test_a_backup_under_writes_restores_to_one_moment(tmp_path):
    clock, folder, file = (
        StillClock("2026-08-03T12:00Z"),
        tmp_path / "data",
        tmp_path / "backup.zip",
    )
    async with running(folder, clock=clock, archive=str(tmp_path / "elsewhere")) as site:
        board = await (await site.api.create(periods=["PERIOD_ALL_TIME", "PERIOD_DAILY"])).fill(
            3_000
        )
        await site.move_clock("2026-08-04T12:00Z")
        await site.let_the_leader_work()
        frozen, key, sent = await board.of("2026-08-03").rows(), site.api.key, 1
        await board.submit_all([event("a", 1), event("b", 1)])
        backup = await asyncio.create_subprocess_exec(
            RANKBAND, "backup", file, "--data-dir", folder
        )
        while backup.returncode is None:
            sent += (await board.submit_all([event("a", 1), event("b", 1)])).accepted // 2
        assert (backup.returncode, file.stat().st_mode & 0o777) == (0, 0o600)
        await board.submit("after", 1)
        with pytest.raises(FailedPrecondition, match="in use"):
            backups.restore(file, folder, print)

    whole = file.read_bytes()
    for damaged in (whole[:-100], whole[:2_000] + b"x" + whole[2_001:], b""):
        (tmp_path / "damaged.zip").write_bytes(damaged)
        with pytest.raises(DataLoss, match="nothing was changed"):
            backups.restore(tmp_path / "damaged.zip", folder, print)
    command = [RANKBAND, "restore", file, "--data-dir", folder]
    assert (
        b"add --yes"
        in (await asyncio.to_thread(subprocess.run, command, input=b"", capture_output=True)).stderr
    )
    await asyncio.to_thread(subprocess.check_call, [*command, "--yes"])
    assert len(list(folder.glob("before-restore-*/ledger.sqlite3"))) == 1
    (folder / "ledger.sqlite3").rename(folder / "ledger.sqlite3-wal")
    _, former = backups.restore(file, folder, print)
    assert {one.name for one in former.iterdir()} >= {"ledger.sqlite3-wal", "archive"}
    shutil.rmtree(tmp_path / "elsewhere")
    async with running(folder, clock=clock) as site:
        board = board.through(site.api)
        assert (site.api.key, await board.of("2026-08-03").rows()) == (key, frozen)
        found = await board.ranks(["a", "b", "after"])
        assert 1 <= found.entries[0].score == found.entries[1].score <= sent
        assert (found.unranked_player_ids, await board.problems()) == (["after"], [])


@pytest.mark.long
async def test_a_cluster_is_restored_from_a_dump_under_nodes_that_are_ahead(servers, tmp_path):
    tools, local = await programs.find_postgres_programs(), {"postgres": {"more": {"jit": "off"}}}

    def run(program, *arguments):
        return asyncio.to_thread(
            subprocess.check_call, [tools / program, *arguments], env={"PGPASSWORD": PASSWORD}
        )

    async with cluster(servers, tmp_path, how=local, own=["postgres"]) as site:
        board = await (await site.api.create(partitions=2)).fill(50)
        rows = await board.rows()
        for number, url in enumerate(site.urls):
            await run(
                "pg_dump",
                "--format=custom",
                "--schema=rankband",
                f"--file={tmp_path}/{number}",
                url,
            )
        for number in range(20):
            await board.submit(f"p{number}", 100)
        await board.rebalance(4)
        await (await site.api.create()).fill(5)
        await site.let_the_leader_work()
        await site.first_router.stop()
        await site.coordinators[0].stop()

        # Onto new servers, whose transaction ids start again.
        urls = [
            url_of(
                await site.stack.enter_async_context(servers.own("postgres", **local["postgres"]))
            )
            for _ in site.urls
        ]
        for number, url in enumerate(urls):
            await run("pg_restore", "--no-owner", f"--dbname={url}", tmp_path / str(number))
        site.settings["ledger"]["servers"] = urls
        await adopt(urls, PASSWORD)
        await site.add_coordinator()
        router = await site.add_router()
        site.attach(router.router, router.api)
        await eventually(lambda: site.leader)
        await site.let_the_leader_work()
        board = board.through(site.api)
        assert await board.rows() == rows
        assert (await board.submit("p0", 60)).results[0].rank == 1
        assert (await board.problems(), await site.generations()) == (
            [],
            {site.table(board).generation},
        )
        for _ in range(2):
            await site.prune()
        assert [await sql(url, "SELECT * FROM batches") for url in urls] == [[], []]


def at_a_terminal(rankband, answer, *arguments):
    ours, theirs = pty.openpty()
    os.write(ours, f"{answer}\n".encode())
    command = [RANKBAND, *arguments, "--address", rankband.address]
    done = subprocess.run(
        command, stdin=theirs, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    os.close(ours)
    os.close(theirs)
    return done.stdout


@pytest.mark.long
def test_at_a_terminal_commands_show_what_they_will_do_and_ask(rankband):
    rankband("create", "asked", "--period", "all,season")
    for player in "abc":
        rankband("submit", "asked", player, 1)
    for arguments, shown in [
        (["delete", "asked"], "2 boards and 6 standings"),
        (["rebalance", "asked", "--bands", "3"], "would go from 1 band to 3"),
        (["rebalance", "asked", "--bands", "3", "--json"], "rebalances asked"),
        (["rollover", "asked"], "ends season-1"),
        (["erase", "a"], "for good"),
    ]:
        assert re.search(f"{shown}.*Go on.*Aborted", at_a_terminal(rankband, "n", *arguments), re.S)
    assert [len(board["bands"]) for board in rankband.json("status", "asked")["boards"]] == [1, 1]
    assert "went from 1 band to 3" in at_a_terminal(
        rankband, "y", "rebalance", "asked", "--bands", "3"
    )
    assert at_a_terminal(rankband, "n", "delete", "asked", "--yes") == "Deleted asked.\n"
    assert rankband("top", "asked", status=1).stderr.endswith(
        "`rankband list` shows those that do\n"
    )


@pytest.mark.parametrize(
    ("words", "offered"), [("reb", "rebalance rebuild"), ("top x --reg", "--region")]
)
def test_bash_completes(words, offered):
    script = f"""eval "$(rankband completion bash)"
        COMP_WORDS=(rankband {words}); COMP_CWORD={len(words.split())}
        _rankband_completion rankband; echo ${{COMPREPLY[@]}}"""
    env = {"PATH": f"{RANKBAND.parent}:{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-c", script], env=env, text=True).strip() == offered


def test_history_flags_and_bands_show_times(rankband):
    rankband("create", "timed", "--decimals", 3, "--score-format", "duration")
    rankband("submit", "timed", "ann", "1:23.456")
    rankband("submit", "timed", "bo", "0:01", "--flagged")
    assert "0:01.000" in rankband("flagged", "list", "timed").stdout
    for line in ("history timed ann", "status timed", "rebalance timed --dry-run"):
        assert "1:23.456" in rankband(*line.split()).stdout
