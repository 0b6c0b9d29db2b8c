"""Highest rates, two at a time and in turns, since only those of one moment compare well."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, product
from pathlib import Path
from typing import Any

import click
import psutil
import trustme

from benchmarks.boards import cluster_option, players_option, stock_board, without_failures
from benchmarks.markdown import table
from loadtest.driver import CALLERS, Case, Driver, saturate
from loadtest.generator.wire import OK, Call, Generator
from loadtest.service import RANKBAND, OwnService, Service, own_service, serving
from rankband.settings import HOST

Rate = Callable[[], float]

RATIO_HEADS = "ratio", "lowest and highest"
_PATIENCE_SECONDS = 60
_READS_A_WRITE = 9


@dataclass(frozen=True)
class Turns:
    count: int
    seconds: float

    def compare(self, label: str, first: Rate, second: Rate) -> list[object]:
        """A row: both medians, and the median and range of the second over the first."""
        firsts, seconds = list[float](), list[float]()
        order = [(first, firsts), (second, seconds)]
        for _ in range(self.count):
            for measure, rates in order:
                rates.append(measure())
            # So that a drift in the machine's speed favors neither.
            order.reverse()
        ratios = [b / a for a, b in zip(firsts, seconds, strict=True)]
        medians = (round(statistics.median(rates)) for rates in (firsts, seconds))
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        return [label, *medians, f"{statistics.median(ratios):.2f}", spread]

    def rate_of(
        self, service: Service, case: Case, calls: Iterator[Call], callers: int = 0
    ) -> Rate:
        """In events or players a second. A failed call or a wrong reply ends the benchmark."""

        def check(call: Call, status: int, reply: bytes) -> None:
            if status == OK and not case.accepts(reply):
                raise click.ClickException(f"a wrong reply to {case.name}")

        generator = Generator(service.target(), 1, _PATIENCE_SECONDS, check)
        run = partial(saturate, generator, calls, callers or case.callers, self.seconds)
        return lambda: case.items * without_failures(run()).per_second


def turn_options(command: Any) -> Any:
    turns = click.option("--turns", type=click.IntRange(1, 100), default=4, help="Of each side.")
    seconds = click.option(
        "--seconds", type=click.FloatRange(0.01, 30), default=1.5, help="Of a turn."
    )
    return turns(seconds(command))


def _rates(service: Service, driver: Driver, turns: Turns) -> Iterator[tuple[str, Rate]]:
    for name, case in driver.cases.items():
        yield name, turns.rate_of(service, case, driver.calls(case))
    rank, submit = driver.cases["rank"], driver.cases["submit"]
    for skew, callers in product((False, True), (1, CALLERS)):
        reads, writes = driver.calls(rank, skewed=skew), driver.calls(submit, skewed=skew)
        untagged = (call._replace(tag=None) for call in writes)
        mixed = chain.from_iterable(zip(*[reads] * _READS_A_WRITE, untagged, strict=False))
        name = f"ranks among writes, {'skewed' if skew else 'uniform'}, callers: {callers}"
        yield name, turns.rate_of(service, rank, mixed, callers)


def side_by_side(services: dict[str, Service], players: int, turns: Turns) -> str:
    """A table of each usual call on two services, which get the same players and calls."""
    with ExitStack() as stack:
        sides = []
        for service in services.values():
            driver = stock_board(Driver(stack.enter_context(service.client()), "stock"), players)
            sides.append(dict(_rates(service, driver, turns)))
        rows = (turns.compare(name, *(side[name] for side in sides)) for name in sides[0])
        return table(["a second", *services, *RATIO_HEADS], rows)


@click.command()
@click.argument("other", type=click.Path(exists=True, dir_okay=False, executable=True))
@players_option(300_000)
@turn_options
@cluster_option
def versions(other: str, players: int, turns: int, seconds: float, cluster: bool) -> None:
    """This checkout's highest rates, over those of OTHER, a `rankband` executable."""
    program = [str(Path(other).absolute())]
    with own_service(cluster, program=program) as theirs, own_service(cluster) as ours:
        click.echo(side_by_side({"other": theirs, "this": ours}, players, Turns(turns, seconds)))


@click.command()
@players_option(100_000)
@turn_options
def tls(players: int, turns: int, seconds: float) -> None:
    """A cluster router's highest rates over TLS, over those in plain text."""
    with lone_router(secure=False) as plain, lone_router(secure=True) as secure:
        sides = {"plain text": plain, "TLS": secure}
        click.echo(side_by_side(sides, players, Turns(turns, seconds)))


@contextmanager
def lone_router(secure: bool) -> Iterator[Service]:
    with own_service(cluster=True) as cluster:
        folder, ca_file, env = cluster.folder, None, {}
        if secure:
            authority, ca_file, pair = trustme.CA(), folder / "ca.pem", str(folder / "router.pem")
            authority.cert_pem.write_to_path(str(ca_file))
            authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(pair)
            env = {"RANKBAND_TLS__CERTIFICATE": pair, "RANKBAND_TLS__KEY": pair}
        with only_router(cluster, env) as router:
            yield replace(router, ca_file=ca_file)


@contextmanager
def only_router(
    cluster: OwnService, env: dict[str, str], program: Sequence[str] = RANKBAND
) -> Iterator[Service]:
    """One with settings of its own, in place of the cluster's two, which might forward to it."""
    routers = list(map(psutil.Process, cluster.pids_by_role["router"]))
    for router in routers:
        router.terminate()
    psutil.wait_procs(routers, _PATIENCE_SECONDS)
    any_ports = {"RANKBAND_LISTEN__GRPC_PORT": "0", "RANKBAND_LISTEN__HTTP_PORT": "0"}
    command = *program, "router", "--config", "cluster.toml"
    with serving(command, any_ports | env, cluster.folder) as (_, announced):
        yield Service([next(announced)[0]], cluster.key)
