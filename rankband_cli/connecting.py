"""The options that every client command shares, and the client that they lead to."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from rankband.client.blocking import Client
from rankband.errors import InvalidArgument, Unavailable
from rankband.settings import DEFAULT_ADDRESS, HOST
from rankband_cli.data_folder import RunningService, running_services

_TIMEOUT_SECONDS = 60
# Someone who has mistyped an address should hear of it soon.
_OUTAGE_SECONDS = 1
UINT32 = click.IntRange(0, 2**32 - 1)
only_period_option = click.option(
    "--only-period",
    "only_periods",
    multiple=True,
    metavar="KIND",
    help="Count in this kind of period alone, such as all. May be repeated.",
)
_period_option = click.option(
    "--period",
    default="",
    help="A kind such as daily, for its current period, or a period such as 2026-08-03,"
    " 2026-W32, 2026-08, season-4 or round-2027-01-08T18:00."
    " Default: the leaderboard's first kind.",
)
_region_option = click.option("--region", default="", help="Default: the global board.")


def board_options(command: Callable[..., None]) -> Callable[..., None]:
    """--period and --region, under the names that the client's methods and BoardRef take."""
    return _period_option(_region_option(command))


def ranking_options(command: Callable[..., None]) -> Callable[..., None]:
    """The same, with --group and --totals."""
    group = click.option("--group", default="", help="One group, or a league's cohort.")
    totals = click.option("--totals", is_flag=True, help="The ranking of the groups themselves.")
    return board_options(group(totals(command)))


def credential_options(command: Callable[..., None]) -> Callable[..., None]:
    """--key, --tls and --ca-file."""
    for option in (
        click.option(
            "--ca-file",
            type=click.Path(exists=True, dir_okay=False, path_type=Path),
            envvar="RANKBAND_CA_FILE",
            show_envvar=True,
            help="Connect with TLS, and trust these PEM certificates.",
        ),
        click.option(
            "--tls",
            is_flag=True,
            envvar="RANKBAND_USE_TLS",
            show_envvar=True,
            help="Connect with TLS.",
        ),
        click.option("--key", envvar="RANKBAND_KEY", show_envvar=True, help="An API key."),
    ):
        command = option(command)
    return command


def client_command(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command a client as its first argument. See `output.exit_if_json` for --json."""

    @click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
    @click.option(
        "--address",
        envvar="RANKBAND_ADDRESS",
        show_envvar=True,
        help="HOST:PORT, or several with commas between.",
    )
    @click.option(
        "--data-dir",
        type=click.Path(path_type=Path),
        help="Use the local service that runs on this folder.",
    )
    @credential_options
    @functools.wraps(command)
    def connected(
        address: str | None,
        key: str | None,
        data_dir: Path | None,
        tls: bool,
        ca_file: Path | None,
        as_json: bool,
        **rest: Any,
    ) -> None:
        with connect(address, key, data_dir, tls, ca_file) as client:
            command(client, **rest)

    return connected


def connect(
    address: str | None, key: str | None, data_dir: Path | None, tls: bool, ca_file: Path | None
) -> Client:
    """A local service's admin key goes to that service alone, never to another address."""
    # A local service has no TLS. --data-dir still wins, or it would reach RANKBAND_ADDRESS.
    local = local_service(address, data_dir) if data_dir or not (tls or ca_file) else None
    patient = functools.partial(Client, timeout=_TIMEOUT_SECONDS, outage_timeout=_OUTAGE_SECONDS)
    if local is None:
        return patient(address or DEFAULT_ADDRESS, key, tls=tls, ca_file=ca_file)
    return patient(f"{HOST}:{local.port}", key or local.admin_key())


def local_service(address: str | None, data_dir: Path | None) -> RunningService | None:
    services = running_services()
    if data_dir:
        for service in services:
            if service.data_dir.resolve() == data_dir.resolve():
                return service
        raise Unavailable(f"no service runs on {data_dir}; start one with `rankband serve`")
    by_address = {f"{host}:{one.port}": one for one in services for host in (HOST, "localhost")}
    if address:
        return by_address.get(address)
    several = len({service.data_dir for service in services}) > 1
    if several and DEFAULT_ADDRESS not in by_address:
        ports = ", ".join(str(service.port) for service in services)
        raise InvalidArgument(f"services run on ports {ports}; choose one with --address")
    return by_address.get(DEFAULT_ADDRESS, services[0] if services else None)
