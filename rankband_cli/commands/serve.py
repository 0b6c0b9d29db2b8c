"""serve and demo."""

import logging
import os
import socket
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import click

from rankband.errors import InvalidArgument
from rankband.settings import (
    DEFAULT_GRPC_PORT,
    DEFAULT_HTTP_PORT,
    HOST,
    is_loopback,
    join_address,
    reachable_name,
)
from rankband_cli.data_folder import ADMIN_KEY_FILE, default_data_dir
from rankband_cli.demo import play_demo
from rankband_cli.embedded.service import EmbeddedService, Settings, run_service
from rankband_cli.running import run_until_signalled
from shard_router.transport.tls import KeyPair

_PORT = click.IntRange(0, 65535)
_PEM = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default=default_data_dir(),
    show_default=True,
    help="Where the ledger and the admin key are kept.",
)
@click.option("--grpc-port", type=_PORT, default=DEFAULT_GRPC_PORT, show_default=True)
@click.option("--http-port", type=_PORT, default=DEFAULT_HTTP_PORT, show_default=True)
@click.option(
    "--nodes", type=click.IntRange(1, 64), default=3, show_default=True, help="Valkey processes."
)
@click.option(
    "--archive",
    metavar="FOLDER|s3://BUCKET/PREFIX",
    help="Where frozen boards go; remembered for later starts. Default: in the data folder.",
)
@click.option(
    "--host", default=HOST, show_default=True, help="The address to listen on; 0.0.0.0 for all."
)
@click.option("--tls-certificate", type=_PEM, help="Serve gRPC and HTTP over TLS, with this file.")
@click.option("--tls-key", type=_PEM, help="The certificate's private key.")
@click.option(
    "--plain-text",
    is_flag=True,
    help="Allow a host beyond loopback without TLS.",
)
def serve(
    data_dir: Path,
    grpc_port: int,
    http_port: int,
    nodes: int,
    archive: str | None,
    host: str,
    tls_certificate: Path | None,
    tls_key: Path | None,
    plain_text: bool,
) -> None:
    """Run the service until interrupted. Port 0 picks a free one.

    RANKBAND_ADMIN_KEY sets the admin key; otherwise the first start makes one.
    """
    tls = _key_pair(tls_certificate, tls_key)
    if tls and plain_text:
        raise click.UsageError("give either --plain-text or a certificate")
    if not (tls or plain_text or is_loopback(host)):
        raise click.UsageError(
            f"on --host {host!r}, keys would travel unencrypted:"
            " give --tls-certificate and --tls-key, or --plain-text"
        )

    async def announce(service: EmbeddedService) -> None:
        click.echo(
            f"Rankband is ready: gRPC on {join_address(host, service.grpc_port)},"
            f" HTTP on {join_address(host, service.http_port)}\n"
            f"The console is at {'https' if tls else 'http'}://"
            f"{join_address(reachable_name(host), service.http_port)}/console\n"
            f"The admin key is in {data_dir / ADMIN_KEY_FILE}"
        )

    preset = os.environ.get("RANKBAND_ADMIN_KEY")
    settings = Settings(data_dir, grpc_port, http_port, nodes, preset, archive, host=host, tls=tls)
    _run(settings, announce, logging.INFO)


def _key_pair(certificate: Path | None, key: Path | None) -> KeyPair | None:
    if not (certificate and key):
        if certificate or key:
            raise click.UsageError("--tls-certificate and --tls-key go together")
        return None
    pair = KeyPair(certificate, key)
    try:
        pair.check()
    except InvalidArgument as error:
        raise click.UsageError(f"TLS {error}") from None
    return pair


def _free_or_any(port: int) -> int:
    with suppress(OSError), socket.create_server((HOST, port)):
        return port
    return 0


@click.command()
@click.option("--grpc-port", type=_PORT, default=lambda: _free_or_any(DEFAULT_GRPC_PORT))
@click.option("--http-port", type=_PORT, default=lambda: _free_or_any(DEFAULT_HTTP_PORT))
def demo(grpc_port: int, http_port: int) -> None:
    """Run a service with a generated game playing. Its data is removed when it stops."""
    preset = os.environ.get("RANKBAND_ADMIN_KEY")
    with tempfile.TemporaryDirectory(prefix="rankband-demo-") as folder:
        _run(Settings(Path(folder), grpc_port, http_port, 3, preset), play_demo, logging.WARNING)


def _run(
    settings: Settings, once_ready: Callable[[EmbeddedService], Awaitable[None]], log_level: int
) -> None:
    async def once_started(service: EmbeddedService) -> None:
        await service.wait_until_ready()
        await once_ready(service)

    run_until_signalled(run_service(settings), once_started, log_level)
