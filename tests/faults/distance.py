"""A lone caller's submit, with the ledger at several distances from the router."""

import asyncio
import statistics
import threading
import time
import tomllib
from contextlib import ExitStack, contextmanager
from itertools import product
from types import SimpleNamespace
from urllib.parse import urlsplit

import click

from benchmarks.markdown import table
from benchmarks.rates import only_router
from loadtest.service import RANKBAND, own_service
from rankband import event

from faults.proxy import Proxy

_RULES = {1: {}, 6: {"periods": ["all", "daily", "weekly"], "regions": ["eu"]}}
_MILLISECONDS = 0, 2, 20


@contextmanager
def far_router(program):
    """Gives a client, and the proxy that stands before its router's ledger."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    with own_service(cluster=True, program=program) as cluster:
        [url] = tomllib.loads((cluster.folder / "cluster.toml").read_text())["ledger"]["servers"]
        address = urlsplit(url).netloc.rpartition("@")[2]
        proxy = Proxy(SimpleNamespace(address=address))
        asyncio.run_coroutine_threadsafe(proxy.start(), loop).result()
        env = {"RANKBAND_LEDGER__SERVERS": url.replace(address, proxy.address)}
        with only_router(cluster, env, program) as router, router.client() as client:
            for boards, rules in _RULES.items():
                client.create(f"on-{boards}", **rules)
            yield client, proxy


def median_ms(client, boards, calls):
    waits = []
    for number in range(calls):
        won = event(f"p{number % 10}", 1, region="eu" * (boards > 1))
        sent = time.monotonic()
        reply = client.submit(f"on-{boards}", won)
        waits.append(time.monotonic() - sent)
        assert len(reply.results) == boards
    return f"{1e3 * statistics.median(waits):.1f}"


@click.command(help=__doc__)
@click.option("--other", type=click.Path(exists=True), help="A `rankband` to compare with.")
@click.option("--calls", type=click.IntRange(1, 10_000), default=60, show_default=True)
def main(other, calls):
    programs = {"this": RANKBAND} | ({"other": [other]} if other else {})
    with ExitStack() as stack:
        sides, rows = [stack.enter_context(far_router(one)) for one in programs.values()], []
        for added, boards in product(_MILLISECONDS, _RULES):
            for _, proxy in sides:
                proxy.delay = added / 1e3
            rows.append([added, boards, *(median_ms(client, boards, calls) for client, _ in sides)])
    click.echo(table(["ms added to a round trip", "boards", *programs], rows))


if __name__ == "__main__":
    main()
