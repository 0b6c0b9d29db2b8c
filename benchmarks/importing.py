"""`rankband import` against sending the same events in batches, and `export` after it."""

import csv
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path

import click
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import xlsxwriter  # type: ignore[import-untyped]

from benchmarks.markdown import table
from benchmarks.probes import seconds_for
from loadtest.driver import FILLERS, submit_all
from loadtest.players import as_names, spread_scores
from loadtest.service import RANKBAND, Service, own_service
from rankband.v1 import leaderboard_pb2 as pb

_NAME, _BATCH = "board", 1_000
_MOST_THOUSANDS_IN_A_SHEET = 1_048
_COLUMNS = "--player", "player", "--points", "points"


def _batch(start: int) -> Iterator[tuple[str, int]]:
    players = as_names(np.arange(start, start + _BATCH))
    return zip(players, spread_scores(_BATCH, start).tolist(), strict=True)


def _write(path: Path, rows: int) -> None:
    """In the format that its name says."""
    header = "player", "points", "match"
    table = ((*row, "first") for start in range(0, rows, _BATCH) for row in _batch(start))
    objects = (dict(zip(header, row, strict=True)) for row in table)
    if path.suffix == ".xlsx":
        with xlsxwriter.Workbook(path) as workbook:
            sheet = workbook.add_worksheet()
            for number, row in enumerate(chain([header], table)):
                sheet.write_row(number, 0, row)
    elif path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(list(objects)), path)
    elif path.suffix == ".json":
        path.write_text(json.dumps({"rows": list(objects)}))
    else:
        with path.open("w") as file:
            if path.suffix == ".jsonl":
                file.writelines(f"{json.dumps(one)}\n" for one in objects)
            else:
                csv.writer(file, lineterminator="\n").writerows(chain([header], table))


@contextmanager
def _fresh_service(players_afterwards: int) -> Iterator[Service]:
    with own_service() as service, service.client() as client:
        client.create(_NAME)
        yield service
        if (found := client.top(_NAME).board.total_players) != players_afterwards:
            raise click.ClickException(f"{found:,} players arrived, not {players_afterwards:,}")


def _run(service: Service, rows: int, *arguments: object) -> tuple[float, int]:
    """A command's rows a second, and its peak memory in MiB, with that of its children."""
    env = os.environ | {"RANKBAND_ADDRESS": service.addresses[0], "RANKBAND_KEY": str(service.key)}
    command, started, peak = [*RANKBAND, *map(str, arguments)], time.perf_counter(), 0
    with psutil.Popen(command, env=env, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = process, *process.children()
                peak = max(peak, sum(one.memory_info().rss for one in family))
            time.sleep(0.05)
    if process.returncode:
        raise click.ClickException(f"{arguments[0]} ended with status {process.returncode}")
    return rows / (time.perf_counter() - started), peak >> 20


def _batched_rate(rows: int) -> float:
    """The requests are built beforehand, so this is the most that the service takes."""
    requests = [pb.SubmitScoresRequest(leaderboard=_NAME) for _ in range(0, rows, _BATCH)]
    for number, request in enumerate(requests):
        for player, points in _batch(number * _BATCH):
            request.events.add(player_id=player, match_id="first", points=points)
    senders = ThreadPoolExecutor(FILLERS)
    with _fresh_service(rows) as service, service.client() as client, senders:
        return rows / seconds_for(lambda: list(senders.map(partial(submit_all, client), requests)))


def _commands(folder: Path, rows: int) -> Iterator[tuple[str, float, int]]:
    _write(file := folder / "rows.csv", rows)
    load = "import", _NAME, file, *_COLUMNS
    for more, kind in ((["--match", "match"], "csv"), ([], "parquet")):
        with _fresh_service(rows) as service:
            yield " ".join(["import", *more[:1]]), *_run(service, rows, *load, *more)
            yield f"export, {kind}", *_run(service, rows, "export", _NAME, folder / f"out.{kind}")
    with _fresh_service(0) as service:
        for size in (rows, 10 * rows):
            _write(file, size)
            yield f"import --dry-run, {size:,} rows", *_run(service, size, *load, "--dry-run")


def _formats(folder: Path, rows: int) -> Iterator[tuple[str, float, int]]:
    """The CPU seconds and the peak MiB that reading takes. Sending is the same for all."""
    with _fresh_service(0) as service:
        for suffix in ("csv", "parquet", "jsonl", "json", "xlsx"):
            _write(file := folder / f"rows.{suffix}", rows)
            before = _seconds_of_children()
            options = *_COLUMNS, "--match", "match", "--dry-run"
            _, mib = _run(service, rows, "import", _NAME, file, *options)
            yield suffix, _seconds_of_children() - before, mib


def _seconds_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


@click.command("import", help=__doc__)
@click.option("--thousands", type=click.IntRange(1, 2_000), default=1_000, help="Of rows.")
@click.option("--formats", is_flag=True, help="Compare reading each format with CSV instead.")
def importing(thousands: int, formats: bool) -> None:
    if formats:
        if thousands > _MOST_THOUSANDS_IN_A_SHEET:
            raise click.UsageError(f"a sheet holds {_MOST_THOUSANDS_IN_A_SHEET:,} thousand rows")
        with tempfile.TemporaryDirectory(prefix="rankband-benchmark-") as folder:
            measured = list(_formats(Path(folder), thousands * _BATCH))
        lines = ([name, cpu, cpu / measured[0][1], mib] for name, cpu, mib in measured)
        click.echo(table(["format", "CPU seconds", "multiple", "peak memory, MiB"], lines))
        return
    batched = _batched_rate(thousands * _BATCH)
    rows: list[list[object]] = [["SubmitScores, four callers", batched, 1, ""]]
    with tempfile.TemporaryDirectory(prefix="rankband-benchmark-") as folder:
        for what, rate, mib in _commands(Path(folder), thousands * _BATCH):
            rows.append([what, rate, rate / batched, mib])
    click.echo(table(["", "rows/s", "multiple", "peak memory, MiB"], rows))
