"""Times `rankband import` against sending the same events in batches, and `export` after it.

Run it with `make benchmark-import`.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import numpy as np
import psutil

from loadtest.filling import FILLERS
from loadtest.own_service import OwnService, own_service
from loadtest.players import as_names, spread_scores
from rankband.client.blocking import Client
from rankband.v1 import leaderboard_pb2 as pb

_BATCH = 1_000
_IMPORT = "--player", "player", "--points", "points"


def _rows(start: int) -> Iterator[tuple[str, int]]:
    players = as_names(np.arange(start, start + _BATCH))
    return zip(players, spread_scores(_BATCH, start).tolist(), strict=True)


def _write(path: Path, rows: int) -> None:
    with path.open("w") as file:
        file.write("player,points,match\n")
        for start in range(0, rows, _BATCH):
            file.writelines(f"{player},{points},first\n" for player, points in _rows(start))


def _run(service: OwnService, *arguments: object) -> tuple[float, int]:
    """The seconds that a command took, and its peak memory in MiB."""
    env = os.environ | {"RANKBAND_ADDRESS": service.grpc_address, "RANKBAND_KEY": service.key}
    command = [sys.executable, "-m", "rankband_cli", *map(str, arguments)]
    started, peak = time.perf_counter(), 0
    with psutil.Popen(command, env=env, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
        assert process.returncode == 0
    return time.perf_counter() - started, peak >> 20


def _batched_seconds(service: OwnService, rows: int) -> float:
    """The requests are built beforehand, so this is the most that the service takes."""
    requests = [pb.SubmitScoresRequest(leaderboard="board") for _ in range(0, rows, _BATCH)]
    for number, request in enumerate(requests):
        for player, points in _rows(number * _BATCH):
            request.events.add(player_id=player, match_id="first", points=points)
    started = time.perf_counter()
    with (
        Client(service.grpc_address, service.key, timeout=60) as to,
        ThreadPoolExecutor(FILLERS) as senders,
    ):
        assert not any(reply.failures for reply in senders.map(to.call, requests))
    return time.perf_counter() - started


@click.command()
@click.option("--thousands", type=click.IntRange(1, 2_000), default=1_000, help="Of rows.")
def main(thousands: int) -> None:
    rows = thousands * _BATCH
    with own_service(cluster=False) as service:
        _run(service, "create", "board")
        batched = _batched_seconds(service, rows)

    def report(what: str, seconds: float, mebibytes: int, done: int = rows) -> None:
        ratio = done / seconds / (rows / batched)
        click.echo(f"{what:40}{done / seconds:9,.0f} rows/s {ratio:6.2f} x {mebibytes:5} MiB")

    click.echo(f"{'SubmitScores, four callers':40}{rows / batched:9,.0f} rows/s")
    with tempfile.TemporaryDirectory(prefix="rankband-benchmark-") as folder:
        file = Path(folder, "rows.csv")
        _write(file, rows)
        for what, more in {"import --match": ["--match", "match"], "import": []}.items():
            with own_service(cluster=False) as service:
                _run(service, "create", "board")
                report(what, *_run(service, "import", "board", file, *_IMPORT, *more))
                kind = "csv" if more else "parquet"
                report(f"export, {kind}", *_run(service, "export", "board", f"{folder}/out.{kind}"))
        with own_service(cluster=False) as service:
            _run(service, "create", "board")
            for size in (rows, 10 * rows):
                _write(file, size)
                figures = _run(service, "import", "board", file, *_IMPORT, "--dry-run")
                report(f"import --dry-run, {size:,} rows", *figures, size)


if __name__ == "__main__":
    main()
