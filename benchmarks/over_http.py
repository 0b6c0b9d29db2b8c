"""Highest rates over HTTP, beside those over gRPC. Player tokens are held against gRPC's key."""

import secrets
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import click
import trustme
import uvloop

from benchmarks import http1
from benchmarks.boards import cluster_option, players_option, stock_board
from benchmarks.markdown import table
from benchmarks.rates import RATIO_HEADS, Rate, Turns, turn_options
from loadtest.driver import CALLERS, Case, Driver
from loadtest.generator.bodies import ANY_MATCH, ANY_PLAYER
from loadtest.generator.wire import BUSY_SHARE
from loadtest.service import RANKBAND, OwnService, own_service, serving
from rankband.settings import HOST
from rankband.v1 import leaderboard_pb2 as pb

_READS = "rank", "rank, 4 neighbors a side", "top 10"
_ANY_KEY = "K" * 8
# So many that none reaches a player's limit on calls.
_TOKENS = 4_000
_WARM_UP_SHARE, _TOKEN_WARM_UP_SECONDS = 0.2, 0.5


def submit_for(driver: Driver, player: str) -> Case:
    """JSON has no blank for points, so these are the mean of the usual ones."""
    event = pb.ScoreEvent(player_id=player, match_id=ANY_MATCH, points=25)
    request = pb.SubmitScoreRequest(leaderboard=driver.name, event=event)
    return driver.cases["submit"]._replace(request=request)


def http_rate_of(
    service: OwnService, driver: Driver, case: Case, seconds: float, tokens: Sequence[str] = ()
) -> Rate:
    calls, blank = driver.calls(case, partial(http1.encode, _ANY_KEY)), _ANY_KEY.encode()
    keys = cycle(one.encode() for one in tokens or [service.key or ""])
    requests = (call.body.replace(blank, next(keys), 1) for call in calls)
    address, tls = service.http_addresses[0], service.target().tls
    run = partial(http1.closed_loop, address, requests, tls=tls)

    def warm_up(seconds: float) -> int:
        return uvloop.run(run(callers=CALLERS // 4, seconds=seconds)).statuses.total()

    # A router checks a token's signature only when it first sees it.
    unseen = len(tokens)
    while unseen > 0:
        unseen -= warm_up(_TOKEN_WARM_UP_SECONDS)

    def rate() -> float:
        warm_up(seconds * _WARM_UP_SHARE)
        outcome = uvloop.run(run(callers=CALLERS, seconds=seconds))
        if outcome.statuses.keys() != {"200"}:
            raise click.ClickException(f"calls failed: {dict(outcome.statuses)}")
        if (share := outcome.cpu_seconds / outcome.seconds) > BUSY_SHARE:
            click.echo(f"{case.name}: the generator took {share:.0%} of a core", err=True)
        return outcome.per_second

    return rate


@contextmanager
def _serve_with_tls() -> Iterator[OwnService]:
    with tempfile.TemporaryDirectory(prefix="rankband-benchmark-") as temporary:
        folder, key, authority = Path(temporary), secrets.token_hex(16), trustme.CA()
        ca_file, pair = folder / "ca.pem", f"{folder}/serve.pem"
        authority.cert_pem.write_to_path(str(ca_file))
        authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(pair)
        command = [*RANKBAND, "serve", "--data-dir", f"{folder}/data"]
        command += ["--grpc-port=0", "--http-port=0", "--tls-certificate", pair, "--tls-key", pair]
        with serving(command, {"RANKBAND_ADMIN_KEY": key}, folder) as (pid, announced):
            grpc, http = next(announced)
            yield OwnService(
                [grpc],
                key,
                ca_file=ca_file,
                http_addresses=[http],
                folder=folder,
                pid=pid,
                pids_by_role={"router": [pid]},
            )


def _rows(service: OwnService, driver: Driver, turns: Turns, tokens: list[str]) -> Iterator[Any]:
    reads = [driver.cases[name] for name in _READS]
    for case in reads if tokens else [*reads, submit_for(driver, ANY_PLAYER)]:
        by_grpc = turns.rate_of(service, case, driver.calls(case))
        by_http = http_rate_of(service, driver, case, turns.seconds, tokens)
        yield turns.compare(case.name, by_grpc, by_http)


@click.command("http", help=__doc__)
@players_option(100_000)
@turn_options
@cluster_option
@click.option("--tls", is_flag=True, help="Both over TLS, on `serve`.")
@click.option("--tokens", is_flag=True, help="Only reads, with players' tokens over HTTP.")
def over_http(
    players: int, turns: int, seconds: float, cluster: bool, tls: bool, tokens: bool
) -> None:
    if tls and cluster:
        raise click.UsageError("give either --tls or --cluster")
    with _serve_with_tls() if tls else own_service(cluster) as service, service.client() as client:
        driver = stock_board(Driver(client, "usual"), players)
        made = [client.player_token(str(n)).token for n in range(_TOKENS if tokens else 0)]
        rows = _rows(service, driver, Turns(turns, seconds), made)
        click.echo(table(["a second", "gRPC", "HTTP", *RATIO_HEADS], rows))
