"""router, coordinator, local-cluster, migrate and adopt."""

import os
from pathlib import Path

import click
import uvloop

from rankband.ledger.postgres import setup
from rankband.settings import DEFAULT_GRPC_PORT, HOST, join_address
from rankband_cli.cluster.config import load_config
from rankband_cli.cluster.migrate import move_into_cluster
from rankband_cli.cluster.roles import (
    RunningCoordinator,
    RunningRouter,
    run_coordinator,
    run_router,
)
from rankband_cli.cluster.workers import run_workers
from rankband_cli.confirming import confirm, yes_option
from rankband_cli.data_folder import ADMIN_KEY_FILE, default_data_dir
from rankband_cli.local.cluster import LocalCluster, run_local_cluster
from rankband_cli.output import count, print_table, printable
from rankband_cli.running import run_until_signalled
from rankband_cli.wiring import Listeners

_FOLDER = click.Path(file_okay=False, path_type=Path)
_FIRST_PORT = click.IntRange(0, 65534)
_config_option = click.option(
    "--config",
    "path",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    envvar="RANKBAND_CONFIG",
    show_envvar=True,
    help="The cluster's TOML file. RANKBAND_SECTION__SETTING variables win over it.",
)


@click.command()
@_config_option
@click.option(
    "--read-only", is_flag=True, help="Offer no write or admin call: for the public side."
)
@click.option(
    "--workers",
    type=click.IntRange(1, 256),
    default=1,
    show_default=True,
    help="Run this many routers on the same ports. One uses a little over one core.",
)
def router(path: Path | None, read_only: bool, workers: int) -> None:
    """Run one of a cluster's routers, which take the calls. SIGTERM drains it."""
    config = load_config(path)

    def say_ready(name: str, *ports: int) -> None:
        grpc, http = (join_address(config.listen.host, port) for port in ports)
        click.echo(f"{name} is ready: gRPC on {grpc}, HTTP on {http}")

    async def announce(running: RunningRouter) -> None:
        say_ready(running.router.backends.topology.me.name, running.grpc_port, running.http_port)

    async def announce_all(listeners: Listeners) -> None:
        say_ready(f"{config.name or 'A router'} with {workers} workers", *listeners.ports())

    if workers == 1:
        run_until_signalled(run_router(config, read_only), announce)
    else:
        run_until_signalled(run_workers(config, read_only, workers), announce_all)


@click.command()
@_config_option
def coordinator(path: Path | None) -> None:
    """Run one of a cluster's coordinators. One at a time leads: it loads, moves and freezes."""
    config = load_config(path)

    async def announce(running: RunningCoordinator) -> None:
        address = join_address(config.listen.host, running.http_port)
        click.echo(f"{running.backends.topology.me.name} is ready: HTTP on {address}")

    run_until_signalled(run_coordinator(config), announce)


@click.command("local-cluster")
@click.option(
    "--data-dir",
    type=_FOLDER,
    default=default_data_dir().with_name("cluster"),
    show_default=True,
    help="Where the ledger, the logs and processes.json are kept.",
)
@click.option("--grpc-port", type=_FIRST_PORT, default=DEFAULT_GRPC_PORT, show_default=True)
@click.option("--http-port", type=_FIRST_PORT, default=DEFAULT_GRPC_PORT + 2, show_default=True)
@click.option("--nodes", type=click.IntRange(1, 64), default=4, show_default=True)
def local_cluster(data_dir: Path, grpc_port: int, http_port: int, nodes: int) -> None:
    """Run ZooKeeper, PostgreSQL, the nodes, two routers and two coordinators on loopback.

    The second router takes the ports after the given ones. What you kill stays dead.
    RANKBAND_ADMIN_KEY sets the admin key; otherwise the first start makes one.
    """

    async def announce(cluster: LocalCluster) -> None:
        everyone = (child for children in cluster.children.values() for child in children)
        print_table(["Process", ">Pid"], ([one.name, str(one.process.pid)] for one in everyone))
        (grpc, other_grpc), (http, other_http) = cluster.grpc_ports, cluster.http_ports
        click.echo(
            f"\nRankband is ready: gRPC on {HOST}:{grpc}, HTTP on {HOST}:{http}\n"
            f"The second router has gRPC on {HOST}:{other_grpc}, HTTP on {HOST}:{other_http}\n"
            f"The admin key is in {data_dir / ADMIN_KEY_FILE}"
        )

    preset = os.environ.get("RANKBAND_ADMIN_KEY")
    run_until_signalled(run_local_cluster(data_dir, grpc_port, http_port, preset, nodes), announce)


@click.command()
@click.option(
    "--data-dir", type=_FOLDER, default=default_data_dir(), show_default=True, help="What to move."
)
@_config_option
@yes_option
def migrate(data_dir: Path, path: Path | None, yes: bool) -> None:
    """Copy a stopped `rankband serve`'s leaderboards, keys and archive into a cluster.

    The cluster may be running. The folder keeps its data, and running this again is safe.
    """
    confirm(f"This copies {data_dir} into the cluster, and `serve` then refuses that folder.", yes)
    os.umask(0o077)
    moved = uvloop.run(move_into_cluster(data_dir, load_config(path)))
    for name in moved.already_there:
        click.echo(f"{printable(name)} was moved before; any later scores are not copied.")
    click.echo(
        f"Moved {count(len(moved.leaderboards), 'leaderboard')}, {count(moved.events, 'event')}"
        f" and {count(moved.keys, 'key')}. Send scores to the cluster from now on."
    )


@click.command()
@_config_option
@click.option(
    "--rehearsal", is_flag=True, help="Make it a ledger of its own, which cannot harm the live one."
)
@yes_option
def adopt(path: Path | None, rehearsal: bool, yes: bool) -> None:
    """Let a cluster start on a ledger that was restored from a backup, or moved.

    It becomes the live ledger, so first stop every router and coordinator of the original.
    """
    ledger = load_config(path).ledger
    confirm(
        "This makes the ledger in ledger.servers a rehearsal, for good."
        if rehearsal
        else "The ledger in ledger.servers will take over the live nodes, ZooKeeper and archive.",
        yes,
    )
    uvloop.run(setup.adopt(*ledger.revealed(), rehearsal))
    click.echo("Adopted. Start a coordinator, and then the routers.")
