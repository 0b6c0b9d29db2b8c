"""Writes as fast as it can to a leaderboard that keeps its events for a minute. Ids are UUIDs.

Only the archive keeps growing, by about 30 MB for a million events.
"""

import math
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from random import Random

import click

from benchmarks.boards import cluster_option, players_option
from benchmarks.markdown import table
from benchmarks.probes import Probes, cpu_seconds
from loadtest.driver import FILLERS, submit_all
from loadtest.service import OwnService, own_service
from rankband import Client, limits
from rankband.clock import SECOND_US
from rankband.model.events import PRUNED
from rankband.v1 import leaderboard_pb2 as pb

_NAME = "pruned"
_BATCH, _STAGES = 1_000, 8
_OLDEST = f"SELECT min(played_at) FROM events WHERE counts != {PRUNED}"
_SQLITE_BYTES = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
_SQLITE_EVENT_BYTES = "SELECT sum(pgsize) FROM dbstat WHERE name = 'events'"
_POSTGRES_BYTES = "SELECT pg_database_size(current_database())"
_POSTGRES_EVENT_BYTES = "SELECT pg_total_relation_size('events')"


def _write(client: Client, ids: list[str], batches: int, rate: float) -> float:
    """Gives the events a second."""

    def send(number: int) -> None:
        time.sleep(max(began + number * _BATCH / rate - time.perf_counter(), 0))
        random, request = Random(time.time_ns() + number), pb.SubmitScoresRequest(leaderboard=_NAME)
        for player in random.choices(ids, k=_BATCH):
            match = str(uuid.UUID(int=random.getrandbits(128)))
            request.events.add(player_id=player, match_id=match, points=random.randint(1, 50))
        submit_all(client, request)

    began = time.perf_counter()
    with ThreadPoolExecutor(FILLERS) as threads:
        list(threads.map(send, range(batches)))
    return batches * _BATCH / (time.perf_counter() - began)


def _archive_bytes(service: OwnService) -> int:
    total = 0
    for file in service.folder.glob("archive/*/events/*"):
        # Files come and go meanwhile.
        with suppress(FileNotFoundError):
            total += file.stat().st_size
    return total


@click.command(help=__doc__)
@players_option(100_000)
@click.option("--events", type=click.IntRange(_STAGES * _BATCH, 10**9), default=50_000_000)
@click.option(
    "--rate", type=click.FloatRange(100), default=math.inf, help="Events a second, at most."
)
@cluster_option
def retention(players: int, events: int, rate: float, cluster: bool) -> None:
    ids, batches = [str(uuid.uuid4()) for _ in range(players)], events // _BATCH // _STAGES
    with own_service(cluster) as service, service.client() as client:
        client.create(_NAME, keep_events=timedelta(seconds=limits.KEEP_EVENTS_SECONDS))
        ask, rows = Probes(service).ask_ledger, []
        for stage in range(1, _STAGES + 1):
            cpu = cpu_seconds([service.pid])
            reached = _write(client, ids, batches, rate)
            cpu = (cpu_seconds([service.pid]) - cpu) / (batches * _BATCH)
            age = time.time() - oldest / SECOND_US if (oldest := ask(_OLDEST)) else 0
            held = ask("SELECT count(*) FROM events")
            size = ask(_POSTGRES_BYTES if cluster else _SQLITE_BYTES)
            each = ask(_POSTGRES_EVENT_BYTES if cluster else _SQLITE_EVENT_BYTES) / max(held, 1)
            sizes = size >> 20, each, _archive_bytes(service) >> 20
            rows.append((stage * batches * _BATCH, reached, cpu * SECOND_US, age, held, *sizes))
            click.echo(f"{rows[-1][0]:,} events, {reached:,.0f} a second", err=True)
    heads = "events so far", "events a second", "CPU an event, µs", "oldest event, s"
    sized = "rows in the ledger", "ledger, MiB", "bytes a row", "archive, MiB"
    click.echo(table([*heads, *sized], rows))
    (_, first_rate, first_cpu, *_), (_, last_rate, last_cpu, *_) = rows[0], rows[-1]
    click.echo(
        f"The last stage had {last_rate / first_rate:.0%} of the first one's rate,"
        f" and took {last_cpu / first_cpu:.0%} of its CPU for each event."
    )
