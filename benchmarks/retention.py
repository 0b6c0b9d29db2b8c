"""Writes steadily to a leaderboard that keeps its events for a minute. Ids are UUIDs."""

import math
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from random import Random

import click

from benchmarks.boards import cluster_option, players_option
from benchmarks.markdown import table
from benchmarks.probes import Probes
from loadtest.driver import FILLERS, submit_all
from loadtest.service import OwnService, own_service
from rankband import Client, limits
from rankband.v1 import leaderboard_pb2 as pb

_NAME = "pruned"
_BATCH, _STAGES = 1_000, 8
# At the end of each stage, these many go as fast as they can.
_RUSHED_BATCHES = 20
_SQLITE_BYTES = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
_SQLITE_EVENT_BYTES = "SELECT sum(pgsize) FROM dbstat WHERE name = 'events'"
_POSTGRES_BYTES = "SELECT pg_database_size(current_database())"
_POSTGRES_EVENT_BYTES = "SELECT pg_total_relation_size('events')"


def _write(client: Client, ids: list[str], batches: int, rate: float = math.inf) -> float:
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
    return sum(file.stat().st_size for file in service.folder.glob("archive/*/events/*"))


@click.command(help=__doc__)
@players_option(100_000)
@click.option("--events", type=click.IntRange(200_000, 10**9), default=50_000_000)
@click.option("--rate", type=click.IntRange(100), default=4_000, help="Events a second.")
@cluster_option
def retention(players: int, events: int, rate: int, cluster: bool) -> None:
    ids, batches = [str(uuid.uuid4()) for _ in range(players)], events // _BATCH // _STAGES
    with own_service(cluster) as service, service.client() as client:
        client.create(_NAME, keep_events=timedelta(seconds=limits.KEEP_EVENTS_SECONDS))
        ask, rows = Probes(service).ask_ledger, []
        for stage in range(1, _STAGES + 1):
            _write(client, ids, batches - _RUSHED_BATCHES, rate)
            highest, held = _write(client, ids, _RUSHED_BATCHES), ask("SELECT count(*) FROM events")
            size = ask(_POSTGRES_BYTES if cluster else _SQLITE_BYTES)
            each = ask(_POSTGRES_EVENT_BYTES if cluster else _SQLITE_EVENT_BYTES) / max(held, 1)
            sizes = size >> 20, each, _archive_bytes(service) >> 20
            rows.append((stage * batches * _BATCH, highest, held, *sizes))
    heads = "events so far", "highest rate", "rows in the ledger", "ledger, MiB", "bytes a row"
    click.echo(table([*heads, "archive, MiB"], rows))
