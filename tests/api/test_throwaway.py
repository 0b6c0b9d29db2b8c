"""`rankband.testing`, as a studio's tests use it."""

import asyncio
import itertools
import json
import subprocess
from contextlib import suppress
from datetime import UTC, datetime

import psutil
import pytest

from rankband import AsyncClient, event
from rankband.errors import InvalidArgument, Unauthenticated, Unavailable
from rankband.testing import AsyncService, Service
from rankband_cli.data_folder import running_services

from support.harness import RANKBAND, ROOT
from support.receiver import receiving


def test_the_example_in_the_docs():
    example = (ROOT / "docs/testing.md").read_text().split("```python\n")[1].partition("```")[0]
    exec(example, defined := {})
    defined["test_the_winner_is_promoted"]()


@pytest.mark.long
async def test_a_move_returns_when_all_is_done_even_under_writes(tmp_path, monkeypatch):
    async def keep_writing():
        for number in itertools.count():
            await client.submit("other", event(f"p{number}", 1))

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    start = datetime(2026, 8, 3, 12, tzinfo=UTC)
    async with AsyncService(start) as service, receiving() as receiver:
        client = service.client
        assert service.address not in {f"127.0.0.1:{one.port}" for one in running_services()}
        await client.create("daily", periods=["daily"])
        await client.create("other")
        receiver.secret = (await client.create_webhook(receiver.url)).secret
        token = (await client.player_token("ada")).token
        writers = asyncio.gather(*(keep_writing() for _ in range(4)))
        for day in range(1, 6):
            await client.submit("daily", event("ada", day))
            await service.advance(days=1)
            assert len(receiver.taken) == day
        writers.cancel()
        with suppress(asyncio.CancelledError):
            await writers

        await client.submit("daily", event("ada", 1))
        for moment, is_frozen in ("2026-08-09 00:14:59", False), ("2026-08-09 02:15+02:00", True):
            await service.move_to(moment)
            assert (await client.top("daily", period="2026-08-08")).board.frozen == is_frozen
        async with AsyncClient(service.address, token) as device:
            with pytest.raises(Unauthenticated):
                await device.top("daily")

        for moment, why in [
            (start, "only forward"),
            (start.replace(tzinfo=None), "needs a time zone"),
            ("soon\n2027-01-01", "is not a time"),
            ("9999-01-01", "not in the years"),
        ]:
            with pytest.raises(InvalidArgument, match=why):
                await service.move_to(moment)
        assert service.now == datetime(2026, 8, 9, 0, 15, tzinfo=UTC)
        nodes = psutil.Process(service._child.pid).children()
    assert nodes
    assert not any(node.is_running() for node in nodes)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.long
def test_a_service_that_cannot_start_says_so(capfd):
    with pytest.raises(Unavailable, match="has ended"), Service("tomorrow"):
        pass
    assert "'tomorrow' is not a time" in capfd.readouterr().err


@pytest.mark.long
def test_the_command_ends_with_its_input(tmp_path):
    (tmp_path / "moves").write_text("2026-08-10T12:00Z\r\n\n")
    with (tmp_path / "moves").open() as moves:
        command = [RANKBAND, "throwaway", "--start", "2026-08-03"]
        lines = subprocess.check_output(command, stdin=moves, timeout=60).splitlines()
    ready, moved, refused = map(json.loads, lines)
    assert set(ready) == {"now", "address", "url", "key"}
    assert moved == {"now": "2026-08-10T12:00:00+00:00"}
    assert refused["status"] == "INVALID_ARGUMENT"
