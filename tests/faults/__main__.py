import asyncio
import os
import pickle
import secrets
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import click
import uvloop

from faults import deployments, networked
from faults.bystanders import Bystanders
from faults.checker import check, strictness
from faults.clients import PLAYERS, Clients
from faults.convergence import converge
from faults.history import History
from faults.injection import Injector
from faults.network_faults import NetworkInjector
from faults.rigged import MUTATIONS

_PROBLEMS_SHOWN = 25


@click.command()
@click.option("--serve", is_flag=True, help="Against `rankband serve` instead of a cluster.")
@click.option("--network", is_flag=True, help="With a host for each process. It needs root.")
@click.option("--seed", type=int, default=lambda: secrets.randbelow(10**6))
@click.option("--faults", default=0, help="At least; and every kind at least once.")
@click.option("--events", default=0, help="At least.")
@click.option("--rate", default=2_000, help="Events a second that clients try for.")
@click.option("--only", default="", help="Just the kinds of fault with this in their name.")
@click.option("--without", type=click.Choice(MUTATIONS), help="Remove a safeguard first.")
@click.option(
    "--heavy", default=200_000, help="Events of the bystander check's player; 0 for none."
)
@click.option("--minutes", default=90, help="Fail after this long.")
def main(serve, network, seed, faults, events, rate, only, without, heavy, minutes):
    """Break a service of its own under load, and check what its clients saw."""
    if network and (serve or heavy):
        raise click.UsageError("--network goes with --heavy=0, and without --serve")
    if network and os.geteuid():
        raise click.ClickException("--network needs root, to make network namespaces")
    deploy, new_clients, new_injector = deployments.cluster, Clients, Injector
    if serve:
        deploy = deployments.serve
    elif network:
        deploy, new_clients, new_injector = networked.cluster, networked.Clients, NetworkInjector
    folder = Path(tempfile.mkdtemp(prefix="faults-"))
    click.echo(f"seed {seed}, in {folder}")
    history = History(seed, PLAYERS)

    def is_enough():
        return _faults(history).total() >= faults and _event_count(history) >= events

    async def run():
        async with asyncio.timeout(60 * minutes), deploy(folder, without or "") as site:
            clients = new_clients(site, history)
            await clients.set_up()
            async with asyncio.TaskGroup() as group:
                tasks = list(map(group.create_task, clients.everyone(rate)))
                await new_injector(site, clients).run(is_enough, only)
                for task in tasks:
                    task.cancel()
            await site.heal()
            click.echo(f"whole {await converge(clients):.1f} s after the last fault")
            await clients.close()
            if heavy:
                await _check_bystanders(site, heavy, history)

    try:
        uvloop.run(run())
    finally:
        (folder / "history.pickle").write_bytes(pickle.dumps(history))
        lines = (f"{a:.2f}-{b:.2f} {what}: {whom}\n" for what, whom, a, b in history.faults if what)
        (folder / "faults.txt").write_text("".join(lines))
    _summarize(history)
    misfits = list(check(history))
    if history.problems or misfits:
        for problem in (*history.problems[:_PROBLEMS_SHOWN], *misfits[:_PROBLEMS_SHOWN]):
            click.echo(problem)
        raise click.ClickException(
            f"{len(misfits)} replies do not fit the history, and there are"
            f" {len(history.problems)} other problems. The seed is {seed}; the history and the"
            f" logs are in {folder}"
        )
    shutil.rmtree(folder)
    click.echo("every promise held")


async def _check_bystanders(site, events, history):
    click.echo(f"Beside a player with {events:,} events, another leaderboard's longest call took")
    async for nuisance, seconds, longest, problems in Bystanders(site, events).run():
        click.echo(f"{longest * 1000:6,.0f} ms during {nuisance} ({seconds:.1f} s)")
        history.problems += (f"during {nuisance}, {problem}" for problem in problems)


def _faults(history):
    return Counter(what for what, *_ in history.faults if what)


def _event_count(history):
    return sum(len(events.player) for events in history.events.values())


def _summarize(history):
    faults, voids = _faults(history), sum(len(one.voids) for one in history.events.values())
    stale = sum(one.stale_since is not None for one in history.sightings)
    click.echo(f"{faults.total():,} faults of {len(faults)} kinds in {history.now():.0f} s")
    click.echo(f"{_event_count(history):,} events, {voids:,} of them voided")
    click.echo(f"{history.pruned:,} events of merged and moving players were in the archive")
    click.echo(f"{len(history.sightings):,} answers to check, {stale:,} of them marked stale")
    click.echo(f"{sum(map(strictness(history), history.sightings)):,} must show the latest write")
    for call in sorted({call for call, _ in history.calls}):
        counts = (f"{n:,} {status}" for (one, status), n in history.calls.items() if one == call)
        click.echo(f"  {call}: {', '.join(counts)}")


main()
